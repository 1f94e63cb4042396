//! Several machines that share one ledger.

use rustix::process::Signal;
use serde_json::json;
use switchboard_host_tests::rig::{Postgres, Sink, Site, wait_until};

use crate::support::{
    PROVIDERS_SECRET, assert_has, closes, from_provider, got, handler, opens, run, work,
};

/// Machines with the source `shop`, one for each name.
fn machines<const N: usize>(names: [&str; N], handlers: &str) -> [Site; N] {
    let database = Postgres::shared().database();
    names.map(|name| {
        let site = Site::new(Some(database.clone()), &std::env::temp_dir());
        site.configure(&format!("node = '{name}'\n{handlers}"));
        site.source("shop", "stripe");
        site
    })
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_dead_worker_is_seen_from_every_machine_and_alerts_once() {
    let sink = Sink::ok();
    let handlers =
        handler("app", "shop", &sink, "") + &handler("pager", "switchboard.incidents", &sink, "");
    let sites = machines(["a", "b", "c"], &handlers);
    let (servers, mut workers) =
        (sites.each_ref().map(|site| site.serve(&[])), sites.each_ref().map(work));
    let [a, b, c] = &sites;
    assert_eq!(run(a, "nodes").len(), 3);
    a.run(&["status"], "");

    workers[2].signal(Signal::KILL);
    assert_eq!(servers[2].send(&Site::stripe("evt_stranded", "cus_1")).status, 200);
    assert_eq!(opens(a, "node_silent")["about"], "c");
    assert_has(b.fail(&["status"], ""), "the node `c`");
    assert_has(a.fail(&["show", "evt_stranded"], ""), "may be waiting on `c`");

    workers[2] = work(c);
    closes(a, "node_silent");
    wait_until("both alerts come", || got(&sink, "pager").len() >= 2 && sink.count() >= 3);
    assert_eq!(got(&sink, "app"), ["evt_stranded"]);
    assert_eq!((got(&sink, "pager").len(), run(a, "nodes").len()), (2, 3));

    workers[2].signal(Signal::KILL);
    workers[2].wait();
    run(a, "nodes forget c");
    assert_eq!(run(b, "nodes").len(), 2);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn order_holds_while_one_machines_worker_is_late() {
    let sink = Sink::ok();
    let sites = machines(["a", "b"], &handler("app", "shop", &sink, "ordered = true"));
    let (servers, mut workers) =
        (sites.each_ref().map(|site| site.serve(&[])), sites.each_ref().map(work));
    // A worker learns of its peers at its next report.
    let reported_at = || {
        run(&sites[1], "nodes").into_iter().find(|node| node["name"] == "a").unwrap()["reported_at"]
            .clone()
    };
    for _ in 0..2 {
        let before = reported_at();
        wait_until("it reports again", || reported_at() != before);
    }

    workers[1].signal(Signal::STOP);
    servers[1].send(&Site::stripe("evt_first", "cus_1"));
    servers[0].send(&Site::stripe("evt_second", "cus_1"));
    wait_until("the other machine takes its event in", || run(&sites[0], "list").len() == 1);
    workers[1].signal(Signal::CONT);
    wait_until("both are handled", || sink.count() == 2);
    assert_eq!(got(&sink, "app"), ["evt_first", "evt_second"]);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn nodes_that_differ_say_so_and_show_no_secret() {
    let sites = machines(["a", "b"], "");
    sites[1].run(&["source", "rotate", "shop"], "whsec_YW5vdGhlci1zZWNyZXQ=");
    let _workers = sites.each_ref().map(work);
    let ran = sites[0].command(&["nodes"], "").output().unwrap();
    assert_has(String::from_utf8_lossy(&ran.stderr), "the secrets for `shop` on the node");
    assert!(!sites[0].run(&["nodes", "--json"], "").contains("whsec_"));
}

#[test]
fn a_renamed_node_is_the_same_node_and_one_run_leaves_none() {
    let site = Site::sqlite();
    site.run(&["work", "--once"], "");
    assert!(run(&site, "nodes").is_empty());

    assert!(site.work().stop().success());
    let first = run(&site, "nodes").remove(0);
    site.configure("node = 'renamed'");
    let _worker = site.work();
    wait_until("it has its new name", || run(&site, "nodes")[0]["name"] == "renamed");
    let [node] = &run(&site, "nodes")[..] else { panic!("there should be one node") };
    assert_eq!(node["id"], first["id"]);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn recovering_uses_the_node_with_the_right_secret_and_does_not_clear_the_others() {
    let sites = machines(["a", "b", "c"], "");
    let (server, mut other_receiver) = (sites[0].serve(&[]), sites[1].serve(&[]));
    let mut workers = sites.each_ref().map(work);
    let elsewhere = Site::new(Some(sites[0].database.clone()), &std::env::temp_dir());
    server.send(&from_provider("evt_1"));
    wait_until("the first refusal is noted", || {
        elsewhere.run(&["status"], "").contains("has refused 1 delivery on the node `a`")
    });
    (2..=3).for_each(|number| drop(server.send(&from_provider(&format!("evt_{number}")))));
    opens(&elsewhere, "source_refusing");

    sites[1].run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    wait_until("the node with the wrong secret asks the other", || {
        run(&sites[0], "source recover shop --dry-run")[0]["count"] == 3
    });
    for command in ["source recover shop --dry-run", "source recover shop"] {
        let done = run(&elsewhere, command).remove(0);
        assert_eq!((&done["count"], &done["node"]), (&json!(3), &json!("b")));
    }
    assert_has(elsewhere.fail(&["status"], ""), "refused 3 deliveries in a row on the node `a`");
    // Nor does it help that the node with the right secret is away.
    assert!(other_receiver.process.stop().success() && workers[1].stop().success());
    assert_has(elsewhere.fail(&["status"], ""), "refused 3 deliveries in a row on the node `a`");
    sites[0].run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    closes(&elsewhere, "source_refusing");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn recovering_with_a_secret_that_no_node_has_reported_does_not_clear_the_others() {
    let [a, b] = &machines(["a", "b"], "");
    let (server, _worker) = (a.serve(&[]), work(a));
    assert!(work(b).stop().success());
    (1..=3).for_each(|number| drop(server.send(&from_provider(&format!("evt_{number}")))));
    opens(a, "source_refusing");

    b.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    assert_eq!(run(b, "source recover shop")[0]["count"], 3);
    assert_has(b.fail(&["status"], ""), "refused 3 deliveries in a row on the node `a`");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_node_that_goes_silent_keeps_its_other_incidents() {
    let [a, b] = &machines(["a", "b"], "");
    let (_server, mut workers) = (b.serve(&[]), [a, b].map(work));
    std::fs::remove_file(b.path(".switchboard/sources/shop.secret")).unwrap();
    let broken = opens(a, "source_broken");
    workers[1].signal(Signal::KILL);
    opens(a, "node_silent");
    assert_eq!(opens(a, "source_broken"), broken);
    assert!(run(a, "incidents --closed").is_empty());
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_copied_state_directory_becomes_a_node_of_its_own() {
    let [original, copy] = &machines(["original", "copy"], "");
    let _first = work(original);
    let id = original.read(".switchboard/.node");
    copy.write(".switchboard/.node", &id);
    let _second = work(copy);
    wait_until("there are two nodes", || run(original, "nodes").len() == 2);
    assert_eq!(original.read(".switchboard/.node"), id);
    assert_ne!(copy.read(".switchboard/.node"), id);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_source_is_still_missing_when_the_node_that_has_it_stops() {
    let [a, b] = &machines(["a", "b"], &handler("app", "only-a", &Sink::ok(), ""));
    a.source("only-a", "stripe");
    let (mut servers, mut workers) = ([a, b].map(|site| site.serve(&[])), [a, b].map(work));
    assert_has(&opens(b, "source_broken")["summary"], "missing on the node `b`");
    assert!(servers[0].process.stop().success() && workers[0].stop().success());
    assert!(run(b, "nodes").iter().any(|node| node["state"] == "stopped"));
    assert_has(b.fail(&["status"], ""), "missing on the node `b`");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn what_a_node_has_set_aside_is_still_reported_when_it_stops() {
    let [a, b] = &machines(["a", "b"], &handler("app", "shop", &Sink::ok(), ""));
    let (mut servers, mut workers) = ([a, b].map(|site| site.serve(&[])), [a, b].map(work));
    std::fs::create_dir_all(a.path(".switchboard/rejected")).unwrap();
    a.write(".switchboard/rejected/message.json", "{}");
    opens(b, "set_aside");
    assert!(servers[0].process.stop().success() && workers[0].stop().success());
    assert!(run(b, "nodes").iter().all(|node| node["state"] != "stopped"));
    assert_has(b.fail(&["status"], ""), "set aside in rejected/ on the node `a`");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn recovering_names_an_absent_node_that_has_another_secret() {
    let [a, b] = &machines(["a", "b"], "");
    b.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    let (server, _worker) = (a.serve(&[]), work(a));
    assert!(work(b).stop().success());
    server.send(&from_provider("evt_1"));
    wait_until("it names the node", || {
        let ran = a.command(&["source", "recover", "shop"], "").output().unwrap();
        String::from_utf8_lossy(&ran.stderr).contains("could not be asked: b.")
    });
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn recovering_closes_the_incident_of_a_node_that_has_stopped() {
    let [a, b] = &machines(["a", "b"], "");
    let (mut server, _worker, mut worker) = (b.serve(&[]), work(a), work(b));
    (1..=3).for_each(|number| drop(server.send(&from_provider(&format!("evt_{number}")))));
    opens(a, "source_refusing");
    assert!(server.process.stop().success() && worker.stop().success());
    a.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    assert_eq!(run(a, "source recover shop")[0]["count"], 3);
    closes(a, "source_refusing");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_second_worker_on_the_directory_alerts_when_the_reporting_one_freezes() {
    let pager = Sink::ok();
    let [site] = machines(["only"], &handler("pager", "switchboard.incidents", &pager, ""));
    let (mut first, _second) = (work(&site), site.work());
    first.signal(Signal::STOP);
    let told = |event: &str| {
        let alerts = pager.received().into_iter().map(|one| one.json());
        alerts
            .filter(|one| one["event_type"] == event)
            .map(|one| one["payload"]["kind"].clone())
            .collect::<Vec<_>>()
    };
    wait_until("the pager is told", || !told("incident.opened").is_empty());
    first.signal(Signal::CONT);
    wait_until("the pager is told again", || !told("incident.closed").is_empty());
    assert_eq!([told("incident.opened"), told("incident.closed")], [["node_silent"]; 2]);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_strangers_requests_raise_no_alarm_on_a_node_whose_secret_works_on_another() {
    let [a, b] = machines(["a", "b"], "");
    let ([server_a, server_b], _workers) = ([a.serve(&[]), b.serve(&[])], [work(&a), work(&b)]);
    assert_eq!(server_a.send(&Site::stripe("evt_real", "cus_1")).status, 200);
    let reports = |field: &str| {
        let sources = run(&a, "nodes")
            .into_iter()
            .flat_map(|node| node["sources"].as_array().unwrap().clone());
        Vec::from_iter(sources.map(|source| source[field].clone()).filter(|value| !value.is_null()))
    };
    wait_until("the delivery is reported", || !reports("accepted_at").is_empty());
    (0..3).for_each(|number| drop(server_b.send(&from_provider(&format!("evt_{number}")))));
    wait_until("the refusals are reported", || {
        reports("refusing").iter().any(|run| run["count"] == 3)
    });
    assert_has(a.run(&["status"], ""), "refused 3 deliveries");

    // Once another node has a secret that this one lacks, the sender may well be the provider.
    a.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    assert_has(&opens(&a, "source_refusing")["summary"], "`b`");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn what_one_node_refuses_is_noticed_and_recovered_by_the_node_with_the_right_secret() {
    let [right, wrong] = machines(["right", "wrong"], "");
    right.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    let (server, _workers) = (wrong.serve(&[]), [work(&right), work(&wrong)]);
    wait_until("both have reported", || run(&wrong, "nodes").len() == 2);
    assert_eq!(server.send(&from_provider("evt_1")).status, 400);
    assert_eq!(run(&wrong, "source recover shop --dry-run")[0]["count"], 1);
    wait_until("status says so", || right.run(&["status"], "").contains("would verify now (1)"));
    assert_eq!(run(&wrong, "source recover shop")[0]["count"], 1);
}
