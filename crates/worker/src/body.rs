//! A message's body in the ledger: a message file, a job, or the webhook that endpoints are sent.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use switchboard_api::inbox::Envelope;
use switchboard_api::previews;
use switchboard_api::store::format_time;
use switchboard_ledger::{OUTBOX, Record};

/// The body of an emitted event. `payload` must be JSON.
pub fn render(event_type: &str, emitted_at: Timestamp, payload: &str) -> String {
    let (event_type, time) = (serde_json::Value::from(event_type), format_time(emitted_at));
    format!(r#"{{"type":{event_type},"timestamp":"{time}","data":{}}}"#, payload.trim_ascii())
}

/// The content of a message: the job, the provider's JSON or the emitted data. Bytes are a base64
/// string. It is `None` only for an emitted event that was not JSON.
pub fn payload<'a>(record: &Record, body: &'a str) -> Option<&'a RawValue> {
    #[derive(Deserialize)]
    struct Emitted<'a> {
        #[serde(borrow)]
        data: &'a RawValue,
    }

    match record.source.as_str() {
        OUTBOX => serde_json::from_str(body).ok().map(|Emitted { data }| data),
        previews::SOURCE => serde_json::from_str(body).ok(),
        _ => Envelope::raw_payload(body).ok().flatten(),
    }
}
