//! The message file, schema 1. `docs/sources.md` describes each field.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::SourceName;
use crate::json;
use crate::store::{DocumentId, Key, format_time};
use crate::verify::{Event, Payload, tag};

/// A message less its payload. The fields that identify it come first, for the marker's sake.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the file format's, which is documented once")]
pub struct Envelope {
    pub schema: u32,
    pub receipt_id: Uuid,
    pub message_id: DocumentId,
    pub source: SourceName,
    pub event_id: String,
    pub event_type: Option<String>,
    pub subject: Option<String>,
    pub occurred_at: Option<Timestamp>,
    pub received_at: String,
    pub content_type: Option<String>,
}

impl Envelope {
    /// Describes an event that arrived at `now`.
    pub fn new(
        source: &SourceName,
        event: &Event<'_>,
        content_type: Option<&str>,
        receipt: Uuid,
        now: Timestamp,
    ) -> Self {
        let event_id = tag(&event.id).unwrap_or_default();
        let message_id = Key::for_event(source, &event_id).document_id(now);
        Self {
            schema: 1,
            receipt_id: receipt,
            received_at: format_time(message_id.time()),
            message_id,
            source: source.clone(),
            event_id,
            event_type: event.event_type.as_deref().and_then(tag),
            subject: event.subject.as_deref().and_then(tag),
            occurred_at: event.occurred_at,
            content_type: content_type.and_then(tag),
        }
    }

    /// Reads a message file without trusting it: every rule that made it is applied again.
    pub fn parse(text: &str) -> Result<(Self, Payload<'_>), String> {
        #[derive(Deserialize)]
        struct Document<'a> {
            schema: u32,
            receipt_id: Uuid,
            message_id: DocumentId,
            source: SourceName,
            event_id: String,
            event_type: Option<String>,
            subject: Option<String>,
            occurred_at: Option<Timestamp>,
            content_type: Option<String>,
            #[serde(borrow, default, deserialize_with = "even_null")]
            payload: Option<&'a RawValue>,
            #[serde(borrow)]
            payload_base64: Option<Cow<'a, str>>,
        }

        let read: Document<'_> = match serde_json::from_str(text) {
            Ok(read @ Document { schema: 1, .. }) => read,
            other => {
                return Err(check_schema(text)
                    .err()
                    .or(other.err().map(|e| e.to_string()))
                    .unwrap_or_default());
            }
        };
        let payload = match (read.payload, read.payload_base64) {
            (Some(raw), None) => Payload::Json(raw.get().into()),
            (None, Some(text)) => Payload::Bytes(
                BASE64_STANDARD.decode(&*text).or(Err("payload_base64 is not base64"))?.into(),
            ),
            _ => return Err("it needs exactly one of payload and payload_base64".into()),
        };
        let Document { event_id: id, event_type, subject, occurred_at, .. } = read;
        let event = Event { id, event_type, subject, occurred_at, payload };
        let (content_type, time) = (read.content_type.as_deref(), read.message_id.time());
        let envelope = Self::new(&read.source, &event, content_type, read.receipt_id, time);
        match envelope.message_id == read.message_id && !envelope.event_id.is_empty() {
            true => Ok((envelope, event.payload)),
            false => Err("its message_id does not follow from its source and event_id".into()),
        }
    }

    /// A message file's `payload` or `payload_base64`, as it is written there.
    pub fn raw_payload(text: &str) -> serde_json::Result<Option<&RawValue>> {
        #[derive(Deserialize)]
        struct Document<'a> {
            #[serde(borrow, default, alias = "payload_base64", deserialize_with = "even_null")]
            payload: Option<&'a RawValue>,
        }

        serde_json::from_str(text).map(|Document { payload }| payload)
    }

    /// What makes two messages the same one.
    pub fn key(&self) -> Key {
        Key::for_event(&self.source, &self.event_id)
    }

    /// Hands `write` the message file in parts, so that a large payload is not copied.
    pub fn render<T>(&self, payload: &Payload<'_>, write: impl FnOnce(&[&str]) -> T) -> T {
        let (open, payload, close) = match payload {
            Payload::Json(text) => (r#","payload":"#, Cow::from(text.trim_ascii()), "}\n"),
            Payload::Bytes(bytes) => {
                (r#","payload_base64":""#, BASE64_STANDARD.encode(bytes).into(), "\"}\n")
            }
        };
        let mut head = json::to_string(self);
        head.pop();
        head.push_str(open);
        write(&[&head, &payload, close])
    }
}

/// The largest file that bodies of up to `max_body_bytes` can give. Escaping a form's fields can
/// double them.
pub fn max_document_bytes(max_body_bytes: usize) -> usize {
    2 * max_body_bytes + (1 << 20)
}

/// Says that a document's schema is unknown, before anything can complain of its fields.
pub(crate) fn check_schema(text: &str) -> Result<(), String> {
    match json::pick(text, &["/schema"])?[0].raw() {
        Some("1") => Ok(()),
        other => Err(format!("unknown schema {:.20}", other.unwrap_or("null"))),
    }
}

/// Tells a payload of `null` from no payload.
fn even_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}
