//! Every example, run as its comment says.

use std::sync::Mutex;

use serde_json::{Value, json};
use switchboard_host_tests::rig::{
    Received, Respond, Server, Sink, Site, built, free_addr, output, repository,
};
use switchboard_host_tests::wire::Request;
use switchboard_host_tests::{fixtures, signer};

use crate::support::{LOOPBACK, assert_has, handler, once, pull_request, states, text};

#[test]
fn the_host_mounts_in_someone_elses_server() {
    let (site, addr) = (Site::sqlite(), free_addr());
    let server =
        Server::start(&mut site.program(built("examples/embed"), &[".switchboard", &addr]), &addr);
    assert_has(server.send(&Request::get("/")).body, "your application");
    assert_eq!(
        server
            .send(&Request {
                path: "/hooks/webhook".into(),
                ..pull_request("acme/site", 1, "opened", 0)
            })
            .status,
        202
    );
    assert_eq!(site.files("queue").len(), 1);
}

#[test]
fn a_custom_verifier_runs_in_a_component_of_ones_own() {
    let site = Site::sqlite();
    site.write("sorted.toml", "verifier = 'sorted-form'\nid = '/id'");
    site.run(&["source", "add", "sorted", "--scheme", "sorted.toml"], "secret");
    let request = |body| {
        let signature = hex::encode(signer::mac(b"secret", &[b"a=2&id=1"]));
        Request::post("/webhooks/sorted", body)
            .with("Content-Type", "application/x-www-form-urlencoded")
            .with("X-Signature", signature)
    };
    let custom = site.serve(&["--component", concat!(env!("OUT_DIR"), "/custom_verifier.wasm")]);
    assert_eq!(
        [custom.send(&request("id=1&a=2")).status, custom.send(&request("id=1&a=3")).status],
        [204, 400]
    );
    assert_eq!(
        site.serve(&[]).send(&request("id=1&a=2")).status,
        500,
        "the stock component does not have it"
    );
}

#[test]
fn python_and_rust_emit_with_an_order() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(LOOPBACK);
    site.run(&["endpoint", "add", &sink.url("/"), "--event", "order.placed"], "");
    for _ in 0..2 {
        output(&mut site.program(repository().join("examples/emit.py"), &["switchboard.db", "1"]));
        output(&mut site.program(built("examples/emit"), &["sqlite://switchboard.db", "2"]));
        once(&site);
    }
    let mut orders: Vec<_> =
        sink.received().iter().map(|one| text(&one.json()["data"]["order"])).collect();
    orders.sort();
    assert_eq!(orders, ["1", "2"]);
}

/// The Deployments and comments endpoints, with the refusals that GitHub's reference describes.
fn github_api() -> Sink {
    let deployments = Mutex::new(Vec::<Value>::new());
    Sink::new(move |request: &Received| {
        let (mut deployments, body) = (deployments.lock().unwrap(), request.json());
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let states =
            ["error", "failure", "inactive", "in_progress", "queued", "pending", "success"];
        let (status, answer) = match (&*request.method, &path.split('/').collect::<Vec<_>>()[1..]) {
            _ if request.header("authorization") != "Bearer the-token" => (401, json!({})),
            ("GET", ["repos", "acme", "site", "deployments"]) => {
                let asked = |one: &&Value| {
                    query
                        .split('&')
                        .any(|pair| pair == format!("environment={}", text(&one["environment"])))
                };
                (200, deployments.iter().filter(asked).cloned().collect())
            }
            ("POST", ["repos", "acme", "site", "deployments"])
                if body["auto_merge"] != false || body["required_contexts"] != json!([]) =>
            {
                (409, json!({}))
            }
            ("POST", ["repos", "acme", "site", "deployments"]) => {
                let made = json!({ "id": deployments.len() + 1, "sha": body["ref"], "environment": body["environment"] });
                deployments.push(made.clone());
                (201, made)
            }
            ("POST", ["repos", "acme", "site", "deployments", _, "statuses"])
                if states.contains(&&*text(&body["state"])) =>
            {
                (201, json!({}))
            }
            ("POST", ["repos", "acme", "site", "issues", "1", "comments"])
                if body["body"].is_string() =>
            {
                (201, json!({}))
            }
            _ => (404, json!({})),
        };
        Respond::Body(status, answer.to_string())
    })
}

#[test]
#[cfg_attr(not(has = "bwrap"), ignore = "needs bubblewrap")]
fn a_preview_is_built_reported_and_torn_down() {
    let (site, api) = (Site::sqlite(), github_api());
    let git = |words: &str| {
        let who = ["-C", "origin", "-c", "user.name=Test", "-c", "user.email=test@example.com"];
        output(site.program("git", &who).args(words.split(' '))).trim().to_owned()
    };
    std::fs::create_dir(site.path("origin")).unwrap();
    git("init -q");
    let commit = |script: &str| {
        site.write("origin/build.sh", script);
        for words in ["add .", "commit -qm change", "update-ref refs/pull/1/head HEAD"] {
            git(words);
        }
        git("rev-parse HEAD")
    };
    let snoop = format!(
        "(env; cat {} /proc/*/environ /proc/*/cmdline .git/config) > seen 2>&1; echo first > built",
        site.path("token").display()
    );
    let [good, bad, endless] = [&snoop, "echo '``` @everyone it broke'; exit 1", "yes"].map(commit);

    site.write("token", "the-token\n");
    site.write(
        "gitconfig",
        &format!(
            "[url \"file://{}\"]\ninsteadOf = https://github.com/acme/site.git",
            site.path("origin").display()
        ),
    );
    let script = repository().join("examples/previews/preview.py");
    let command = json!([
        script,
        "--root",
        "previews",
        "--url",
        "https://{label}.example.com",
        "--token-file",
        "token",
        "--timeout",
        "5",
        "--api",
        api.url(""),
        "--",
        "sh",
        "build.sh"
    ]);
    site.configure(&handler(
        "deploy",
        "previews",
        &format!("command = {command}\ntries = 1\ntimeout = '2m'"),
    ));
    let server = site.serve(&[]);
    let act = |action, sha: &str| {
        let (payload, before) = (
            fixtures::with(
                fixtures::pull_request("acme/site", 1, action),
                "/pull_request/head/sha",
                sha,
            ),
            api.count(),
        );
        server.send(&signer::github(Site::SECRET, "pull_request", payload.to_string()));
        output(
            site.command(&["work", "--once"], "")
                .env("GIT_CONFIG_GLOBAL", site.path("gitconfig"))
                .env("GITHUB_TOKEN", "the-token"),
        );
        let said: Vec<_> = api.received()[before..].iter().map(Received::json).collect();
        (
            said.iter().filter_map(|one| one["state"].as_str()).collect::<Vec<_>>().join(" "),
            said.last().unwrap().clone(),
        )
    };

    let (reported, last) = act("opened", &good);
    assert_eq!(
        (&*reported, &last["environment_url"]),
        ("queued in_progress success", &json!("https://acme-site-pr-1.example.com")),
        "{last}"
    );
    assert_eq!(
        site.read("previews/acme-site-pr-1/built"),
        "first\n",
        "the job's commit, although the pull ref has moved on"
    );
    let seen =
        String::from_utf8_lossy(&std::fs::read(site.path("previews/acme-site-pr-1/seen")).unwrap())
            .into_owned();
    assert!(
        seen.contains("PATH=") && !seen.contains("the-token") && !seen.contains("Authorization"),
        "{seen}"
    );

    let (reported, last) = act("synchronize", &bad);
    assert_eq!(reported, "queued in_progress failure");
    assert_has(text(&last["body"]), "\n    ``` @everyone it broke\n");
    assert_eq!(
        site.read("previews/acme-site-pr-1/built"),
        "first\n",
        "the last good preview stays up"
    );

    assert_has(text(&act("synchronize", &endless).1["body"]), "timed out after 5 seconds");

    assert_eq!(act("closed", &bad).0, "inactive inactive inactive");
    assert_eq!(std::fs::read_dir(site.path("previews")).unwrap().count(), 0);
    assert_eq!(states(&site), ["processed", "failed", "failed", "processed"]);
}
