//! What a hook's list of attempts says was missed.
//!
//! Each attempt is a row, newest first, and a failed row stays. So a delivery is missing only if
//! none of the rows with its guid succeeded.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::Deserialize;
use switchboard_ledger::{MissedDelivery, storable};

/// One row of the list.
#[derive(Deserialize)]
pub(super) struct Attempt {
    id: u64,
    guid: String,
    delivered_at: Timestamp,
    #[serde(default)]
    redelivery: bool,
    status: Option<String>,
    status_code: Option<u16>,
    event: Option<String>,
}

impl Attempt {
    fn succeeded(&self) -> bool {
        self.status.as_deref() == Some("OK") || matches!(self.status_code, Some(200..300))
    }

    /// Whether it failed for want of a receiver: with no answer, or with a proxy's.
    fn was_unreachable(&self) -> bool {
        matches!(self.status_code, None | Some(0 | 502..=504))
    }
}

/// The rows of one hook, as far back as they have been read.
pub(super) struct History {
    hook: String,
    /// A failure before this is of no interest.
    since: Timestamp,
    /// What the ledger has as missed, by guid.
    known: HashMap<String, MissedDelivery>,
    succeeded: HashSet<String>,
    /// By guid, with the newest row's status and the oldest row's time.
    failed: HashMap<String, MissedDelivery>,
    /// Failed redeliveries whose first attempt, which may have succeeded, has not been reached.
    unsettled: HashSet<String>,
    /// Those whose last attempt found no receiver, where a later delivery has found one.
    reachable_again: HashSet<String>,
    newest: Option<Timestamp>,
    is_past_since: bool,
}

/// How the ledger's picture of a hook changes.
pub(super) struct Findings {
    /// Everything that is still missing, oldest first.
    pub(super) missing: Vec<MissedDelivery>,
    /// Those of them that the ledger does not have so.
    pub(super) changed: Vec<MissedDelivery>,
    /// The guids of those that were missing, and have succeeded since.
    pub(super) arrived: Vec<String>,
    /// The time of the newest row.
    pub(super) newest: Option<Timestamp>,
}

impl History {
    pub(super) fn new(hook: &str, since: Timestamp, known: Vec<MissedDelivery>) -> Self {
        Self {
            hook: hook.into(),
            since,
            known: known.into_iter().map(|missed| (missed.guid.clone(), missed)).collect(),
            succeeded: HashSet::new(),
            failed: HashMap::new(),
            unsettled: HashSet::new(),
            reachable_again: HashSet::new(),
            newest: None,
            is_past_since: false,
        }
    }

    /// Takes the next older row.
    pub(super) fn add(&mut self, attempt: Attempt, now: Timestamp) {
        let text = |text: Option<&str>| storable(text.unwrap_or_default().as_bytes());
        let guid = text(Some(&attempt.guid));
        self.newest = self.newest.max(Some(attempt.delivered_at));
        self.is_past_since = attempt.delivered_at < self.since;
        self.unsettled.remove(&guid);
        if attempt.succeeded() {
            self.failed.remove(&guid);
            self.succeeded.insert(guid);
            return;
        }
        if self.succeeded.contains(&guid)
            || (self.is_past_since && !self.failed.contains_key(&guid))
        {
            return;
        }
        let is_its_last = !self.failed.contains_key(&guid);
        if is_its_last && attempt.was_unreachable() && !self.succeeded.is_empty() {
            self.reachable_again.insert(guid.clone());
        }
        if attempt.redelivery && !self.known.contains_key(&guid) {
            self.unsettled.insert(guid.clone());
        }
        let missed = self.failed.entry(guid.clone()).or_insert_with(|| MissedDelivery {
            guid,
            hook: self.hook.clone(),
            delivery_id: attempt.id,
            delivered_at: attempt.delivered_at,
            event: text(attempt.event.as_deref()),
            status: text(attempt.status.as_deref()),
            asks: 0,
            next_ask_at: now,
        });
        missed.delivered_at = attempt.delivered_at;
    }

    /// Whether older rows could still change the findings.
    pub(super) fn needs_more(&self) -> bool {
        !self.is_past_since || !self.unsettled.is_empty()
    }

    pub(super) fn findings(mut self, now: Timestamp) -> Findings {
        let (arrived, known): (Vec<_>, Vec<_>) =
            self.known.into_values().partition(|missed| self.succeeded.contains(&missed.guid));
        let (mut missing, mut changed) = (Vec::new(), Vec::new());
        for before in known {
            let mut missed = before.clone();
            if let Some(seen) = self.failed.remove(&missed.guid) {
                missed.status = seen.status;
            }
            // Once the receiver is back or mended, it need not sit out its wait.
            let is_hopeful = !arrived.is_empty() || self.reachable_again.contains(&missed.guid);
            if is_hopeful && missed.asks < MissedDelivery::MAX_ASKS {
                missed.next_ask_at = missed.next_ask_at.min(now);
            }
            if missed.status != before.status || missed.next_ask_at != before.next_ask_at {
                changed.push(missed.clone());
            }
            missing.push(missed);
        }
        changed.extend(self.failed.values().cloned());
        missing.extend(self.failed.into_values());
        missing.sort_by_key(|missed| (missed.delivered_at, missed.delivery_id));
        let arrived = arrived.into_iter().map(|missed| missed.guid).collect();
        Findings { missing, changed, arrived, newest: self.newest }
    }
}
