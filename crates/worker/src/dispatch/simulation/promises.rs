//! What must hold, as seen from the targets' side.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use switchboard_ledger::{DeliveryState, Leased, MAX_LOST, Target};

use super::ledger::{Delivery, LEASE, Ledger};
use super::scenario::Conduct;

pub(super) const CONCURRENCY: usize = 8;
const ON_TIME: Duration = Duration::from_secs(1);
const AFTER_A_STALL: Duration = Duration::from_secs(2);

/// A promise that was broken.
#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the failure's message")]
pub(super) enum Broken {
    /// A target whose last attempt was quick was kept waiting.
    Late { target: Target, by: Duration, at: Timestamp },
    /// A message was begun before an earlier one of its subject had ended, or after a later one.
    OutOfOrder { lane: String, delivery: i64, other: i64 },
    /// A worker gave a target more at once than it may.
    Crowded { target: Target },
    /// A worker sent to an endpoint that had asked it for a pause.
    PauseIgnored { target: Target },
    /// A delivery whose success had been recorded was attempted again.
    Repeated { delivery: i64 },
    /// A delivery did not end as its target's conduct says that it should.
    WrongEnd { delivery: usize, conduct: Conduct, state: DeliveryState, lost: usize },
    /// Work was left when all should long have been over.
    NeverFinished,
}

/// What a run that kept its promises went through.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Summary {
    pub(super) attempts: usize,
    /// Those whose lateness was checked, and the most that any was late by.
    pub(super) watched: usize,
    pub(super) latest: Duration,
    pub(super) lost_attempts: usize,
    pub(super) evictions: usize,
    pub(super) pauses: usize,
    pub(super) stalls: usize,
    pub(super) poisoned: usize,
}

#[derive(Default)]
pub(super) struct Promises {
    pub(super) summary: Summary,
    /// When the ledger last came back, or will.
    pub(super) stall_ends: Option<Timestamp>,
    /// When a worker last died. Its work waits for a lease, and then runs alone.
    pub(super) crashed_at: Option<Timestamp>,
    /// By worker and target.
    running: BTreeMap<(usize, Target), usize>,
    paused_until: BTreeMap<(usize, Target), Timestamp>,
    /// For each lane, the latest delivery that has begun, and whether it is running.
    lanes: BTreeMap<String, (i64, bool)>,
    succeeded: BTreeSet<usize>,
}

impl Promises {
    pub(super) fn started(
        &mut self,
        worker: usize,
        leased: &Leased,
        stored: &Delivery,
        now: Timestamp,
    ) -> Result<(), Broken> {
        let target = leased.target.clone();
        self.summary.attempts += 1;
        if stored.state == DeliveryState::Processed {
            return Err(Broken::Repeated { delivery: leased.id });
        } else if self.paused_until.get(&(worker, target.clone())).is_some_and(|until| now < *until)
        {
            return Err(Broken::PauseIgnored { target });
        }
        let running = self.running.entry((worker, target.clone())).or_default();
        *running += 1;
        if *running > CONCURRENCY {
            return Err(Broken::Crowded { target });
        }
        if let Some(lane) = leased.lane.clone()
            && let Some((other, is_running)) = self.lanes.insert(lane.clone(), (leased.id, true))
            && (is_running || other > leased.id)
        {
            return Err(Broken::OutOfOrder { lane, delivery: leased.id, other });
        }
        self.check_lateness(target, stored, now)
    }

    fn check_lateness(
        &mut self,
        target: Target,
        stored: &Delivery,
        now: Timestamp,
    ) -> Result<(), Broken> {
        let is_watched = matches!(stored.planned.conduct, Conduct::Watched | Conduct::FailsOnce);
        let follows_a_crash =
            self.crashed_at.is_some_and(|crash| stored.due_at < crash + 2 * LEASE);
        if !is_watched || follows_a_crash {
            return Ok(());
        }
        let after_stall = self.stall_ends.map_or(Timestamp::MIN, |end| end + AFTER_A_STALL);
        if now > after_stall.max(stored.due_at + ON_TIME) {
            return Err(Broken::Late {
                target,
                by: now.duration_since(stored.due_at).unsigned_abs(),
                at: now,
            });
        }
        self.summary.watched += 1;
        if stored.due_at > after_stall {
            self.summary.latest =
                self.summary.latest.max(now.duration_since(stored.due_at).unsigned_abs());
        }
        Ok(())
    }

    /// An attempt is over, however that came about.
    pub(super) fn ended(&mut self, worker: usize, leased: &Leased) {
        self.running.entry((worker, leased.target.clone())).and_modify(|running| *running -= 1);
        if let Some(lane) = &leased.lane {
            self.lanes.insert(lane.clone(), (leased.id, false));
        }
    }

    pub(super) fn succeeded(&mut self, leased: &Leased) {
        self.succeeded.insert(leased.id as usize);
    }

    pub(super) fn paused(&mut self, worker: usize, target: &Target, until: Timestamp) {
        self.summary.pauses += 1;
        self.paused_until.insert((worker, target.clone()), until);
    }

    /// Nothing is lost: each delivery has reached its target, unless its own conduct prevented that.
    pub(super) fn check_the_end(mut self, ledger: &Ledger) -> Result<Summary, Broken> {
        for (delivery, Delivery { planned, state, lost, .. }) in
            ledger.deliveries.iter().enumerate()
        {
            let is_right = match planned.conduct {
                Conduct::Hangs => *state == DeliveryState::Failed,
                Conduct::KillsTheWorker => *state == DeliveryState::Failed && *lost == MAX_LOST,
                _ => *state == DeliveryState::Processed && self.succeeded.contains(&delivery),
            };
            if !is_right {
                return Err(Broken::WrongEnd {
                    delivery,
                    conduct: planned.conduct,
                    state: *state,
                    lost: *lost,
                });
            }
            self.summary.lost_attempts += lost;
            self.summary.poisoned += usize::from(planned.conduct == Conduct::KillsTheWorker);
        }
        Ok(self.summary)
    }
}
