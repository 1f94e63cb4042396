//! Large bodies, which are loaded when an attempt starts and shared by all that are running.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use switchboard_ledger::{Leased, Ledger, Result};
use tokio::sync::OnceCell;

/// Holds `None` if the message no longer has a body.
type Slot = OnceCell<Option<String>>;

/// The bodies that are in use, by message.
#[derive(Default)]
pub(crate) struct Bodies(Mutex<HashMap<i64, Weak<Slot>>>);

impl Bodies {
    /// `None` if the message has been erased.
    pub(super) async fn get(&self, ledger: &Ledger, delivery: &Leased) -> Result<Option<Bytes>> {
        if delivery.body.is_some() {
            return Ok(delivery.body.clone());
        }
        let id = delivery.message.id;
        let slot = self.slot(id);
        let exists = slot.get_or_try_init(|| ledger.body(id, delivery.size)).await?.is_some();
        Ok(exists.then(|| Bytes::from_owner(SharedBody(slot))))
    }

    fn slot(&self, message: i64) -> Arc<Slot> {
        let mut in_use = self.0.lock();
        in_use.retain(|_, slot| slot.strong_count() > 0);
        let slot = in_use.get(&message).and_then(Weak::upgrade).unwrap_or_default();
        in_use.insert(message, Arc::downgrade(&slot));
        slot
    }
}

struct SharedBody(Arc<Slot>);

impl AsRef<[u8]> for SharedBody {
    fn as_ref(&self) -> &[u8] {
        self.0.get().and_then(Option::as_ref).map_or(&[], String::as_bytes)
    }
}
