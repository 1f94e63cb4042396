//! Removes what messages said, and every copy of it. What identifies them stays.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use super::batch::{Acting, Batch, Batches};
use crate::database::sql::{Value, row, sql};
use crate::error::Result;
use crate::event::Event;
use crate::find::{Dialect, Order, Selection};
use crate::handle::{Ledger, Tx, despite_deadlocks};
use crate::records::{OUTBOX, Record};

/// Stands in for an error, since having none would mean success.
const ERASED: &str = "erased";
/// How many lifecycle events one statement looks through.
const LIFECYCLE_WINDOW: i64 = 5000;

impl Ledger {
    /// Erases the selected messages, and the emitted events that would have become such messages,
    /// and says how many. Call [`finish_erasing`](Self::finish_erasing) afterwards.
    pub async fn erase(&self, selection: &Selection, acting: Acting<'_>) -> Result<usize> {
        // These first: one that a worker takes meanwhile is then found among the messages.
        let mut total = self.erase_staged(selection, acting).await?;
        let mut batches = Batches::start(self, selection, Order::NewestFirst).await?;
        while let Some(batch) = batches.next().await? {
            let erase = || async {
                let mut tx = self.begin_in_turn().await?;
                let count = tx.erase(&batch, acting.actor, self.dialect()).await?;
                tx.commit().await.map(|_| count)
            };
            let count = if acting.dry_run {
                batch.messages.len()
            } else {
                despite_deadlocks(erase).await?
            };
            (acting.progress)(count);
            total += count;
        }
        Ok(total)
    }

    /// Erases what a tenant has besides messages and endpoints: the payloads that its idempotency
    /// keys remember, even of messages that have been pruned, and the types that it has emitted.
    pub async fn forget_tenant(&self, tenant: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.execute(sql!("DELETE FROM switchboard_emitted_types WHERE tenant = ?", tenant)).await?;
        if !tx.is_postgres() {
            let blank =
                "UPDATE switchboard_keys SET content = '' WHERE tenant = ? AND content <> ''";
            tx.execute(sql!(blank, tenant)).await?;
        }
        tx.note_erasure().await?;
        tx.commit().await.map(drop)
    }

    /// Removes the last traces of all that has been erased, by an interrupted run too: errors in
    /// lifecycle events, and on SQLite what is left in the file and its log. A large file may still
    /// [need compacting](Self::needs_compacting).
    pub async fn finish_erasing(&self) -> Result<()> {
        self.erase_lifecycle_errors().await?;
        self.compact_if_harmless().await
    }

    /// Lifecycle events are kept for a day and have no index by message, so it looks at them all.
    async fn erase_lifecycle_errors(&self) -> Result<()> {
        let end = async |which| -> Result<i64> {
            let query = format!("SELECT {which}(id) FROM switchboard_lifecycle");
            Ok(self.read(sql!(query)).await?.value()?.unwrap_or_default())
        };
        let (first, last) = (end("min").await?, end("max").await?);
        let with_errors = format!(
            "SELECT id, event FROM switchboard_lifecycle WHERE id >= ? AND id < ? AND {}",
            self.dialect().holds("event")
        );
        for start in (first..=last).step_by(LIFECYCLE_WINDOW as usize) {
            let mut events = Vec::<(i64, Event)>::new();
            for row in
                self.read(sql!(&with_errors, start, start + LIFECYCLE_WINDOW, "\"error\":")).await?
            {
                let event = serde_json::from_str::<Event>(&row.get::<String>("event")?).ok();
                let position = row.get("id")?;
                events.extend(event.map(|event| (position, event)));
            }
            events.retain(|(_, event)| event.error.as_deref() != Some(ERASED));
            if !events.is_empty() {
                self.rewrite_events_of_erased(events).await?;
            }
        }
        Ok(())
    }

    async fn rewrite_events_of_erased(&self, mut events: Vec<(i64, Event)>) -> Result<()> {
        let erased = sql!(
            "SELECT id FROM switchboard_messages WHERE id IN (?) AND erased_at IS NOT NULL",
            Value::list(events.iter().map(|(_, event)| event.id))
        );
        let erased: HashSet<i64> = self.read(erased).await?.column()?.into_iter().collect();
        events.retain(|(_, event)| erased.contains(&event.id));
        if events.is_empty() {
            return Ok(());
        }
        let rows = Value::rows(events.into_iter().map(|(position, event)| {
            row![position, Event { error: Some(ERASED.into()), ..event }.to_json()]
        }));
        let update = "WITH v (place, rewritten) AS (VALUES ?)
                      UPDATE switchboard_lifecycle SET event = rewritten FROM v WHERE id = place";
        let mut tx = self.begin().await?;
        tx.execute(sql!(update, rows)).await?;
        tx.commit().await.map(drop)
    }
}

impl Tx {
    /// Cancels what waits, erases the messages, and says how many had not been erased before.
    pub(super) async fn erase(
        &mut self,
        batch: &Batch,
        actor: &str,
        dialect: Dialect,
    ) -> Result<usize> {
        self.cancel(batch, &Selection::default(), dialect).await?;
        let erase = sql!(
            "UPDATE switchboard_messages SET erased_at = ?, subject = NULL, label = NULL, size = 0,
               refusal = CASE WHEN refusal IS NOT NULL THEN ? END
             WHERE id IN (?) AND erased_at IS NULL RETURNING id",
            Timestamp::now(),
            ERASED,
            batch.ids()
        );
        let erased: BTreeSet<i64> = self.fetch(erase).await?.column()?.into_iter().collect();
        let error = format!("error = CASE WHEN error IS NOT NULL THEN '{ERASED}' END");
        for statement in [
            "DELETE FROM switchboard_bodies WHERE message_id IN (?)".into(),
            format!("UPDATE switchboard_deliveries SET lane = NULL, url = NULL, {error} WHERE message_id IN (?)"),
            format!(
                "UPDATE switchboard_attempts SET output = '', url = NULL, {error}
                 WHERE delivery_id IN (SELECT id FROM switchboard_deliveries WHERE message_id IN (?))"
            ),
        ] {
            self.execute(sql!(statement, batch.ids())).await?;
        }
        self.note_erasure().await?;
        self.forget_pull_requests(batch).await?;
        self.blank_keys(&batch.messages).await?;
        self.note_action(&erased, "erase", actor, None).await?;
        Ok(erased.len())
    }

    /// Forgets the rank of each pull request that has no job left, unless its preview is still
    /// deployed: that one must keep its label from others, and its late jobs must stay late.
    async fn forget_pull_requests(&mut self, batch: &Batch) -> Result<()> {
        let jobs = batch
            .messages
            .iter()
            .filter_map(|job| Some(row![job.subject.as_ref()?, job.label.as_ref()?]));
        let jobs = Value::rows(jobs);
        let collation = if self.is_postgres() { "COLLATE \"C\"" } else { "" };
        let delete = format!(
            "WITH v (name, its_label) AS (VALUES ?)
             DELETE FROM switchboard_previews WHERE subject IN (SELECT name FROM v
               WHERE NOT EXISTS (SELECT 1 FROM switchboard_labels WHERE label = its_label AND subject = name)
                 AND NOT EXISTS (SELECT 1 FROM switchboard_messages
                                 WHERE subject {collation} = name AND label IS NOT NULL))"
        );
        self.execute(sql!(delete, jobs)).await
    }

    /// On SQLite an idempotency key remembers the whole payload. With none, any repeat is dropped.
    pub(super) async fn blank_keys(&mut self, messages: &[Record]) -> Result<()> {
        if self.is_postgres() {
            return Ok(());
        }
        let emitted = messages.iter().filter(|message| message.source == OUTBOX);
        let emitted = Value::rows(emitted.map(|message| {
            row![
                message.received_at,
                message.tenant.as_deref().unwrap_or_default(),
                &message.event_id
            ]
        }));
        self.execute(sql!(
            "WITH v (emitted_at, owner, event) AS (VALUES ?)
             UPDATE switchboard_keys SET content = '' WHERE rowid IN (
               SELECT k.rowid FROM v CROSS JOIN switchboard_keys k INDEXED BY switchboard_keys_age
               WHERE k.created_at = emitted_at AND k.tenant = owner AND k.event_id = event)",
            emitted
        ))
        .await
    }
}
