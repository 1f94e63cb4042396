//! What several groups of tests share.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use switchboard_host::{Host, Options, Settings};
use switchboard_host_tests::rig::{Sink, Site, block_on, output, repository, runtime};
use switchboard_host_tests::wire::{Peer, Request};
use switchboard_host_tests::{fixtures, signer};
use switchboard_worker::{Timestamp, Worker};

pub const LOOPBACK: &str = "[outbox]\nallowed_hosts = ['127.0.0.1']\n";

/// A `[[handler]]` table.
pub fn handler(name: &str, source: &str, rest: &str) -> String {
    format!("[[handler]]\nname = '{name}'\nsource = '{source}'\n{rest}\n")
}

/// One that posts to `sink`.
pub fn url_handler(source: &str, sink: &Sink, rest: &str) -> String {
    handler(
        "post",
        source,
        &format!("url = '{}'\nsecret_file = 'handler.secret'\n{rest}", sink.url("/")),
    )
}

/// Ingests events of the type `thing` into the source `shop`. A letter before a `-` is the subject.
pub fn ingest(site: &Site, ids: &[&str]) {
    let line = |id: &&str| {
        let subject = id.split_once('-').map(|(subject, _)| subject);
        json!({ "event_id": id, "event_type": "thing", "subject": subject, "payload": { "of": id } }).to_string() + "\n"
    };
    site.run(&["ingest", "--source", "shop"], &ids.iter().map(line).collect::<String>());
}

/// A signed pull request event, last updated at `minute`.
pub fn pull_request(repository: &str, number: u64, action: &str, minute: usize) -> Request {
    let payload = fixtures::pull_request(repository, number, action);
    let payload = fixtures::with(
        payload,
        "/pull_request/updated_at",
        format!("2026-03-04T05:{minute:02}:00Z"),
    );
    signer::github(Site::SECRET, "pull_request", payload.to_string())
}

pub fn once(site: &Site) {
    site.run(&["work", "--once"], "");
}

pub fn show(site: &Site, id: u64) -> Value {
    site.json(&["show", &id.to_string()], "").remove(0)
}

/// Each message's state, oldest first.
pub fn states(site: &Site) -> Vec<String> {
    site.json(&["list"], "").iter().rev().map(|record| text(&record["state"])).collect()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).into()
}

#[track_caller]
pub fn assert_has(haystack: impl ToString, needle: &str) {
    let haystack = haystack.to_string();
    assert!(haystack.contains(needle), "`{needle}` is not in:\n{haystack}");
}

/// Adds an endpoint for `thing`, and returns its secret.
pub fn add_endpoint(site: &Site, url: &str, more: &[&str]) -> String {
    text(
        &site.json(&[&["endpoint", "add", url, "--event", "thing"], more].concat(), "")[0]["secret"],
    )
}

/// Asks the official libraries to sign or verify.
pub fn official(what: &str, given: &Value) -> Value {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(given.to_string().as_bytes()).unwrap();
    let mut python = std::process::Command::new("python3");
    python
        .arg(repository().join("host-tests/python/official.py"))
        .arg(what)
        .stdin(input.reopen().unwrap());
    serde_json::from_str(&output(&mut python)).unwrap()
}

/// Our host as a library, in this process. It stops when the second value is dropped.
pub fn embedded(site: &Site, adjust: impl FnOnce(&mut Options)) -> (Peer, impl Drop) {
    let mut options = Options::new(site.path(".switchboard"));
    options.settings = Settings::default();
    adjust(&mut options);
    let (host, listener) = (
        Host::new(options).unwrap(),
        block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(),
    );
    let peer = Peer::new(&format!("http://{}", listener.local_addr().unwrap()), None).unwrap();
    let (running, stopped) = tokio::sync::oneshot::channel::<()>();
    runtime().spawn(async move { host.serve(listener, async { drop(stopped.await) }).await });
    (peer, running)
}

/// A worker in this process, whose clock moves only when the test says.
pub struct Paused {
    worker: Worker,
    now: Arc<Mutex<Timestamp>>,
}

impl Paused {
    /// Starts a little ahead, so that what commands add meanwhile is due.
    pub fn new(worker: Worker) -> Self {
        Self::at(worker, signer::now() + 200)
    }

    /// Starts at this Unix time.
    pub fn at(worker: Worker, seconds: i64) -> Self {
        let now = Arc::new(Mutex::new(Timestamp::from_second(seconds).unwrap()));
        let clock = now.clone();
        Self { worker: worker.clock(Arc::new(move || *clock.lock().unwrap())), now }
    }

    pub fn now(&self) -> Timestamp {
        *self.now.lock().unwrap()
    }

    /// Moves the clock on, and does what is then due.
    pub fn after(&self, seconds: u64) {
        *self.now.lock().unwrap() += Duration::from_secs(seconds);
        block_on(self.worker.run_once()).unwrap();
    }

    /// Seconds until each of a message's deliveries is due, if it is pending.
    pub fn waits(&self, id: i64) -> Vec<Option<u64>> {
        let deliveries = block_on(self.worker.ledger().show(id, None)).unwrap().unwrap().deliveries;
        deliveries
            .iter()
            .map(|delivery| {
                Some(delivery.due_at?.duration_since(self.now()).as_secs_f64().ceil() as u64)
            })
            .collect()
    }
}
