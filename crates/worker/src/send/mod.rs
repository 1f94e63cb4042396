//! The ways out: a command, or a signed HTTP request.

mod client;
pub(crate) mod command;
mod guard;

use std::time::Duration;

pub(crate) use client::check_secrets;
pub use client::{Client, Post, parse_url};
pub use guard::{Guard, GuardError, Resolver, SystemResolver};

/// How one try went.
#[derive(Debug, Clone, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Reply {
    /// An HTTP status, or an exit code.
    pub status: Option<u16>,
    /// `None` if it succeeded.
    pub error: Option<String>,
    /// The start of an answer, or the end of a command's output.
    pub output: String,
    /// What `Retry-After` asked for.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Reply {
    pub(crate) fn failed(error: impl ToString) -> Self {
        let error = format!("{:.1000}", error.to_string());
        Self { error: Some(crate::storable(error.as_bytes())), ..Self::default() }
    }

    pub(crate) fn timed_out(limit: Duration) -> Self {
        Self::failed(format!("timed out after {limit:?}"))
    }
}
