//! Erases emitted events that no worker has made into messages yet.

use std::collections::{HashSet, VecDeque};

use jiff::Timestamp;
use switchboard_api::pattern;

use super::{Acting, BATCH_MESSAGES, Batch, despite_deadlocks};
use crate::accept::{BATCH_BYTES, NewMessage};
use crate::database::rows::FromRow;
use crate::database::sql::{Value, row, sql};
use crate::error::Result;
use crate::find::{Selection, fitting};
use crate::handle::{Ledger, Tx};
use crate::records::{OUTBOX, Record, State, storable};
use crate::staged::Staged;

impl Selection {
    /// Whether an event that is not a message yet can be among what it means.
    fn reaches_staged(&self) -> bool {
        self.ids.is_empty()
            && self.subject.is_none()
            && !self.inbound_only
            && !self.concerns_deliveries()
            && self.source.as_ref().is_none_or(|source| source == OUTBOX)
            && self.state.is_none_or(|state| state == State::Pending)
    }
}

impl Ledger {
    /// The next staged events after an id that a selection means, payloads aside, and the id to go
    /// on from; `None` at the end.
    pub(super) async fn staged_after(
        &self,
        after: i64,
        selection: &Selection,
    ) -> Result<Option<(Vec<Staged>, i64)>> {
        let query =
            sql!(format!("{} FROM switchboard_staged WHERE id > ?", self.select_staged()), after)
                .and("tenant = ?", selection.tenant.as_ref())
                .and("event_id = ?", selection.event_id.as_ref())
                .and("emitted_at >= ?", selection.since)
                .and("emitted_at < ?", selection.until)
                .then(sql!("ORDER BY id LIMIT ?", BATCH_MESSAGES));
        let rows = self.read(query).await?;
        let mut staged: Vec<_> = rows.0.iter().map(Staged::from_row).collect::<Result<_>>()?;
        let Some(last) = staged.last().map(|event| event.id) else { return Ok(None) };
        if let Some(wanted) = &selection.event_type {
            staged.retain(|event| pattern::matches(wanted, &event.line.event_type));
        }
        Ok(Some((staged, last)))
    }

    pub(super) async fn erase_staged(
        &self,
        selection: &Selection,
        acting: Acting<'_>,
    ) -> Result<usize> {
        let (mut total, mut after) = (0, 0);
        while selection.reaches_staged()
            && let Some((staged, last)) = self.staged_after(after, selection).await?
        {
            after = last;
            let mut staged = VecDeque::from(staged);
            while !staged.is_empty() {
                let count = fitting(staged.iter().map(|event| event.size), BATCH_BYTES);
                let mut some: Vec<_> = staged.drain(..count).collect();
                if let Some(test) = &selection.payload {
                    let ids: Vec<_> = some.iter().map(|event| event.id).collect();
                    let payloads = self.staged_payloads(ids.into_iter()).await?;
                    some.retain(|event| {
                        payloads.get(&event.id).is_some_and(|bytes| (test.passes)(&storable(bytes)))
                    });
                }
                let count = match acting.dry_run || some.is_empty() {
                    true => some.len(),
                    false => despite_deadlocks(|| self.erase_events(&some, acting.actor)).await?,
                };
                (acting.progress)(count);
                total += count;
            }
        }
        Ok(total)
    }

    /// Each becomes an erased message, so that its id stays used. One that the database would not
    /// take as a message just goes.
    async fn erase_events(&self, events: &[Staged], actor: &str) -> Result<usize> {
        let mut tx = self.begin_in_turn().await?;
        let take = sql!(
            "DELETE FROM switchboard_staged WHERE id IN (?) RETURNING CASE WHEN refusal IS NULL THEN id END",
            Value::list(events.iter().map(|event| event.id))
        );
        let taken = tx.fetch(take).await?;
        let count = taken.0.len();
        let storable: HashSet<i64> = taken.column()?.into_iter().collect();

        let records: Vec<_> = events.iter().map(cancelled_record).collect();
        tx.blank_keys(&records).await?;
        let mut messages = Vec::new();
        for (event, record) in events.iter().zip(records) {
            if storable.contains(&event.id) {
                messages.push(NewMessage { record, body: String::new(), deliveries: Vec::new() });
            }
        }
        let stored = tx.accept_returning(messages.iter().collect(), Timestamp::now()).await?;
        let undelivered = stored.iter().map(|message| message.id).collect();
        tx.erase(&Batch { messages: stored, undelivered }, actor, self.dialect()).await?;
        tx.commit().await.map(|_| count)
    }
}

fn cancelled_record(event: &Staged) -> Record {
    Record {
        tenant: event.line.tenant.clone(),
        event_type: Some(event.line.event_type.clone()),
        state: State::Cancelled,
        ..Record::new(OUTBOX, event.event_id.clone(), event.emitted_at)
    }
}

impl Tx {
    /// Stores emitted messages, and returns their records with their ids.
    pub(crate) async fn accept_returning(
        &mut self,
        messages: Vec<&NewMessage>,
        now: Timestamp,
    ) -> Result<Vec<Record>> {
        let names = Value::rows(messages.iter().map(|NewMessage { record, .. }| {
            row![&record.event_id, record.tenant.as_deref().unwrap_or_default()]
        }));
        self.accept(messages, now).await?;
        let query = format!(
            "WITH v (event, owner) AS (VALUES ?) SELECT {} FROM v CROSS JOIN switchboard_messages m
             WHERE m.event_id = event AND m.source || '' = '{OUTBOX}' AND m.tenant || '' = owner",
            Record::COLUMNS
        );
        self.fetch(sql!(query, names)).await?.records()
    }
}
