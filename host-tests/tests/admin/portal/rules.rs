//! What a customer may not do, and what happens when two things are done at once.

use serde_json::{Value, json};
use switchboard_host_tests::rig::{Respond, Sink, Site};

use super::{Endpoint, Shop, text};
use crate::support::{Client, expect};

on_both_databases!(
    a_customer_cannot_undo_a_pause_a_disabling_or_a_cancel,
    a_customers_url_is_private_only_under_an_entry_for_its_tenant,
    a_stale_form_changes_nothing_and_a_double_click_adds_one,
    waiting_failed_and_delivered_events_are_listed_and_sent,
    a_repeat_with_the_same_key_does_nothing_more,
    an_endpoint_that_lacks_events_from_its_disabling_is_not_shown_as_well,
);

fn shown(customer: &Client, endpoint: &Endpoint) -> Value {
    customer.get(&endpoint.theirs)["endpoint"].clone()
}

fn change(customer: &Client, endpoint: &Endpoint, status: u16, mut change: Value) -> Value {
    change["version"] = shown(customer, endpoint)["version"].clone();
    expect(status, &customer.send("PATCH", &endpoint.theirs, &change.to_string()))
}

/// Counts what an endpoint has missed, and returns the request that sends just that.
fn counted(customer: &Client, endpoint: &Endpoint) -> Value {
    let missed = customer.get(&format!("{}/missed?since=2020-01-01T00:00:00Z", endpoint.theirs));
    json!({ "version": shown(customer, endpoint)["version"], "since": missed["oldest"], "until": missed["until"], "at_most": missed["count"] })
}

fn a_customer_cannot_undo_a_pause_a_disabling_or_a_cancel(site: Site) {
    let shop = Shop::start(site, "");
    let (gone, customer) = (Sink::new(|_| Respond::Status(410)), shop.session("acme"));
    let endpoint = shop.endpoint("acme", &shop.running.sink.url("/"));
    let act = |status, action: &str, body| {
        customer.post(status, &format!("{}/{action}", endpoint.theirs), body)
    };
    let operator =
        |action: &str| shop.app.post(200, &format!("{}/{action}", endpoint.ours), json!({}));

    let own_pause = json!({ "paused_at": act(200, "pause", json!({}))["paused_at"] });
    operator("pause");
    let event_id = shop.emit("acme");
    let send = json!({ "event_id": event_id });
    for (action, body) in
        [("resume", &own_pause), ("pause", &json!({})), ("test", &json!({})), ("send", &send)]
    {
        assert!(text(&act(409, action, body.clone())["detail"]).contains("on hold"));
    }
    let remove = format!("{}?version={}", endpoint.theirs, shown(&customer, &endpoint)["version"]);
    expect(409, &customer.send("DELETE", &remove, ""));
    assert_eq!(shown(&customer, &endpoint)["state"], "on_hold");

    // The event also goes to a second endpoint, so the message as a whole is not cancelled.
    shop.endpoint("acme", &shop.running.sink.url("/second"));
    let event_id = shop.emit("acme");
    shop.running.site.run(&["cancel", "--endpoint", "1", "--yes"], "");
    operator("resume");
    act(409, "send", json!({ "event_id": event_id }));
    assert_eq!(counted(&customer, &endpoint)["at_most"], 0);
    assert_eq!(
        counted(&customer, &shop.endpoint("acme", &shop.running.sink.url("/new")))["at_most"],
        0
    );

    change(&customer, &endpoint, 200, json!({ "url": gone.url("/") }));
    shop.emit("acme");
    assert_eq!(shown(&customer, &endpoint)["state"], "disabled");
    assert_eq!(act(200, "enable", json!({}))["state"], "untried");
    shop.emit("acme");
    operator("disable");
    act(409, "enable", json!({}));
    assert_eq!(shop.app.get(&endpoint.ours)["active"], false);
}

fn a_customers_url_is_private_only_under_an_entry_for_its_tenant(site: Site) {
    let shop = Shop::start(site, "");
    let (sink, customer) = (&shop.running.sink, shop.session("globex"));
    for url in [sink.url("/"), sink.url("/").replace("127.0.0.1", "localhost")] {
        let refusal =
            customer.post(400, "/v1/portal/endpoints", json!({ "url": url, "events": ["*"] }));
        assert!(!refusal.to_string().contains("allowed_hosts"), "{refusal}");
    }
    // The application's own private URL stays in use, whatever else the customer changes.
    let endpoint = shop.endpoint("globex", &sink.url("/theirs"));
    change(&customer, &endpoint, 200, json!({ "url": sink.url("/theirs"), "description": "Mine" }));
    change(&customer, &endpoint, 400, json!({ "url": sink.url("/admin") }));
    shop.emit("globex");
    assert_eq!(sink.count(), 1);

    // A name is looked up only at an attempt. This one leads to loopback.
    let named = sink.url("/admin").replace("127.0.0.1", "localhost.");
    let oauth2 = json!({ "token_url": named, "client_id": "a", "client_secret": "b" });
    let reload = |endpoint: &Endpoint| shop.app.get(&endpoint.ours)["url"].clone();
    for body in [json!({ "oauth2": oauth2 }), json!({ "url": named, "remove_credentials": true })] {
        change(&customer, &endpoint, 200, body);
        // Saving the same URL again does not make it the application's.
        shop.app.send("PATCH", &endpoint.ours, &json!({ "url": reload(&endpoint) }).to_string());
        let event_id = shop.emit("globex");
        assert!(
            shop.app
                .get(&format!("/v1/messages/{event_id}"))
                .to_string()
                .contains("was set in the portal")
        );
        let tested = customer.post(200, &format!("{}/test", endpoint.theirs), json!({}));
        let problem = text(&tested["attempts"][0]["failure"]["problem"]);
        assert!(problem.ends_with("does not lead to a public address"), "{tested}");
    }
    assert_eq!(sink.count(), 1);

    shop.session("acme").post(
        200,
        "/v1/portal/endpoints",
        json!({ "url": sink.url("/acme"), "events": ["*"] }),
    );
    shop.emit("acme");
    assert_eq!(sink.count(), 2);
}

fn a_stale_form_changes_nothing_and_a_double_click_adds_one(site: Site) {
    let shop = Shop::start(site, "max_endpoints = 3");
    let (tab, customer) = (shop.tab("acme"), shop.session("acme"));
    let count = || customer.get("/v1/portal/endpoints")["data"].as_array().unwrap().len();
    let at_once = |page: &str, forms: [Vec<(&str, &str)>; 4]| {
        let mut statuses = std::thread::scope(|threads| {
            let sending =
                forms.each_ref().map(|form| threads.spawn(|| tab.post(page, form).status));
            sending.map(|thread| thread.join().unwrap())
        });
        statuses.sort();
        statuses
    };
    let new = |once| vec![("url", "https://hooks.example.com/"), ("once", once)];
    assert_eq!((at_once("add", ["a"; 4].map(new)), count()), ([303; 4], 1));
    assert_eq!((at_once("add", ["b", "c", "d", "e"].map(new)), count()), ([303, 303, 409, 409], 3));

    let endpoint = shop.endpoint("acme", "https://hooks.example.com/");
    let (version, page) = (shown(&customer, &endpoint)["version"].to_string(), |name| {
        format!("{name}?id={}", endpoint.id)
    });
    let edit = |description| {
        vec![
            ("url", "https://hooks.example.com/"),
            ("description", description),
            ("version", &*version),
        ]
    };
    assert_eq!(at_once(&page("edit"), ["a", "b", "c", "d"].map(edit)), [303, 409, 409, 409]);
    for name in ["rotate", "remove", "headers"] {
        let reply = tab.post(&page(name), &[("version", &version), ("headers", "A: b")]);
        assert!(reply.status == 409 && reply.body.contains("changed after you opened"), "{name}");
    }
    assert_eq!(customer.get(&format!("{}/secret", endpoint.theirs))["secret"], endpoint.secret);

    let act = |status, action: &str, body| {
        customer.post(status, &format!("{}/{action}", endpoint.theirs), body)
    };
    let first = json!({ "paused_at": act(200, "pause", json!({}))["paused_at"] });
    act(200, "resume", first.clone());
    act(200, "pause", json!({}));
    act(409, "resume", first);
}

fn waiting_failed_and_delivered_events_are_listed_and_sent(site: Site) {
    let shop = Shop::start(site, "");
    let sink = Sink::new(|request| match request.path.as_str() {
        "/old" => Respond::Body(404, format!("No route for {}", request.header("x-key"))),
        _ => Respond::Status(200),
    });
    let (customer, endpoint) = (shop.session("acme"), shop.endpoint("acme", &sink.url("/old")));
    change(&customer, &endpoint, 200, json!({ "header_changes": { "X-Key": "sesame-open" } }));
    let act = |status, action: &str, body| {
        customer.post(status, &format!("{}/{action}", endpoint.theirs), body)
    };
    let send = |event_id: &str| {
        act(200, "send", json!({ "event_id": event_id, "again": true }));
        shop.running.work_once();
    };
    let listed = |list: &str| {
        let (mut ids, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = customer
                .get(&format!("{}/deliveries?list={list}&limit=1{cursor}", endpoint.theirs));
            ids.extend(
                page["data"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|one| text(&one["event_id"]).to_owned()),
            );
            let Some(next) = page["next"].as_str() else { return ids };
            cursor = format!("&cursor={next}");
        }
    };

    let [failed, waiting] = [shop.emit("acme"), shop.emit("acme")];
    let mut too_few = counted(&customer, &endpoint);
    too_few["at_most"] = 1.into();
    send(&failed);
    assert_eq!(listed("all"), [&*waiting, &*failed]);
    assert_eq!([listed("waiting"), listed("failed")], [[&*waiting], [&*failed]]);
    let detail = customer.get(&endpoint.theirs);
    assert_eq!([&detail["endpoint"]["waiting"], &detail["endpoint"]["failed"]], [1, 1]);
    let latest = &detail["latest_attempt"];
    assert_eq!(latest["failure"]["problem"], "Your server answered 404 Not Found");
    assert_eq!([&latest["event_id"], &latest["answer"]], [&*failed, "No route for ***********"]);

    // An event that comes after the count is not sent with it.
    let (confirmed, later) = (counted(&customer, &endpoint), shop.emit("acme"));
    act(409, "recover", too_few);
    assert_eq!(act(200, "recover", confirmed.clone())["count"], 2);
    change(&customer, &endpoint, 200, json!({ "url": sink.url("/new") }));
    assert_eq!(act(409, "recover", confirmed)["field"], "version");
    shop.running.work_once();
    assert!(listed("waiting").is_empty() && listed("failed").is_empty());
    let before = sink.count();
    act(409, "send", json!({ "event_id": later }));
    send(&later);
    let [again] = &sink.received()[before..] else { panic!("one more is sent") };
    let payload =
        customer.send("GET", &format!("{}/payload?event_id={later}", endpoint.theirs), "");
    assert_eq!((again.header("webhook-id"), &again.body[..]), (&*later, payload.body.as_bytes()));
}

fn a_repeat_with_the_same_key_does_nothing_more(site: Site) {
    let shop = Shop::start(site, "");
    let (customer, endpoint) =
        (shop.session("acme"), shop.endpoint("acme", &shop.running.sink.url("/")));
    let twice = |action: &str, body: Value| {
        let request =
            customer.request("POST", &format!("{}/{action}", endpoint.theirs), &body.to_string());
        let [first, second] = [(); 2].map(|()| {
            let answer = expect(
                200,
                &customer.peer.send(&request.clone().with("Idempotency-Key", "k")).unwrap(),
            );
            shop.running.work_once();
            answer
        });
        assert_eq!(first, second, "{action}");
        first
    };
    twice("rotate", json!({ "version": shown(&customer, &endpoint)["version"] }));
    twice("test", json!({}));
    twice("send", json!({ "event_id": shop.emit("acme"), "again": true }));
    assert_eq!(shop.running.sink.count(), 3);
    twice("resume", json!({ "paused_at": twice("pause", json!({}))["paused_at"] }));
    twice("enable", json!({}));
    let now = "2020-01-01T00:00:00Z";
    twice(
        "recover",
        json!({ "version": shown(&customer, &endpoint)["version"], "since": now, "until": now, "at_most": 0 }),
    );
}

fn an_endpoint_that_lacks_events_from_its_disabling_is_not_shown_as_well(site: Site) {
    let shop = Shop::start(site, "");
    let (tab, customer) = (shop.tab("acme"), shop.session("acme"));
    let endpoint = shop.endpoint("acme", &shop.running.sink.url("/"));
    let has_missed_after = |events_meanwhile| {
        shop.app.post(200, &format!("{}/disable", endpoint.ours), json!({}));
        (0..events_meanwhile).for_each(|_| drop(shop.emit("acme")));
        shop.app.post(200, &format!("{}/enable", endpoint.ours), json!({}));
        shop.emit("acme");
        tab.get("").body.contains("Missed events")
    };
    assert_eq!([0, 2].map(has_missed_after), [false, true]);
    let sent =
        customer.post(200, &format!("{}/recover", endpoint.theirs), counted(&customer, &endpoint));
    assert_eq!((&sent["count"], has_missed_after(0)), (&json!(2), false));
}
