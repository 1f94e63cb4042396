//! The worker's Prometheus metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use switchboard_ledger::{Attempt, Event, EventKind, OUTBOX};

/// Counters and timings, for [`Worker::metrics`](crate::Worker::metrics). Every endpoint counts as
/// the handler `outbox`, so that customers cannot grow the labels.
#[derive(Clone)]
pub struct Metrics {
    attempts: Family<[(&'static str, String); 2], Counter>,
    attempt_time: Histogram,
    failures: Family<[(&'static str, String); 1], Counter>,
    lifecycle_dropped: Counter,
}

impl Metrics {
    /// Adds the worker's metrics to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let attempt_time = Histogram::new(exponential_buckets(0.001, 4.0, 11));
        let metrics = Self {
            attempts: Family::default(),
            attempt_time,
            failures: Family::default(),
            lifecycle_dropped: Counter::default(),
        };
        registry.register(
            "switchboard_attempts",
            "Attempts by handler and result",
            metrics.attempts.clone(),
        );
        registry.register(
            "switchboard_attempt_seconds",
            "How long attempts take",
            metrics.attempt_time.clone(),
        );
        registry.register(
            "switchboard_failures",
            "Deliveries that gave up, by handler",
            metrics.failures.clone(),
        );
        registry.register(
            "switchboard_lifecycle_dropped",
            "Events that the lifecycle command was too far behind to be told of",
            metrics.lifecycle_dropped.clone(),
        );
        metrics
    }

    pub(crate) fn dropped_lifecycle_events(&self, count: usize) {
        self.lifecycle_dropped.inc_by(count as u64);
    }

    pub(crate) fn attempted(&self, handler: Option<&str>, attempt: &Attempt) {
        let result = if attempt.error.is_none() { "ok" } else { "error" };
        self.attempts
            .get_or_create(&[
                ("handler", handler.unwrap_or(OUTBOX).into()),
                ("result", result.into()),
            ])
            .inc();
        self.attempt_time.observe(attempt.duration_ms as f64 / 1000.0);
    }

    pub(crate) fn committed(&self, event: &Event) {
        if matches!(event.kind, EventKind::Failed | EventKind::DeliveryFailed) {
            self.failures
                .get_or_create(&[("handler", event.handler.as_deref().unwrap_or(OUTBOX).into())])
                .inc();
        }
    }
}
