//! Every route of the OpenAPI document, with a portal session. A route that a session can reach, and that is
//! not listed here, fails it.

use serde_json::{Value, json};
use switchboard_host_tests::rig::Site;
use switchboard_host_tests::wire::{Reply, Request};

use super::{Endpoint, Shop, text};
use crate::support::{Client, expect};

on_both_databases!(a_session_reaches_only_the_listed_routes, a_link_works_once_and_can_be_ended);

const FOR_READING: [&str; 10] = [
    "GET /session",
    "GET /event-types",
    "GET /event-type",
    "GET /endpoints",
    "GET /endpoints/{id}",
    "GET /endpoints/{id}/deliveries",
    "GET /endpoints/{id}/delivery",
    "GET /endpoints/{id}/payload",
    "GET /endpoints/{id}/missed",
    "DELETE /session",
];
/// In an order in which each succeeds.
const FOR_CHANGING: [&str; 11] = [
    "GET /endpoints/{id}/secret",
    "POST /endpoints",
    "PATCH /endpoints/{id}",
    "POST /endpoints/{id}/rotate",
    "POST /endpoints/{id}/test",
    "POST /endpoints/{id}/send",
    "POST /endpoints/{id}/recover",
    "POST /endpoints/{id}/resume",
    "POST /endpoints/{id}/pause",
    "POST /endpoints/{id}/enable",
    "DELETE /endpoints/{id}",
];

/// Sends a request about an endpoint and its event that would succeed for `owner`.
fn send(
    client: &Client,
    route: &'static str,
    owner: &Client,
    (endpoint, event_id): (&Endpoint, &str),
) -> Reply {
    let (method, path) = route.split_once(' ').unwrap();
    let shown = owner.send("GET", &endpoint.theirs, "").json();
    let (version, now) = (&shown["endpoint"]["version"], "2020-01-01T00:00:00Z");
    let (query, body) = match (method, path.rsplit('/').next().unwrap()) {
        ("GET", "event-type") => ("name=order.placed".into(), Value::Null),
        ("GET", "delivery" | "payload") => (format!("event_id={event_id}"), Value::Null),
        ("DELETE", "{id}") => (format!("version={version}"), Value::Null),
        ("POST", "endpoints") => {
            (String::new(), json!({ "url": "https://hooks.example.com/", "events": ["none"] }))
        }
        ("PATCH", _) | ("POST", "rotate") => (String::new(), json!({ "version": version })),
        ("POST", "send") => (String::new(), json!({ "event_id": event_id, "again": true })),
        ("POST", "recover") => {
            (String::new(), json!({ "version": version, "since": now, "until": now, "at_most": 0 }))
        }
        ("POST", "resume") => (String::new(), json!({ "paused_at": now })),
        _ => (String::new(), Value::Null),
    };
    let path = format!("/v1/portal{}?{query}", path.replace("{id}", &endpoint.id));
    client.send(method, &path, &if body.is_null() { String::new() } else { body.to_string() })
}

fn a_session_reaches_only_the_listed_routes(site: Site) {
    let shop = Shop::start(site, "");
    shop.app.send("PUT", "/v1/catalogue/order.placed", "{}");
    let endpoint = shop.endpoint("acme", &shop.running.sink.url("/acme?token=hush-hush"));
    let (event_id, owner) = (shop.emit("acme"), shop.session("acme"));
    let (things, listed) =
        ((&endpoint, event_id.as_str()), [&FOR_READING[..], &FOR_CHANGING].concat());
    let unused_link = shop.holding_code_of(&shop.link("acme", json!({})));

    let document = shop.app.get("/openapi.json");
    for (path, item) in
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/v1"))
    {
        for method in item.as_object().unwrap().keys().map(|method| &*method.to_uppercase().leak())
        {
            let route = path.strip_prefix("/v1/portal/").map(|rest| format!("{method} /{rest}"));
            let path = path.replace("{tenant}", "acme").replace("{id}", "1").replace("{name}", "a");
            if route.as_deref().is_none_or(|route| !listed.contains(&route)) {
                expect(401, &owner.send(method, &path, "{}"));
            }
            if route.as_deref() != Some("POST /session") {
                expect(401, &unused_link.send(method, &path, "{}"));
            }
            if route.is_some() {
                expect(401, &shop.app.send(method, &path, "{}"));
            }
        }
    }
    for path in ["/api/v1/app", "/api/v1/app/acme/endpoint", "/api/v1/event-type"] {
        assert_eq!(owner.send("GET", path, "").status, 401);
    }
    let console =
        Request::get("/endpoints").with("Cookie", format!("switchboard_session={}", owner.token));
    assert_eq!(shop.running.server.send(&console).status, 401);

    let neighbour = shop.session("globex");
    for route in listed.iter().filter(|route| route.contains("{id}")) {
        expect(404, &send(&neighbour, route, &owner, things));
    }
    assert_eq!(neighbour.get("/v1/portal/endpoints")["data"], json!([]));

    let reader = shop.session_of(&shop.link("acme", json!({ "read_only": true })));
    FOR_CHANGING.iter().for_each(|route| drop(expect(403, &send(&reader, route, &owner, things))));
    for route in FOR_READING {
        let shown = expect(200, &send(&reader, route, &owner, things)).to_string();
        assert!(!shown.contains("hush") && !shown.contains("whsec_"), "{route}: {shown}");
    }
    assert_eq!(shop.running.sink.count(), 1);
    FOR_CHANGING.iter().for_each(|route| drop(expect(200, &send(&owner, route, &owner, things))));
}

fn a_link_works_once_and_can_be_ended(site: Site) {
    let shop = Shop::start(site, "url = 'https://webhooks.example.com/mine/'");
    let is_open = |session: &Client| session.send("GET", "/v1/portal/session", "").status == 200;
    let start =
        |link: &Value| shop.holding_code_of(link).send("POST", "/v1/portal/session", "").status;

    let link = shop.link("acme", json!({}));
    assert!(text(&link["url"]).starts_with("https://webhooks.example.com/mine/login?link=sbp_"));
    let statuses = std::thread::scope(|threads| {
        [(); 6].map(|()| threads.spawn(|| start(&link))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 1, "{statuses:?}");

    let (link, other) = (shop.link("acme", json!({})), shop.session("acme"));
    let (session, revoke) = (shop.session_of(&link), format!("portal-links/{}", text(&link["id"])));
    expect(404, &shop.app.send("DELETE", &format!("/v1/tenants/globex/{revoke}"), ""));
    expect(200, &shop.app.send("DELETE", &format!("/v1/tenants/acme/{revoke}"), ""));
    assert_eq!([is_open(&session), is_open(&other)], [false, true]);

    let (unused, neighbour) = (shop.link("acme", json!({})), shop.session("globex"));
    expect(200, &shop.app.send("DELETE", "/v1/tenants/acme/portal-links", ""));
    assert_eq!((start(&unused), is_open(&other), is_open(&neighbour)), (401, false, true));
    expect(200, &shop.app.send("DELETE", "/v1/tenants/globex", ""));
    assert!(!is_open(&neighbour));

    shop.app.post(201, "/api/v1/app", json!({ "name": "Initech", "uid": "initech" }));
    let access =
        shop.app.post(200, "/api/v1/auth/app-portal-access/initech", json!({ "readOnly": true }));
    let session = shop.session_of(&access);
    let shown = session.get("/v1/portal/session");
    assert_eq!(
        [&shown["name"], &shown["read_only"], &shown["svix_format"]],
        [&json!("Initech"), &json!(true), &json!(true)]
    );
    assert_eq!(
        shop.running.holding(text(&access["token"])).send("POST", "/api/v1/auth/logout", "").status,
        204
    );
    assert!(!is_open(&session));

    let (unused, session) = (shop.link("acme", json!({})), shop.session("acme"));
    shop.running.site.sql("UPDATE switchboard_portal_links SET expires_at = expires_at - 3600001");
    assert_eq!((start(&unused), is_open(&session)), (401, false));

    let session = shop.session("acme");
    shop.running.site.run(&["token", "remove", "shop"], "");
    assert!(!is_open(&session));
}
