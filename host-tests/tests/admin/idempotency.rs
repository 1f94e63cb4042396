//! The `Idempotency-Key` header.

use std::thread;

use serde_json::{Value, json};
use switchboard_host_tests::rig::{Server, Site, block_on, free_addr, wait_until};
use switchboard_host_tests::wire::Request;
use switchboard_worker::sqlx;

use crate::support::{Client, Running, event, expect};

on_both_databases!(
    every_post_is_carried_out_once_for_a_key,
    a_key_belongs_to_one_token_path_and_body,
    repeats_that_race_on_two_servers_act_once,
    a_key_is_free_after_a_day_and_a_dead_servers_claim_lapses,
);

#[track_caller]
fn keyed(client: &Client, key: &str, status: u16, path: &str, body: &Value) -> Value {
    let request = client.request("POST", path, &body.to_string()).with("Idempotency-Key", key);
    expect(status, &client.peer.send(&request).unwrap())
}

fn execute(site: &Site, statement: &'static str) {
    block_on(sqlx::raw_sql(statement).execute(&mut site.connect())).unwrap();
}

fn every_post_is_carried_out_once_for_a_key(site: Site) {
    let running = Running::start(site);
    running.site.source("shop", "stripe");
    running.work_once();
    let admin = running.token("ada", "admin");
    let mut tried = Vec::new();
    let mut twice = |status, route: &str, body: Value| {
        let name = match route {
            _ if route.ends_with("/rotate") => "cust-a",
            _ if route.contains("/handlers/") => "books",
            _ => "shop",
        };
        let path = route.replace("{id}", "1").replace("{name}", name);
        let first = keyed(&admin, "k", status, &path, &body);
        assert_eq!(keyed(&admin, "k", status, &path, &body), first, "{path}");
        tried.push(route.to_owned());
        first
    };

    let new = json!({ "url": running.sink.url("/"), "events": ["*"] });
    let added = twice(201, "/v1/endpoints", new);
    let rotated = twice(200, "/v1/endpoints/{id}/rotate", json!({}));
    assert_ne!(rotated["secret"], added["secret"]);
    twice(200, "/v1/endpoints/{id}/test", json!({}));
    assert_eq!(running.sink.count(), 1);

    twice(200, "/v1/endpoints/{id}/disable", json!({}));
    twice(202, "/v1/events", json!([event("PRIVATE"), event("b")]));
    assert_eq!(running.staged().len(), 2);
    twice(200, "/v1/endpoints/{id}/enable", json!({}));
    assert_eq!(keyed(&admin, "k", 200, "/v1/endpoints/1/disable", &json!({}))["active"], true);
    assert_eq!(twice(200, "/v1/endpoints/{id}/recover", json!({ "since": "1h" }))["count"], 2);

    for target in ["/v1/endpoints/{id}", "/v1/handlers/{name}"] {
        assert_eq!(twice(200, &format!("{target}/pause"), json!({}))["paused"], true);
        assert_eq!(twice(200, &format!("{target}/resume"), json!({}))["paused"], false);
    }
    let past = json!({ "filter": { "since": "1h" } });
    assert_eq!(twice(200, "/v1/handlers/{name}/backfill", past)["count"], 0);

    let inbound = json!({ "event_id": "e", "event_type": "t", "payload": "PRIVATE" });
    assert_eq!(twice(202, "/v1/sources/{name}/events", inbound)["stored"], 1);
    let shop = json!({ "filter": { "source": "shop" } });
    assert_eq!(twice(200, "/v1/messages/cancel", shop.clone())["count"], 1);
    let cancelled = json!({ "filter": { "source": "shop", "state": "cancelled" } });
    assert_eq!(twice(200, "/v1/messages/replay", cancelled)["count"], 1);
    assert_eq!(twice(200, "/v1/messages/erase", shop)["count"], 1);

    // Three deliveries with a wrong signature open the first incident.
    let (server, _worker) = (running.site.serve(&[]), running.site.work());
    wait_until("refusals are kept", || {
        running.site.path(".switchboard/refused/shop/tally").exists()
    });
    (0..3)
        .for_each(|_| drop(server.send(&Request { body: "{}".into(), ..Site::stripe("e", "s") })));
    wait_until("an incident opens", || admin.get("/v1/incidents")["data"][0]["id"] == 1);
    assert!(
        twice(200, "/v1/incidents/{id}/mute", json!({ "for": "1h" }))["muted_until"].is_string()
    );
    assert!(twice(200, "/v1/incidents/{id}/unmute", json!({}))["muted_until"].is_null());
    assert_eq!(twice(200, "/v1/sources/{name}/recover", json!({}))["still_refused"], 3);

    let stored = json!({ "preset": "github" }).to_string();
    expect(201, &admin.peer.send(&admin.request("PUT", "/v1/sources/cust-a", &stored)).unwrap());
    let rotated = twice(200, "/v1/sources/{name}/rotate", json!({ "secret": "PRIVATE" }));
    assert_eq!(rotated["secrets"], 2);

    // A new POST must be tried here too. `portal/rules.rs` tries those that take a portal session.
    let document = admin.get("/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter();
    let posts = paths.filter(|(path, item)| {
        item["post"].is_object() && !path.contains("{tenant}") && !path.starts_with("/v1/portal/")
    });
    let mut posts = Vec::from_iter(posts.map(|(path, _)| path.clone()));
    posts.sort();
    tried.sort();
    assert_eq!(tried, posts);

    let results = sqlx::query_scalar("SELECT result FROM switchboard_requests");
    let results: Vec<String> = block_on(results.fetch_all(&mut running.site.connect())).unwrap();
    assert_eq!(results.len(), posts.len());
    assert!(results.iter().all(|kept| !kept.contains("whsec_") && !kept.contains("PRIVATE")));
}

fn a_key_belongs_to_one_token_path_and_body(site: Site) {
    let running = Running::start(site);
    let (one, other) = (running.token("one", "app"), running.token("other", "app"));
    let first = keyed(&one, "k", 202, "/v1/tenants/a/events", &event("t"));
    assert_eq!(keyed(&one, "k", 202, "/v1/tenants/%61/events", &event("t")), first);
    assert_ne!(keyed(&other, "k", 202, "/v1/tenants/a/events", &event("t")), first);
    assert_ne!(keyed(&one, "k", 202, "/v1/tenants/b/events", &event("t")), first);
    let refused = keyed(&one, "k", 409, "/v1/tenants/a/events", &event("another"));
    assert_eq!(refused["field"], "Idempotency-Key");
    assert_eq!(running.staged().len(), 3);

    let endpoint = |path| json!({ "url": running.sink.url(path), "events": ["*"] });
    keyed(&one, "k", 201, "/v1/endpoints", &endpoint("/one"));
    keyed(&one, "k", 409, "/v1/endpoints", &endpoint("/two"));
    keyed(&one, "k", 200, "/v1/endpoints/1/rotate", &json!({}));
    keyed(&one, "k", 409, "/v1/endpoints/1/rotate", &json!({ "leaked": true }));
    assert_eq!(
        keyed(&one, &"k".repeat(256), 400, "/v1/events", &event("t"))["field"],
        "Idempotency-Key"
    );

    // A request that fails leaves its key free.
    let named = |id| json!({ "type": "t", "payload": 1, "event_id": id });
    one.post(202, "/v1/events", named("taken"));
    keyed(&one, "retry", 409, "/v1/events", &named("taken"));
    keyed(&one, "retry", 202, "/v1/events", &named("free"));
    keyed(&one, "retry", 400, "/v1/endpoints/1/recover", &json!({ "since": "soon" }));
    keyed(&one, "retry", 200, "/v1/endpoints/1/recover", &json!({ "since": "1h" }));
}

fn repeats_that_race_on_two_servers_act_once(site: Site) {
    let running = Running::start(site);
    let addr = free_addr();
    let second = Server::start(&mut running.site.command(&["admin", "--addr", &addr], ""), &addr);
    let near = running.token("app", "app");
    let far = Client { peer: second.peer.clone(), ..near.clone() };
    let race = |key: &str, status, path, body: &Value| {
        let answers: Vec<_> = thread::scope(|threads| {
            let send = |client| threads.spawn(move || keyed(client, key, status, path, body));
            [&near, &far]
                .repeat(4)
                .into_iter()
                .map(send)
                .collect::<Vec<_>>()
                .into_iter()
                .map(|one| one.join().unwrap())
                .collect()
        });
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    };

    race("k", 201, "/v1/endpoints", &json!({ "url": running.sink.url("/"), "events": ["*"] }));
    assert_eq!(near.get("/v1/endpoints")["data"].as_array().unwrap().len(), 1);
    race("k", 200, "/v1/endpoints/1/test", &json!({}));
    assert_eq!(running.sink.count(), 1);
    (0..10).for_each(|n| race(&n.to_string(), 202, "/v1/events", &event("t")));
    assert_eq!(running.staged().len(), 10);
}

fn a_key_is_free_after_a_day_and_a_dead_servers_claim_lapses(site: Site) {
    let running = Running::start(site);
    let app = running.token("app", "app");
    app.endpoint("/v1", &running.sink.url("/"));
    let test = || keyed(&app, "k", 200, "/v1/endpoints/1/test", &json!({}));
    test();
    execute(
        &running.site,
        "UPDATE switchboard_requests SET result = NULL, renewed_at = renewed_at - 14000",
    );
    test();
    assert_eq!(running.sink.count(), 2);

    execute(&running.site, "UPDATE switchboard_requests SET created_at = created_at - 86000000");
    test();
    assert_eq!(running.sink.count(), 2);
    execute(&running.site, "UPDATE switchboard_requests SET created_at = created_at - 400000");
    test();
    assert_eq!(running.sink.count(), 3);
}
