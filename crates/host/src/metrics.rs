//! The receiver's Prometheus metrics.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde::Deserialize;
use switchboard_api::Outcome;
use switchboard_api::inbox::SourceName;

/// The component names only sources that exist. This bounds the labels even if it is taken over.
const MAX_SOURCES: usize = 2000;

/// Counters and timings, for [`Options::metrics`](crate::Options::metrics).
#[derive(Clone)]
pub struct Metrics {
    answers: Family<[(&'static str, String); 2], Counter>,
    answer_time: Histogram,
    sync_time: Histogram,
    sources: Arc<Mutex<HashSet<String>>>,
}

impl Metrics {
    /// Adds the receiver's metrics to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        let metrics = Self {
            answers: Family::default(),
            answer_time: seconds(),
            sync_time: seconds(),
            sources: Arc::default(),
        };
        registry.register(
            "switchboard_answers",
            "Answers by source and outcome",
            metrics.answers.clone(),
        );
        registry.register(
            "switchboard_answer_seconds",
            "From a request's headers to its answer",
            metrics.answer_time.clone(),
        );
        registry.register("switchboard_sync_seconds", "One shared sync", metrics.sync_time.clone());
        metrics
    }

    /// The status hides what became of a delivery, so the outcome comes from the guest's log line.
    pub(crate) fn answered(&self, status: StatusCode, log: &[u8], took: Duration) {
        #[derive(Deserialize)]
        struct Line {
            outcome: Outcome,
            #[serde(default)]
            source: String,
        }

        let Line { outcome, source } = match serde_json::from_slice(log) {
            Ok(line) => line,
            Err(_) if status.is_server_error() => {
                Line { outcome: Outcome::Failed, source: String::new() }
            }
            Err(_) if status.is_client_error() => {
                Line { outcome: Outcome::Rejected, source: String::new() }
            }
            Err(_) => return,
        };
        let labels =
            [("source", self.bounded(source)), ("outcome", format!("{outcome:?}").to_lowercase())];
        self.answers.get_or_create(&labels).inc();
        self.answer_time.observe(took.as_secs_f64());
    }

    pub(crate) fn synced(&self, took: Duration) {
        self.sync_time.observe(took.as_secs_f64());
    }

    fn bounded(&self, source: String) -> String {
        let Ok(mut known) = self.sources.lock() else { return String::new() };
        let admitted = known.contains(&source)
            || (known.len() < MAX_SOURCES
                && SourceName::is_well_formed(&source)
                && known.insert(source.clone()));
        if admitted { source } else { String::new() }
    }
}
