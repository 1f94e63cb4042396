//! Counts over time. Each is of the messages received in some period that are now in some state,
//! so a filter with that `since`, `until` and `state` lists exactly them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use switchboard_ledger::{OUTBOX, State};
use utoipa::ToSchema;

use crate::Operations;
use crate::error::{Error, Result};
use crate::scope::Scope;

/// How far back counts go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    /// In 60 steps of a minute.
    Hour,
    /// In 48 steps of half an hour.
    #[default]
    Day,
    /// In 56 steps of three hours.
    Week,
}

/// Counts over one period.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Stats {
    /// Which period.
    pub period: Period,
    /// When its first step began.
    pub since: Timestamp,
    /// The whole period's.
    pub total: Tally,
    /// Oldest first, with none left out. The last is not over yet.
    pub steps: Vec<Step>,
    /// Each source that sent anything, by name.
    pub sources: Vec<SourceTally>,
}

/// How many messages were received, and how many of those are now in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Tally {
    /// In any state.
    pub received: usize,
    /// Waiting, running or due for a retry.
    pub pending: usize,
    /// Succeeded.
    pub processed: usize,
    /// Given up.
    pub failed: usize,
    /// Replaced by a newer job.
    pub superseded: usize,
    /// Wanted by no handler.
    pub unhandled: usize,
    /// Turned away for their subjects or payloads.
    pub filtered: usize,
    /// Given up on by someone.
    pub cancelled: usize,
}

/// One step of a period.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Step {
    /// When it begins.
    pub since: Timestamp,
    /// When the next does.
    pub until: Timestamp,
    /// Its counts.
    #[serde(flatten)]
    pub tally: Tally,
}

/// One source's share of a period.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct SourceTally {
    /// A source's name, `previews` or `outbox`.
    pub source: String,
    /// Its counts.
    #[serde(flatten)]
    pub tally: Tally,
}

impl Tally {
    pub(crate) fn add(&mut self, state: State, count: usize) {
        self.received += count;
        *match state {
            State::Pending => &mut self.pending,
            State::Processed => &mut self.processed,
            State::Failed => &mut self.failed,
            State::Superseded => &mut self.superseded,
            State::Unhandled => &mut self.unhandled,
            State::Filtered => &mut self.filtered,
            State::Cancelled => &mut self.cancelled,
        } += count;
    }
}

impl Operations {
    /// Counts over the last hour, day or week. They are not kept by tenant.
    pub async fn stats(&self, scope: &Scope, period: Period) -> Result<Stats> {
        if scope.tenant_name().is_some() {
            return Err(Error::not_found("count over time for one tenant"));
        }
        let (step, count) = match period {
            Period::Hour => (Duration::from_mins(1), 60),
            Period::Day => (Duration::from_mins(30), 48),
            Period::Week => (Duration::from_hours(3), 56),
        };
        let steps_so_far = Timestamp::now().as_second().unsigned_abs() / step.as_secs() + 1;
        let since = Timestamp::UNIX_EPOCH + Duration::from_secs(steps_so_far * step.as_secs())
            - step * count;
        let empty_step = |number| {
            let since = since + step * number;
            Step { since, until: since + step, tally: Tally::default() }
        };
        let mut steps: Vec<_> = (0..count).map(empty_step).collect();
        let (mut total, mut sources) = (Tally::default(), BTreeMap::<_, Tally>::new());
        for activity in self.ledger.activity(since, step).await? {
            if !scope.sees_inbound() && activity.source != OUTBOX {
                continue;
            }
            total.add(activity.state, activity.count);
            sources.entry(activity.source).or_default().add(activity.state, activity.count);
            if let Ok(position) = steps.binary_search_by_key(&activity.start, |step| step.since) {
                steps[position].tally.add(activity.state, activity.count);
            }
        }
        let sources = sources.into_iter().map(|(source, tally)| SourceTally { source, tally });
        Ok(Stats { period, since, total, steps, sources: sources.collect() })
    }
}
