//! Commands, URLs and Rust code as handlers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use switchboard_host_tests::rig::{Respond, Sink, Site, block_on, output, wait_until};
use switchboard_worker::{BoxError, Event, EventKind, Handler, Message, async_trait};

use crate::support::{Paused, assert_has, handler, ingest, once, show, states, text, url_handler};

on_both_databases!(
    a_url_is_tried_on_schedule_under_one_id_and_replayed,
    a_command_gets_the_message_and_none_of_our_secrets,
    rust_handlers_keep_to_their_concurrency_and_are_heard,
    a_large_message_arrives_whole,
);

fn a_url_is_tried_on_schedule_under_one_id_and_replayed(site: Site) {
    let answers = Mutex::new([500, 410, 302, 404, 503, 500, 204].into_iter());
    let sink = Sink::new(move |_| {
        Respond::Body(answers.lock().unwrap().next().unwrap(), "not now".into())
    });
    site.configure(&url_handler("shop", &sink, ""));
    ingest(&site, &["a"]);
    let worker = Paused::new(site.worker());
    worker.after(0);
    for (tries, wait) in (1..).zip([10, 60, 300, 1800]) {
        worker.after(wait - 1);
        assert_eq!(sink.count(), tries);
        worker.after(1);
    }
    worker.after(100_000);
    assert_eq!((sink.count(), states(&site)), (5, vec!["failed".into()]));

    assert_eq!(site.json(&["replay"], "")[0]["replayed"], 1);
    worker.after(0);
    assert_eq!(worker.waits(1), [Some(10)], "the schedule starts over");
    worker.after(10);
    let delivery = &show(&site, 1)["deliveries"][0];
    assert_eq!(
        json!([
            delivery["state"],
            delivery["attempts"].as_array().unwrap().len(),
            delivery["attempts"][0]["output"]
        ]),
        json!(["processed", 7, "not now"])
    );
    let received = sink.received();
    assert!(received.iter().all(|one| one.is_signed_by(Site::SECRET)
        && (one.header("webhook-id"), &one.body)
            == (received[0].header("webhook-id"), &received[0].body)));
}

fn a_command_gets_the_message_and_none_of_our_secrets(site: Site) {
    site.write("run.sh", "#!/bin/sh\ncat > input; env > env; printf %s \"$1\" > argument; echo out; printf 'err\\0\\377' >&2; exit 3");
    site.configure(&handler("run", "shop", "command = ['./run.sh', '$(id) *']\ntries = 1"));
    ingest(&site, &["$(touch pwned)"]);
    let mut work = site.command(&["work", "--once", "--config", "../switchboard.toml"], "");
    output(
        work.current_dir(site.path(".switchboard"))
            .env("SWITCHBOARD_WEBHOOK_SECRET", "hidden")
            .env("PGPASSWORD", "hidden"),
    );

    assert_has(site.read("input"), r#""payload":{"of":"$(touch pwned)"}"#);
    assert_has(site.read("env"), "SWITCHBOARD_EVENT_ID=$(touch pwned)");
    assert!(!site.read("env").contains("hidden") && !site.path("pwned").exists());
    assert_eq!(site.read("argument"), "$(id) *");
    let attempt = &show(&site, 1)["deliveries"][0]["attempts"][0];
    assert_eq!(
        [&attempt["error"], &attempt["output"]],
        ["exited with 3", "out\nerr\u{fffd}\u{fffd}"]
    );
}

struct Counting(Arc<[AtomicUsize; 2]>);

#[async_trait]
impl Handler for Counting {
    async fn handle(&self, message: Message<'_>) -> Result<(), BoxError> {
        let [running, most] = &*self.0;
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(Duration::from_millis(20)).await;
        running.fetch_sub(1, SeqCst);
        match &*text(&message.payload::<serde_json::Value>()?["of"]) {
            "error" => Err("no".into()),
            "panic" => panic!("on purpose"),
            "hang" => std::future::pending().await,
            _ => Ok(()),
        }
    }
}

fn rust_handlers_keep_to_their_concurrency_and_are_heard(site: Site) {
    site.configure(&handler(
        "code",
        "shop",
        "rust = true\nconcurrency = 3\ntries = 1\ntimeout = '2s'",
    ));
    ingest(&site, &["a", "b", "c", "d", "e", "f", "error", "panic", "hang"]);
    once(&site);
    assert_eq!(
        site.count("pending"),
        9,
        "the stock worker leaves them for the program that has the code"
    );

    let (counts, heard) = (Arc::<[AtomicUsize; 2]>::default(), Arc::new(Mutex::new(Vec::new())));
    let events = heard.clone();
    let listener = move |event: &Event| {
        events.lock().unwrap().push((event.id, event.kind, event.error.clone()))
    };
    block_on(site.worker().handler("code", Counting(counts.clone())).listener(listener).run_once())
        .unwrap();
    assert_eq!(counts[1].load(SeqCst), 3);
    let mut heard = heard.lock().unwrap().clone();
    heard.sort_by_key(|event| event.0);
    assert!(heard[..6].iter().all(|event| event.1 == EventKind::Processed));
    assert_eq!(
        heard[6..].iter().map(|event| event.2.as_deref().unwrap()).collect::<Vec<_>>(),
        ["no", "it panicked", "timed out after 2s"]
    );
}

fn a_large_message_arrives_whole(site: Site) {
    let (sink, large) = (Sink::ok(), "é".repeat(1 << 20));
    site.configure(
        &(url_handler("shop", &sink, "") + &handler("deaf", "shop", "command = ['true']")),
    );
    site.run(
        &["ingest", "--source", "shop"],
        &json!({ "event_id": "a", "event_type": "t", "payload": large }).to_string(),
    );
    once(&site);
    assert!(sink.received()[0].json()["payload"] == large);
    assert_eq!(states(&site), ["processed"], "a command need not read its input");
}

pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn unruly_commands_cost_bounded_time_and_memory() {
    let site = Site::sqlite();
    let sh = |name, script: &str, timeout| {
        handler(
            name,
            "shop",
            &format!("command = ['sh', '-c', '{script}']\ntries = 1\ntimeout = '{timeout}'"),
        )
    };
    let handlers = [
        sh("forks", "sleep 1000 & echo $! > forked; sleep 1000", "2s"),
        sh("floods", "head -c 2000000000 /dev/zero; echo the end", "170s"),
        sh("endless", "yes", "1s"),
        sh("daemon", "sleep 170 & echo $! > daemon", "170s"),
        handler("missing", "shop", "command = ['./missing']\ntries = 1"),
    ];
    site.configure(&handlers.concat());
    ingest(&site, &["a"]);
    let worker = site.work();
    wait_until("all have ended", || site.count("failed") == 1);
    assert!(is_alive(&site.read("daemon")), "what a handler that succeeded started lives on");
    output(&mut site.program("kill", &[site.read("daemon").trim()]));
    wait_until("the timeout has killed the group", || !is_alive(&site.read("forked")));

    let deliveries = show(&site, 1)["deliveries"].as_array().unwrap().clone();
    assert_eq!(
        deliveries.iter().map(|one| text(&one["state"])).collect::<Vec<_>>(),
        ["failed", "processed", "failed", "processed", "failed"]
    );
    let kept = text(&deliveries[1]["attempts"][0]["output"]);
    assert!(kept.ends_with("the end\n") && kept.chars().count() == 4096);
    assert_has(&deliveries[4]["error"], "cannot run ./missing");
    assert!(worker.megabytes("VmHWM") < 500.0, "it kept the output");
}
