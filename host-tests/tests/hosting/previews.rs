//! `examples/previews/`, against a real git repository, sandbox and nginx, and a mock of GitHub.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use switchboard_host_tests::deployed::Nginx;
use switchboard_host_tests::rig::{Received, Respond, Server, Sink, Site, output, repository};
use switchboard_host_tests::wire::{Reply, Request};
use switchboard_host_tests::{fixtures, signer};

use crate::support::assert_has;

/// The oldest that the manual promises, where there is one.
const PYTHON: &str = if cfg!(has = "python39") { "python3.9" } else { "python3" };
const PAGE: &str = "previews/acme-site-pr-1/index.html";

/// Deployments and comments, with the refusals that GitHub's reference describes.
#[derive(Default)]
struct GitHub {
    deployments: Vec<Value>,
    statuses: Vec<Value>,
    comments: Vec<Value>,
    /// Statuses with these states get a 502.
    failing: Vec<&'static str>,
}

impl GitHub {
    fn answer(&mut self, request: &Received) -> (u16, Value) {
        const STATES: [&str; 7] =
            ["error", "failure", "inactive", "in_progress", "queued", "pending", "success"];
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let path: Vec<_> = path.trim_start_matches("/repos/acme/site/").split('/').collect();
        let mut body = request.json();
        let state = body["state"].as_str().unwrap_or_default().to_owned();
        let newest_first = |all: &[Value], wanted: &dyn Fn(&Value) -> bool| {
            (200, all.iter().rev().filter(|one| wanted(one)).cloned().collect())
        };
        let add = |all: &mut Vec<Value>, mut one: Value| {
            one["id"] = json!(all.len() + 1);
            all.push(one.clone());
            (201, one)
        };
        match (&*request.method, &path[..]) {
            _ if request.header("authorization") != "Bearer the-token" => (401, json!({})),
            ("GET", ["deployments"]) => newest_first(&self.deployments, &|one| {
                query.contains(&format!("environment={}&", one["environment"].as_str().unwrap()))
            }),
            ("POST", ["deployments"])
                if body["auto_merge"] != false || body["required_contexts"] != json!([]) =>
            {
                (409, json!({}))
            }
            ("POST", ["deployments"]) => {
                body["sha"] = body["ref"].clone();
                add(&mut self.deployments, body)
            }
            ("GET", ["deployments", id, "statuses"]) => {
                newest_first(&self.statuses, &|one| one["deployment"] == *id)
            }
            ("POST", ["deployments", _, "statuses"]) if self.failing.contains(&&*state) => {
                (502, json!({}))
            }
            ("POST", ["deployments", id, "statuses"]) if STATES.contains(&&*state) => {
                body["deployment"] = json!(id);
                add(&mut self.statuses, body)
            }
            ("GET", ["issues", "1", "comments"]) => (200, self.comments.clone().into()),
            ("POST", ["issues", "1", "comments"]) => add(&mut self.comments, body),
            _ => (404, json!({})),
        }
    }
}

/// A repository with one pull request, and a Switchboard that previews it.
struct Previews {
    site: Site,
    server: Server,
    github: Arc<Mutex<GitHub>>,
    _api: Sink,
}

impl Previews {
    fn new(options: &[&str]) -> Self {
        let (site, github) = (Site::sqlite(), Arc::new(Mutex::new(GitHub::default())));
        let answering = github.clone();
        let api = Sink::new(move |request| {
            let (status, body) = answering.lock().unwrap().answer(request);
            Respond::Body(status, body.to_string())
        });
        let script = repository().join("examples/previews/preview.py");
        let (script, api_url) = (script.to_str().unwrap(), api.url(""));
        let command = [
            &[PYTHON, script, "--root", "previews", "--output", "public", "--api", &api_url][..],
            &["--url", "https://{label}.example.com"],
            options,
            &["--", "sh", "build.sh"],
        ];
        site.configure(&format!(
            "[[handler]]\nname = 'deploy'\nsource = 'previews'\ncommand = {}\ntries = 1\ntimeout = '2m'",
            json!(command.concat())
        ));
        let origin = site.path("origin");
        site.write(
            "gitconfig",
            &format!(
                "[url \"file://{}\"]\ninsteadOf = https://github.com/acme/site.git",
                origin.display()
            ),
        );
        output(&mut site.program("git", &["init", "-q", "origin"]));
        Self { server: site.serve(&[]), site, github, _api: api }
    }

    /// Pushes a commit with this build, and returns its SHA.
    fn push(&self, build: &str) -> String {
        let git = |words: &str| {
            let who = ["-C", "origin", "-c", "user.name=Test", "-c", "user.email=test@example.com"];
            output(self.site.program("git", &who).args(words.split(' '))).trim().to_owned()
        };
        self.site.write("origin/build.sh", build);
        for words in ["add .", "commit -qm change", "update-ref refs/pull/1/head HEAD"] {
            git(words);
        }
        git("rev-parse HEAD")
    }

    /// Delivers an event and runs its job.
    fn act(&self, action: &str, sha: &str) -> String {
        let payload = fixtures::pull_request("acme/site", 1, action);
        let payload = fixtures::with(payload, "/pull_request/head/sha", sha).to_string();
        self.server.send(&signer::github(Site::SECRET, "pull_request", payload));
        self.work()
    }

    /// Runs what is due, and returns the statuses that it reported, such as `1:queued`.
    fn work(&self) -> String {
        let before = self.github.lock().unwrap().statuses.len();
        let mut work = self.site.command(&["work", "--once"], "");
        work.env("GIT_CONFIG_GLOBAL", self.site.path("gitconfig"));
        output(work.env("GITHUB_TOKEN", "the-token"));
        let statuses = &self.github.lock().unwrap().statuses[before..];
        let words = statuses.iter().map(|one| format!("{}:{}", one["deployment"], one["state"]));
        words.collect::<Vec<_>>().join(" ").replace('"', "")
    }

    fn replay(&self) -> String {
        self.site.run(&["replay"], "");
        self.work()
    }

    fn comments(&self) -> Vec<String> {
        let comments = &self.github.lock().unwrap().comments;
        comments.iter().map(|one| one["body"].as_str().unwrap().into()).collect()
    }

    fn names_in(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.site.path(directory)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn page(text: &str) -> String {
    format!("mkdir public; echo {text} > public/index.html\n")
}

#[test]
#[cfg_attr(not(has = "bwrap"), ignore = "needs bubblewrap")]
fn only_the_output_is_published_and_only_the_newest_deployment_is_active() {
    let previews = Previews::new(&[]);
    let site = &previews.site;
    let snoop = format!(
        "(env; cat {} /proc/*/environ /proc/*/cmdline .git/config) 2>&1 | tr -cd '[:print:]' > public/seen
         ln -s ../build.sh public/source; ln -s /etc public/etc; mkfifo public/pipe; chmod -R go= public",
        site.path("switchboard.key").display()
    );
    let [first, second] =
        [page("first") + &snoop, page("second")].map(|build| previews.push(&build));

    assert_eq!(previews.act("opened", &first), "1:queued 1:in_progress 1:success");
    let url = previews.github.lock().unwrap().statuses[2]["environment_url"].clone();
    assert_eq!(url, "https://acme-site-pr-1.example.com");
    assert_eq!(site.read(PAGE), "first\n", "the job's commit, although the pull ref has moved on");
    assert_eq!(previews.names_in("previews"), ["acme-site-pr-1"]);
    assert_eq!(previews.names_in("previews/acme-site-pr-1"), ["index.html", "seen"]);
    assert_eq!(site.path(PAGE).metadata().unwrap().permissions().mode() & 0o777, 0o644);
    let seen = site.read("previews/acme-site-pr-1/seen");
    assert_has(&seen, "PATH=");
    for secret in ["the-token", "Authorization", site.read("switchboard.key").trim()] {
        assert!(!seen.contains(secret), "{seen}");
    }

    assert_eq!(previews.act("synchronize", &second), "2:queued 2:in_progress 2:success 1:inactive");
    assert_eq!(previews.act("synchronize", &first), "3:queued 3:in_progress 3:success 2:inactive");
    assert_eq!(previews.act("closed", &first), "3:inactive");
    assert_eq!((previews.names_in("previews").len(), site.count("processed")), (0, 4));
}

#[test]
#[cfg_attr(not(has = "bwrap"), ignore = "needs bubblewrap")]
fn a_failed_build_gets_one_comment_and_the_last_good_preview_stays() {
    let previews = Previews::new(&["--timeout", "5"]);
    previews.act("opened", &previews.push(&page("good")));

    let broken = previews.push("echo '``` @everyone it broke'; exit 1");
    assert_eq!(previews.act("synchronize", &broken), "2:queued 2:in_progress 2:failure");
    assert_eq!(previews.replay(), "2:queued 2:in_progress 2:failure");
    let [comment] = &previews.comments()[..] else { panic!("{:?}", previews.comments()) };
    assert_has(comment, "\n    ``` @everyone it broke\n");

    for (build, why) in [
        ("yes", "timed out after 5 seconds"),
        ("true", "public is not a directory after the build"),
        ("ln -s . public", "behind a symbolic link"),
    ] {
        previews.act("synchronize", &previews.push(build));
        assert_has(previews.comments().last().unwrap(), why);
    }
    assert_eq!(previews.site.read(PAGE), "good\n");
    assert_eq!(previews.names_in("previews"), ["acme-site-pr-1"]);
}

#[test]
#[cfg_attr(not(has = "bwrap"), ignore = "needs bubblewrap")]
fn a_failed_call_to_github_is_not_a_failed_build() {
    let previews = Previews::new(&["--token-file", "token"]);
    previews.site.write("token", "\u{feff}the-token\r\n");
    previews.github.lock().unwrap().failing = vec!["in_progress", "success"];
    assert_eq!(previews.act("opened", &previews.push(&page("built"))), "1:queued");
    assert_eq!((&*previews.site.read(PAGE), previews.site.count("failed")), ("built\n", 1));
    assert_has(previews.site.run(&["show", "1"], ""), "GitHub, POST /deployments/1/statuses");

    previews.github.lock().unwrap().failing = vec!["in_progress"];
    assert_eq!(previews.replay(), "1:queued 1:success");
    assert_eq!((previews.comments().len(), previews.site.count("processed")), (0, 1));
}

#[test]
#[cfg_attr(not(has = "python"), ignore = "needs Python")]
fn it_refuses_to_run_without_an_output_directory_inside_the_checkout() {
    for output in [&[][..], &["--output", "."], &["--output", "public/.."], &["--output", "/etc"]] {
        let mut command = std::process::Command::new(PYTHON);
        command.arg(repository().join("examples/previews/preview.py"));
        let ran = command.args(["--root", "r", "--url", "u"]).args(output).output().unwrap();
        assert_eq!(ran.status.code(), Some(2));
        assert_has(String::from_utf8_lossy(&ran.stderr).lines().last().unwrap(), "--output");
    }
}

#[test]
#[cfg_attr(not(has = "nginx"), ignore = "needs nginx")]
fn nginx_serves_each_preview_under_its_label_and_nothing_else() {
    let site = Site::sqlite();
    for label in ["acme-site-pr-1", ".acme-site-pr-1"] {
        fs::create_dir_all(site.path("previews").join(label)).unwrap();
        site.write(&format!("previews/{label}/index.html"), label);
    }
    std::os::unix::fs::symlink(
        site.path("switchboard.key"),
        site.path("previews/acme-site-pr-1/key"),
    )
    .unwrap();
    let config = fs::read_to_string(repository().join("examples/previews/nginx.conf")).unwrap();
    let config = config.replace("/var/lib/switchboard/", site.path("").to_str().unwrap());
    let nginx = Nginx::start(&config, "preview.example.com");
    let get = |host: &str, path: &str| -> Reply {
        nginx.peer.send(&Request::get(path).with("Host", host)).unwrap()
    };

    assert_eq!(get("acme-site-pr-1.preview.example.com", "/").body, "acme-site-pr-1");
    assert_eq!(get("acme-site-pr-1.preview.example.com", "/key").status, 403);
    assert_eq!(get("acme-site-pr-2.preview.example.com", "/").status, 404);
    assert_eq!(get("other.example.com", "/.acme-site-pr-1/").status, 404);
}
