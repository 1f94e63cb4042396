//! Sends as each provider does that `signer` does not, with keys that are made for the occasion.
//! Written from the providers' descriptions, not from the presets.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};
use switchboard_api::Timestamp;

use super::inbox::{FORM, PATH};
use crate::signer::{self, OCCURRED_AT, fresh_id};
use crate::wire::Request;

/// What the provider was told to call, which is not where the host listens.
pub(super) const URL: &str = "https://hooks.example.com/webhooks/conformance";
/// [`OCCURRED_AT`] as a Unix time.
const SECONDS: i64 = 1_772_600_767;
/// What comes before an uncompressed P-256 point in a DER public key (RFC 5480).
const P256_PREFIX: &str = "3059301306072a8648ce3d020106082a8648ce3d030107034200";

/// One provider, with keys of its own.
pub(super) struct Sender {
    pub(super) preset: &'static str,
    key: String,
    ed25519: Ed25519KeyPair,
    p256: EcdsaKeyPair,
}

/// A request, and what must be read from it.
pub(super) struct Delivery {
    pub(super) request: Request,
    pub(super) event_type: &'static str,
    pub(super) subject: Option<&'static str>,
    /// Whether it says when the event happened.
    pub(super) is_dated: bool,
}

impl Sender {
    pub(super) fn new(preset: &'static str) -> Self {
        let (random, curve) = (SystemRandom::new(), &ECDSA_P256_SHA256_ASN1_SIGNING);
        let private = EcdsaKeyPair::generate_pkcs8(curve, &random).expect("a key");
        let key = fresh_id().replace('-', "");
        Self {
            preset,
            ed25519: Ed25519KeyPair::from_seed_unchecked(key.as_bytes()).expect("32 bytes"),
            p256: EcdsaKeyPair::from_pkcs8(curve, private.as_ref(), &random).expect("that key"),
            key,
        }
    }

    /// What the operator is shown, or chooses.
    pub(super) fn secret(&self) -> String {
        let key = &self.key;
        match self.preset {
            "discord" => hex::encode(self.ed25519.public_key()),
            "sendgrid" => {
                let prefix = hex::decode(P256_PREFIX).expect("hex");
                BASE64_STANDARD.encode([&prefix, self.p256.public_key().as_ref()].concat())
            }
            "basic-auth" => format!("mail:{key}:more"),
            "gitlab-signed" => format!("whsec_{key}"),
            "query-token" => format!("{key}+/="),
            "woocommerce" => format!("{key}&amp;"),
            _ => key.clone(),
        }
    }

    /// The event with this id, signed at `time`.
    pub(super) fn event(&self, id: &str, time: i64) -> Delivery {
        let (at, milliseconds) = (OCCURRED_AT, SECONDS * 1000);
        let no_zone = at.trim_end_matches('Z');
        let (body, event_type, subject, is_dated) = match self.preset {
            "adyen" => (self.adyen(id), "CAPTURE", Some("order:7"), true),
            "basic-auth" => {
                (json!({ "RecordType": "Open", "MessageID": "m", "Tag": id }), "Open", None, false)
            }
            "calendly" => {
                let payload = json!({ "event": "meeting", "uri": id });
                (
                    json!({ "event": "invitee.created", "created_at": at, "payload": payload }),
                    "invitee.created",
                    Some("meeting"),
                    true,
                )
            }
            "discord" => {
                let event = json!({ "type": "ENTITLEMENT_CREATE", "timestamp": no_zone, "data": { "id": id } });
                (json!({ "type": 1, "event": event }), "ENTITLEMENT_CREATE", None, true)
            }
            "gitlab-signed" => (json!({ "object_kind": "push" }), "push", None, false),
            "hubspot" => {
                let item = json!({
                    "eventId": 1, "subscriptionType": "deal.creation", "portalId": 3, "objectId": 7,
                    "occurredAt": milliseconds, "attemptNumber": time % 10, "sourceId": id,
                });
                (json!([item]), "deal.creation", Some("3/7"), true)
            }
            "intercom" => {
                let body = json!({
                    "id": id, "topic": "contact.deleted", "created_at": SECONDS,
                    "delivery_attempts": time % 10, "data": { "item": { "id": "7" } },
                });
                (body, "contact.deleted", Some("7"), true)
            }
            "jira" => {
                let body = json!({ "webhookEvent": "jira:issue_updated", "timestamp": milliseconds, "issue": { "key": "A-7" } });
                (body, "jira:issue_updated", Some("A-7"), true)
            }
            "lemon-squeezy" => {
                let data = json!({ "type": "orders", "id": "7", "attributes": { "note": id } });
                (
                    json!({ "meta": { "event_name": "order_refunded" }, "data": data }),
                    "order_refunded",
                    Some("orders/7"),
                    false,
                )
            }
            "mailgun" => {
                let mac = hex::encode(self.mac(&format!("{time}{id}")));
                let signature =
                    json!({ "timestamp": time.to_string(), "token": id, "signature": mac });
                let event =
                    json!({ "id": "same", "event": "opened", "timestamp": SECONDS as f64 + 0.25 });
                (json!({ "signature": signature, "event-data": event }), "opened", None, true)
            }
            "pagerduty" => {
                let event = json!({ "id": id, "event_type": "incident.resolved", "occurred_at": at, "data": { "id": "P7" } });
                (json!({ "event": event }), "incident.resolved", Some("P7"), true)
            }
            "query-token" => (json!({ "type": "done", "event_id": id }), "done", None, false),
            "quickbooks" => {
                let item = json!({ "id": id, "type": "qbo.bill.updated.v1", "time": at, "intuitaccountid": "3", "intuitentityid": "7" });
                (json!([item]), "qbo.bill.updated.v1", Some("3/7"), true)
            }
            "razorpay" => {
                (json!({ "event": "order.paid", "created_at": SECONDS }), "order.paid", None, true)
            }
            "sendgrid" => (
                json!([{ "sg_event_id": id, "event": "bounce", "timestamp": SECONDS }]),
                "bounce",
                None,
                true,
            ),
            "sentry" => (
                json!({ "action": "resolved", "data": { "issue": { "id": "7" } } }),
                "issue.resolved",
                Some("7"),
                false,
            ),
            "square" => {
                let body = json!({ "event_id": id, "type": "refund.created", "created_at": at, "data": { "id": "7" } });
                (body, "refund.created", Some("7"), true)
            }
            "telegram" => {
                let number = u64::from_str_radix(&signer::sha256(id)[..12], 16).expect("hex");
                (
                    json!({ "update_id": number, "edited_message": { "chat": { "id": -7 } } }),
                    "edited_message",
                    Some("-7"),
                    false,
                )
            }
            "twilio" => (Value::Null, "sent", Some("SM7"), false),
            "twitch" => (
                json!({ "event": { "broadcaster_user_id": "7" } }),
                "stream.online",
                Some("7"),
                false,
            ),
            "typeform" => {
                let response = json!({ "form_id": "f7", "submitted_at": at });
                (
                    json!({ "event_id": id, "event_type": "form_response", "form_response": response }),
                    "form_response",
                    Some("f7"),
                    true,
                )
            }
            "vercel" => (
                json!({ "id": id, "type": "deployment.error", "createdAt": milliseconds }),
                "deployment.error",
                None,
                true,
            ),
            "woocommerce" => {
                (json!({ "id": id }), "order.deleted", Some("https://shop.example/"), false)
            }
            "xero" => {
                let item = json!({ "resourceId": "7", "tenantId": id, "eventCategory": "CONTACT", "eventType": "CREATE", "eventDateUtc": no_zone });
                (json!({ "events": [item], "entropy": time }), "CONTACT.CREATE", Some("7"), true)
            }
            "zendesk" => {
                let body = json!({ "id": id, "type": "zen:event-type:user.deleted", "subject": "zen:user:7", "time": at, "zendesk_event_version": "2022-11-06" });
                (body, "zen:event-type:user.deleted", Some("zen:user:7"), true)
            }
            other => panic!("no sender for {other}"),
        };
        let request = match self.preset {
            "twilio" => self.twilio(id),
            "sendgrid" => self.sign(format!("{body}\r\n"), id, time),
            _ => self.sign(body.to_string(), id, time),
        };
        Delivery { request, event_type, subject, is_dated }
    }

    /// A request with this body and the provider's headers.
    pub(super) fn sign(&self, body: String, id: &str, time: i64) -> Request {
        let hex = |text: &str| hex::encode(self.mac(text));
        let base64 = |text: &str| BASE64_STANDARD.encode(self.mac(text));
        let date = format!("{:.9}", Timestamp::from_second(time).expect("a time"));
        let request = Request::post(PATH, body.clone());
        match self.preset {
            "adyen" | "mailgun" => request,
            "basic-auth" => request
                .with("Authorization", format!("basic {}", BASE64_STANDARD.encode(self.secret()))),
            "calendly" => request.with(
                "Calendly-Webhook-Signature",
                format!("t={time},v1={}", hex(&format!("{time}.{body}"))),
            ),
            "discord" => request
                .with(
                    "X-Signature-Ed25519",
                    hex::encode(self.ed25519.sign(format!("{time}{body}").as_bytes())),
                )
                .with("X-Signature-Timestamp", time),
            "gitlab-signed" => signer::sign(request, "standard-webhooks", &self.secret(), id, time),
            "hubspot" => Request { path: format!("{PATH}?at=a%3Ab%20c"), ..request }
                .with(
                    "X-HubSpot-Signature-v3",
                    base64(&format!("POST{URL}?at=a:b%20c{body}{time}000")),
                )
                .with("X-HubSpot-Request-Timestamp", time * 1000),
            "intercom" => request.with("X-Hub-Signature", format!("sha1={}", hex(&body))),
            "jira" => request
                .with("X-Hub-Signature", format!("sha256={}", hex(&body)))
                .with("X-Atlassian-Webhook-Identifier", id),
            "lemon-squeezy" => request.with("X-Signature", hex(&body)),
            "pagerduty" => request
                .with("X-PagerDuty-Signature", format!("v1={},v1={}", hex("old"), hex(&body))),
            "query-token" => {
                Request { path: format!("{PATH}?a=1&token={}", self.secret()), ..request }
            }
            "quickbooks" => request.with("intuit-signature", base64(&body)),
            "razorpay" => {
                request.with("X-Razorpay-Signature", hex(&body)).with("X-Razorpay-Event-Id", id)
            }
            "sendgrid" => {
                let signature =
                    self.p256.sign(&SystemRandom::new(), format!("{time}{body}").as_bytes());
                request
                    .with(
                        "X-Twilio-Email-Event-Webhook-Signature",
                        BASE64_STANDARD.encode(signature.expect("randomness")),
                    )
                    .with("X-Twilio-Email-Event-Webhook-Timestamp", time)
            }
            "sentry" => request
                .with("Sentry-Hook-Signature", hex(&body))
                .with("Sentry-Hook-Resource", "issue")
                .with("Request-ID", id),
            "square" => request
                .with("x-square-hmacsha256-signature", base64(&format!("{URL}{body}")))
                .with("X-Forwarded-Host", "elsewhere.example"),
            "telegram" => request.with("X-Telegram-Bot-Api-Secret-Token", &self.key),
            "twitch" => request
                .with(
                    "Twitch-Eventsub-Message-Signature",
                    format!("sha256={}", hex(&format!("{id}{date}{body}"))),
                )
                .with("Twitch-Eventsub-Message-Id", id)
                .with("Twitch-Eventsub-Message-Timestamp", date)
                .with("Twitch-Eventsub-Message-Type", "notification")
                .with("Twitch-Eventsub-Subscription-Type", "stream.online"),
            "typeform" => request.with("Typeform-Signature", format!("sha256={}", base64(&body))),
            "vercel" => request.with("x-vercel-signature", hex(&body)),
            "woocommerce" => request
                .with("X-WC-Webhook-Signature", base64(&body))
                .with("X-WC-Webhook-Topic", "order.deleted")
                .with("X-WC-Webhook-Source", "https://shop.example/")
                .with("X-WC-Webhook-Delivery-ID", "the-same-second"),
            "xero" => request.with("x-xero-signature", base64(&body)),
            "zendesk" => request
                .with("X-Zendesk-Webhook-Signature", base64(&format!("{date}{body}")))
                .with("X-Zendesk-Webhook-Signature-Timestamp", date)
                .with("X-Zendesk-Webhook-Invocation-Id", fresh_id()),
            other => panic!("no signer for {other}"),
        }
    }

    fn twilio(&self, id: &str) -> Request {
        let signed = format!("{URL}?z=1&a=%2FMessageSidSM7MessageStatussentTo+1 aTo+2");
        Request::post(
            &format!("{PATH}?z=1&a=%2F"),
            "To=%2B2&MessageStatus=sent&To=%2B1+a&MessageSid=SM7&To=%2B2",
        )
        .with("Content-Type", FORM)
        .with("X-Twilio-Signature", BASE64_STANDARD.encode(self.mac(&signed)))
        .with("I-Twilio-Idempotency-Token", id)
    }

    fn adyen(&self, id: &str) -> Value {
        let signature =
            BASE64_STANDARD.encode(self.mac(&format!("{id}::Acme:order:7:995:EUR:CAPTURE:true")));
        let item = json!({
            "pspReference": id, "merchantAccountCode": "Acme", "merchantReference": "order:7",
            "amount": { "value": 995, "currency": "EUR" }, "eventCode": "CAPTURE", "success": "true",
            "eventDate": "2026-03-04T06:06:07+01:00", "additionalData": { "hmacSignature": signature },
        });
        json!({ "live": "false", "notificationItems": [{ "NotificationRequestItem": item }] })
    }

    fn mac(&self, text: &str) -> hmac::Tag {
        let key = match self.preset {
            "adyen" => hex::decode(&self.key).expect("hex"),
            "woocommerce" => format!("{}&", self.key).into(),
            _ => self.key.clone().into(),
        };
        let algorithm = match self.preset {
            "intercom" | "twilio" | "vercel" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            _ => hmac::HMAC_SHA256,
        };
        hmac::sign(&hmac::Key::new(algorithm, &key), text.as_bytes())
    }
}
