//! Switchboard's trusted half: the ledger, handlers and the outbox.
//!
//! A **message** has a **delivery** for each target, and a delivery keeps every **attempt**.
//! Inbound messages go to handlers and emitted ones to endpoints, through one dispatcher.
//!
//! Start at [`Worker`]. `examples/stripe.rs` has a [`Handler`], and `examples/emit.rs` emits.
#![forbid(unsafe_code)]

mod config;
mod dispatch;
mod handler;
mod ingest;
mod intake;
pub mod ledger;
mod lifecycle;
mod metrics;
pub mod outbox;
pub mod send;
mod state_dir;
mod worker;

pub use async_trait::async_trait;
pub use jiff::Timestamp;
pub use sqlx;
use switchboard_api::config::ConfigError;

pub use crate::config::{Action, Config, Database, HandlerConfig, LifecycleConfig, OutboxConfig};
pub use crate::handler::{Handler, Message};
pub use crate::ingest::{Ingested, ingest};
pub use crate::ledger::Ledger;
pub use crate::lifecycle::{Event, EventKind, Listener};
pub use crate::metrics::Metrics;
pub use crate::state_dir::{Backlog, REJECTED, StateDir};
pub use crate::worker::{Clock, Worker};

/// An error from code that is not ours: a handler, or an application's endpoint storage.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What can go wrong outside an attempt. A failed attempt is not an error: it is recorded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A mistake in a file, a variable or a line of input.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The caller asked for something that cannot be done.
    #[error("{0}")]
    Refused(String),
    /// The database failed, or raised an error.
    #[error("database: {}", .0.as_database_error().map_or(.0.to_string(), |error| error.message().into()))]
    Database(sqlx::Error),
    /// A file could not be used.
    #[error("{0}: {1}")]
    File(String, std::io::Error),
    /// The endpoints' storage failed.
    #[error("endpoints: {0}")]
    Endpoints(BoxError),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

/// This crate's results.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Bytes from the operating system, for keys and secrets.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has random bytes");
    bytes
}

/// Someone else's bytes as text that both databases can hold.
fn storable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}")
}
