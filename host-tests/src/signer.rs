//! Signs as the providers do that most tests use.
//! Written from the providers' descriptions, not from the presets.

use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac};
use serde_json::{Value, json};

use crate::wire::Request;

/// Each provider, the status that it needs, and for how many seconds its signing time is good.
pub const PROVIDERS: [(&str, u16, Option<i64>); 13] = [
    ("standard-webhooks", 204, Some(300)),
    ("stripe", 200, Some(300)),
    ("openemail", 204, Some(300)),
    ("github", 204, None),
    ("gitea", 204, None),
    ("gitlab", 200, None),
    ("bitbucket", 204, None),
    ("shopify", 200, None),
    ("slack", 200, Some(300)),
    ("paddle", 200, Some(300)),
    ("linear", 200, Some(8 * 3600)),
    ("zoom", 200, Some(90 * 60)),
    ("meta", 200, None),
];

/// The type of every event that [`event`] makes.
pub const EVENT_TYPE: &str = "thing.happened";
/// When they happened, for providers that say.
pub const OCCURRED_AT: &str = "2026-03-04T05:06:07Z";

/// An event's body in the provider's shape.
pub fn event(provider: &str, id: &str, time: i64) -> Value {
    let (kind, seconds) = (EVENT_TYPE, 1_772_600_767);
    match provider {
        "standard-webhooks" => {
            json!({ "type": kind, "timestamp": OCCURRED_AT, "data": { "of": id } })
        }
        "stripe" => {
            json!({ "id": id, "type": kind, "created": seconds, "data": { "object": { "customer": "cus_1" } } })
        }
        "openemail" => json!({ "id": id, "type": kind, "createdAt": OCCURRED_AT, "data": {} }),
        "github" | "gitea" => json!({ "of": id, "repository": { "full_name": "acme/site" } }),
        "gitlab" => json!({ "object_kind": kind, "of": id }),
        "slack" => {
            json!({ "type": "event_callback", "event_id": id, "event_time": seconds, "event": { "type": kind } })
        }
        "paddle" => json!({ "event_id": id, "event_type": kind, "occurred_at": OCCURRED_AT }),
        "linear" => {
            json!({ "type": kind, "webhookTimestamp": time * 1000, "createdAt": OCCURRED_AT, "of": id })
        }
        "zoom" => json!({ "event": kind, "event_ts": seconds * 1000_i64, "payload": { "of": id } }),
        "meta" => json!({ "object": kind, "entry": [{ "of": id }] }),
        _ => json!({ "of": id }),
    }
}

/// Adds the provider's headers to `request`, signed at `time`.
pub fn sign(request: Request, provider: &str, secret: &str, id: &str, time: i64) -> Request {
    let over = |prefix: String| mac(secret.as_bytes(), &[prefix.as_bytes(), &request.body]);
    let hex = |prefix| hex::encode(over(prefix));
    let plain = || hex(String::new());
    let (id, kind, stamp) = (id.to_owned(), EVENT_TYPE.to_owned(), time.to_string());
    let headers = match provider {
        "standard-webhooks" => {
            let signature = standard_signature(secret, &id, &stamp, &request.body);
            vec![("webhook-id", id), ("webhook-timestamp", stamp), ("webhook-signature", signature)]
        }
        "stripe" => vec![(
            "Stripe-Signature",
            format!("t={time},v1={},v0={}", hex(format!("{time}.")), "0".repeat(64)),
        )],
        "openemail" => {
            vec![("X-OpenEmail-Signature", format!("t = {time}, v1 = {}", hex(format!("{time}."))))]
        }
        "github" => vec![
            ("X-Hub-Signature-256", format!("sha256={}", plain())),
            ("X-GitHub-Delivery", id),
            ("X-GitHub-Event", kind),
        ],
        "gitea" => {
            vec![("X-Gitea-Signature", plain()), ("X-Gitea-Delivery", id), ("X-Gitea-Event", kind)]
        }
        "gitlab" => vec![("X-Gitlab-Token", secret.into()), ("Idempotency-Key", id)],
        "bitbucket" => vec![
            ("X-Hub-Signature", format!("sha256={}", plain())),
            ("X-Request-UUID", id),
            ("X-Event-Key", kind),
        ],
        "shopify" => vec![
            ("X-Shopify-Hmac-Sha256", BASE64_STANDARD.encode(over(String::new()))),
            ("X-Shopify-Webhook-Id", id),
            ("X-Shopify-Topic", kind),
            ("X-Shopify-Shop-Domain", "acme.example".into()),
            ("X-Shopify-Triggered-At", OCCURRED_AT.into()),
        ],
        "slack" => vec![
            ("X-Slack-Signature", format!("v0={}", hex(format!("v0:{time}:")))),
            ("X-Slack-Request-Timestamp", stamp),
        ],
        "paddle" => vec![("Paddle-Signature", format!("ts={time};h1={}", hex(format!("{time}:"))))],
        "linear" => vec![
            ("Linear-Signature", plain()),
            ("Linear-Delivery", id),
            ("Linear-Timestamp", (now() * 1000).to_string()),
        ],
        "zoom" => vec![
            ("x-zm-signature", format!("v0={}", hex(format!("v0:{time}:")))),
            ("x-zm-request-timestamp", stamp),
        ],
        "meta" => vec![("X-Hub-Signature-256", format!("sha256={}", plain()))],
        other => panic!("no signer for {other}"),
    };
    headers.into_iter().fold(request, |request, (name, value)| request.with(name, value))
}

/// A GitHub delivery to `/webhook`, with a fresh id.
pub fn github(secret: &str, event: &str, body: impl Into<Vec<u8>>) -> Request {
    sign(Request::post("/webhook", body), "github", secret, &fresh_id(), 0)
        .with("X-GitHub-Event", event)
}

/// One Standard Webhooks `v1` entry.
pub fn standard_signature(secret: &str, id: &str, time: &str, body: &[u8]) -> String {
    let key = BASE64_STANDARD.decode(secret.trim_start_matches("whsec_")).expect("a base64 secret");
    format!("v1,{}", BASE64_STANDARD.encode(mac(&key, &[format!("{id}.{time}.").as_bytes(), body])))
}

/// HMAC-SHA256.
pub fn mac(key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    parts.iter().for_each(|part| context.update(part));
    context.sign()
}

/// SHA-256, in hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes.as_ref()))
}

/// A UUID.
pub fn fresh_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Unix seconds.
pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64)
}
