//! Lifecycle events, and who hears of them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::Config;
use crate::ledger::{ENDPOINT, Record};

/// Events that may wait for the configured command before newer ones are dropped.
const QUEUE: usize = 10_000;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Something that has been committed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// When.
    pub time: Timestamp,
    /// What.
    pub kind: EventKind,
    /// The message's id in the ledger.
    pub id: i64,
    /// The message's source.
    pub source: String,
    /// The message's event id.
    pub event_id: String,
    /// The message's type.
    pub event_type: Option<String>,
    /// The message's tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The handler that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handler: Option<String>,
    /// The endpoint that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The steps in a message's life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// An inbound message entered the ledger.
    Received,
    /// A handler succeeded.
    Processed,
    /// A handler's last try failed.
    Failed,
    /// An emitted message entered the ledger.
    Emitted,
    /// An endpoint answered 2xx.
    Delivered,
    /// A delivery to an endpoint gave up.
    DeliveryFailed,
    /// An endpoint answered 410.
    EndpointDisabled,
}

/// Hears of the events that this worker commits. It must not block.
pub trait Listener: Send + Sync {
    /// Called after the commit.
    fn hear(&self, event: &Event);
}

impl<F: Fn(&Event) + Send + Sync> Listener for F {
    fn hear(&self, event: &Event) {
        self(event);
    }
}

impl Event {
    pub(crate) fn new(kind: EventKind, message: &Record, time: Timestamp) -> Self {
        let Record { id, source, event_id, event_type, tenant, .. } = message.clone();
        Self {
            time,
            kind,
            id,
            source,
            event_id,
            event_type,
            tenant,
            handler: None,
            endpoint: None,
            error: None,
        }
    }

    pub(crate) fn about(self, target: &str, error: Option<String>) -> Self {
        match target.strip_prefix(ENDPOINT) {
            Some(id) => Self { endpoint: Some(id.into()), error, ..self },
            None => Self { handler: Some(target.into()), error, ..self },
        }
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers always serialise")
    }
}

/// A listener for `[lifecycle]`, and the work of running its command. That ends once the listener
/// has been dropped and the queue is empty. A slow command delays nothing else.
pub(crate) fn command(config: Arc<Config>) -> (impl Listener, impl Future<Output = ()>) {
    let (queue, mut waiting) = mpsc::channel::<String>(QUEUE);
    let hook = config.lifecycle.clone();
    let listener = move |event: &Event| {
        let wanted = hook.as_ref().is_some_and(|hook| {
            hook.events.as_ref().is_none_or(|kinds| kinds.contains(&event.kind))
        });
        if wanted && queue.try_send(event.to_json() + "\n").is_err() {
            tracing::warn!(
                id = event.id,
                "the lifecycle command is too far behind to be told of this"
            );
        }
    };
    let work = async move {
        while let Some((hook, event)) = config.lifecycle.as_ref().zip(waiting.recv().await) {
            let ran = crate::send::command::run(
                &config,
                &hook.command,
                &[],
                event.as_bytes(),
                COMMAND_TIMEOUT,
            )
            .await;
            if let Some(error) = ran.error {
                tracing::warn!(error, output = ran.output, "the lifecycle command failed");
            }
        }
    };
    (listener, work)
}
