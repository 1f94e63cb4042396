//! What the server counts. No label holds a stranger's text.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

/// The server's counters.
#[derive(Default)]
pub struct Metrics {
    requests: Family<Answered, Counter>,
    events: Counter,
    commits: Counter,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    part: &'static str,
    status: u16,
}

impl Metrics {
    /// Adds the counters to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("switchboard_admin");
        registry.register("requests", "Answers of the API and the console", self.requests.clone());
        registry.register("events", "Events emitted in shared commits", self.events.clone());
        registry.register("commits", "Commits that those events shared", self.commits.clone());
    }

    pub(crate) fn answered(&self, part: &'static str, status: u16) {
        self.requests.get_or_create(&Answered { part, status }).inc();
    }

    pub(crate) fn commit_counter(&self) -> impl Fn(usize) + use<> {
        let (events, commits) = (self.events.clone(), self.commits.clone());
        move |count| {
            events.inc_by(count as u64);
            commits.inc();
        }
    }
}
