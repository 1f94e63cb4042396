//! The dispatcher: one loop that leases deliveries, runs them and records how they ended.
//!
//! It talks to the ledger in rounds, one transaction at a time, while attempts go on running.
//! Whatever finishes during one round is recorded by the next, so commits are shared under load.

mod bodies;
mod queues;
mod retry;
mod runner;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, JoinSet};

use self::queues::Queues;
pub(crate) use self::runner::Runner;
use self::runner::Task;
use crate::ledger::{Finished, Leased, Round, RoundResult, Verdict};
use crate::worker::Context;
use crate::{Error, Result};

/// How often the loop looks at its timers.
const TICK: Duration = Duration::from_millis(25);
/// The least time between looks for work that other processes added or that has fallen due.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Results that make a round worth its commit, even if no target needs more work yet.
const FULL_ROUND: usize = 500;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A database that stops answering is treated as one that failed.
const ROUND_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Dispatcher {
    context: Arc<Context>,
    runner: Arc<Runner>,
    lease: i64,
    queues: Queues,
    attempts: JoinSet<Finished>,
    running: HashMap<i64, Running>,
    finished: Vec<Finished>,
    /// At most one exchange with the ledger.
    exchange: JoinSet<Exchange>,
    /// Whether there is a reason for a round.
    eager: bool,
    next_look: Instant,
    next_renewal: Instant,
    /// Set after a failure of the database.
    pause_until: Instant,
    take_over_from: Instant,
    stop_by: Option<Instant>,
}

struct Running {
    attempt: AbortHandle,
    delivery: Leased,
    /// When its lease was taken or last renewed.
    held_since: Instant,
}

enum Exchange {
    Look(Result<Vec<String>>, Duration),
    Round(Box<Round>, Result<(RoundResult, Vec<Task>, Vec<Finished>)>),
}

impl Dispatcher {
    pub(crate) fn new(context: Arc<Context>, runner: Runner) -> Self {
        let now = Instant::now();
        Self {
            queues: Queues::new(runner.handlers(), context.config.outbox.concurrency),
            runner: Arc::new(runner),
            context,
            lease: i64::from_le_bytes(crate::random_bytes()),
            attempts: JoinSet::new(),
            running: HashMap::new(),
            finished: Vec::new(),
            exchange: JoinSet::new(),
            eager: false,
            next_look: now,
            next_renewal: now,
            pause_until: now,
            take_over_from: now,
            stop_by: None,
        }
    }

    /// Runs until `shutdown`, or if `once`, until nothing is due.
    pub(crate) async fn run(
        mut self,
        shutdown: impl Future<Output = ()>,
        once: bool,
    ) -> Result<()> {
        let mut shutdown = std::pin::pin!(shutdown);
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let context = self.context.clone();
        loop {
            self.start_attempts();
            if self.exchange.is_empty() && Instant::now() >= self.pause_until {
                self.start_exchange(once);
                if self.stop_by.is_some() && self.exchange.is_empty() && self.is_idle() {
                    return Ok(());
                }
            }
            tokio::select! {
                () = &mut shutdown, if self.stop_by.is_none() => self.stop(context.config.shutdown_grace),
                Some(attempt) = self.attempts.join_next() => match attempt {
                    Ok(done) => self.attempted(done),
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    Err(_cancelled) => {}
                },
                Some(exchange) = self.exchange.join_next() => {
                    let exchange = exchange.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    if let Err(error) = self.exchanged(exchange, once) {
                        self.database_failed(error, once)?;
                    }
                }
                targets = context.new_work() => self.eager |= self.queues.wake(targets),
                _ = tick.tick() => self.tick(),
            }
        }
    }

    fn start_attempts(&mut self) {
        while let Some((task, standing)) = self.queues.next() {
            let delivery = Leased { body: None, ..task.delivery.clone() };
            let held_since = task.leased_at;
            let attempt = self.attempts.spawn(self.runner.clone().attempt(task, standing));
            self.running.insert(delivery.id, Running { attempt, delivery, held_since });
        }
    }

    fn attempted(&mut self, done: Finished) {
        if self.running.remove(&done.delivery.id).is_some() {
            let (hungry, unwanted) = self.queues.finished(&done);
            self.eager |= hungry || self.finished.len() >= FULL_ROUND || self.running.is_empty();
            self.finished.push(done);
            self.hand_back(unwanted);
        }
    }

    fn tick(&mut self) {
        let stale = self.queues.tick();
        self.hand_back(stale);
        let out_of_time = self.stop_by.is_some_and(|deadline| Instant::now() >= deadline);
        // Cut off from the ledger, we must stop ordered work before another worker can go past it.
        let lease = self.context.config.lease.mul_f64(0.9);
        let lapsed =
            |one: &Running| one.delivery.lane.is_some() && one.held_since.elapsed() > lease;
        let ending = self.running.values().filter(|one| out_of_time || lapsed(one));
        for id in ending.map(|one| one.delivery.id).collect::<Vec<_>>() {
            tracing::warn!(delivery = id, "stopped, to be run again");
            let cancelled = self.cancel(id);
            self.hand_back(cancelled);
        }
        self.eager = true;
    }

    fn start_exchange(&mut self, once: bool) {
        let (context, runner, now) = (self.context.clone(), self.runner.clone(), Instant::now());
        let look = self.stop_by.is_none() && now >= self.next_look;
        if let Some(round) = if look { None } else { self.plan_round() } {
            self.exchange.spawn(async move {
                let work = async {
                    let mut result = context.ledger.round(&round).await?;
                    context.publish(&result.events);
                    let (tasks, unattempted) =
                        runner.prepare(std::mem::take(&mut result.leased)).await;
                    Ok((result, tasks, unattempted))
                };
                let result = in_time(work).await;
                Exchange::Round(round.into(), result)
            });
        } else if look || (once && self.stop_by.is_none() && self.is_idle()) {
            self.exchange.spawn(async move {
                Exchange::Look(
                    in_time(context.ledger.due_targets(context.now())).await,
                    now.elapsed(),
                )
            });
        }
    }

    /// `None` if a round would change nothing, so an idle worker never writes.
    fn plan_round(&mut self) -> Option<Round> {
        if !std::mem::take(&mut self.eager) {
            return None;
        }
        let (config, now) = (&self.context.config, self.context.now());
        let mut renew = Vec::new();
        if Instant::now() >= self.next_renewal {
            self.next_renewal = Instant::now() + config.lease.min(config.outbox.lease) / 4;
            renew.extend(self.running.keys().copied().chain(self.queues.waiting()));
        }
        let wants = if self.stop_by.is_none() { self.queues.wants() } else { Vec::new() };
        if wants.is_empty() && renew.is_empty() && self.finished.is_empty() {
            return None;
        }
        let is_ordered = |(target, _): &(String, usize)| {
            config.handlers.iter().any(|h| h.ordered && h.name == *target)
        };
        Some(Round {
            lease: self.lease,
            now,
            began: Instant::now(),
            until: [now + config.lease, now + config.outbox.lease],
            ordered: wants.iter().any(is_ordered)
                || self.finished.iter().any(|done| done.delivery.lane.is_some()),
            take_over: Instant::now() >= self.take_over_from,
            finished: std::mem::take(&mut self.finished),
            renew,
            wants,
        })
    }

    fn exchanged(&mut self, exchange: Exchange, once: bool) -> Result<()> {
        match exchange {
            Exchange::Look(targets, took) => {
                // With thousands of endpoints a look is slow, so it gets a twentieth of the time.
                self.next_look = Instant::now() + LOOK_INTERVAL.max(took * 20);
                let found = self.queues.wake(targets?);
                self.eager |= found;
                if once && !found && self.is_idle() {
                    self.stop(Duration::ZERO);
                }
            }
            Exchange::Round(round, Err(error)) => {
                self.queues.wake(round.wants.into_iter().map(|(target, _)| target));
                self.finished.extend(round.finished);
                return Err(error);
            }
            Exchange::Round(round, Ok((result, mut tasks, unattempted))) => {
                for id in &round.renew {
                    self.running.entry(*id).and_modify(|one| one.held_since = round.began);
                }
                for id in result.lost {
                    if self.cancel(id).is_some() {
                        tracing::warn!(
                            delivery = id,
                            "another worker has taken this over, so it is stopped here"
                        );
                    }
                }
                // After a stall, a lease of our own can end and be won back by us.
                let recorded: Vec<_> = self.finished.iter().map(|done| done.delivery.id).collect();
                tasks.retain(|task| {
                    !self.running.contains_key(&task.delivery.id)
                        && !recorded.contains(&task.delivery.id)
                });
                self.queues.leased(&round.wants, tasks);
                self.queues.wake(
                    result
                        .again
                        .into_iter()
                        .chain(unattempted.iter().map(|done| done.delivery.target.clone())),
                );
                self.finished.extend(unattempted);
                if self.stop_by.is_some() {
                    self.stop(Duration::ZERO);
                }
                self.eager = true;
            }
        }
        Ok(())
    }

    fn database_failed(&mut self, error: Error, once: bool) -> Result<()> {
        let now = Instant::now();
        if once || self.stop_by.is_some_and(|deadline| now >= deadline) {
            return Err(error);
        }
        tracing::error!(%error, "the ledger failed; trying again");
        self.pause_until = now + RETRY_INTERVAL;
        // Nobody could renew during an outage. Let the living do so before their work is taken.
        self.next_renewal = now;
        self.next_look = self.pause_until + LOOK_INTERVAL;
        self.take_over_from = self.pause_until + self.context.config.lease / 2;
        Ok(())
    }

    fn stop(&mut self, grace: Duration) {
        self.stop_by.get_or_insert(Instant::now() + grace);
        let waiting = self.queues.take_waiting(|_| true);
        self.hand_back(waiting);
    }

    /// Stops a delivery that is running or waiting here.
    fn cancel(&mut self, id: i64) -> Option<Leased> {
        let Some(Running { attempt, delivery, .. }) = self.running.remove(&id) else {
            return self.queues.take_waiting(|task| task.delivery.id == id).pop();
        };
        attempt.abort();
        self.queues.cancelled(&delivery.target);
        Some(delivery)
    }

    /// Gives deliveries back with no try counted. They keep their place in line.
    fn hand_back(&mut self, deliveries: impl IntoIterator<Item = Leased>) {
        for delivery in deliveries {
            let due = delivery.message.received_at.min(self.context.now());
            self.finished.push(Finished::unattempted(delivery, Verdict::Again(due)));
            self.eager = true;
        }
    }

    fn is_idle(&self) -> bool {
        self.attempts.is_empty()
            && self.finished.is_empty()
            && self.queues.waiting().next().is_none()
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Error::Refused("database: no answer in a minute".into()));
    tokio::time::timeout(ROUND_TIMEOUT, work).await.unwrap_or_else(late)
}
