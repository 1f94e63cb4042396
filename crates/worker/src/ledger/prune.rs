//! Retention. Failed and unhandled messages stay, and so does each pull request's newest rank.

use std::time::Duration;

use jiff::Timestamp;

use super::Ledger;
use super::sql::{Value, sql};
use crate::{Config, Result};

const LIFECYCLE_RETENTION: Duration = Duration::from_hours(24);

impl Ledger {
    /// Deletes what is past its time, in short transactions, and says how many messages that was.
    /// With nothing to delete it writes nothing.
    pub async fn prune(&self, config: &Config, now: Timestamp) -> Result<usize> {
        let mut pruned = 0;
        let old = "SELECT id FROM switchboard_messages WHERE state IN ('processed', 'superseded') AND changed_at < ? LIMIT 500";
        loop {
            let ids: Vec<(i64,)> = self.read(sql!(old, now - config.retention)).await?;
            if ids.is_empty() {
                break;
            }
            pruned += ids.len();
            let mut tx = self.begin().await?;
            for delete in [
                "switchboard_attempts WHERE delivery_id IN (SELECT id FROM switchboard_deliveries WHERE message_id IN (?))",
                "switchboard_deliveries WHERE message_id IN (?)",
                "switchboard_bodies WHERE message_id IN (?)",
                "switchboard_messages WHERE id IN (?)",
            ] {
                tx.execute(sql!(
                    format!("DELETE FROM {delete}"),
                    Value::list(ids.iter().map(|(id,)| *id))
                ))
                .await?;
            }
            tx.commit().await?;
        }
        // The newest event stays, to show `tail` where the log ends.
        let events = "id < (SELECT max(id) FROM switchboard_lifecycle) AND created_at < ?";
        self.expire("switchboard_lifecycle", "id", events, now - LIFECYCLE_RETENTION).await?;
        let window = config.outbox.idempotency_window;
        self.expire("switchboard_keys", "tenant, idempotency_key", "created_at < ?", now - window)
            .await?;
        Ok(pruned)
    }

    async fn expire(
        &self,
        table: &str,
        key: &str,
        condition: &str,
        before: Timestamp,
    ) -> Result<()> {
        let old = format!("SELECT {key} FROM {table} WHERE {condition} LIMIT");
        while !self.read::<()>(sql!(format!("{old} 1"), before)).await?.is_empty() {
            let mut tx = self.begin().await?;
            // Tested again on the row itself, which an application may have renewed meanwhile.
            let delete =
                format!("DELETE FROM {table} WHERE ({key}) IN ({old} 5000) AND {condition}");
            tx.execute(sql!(delete, before, before)).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}
