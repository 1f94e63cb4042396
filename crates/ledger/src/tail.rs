//! Follows lifecycle events from another process.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::database::sql::{Value, sql};
use crate::error::Result;
use crate::event::Event;
use crate::handle::Ledger;

/// Ids commit out of order, so one that was skipped is asked for again for this long.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_GAPS: i64 = 10_000;

/// A position in the lifecycle log.
pub struct Tail {
    ledger: Ledger,
    last: i64,
    gaps: BTreeMap<i64, Instant>,
}

/// An event that has been read from the lifecycle log.
#[derive(Debug, Clone)]
pub struct Logged {
    /// How far the log had been read with this event, for [`Ledger::tail_after`].
    pub position: i64,
    /// The event.
    pub event: Event,
}

impl Ledger {
    /// Starts following after the `recent` latest events.
    pub async fn tail(&self, recent: usize) -> Result<Tail> {
        let query =
            sql!("SELECT id FROM switchboard_lifecycle ORDER BY id DESC LIMIT 1 OFFSET ?", recent);
        let last = self.read(query).await?.value()?.unwrap_or_default();
        Ok(self.tail_after(last))
    }

    /// Goes on following from the position of an event that was read earlier.
    pub fn tail_after(&self, position: i64) -> Tail {
        Tail { ledger: self.clone(), last: position, gaps: BTreeMap::new() }
    }
}

impl Tail {
    /// Events that have been committed since the last call; perhaps none.
    pub async fn poll(&mut self) -> Result<Vec<Logged>> {
        self.gaps.retain(|_, since| since.elapsed() < PATIENCE);
        let select = || sql!("SELECT id, event FROM switchboard_lifecycle WHERE");
        let mut rows = Vec::new();
        if !self.gaps.is_empty() {
            let late = sql!("id IN (?) ORDER BY id", Value::list(self.gaps.keys().copied()));
            rows.extend(self.ledger.read(select().then(late)).await?);
        }
        let new = sql!("id > ? ORDER BY id LIMIT 5000", self.last);
        rows.extend(self.ledger.read(select().then(new)).await?);

        let mut events = Vec::new();
        for row in rows {
            let id: i64 = row.get("id")?;
            self.gaps.remove(&id);
            let skipped = self.last.max(id - MAX_GAPS) + 1..id;
            self.gaps.extend(skipped.map(|skipped| (skipped, Instant::now())));
            self.last = self.last.max(id);
            // A newer worker may write kinds that this build does not know.
            let event = serde_json::from_str(&row.get::<String>("event")?).ok();
            events.extend(event.map(|event| Logged { position: self.last, event }));
        }
        Ok(events)
    }
}
