#!/usr/bin/env python3
"""A previews handler: checks out a job's commit, builds it, and reports to GitHub.

The job comes on standard input. Running it twice for one job does no harm.
"""

import argparse
import base64
import json
import os
import shutil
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
# All that a build can see of this machine, beside its own checkout.
VISIBLE = ["/usr", "/bin", "/sbin", "/lib", "/lib64"] + [
    f"/etc/{name}" for name in ("alternatives", "hosts", "passwd", "resolv.conf", "ssl/certs")
]


class Deployments:
    """One preview's deployments on GitHub."""

    def __init__(self, api: str, token: str, job: Json) -> None:
        self.base = f"{api}/repos/{job['repository']['full_name']}"
        self.token = token
        self.environment = job["preview"]["label"]

    def call(self, path: str, body: Json | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        request = urllib.request.Request(self.base + path, data, headers)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)

    def existing(self) -> Iterator[Json]:
        page = 1
        while True:
            query = {"environment": self.environment, "per_page": 100, "page": page}
            found = self.call(f"/deployments?{urllib.parse.urlencode(query)}")
            yield from found
            if len(found) < 100:
                return
            page += 1

    def of_commit(self, sha: str) -> Json:
        wanted = {
            "ref": sha,
            "environment": self.environment,
            "transient_environment": True,
            # Or GitHub would merge the base branch in, and wait for every check to pass.
            "auto_merge": False,
            "required_contexts": [],
        }
        earlier = next((one for one in self.existing() if one["sha"] == sha), None)
        return earlier or dict(self.call("/deployments", wanted))

    def report(self, deployment: Json, state: str, **more: str) -> None:
        self.call(f"/deployments/{deployment['id']}/statuses", {"state": state, **more})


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


def describe(error: Exception) -> str:
    if isinstance(error, subprocess.TimeoutExpired):
        return f"timed out after {error.timeout:.0f} seconds"
    if isinstance(error, subprocess.CalledProcessError):
        return f"exit code {error.returncode}"
    return f"{error}"


def deploy(args: argparse.Namespace, job: Json, github: Deployments) -> bool:
    label = job["preview"]["label"]
    live, fresh = args.root / label, args.root / f".{label}"
    deployment = github.of_commit(job["pull_request"]["head"]["sha"])
    github.report(deployment, "queued")
    with tempfile.TemporaryFile() as log:
        try:
            remove(fresh)
            fresh.mkdir(parents=True)
            check_out(job, github.token, fresh, log)
            github.report(deployment, "in_progress")
            if args.build:
                build(args.build, args.timeout, fresh, log)
        except (subprocess.SubprocessError, OSError) as error:
            log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            tail = log.read().decode(errors="replace").splitlines() + [describe(error)]
            print(*tail, sep="\n")
            remove(fresh)
            github.report(deployment, "failure")
            # Indented, so that nothing in the log is read as Markdown or as a mention.
            text = "The preview failed:\n\n" + "".join(f"    {line}\n" for line in tail)
            github.call(f"/issues/{job['pull_request']['number']}/comments", {"body": text})
            return False
    remove(live)
    fresh.rename(live)
    github.report(deployment, "success", environment_url=args.url.replace("{label}", label))
    return True


def tear_down(args: argparse.Namespace, job: Json, github: Deployments) -> bool:
    for name in (job["preview"]["label"], f".{job['preview']['label']}"):
        remove(args.root / name)
    for deployment in github.existing():
        github.report(deployment, "inactive")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True, help="where previews go")
    parser.add_argument("--url", required=True, help="such as https://{label}.example.com")
    parser.add_argument("--token-file", type=Path, required=True, help="holds a GitHub token")
    parser.add_argument("--timeout", type=float, default=600, help="seconds that a build may take")
    parser.add_argument("--api", default="https://api.github.com")
    parser.add_argument("build", nargs="*", help="after --, a command to run in the checkout")
    args = parser.parse_args()
    args.root = args.root.absolute()

    job = json.load(sys.stdin)
    github = Deployments(args.api, args.token_file.read_text("utf-8-sig").strip(), job)
    act = deploy if job["intent"] == "deploy" else tear_down
    return 0 if act(args, job, github) else 1


if __name__ == "__main__":
    sys.exit(main())
