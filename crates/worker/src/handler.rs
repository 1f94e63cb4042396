//! Handlers written in Rust.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::value::RawValue;
use switchboard_api::inbox::Envelope;

use crate::BoxError;
use crate::ledger::Record;

/// Code that acts on messages. Declare it with `rust = true` in `switchboard.toml`, and register it
/// with [`Worker::handler`](crate::Worker::handler).
///
/// A message can arrive more than once, so doing it twice must do no harm. An error, a panic or a
/// timeout counts as a failed try.
#[async_trait]
pub trait Handler: Send + Sync {
    /// Handles one message.
    async fn handle(&self, message: Message<'_>) -> Result<(), BoxError>;
}

/// What a handler is given.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Its id, source, type and the rest.
    pub record: &'a Record,
    /// Which try this is, from 1.
    pub attempt: usize,
    /// The message file or job file.
    pub json: &'a str,
}

impl<'a> Message<'a> {
    /// The provider's payload, or for previews the job.
    pub fn payload<T: Deserialize<'a>>(&self) -> serde_json::Result<T> {
        serde_json::from_str(payload(self.json)?.get())
    }
}

pub(crate) fn payload(json: &str) -> serde_json::Result<&RawValue> {
    Envelope::raw_payload(json)?.map_or_else(|| serde_json::from_str(json), Ok)
}
