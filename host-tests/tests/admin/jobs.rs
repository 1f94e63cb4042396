//! The jobs that the API is for, and that it answers as the commands do.

use serde_json::{Value, json};
use switchboard_host_tests::rig::{Site, output, repository, wait_until};
use switchboard_host_tests::wire::Request;

use crate::support::{Running, column, event, expect};

on_both_databases!(it_answers_as_the_commands_do, a_stream_resumes_and_ends_with_its_token);

fn inbound(id: &str) -> Value {
    json!({ "event_id": id, "event_type": "paid", "payload": { "of": id } })
}

fn it_answers_as_the_commands_do(site: Site) {
    let running = Running::start(site);
    let (admin, site) = (running.token("ada", "admin"), &running.site);
    let ingest = |body: &str| admin.send("POST", "/v1/sources/shop/events", body);
    let stored = |body: &str| expect(202, &ingest(body));
    assert_eq!(stored(&format!("{:#}", inbound("a"))), json!({ "stored": 1, "duplicates": 0 }));
    assert_eq!(stored(&format!("{:#}", json!([inbound("a"), inbound("b")])))["duplicates"], 1);
    assert_eq!(stored(&format!("{}\r\n\r\n{}\r\n", inbound("c"), inbound("d")))["stored"], 2);
    assert!(
        expect(400, &ingest(&json!([inbound("a"), {}]).to_string()))["detail"]
            .to_string()
            .contains("line 2")
    );

    let cancelled = admin.post(200, "/v1/messages/cancel", json!({ "filter": { "event": "d" } }));
    assert_eq!(cancelled, json!({ "count": 1 }));
    admin.endpoint("/v1/tenants/acme", &running.sink.url("/"));
    admin.post(202, "/v1/tenants/acme/events", json!([event("b"), event("a"), event("c")]));
    running.work_once();
    admin.post(404, "/v1/sources/unknown/events", inbound("a"));

    let lists = [
        ("/v1/messages?", "list"),
        ("/v1/messages?id=1&id=3&where=/of%3Da&where=/of%3D*&", "list --id 1"),
        ("/v1/messages?event=b&", "list --event b"),
        ("/v1/messages?outbox=true&endpoint=1&since=1h&", "list --tenant acme"),
        ("/v1/endpoints?tenant=acme&", "endpoint list"),
        ("/v1/endpoints/1/deliveries?", "endpoint deliveries 1"),
    ];
    let all_pages = |path: &str| {
        let mut page = admin.get(&format!("{path}limit=2"));
        let mut all = page["data"].as_array().unwrap().clone();
        while let Some(cursor) = page["next"].as_str() {
            page = admin.get(&format!("{path}limit=2&cursor={cursor}"));
            all.extend(page["data"].as_array().unwrap().clone());
        }
        all
    };
    for (path, command) in lists {
        assert_eq!(
            all_pages(path),
            site.json(&command.split(' ').collect::<Vec<_>>(), ""),
            "{path}"
        );
    }
    assert_eq!(all_pages("/v1/event-types?"), ["a", "b", "c"]);
    let shown = admin.get("/v1/messages/d");
    assert_eq!(shown, site.json(&["show", "d"], "")[0]);
    assert_eq!(
        (&shown["state"], &shown["actions"][0]["actor"]),
        (&json!("cancelled"), &json!("ada"))
    );
    assert_eq!(admin.get("/v1/status"), site.json(&["status"], "")[0]);
    assert_eq!(admin.get("/v1/stats?period=hour")["total"]["received"], 7);
    assert_eq!(column(&admin.get("/v1/sources"), "name"), ["previews", "shop"]);
    assert_eq!(column(&admin.get("/v1/handlers"), "name"), ["books"]);
}

fn a_stream_resumes_and_ends_with_its_token(site: Site) {
    let running = Running::start(site);
    let (admin, reader) = (running.token("admin", "admin"), running.token("reader", "read"));
    let ingest = |id| admin.post(202, "/v1/sources/shop/events", inbound(id));
    ingest("before");
    let request = reader.request("GET", "/v1/lifecycle?recent=0", "");
    let mut events = reader.follow(&request);
    ingest("first");
    let (position, first) = events.next().unwrap();
    assert_eq!((&first["kind"], &first["event_id"]), (&json!("received"), &json!("first")));
    drop(events);

    ingest("meanwhile");
    let mut events = reader.follow(&request.with("Last-Event-ID", position));
    assert_eq!(events.next().unwrap().1["event_id"], "meanwhile");
    running.site.run(&["token", "remove", "reader"], "");
    ingest("after");
    assert_eq!(events.next(), None);
}

/// Runs what follows each `$` of the page's examples, with its endpoint on a server of our own.
#[test]
fn the_examples_in_the_manual_work() {
    let running = Running::start(Site::sqlite());
    let _worker = running.site.work();
    let page = std::fs::read_to_string(repository().join("docs/api.md")).unwrap();
    let examples = page.replace(",\n    ", ", ");
    let commands = examples.lines().filter_map(|line| line.strip_prefix("$ "));
    let ends = |command: &&str| !command.starts_with("switchboard admin");
    let script = (commands.filter(ends).collect::<Vec<_>>().join("\nsettle\n"))
        .replace("http://127.0.0.1:8081", &running.server.url())
        .replace("https://hooks.example.com", &running.sink.url(""));
    assert!(script.matches("curl").count() > 20 && !script.contains("https:"));
    let binary = switchboard_host_tests::rig::built("switchboard");
    // A person types more slowly than the worker works, and ends a stream when it has shown something.
    let prelude = format!(
        r#"switchboard() {{ {binary:?} "$@"; }}
        curl() {{
          if [ "$1" = -N ]; then grep -m1 ^data: <(command curl -s --max-time 170 "$@" 2>&1); return; fi
          command curl -sS --noproxy '*' --fail-with-body "$@"
        }}
        settle() {{
          until switchboard status --json | grep -q '"oldest_pending":null.*"staged":0'; do sleep 0.05; done
        }}"#
    );
    output(&mut running.site.program("bash", &["-euc", &format!("{prelude}\n{script}")]));
    assert!(running.sink.count() >= 4, "{}", running.sink.count());
}

#[test]
fn a_server_with_no_state_directory_reads_raw_events_by_the_nodes_preset() {
    let site = Site::sqlite();
    site.source("billing", "stripe");
    let running = Running::with(site, &["--state-dir", "nowhere"]);
    let _worker = running.site.work();
    wait_until("the node reports its source", || {
        running.site.run(&["nodes", "--json"], "").contains("billing")
    });
    let admin = running.token("ada", "admin");
    let event = json!({ "id": "evt_1", "type": "paid", "data": { "object": { "id": "in_1" } } });
    admin.post(202, "/v1/sources/billing/events?raw=true", json!([event]));
    assert_eq!(admin.get("/v1/messages?source=billing")["data"][0]["subject"], "in_1");
}

#[test]
fn the_api_and_the_console_show_what_was_kept_of_a_request() {
    let running = Running::start(Site::sqlite());
    let site = &running.site;
    site.write("scheme.toml", "preset = 'github'\nkeep_query = 'team'");
    site.run(&["source", "add", "code", "--scheme", "scheme.toml"], Site::SECRET);
    let request = Site::delivery("/webhooks/code?team=red", 0).with("X-GitHub-Hook-ID", "<hook>");
    assert_eq!(site.serve(&[]).send(&request).status, 204);
    running.work_once();
    for (role, query) in [("admin", "team=red"), ("read", "…")] {
        let client = running.token(role, role);
        let message = client.get("/v1/messages/1");
        assert_eq!([&message["headers"]["x-github-hook-id"], &message["query"]], ["<hook>", query]);
        let page = Request::get("/messages/1").with("Cookie", running.session(&client));
        let page = running.server.send(&page).body;
        assert!(page.contains("&lt;hook&gt;") && page.contains(&format!("?{query}")), "{page}");
    }
}
