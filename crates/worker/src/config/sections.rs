//! The tables of the file that are used as they are written.

use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use switchboard_ledger::EventKind;

use super::values::{command, count, lease, optional_positive, positive, waits};
use crate::rate::Rate;
use crate::send::{Guard, Proxy, parse_url};

/// `[outbox]`. `docs/outbox.md` describes each key.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the file's keys, which are documented once")]
pub struct OutboxConfig {
    #[serde(deserialize_with = "positive")]
    pub timeout: Duration,
    #[serde(deserialize_with = "lease")]
    pub lease: Duration,
    #[serde(deserialize_with = "positive")]
    pub idempotency_window: Duration,
    #[serde(deserialize_with = "count")]
    pub concurrency: usize,
    pub allowed_hosts: Guard,
    pub proxy: Option<Proxy>,
    #[serde(deserialize_with = "waits")]
    pub retry_schedule: Vec<Duration>,
    #[serde(deserialize_with = "optional_positive")]
    pub disable_after: Option<Duration>,
}

impl Default for OutboxConfig {
    fn default() -> Self {
        let early = [Duration::from_secs(5), Duration::from_mins(5), Duration::from_mins(30)];
        let late = [2, 5, 10, 14, 20, 24].map(Duration::from_hours);
        Self {
            timeout: Duration::from_secs(15),
            lease: Duration::from_secs(30),
            idempotency_window: Duration::from_hours(24),
            concurrency: 8,
            allowed_hosts: Guard::default(),
            proxy: None,
            retry_schedule: early.into_iter().chain(late).collect(),
            disable_after: None,
        }
    }
}

/// `[portal]`. `docs/portal.md` describes each key.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PortalConfig {
    /// Where links point, with no slash at its end.
    #[serde(deserialize_with = "base_url")]
    pub url: String,
    /// A customer cannot add an endpoint to a tenant that has this many.
    #[serde(deserialize_with = "count")]
    pub max_endpoints: usize,
    /// How many tests one tenant's customers may send.
    pub tests: Rate,
    /// How many API calls one tenant's sessions may make.
    pub requests: Rate,
}

impl PortalConfig {
    /// Where `switchboard portal` listens by default.
    pub const DEFAULT_ADDR: &str = "127.0.0.1:8082";
}

impl Default for PortalConfig {
    fn default() -> Self {
        Self {
            url: format!("http://{}", Self::DEFAULT_ADDR),
            max_endpoints: 20,
            tests: Rate::per_minute(10),
            requests: Rate::per_minute(1200),
        }
    }
}

/// A URL to which a path can be added.
fn base_url<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    let url = parse_url(&String::deserialize(value)?)
        .map_err(|why| D::Error::custom(format!("this URL {why}")))?;
    match url.query().or(url.fragment()).is_none() && !url.authority().contains('@') {
        true => Ok(url.as_str().trim_end_matches('/').into()),
        false => Err(D::Error::custom("this URL must have no user, query or fragment")),
    }
}

/// `[lifecycle]`: a command that is told of events.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LifecycleConfig {
    /// The program and its arguments.
    #[serde(deserialize_with = "command")]
    pub command: Vec<String>,
    /// The kinds that it wants; all if `None`.
    pub events: Option<Vec<EventKind>>,
}
