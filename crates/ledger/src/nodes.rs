//! The nodes that feed this ledger, as their workers last reported them.

use std::time::Duration;

use jiff::Timestamp;

use crate::database::rows::{FromRow, Row};
use crate::database::sql::sql;
use crate::error::Result;
use crate::handle::Ledger;

/// A node that has not reported for this long is silent.
pub const NODE_SILENCE: Duration = Duration::from_secs(30);

/// A node's latest report.
#[derive(Debug, Clone)]
pub struct StoredNode {
    /// The random id that is kept in its state directory.
    pub id: String,
    /// When it came, by the database's clock.
    pub reported_at: Timestamp,
    /// How long ago that was, by the same clock.
    pub age: Duration,
    /// Whether the node then stopped in good order, with nothing waiting.
    pub is_retired: bool,
    /// JSON, which the worker's crate defines.
    pub report: String,
}

impl Ledger {
    /// Whether any worker has reported lately.
    pub async fn has_live_node(&self) -> Result<bool> {
        let query = "SELECT 1 FROM switchboard_nodes, switchboard_now
            WHERE is_retired = 0 AND reported_at > ms - ? LIMIT 1";
        Ok(!self.read(sql!(query, NODE_SILENCE.as_millis() as i64)).await?.is_empty())
    }

    /// Every node, in order of id.
    pub async fn nodes(&self) -> Result<Vec<StoredNode>> {
        let query = "SELECT id, reported_at, abs(ms - reported_at) AS age, is_retired, report
            FROM switchboard_nodes, switchboard_now";
        let mut nodes: Vec<StoredNode> = self.read(sql!(query)).await?.records()?;
        nodes.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(nodes)
    }

    /// Stores a node's report. `taken_until` is as for [`note_taken_until`](Self::note_taken_until).
    pub async fn report_node(
        &self,
        id: &str,
        report: String,
        taken_until: Timestamp,
        is_retired: bool,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.execute(sql!(
            "INSERT INTO switchboard_nodes (id, reported_at, is_retired, taken_until, report)
             VALUES (?, (SELECT ms FROM switchboard_now), ?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET reported_at = excluded.reported_at, is_retired = excluded.is_retired,
               taken_until = excluded.taken_until, report = excluded.report",
            id,
            is_retired,
            taken_until,
            report
        ))
        .await?;
        tx.commit().await.map(drop)
    }

    /// Says that everything which the node acknowledged before this time is in the ledger.
    pub async fn note_taken_until(&self, id: &str, taken_until: Timestamp) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.execute(sql!(
            "UPDATE switchboard_nodes SET taken_until = ? WHERE id = ?",
            taken_until,
            id
        ))
        .await?;
        tx.commit().await.map(drop)
    }

    /// Removes a node. It comes back if its worker reports again.
    pub async fn forget_node(&self, id: &str, name: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.execute(sql!("DELETE FROM switchboard_nodes WHERE id = ?", id)).await?;
        tx.audit("forget", &format!("node:{name}"), None, Some(serde_json::json!({ "id": id })))
            .await?;
        tx.commit().await.map(drop)
    }

    /// The key that all nodes make fingerprints with. `new_key` becomes it if there is none yet.
    pub async fn fingerprint_key(&self, new_key: &str) -> Result<String> {
        let query = sql!("SELECT fingerprint_key FROM switchboard_settings");
        if let Some(key) = self.read(query.clone()).await?.value()? {
            return Ok(key);
        }
        let mut tx = self.begin().await?;
        let make =
            "UPDATE switchboard_settings SET fingerprint_key = ? WHERE fingerprint_key IS NULL";
        tx.execute(sql!(make, new_key)).await?;
        let key = tx.fetch(query).await?.value()?.unwrap_or_default();
        tx.commit().await.map(|_| key)
    }
}

impl FromRow for StoredNode {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            reported_at: row.get("reported_at")?,
            age: Duration::from_millis(row.get::<usize>("age")? as u64),
            is_retired: row.get("is_retired")?,
            report: row.get("report")?,
        })
    }
}
