//! What these tests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::{Value, json};
use switchboard_host_tests::rig::{Respond, Sink, Site, block_on, output};
use switchboard_ledger::Access;
use switchboard_operations::Operations;

pub const LOOPBACK: &str = "[outbox]\nallowed_hosts = ['127.0.0.1']\n";

/// A `[[handler]]` table for the source `shop`.
pub fn handler(name: &str, rest: &str) -> String {
    format!("[[handler]]\nname = '{name}'\nsource = 'shop'\n{rest}\n")
}

/// One that posts to `sink`, at its own name.
pub fn url_handler(name: &str, sink: &Sink, rest: &str) -> String {
    handler(name, &format!("url = '{}'\nunsigned = true\n{rest}", sink.url(&format!("/{name}"))))
}

/// An event of the type `thing`. What comes before a `-` in its id is its subject.
pub fn event(id: &str) -> Value {
    let subject = id.split_once('-').map(|(subject, _)| subject);
    json!({ "event_id": id, "event_type": "thing", "subject": subject, "payload": { "of": id } })
}

pub fn ingest(site: &Site, events: impl IntoIterator<Item = Value>) {
    let lines: String = events.into_iter().map(|event| format!("{event}\n")).collect();
    site.run(&["ingest", "--source", "shop"], &lines);
}

/// Runs a command, whose words are split at spaces, and returns its records.
#[track_caller]
pub fn run(site: &Site, command: &str) -> Vec<Value> {
    site.json(&command.split(' ').collect::<Vec<_>>(), "")
}

/// The `count` that an action prints, which its dry run must have foretold.
#[track_caller]
pub fn act(site: &Site, command: &str) -> u64 {
    let before = run(site, "list --limit 0");
    let foretold = run(site, &format!("{command} --dry-run")).remove(0);
    assert_eq!(run(site, "list --limit 0"), before, "a dry run of `{command}` changes nothing");
    assert_eq!(run(site, command)[0], foretold, "{command}");
    foretold["count"].as_u64().unwrap()
}

/// The object that a command prints on standard error as it fails.
#[track_caller]
pub fn refusal(site: &Site, args: &[&str]) -> Value {
    let ran = site.command(&[args, &["--json"]].concat(), "").output().unwrap();
    assert!(!ran.status.success(), "{args:?}: {ran:?}");
    serde_json::from_slice(&ran.stderr).unwrap_or_else(|_| panic!("{args:?}: {ran:?}"))
}

pub fn once(site: &Site) {
    site.run(&["work", "--once"], "");
}

/// One field of each record, as text.
pub fn column(records: &[Value], field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    records.iter().map(|record| text(&record[field])).collect()
}

/// Each message's state, oldest first. The counts that `status` shows must agree with them.
#[track_caller]
pub fn states(site: &Site) -> Vec<String> {
    let mut states = column(&run(site, "list --limit 0"), "state");
    states.reverse();
    let status = site.command(&["status", "--json"], "").output().unwrap().stdout;
    let mut counted = Vec::new();
    for count in serde_json::from_slice::<Value>(&status).unwrap()["counts"].as_array().unwrap() {
        let state = count["state"].as_str().unwrap().to_owned();
        counted.extend(std::iter::repeat_n(state, count["count"].as_u64().unwrap() as usize));
    }
    let mut listed = states.clone();
    listed.sort();
    counted.sort();
    assert_eq!(counted, listed);
    states
}

/// Adds an endpoint, and returns its secret.
pub fn add_endpoint(site: &Site, url: &str, options: &str) -> String {
    column(&run(site, &format!("endpoint add {url} {options}")), "secret").remove(0)
}

/// A sink whose status can be changed.
pub struct Customer {
    pub sink: Sink,
    status: Arc<AtomicU16>,
}

impl Customer {
    pub fn answering(status: u16) -> Self {
        let status = Arc::new(AtomicU16::new(status));
        let shared = status.clone();
        Self { sink: Sink::new(move |_| Respond::Status(shared.load(Ordering::SeqCst))), status }
    }

    pub fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    /// The path and the data of each request after the first `skipped`, sorted.
    pub fn got_after(&self, skipped: usize) -> Vec<String> {
        let requests = self.sink.received().into_iter().skip(skipped);
        let mut got: Vec<_> =
            requests.map(|one| format!("{} {}", one.path, one.json()["data"])).collect();
        got.sort();
        got
    }
}

/// All that the database holds: on SQLite, every byte of the file and its log.
pub fn stored_bytes(site: &Site) -> String {
    if site.database.starts_with("postgres") {
        return output(&mut site.program("pg_dump", &[&site.database]));
    }
    // Through another process, since closing the file here would drop this one's locks on it.
    let files = site.program("sh", &["-c", "cat switchboard.db*"]).output().unwrap();
    String::from_utf8_lossy(&files.stdout).into_owned()
}

pub fn operations(site: &Site) -> Operations {
    let config = site.config();
    let ledger = block_on(config.open_ledger(Access::Use)).unwrap();
    Operations::new(config, ledger).unwrap()
}

#[track_caller]
pub fn assert_has(haystack: impl ToString, needle: &str) {
    let haystack = haystack.to_string();
    assert!(haystack.contains(needle), "`{needle}` is not in:\n{haystack}");
}
