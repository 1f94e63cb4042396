//! The peers, each with the best settings that keep what it promises.

use serde_json::json;
use switchboard_host_tests::rig::{Server, Site, block_on, free_addr};
use switchboard_host_tests::wire::Request;
use switchboard_worker::sqlx::{self, Connection, SqliteConnection};

const TOKEN: &str = "benchmark-token";

/// qhook on SQLite in WAL mode, where each commit is still synced. It listens on every interface.
pub fn qhook(site: &Site, handler: Option<&str>) -> Server {
    block_on(sqlx::query("PRAGMA journal_mode = WAL").execute(&mut qhook_database(site)))
        .expect("WAL");
    let addr = free_addr();
    // It stores only what something wants. A pull queue wants everything, and delivers nothing.
    let (handlers, queues) = match handler {
        Some(url) => (json!({ "post": { "source": "hub", "url": url } }), json!({})),
        None => (json!({}), json!({ "all": { "source": "hub" } })),
    };
    let config = json!({
        "database": { "driver": "sqlite", "url": "sqlite:qhook.db" },
        "server": {
            "port": port(&addr), "max_inbound": 2000, "max_body_size": 26 << 20,
            "allow_private_urls": true, "skip_endpoint_verification": true,
        },
        "api": { "auth_token": TOKEN },
        "worker": { "max_concurrency": 1000, "batch_size": 1000 },
        "sources": { "hub": { "type": "webhook", "verify": "github", "secret": Site::SECRET }, "app": { "type": "outbound" } },
        "handlers": handlers,
        "queues": queues,
    });
    site.write("qhook.yaml", &config.to_string());
    Server::start(&mut site.program("qhook", &["start"]), &addr)
}

pub fn qhook_stored(site: &Site) -> usize {
    let count: i64 = block_on(
        sqlx::query_scalar("SELECT count(*) FROM events").fetch_one(&mut qhook_database(site)),
    )
    .expect("a count");
    count as usize
}

/// Subscribes `url` to qhook's outbound source, and returns the request that emits to it.
pub fn qhook_endpoint(server: &Server, url: &str, payload: &str) -> Request {
    let post = |path: &str, body: String| {
        Request::post(path, body).with("Authorization", format!("Bearer {TOKEN}"))
    };
    let made = server
        .send(&post("/api/outbound/endpoints", json!({ "source": "app", "url": url }).to_string()))
        .json();
    let path = format!(
        "/api/outbound/endpoints/{}/subscriptions",
        made["id"].as_str().expect("an endpoint")
    );
    server.send(&post(&path, json!({ "event_types": ["thing"] }).to_string()));
    post("/events/app/thing", payload.into())
}

/// Debian's `webhook`, which verifies, runs `/bin/true` and stores nothing.
pub fn webhook(site: &Site) -> Server {
    let signature = json!({ "source": "header", "name": "X-Hub-Signature-256" });
    let rule = json!({ "match": { "type": "payload-hmac-sha256", "secret": Site::SECRET, "parameter": signature } });
    site.write(
        "hooks.json",
        &json!([{ "id": "hub", "execute-command": "/bin/true", "trigger-rule": rule }]).to_string(),
    );
    let addr = free_addr();
    let args = [
        "-hooks",
        "hooks.json",
        "-urlprefix",
        "webhooks",
        "-ip",
        "127.0.0.1",
        "-port",
        &port(&addr).to_string(),
    ];
    Server::start(&mut site.program("webhook", &args), &addr)
}

fn qhook_database(site: &Site) -> SqliteConnection {
    block_on(SqliteConnection::connect(&format!(
        "sqlite://{}?mode=rwc",
        site.path("qhook.db").display()
    )))
    .expect("its database")
}

fn port(addr: &str) -> u16 {
    addr.parse::<std::net::SocketAddr>().expect("an address").port()
}
