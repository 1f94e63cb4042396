//! Order by subject, newest job wins, and labels.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use switchboard_host_tests::rig::{Respond, Sink, Site, wait_until};

use crate::support::{
    Paused, assert_has, handler, ingest, pull_request, show, states, text, url_handler,
};

on_both_databases!(
    a_subject_waits_for_its_earlier_message_and_others_do_not,
    a_late_job_never_revives_a_closed_preview,
    neither_replay_nor_pruning_lets_an_older_job_run,
    a_label_is_held_until_its_teardown_succeeds,
    a_teardown_waits_for_a_deploy_that_another_handler_is_running,
);

/// A sink that fails while the flag is set.
fn switchable() -> (Sink, Arc<AtomicBool>) {
    let failing = Arc::new(AtomicBool::new(false));
    let flag = failing.clone();
    (Sink::new(move |_| Respond::Status(if flag.load(SeqCst) { 500 } else { 200 })), failing)
}

fn seen(sink: &Sink, field: &str) -> Vec<String> {
    sink.received().iter().map(|request| text(&request.json()[field])).collect()
}

fn a_subject_waits_for_its_earlier_message_and_others_do_not(site: Site) {
    let sink = Sink::new(|request| {
        Respond::Status(
            if request.json()["event_id"] == "a-1" || request.json()["event_id"] == "none" {
                500
            } else {
                200
            },
        )
    });
    site.configure(&url_handler("shop", &sink, "ordered = true\ntries = 2"));
    ingest(&site, &["a-1", "b-1", "none", "a-2", "b-2", "free", "a-3", "b-3"]);
    let worker = Paused::new(site.worker());
    let of = |subject| {
        seen(&sink, "event_id").into_iter().filter(|id| id.starts_with(subject)).collect::<Vec<_>>()
    };
    worker.after(0);
    assert_eq!([of("a-"), of("b-"), of("free")], [&["a-1"][..], &["b-1", "b-2", "b-3"], &["free"]]);
    worker.after(10);
    assert_eq!(of("a-"), ["a-1", "a-1", "a-2", "a-3"]);
}

fn a_late_job_never_revives_a_closed_preview(site: Site) {
    let sink = Sink::ok();
    site.configure(&url_handler("previews", &sink, ""));
    let (server, worker) = (site.serve(&[]), Paused::new(site.worker()));
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    for (number, (order, one_by_one)) in
        (1..).zip(orders.iter().flat_map(|order| [(order, true), (order, false)]))
    {
        let before = sink.count();
        for &minute in order {
            server.send(&pull_request(
                "acme/site",
                number,
                ["opened", "synchronize", "closed"][minute],
                minute,
            ));
            if one_by_one {
                worker.after(0);
            }
        }
        worker.after(0);
        let ran = &seen(&sink, "action")[before..];
        assert!(
            ran.last().unwrap() == "closed" && (one_by_one || ran.len() == 1),
            "{order:?}: {ran:?}"
        );
    }
    assert_eq!(site.count("processed") + site.count("superseded"), 36);
}

fn neither_replay_nor_pruning_lets_an_older_job_run(site: Site) {
    let (sink, failing) = switchable();
    site.configure(&url_handler("previews", &sink, "tries = 2"));
    let (server, worker) = (site.serve(&[]), Paused::new(site.worker()));
    let send = |name, action, minute| {
        server.send(&pull_request(name, 1, action, minute));
        worker.after(0);
    };
    failing.store(true, SeqCst);
    send("acme/site", "opened", 0);
    worker.after(10);
    send("acme/site", "synchronize", 1);
    failing.store(false, SeqCst);
    send("acme/site", "closed", 5);
    assert_eq!(states(&site), ["failed", "superseded", "processed"]);
    assert_eq!(site.json(&["replay"], "")[0]["superseded"], 1);

    worker.after(101 * 86_400);
    send("ACME/Site", "synchronize", 4);
    assert_eq!(states(&site), ["superseded"]);
    send("acme/site", "reopened", 5);
    assert_eq!(seen(&sink, "action"), ["opened", "opened", "synchronize", "closed", "reopened"]);
}

fn a_label_is_held_until_its_teardown_succeeds(site: Site) {
    let (sink, failing) = switchable();
    site.configure(&url_handler("previews", &sink, ""));
    let (server, worker) = (site.serve(&[]), Paused::new(site.worker()));
    let send = |name, action, minute| {
        server.send(&pull_request(name, 1, action, minute));
        worker.after(0);
    };
    send("a-b/c", "opened", 0);
    send("a/b-c", "closed", 1);
    send("a/b-c", "reopened", 2);
    assert_eq!(
        (states(&site), sink.count()),
        (["processed", "failed", "failed"].map(String::from).into(), 1)
    );
    assert_has(
        &show(&site, 3)["deliveries"][0]["error"],
        "the label a-b-c-pr-1 is held by a-b/c#1",
    );

    failing.store(true, SeqCst);
    send("a-b/c", "closed", 3);
    site.run(&["replay"], "");
    worker.after(0);
    assert_eq!(sink.count(), 2);
    failing.store(false, SeqCst);
    worker.after(10);
    assert_eq!(states(&site), ["processed", "superseded", "processed", "processed"]);
    assert_eq!(sink.received()[3].json()["repository"]["full_name"], "a/b-c");
}

fn a_teardown_waits_for_a_deploy_that_another_handler_is_running(site: Site) {
    site.write("run.sh", "#!/bin/sh\necho $1 >> log; until test -e go; do sleep 0.05; done");
    let run = |name, event| {
        handler(
            name,
            "previews",
            &format!("command = ['./run.sh', '{event}']\nevents = ['{event}']\ntimeout = '5m'"),
        )
    };
    site.configure(
        &[run("build", "deploy"), run("notify", "deploy"), run("remove", "teardown")].concat(),
    );
    let (server, _worker) = (site.serve(&[]), site.work());
    server.send(&pull_request("acme/site", 1, "opened", 0));
    wait_until("one job's handlers run side by side", || {
        site.read_so_far("log") == "deploy\ndeploy\n"
    });
    server.send(&pull_request("acme/site", 1, "closed", 1));
    wait_until("the teardown is in the ledger", || site.count("pending") == 2);
    assert_eq!(show(&site, 2)["deliveries"][0]["state"], "blocked");
    site.write("go", "");
    wait_until("it runs afterwards", || site.count("processed") == 2);
}
