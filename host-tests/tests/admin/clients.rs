//! The OpenAPI document, and real programs that go by it.

use switchboard_host_tests::rig::{Site, output, repository, wait_until};

use crate::support::{Running, event};

/// Any change to the API shows in this file. Set `SWITCHBOARD_UPDATE_SNAPSHOTS` to accept one.
#[test]
fn the_document_is_the_one_in_the_manual() {
    let running = Running::start(Site::sqlite());
    let served = running.holding("").send("GET", "/openapi.json", "");
    let snapshot = repository().join("docs/openapi.json");
    if std::env::var_os("SWITCHBOARD_UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&snapshot, &served.body).unwrap();
    }
    let same = std::fs::read_to_string(snapshot).unwrap() == served.body;
    assert!(
        same,
        "the API has changed: run this with SWITCHBOARD_UPDATE_SNAPSHOTS=1, and read the diff"
    );
    assert_eq!(served.json()["openapi"], "3.1.0");
}

/// It makes up endpoints' URLs, so nothing may send: no worker runs, and tests are left out. So is
/// the stream, which does not end, and the portal's routes, which take no token. Two checks are left out, since the schemas neither hold every
/// rule, such as the forms of a time, nor list every lenience, such as one id in place of a list.
#[test]
#[cfg_attr(not(has = "python"), ignore = "needs Python")]
fn schemathesis_finds_no_fault() {
    let running = Running::start(Site::sqlite());
    let admin = running.token("admin", "admin");
    for base in ["/v1", "/v1/tenants/acme"] {
        admin.endpoint(base, &running.sink.url("/"));
        admin.post(202, &format!("{base}/events"), event("thing"));
    }
    running.work_once();
    running.site.write(
        "schemathesis.toml",
        "[parameters]\n'path.tenant' = 'acme'\n'path.name' = 'shop'\n'path.id' = 2\n",
    );
    let options = "--seed 1 --max-examples 8 --phases examples,fuzzing --workers 1 --no-color \
        --generation-database none --request-timeout 120 --suppress-health-check all \
        --exclude-path-regex /(test|lifecycle)$|^/v1/portal/ --checks all \
        --exclude-checks positive_data_acceptance,negative_data_rejection";
    let (document, header) =
        (running.server.url() + "/openapi.json", format!("Authorization: Bearer {}", admin.token));
    let mut run = running.site.program("schemathesis", &["run", &document, "--header", &header]);
    let report = output(run.args(options.split(' ')));
    assert!(report.contains("Tested: 91"), "{report}");
}

#[test]
#[cfg_attr(not(has = "python"), ignore = "needs Python")]
fn a_generated_client_does_an_applications_jobs() {
    let running = Running::start(Site::sqlite());
    let (site, url) = (&running.site, running.server.url());
    let (app, _worker) = (running.token("app", "app --tenant acme"), site.work());
    // The generator does not know JSON lines, so it gives an export as bytes.
    let overrides = r#"{"application/x-ndjson": "application/octet-stream"}"#;
    site.write(
        "generator.json",
        &format!(r#"{{"post_hooks": [], "content_type_overrides": {overrides}}}"#),
    );
    let options = "generate --meta none --output-path switchboard_client --config generator.json --fail-on-warning";
    let mut generate =
        site.program("openapi-python-client", &options.split(' ').collect::<Vec<_>>());
    output(generate.args(["--url", &format!("{url}/openapi.json")]));

    let script = repository().join("host-tests/python/generated_client.py");
    let mut python = site.program("python3", &[script.to_str().unwrap(), &url, &app.token]);
    let secret = output(python.arg(running.sink.url("/")).env("PYTHONPATH", site.path("")));
    wait_until("the test, the event and its replay arrive", || running.sink.count() == 3);
    assert!(running.sink.received().iter().all(|one| one.is_signed_by(secret.trim())));
}
