//! How stored sources reach each node's state directory.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};
use switchboard_host_tests::rig::{Server, Site, free_addr, wait_until};
use switchboard_host_tests::wire::Request;

use super::{Gateway, OTHER_SECRET, event, put, stripe};

on_both_databases!(
    a_mirror_that_is_changed_or_deleted_is_written_again,
    storing_a_file_source_refuses_no_delivery
);

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_node_that_lags_is_named_and_answers_503() {
    let gateway = Gateway::start(Site::postgres());
    let second = gateway.another_machine("second");
    let (receiver, mut worker) = (second.serve_with_wasmtime(), second.work());
    let there = |source: &str| receiver.send(&event(source, "evt_1", Site::SECRET)).status;
    assert_eq!(gateway.add("/v1", "cust-a")["nodes"], 2);
    assert_eq!([there("cust-a"), there("cust-b")], [200, 404]);

    worker.signal(Signal::STOP);
    let added = gateway.add("/v1", "cust-b");
    assert_eq!((&added["nodes"], &added["lagging"]), (&json!(1), &json!(["second"])));
    assert_eq!([there("cust-a"), there("cust-b"), there("cust-c")], [200, 503, 503]);
    worker.signal(Signal::CONT);
    wait_until("it catches up", || [there("cust-b"), there("cust-c")] == [200, 404]);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_new_node_without_the_key_is_not_ready_and_says_why() {
    let gateway = Gateway::start(Site::postgres());
    gateway.add("/v1", "cust-a");
    let second = gateway.another_machine("second");
    second.write("switchboard.key", &"ab".repeat(32));
    let (receiver, _worker) = (second.serve(&[]), second.work());
    let is_ready = || receiver.send(&Request::get("/readyz")).status == 200;
    let problems = || gateway.admin.get("/v1/status")["problems"].to_string();
    wait_until("status says so", || problems().contains("`second` lacks the key"));
    assert!(!is_ready());
    assert_eq!(receiver.send(&event("cust-a", "evt_1", Site::SECRET)).status, 503);
    assert_eq!(gateway.add("/v1", "cust-b")["lagging"], json!(["second"]));

    second.write("switchboard.key", &gateway.site().read("switchboard.key"));
    wait_until("it mends by itself", || is_ready() && problems() == "[]");
    assert_eq!(receiver.send(&event("cust-b", "evt_1", Site::SECRET)).status, 200);
    assert_eq!(gateway.add("/v1", "cust-c")["nodes"], 2);
}

fn a_mirror_that_is_changed_or_deleted_is_written_again(site: Site) {
    let mut gateway = Gateway::start(site);
    gateway.add("/v1/tenants/acme", "cust-a");
    let (file, stray) = (".switchboard/mirror/cust-a.json", ".switchboard/mirror/cust-stray.json");
    let original = gateway.site().read(file);
    let is_mended = |site: &Site| {
        wait_until("it is mended", || {
            site.read_so_far(file) == original && !site.path(stray).exists()
        })
    };
    let damages: [&dyn Fn(&Site); 5] = [
        &|site| site.write(file, &original.replace(Site::SECRET, OTHER_SECRET)),
        &|site| site.write(file, "not JSON"),
        &|site| site.write(stray, &original),
        &|site| std::fs::remove_file(site.path(file)).unwrap(),
        &|site| std::fs::rename(site.path(".switchboard/mirror"), site.path("moved")).unwrap(),
    ];
    for damage in damages {
        damage(gateway.site());
        is_mended(gateway.site());
    }

    assert!(gateway.worker.stop().success());
    damages[0](gateway.site());
    damages[2](gateway.site());
    gateway.running.work_once();
    is_mended(gateway.site());
    assert_eq!(gateway.deliver("cust-a", "evt_1", Site::SECRET), 200);
}

#[test]
fn a_missing_key_does_not_stop_a_source_that_has_not_changed() {
    let mut gateway = Gateway::start(Site::sqlite());
    for name in ["cust-same", "cust-rotated"] {
        gateway.add("/v1", name);
    }
    assert!(gateway.worker.stop().success());
    put(&gateway.admin, 200, "/v1/sources/cust-rotated", stripe(OTHER_SECRET));
    std::fs::remove_file(gateway.site().path("switchboard.key")).unwrap();
    gateway.worker = gateway.site().work();
    wait_until("the old secret stops working", || {
        gateway.deliver("cust-rotated", "evt_1", Site::SECRET) == 503
    });
    assert_eq!(gateway.deliver("cust-same", "evt_1", Site::SECRET), 200);
}

/// The tenant `acme` had the sources `cust-new` and `cust-taken`, and one waiting event.
fn after_a_restore_that_loses_two_sources() -> Gateway {
    let mut gateway = Gateway::start(Site::sqlite());
    gateway.add("/v1", "cust-old");
    gateway.site().run(&["backup", "saved"], "");
    gateway.add("/v1/tenants/acme", "cust-new");
    gateway.add("/v1/tenants/acme", "cust-taken");
    assert!(gateway.worker.stop().success() && gateway.running.server.process.stop().success());
    assert_eq!(gateway.deliver("cust-new", "evt_waiting", Site::SECRET), 200);
    for file in ["switchboard.db", "switchboard.db-wal", "switchboard.db-shm"] {
        let _ = std::fs::remove_file(gateway.site().path(file));
    }
    gateway.site().run(&["restore", "saved"], "");
    gateway.worker = gateway.site().work();
    wait_until("all are set aside", || gateway.site().files("rejected").len() == 3);
    gateway
}

#[test]
fn erasing_a_tenant_takes_its_lost_sources_and_their_events() {
    let gateway = after_a_restore_that_loses_two_sources();
    let erase = |tenant| {
        gateway.site().json(&["erase", "--tenant", tenant, "--yes"], "").remove(0)["files"].clone()
    };
    assert_eq!([erase("other"), erase("acme")], [Value::Null, json!(3)]);
    assert!(gateway.site().files("rejected").is_empty());
}

#[test]
fn a_stale_mirror_recovers_nothing_with_a_revoked_secret() {
    let mut gateway = Gateway::start(Site::sqlite());
    gateway.add("/v1", "cust-a");
    assert_eq!(gateway.deliver("cust-a", "evt_forged", OTHER_SECRET), 400);
    let kept = |gateway: &Gateway| gateway.site().json(&["source", "refused", "cust-a"], "");
    wait_until("it is kept", || kept(&gateway).len() == 1);
    put(&gateway.admin, 200, "/v1/sources/cust-a", stripe(OTHER_SECRET));
    assert!(gateway.worker.stop().success());
    assert_eq!(kept(&gateway)[0]["verifies_now"], true);
    put(&gateway.admin, 200, "/v1/sources/cust-a", stripe(Site::SECRET));
    assert_eq!(kept(&gateway)[0]["verifies_now"], Value::Null);
    assert!(gateway.site().fail(&["source", "recover", "cust-a"], "").contains("no worker"));
    assert!(gateway.site().json(&["list"], "").is_empty());
}

#[test]
fn a_source_that_a_restore_loses_is_set_aside_with_its_events() {
    let gateway = after_a_restore_that_loses_two_sources();
    let statuses =
        ["cust-old", "cust-new"].map(|name| gateway.deliver(name, "evt_1", Site::SECRET));
    assert_eq!(statuses, [200, 503]);
    let site = gateway.site();
    assert!(site.fail(&["status"], "").contains("set aside"));
    assert!(site.read(".switchboard/rejected/cust-new.source").contains(Site::SECRET));

    site.run(
        &["source", "add", "cust-new", "--preset", "stripe", "--stored", "--tenant", "acme"],
        Site::SECRET,
    );
    // Another tenant's source of the same name does not cost the first tenant its secrets.
    site.run(
        &["source", "add", "cust-taken", "--preset", "stripe", "--stored", "--tenant", "other"],
        OTHER_SECRET,
    );
    assert!(site.read(".switchboard/rejected/cust-taken.source").contains(Site::SECRET));
    std::fs::remove_file(site.path(".switchboard/rejected/cust-taken.source")).unwrap();
    let [waiting] = &site.files("rejected")[..] else { panic!("only the event is left") };
    std::fs::rename(waiting, site.path(".switchboard/inbox/waiting.json")).unwrap();
    gateway.handled(2);
    assert_eq!(site.json(&["show", "evt_waiting"], "")[0]["tenant"], "acme");
}

fn storing_a_file_source_refuses_no_delivery(site: Site) {
    site.source("cust-a", "stripe");
    let gateway = Gateway::start(site);
    assert_eq!(gateway.deliver("cust-a", "evt_before", Site::SECRET), 200);
    gateway.handled(1);
    let is_done = AtomicBool::new(false);
    let sent = std::thread::scope(|threads| {
        let sender =
            threads.spawn(|| {
                let numbers = (0..).take_while(|_| !is_done.load(Ordering::Relaxed));
                Vec::from_iter(numbers.map(|number| {
                    gateway.deliver("cust-a", &format!("evt_{number}"), Site::SECRET)
                }))
            });
        let stored =
            gateway.site().command(&["source", "store", "cust-a", "--tenant", "acme"], "").output();
        is_done.store(true, Ordering::Relaxed);
        assert!(stored.as_ref().unwrap().status.success(), "{stored:?}");
        sender.join().unwrap()
    });
    assert!(!sent.is_empty() && sent.iter().all(|status| *status == 200), "{sent:?}");
    assert!(gateway.site().files("sources").is_empty());

    // The first is a redelivery of an event that came while the source had no tenant.
    for id in ["evt_before", "evt_after"] {
        assert_eq!(gateway.deliver("cust-a", id, Site::SECRET), 200);
    }
    gateway.handled(sent.len() + 2);
    assert_eq!(gateway.admin.get("/v1/messages/evt_after")["tenant"], "acme");
    assert_eq!(gateway.admin.get("/v1/sources/cust-a")["messages"]["received"], sent.len() + 2);
    gateway.site().run(&["status"], "");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_machine_that_has_just_been_set_up_knows_them_and_needs_the_key() {
    let gateway = Gateway::start(Site::postgres());
    gateway.add("/v1/tenants/acme", "cust-a");
    assert_eq!(gateway.another_machine("b").json(&["source", "list"], "")[0]["name"], "cust-a");
    let third = gateway.another_machine("c");
    assert!(
        third
            .fail(&["source", "add", "cust-a", "--preset", "github"], "")
            .contains("stored source")
    );
    third.write("switchboard.key", &"ab".repeat(32));
    let is_refused = || {
        let add = ["source", "add", "cust-b", "--preset", "github", "--stored"];
        let refusal = third.fail(&add, "");
        assert!(refusal.contains("not the key that the nodes have"), "{refusal}");
    };
    is_refused();
    // A node of its own with the same wrong key changes nothing.
    let _worker = third.work();
    wait_until("the node lacks the key", || {
        gateway.admin.get("/v1/status").to_string().contains("lacks the key")
    });
    is_refused();
    gateway.add("/v1", "cust-b");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_stopped_node_is_named_when_a_secret_is_replaced_and_is_not_ready_without_its_worker() {
    let gateway = Gateway::start(Site::postgres());
    let second = gateway.another_machine("second");
    let (mut receiver, mut worker) = (second.serve(&[]), second.work());
    assert_eq!(gateway.add("/v1", "cust-a")["nodes"], 2);
    assert!(receiver.process.stop().success() && worker.stop().success());
    assert_eq!(gateway.add("/v1", "cust-b")["lagging"], json!([]));
    let leaked = json!({ "secret": super::OTHER_SECRET, "leaked": true });
    let rotated = gateway.admin.post(200, "/v1/sources/cust-a/rotate", leaked);
    assert_eq!(rotated["lagging"], json!(["second"]));

    let receiver = second.serve(&[]);
    let readiness = || receiver.send(&Request::get("/readyz")).status;
    assert_eq!(readiness(), 503);
    let mut worker = second.work();
    wait_until("it is ready", || readiness() == 200);
    assert_eq!(receiver.send(&event("cust-a", "evt_1", Site::SECRET)).status, 400);

    // The worker stops first this time. The node is ready for as long as its receiver stays up.
    assert!(worker.stop().success());
    assert_eq!(readiness(), 200);
    gateway.add("/v1/tenants/acme", "cust-acme");
    let erased = gateway.site().json(&["erase", "--tenant", "acme", "--yes"], "").remove(0);
    assert_eq!((&erased["sources"], &erased["lagging_nodes"]), (&json!(1), &json!(1)));
    let again = gateway.site().json(&["erase", "--tenant", "acme", "--yes"], "").remove(0);
    assert_eq!((&again["sources"], &again["lagging_nodes"]), (&Value::Null, &json!(1)));
    let mut receiver = receiver;
    assert!(receiver.process.stop().success());
    assert_eq!(second.serve(&[]).send(&Request::get("/readyz")).status, 503);
}

/// A restore has lost hal's source `cust-shop`, which refused a request that is now in the ledger.
fn after_a_restore_that_loses_a_refusing_source() -> Gateway {
    let mut gateway = Gateway::start(Site::sqlite());
    gateway.site().run(&["backup", "saved"], "");
    gateway.add("/v1/tenants/hal", "cust-shop");
    wait_until("refusals are kept", || {
        gateway.site().path(".switchboard/refused/.stored/tally").exists()
    });
    assert!(gateway.worker.stop().success() && gateway.running.server.process.stop().success());
    assert_eq!(gateway.deliver("cust-shop", "evt_1", OTHER_SECRET), 400);
    let site = &gateway.running.site;
    for file in ["switchboard.db", "switchboard.db-wal", "switchboard.db-shm"] {
        let _ = std::fs::remove_file(site.path(file));
    }
    site.run(&["restore", "saved"], "");
    assert!(site.fail(&["show", "evt_1"], "").contains("1 refused request holds"));
    gateway.worker = site.work();
    let addr = free_addr();
    gateway.running.server =
        Server::start(&mut site.command(&["admin", "--addr", &addr], ""), &addr);
    gateway
}

#[test]
fn a_tenant_gets_its_lost_source_back_with_what_it_refused() {
    let gateway = after_a_restore_that_loses_a_refusing_source();
    let app = gateway.running.token("app", "app --sources cust-*");
    put(&app, 409, "/v1/tenants/ivy/sources/cust-shop", stripe(OTHER_SECRET));
    let path = "/v1/tenants/hal/sources/cust-shop";
    put(&app, 201, path, stripe(OTHER_SECRET));
    assert_eq!(app.get(&format!("{path}/refused"))["data"].as_array().unwrap().len(), 1);
    assert_eq!(app.post(200, &format!("{path}/recover"), json!({}))["count"], 1);
    assert_eq!(app.get("/v1/messages/evt_1")["tenant"], "hal");
}

#[test]
fn whoever_has_the_name_after_a_restore_does_not_see_what_the_lost_source_refused() {
    let gateway = after_a_restore_that_loses_a_refusing_source();
    let (site, path) = (gateway.site(), "/v1/tenants/ivy/sources/cust-shop");
    put(&gateway.running.token("restored", "admin"), 201, path, stripe(OTHER_SECRET));
    let app = gateway.running.token("ivy", "app --tenant ivy --sources cust-*");
    assert_eq!(app.get(&format!("{path}/refused"))["data"], json!([]));
    wait_until("it is mirrored", || {
        std::fs::read_to_string(site.path(".switchboard/mirror/cust-shop.json"))
            .is_ok_and(|text| text.contains(OTHER_SECRET))
    });
    assert_eq!(site.json(&["source", "recover", "cust-shop"], "")[0]["still_refused"], 1);

    let kept_after_erasing = |tenant| {
        site.run(&["erase", "--tenant", tenant, "--yes"], "");
        site.json(&["source", "refused", "cust-shop"], "").len()
    };
    assert_eq!(["ivy", "hal"].map(kept_after_erasing), [1, 0]);
}

#[test]
fn erasing_the_new_owner_of_a_name_leaves_the_old_owners_events() {
    let gateway = after_a_restore_that_loses_two_sources();
    let site = gateway.site();
    let add = ["source", "add", "cust-new", "--preset", "stripe", "--stored", "--tenant", "other"];
    site.run(&add, OTHER_SECRET);
    assert_eq!(gateway.deliver("cust-new", "evt_waiting", OTHER_SECRET), 200);
    gateway.handled(1);
    // The old owner's event has the same id. It is no duplicate, so it is set aside again.
    let is_event = |file: &PathBuf| file.extension().is_some_and(|kind| kind != "source");
    let event = site.files("rejected").into_iter().find(is_event).unwrap();
    std::fs::rename(event, site.path(".switchboard/inbox/waiting.json")).unwrap();
    wait_until("it is set aside again", || site.files("rejected").len() == 3);
    let erase = |tenant| site.json(&["erase", "--tenant", tenant, "--yes"], "").remove(0);
    let erased = erase("other");
    assert_eq!((&erased["count"], site.files("rejected").len()), (&json!(1), 3));
    assert_eq!((&erase("acme")["files"], site.files("rejected").len()), (&json!(3), 0));
}

#[test]
fn a_request_that_a_file_source_refused_has_no_tenant_once_the_source_is_stored() {
    let site = Site::sqlite();
    site.source("cust-a", "stripe");
    let gateway = Gateway::start(site);
    let site = gateway.site();
    wait_until("refusals are kept", || site.path(".switchboard/refused/cust-a/tally").exists());
    assert_eq!(gateway.deliver("cust-a", "evt_1", OTHER_SECRET), 400);
    site.run(&["source", "rotate", "cust-a"], OTHER_SECRET);
    site.run(&["source", "store", "cust-a", "--tenant", "acme"], "");
    assert_eq!(site.json(&["source", "recover", "cust-a"], "")[0]["count"], 1);
    assert_eq!(gateway.admin.get("/v1/messages/evt_1")["tenant"], Value::Null);
}

#[test]
fn erasing_a_tenant_through_the_api_takes_the_lost_sources_that_the_token_reaches() {
    let mut gateway = after_a_restore_that_loses_two_sources();
    let (running, addr) = (&mut gateway.running, free_addr());
    running.site.sql("DELETE FROM switchboard_sources");
    running.server =
        Server::start(&mut running.site.command(&["admin", "--addr", &addr], ""), &addr);
    let left_by = |options: &str| {
        let client = running.token(&format!("t{}", options.len()), options);
        assert_eq!(client.send("DELETE", "/v1/tenants/acme", "").status, 200);
        let files = running.site.files("rejected").into_iter();
        files.filter(|file| !file.ends_with("cust-old.source")).count()
    };
    assert_eq!(["app", "app --sources cust-t*", "admin"].map(left_by), [3, 2, 0]);
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_machine_that_still_has_a_stored_sources_files_is_never_passed_over_in_silence() {
    let gateway = Gateway::start(Site::postgres());
    let (first, second) = (gateway.site(), gateway.another_machine("second"));
    for name in ["cust-a", "cust-b"] {
        [first, &second].iter().for_each(|site| site.source(name, "stripe"));
    }
    let _worker = second.work();
    let nodes_with_files = || {
        let nodes = first.json(&["nodes"], "").into_iter();
        nodes.filter(|node| node["sources"].to_string().contains("cust-a")).count()
    };
    wait_until("both report the files", || nodes_with_files() == 2);
    first.run(&["source", "store", "cust-a", "--tenant", "acme"], "");
    first.run(&["source", "store", "cust-b"], "");
    wait_until("only the second does", || nodes_with_files() == 1);

    assert!(second.fail(&["source", "remove", "cust-b"], "").contains("also a stored source"));
    assert_eq!(first.json(&["erase", "--tenant", "acme", "--yes"], "")[0]["lagging_nodes"], 1);
    let again = second.fail(&["source", "store", "cust-a", "--tenant", "acme"], "");
    assert!(again.contains("would bring it back"), "{again}");
    second.run(&["source", "remove", "cust-a"], "");
    assert_eq!(gateway.deliver("cust-a", "evt_1", Site::SECRET), 404);
}
