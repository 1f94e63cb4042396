//! An admin server has no source's secrets, so it asks a worker to recover refused deliveries.

use jiff::Timestamp;

use crate::database::sql::{Value, sql};
use crate::error::Result;
use crate::handle::Ledger;

/// A request to recover what a source refused.
#[derive(Debug, Clone)]
pub struct Recovery {
    /// The source.
    pub source: String,
    /// Who asks.
    pub actor: String,
    /// Whether only to count.
    pub dry_run: bool,
    /// Requests that arrived after this time are left alone.
    pub until: Timestamp,
    /// Nothing is recovered if there would be more new messages than this.
    pub at_most: Option<usize>,
    /// Limits it to the requests with this [`owner`](crate::RefusedRequest::owner).
    pub owner: Option<String>,
}

/// How far a worker has come with a [`Recovery`].
pub enum RecoveryState {
    /// No worker has taken it.
    Waiting,
    /// A worker is on it.
    Taken,
    /// It has ended with this JSON, which the worker's crate defines.
    Done(String),
}

impl Ledger {
    /// Asks the node with this id for a recovery, or any node. Returns the id of the request.
    pub async fn request_recovery(&self, recovery: &Recovery, node: Option<&str>) -> Result<i64> {
        let Recovery { source, actor, dry_run, until, at_most, owner } = recovery;
        let mut tx = self.begin().await?;
        let insert = "INSERT INTO switchboard_recoveries (source, actor, dry_run, until, at_most, owner, node, requested_at, is_taken)
            VALUES (?, ?, ?, ?, ?, ?, ?, (SELECT ms FROM switchboard_now), 0) RETURNING id";
        let id = tx
            .fetch(sql!(insert, source, actor, *dry_run, *until, *at_most, owner.as_ref(), node))
            .await?
            .value()?;
        tx.commit().await.map(|_| id.unwrap_or_default())
    }

    /// Takes a request of the last half minute for this node and one of these sources, if one waits.
    /// A node that `has_mirror` also takes one for any stored source.
    pub async fn take_recovery(
        &self,
        node: &str,
        sources: Vec<String>,
        has_mirror: bool,
    ) -> Result<Option<(i64, Recovery)>> {
        let waiting = "SELECT id FROM switchboard_recoveries, switchboard_now
            WHERE is_taken = 0 AND requested_at > ms - 30000 AND coalesce(node, ?) = ? 
              AND (source IN (?) OR ? = 1 AND EXISTS (SELECT 1 FROM switchboard_sources WHERE name = source))
            ORDER BY id LIMIT 1";
        let Some(id) = self
            .read(sql!(waiting, node, node, Value::list(sources), has_mirror))
            .await?
            .value()?
        else {
            return Ok(None);
        };
        let mut tx = self.begin().await?;
        let take = "UPDATE switchboard_recoveries SET is_taken = 1 WHERE id = ? AND is_taken = 0 RETURNING *";
        let taken = tx.fetch(sql!(take, id)).await?.0.pop();
        tx.commit().await?;
        let Some(row) = taken else { return Ok(None) };
        let (source, actor) = (row.get("source")?, row.get("actor")?);
        let (dry_run, until) = (row.get("dry_run")?, row.get("until")?);
        let (at_most, owner) = (row.optional("at_most")?, row.optional("owner")?);
        Ok(Some((id, Recovery { source, actor, dry_run, until, at_most, owner })))
    }

    /// Stores the result for whoever asked.
    pub async fn finish_recovery(&self, id: i64, result: String) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.execute(sql!("UPDATE switchboard_recoveries SET result = ? WHERE id = ?", result, id))
            .await?;
        tx.commit().await.map(drop)
    }

    /// How far a request has come.
    pub async fn recovery_state(&self, id: i64) -> Result<RecoveryState> {
        let query =
            sql!("SELECT result FROM switchboard_recoveries WHERE id = ? AND is_taken = 1", id);
        Ok(match self.read(query).await?.0.pop() {
            Some(row) => row.optional("result")?.map_or(RecoveryState::Taken, RecoveryState::Done),
            None => RecoveryState::Waiting,
        })
    }

    /// Withdraws a request. Returns false if a worker has taken it already.
    pub async fn withdraw_recovery(&self, id: i64) -> Result<bool> {
        let mut tx = self.begin().await?;
        let delete =
            "DELETE FROM switchboard_recoveries WHERE id = ? AND is_taken = 0 RETURNING id";
        let deleted = tx.fetch(sql!(delete, id)).await?;
        tx.commit().await.map(|_| !deleted.is_empty())
    }
}
