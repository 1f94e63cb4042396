//! `replay` and `cancel`.

use serde_json::json;
use switchboard_host_tests::rig::{Respond, Sink, Site, wait_until};
use switchboard_host_tests::{fixtures, signer};

use crate::support::{
    Customer, LOOPBACK, act, add_endpoint, assert_has, column, event, handler, ingest, once,
    refusal, run, states, url_handler,
};

on_both_databases!(
    what_succeeded_runs_again_in_order_and_only_at_the_named_handler,
    only_the_newest_job_runs_again,
    a_retry_can_be_had_now,
    one_errors_deliveries_are_replayed_alone,
    the_outbox_is_replayed_when_the_filter_names_it,
    cancelled_work_lets_its_lane_move_and_can_be_replayed,
    what_no_worker_has_picked_up_is_cancelled_too,
    a_filtered_message_is_routed_again,
    actions_beside_a_busy_worker_lose_nothing,
);

fn ids_at(sink: &Sink, path: &str) -> Vec<String> {
    let requests = sink.received().into_iter().filter(|request| request.path == path);
    column(&requests.map(|request| request.json()).collect::<Vec<_>>(), "event_id")
}

fn what_succeeded_runs_again_in_order_and_only_at_the_named_handler(site: Site) {
    let sink = Sink::ok();
    site.configure(
        &(url_handler("buggy", &sink, "ordered = true") + &url_handler("fine", &sink, "")),
    );
    let ids = ["a-1", "a-2", "a-3"];
    ingest(&site, ids.map(event));
    once(&site);

    assert_eq!(refusal(&site, &["replay", "--state", "processed", "--yes"])["field"], "filter");
    let again = ["replay", "--state", "processed", "--handler", "buggy"];
    for answer in ["", "n\n"] {
        assert_has(site.fail(&again, answer), "nothing was changed");
    }
    assert_eq!(states(&site), ["processed"; 3]);
    assert_has(site.run(&again, "Y\r\n"), "Due again: 3.");
    once(&site);
    assert_eq!([ids_at(&sink, "/buggy"), ids_at(&sink, "/fine")].map(|got| got.len()), [6, 3]);
    assert_eq!(ids_at(&sink, "/buggy")[3..], ids);

    assert_eq!(act(&site, "replay --state processed --id 2 --yes"), 1);
    let actions = run(&site, "show 2")[0]["actions"].as_array().unwrap().clone();
    assert_eq!(
        [column(&actions, "action"), column(&actions, "target")],
        [["replay"; 2], ["buggy", "null"]]
    );
}

fn only_the_newest_job_runs_again(site: Site) {
    let sink = Sink::ok();
    site.configure(&url_handler("deploy", &sink, "").replace("'shop'", "'previews'"));
    let server = site.serve(&[]);
    for (action, minute) in [("opened", 1), ("closed", 2)] {
        let payload = fixtures::pull_request("acme/site", 1, action);
        let payload = fixtures::with(
            payload,
            "/pull_request/updated_at",
            format!("2026-03-04T05:0{minute}:00Z"),
        );
        server.send(&signer::github(Site::SECRET, "pull_request", payload.to_string()));
        once(&site);
    }
    assert_eq!(act(&site, "replay --state processed --source previews --yes"), 1);
    once(&site);
    let bodies: Vec<_> = sink.received().into_iter().map(|request| request.body).collect();
    assert!(bodies.len() == 3 && bodies[2] == bodies[1]);
    assert_eq!(states(&site), ["processed"; 2]);
}

fn a_retry_can_be_had_now(site: Site) {
    let app = Customer::answering(500);
    let paused = Sink::new(|_| Respond::Header(429, "retry-after", "3600".into()));
    site.configure(&format!("{LOOPBACK}{}", url_handler("app", &app.sink, "backoff = ['1h']")));
    ingest(&site, ["a", "b"].map(event));
    add_endpoint(&site, &paused.url("/"), "--event thing");
    site.emit_many("thing", 3, "{}");
    once(&site);
    app.answer(200);
    assert_eq!(act(&site, "replay --state pending --event b"), 1);
    once(&site);
    assert_eq!(column(&run(&site, "list --source shop"), "state"), ["processed", "pending"]);

    let before = paused.count();
    assert_eq!(act(&site, "replay --state pending --endpoint 1"), 3);
    once(&site);
    assert!(paused.count() > before, "the pause is over");
}

fn one_errors_deliveries_are_replayed_alone(site: Site) {
    let failing =
        |word| format!("command = ['sh', '-c', 'echo {word} | tee -a ran; false']\ntries = 1");
    site.configure(&(handler("a", &failing("deadlock")) + &handler("b", &failing("timeout"))));
    ingest(&site, [event("x")]);
    once(&site);
    assert_eq!(act(&site, "replay --error deadlock"), 1);
    once(&site);
    assert_eq!(["deadlock", "timeout"].map(|word| site.read("ran").matches(word).count()), [2, 1]);
}

fn the_outbox_is_replayed_when_the_filter_names_it(site: Site) {
    let customer = Customer::answering(500);
    site.configure(&format!("{LOOPBACK}retry_schedule = []"));
    add_endpoint(&site, &customer.sink.url("/"), "--event * --tenant acme");
    let id = site.run(&["emit", "thing", "--tenant", "acme"], "1");
    once(&site);
    assert_has(site.run(&["replay"], ""), "add --outbox");
    let by_event = format!("--event {}", id.trim());
    for filter in
        ["--outbox", "--source outbox", "--tenant acme", "--endpoint 1", "--id 1", &by_event]
    {
        assert_eq!(act(&site, &format!("replay {filter}")), 1, "{filter}");
        once(&site);
    }
    assert_eq!((act(&site, "replay --tenant other"), customer.sink.count()), (0, 7));
}

fn cancelled_work_lets_its_lane_move_and_can_be_replayed(site: Site) {
    let sink = Sink::new(|request| {
        Respond::Status(if request.json()["event_id"] == "a-1" { 500 } else { 200 })
    });
    site.configure(&url_handler(
        "app",
        &sink,
        "ordered = true\nbackoff = ['1h']\nevents = ['thing']",
    ));
    let other = json!({ "event_id": "odd", "event_type": "other", "payload": 1 });
    ingest(&site, [event("a-1"), event("a-2"), other]);
    once(&site);
    assert_eq!(refusal(&site, &["cancel", "--yes"])["field"], "filter");
    assert_eq!(refusal(&site, &["cancel", "--state", "processed", "--yes"])["field"], "state");
    assert_eq!(refusal(&site, &["cancel", "--id", "9", "--yes"])["error"], "not_found");
    assert_has(site.fail(&["cancel", "--id", "1"], ""), "--yes");

    assert_eq!(act(&site, "cancel --id 1 --id 3 --yes"), 2);
    assert_eq!(act(&site, "cancel --id 1 --id 3 --yes"), 0);
    once(&site);
    assert_eq!(states(&site), ["cancelled", "processed", "cancelled"]);
    assert_eq!(act(&site, "replay --state cancelled"), 1);
    assert_eq!(states(&site), ["pending", "processed", "unhandled"]);
}

fn what_no_worker_has_picked_up_is_cancelled_too(site: Site) {
    let customer = Customer::answering(200);
    site.configure(LOOPBACK);
    add_endpoint(&site, &customer.sink.url("/1"), "--event junk,good");
    add_endpoint(&site, &customer.sink.url("/2"), "--event junk,good");
    for (event_type, payload) in [("junk", "1"), ("junk.unwanted", "2"), ("good", "3")] {
        site.run(&["emit", event_type], payload);
    }
    assert_eq!(act(&site, "cancel --type junk* --yes"), 2);
    assert_eq!(act(&site, "cancel --endpoint 2 --yes"), 1);
    once(&site);
    assert_eq!(customer.got_after(0), ["/1 3"]);
    assert_eq!(states(&site), ["cancelled"; 3]);
    assert_eq!(act(&site, "replay --state cancelled --endpoint 2"), 2);
    once(&site);
    assert_eq!(customer.got_after(1), ["/2 1", "/2 3"]);
}

fn a_filtered_message_is_routed_again(site: Site) {
    site.configure(&handler("a", "command = ['true']\nsubjects = ['none']"));
    ingest(&site, ["a-1", "b-1"].map(event));
    site.configure(&handler("a", "command = ['true']\nwhere = { '/of' = ['b*'] }"));
    assert_eq!(act(&site, "replay --state filtered"), 1);
    once(&site);
    assert_eq!(states(&site), ["filtered", "processed"]);
}

fn actions_beside_a_busy_worker_lose_nothing(site: Site) {
    let sink = Sink::ok();
    site.configure(&(url_handler("app", &sink, "ordered = true") + &url_handler("log", &sink, "")));
    ingest(&site, (0..600).map(|n| event(&format!("s{}-{n}", n % 30))));
    let mut worker = site.work();
    wait_until("it is under way", || sink.count() > 20);
    run(&site, "cancel --handler app --yes");
    run(&site, "replay --state processed --handler log --yes");
    run(&site, "replay --state cancelled --handler app");
    wait_until("all are done", || site.count("processed") == 600);
    assert!(worker.stop().success());
    let mut got = ids_at(&sink, "/app");
    got.sort();
    got.dedup();
    assert_eq!((got.len(), states(&site).len()), (600, 600));
}
