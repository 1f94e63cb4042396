//! `github_token`: narrow, checked, and never stored.

use serde_json::{Value, json};
use switchboard_host_tests::rig::{Respond, Site, repository};
use switchboard_host_tests::{fixtures, signer};

use crate::mock::GitHub;
use crate::support::{APP, assert_has, connect};

const MINTS: &str = "/access_tokens";

fn with_handler(script: &str) -> (Site, GitHub) {
    let site = Site::sqlite();
    site.write("handler.sh", &format!("#!/bin/sh\n{script}"));
    site.write(".switchboard/allowed_repos", "*");
    let handler = "[[handler]]\nname = 'deploy'\nsource = 'previews'\ngithub_token = true\ntries = 1\ncommand = ['./handler.sh']";
    let github = connect(&site, &format!("{APP}{handler}"));
    github.state().installations = vec!["acme", "victim"];
    github.state().token_prefix = "ghs_s3cr3t.".into();
    (site, github)
}

/// Delivers a job that claims this installation, runs it, and returns all that the worker logged.
fn run_job(site: &Site, repository: &str, installation: u64) -> String {
    run_event(site, repository, "opened", installation)
}

fn run_event(site: &Site, repository: &str, action: &str, installation: u64) -> String {
    let payload = fixtures::pull_request(repository, 1, action);
    let payload = fixtures::with(payload, "/installation", json!({ "id": installation }));
    let request = signer::github(Site::SECRET, "pull_request", payload.to_string());
    assert_eq!(site.serve(&[]).send(&request).status, 202);
    let mut work = site.command(&["work", "--once"], "");
    let ran = work.env("SWITCHBOARD_ALLOWED_REPOS", "acme/*,absent/*").output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    String::from_utf8(ran.stderr).unwrap()
}

fn show(site: &Site, id: &str) -> Value {
    site.json(&["show", id], "").remove(0)
}

#[test]
fn a_handler_gets_a_token_for_its_one_repository() {
    let (site, github) = with_handler(r#"echo "$GITHUB_TOKEN $GITHUB_API_URL" > given"#);
    run_job(&site, "acme/site", 1);
    assert_eq!(site.read("given"), format!("ghs_s3cr3t.1 {}\n", github.api_url()));
    let permissions =
        json!({ "contents": "read", "deployments": "write", "pull_requests": "write" });
    assert_eq!(
        github.calls(MINTS)[0].json(),
        json!({ "repositories": ["site"], "permissions": permissions })
    );
}

#[test]
#[cfg_attr(not(has = "python"), ignore = "needs Python")]
fn the_manuals_two_repositories_each_run_their_own_handler_with_their_own_token() {
    let (site, github) = with_handler("");
    let page = std::fs::read_to_string(repository().join("docs/previews.md")).unwrap();
    let (_, example) = page.split_once("[github]\n").unwrap();
    let (example, _) = example.split_once("```").unwrap();
    let example = example.replace("/var/lib/switchboard/", "").replace("github-app.pem", "app.pem");
    site.configure(&format!("[github]\napi_url = '{}'\n{example}", github.api_url()));
    std::os::unix::fs::symlink(
        repository().join("examples/previews/preview.py"),
        site.path("preview.py"),
    )
    .unwrap();

    for (number, name) in [("1", "site"), ("2", "app")] {
        github.state().faults.push_back(("/deployments", Respond::Body(200, "[]".into())));
        run_event(&site, &format!("acme/{name}"), "closed", 1);
        let shown = show(&site, number);
        assert_eq!(shown["state"], "processed", "{shown}");
        assert_eq!(site.json(&["list", "--handler", name], "").len(), 1);
        let call = github.calls(&format!("GET /repos/acme/{name}/deployments")).remove(0);
        assert_eq!(call.header("authorization"), format!("Bearer ghs_s3cr3t.{number}"));
    }
}

#[test]
fn a_forged_job_gets_no_token_of_another_account() {
    let (site, github) = with_handler(r#"echo "$GITHUB_TOKEN" >> given"#);
    run_job(&site, "victim/site", 2);
    assert_has(show(&site, "1"), "not on the allowlist");
    assert_eq!(github.api.count(), 0);

    run_job(&site, "absent/site", 2);
    assert_has(show(&site, "2"), "not the one of absent/site");
    assert!(!site.path("given").exists());

    run_job(&site, "acme/site", 2);
    assert_has(&github.calls(MINTS).last().unwrap().path, "/installations/1/");
}

#[test]
fn no_part_of_a_token_reaches_the_ledger_or_the_log() {
    // In two writes, as git would send it, and cut by the start of the 4 KiB that are kept.
    let script = r#"printf %s "$GITHUB_TOKEN"; head -c 2000 /dev/zero | tr '\0' .
        printf %.9s "$GITHUB_TOKEN"; sleep 0.1; echo "${GITHUB_TOKEN#?????????}"
        printf x-access-token:%s "$GITHUB_TOKEN" | base64 -w0; echo the end; exit 1"#;
    for repeats in [1, 60, 600] {
        let (site, github) = with_handler(script);
        github.state().token_prefix = "s3cr3t.$[".repeat(repeats + 1);
        let log = run_job(&site, "acme/site", 1);
        assert_has(show(&site, "1"), "the end");
        let ledger = ["switchboard.db", "switchboard.db-wal"]
            .map(|name| std::fs::read(site.path(name)).unwrap_or_default());
        let stored = String::from_utf8_lossy(&ledger.concat()).into_owned() + &log;
        assert!(!stored.contains("s3cr3t") && !stored.contains("czNjcjN0"), "{}", show(&site, "1"));
    }
}

#[test]
fn with_no_token_the_command_does_not_run_and_the_attempt_says_why() {
    let (site, github) = with_handler("echo > ran");
    let refusal =
        json!({ "message": "The permissions requested are not granted to this installation." });
    github.state().faults.push_back((MINTS, Respond::Body(422, refusal.to_string())));
    run_job(&site, "acme/site", 1);
    assert_has(show(&site, "1"), "permissions requested are not granted");
    assert_eq!((site.count("failed"), site.path("ran").exists()), (1, false));
}

#[test]
fn the_worker_does_not_start_without_an_allowlist_of_its_own_or_an_app() {
    let (site, _github) = with_handler("true");
    assert_has(site.fail(&["work", "--once"], ""), "SWITCHBOARD_ALLOWED_REPOS");
    let handler = |rest: &str| format!("[[handler]]\nname = 'a'\ngithub_token = true\n{rest}");
    for (config, why) in [
        (handler("source = 'previews'\ncommand = ['true']"), "`app_id`"),
        (handler("source = 'shop'\ncommand = ['true']"), "a command whose source is previews"),
        (handler("source = 'previews'\nrust = true"), "a command whose source is previews"),
    ] {
        site.configure(&config);
        assert_has(site.fail(&["work", "--once"], ""), why);
    }
}
