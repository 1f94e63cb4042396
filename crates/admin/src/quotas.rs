//! What each tenant's portal sessions may ask of this server, so that one tenant cannot starve the rest.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use switchboard_operations::Rate;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many of a tenant's requests can be under way at once.
const AT_ONCE: usize = 8;

/// Each tenant's quota. A tenant that has been quiet has none.
#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<String, Arc<Quota>>>);

pub(crate) struct Quota {
    pub(crate) requests: Bucket,
    pub(crate) tests: Bucket,
    under_way: Arc<Semaphore>,
    /// A tenant has one test running at a time, and one count or recovery.
    pub(crate) testing: Arc<Semaphore>,
    pub(crate) recovering: Arc<Semaphore>,
}

/// A token bucket. It holds the time at which it will be full again.
pub(crate) struct Bucket(Mutex<Instant>);

impl Quotas {
    pub(crate) fn of(&self, tenant: &str) -> Arc<Quota> {
        let mut quotas = self.0.lock();
        if quotas.len() == quotas.capacity() {
            // The map may have to grow, so this is the time to forget the quotas that are as new.
            quotas.retain(|_, quota| {
                Arc::strong_count(quota) > 1 || !quota.requests.is_full() || !quota.tests.is_full()
            });
        }
        let new = || Quota {
            requests: Bucket(Instant::now().into()),
            tests: Bucket(Instant::now().into()),
            under_way: Semaphore::new(AT_ONCE).into(),
            testing: Semaphore::new(1).into(),
            recovering: Semaphore::new(1).into(),
        };
        quotas.entry(tenant.into()).or_insert_with(|| new().into()).clone()
    }
}

impl Quota {
    /// Admits a request, unless the tenant has too many under way or has passed `rate`.
    pub(crate) fn admit(&self, rate: Rate) -> Option<OwnedSemaphorePermit> {
        let place = self.under_way.clone().try_acquire_owned().ok()?;
        self.requests.take(rate).then_some(place)
    }
}

impl Bucket {
    /// Takes a token if there is one. A full bucket allows a whole period's count at once.
    pub(crate) fn take(&self, rate: Rate) -> bool {
        let (mut full_at, now) = (self.0.lock(), Instant::now());
        let later = (*full_at).max(now) + rate.interval();
        let is_allowed = later <= now + rate.period();
        if is_allowed {
            *full_at = later;
        }
        is_allowed
    }

    fn is_full(&self) -> bool {
        *self.0.lock() <= Instant::now()
    }
}
