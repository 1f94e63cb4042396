#!/usr/bin/env python3
"""A previews handler: builds a job's commit, publishes the output, and reports to GitHub.

The job comes on standard input. Running it twice for one job does no harm.
"""

from __future__ import annotations

import argparse
import base64
import http.client
import itertools
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

Json = dict[str, Any]

LOG_TAIL_BYTES = 3000
PAGE_SIZE = 100
# All that a build can see of this machine, beside its own checkout.
VISIBLE = ["/usr", "/bin", "/sbin", "/lib", "/lib64"] + [
    f"/etc/{name}" for name in ("alternatives", "hosts", "passwd", "resolv.conf", "ssl/certs")
]


class GitHubError(Exception):
    """A call to GitHub failed, which says nothing about the build."""


class BuildError(Exception):
    """The commit gives no preview."""


class GitHub:
    """What GitHub shows of one preview: its deployments, and comments on its pull request."""

    def __init__(self, api: str, token: str, job: Json) -> None:
        self.base = f"{api.rstrip('/')}/repos/{job['repository']['full_name']}"
        self.token = token
        self.environment = job["preview"]["label"]
        self.comments = f"/issues/{job['pull_request']['number']}/comments"

    def call(self, path: str, body: Json | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        request = urllib.request.Request(self.base + path, data, headers)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return json.load(response)
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            raise GitHubError(f"GitHub, {request.get_method()} {path}: {error}") from error

    def each(self, path: str, **query: str) -> Iterator[Json]:
        for page in itertools.count(1):
            paged = urllib.parse.urlencode({**query, "per_page": PAGE_SIZE, "page": page})
            found = self.call(f"{path}?{paged}")
            yield from found
            if len(found) < PAGE_SIZE:
                return

    def deployments(self) -> list[Json]:
        """Oldest first."""
        found = self.each("/deployments", environment=self.environment)
        return sorted(found, key=lambda deployment: deployment["id"])

    def create_deployment(self, sha: str) -> Json:
        wanted = {
            "ref": sha,
            "environment": self.environment,
            "transient_environment": True,
            # Or GitHub would merge the base branch in, and wait for every check to pass.
            "auto_merge": False,
            "required_contexts": [],
        }
        return dict(self.call("/deployments", wanted))

    def report(self, deployment: Json, state: str, **more: str) -> None:
        self.call(f"/deployments/{deployment['id']}/statuses", {"state": state, **more})

    def report_progress(self, deployment: Json, state: str) -> None:
        """A later state replaces this one, so the build goes on without it."""
        try:
            self.report(deployment, state)
        except GitHubError as error:
            print(error)

    def is_active(self, deployment: Json) -> bool:
        statuses = self.each(f"/deployments/{deployment['id']}/statuses")
        latest = max(statuses, key=lambda status: status["id"], default=None)
        return latest is None or latest["state"] != "inactive"

    def deactivate(self, deployments: list[Json]) -> None:
        """GitHub's own `auto_inactive` leaves transient deployments alone.

        They are marked oldest first, so all before an inactive one are inactive too.
        """
        active = list(itertools.takewhile(self.is_active, reversed(deployments)))
        for deployment in reversed(active):
            self.report(deployment, "inactive")

    def comment_once(self, sha: str, text: str) -> None:
        """A retry of the same commit finds the first try's comment, and adds none."""
        mark = f"<!-- preview of {sha} -->"
        if not any((one["body"] or "").startswith(mark) for one in self.each(self.comments)):
            self.call(self.comments, {"body": f"{mark}\n{text}"})


def check_out(job: Json, token: str, into: Path, log: IO[bytes]) -> None:
    """The repository is kept apart and thrown away, so a build can plant no hook in it."""
    url, head = job["repository"]["clone_url"], job["pull_request"]["head"]
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    with tempfile.TemporaryDirectory() as repository:
        env = os.environ | {
            "GIT_DIR": repository,
            "GIT_WORK_TREE": str(into),
            "GIT_TERMINAL_PROMPT": "0",
            # Here, and not in an argument or a file, where other users could read it.
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"http.{url}.extraHeader",
            "GIT_CONFIG_VALUE_0": f"Authorization: Basic {credentials}",
        }

        def git(*words: str, check: bool = True) -> int:
            command = ["git", *words]
            return subprocess.run(command, env=env, stdout=log, stderr=log, check=check).returncode

        git("init", "--quiet")
        git("fetch", "--quiet", "--depth=1", url, head["pull_ref"])
        # The pull ref may have moved on since this job was made.
        if git("cat-file", "-e", head["sha"], check=False) != 0:
            git("fetch", "--quiet", "--depth=1", url, head["sha"])
        git("checkout", "--quiet", "--detach", head["sha"])


def build(command: list[str], seconds: float, checkout: Path, log: IO[bytes]) -> None:
    """Runs the pull request's code where it can reach no token, secret or other preview."""
    sandbox = ["bwrap", "--unshare-all", "--share-net", "--die-with-parent", "--new-session"]
    sandbox += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    sandbox += [word for path in VISIBLE for word in ("--ro-bind-try", path, path)]
    sandbox += ["--bind", str(checkout), "/build", "--chdir", "/build", "--"]
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp"}
    # Through tail, so that endless output fills neither the disk nor memory.
    keep_end = ["tail", "-c", f"{LOG_TAIL_BYTES}"]
    with subprocess.Popen(keep_end, stdin=subprocess.PIPE, stdout=log) as tail:
        subprocess.run(
            sandbox + command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=tail.stdin,
            stderr=tail.stdin,
            timeout=seconds,
            check=True,
        )


def remove(directory: Path) -> None:
    if directory.exists():
        # A build can leave directories that nobody may write. This follows no link.
        subprocess.run(["chmod", "-R", "u+rwX", directory], check=True)
        shutil.rmtree(directory)


def prepare_output(checkout: Path, name: Path) -> Path:
    """Leaves only plain files and directories in it, which a web server may read."""
    subprocess.run(["chmod", "-R", "u+rwX", checkout], check=True)
    output = checkout / name
    # Through a link, a build could publish its source or anything else that we can read.
    if os.path.realpath(output) != str(output) or not output.is_dir():
        raise BuildError(f"{name} is not a directory after the build, or is behind a symbolic link")
    directories = [output]
    while directories:
        directory = directories.pop()
        directory.chmod(0o755)
        for path in directory.iterdir():
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                directories.append(path)
            elif stat.S_ISREG(mode):
                path.chmod(0o644)
            else:
                print(f"not published, as it is no plain file: {str(path.relative_to(checkout))!r}")
                path.unlink()
    return output


def make_preview(args: argparse.Namespace, job: Json, token: str, work: Path) -> Path:
    """The directory to publish, somewhere in `work`. An error has the end of the log."""
    checkout = work / "checkout"
    checkout.mkdir()
    with tempfile.TemporaryFile() as log:
        try:
            check_out(job, token, checkout, log)
            if args.build:
                build(args.build, args.timeout, checkout, log)
            return prepare_output(checkout, args.output)
        except subprocess.TimeoutExpired as error:
            cause = f"timed out after {error.timeout:.0f} seconds"
        except subprocess.CalledProcessError as error:
            cause = f"exit code {error.returncode}"
        except (BuildError, OSError) as error:
            cause = f"{error}"
        log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        raise BuildError("\n".join([*log.read().decode(errors="replace").splitlines(), cause]))


def deploy(args: argparse.Namespace, job: Json, github: GitHub) -> None:
    label, sha = job["preview"]["label"], job["pull_request"]["head"]["sha"]
    live, work = args.root / label, args.root / f".{label}"
    earlier = github.deployments()
    is_retry = bool(earlier) and earlier[-1]["sha"] == sha
    deployment = earlier.pop() if is_retry else github.create_deployment(sha)
    github.report_progress(deployment, "queued")

    remove(work)
    # The source is private, even to the web server.
    work.mkdir(mode=0o700)
    try:
        github.report_progress(deployment, "in_progress")
        output = make_preview(args, job, github.token, work)
        if live.exists():
            live.rename(work / "replaced")
        output.rename(live)
    except BuildError as error:
        print(error)
        # Indented, so that nothing in the log is read as Markdown or as a mention.
        quoted = "".join(f"    {line}\n" for line in str(error).splitlines())
        github.report(deployment, "failure")
        github.comment_once(sha, f"The preview of {sha} failed:\n\n{quoted}")
        sys.exit(1)
    finally:
        remove(work)
    github.report(deployment, "success", environment_url=args.url.replace("{label}", label))
    github.deactivate(earlier)


def tear_down(args: argparse.Namespace, job: Json, github: GitHub) -> None:
    for name in (job["preview"]["label"], f".{job['preview']['label']}"):
        remove(args.root / name)
    github.deactivate(github.deployments())


def subdirectory(text: str) -> Path:
    path = Path(text)
    if path.is_absolute() or not path.parts or ".." in path.parts:
        raise argparse.ArgumentTypeError("name a directory inside the checkout, such as public")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True, help="where previews go")
    parser.add_argument("--url", required=True, help="such as https://{label}.example.com")
    parser.add_argument(
        "--output", type=subdirectory, required=True, help="the one directory that is published"
    )
    parser.add_argument("--token-file", type=Path, help="holds a token; or else GITHUB_TOKEN does")
    parser.add_argument("--timeout", type=float, default=600, help="seconds that a build may take")
    parser.add_argument("--api", default=os.environ.get("GITHUB_API_URL", "https://api.github.com"))
    parser.add_argument("build", nargs="*", help="after --, a command to run in the checkout")
    args = parser.parse_args()

    token = os.environ.get("GITHUB_TOKEN", "")
    if args.token_file:
        token = args.token_file.read_text("utf-8-sig").strip()
    if not token:
        parser.error("there is no token: give the handler `github_token = true`, or --token-file")
    args.root = args.root.resolve()
    args.root.mkdir(parents=True, exist_ok=True)

    job = json.load(sys.stdin)
    act = deploy if job["intent"] == "deploy" else tear_down
    try:
        act(args, job, GitHub(args.api, token, job))
    except GitHubError as error:
        sys.exit(f"{error}")


if __name__ == "__main__":
    main()
