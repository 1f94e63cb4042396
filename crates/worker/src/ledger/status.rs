//! The ledger at a glance.

use jiff::Timestamp;
use serde::Serialize;

use super::sql::{sql, time};
use super::{Ledger, Record, State, WORKER_NAME};
use crate::Result;

/// Counts, and what waits.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Messages by source and state.
    pub counts: Vec<Count>,
    /// The pending message that was stored first.
    pub oldest_pending: Option<Record>,
    /// Since when the most overdue delivery or emitted event has waited for a worker.
    pub due_since: Option<Timestamp>,
    /// Emitted events that no worker has picked up.
    pub staged: i64,
    /// The handlers and endpoints that have work due.
    #[serde(skip)]
    pub due_targets: Vec<String>,
    /// Whether PostgreSQL has a session from a worker on any machine. Always false on SQLite.
    #[serde(skip)]
    pub has_remote_worker: bool,
}

/// How many of a source's messages are in a state.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Count {
    pub source: String,
    pub state: State,
    pub count: i64,
}

impl Ledger {
    /// Reads the counts.
    pub async fn status(&self, now: Timestamp) -> Result<Status> {
        let mut counts = Vec::new();
        let query =
            sql!("SELECT state, source, count(*) FROM switchboard_messages GROUP BY state, source");
        for (state, source, count) in self.read::<(String, _, _)>(query).await? {
            counts.push(Count { source, state: State::stored(&state)?, count });
        }
        counts.sort_by(|a, b| (&a.source, a.state as u8).cmp(&(&b.source, b.state as u8)));

        // `+ 0` and `> ''` keep both planners on the index of pending work, however much is done.
        let oldest = format!(
            "SELECT {} FROM switchboard_messages m WHERE id =
               (SELECT min(message_id + 0) FROM switchboard_deliveries WHERE state = 'pending' AND target > '')",
            Record::COLUMNS
        );
        let waiting = sql!(
            "SELECT (SELECT count(*) FROM switchboard_staged), (SELECT min(emitted_at) FROM switchboard_staged),
               (SELECT min(due_at) FROM switchboard_deliveries WHERE state = 'pending' AND due_at <= ?)",
            now
        );
        let (staged, emitted, due): (i64, Option<i64>, Option<i64>) = self.read(waiting).await?[0];
        let workers = sql!(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = ?",
            WORKER_NAME
        );
        Ok(Status {
            counts,
            oldest_pending: self.read(sql!(oldest)).await?.pop(),
            due_since: emitted.into_iter().chain(due).min().map(time),
            staged,
            due_targets: self.due_targets(now).await?,
            has_remote_worker: self.postgres && !self.read::<()>(workers).await?.is_empty(),
        })
    }
}
