//! What several groups of tests share.

use switchboard_host_tests::rig::Site;
use switchboard_host_tests::wire::{Peer, Reply, Request};

#[track_caller]
pub fn assert_has(haystack: impl ToString, needle: &str) {
    let haystack = haystack.to_string();
    assert!(haystack.contains(needle), "`{needle}` is not in:\n{haystack}");
}

/// A signed pull request event with a new id.
pub fn job() -> Request {
    Site::delivery("/webhook", 0)
}

pub fn peer(addr: &str) -> Peer {
    Peer::new(&format!("http://{addr}"), None).unwrap()
}

#[track_caller]
pub fn get(addr: &str, path: &str) -> Reply {
    peer(addr).send(&Request::get(path)).unwrap()
}

/// The value of a series, if the metrics page has it.
#[track_caller]
pub fn metric(addr: &str, series: &str) -> Option<u64> {
    let page = get(addr, "/metrics");
    assert_eq!(page.status, 200);
    page.body.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
