//! What each released version stored must open, whole. The samples in `formats/` never change.

use serde_json::json;
use switchboard_host_tests::rig::{Sink, Site, output, repository};
use switchboard_host_tests::signer;

use crate::support::{LOOPBACK, handler, once, postgres_site, pull_request, show, states};

/// Written with the tests' own secret: a job, a message, their markers, and a tombstone.
const DELIVERY: &str = "6f1e0c1a-0000-4000-8000-000000000001";

fn restore(site: &Site, from: &str, to: &str) {
    output(
        site.program("cp", &["-R"])
            .arg(repository().join("host-tests/formats/1").join(from))
            .arg(to),
    );
}

#[test]
fn version_1_jobs_messages_and_markers_open() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    restore(&site, "state/.", ".switchboard");
    let stored =
        ["queue", "inbox"].map(|name| std::fs::read_to_string(&site.files(name)[0]).unwrap());

    let server = site.serve(&[]);
    assert_eq!(
        server
            .send(&pull_request("acme/site", 1, "opened", 0).with("X-GitHub-Delivery", DELIVERY))
            .json()["duplicate"],
        true
    );
    ["evt_waiting", "evt_processed"]
        .iter()
        .for_each(|id| assert_eq!(server.send(&Site::stripe(id, "c")).status, 200));
    assert_eq!(site.files("inbox").len(), 1, "the marker and the tombstone both mean a duplicate");

    site.configure(
        &["previews", "shop"]
            .map(|source| handler(source, source, &format!("command = ['tee', '{source}']")))
            .concat(),
    );
    once(&site);
    assert_eq!([site.read("previews"), site.read("shop")], stored);
}

fn version_1_ledger_opens(site: &Site) {
    restore(site, "switchboard.key", ".");
    assert_eq!(states(site), ["processed", "failed", "pending"]);
    let failed = show(site, 2);
    assert_eq!(
        (&failed["payload"], &failed["deliveries"][0]["attempts"][0]["error"]),
        (&json!({ "n": 1 }), &json!("exited with 1"))
    );
    assert_eq!(show(site, 3)["tenant"], "acme");

    let sink = Sink::ok();
    site.configure(&format!("{LOOPBACK}{}", handler("flaky", "shop", "command = ['true']")));
    site.run(&["endpoint", "disable", "1"], "");
    site.run(&["replay"], "");
    once(site);
    assert_eq!(show(site, 2)["state"], "processed");
    site.run(&["endpoint", "update", "1", "--url", &sink.url("/")], "");
    site.run(&["endpoint", "enable", "1"], "");
    site.run(&["emit", "thing", "--tenant", "acme"], &signer::now().to_string());
    once(site);
    assert!(sink.received()[0].is_signed_by(Site::SECRET), "the endpoint's secret still decrypts");
}

#[test]
fn a_version_1_sqlite_ledger_opens() {
    let site = Site::sqlite();
    restore(&site, "ledger.sqlite", "switchboard.db");
    version_1_ledger_opens(&site);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_version_1_postgres_ledger_opens() {
    let site = postgres_site();
    site.sql(
        &std::fs::read_to_string(repository().join("host-tests/formats/1/ledger.postgres"))
            .unwrap(),
    );
    version_1_ledger_opens(&site);
}
