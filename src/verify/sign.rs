//! Signing, with the same data that verifies: for samples, URL handlers and the outbox.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Error;
use super::key::Key;
use super::scheme::{Algorithm, Encoding, Part, Place, Scheme};
use crate::config::ConfigError;
use crate::http::Headers;

impl Scheme {
    /// Adds the time and one signature for each secret to `headers`, which must already hold
    /// whatever else is signed. A header with room for one signature gets the first secret's.
    pub fn sign(
        &self,
        secrets: &[impl AsRef<str>],
        headers: &mut Headers,
        body: &[u8],
        now: Timestamp,
    ) -> Result<(), Error> {
        let cannot = |why| ConfigError::new("signing", why);
        let name = self.signature_header.first().filter(|_| self.verifier.is_none());
        let name =
            name.ok_or_else(|| cannot("only the provider can sign for a custom verifier"))?;
        let mut entries = Vec::new();
        match self.timestamp.first() {
            Some(Place::Header(header)) => headers.set(header, self.ticks(now).to_string()),
            Some(Place::Entry(prefix)) => entries.push(format!("{prefix}{}", self.ticks(now))),
            _ => {}
        }
        headers.set(name, entries.concat());

        let body = self.signed_body(headers, body);
        let text = self.signed_text(headers, &body)?;
        let parts: Vec<&[u8]> = text.iter().map(AsRef::as_ref).collect();
        let encoding =
            if self.algorithm == Algorithm::Token { Encoding::Text } else { self.encoding };
        let signatures = self.keys(secrets)?.into_iter().filter_map(|key| match key {
            Key::Shared(key) => {
                Some(format!("{}{}", self.prefix, encoding.encode(&self.mac(&key, &parts))))
            }
            Key::Public(_) => None,
        });
        let before = entries.len();
        entries.extend(signatures.take(if self.separator.is_empty() { 1 } else { usize::MAX }));
        if entries.len() == before {
            return Err(
                cannot("a public key cannot sign; only the provider has the private one").into()
            );
        }
        headers.set(name, entries.join(&self.separator));
        Ok(())
    }

    /// An unsigned delivery with this id and type wherever the scheme looks for them.
    pub fn sample(&self, id: &str, event_type: Option<&str>, now: Timestamp) -> (Headers, Vec<u8>) {
        let mut headers = Headers::from_iter([("Content-Type", "application/json")]);
        let mut body = json!({ "sample": id });
        let wanted = self.events.iter().flatten().next().map(String::as_str);
        let values = [
            (&self.id, json!(id)),
            (&self.event_type, json!(event_type.or(wanted).unwrap_or("switchboard.sample"))),
            (&self.occurred_at, json!(now)),
            (&self.timestamp, json!(self.ticks(now))),
        ];
        for (places, value) in values {
            match (places.first(), value) {
                (Some(Place::Header(name)), Value::String(text)) => headers.set(name, text),
                (Some(Place::Pointer(pointer)), value) => put(&mut body, pointer, value),
                _ => {}
            }
        }
        for part in &self.signed {
            if let Part::Header(name) = part
                && headers.get(name).is_none()
            {
                headers.set(name, "sample");
            }
        }
        (headers, body.to_string().into())
    }

    fn ticks(&self, now: Timestamp) -> i64 {
        now.as_second() * self.ticks_per_second
    }
}

fn put(mut at: &mut Value, pointer: &str, value: Value) {
    for key in pointer.split('/').skip(1) {
        if !at.is_object() {
            *at = json!({});
        }
        at = &mut at[key.replace("~1", "/").replace("~0", "~")];
    }
    *at = value;
}
