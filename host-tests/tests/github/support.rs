//! What the groups of tests share.

use switchboard_host_tests::rig::Site;
use switchboard_host_tests::wire::Request;
use switchboard_host_tests::{fixtures, signer};

use crate::mock::{GitHub, KEY, PERSONAL_TOKEN};

pub const APP: &str = "app_id = 12345\nkey_file = 'app.pem'\n";

/// Starts the mock, and points the site at it. `rest` goes on from `[github]`'s `api_url`.
pub fn connect(site: &Site, rest: &str) -> GitHub {
    let github = GitHub::start();
    site.write("app.pem", &KEY.0);
    site.write("github.token", &format!("{PERSONAL_TOKEN}\n"));
    site.configure(&format!("[github]\napi_url = '{}'\n{rest}", github.api_url()));
    github
}

/// A signed event that opens this pull request of `acme/site`.
pub fn opened(number: u64) -> Request {
    let payload = fixtures::pull_request("acme/site", number, "opened");
    signer::github(Site::SECRET, "pull_request", payload.to_string())
}

/// Runs `github catch-up`, and returns its count.
#[track_caller]
pub fn catch_up(site: &Site, options: &[&str]) -> u64 {
    let records = site.json(&[&["github", "catch-up"], options].concat(), "");
    assert_eq!(records.len(), 1);
    records[0]["count"].as_u64().unwrap()
}

#[track_caller]
pub fn assert_has(haystack: impl ToString, needle: &str) {
    let haystack = haystack.to_string();
    assert!(haystack.contains(needle), "`{needle}` is not in:\n{haystack}");
}
