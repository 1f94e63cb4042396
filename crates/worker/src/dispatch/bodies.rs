//! Large bodies: loaded only when an attempt starts, shared between attempts, and bounded in total.

use std::array::from_fn;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::queues::Standing;
use crate::ledger::Leased;
use crate::{Error, Ledger, Result};

/// There is one budget for each standing, and for bodies above and below a size. An attempt holds
/// its share until it ends, and this keeps one that hangs from holding up unlike work.
const BUDGET_BYTES: usize = 20 << 20;
const MEDIUM_BYTES: usize = 1 << 20;

type Slot = OnceCell<(String, Option<OwnedSemaphorePermit>)>;

pub(super) struct Bodies {
    budgets: [[Arc<Semaphore>; 2]; 3],
    in_use: Mutex<HashMap<(i64, Standing), Weak<Slot>>>,
}

impl Bodies {
    pub(super) fn new() -> Self {
        let budgets = from_fn(|_| from_fn(|_| Arc::new(Semaphore::new(BUDGET_BYTES))));
        Self { budgets, in_use: Mutex::default() }
    }

    pub(super) async fn get(
        &self,
        ledger: &Ledger,
        delivery: &mut Leased,
        standing: Standing,
    ) -> Result<Bytes> {
        if let Some(body) = delivery.body.take() {
            return Ok(body);
        }
        let id = delivery.message.id;
        let slot = self.slot((id, standing));
        let budget = &self.budgets[standing as usize][usize::from(delivery.size > MEDIUM_BYTES)];
        let load = async || {
            let share =
                budget.clone().acquire_many_owned(delivery.size.min(BUDGET_BYTES) as u32).await;
            let body = ledger
                .body(id)
                .await?
                .ok_or_else(|| Error::Refused(format!("message {id} has no body")))?;
            Ok::<_, Error>((body, share.ok()))
        };
        slot.get_or_try_init(load).await?;
        Ok(Bytes::from_owner(Shared(slot)))
    }

    fn slot(&self, id: (i64, Standing)) -> Arc<Slot> {
        let Ok(mut in_use) = self.in_use.lock() else { return Arc::default() };
        in_use.retain(|_, slot| slot.strong_count() > 0);
        let slot = in_use.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        in_use.insert(id, Arc::downgrade(&slot));
        slot
    }
}

struct Shared(Arc<Slot>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.get().map_or(&[], |(body, _)| body.as_bytes())
    }
}
