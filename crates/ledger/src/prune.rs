//! Retention. Pending, failed and unhandled messages stay, and so does each pull request's rank.

use std::time::Duration;

use jiff::Timestamp;

use crate::database::sql::{Value, row, sql};
use crate::error::Result;
use crate::find::{Order, Selection, Walk, fitting};
use crate::handle::Ledger;
use crate::migrate::OTHERS_TABLES;
use crate::records::{OUTBOX, State};
use crate::requests::REQUEST_RETENTION;

const LIFECYCLE_RETENTION: Duration = Duration::from_hours(24);
const INCIDENT_RETENTION: Duration = Duration::from_hours(100 * 24);
const REFUSAL_RETENTION: Duration = Duration::from_hours(7 * 24);
/// How far back the counts by the minute go.
pub const ACTIVITY_RETENTION: Duration = Duration::from_hours(8 * 24);
const FINISHED: [State; 4] =
    [State::Processed, State::Superseded, State::Filtered, State::Cancelled];
/// How much one transaction deletes, so that it holds the lock for a moment only.
const BATCH_MESSAGES: usize = 200;
const BATCH_ROWS: usize = 5000;
const BATCH_BYTES: usize = 2 << 20;
const BATCH_PAGES: usize = 500;

/// How long things are kept.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// A message, after it has finished.
    pub messages: Duration,
    /// An inbound event's id, after it was received, even if its message has gone.
    pub event_ids: Duration,
    /// An idempotency key.
    pub idempotency_keys: Duration,
    /// An entry of the audit trail.
    pub audit: Duration,
}

/// Rows of one table that can expire.
struct Expiry {
    table: &'static str,
    /// Columns that pick out a row, or rows that expire together.
    key: &'static str,
    /// Has one `?`, for `before`.
    condition: &'static str,
    before: Timestamp,
}

impl Ledger {
    /// Deletes what is past its time, in short transactions, and says how many messages that was.
    /// With nothing to delete it writes nothing.
    pub async fn prune(&self, retention: Retention, now: Timestamp) -> Result<usize> {
        let ledger = self.freeing_room();
        let pruned = ledger.prune_messages(retention, now).await;
        let expired = ledger.expire_rows(retention, now).await;
        // Whatever did go makes room for the rest, so the file shrinks even after a failure.
        ledger.shrink(pruned.as_ref().is_ok_and(|count| *count > 0)).await?;
        expired.and(pruned)
    }

    async fn expire_rows(&self, retention: Retention, now: Timestamp) -> Result<()> {
        let expiry =
            |table, key, condition, age| Expiry { table, key, condition, before: now - age };
        // The newest event stays, to show `tail` where the log ends.
        let old_events = "id < (SELECT max(id) FROM switchboard_lifecycle) AND created_at < ?";
        // History is needed until every event that was emitted during it has been staged.
        let old_history = "until < ? AND NOT EXISTS (SELECT 1 FROM switchboard_staged WHERE endpoints_version < until_version)";
        for expiry in [
            expiry("switchboard_lifecycle", "id", old_events, LIFECYCLE_RETENTION),
            expiry(
                "switchboard_keys",
                "tenant, idempotency_key",
                "created_at < ?",
                retention.idempotency_keys,
            ),
            expiry(
                "switchboard_pruned",
                "event_id, source",
                "received_at < ?",
                retention.event_ids,
            ),
            expiry("switchboard_requests", "request_key", "created_at < ?", REQUEST_RETENTION),
            expiry("switchboard_audit", "id", "done_at < ?", retention.audit),
            expiry("switchboard_incidents", "id", "closed_at < ?", INCIDENT_RETENTION),
            expiry("switchboard_refused", "receipt", "received_at < ?", REFUSAL_RETENTION),
            expiry("switchboard_refusal_counts", "hour", "hour < ?", REFUSAL_RETENTION),
            expiry("switchboard_recoveries", "id", "requested_at < ?", LIFECYCLE_RETENTION),
            expiry(
                "switchboard_nodes",
                "id",
                "is_retired = 1 AND reported_at < ?",
                LIFECYCLE_RETENTION,
            ),
            expiry("switchboard_activity", "minute", "minute < ?", ACTIVITY_RETENTION),
            expiry("switchboard_portal_links", "link_hash", "expires_at < ?", Duration::ZERO),
            expiry("switchboard_old_secrets", "endpoint_id", "until < ?", Duration::ZERO),
            expiry("switchboard_pauses", "endpoint_id", old_history, LIFECYCLE_RETENTION),
            expiry("switchboard_endpoint_types", "endpoint_id", old_history, LIFECYCLE_RETENTION),
        ] {
            self.expire(&expiry).await?;
        }
        Ok(())
    }

    async fn prune_messages(&self, retention: Retention, now: Timestamp) -> Result<usize> {
        let before = now - retention.messages;
        let (mut pruned, mut out_of_room) = (0, None);
        for state in FINISHED {
            let old = Selection { state: Some(state), until: Some(before), ..Selection::default() };
            let mut walk = Walk::start(self, &old, Order::OldestFirst).await?;
            while let Some(found) = walk.next(BATCH_MESSAGES).await? {
                let mut expired =
                    Vec::from_iter(found.iter().filter(|one| one.record.changed_at < before));
                while !expired.is_empty() {
                    let count = fitting(expired.iter().map(|one| one.size), BATCH_BYTES);
                    let ids = expired.drain(..count).map(|one| one.record.id).collect();
                    match self.delete_messages(ids, retention, now).await {
                        // One very large message must not keep the smaller ones after it.
                        Err(error) if error.is_disk_full() && count == 1 => {
                            out_of_room = Some(error)
                        }
                        deleted => pruned += deleted?,
                    }
                }
            }
        }
        out_of_room.map_or(Ok(pruned), Err)
    }

    /// Deletes those of the messages that are past their time, and says how many.
    async fn delete_messages(
        &self,
        ids: Vec<i64>,
        retention: Retention,
        now: Timestamp,
    ) -> Result<usize> {
        let mut tx = self.begin_in_turn().await?;
        // Read again under the lock, since someone may have replayed one meanwhile.
        let mut messages = tx.lock_messages(ids).await?;
        let stopping = tx.stopping_messages().await?;
        messages.retain(|one| !stopping.contains(&one.id));
        messages.retain(|one| {
            FINISHED.contains(&one.state) && one.changed_at < now - retention.messages
        });
        let remembered = messages
            .iter()
            .filter(|one| one.source != OUTBOX && one.received_at >= now - retention.event_ids)
            .map(|one| row![&one.event_id, &one.source, one.received_at]);
        let remember = "INSERT INTO switchboard_pruned (event_id, source, received_at) VALUES ? ON CONFLICT DO NOTHING";
        tx.execute(sql!(remember, Value::rows(remembered))).await?;
        tx.fingerprint_keys(&messages).await?;
        for rows in [
            "switchboard_attempts WHERE delivery_id IN (SELECT id FROM switchboard_deliveries WHERE message_id IN (?))",
            "switchboard_deliveries WHERE message_id IN (?)",
            "switchboard_actions WHERE message_id IN (?)",
            "switchboard_bodies WHERE message_id IN (?)",
            "switchboard_messages WHERE id IN (?)",
        ] {
            let ids = Value::list(messages.iter().map(|message| message.id));
            tx.execute(sql!(format!("DELETE FROM {rows}"), ids)).await?;
        }
        messages.iter().for_each(|message| tx.counts.leave(message, message.state));
        tx.commit().await.map(|_| messages.len())
    }

    async fn expire(&self, &Expiry { table, key, condition, before }: &Expiry) -> Result<()> {
        let old = format!("SELECT {key} FROM {table} WHERE {condition} LIMIT");
        while !self.read(sql!(format!("{old} 1"), before)).await?.is_empty() {
            let mut tx = self.begin().await?;
            // Tested again on the row itself, which an application may have renewed meanwhile.
            let delete = format!(
                "DELETE FROM {table} WHERE ({key}) IN ({old} {BATCH_ROWS}) AND {condition}"
            );
            tx.execute(sql!(delete, before, before)).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Gives a SQLite file's free pages back, a few at a time, if the file is ours alone. A few free
    /// pages are normal, and are left for reuse unless it `has_pruned`.
    async fn shrink(&self, has_pruned: bool) -> Result<()> {
        const INCREMENTAL: i64 = 2;

        if self.is_postgres()
            || self.read(sql!("PRAGMA auto_vacuum")).await?.value()? != Some(INCREMENTAL)
            || !self.read(sql!(OTHERS_TABLES)).await?.is_empty()
        {
            return Ok(());
        }
        let free: usize =
            self.read(sql!("PRAGMA freelist_count")).await?.value()?.unwrap_or_default();
        if free < BATCH_PAGES && !has_pruned {
            return Ok(());
        }
        for _ in 0..free.div_ceil(BATCH_PAGES) {
            let mut tx = self.begin().await?;
            tx.execute(sql!(format!("PRAGMA incremental_vacuum({BATCH_PAGES})"))).await?;
            tx.commit().await?;
        }
        // The file gets shorter at its log's next checkpoint, and a low disk needs the log's room too.
        if self.opened().await?.sqlite.as_ref().is_some_and(|sqlite| sqlite.disk.is_low()) {
            return self.empty_log(Duration::ZERO).await.map(drop);
        }
        self.read(sql!("PRAGMA wal_checkpoint(PASSIVE)")).await.map(drop)
    }
}
