//! Handlers written in Rust.

use async_trait::async_trait;
use serde::Deserialize;
use switchboard_ledger::Record;

use crate::body::payload;
use crate::error::BoxError;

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
        serde_json::from_str(payload(self.record, self.json).map_or(self.json, |raw| raw.get()))
    }
}
