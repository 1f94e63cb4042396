//! Who may run how much: concurrency limits, leasing ahead, and fairness between endpoints.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::runner::Task;
use crate::HandlerConfig;
use crate::ledger::{ENDPOINT, Finished, Leased, Verdict};

/// A fast target leases ahead what it finishes in about this long, so it need not wait for commits.
const PACE_WINDOW: Duration = Duration::from_millis(100);
const MAX_AHEAD: usize = 1000;
/// Work that was leased ahead and has not started goes back, for other workers and fresh secrets.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// Deliveries held for endpoints whose last attempt succeeded, and again for all the others. The
/// two do not compete, so any number of hanging endpoints leaves room for the healthy ones.
const ENDPOINT_SLOTS: usize = 1024;
/// Of the others, how many may be opening connections at once.
const FRESH_SLOTS: usize = 256;
const FRESH: Duration = Duration::from_millis(250);
/// How long an idle endpoint's good standing is remembered.
const MEMORY: Duration = Duration::from_secs(10);

pub(super) struct Queues {
    targets: HashMap<String, Queue>,
    /// Targets that may have work due, in the order of their turns.
    hungry: VecDeque<String>,
    /// Targets that may be able to start something.
    startable: Vec<String>,
    endpoint_concurrency: usize,
    window_start: Instant,
}

/// What is known of a target.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Standing {
    /// An endpoint that is new, or whose last attempt failed.
    Unproven,
    /// One whose last attempt succeeded.
    Proven,
    Handler,
}

struct Queue {
    standing: Standing,
    /// An endpoint's starts at one, doubles with each success and falls back after a failure.
    limit: usize,
    leases_ahead: bool,
    hungry: bool,
    running: usize,
    waiting: VecDeque<Task>,
    /// Attempts finished in the last window and in this one.
    pace: [usize; 2],
    last_active: Instant,
}

impl Queues {
    pub(super) fn new<'a>(
        handlers: impl Iterator<Item = &'a HandlerConfig>,
        endpoint_concurrency: usize,
    ) -> Self {
        let queue = |handler: &HandlerConfig| Queue {
            standing: Standing::Handler,
            limit: handler.concurrency,
            // A job is judged newest when it is leased, so it must start at once.
            leases_ahead: handler.source != switchboard_api::previews::SOURCE,
            ..Queue::endpoint()
        };
        Self {
            targets: handlers.map(|handler| (handler.name.clone(), queue(handler))).collect(),
            hungry: VecDeque::new(),
            startable: Vec::new(),
            endpoint_concurrency,
            window_start: Instant::now(),
        }
    }

    /// Notes that these targets may have work due; false if none of them is ours to run.
    pub(super) fn wake(&mut self, targets: impl IntoIterator<Item = String>) -> bool {
        let mut any = false;
        for name in targets {
            if name.starts_with(ENDPOINT) && !self.targets.contains_key(&name) {
                self.targets.insert(name.clone(), Queue::endpoint());
            }
            let Some(queue) = self.targets.get_mut(&name) else { continue };
            any = true;
            if !std::mem::replace(&mut queue.hungry, true) {
                self.hungry.push_back(name);
            }
        }
        any
    }

    /// How much to lease for whom. Those chosen are not asked for again until they are woken.
    pub(super) fn wants(&mut self) -> Vec<(String, usize)> {
        if self.hungry.is_empty() {
            return Vec::new();
        }
        let (mut room, mut fresh) = ([ENDPOINT_SLOTS, ENDPOINT_SLOTS, usize::MAX], FRESH_SLOTS);
        let now = Instant::now();
        for queue in self.targets.values().filter(|queue| queue.held() > 0) {
            let room = &mut room[queue.standing as usize];
            // What a fast endpoint has leased ahead is about to finish, and keeps nobody out.
            *room = room.saturating_sub(queue.held().min(queue.limit));
            fresh = fresh.saturating_sub(usize::from(
                queue.standing == Standing::Unproven && now - queue.last_active < FRESH,
            ));
        }
        let unproven = &mut room[Standing::Unproven as usize];
        *unproven = fresh.min(*unproven);

        let mut wants = Vec::new();
        self.hungry.retain(|name| {
            let Some(queue) = self.targets.get_mut(name) else { return false };
            let count = queue.wanted();
            let room = &mut room[queue.standing as usize];
            if count == 0 || *room == 0 {
                return true;
            }
            *room = room.saturating_sub(count.min(queue.limit));
            (queue.hungry, queue.last_active) = (false, now);
            wants.push((name.clone(), count));
            false
        });
        wants
    }

    /// Takes what a round leased. A target that got all it asked for may have more.
    pub(super) fn leased(&mut self, wants: &[(String, usize)], tasks: Vec<Task>) {
        let mut short: HashMap<&str, usize> =
            wants.iter().map(|(name, count)| (&**name, *count)).collect();
        for task in tasks {
            let name = &task.delivery.target;
            short.get_mut(&**name).into_iter().for_each(|count| *count = count.saturating_sub(1));
            let queue = self.targets.entry(name.clone()).or_insert_with(Queue::endpoint);
            if queue.waiting.iter().all(|waiting| waiting.delivery.id != task.delivery.id) {
                queue.waiting.push_back(task);
            }
        }
        self.startable.extend(wants.iter().map(|(name, _)| name.clone()));
        self.wake(wants.iter().map(|(name, _)| name).filter(|name| short[&***name] == 0).cloned());
    }

    /// Something that may start now.
    pub(super) fn next(&mut self) -> Option<(Task, Standing)> {
        while let Some(name) = self.startable.last() {
            let queue = self.targets.get_mut(name).filter(|queue| queue.running < queue.limit);
            if let Some(queue) = queue
                && let Some(task) = queue.waiting.pop_front()
            {
                queue.running += 1;
                return Some((task, queue.standing));
            }
            self.startable.pop();
        }
        None
    }

    /// Says whether it is time to lease more, and returns waiting work that should go back.
    pub(super) fn finished(&mut self, done: &Finished) -> (bool, Vec<Leased>) {
        let name = &done.delivery.target;
        if done.delivery.lane.is_some() {
            self.wake([name.clone()]);
        }
        self.cancelled(name);
        let Some(queue) = self.targets.get_mut(name) else { return (false, Vec::new()) };
        queue.pace[1] += 1;
        let mut unwanted = Vec::new();
        if queue.standing != Standing::Handler {
            let proven = done.verdict == Verdict::Succeeded;
            queue.standing = if proven { Standing::Proven } else { Standing::Unproven };
            queue.limit = if proven { self.endpoint_concurrency.min(queue.limit * 2) } else { 1 };
            if matches!(done.verdict, Verdict::Gone(_)) {
                unwanted.extend(queue.waiting.drain(..).map(|task| task.delivery));
            }
        }
        let drained = queue.held() == 0;
        ((queue.hungry && queue.wanted() > 0) || (drained && !self.hungry.is_empty()), unwanted)
    }

    /// Frees the slot of an attempt that has ended, one way or another.
    pub(super) fn cancelled(&mut self, name: &str) {
        if let Some(queue) = self.targets.get_mut(name) {
            queue.running = queue.running.saturating_sub(1);
            self.startable.push(name.into());
        }
    }

    /// Keeps time, and returns what has waited too long.
    pub(super) fn tick(&mut self) -> Vec<Leased> {
        let now = Instant::now();
        if now - self.window_start < PACE_WINDOW {
            return Vec::new();
        }
        self.window_start = now;
        self.targets.retain(|_, queue| {
            queue.pace = [queue.pace[1], 0];
            queue.standing == Standing::Handler
                || queue.hungry
                || queue.held() > 0
                || now - queue.last_active < MEMORY
        });
        self.take_waiting(|task| now - task.leased_at > MAX_WAIT)
    }

    pub(super) fn take_waiting(&mut self, mut test: impl FnMut(&Task) -> bool) -> Vec<Leased> {
        let mut taken = Vec::new();
        for queue in self.targets.values_mut() {
            queue.waiting.retain(|task| {
                let take = test(task);
                taken.extend(take.then(|| task.delivery.clone()));
                !take
            });
        }
        taken
    }

    /// The deliveries that are leased but have not started.
    pub(super) fn waiting(&self) -> impl Iterator<Item = i64> {
        self.targets.values().flat_map(|queue| &queue.waiting).map(|task| task.delivery.id)
    }
}

impl Queue {
    fn endpoint() -> Self {
        Self {
            standing: Standing::Unproven,
            limit: 1,
            leases_ahead: true,
            hungry: false,
            running: 0,
            waiting: VecDeque::new(),
            pace: [0; 2],
            last_active: Instant::now(),
        }
    }

    fn held(&self) -> usize {
        self.running + self.waiting.len()
    }

    /// Nothing until half of what was leased ahead is gone, so that leases come in batches.
    fn wanted(&self) -> usize {
        // Finishing no more than its own slots in a window is no sign of speed.
        let pace = self.pace[0].max(self.pace[1]).saturating_sub(self.limit);
        let ahead = if self.leases_ahead { pace.min(MAX_AHEAD) } else { 0 };
        match self.waiting.len() <= ahead / 2 {
            true => (self.limit + ahead).saturating_sub(self.held()),
            false => 0,
        }
    }
}
