//! Keeps one tenant's requests, and strangers' requests, from delaying everyone else's.
//!
//! Each tenant has a lane, in which a few requests run and a few more wait. The portal cannot tell whose a
//! session is until the API has said so. Until then a request uses the one lane for strangers.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use switchboard_web::budget::Budget;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many requests run at once, and how many may be in the lane in all.
const TENANTS_LANE: (usize, usize) = (4, 32);
const STRANGERS_LANE: (usize, usize) = (8, 1024);
/// The memory for one tenant's pages that have been made and not yet read.
const TENANTS_ANSWERS: u32 = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// How long a lane refuses by itself, once the API has said that its tenant is over the limit.
const REST: Duration = Duration::from_secs(1);
/// How many sessions are remembered, and for how long.
const MAX_SESSIONS: usize = 50_000;
const SESSION_LIFETIME: Duration = Duration::from_hours(1);

pub(crate) struct Lanes {
    /// Sessions are remembered by a keyed hash, so that no secret stays in memory.
    hasher: RandomState,
    known: Mutex<Known>,
    pub(crate) strangers: Arc<Lane>,
}

#[derive(Default)]
struct Known {
    /// Each session's lane, and when it was first seen.
    sessions: HashMap<u64, (Arc<Lane>, Instant)>,
    tenants: HashMap<String, Weak<Lane>>,
    tidied_at: Option<Instant>,
}

pub(crate) struct Lane {
    running: Arc<Semaphore>,
    places: Arc<Semaphore>,
    rests_until: Mutex<Instant>,
    pub(crate) answers: Budget,
}

/// Leave to run. Dropping it lets the next request in its lane begin.
pub(crate) struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            known: Mutex::default(),
            strangers: Lane::new(STRANGERS_LANE),
        }
    }
}

impl Lanes {
    /// The lane of a session that the API has accepted before.
    pub(crate) fn of(&self, session: &str) -> Option<Arc<Lane>> {
        let key = self.hasher.hash_one(session);
        self.known.lock().sessions.get(&key).map(|(lane, _)| lane.clone())
    }

    /// Notes whose session this is, and returns that tenant's lane.
    pub(crate) fn learn(&self, session: &str, tenant: &str) -> Arc<Lane> {
        let (key, mut known) = (self.hasher.hash_one(session), self.known.lock());
        if known.tidied_at.is_none_or(|at| at.elapsed() > Duration::from_mins(1)) {
            known.sessions.retain(|_, (_, since)| since.elapsed() < SESSION_LIFETIME);
            known.tenants.retain(|_, lane| lane.strong_count() > 0);
            known.tidied_at = Some(Instant::now());
        }
        let lane = known
            .tenants
            .get(tenant)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Lane::new(TENANTS_LANE));
        known.tenants.insert(tenant.into(), Arc::downgrade(&lane));
        if known.sessions.len() < MAX_SESSIONS {
            known.sessions.insert(key, (lane.clone(), Instant::now()));
        }
        lane
    }

    /// A session that has ended must not go on filling its tenant's lane.
    pub(crate) fn forget(&self, session: &str) {
        self.known.lock().sessions.remove(&self.hasher.hash_one(session));
    }
}

impl Lane {
    fn new((running, places): (usize, usize)) -> Arc<Self> {
        Arc::new(Self {
            running: Semaphore::new(running).into(),
            places: Semaphore::new(places).into(),
            rests_until: Instant::now().into(),
            answers: Budget::new(TENANTS_ANSWERS),
        })
    }

    /// Waits for a turn. Returns `None` at once if the lane is full or resting.
    pub(crate) async fn enter(&self) -> Option<Turn> {
        if Instant::now() < *self.rests_until.lock() {
            return None;
        }
        let place = self.places.clone().try_acquire_owned().ok()?;
        let turn = tokio::time::timeout(LONGEST_WAIT, self.running.clone().acquire_owned());
        Some(Turn { _permits: [place, turn.await.ok()?.ok()?] })
    }

    pub(crate) fn rest(&self) {
        *self.rests_until.lock() = Instant::now() + REST;
    }
}
