//! Switchboard's worker: it takes messages into the ledger, runs handlers and sends webhooks.
//!
//! A **message** has a **delivery** for each target, and a delivery keeps every **attempt**.
//! Inbound messages go to handlers and emitted ones to endpoints, through one dispatcher.
//!
//! Start at [`Worker`]. `examples/stripe.rs` has a [`Handler`], and `examples/emit.rs` emits.
#![forbid(unsafe_code)]

mod attempt;
mod body;
pub mod config;
mod context;
mod dispatch;
mod erasing;
mod error;
mod feeds;
mod fingerprints;
pub mod github;
mod handler;
pub mod health;
mod housekeeping;
mod intake;
mod keys;
mod lifecycle;
pub mod lint;
mod lost_jobs;
mod metrics;
mod mirror;
mod mirror_status;
pub mod outbox;
mod plan;
mod rate;
mod refusals;
mod reload;
mod rule;
pub mod send;
mod session;
mod shortage;
mod sources;
mod sql_inbox;
mod state_dir;
mod system;
mod worker;

pub use async_trait::async_trait;
pub use jiff::Timestamp;
pub use sqlx;
pub use switchboard_jq as jq;
pub use switchboard_ledger as ledger;
pub use switchboard_ledger::{Database, Event, EventKind, Ledger};

pub use crate::attempt::sink::UrlTarget;
pub use crate::body::{BASE64_MARK, RequestParts, payload, payload_is_base64, payload_text};
pub use crate::config::{Config, HandlerConfig, LifecycleConfig, OutboxConfig, SinkConfig};
pub use crate::context::Clock;
pub use crate::erasing::{ErasedFiles, LostSources, StateDirErasure, erase_refused, send_waiting};
pub use crate::error::{BoxError, Error, Result};
pub use crate::feeds::{
    IngestFormat, IngestReader, Ingested, SavedPayloads, ingest, ingest_by, local_scheme,
    require_source,
};
pub use crate::handler::{Handler, Message};
pub use crate::keys::confirm_subscription;
pub use crate::lifecycle::Listener;
pub use crate::lost_jobs::forget_lost_jobs;
pub use crate::metrics::Metrics;
pub use crate::plan::Plan;
pub use crate::rate::Rate;
pub use crate::refusals::{RecoveredRefusals, has_stale_copy, recover, store_all_kept, store_kept};
pub use crate::reload::Reloader;
pub use crate::rule::{
    Candidate, Choice, Content, Effort, HIDDEN_SECRET, HandlerKind, ProgramFailure, Refusal, Rule,
    Shaped, whole_message,
};
pub use crate::sources::{Route, RouteFiles};
pub use crate::state_dir::{Backlog, REJECTED, StateDir};
pub use crate::system::random_bytes;
pub use crate::worker::Worker;
