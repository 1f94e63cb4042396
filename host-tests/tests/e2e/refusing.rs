//! What the worker's own rules refuse, and what it must not trust.

use std::fs;

use serde_json::json;
use switchboard_host_tests::rig::{Sink, Site, output};
use switchboard_host_tests::{fixtures, signer};

use crate::support::{assert_has, handler, once, pull_request, show, states, url_handler};

on_both_databases!(
    a_job_that_a_rule_refuses_fails_visibly_and_a_replay_judges_it_again,
    a_refused_job_takes_neither_a_newer_rank_nor_a_label,
    a_message_over_the_workers_own_limit_fails_until_that_is_raised,
    a_teardown_that_no_handler_takes_frees_its_label,
);

fn once_with(site: &Site, variable: &str, value: &str) {
    output(site.command(&["work", "--once"], "").env(variable, value));
}

fn a_job_that_a_rule_refuses_fails_visibly_and_a_replay_judges_it_again(site: Site) {
    let sink = Sink::ok();
    site.configure(&url_handler("previews", &sink, ""));
    let addr = switchboard_host_tests::rig::free_addr();
    let mut serve = site.command(&["serve", "--addr", &addr], "");
    let server = switchboard_host_tests::rig::Server::start(
        serve.env("SWITCHBOARD_ALLOW_FORKS", "true"),
        &addr,
    );
    let fork = fixtures::with(
        fixtures::pull_request("acme/site", 3, "opened"),
        "/pull_request/head/repo",
        fixtures::repository("stranger/site"),
    );
    let refused = [
        (
            pull_request("acme/site", 1, "opened", 0),
            "SWITCHBOARD_ALLOWED_REPOS",
            "other/*",
            "not on the allowlist",
        ),
        (
            pull_request("acme/site", 2, "opened", 0),
            "SWITCHBOARD_GITHUB_HOST",
            "git.example",
            "https://git.example/",
        ),
        (
            signer::github(Site::SECRET, "pull_request", fork.to_string()),
            "SWITCHBOARD_ALLOW_FORKS",
            "false",
            "forks",
        ),
    ];
    for (id, (request, variable, value, reason)) in (1..).zip(refused) {
        assert_eq!(server.send(&request).status, 202);
        once_with(&site, variable, value);
        site.run(&["replay"], "");
        once_with(&site, variable, value);
        let message = show(&site, id);
        assert_eq!(
            (&message["state"], &message["deliveries"][0]["attempts"]),
            (&json!("failed"), &json!([]))
        );
        assert_has(&message["deliveries"][0]["error"], reason);
        assert_eq!((sink.count() as u64, site.files("rejected").len()), (id - 1, 0));

        site.run(&["replay"], "");
        once_with(&site, "SWITCHBOARD_ALLOW_FORKS", "true");
        let message = show(&site, id);
        assert_eq!((&message["state"], &message["refusal"]), (&json!("processed"), &json!(null)));
    }
}

fn a_refused_job_takes_neither_a_newer_rank_nor_a_label(site: Site) {
    let sink = Sink::ok();
    site.configure(&url_handler("previews", &sink, ""));
    let server = site.serve(&[]);
    server.send(&pull_request("a-b/c", 1, "opened", 0));
    server.send(&pull_request("a/b-c", 1, "opened", 1));
    server.send(&pull_request("a/b-c", 1, "closed", 2));
    let closed = site.files("queue").pop().unwrap();
    fs::write(
        &closed,
        fs::read_to_string(&closed).unwrap().replace("github.com", "forged.example"),
    )
    .unwrap();
    once_with(&site, "SWITCHBOARD_ALLOWED_REPOS", "a/*");
    assert_eq!(states(&site), ["failed", "processed", "failed"]);
}

fn a_message_over_the_workers_own_limit_fails_until_that_is_raised(site: Site) {
    let sink = Sink::ok();
    site.source("hub", "github");
    site.configure(&url_handler("hub", &sink, ""));
    assert_eq!(site.serve(&[]).send(&Site::delivery("/webhooks/hub", 1_200_000)).status, 204);
    once_with(&site, "SWITCHBOARD_MAX_BODY_BYTES", "1000");
    assert_has(&show(&site, 1)["refusal"], "SWITCHBOARD_MAX_BODY_BYTES");
    site.run(&["replay"], "");
    once(&site);
    assert_eq!((states(&site), sink.count()), (vec!["processed".into()], 1));
}

fn a_teardown_that_no_handler_takes_frees_its_label(site: Site) {
    let sink = Sink::ok();
    site.configure(&url_handler("previews", &sink, "events = ['deploy']"));
    let server = site.serve(&[]);
    for (minute, (repository, action)) in
        [("a-b/c", "opened"), ("a-b/c", "closed"), ("a/b-c", "opened")].iter().enumerate()
    {
        server.send(&pull_request(repository, 1, action, minute));
        once(&site);
    }
    assert_eq!(states(&site), ["processed", "unhandled", "processed"]);
}

#[test]
fn another_consumers_claims_are_left_alone() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(&url_handler("previews", &sink, ""));
    site.serve(&[]).send(&pull_request("acme/site", 1, "opened", 0));
    let job = site.files("queue").remove(0);
    let claimed = site.path(".switchboard/queue/claimed").join(job.file_name().unwrap());
    fs::rename(&job, &claimed).unwrap();
    once(&site);
    assert!(claimed.exists() && sink.count() == 0);
}

#[test]
fn no_part_of_a_command_may_be_in_the_state_directory() {
    let site = Site::sqlite();
    std::os::unix::fs::symlink(site.path(".switchboard"), site.path("elsewhere")).unwrap();
    for keys in [
        "command = ['sh', '.switchboard/x.sh']",
        "command = ['sh', '-c', 'cat >/dev/null; . ./.switchboard/x.sh']",
        "command = ['node', '--require=elsewhere/x.js', 'app.js']",
        "url = 'http://127.0.0.1:9/'\nunsigned = true\nheaders_file = '.switchboard/headers'",
    ] {
        site.configure(&handler("a", "shop", keys));
        assert_has(site.fail(&["work", "--once"], ""), "is inside the state directory");
    }
    site.configure(&handler("a", "shop", "command = ['sh', 'x.sh', '.switchboard-notes', '.']"));
    once(&site);
}
