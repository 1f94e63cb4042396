//! Endpoints that move, pause, fail and recover, with the worker left running.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use switchboard_host_tests::rig::{Process, Respond, Sink, Site, output, wait_until};

use crate::support::{
    LOOPBACK, add_endpoint, assert_has, handler, ingest, once, show, states, text,
};

on_both_databases!(
    a_pause_holds_back_the_whole_endpoint_and_uses_up_no_tries,
    a_backlog_falls_due_when_its_endpoint_recovers,
    a_message_that_always_fails_keeps_its_own_schedule,
    an_endpoint_that_has_only_failed_for_long_enough_is_disabled,
    who_gets_an_event_depends_on_when_it_was_emitted,
    each_attempt_goes_to_the_current_url_and_records_it,
    without_the_key_only_its_deliveries_wait,
    an_endpoint_gets_no_more_than_its_rate,
);

/// A sink that answers with whatever status is set.
fn adjustable(first: u16) -> (Sink, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(first));
    let answer = status.clone();
    (Sink::new(move |_| Respond::Status(answer.load(SeqCst))), status)
}

fn attempts(site: &Site, message: u64) -> Vec<Value> {
    show(site, message)["deliveries"][0]["attempts"].as_array().unwrap().clone()
}

fn data(sink: &Sink) -> Vec<Value> {
    sink.received().iter().map(|request| request.json()["data"].clone()).collect()
}

fn a_pause_holds_back_the_whole_endpoint_and_uses_up_no_tries(site: Site) {
    let requests = AtomicU16::new(0);
    let sink = Sink::new(move |_| match requests.fetch_add(1, SeqCst) {
        0 => Respond::Header(429, "retry-after", "3".into()),
        _ => Respond::Status(200),
    });
    site.configure(&format!("{LOOPBACK}retry_schedule = ['1ms']"));
    add_endpoint(&site, &sink.url("/"), &[]);
    site.emit_many("thing", 50, "{}");
    let mut first = site.work();
    wait_until("it has asked", || sink.count() > 0);
    assert!(first.stop().success());

    let _workers = [site.work(), site.work()];
    wait_until("all are delivered", || site.count("processed") == 50);
    let received = sink.received();
    assert_eq!(received.len(), 51);
    assert!(
        received[1].at - received[0].at >= Duration::from_millis(2990),
        "the pause outlasts a restart"
    );
}

fn a_backlog_falls_due_when_its_endpoint_recovers(site: Site) {
    let (sink, status) = adjustable(503);
    site.configure(&format!(
        "{LOOPBACK}retry_schedule = ['14h']\n[lifecycle]\ncommand = ['tee', '-a', 'heard']\n\
         events = ['endpoint_failing', 'endpoint_recovered']"
    ));
    add_endpoint(&site, &sink.url("/"), &[]);
    let mut worker = site.work();
    site.emit_many("thing", 100, "{}");
    wait_until("all have failed once", || sink.count() == 100 && attempts(&site, 100).len() == 1);
    status.store(200, SeqCst);
    site.run(&["emit", "thing"], "{}");
    wait_until("all are delivered", || site.count("processed") == 101);
    assert!(worker.stop().success());
    assert_eq!(sink.count(), 201);
    let kind = |line| text(&serde_json::from_str::<Value>(line).unwrap()["kind"]);
    assert_eq!(
        site.read("heard").lines().map(kind).collect::<Vec<_>>(),
        ["endpoint_failing", "endpoint_recovered"]
    );
}

fn a_message_that_always_fails_keeps_its_own_schedule(site: Site) {
    let sink = Sink::new(|request| {
        Respond::Status(if request.json()["data"] == "bad" { 400 } else { 200 })
    });
    site.configure(&format!("{LOOPBACK}retry_schedule = ['1h', '1h']"));
    add_endpoint(&site, &sink.url("/"), &[]);
    let _worker = site.work();
    let send = |payloads: &[&str]| {
        for payload in payloads {
            let id = site.run(&["emit", "thing"], &json!(payload).to_string());
            let shown = || site.json(&["list", "--event", id.trim()], "").pop();
            wait_until("it is attempted", || {
                shown().is_some_and(|one| !attempts(&site, one["id"].as_u64().unwrap()).is_empty())
            });
        }
    };
    send(&["bad", "good", "good"]);
    assert_eq!(attempts(&site, 1).len(), 1);
    // Two in a row look like an outage, so each waiting message gets one early attempt, and no more.
    send(&["bad", "bad", "good"]);
    wait_until("they have had it", || [1, 4, 5].map(|id| attempts(&site, id).len()) == [2; 3]);
    send(&["good", "good", "good"]);
    assert_eq!([1, 4, 5].map(|id| attempts(&site, id).len()), [2; 3]);
    assert_eq!(site.count("failed"), 0);
}

fn an_endpoint_that_has_only_failed_for_long_enough_is_disabled(site: Site) {
    let sink = Sink::new(|_| Respond::Status(500));
    site.configure(&format!(
        "{LOOPBACK}disable_after = '1s'\nretry_schedule = {:?}",
        ["300ms"; 100]
    ));
    add_endpoint(&site, &sink.url("/"), &[]);
    site.run(&["emit", "thing"], "{}");
    let mut worker = site.work();
    worker.wait_for("disabled the endpoint");
    assert_eq!(
        (states(&site), &site.json(&["endpoint", "list"], "")[0]["active"]),
        (vec!["failed".into()], &json!(false))
    );
    assert_has(&show(&site, 1)["deliveries"][0]["error"], "it has only failed since");
    assert!((2..10).contains(&sink.count()));
}

fn who_gets_an_event_depends_on_when_it_was_emitted(site: Site) {
    let sink = Sink::ok();
    site.configure(LOOPBACK);
    add_endpoint(&site, &sink.url("/"), &[]);
    let changes = [
        "disable 1",
        "enable 1",
        "disable 1",
        "enable 1",
        "update 1 --event other",
        "update 1 --event th*",
        "disable 1",
    ];
    for (payload, change) in (1..).zip(changes) {
        site.run(&["emit", "thing"], &payload.to_string());
        site.run(&["endpoint"].into_iter().chain(change.split(' ')).collect::<Vec<_>>(), "");
    }
    once(&site);
    assert_eq!((sink.count(), site.count("failed")), (0, 4));
    site.run(&["endpoint", "enable", "1"], "");
    site.run(&["replay", "--outbox"], "");
    once(&site);
    let mut sent = data(&sink);
    sent.sort_by_key(Value::as_u64);
    assert_eq!(sent, [1, 3, 5, 7]);
}

fn each_attempt_goes_to_the_current_url_and_records_it(site: Site) {
    let sink = Sink::new(|request| match &*request.path {
        "/old" => Respond::Header(301, "location", "/new-home/".into()),
        _ => Respond::Status(200),
    });
    site.configure(&format!("{LOOPBACK}retry_schedule = {:?}", ["200ms"; 1000]));
    add_endpoint(&site, &sink.url("/old"), &[]);
    site.run(&["emit", "thing"], "{}");
    let _worker = site.work();
    wait_until("it has been tried", || sink.count() > 0);
    site.run(&["endpoint", "update", "1", "--url", &sink.url("/new")], "");
    wait_until("it is delivered", || site.count("processed") == 1);
    let attempts = attempts(&site, 1);
    assert_eq!(
        [&attempts[0]["url"], &attempts.last().unwrap()["url"]],
        [&sink.url("/old"), &sink.url("/new")]
    );
    assert_has(&attempts[0]["error"], "Location: /new-home/");
}

fn without_the_key_only_its_deliveries_wait(site: Site) {
    let sink = Sink::ok();
    site.configure(&format!("{LOOPBACK}{}", handler("inbound", "shop", "command = ['true']")));
    add_endpoint(&site, &sink.url("/"), &[]);
    site.run(&["emit", "thing"], "{}");
    std::fs::remove_file(site.path("switchboard.key")).unwrap();
    once(&site);
    let mut worker = site.work();
    ingest(&site, &["a"]);
    wait_until("the handler has run", || site.count("processed") == 1);
    worker.wait_for("encrypted with another key");
    assert_eq!((sink.count(), attempts(&site, 1).len()), (0, 0));

    site.run(&["init"], "");
    let secret = text(&site.json(&["endpoint", "rotate", "1", "--leaked"], "")[0]["secret"]);
    wait_until("the event that waited is delivered", || site.count("processed") == 2);
    assert!(sink.received()[0].is_signed_by(&secret));
}

fn an_endpoint_gets_no_more_than_its_rate(site: Site) {
    let sink = Sink::ok();
    site.configure(&format!("{LOOPBACK}retry_schedule = []"));
    add_endpoint(&site, &sink.url("/"), &["--rate", "20/s", "--header", "X-Team: blue"]);
    site.emit_many("thing", 31, "{}");
    let began = std::time::Instant::now();
    once(&site);
    let received = sink.received();
    assert_eq!(
        (site.count("processed"), received.len(), received[0].header("x-team")),
        (31, 31, "blue")
    );
    assert!(received[30].at - began >= Duration::from_millis(1500));
}

#[test]
fn a_certificate_that_is_marked_as_a_cas_gets_advice() {
    let (site, (sink, certificate)) = (Site::sqlite(), Sink::tls_marked_as_ca());
    site.write("ca.pem", &certificate);
    site.configure(&format!("ca_file = 'ca.pem'\n{LOOPBACK}"));
    add_endpoint(&site, &format!("https://127.0.0.1:{}/", sink.port), &[]);
    assert_has(site.fail(&["endpoint", "test", "1"], ""), "basicConstraints=critical,CA:FALSE");
}

#[test]
fn without_system_certificates_only_https_waits() {
    let (site, plain, (secure, _)) = (Site::sqlite(), Sink::ok(), Sink::tls());
    site.configure(LOOPBACK);
    add_endpoint(&site, &plain.url("/"), &[]);
    add_endpoint(&site, &format!("https://127.0.0.1:{}/", secure.port), &[]);
    site.run(&["emit", "thing"], "{}");
    site.write("none.pem", "");
    let mut work = site.command(&["work"], "");
    let mut worker = Process::start(
        work.env("SSL_CERT_FILE", site.path("none.pem")).env("SSL_CERT_DIR", site.path("nowhere")),
    );
    worker.wait_for("this machine has no CA certificates");
    wait_until("the plain one is delivered", || plain.count() == 1);
    assert!(worker.stop().success());
    assert_eq!(show(&site, 1)["deliveries"][1]["attempts"], json!([]));
}

#[test]
fn with_few_descriptors_no_try_is_lost() {
    let (site, sink) = (Site::sqlite(), Sink::new(|_| Respond::After(Duration::from_millis(100))));
    let commands =
        handler("run", "shop", "command = ['sleep', '0.05']\nconcurrency = 200\ntries = 1");
    site.configure(&format!("{LOOPBACK}retry_schedule = []\nconcurrency = 200\n{commands}"));
    (0..3).for_each(|_| drop(add_endpoint(&site, &sink.url("/"), &[])));
    site.emit_many("thing", 100, "{}");
    let ids: Vec<_> = (0..50).map(|n| n.to_string()).collect();
    ingest(&site, &ids.iter().map(String::as_str).collect::<Vec<_>>());
    let limited = r#"ulimit -n 128 && exec "$0" work --once"#;
    output(
        site.program("sh", &["-c", limited]).arg(switchboard_host_tests::rig::built("switchboard")),
    );
    assert_eq!((site.count("processed"), sink.count()), (150, 300));
}

#[test]
fn an_attempt_that_cannot_get_a_descriptor_costs_no_try() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let (site, sink) = (Site::sqlite(), Sink::ok());
    let commands = handler("run", "shop", "command = ['true']\ntries = 1");
    site.configure(&format!("{LOOPBACK}retry_schedule = []\n{commands}"));
    add_endpoint(&site, &sink.url("/"), &[]);
    let mut worker = site.work();
    ingest(&site, &["opens the ledger's connections"]);
    wait_until("it has run", || site.count("processed") == 1);

    let pid = Pid::from_raw(worker.id() as i32);
    let usual =
        prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) })
            .unwrap();
    ingest(&site, &["a"]);
    site.run(&["emit", "thing"], "{}");
    worker.wait_for("no try is counted");
    prlimit(pid, Resource::Nofile, usual).unwrap();
    wait_until("all are processed", || site.count("processed") == 3);
    assert_eq!([2, 3].map(|id| attempts(&site, id).len()), [1, 1]);
}
