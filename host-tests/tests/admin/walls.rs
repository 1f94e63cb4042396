//! Every route of the OpenAPI document, with every kind of token. A route that this does not know
//! fails it. `portal/walls.rs` does the same with a portal session.

use serde_json::{Value, json};
use switchboard_host_tests::rig::Site;
use switchboard_host_tests::wire::Reply;

use crate::support::{Client, Running, column, event, expect};

on_both_databases!(
    every_route_takes_only_the_tokens_that_it_should,
    nothing_of_another_tenant_exists
);

const TENANT: &str = "/v1/tenants/{tenant}";

struct Route {
    method: &'static str,
    path: String,
}

/// One owner's endpoint, delivered message and stored source.
struct Things {
    source: String,
    endpoint: Value,
    message: Value,
}

impl Route {
    /// With each removal after the routes that need what it removes.
    fn all(running: &Running) -> Vec<Self> {
        let document = running.holding("").get("/openapi.json");
        let mut routes = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            for method in item.as_object().unwrap().keys() {
                routes.push(Self { method: method.to_uppercase().leak(), path: path.clone() });
            }
        }
        routes.retain(|route| !route.path.starts_with("/v1/portal/"));
        routes.sort_by_key(|route| {
            let is_last = route.path.ends_with("/disable") || route.path.ends_with("{name}");
            // A PUT makes the endpoint or the type that a GET of its path shows.
            (route.path == TENANT, route.method == "DELETE", is_last, route.method != "PUT")
        });
        assert!(routes.len() >= 46, "{}", routes.len());
        routes
    }

    fn is_for_a_tenant(&self) -> bool {
        self.path.starts_with(TENANT)
    }

    fn name(&self) -> String {
        format!("{} {}", self.method, self.path.replace(TENANT, "/v1"))
    }

    /// The roles that may use it; `None` if it needs no token.
    fn roles(&self) -> Option<&'static [&'static str]> {
        Some(match self.name().as_str() {
            "GET /healthz" | "GET /openapi.json" => return None,
            "GET /v1/messages"
            | "GET /v1/messages/{id}"
            | "GET /v1/export"
            | "GET /v1/endpoints"
            | "GET /v1/endpoints/{id}"
            | "GET /v1/endpoints/{id}/deliveries"
            | "GET /v1/endpoints/by-uid/{name}"
            | "GET /v1/event-types"
            | "GET /v1/catalogue"
            | "GET /v1/catalogue/{name}"
            | "GET /v1/tenants"
            | "GET /v1"
            | "GET /v1/stats"
            | "GET /v1/lifecycle" => &["admin", "read", "app"],
            "GET /v1/status"
            | "GET /v1/feed"
            | "GET /v1/sources"
            | "GET /v1/sources/{name}"
            | "GET /v1/sources/{name}/refused"
            | "GET /v1/sources/{name}/refused/{id}"
            | "GET /v1/whereabouts"
            | "GET /v1/handlers"
            | "GET /v1/incidents"
            | "GET /v1/nodes"
            | "GET /v1/audit" => &["admin", "read"],
            "POST /v1/events"
            | "POST /v1/messages/replay"
            | "POST /v1/messages/cancel"
            | "POST /v1/messages/erase"
            | "POST /v1/endpoints"
            | "PATCH /v1/endpoints/{id}"
            | "DELETE /v1/endpoints/{id}"
            | "PUT /v1/endpoints/by-uid/{name}"
            | "PUT /v1/catalogue/{name}"
            | "DELETE /v1/catalogue/{name}"
            | "POST /v1/portal-links"
            | "DELETE /v1/portal-links"
            | "DELETE /v1/portal-links/{id}"
            | "PUT /v1"
            | "DELETE /v1"
            | "GET /v1/endpoints/{id}/secret"
            | "POST /v1/endpoints/{id}/enable"
            | "POST /v1/endpoints/{id}/disable"
            | "POST /v1/endpoints/{id}/pause"
            | "POST /v1/endpoints/{id}/resume"
            | "POST /v1/endpoints/{id}/rotate"
            | "POST /v1/endpoints/{id}/test"
            | "POST /v1/endpoints/{id}/recover" => &["admin", "app"],
            "POST /v1/sources/{name}/events"
            | "PUT /v1/sources/{name}"
            | "DELETE /v1/sources/{name}"
            | "POST /v1/sources/{name}/rotate"
            | "POST /v1/sources/{name}/recover"
            | "DELETE /v1/sources/{name}/refused"
            | "POST /v1/handlers/{name}/pause"
            | "POST /v1/handlers/{name}/resume"
            | "POST /v1/handlers/{name}/backfill"
            | "POST /v1/incidents/{id}/mute"
            | "POST /v1/incidents/{id}/unmute"
            | "DELETE /v1/nodes/{name}" => &["admin"],
            other => panic!("say here who may use {other}"),
        })
    }

    /// Whether an `app` token may use it too, if the token has `--sources`.
    fn is_about_sources(&self) -> bool {
        self.path.contains("/sources")
            && !["POST /v1/sources/{name}/events", "DELETE /v1/sources/{name}/refused"]
                .contains(&self.name().as_str())
    }

    /// Whether it needs a node, an incident or a refused request. No worker keeps running here, so there is
    /// none. The `health` suite uses these routes with one.
    fn needs_a_node(&self) -> bool {
        ["/refused/", "/incidents/", "/nodes/"].iter().any(|part| self.path.contains(part))
    }

    /// Whether its request names an endpoint or a message.
    fn names_a_thing(&self) -> bool {
        self.path.contains("{id}")
            || self.path.contains("/messages/")
            || self.path.contains("{name}")
    }

    /// Sends a request about `things` that would succeed for their owner.
    fn send(&self, client: &Client, tenant: &str, things: &Things, query: &str) -> Reply {
        let id = if self.path.contains("/messages/") { &things.message } else { &things.endpoint };
        let name = if self.path.contains("/handlers/") { "books" } else { &things.source };
        let path = self.path.replace("{tenant}", tenant).replace("{name}", name);
        let query = if self.path == "/v1/whereabouts" && query.is_empty() {
            "?search=walked"
        } else {
            query
        };
        let path = path.replace("{id}", &id["id"].to_string()) + query;
        let body = match self.name().as_str() {
            "POST /v1/events" => event("walked"),
            "POST /v1/endpoints" | "PUT /v1/endpoints/by-uid/{name}" => {
                json!({ "url": things.endpoint["url"], "events": ["none"] })
            }
            "POST /v1/endpoints/{id}/recover" => json!({ "since": "1h" }),
            "POST /v1/sources/{name}/events" => inbound("walked"),
            "PUT /v1/sources/{name}" => json!({ "preset": "github" }),
            "POST /v1/handlers/{name}/backfill" => json!({ "filter": { "since": "1h" } }),
            "POST /v1/incidents/{id}/mute" => json!({ "for": "1h" }),
            "POST /v1/messages/replay" => {
                json!({ "filter": { "id": id["id"], "state": "processed" }, "dry_run": true })
            }
            "POST /v1/messages/cancel" | "POST /v1/messages/erase" => {
                json!({ "filter": { "id": id["id"] }, "dry_run": true })
            }
            _ => json!({}),
        };
        let body = if self.method == "GET" { String::new() } else { body.to_string() };
        // A stream has no length, so only its head is read.
        client.send(self.method, &path, &body)
    }
}

fn inbound(id: &str) -> Value {
    json!({ "event_id": id, "event_type": "inbound-thing", "payload": {} })
}

/// `owner` is in the endpoint's URL, the message's type and its payload.
fn things_of(running: &Running, admin: &Client, base: &str, owner: &str) -> Things {
    let endpoint = admin.endpoint(base, &running.sink.url(&format!("/{owner}")));
    let uid = json!({ "uid": format!("of-{owner}") }).to_string();
    // An earlier endpoint of the owner may have that uid already.
    assert!(matches!(
        admin.send("PATCH", &format!("/v1/endpoints/{}", endpoint["id"]), &uid).status,
        200 | 409
    ));
    let emitted = admin.post(202, &format!("{base}/events"), event(&format!("{owner}.thing")));
    running.work_once();
    let message = admin.get(&format!("{base}/messages/{}", emitted["event_id"].as_str().unwrap()));
    let source = format!("of-{owner}");
    assert!(admin.send("PUT", &format!("/v1/catalogue/{source}"), "{}").status < 300);
    let put = admin.send("PUT", &format!("{base}/sources/{source}"), r#"{"preset": "github"}"#);
    assert!(matches!(put.status, 200 | 201), "{}", put.body);
    Things { source, endpoint, message }
}

fn every_route_takes_only_the_tokens_that_it_should(site: Site) {
    let mut running = Running::start(site);
    let (routes, admin) = (Route::all(&running), running.token("owner", "admin"));
    let removed = running.token("removed", "admin");
    removed.post(202, "/v1/events", event("remembered"));
    running.site.run(&["token", "remove", "removed"], "");
    let link = running.site.json(&["admin", "--link"], "").remove(0);
    let link_code = link["link"].as_str().unwrap().rsplit(['=', '/', '#']).next().unwrap();
    let unknown = format!("sbt_{}", "A".repeat(43));
    let strangers =
        ["", "nonsense", &unknown, link_code, &removed.token].map(|one| running.holding(one));

    let things = things_of(&running, &admin, "/v1/tenants/acme", "acme");
    for route in routes.iter().filter(|route| route.roles().is_some()) {
        for stranger in &strangers {
            for query in ["", "?nonsense=1"] {
                let reply = route.send(stranger, "acme", &things, query);
                assert_eq!(
                    (reply.status, reply.header("www-authenticate")),
                    (401, "Bearer"),
                    "{}",
                    route.name()
                );
            }
        }
        let refusal = expect(400, &route.send(&admin, "acme", &things, "?nonsense=1"));
        assert_eq!(refusal["field"], "nonsense", "{}", route.name());
    }

    let mut secrets = vec![admin.token.clone(), removed.token, link_code.into()];
    let kinds = [
        "admin",
        "read",
        "app",
        "app --tenant acme",
        "app --tenant globex",
        "app --sources of-*",
        "read --sources of-*",
    ];
    for (number, kind) in kinds.into_iter().enumerate() {
        let client = running.token(&format!("token-{number}"), kind);
        for under_tenant in [false, true] {
            let things = things_of(&running, &admin, "/v1/tenants/acme", "acme");
            for route in routes.iter().filter(|route| route.is_for_a_tenant() == under_tenant) {
                let role = match kind {
                    "app --tenant acme" if under_tenant => "app",
                    "app --sources of-*" if route.is_about_sources() => "admin",
                    "app --sources of-*" => "app",
                    "read --sources of-*" if route.path == "/v1/feed" => "read",
                    _ => kind,
                };
                let reply = route.send(&client, "acme", &things, "");
                let what = format!("{kind}: {} {}: {}", route.method, route.path, reply.body);
                match route.roles().is_none_or(|roles| roles.contains(&role)) {
                    true if route.path.ends_with("{name}/recover") => {
                        assert_eq!(reply.status, 503, "{what}")
                    }
                    // `portal/walls.rs` revokes a link that exists.
                    true if route.path.ends_with("/portal-links/{id}") => {
                        assert_eq!(reply.status, 404, "{what}")
                    }
                    true if route.needs_a_node() => assert_eq!(reply.status, 404, "{what}"),
                    true => assert!(matches!(reply.status, 200..=202), "{what}"),
                    false => assert_eq!(reply.status, 403, "{what}"),
                }
                assert!(
                    kind != "read" || route.roles().is_none() || !reply.body.contains("whsec_"),
                    "{what}"
                );
            }
            secrets.push(things.endpoint["secret"].as_str().unwrap().into());
        }
        secrets.push(client.token);
    }

    assert!(running.server.process.stop().success());
    let shown = running.server.process.log() + &running.site.run(&["token", "list", "--json"], "");
    let stored = std::fs::read(running.site.path("switchboard.db")).unwrap_or_default();
    let kept = shown + &String::from_utf8_lossy(&stored);
    assert!(secrets.iter().all(|secret| !kept.contains(secret)));
}

fn nothing_of_another_tenant_exists(site: Site) {
    let running = Running::start(site);
    let admin = running.token("admin", "admin");
    let theirs = things_of(&running, &admin, "/v1/tenants/globex", "hidden");
    let nobodys = things_of(&running, &admin, "/v1", "hidden-too");
    things_of(&running, &admin, "/v1/tenants/globex", "hidden-again");
    things_of(&running, &admin, "/v1/tenants/acme", "acme");
    admin.post(202, "/v1/sources/shop/events", inbound("hidden-inbound"));
    let inbound = Things {
        message: admin.get("/v1/messages/hidden-inbound"),
        endpoint: theirs.endpoint.clone(),
        source: theirs.source.clone(),
    };
    let state = || {
        let secret = admin.get(&format!("/v1/endpoints/{}/secret", theirs.endpoint["id"]));
        [admin.get("/v1/messages?search=hidden"), admin.get("/v1/tenants/globex/endpoints"), secret]
    };
    let (before, sent) = (state(), running.sink.count());

    let routes = Route::all(&running);
    let base = "/v1/tenants/acme";
    for client in [&admin, &running.token("acme", "app --tenant acme --sources *")] {
        for route in routes.iter().filter(|route| route.is_for_a_tenant()) {
            for things in [&theirs, &nobodys, &inbound] {
                if route.method == "PUT" && !route.is_about_sources() {
                    // That would make something of the tenant's own.
                } else if route.method == "PUT" {
                    expect(409, &route.send(client, "acme", things, ""));
                } else if route.names_a_thing() {
                    expect(404, &route.send(client, "acme", things, ""));
                } else if route.method == "GET" && !route.path.ends_with("/catalogue") {
                    // The catalogue is the same for every tenant.
                    let listed = route.send(client, "acme", things, "");
                    assert!(
                        listed.status == 200 && !listed.body.contains("hidden"),
                        "{}",
                        listed.body
                    );
                }
            }
        }
        let (event_id, endpoint) =
            (theirs.message["event_id"].as_str().unwrap(), &theirs.endpoint["id"]);
        expect(404, &client.send("GET", &format!("{base}/messages/{event_id}"), ""));
        let filters = [
            ("tenant", "globex"),
            ("source", "shop"),
            ("event", event_id),
            ("endpoint", &endpoint.to_string()),
            ("handler", "books"),
            ("type", "hidden*"),
            ("search", "hidden"),
            ("where", "/of=hidden*"),
        ];
        for (name, value) in filters {
            assert_eq!(client.get(&format!("{base}/messages?{name}={value}"))["data"], json!([]));
            for (action, state) in
                [("replay", "processed"), ("cancel", "pending"), ("erase", "processed")]
            {
                let body = json!({ "filter": { name: value, "state": state } }).to_string();
                let reply = client.send("POST", &format!("{base}/messages/{action}"), &body);
                assert!(
                    reply.status == 404 || expect(200, &reply)["count"] == 0,
                    "{action} {body}"
                );
            }
        }
        assert_eq!(client.get(&format!("{base}/endpoints?tenant=globex"))["data"], json!([]));
        for list in ["messages", "endpoints"] {
            let cursor = admin.get(&format!("/v1/tenants/globex/{list}?limit=1"))["next"].clone();
            let page = client.get(&format!("{base}/{list}?cursor={}", cursor.as_str().unwrap()));
            assert!(column(&page, "tenant").iter().all(|tenant| tenant == "acme"), "{page}");
        }
    }
    let erased = admin.post(200, &format!("{base}/messages/erase"), json!({ "filter": {} }));
    assert_eq!(erased, json!({ "count": 1, "endpoints": 1, "tokens": 1, "sources": 1 }));
    assert_eq!((state(), running.sink.count()), (before, sent));
}

#[test]
fn an_app_token_sees_nothing_inbound() {
    let running = Running::start(Site::sqlite());
    let (admin, app) = (running.token("admin", "admin"), running.token("app", "app"));
    admin.post(202, "/v1/sources/shop/events", inbound("first"));
    let ours = things_of(&running, &admin, "/v1/tenants/acme", "acme");
    let inbound = Things { message: admin.get("/v1/messages/first"), ..ours };
    for route in Route::all(&running).iter().filter(|route| route.path.starts_with("/v1/messages/"))
    {
        expect(404, &route.send(&app, "", &inbound, ""));
    }
    assert_eq!(column(&app.get("/v1/messages"), "source"), ["outbox"]);
    assert_eq!(app.get("/v1/messages?source=shop")["data"], json!([]));
    assert_eq!(app.get("/v1/stats")["total"]["received"], 1);
    let everything = json!({ "filter": { "since": "1d" }, "dry_run": true });
    assert_eq!(app.post(200, "/v1/messages/erase", everything)["count"], 1);
    let (_, first) = app.follow(&app.request("GET", "/v1/lifecycle", "")).next().unwrap();
    assert_eq!((&first["kind"], &first["source"]), (&json!("emitted"), &json!("outbox")));
}

#[test]
fn the_receiver_serves_none_of_it() {
    let running = Running::start(Site::sqlite());
    let admin = running.token("admin", "admin");
    let things = things_of(&running, &admin, "/v1/tenants/acme", "acme");
    let receiver = running.site.serve(&[]);
    let client = Client { peer: receiver.peer.clone(), ..admin };
    for route in Route::all(&running).iter().filter(|route| route.path != "/healthz") {
        assert_eq!(route.send(&client, "acme", &things, "").status, 404, "{}", route.name());
    }
}
