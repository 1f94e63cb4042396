//! Follows lifecycle events from another process.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Ledger;
use super::sql::{Value, sql};
use crate::{Event, Result};

/// Ids commit out of order, so one that was skipped is asked for again for this long.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_GAPS: i64 = 10_000;

/// A position in the lifecycle log.
pub struct Tail {
    ledger: Ledger,
    last: i64,
    gaps: BTreeMap<i64, Instant>,
}

impl Ledger {
    /// Starts following after the `recent` latest events.
    pub async fn tail(&self, recent: usize) -> Result<Tail> {
        let query =
            sql!("SELECT id FROM switchboard_lifecycle ORDER BY id DESC LIMIT 1 OFFSET ?", recent);
        let last = self.read(query).await?.pop().map_or(0, |(id,)| id);
        Ok(Tail { ledger: self.clone(), last, gaps: BTreeMap::new() })
    }
}

impl Tail {
    /// Events that have been committed since the last call; perhaps none.
    pub async fn poll(&mut self) -> Result<Vec<Event>> {
        self.gaps.retain(|_, since| since.elapsed() < PATIENCE);
        let select = || sql!("SELECT id, event FROM switchboard_lifecycle WHERE");
        let late = select().then(sql!("id IN (?)", Value::list(self.gaps.keys().copied())));
        let mut rows: Vec<(i64, String)> = self.ledger.read(late).await?;
        rows.extend(
            self.ledger
                .read(select().then(sql!("id > ? ORDER BY id LIMIT 5000", self.last)))
                .await?,
        );
        for (id, _) in &rows {
            self.gaps.remove(id);
            self.gaps.extend(
                (self.last.max(id - MAX_GAPS) + 1..*id).map(|skipped| (skipped, Instant::now())),
            );
            self.last = self.last.max(*id);
        }
        // A newer worker may write kinds that this build does not know.
        Ok(rows.iter().filter_map(|(_, event)| serde_json::from_str(event).ok()).collect())
    }
}
