//! Sends an endpoint what it failed to get or missed.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::batch::{Acting, Batch, Batches};
use super::replay::start_over;
use crate::accept::NewDelivery;
use crate::database::rows::Rows;
use crate::database::sql::{Sql, Value, sql};
use crate::endpoints::Endpoint;
use crate::error::Result;
use crate::find::{Confirmation, Counted, Order, Selection, event_key};
use crate::handle::{Ledger, despite_deadlocks};
use crate::labels::read_channels;
use crate::records::{DeliveryState, OUTBOX, Partition, Record, State, Target};

/// What a recovery sent, or would send.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recovered {
    /// How many events.
    pub count: usize,
    /// When the oldest of them was emitted. Only a dry run gives it.
    pub oldest: Option<Timestamp>,
}

impl Recovered {
    fn add(&mut self, count: usize, emitted_at: Timestamp) {
        self.count += count;
        self.oldest = Some(self.oldest.map_or(emitted_at, |oldest| oldest.min(emitted_at)));
    }
}

/// Which events a recovery is about.
#[derive(Debug, Clone, Copy, Default)]
pub struct RecoverySpan {
    /// Those that were emitted from this time on.
    pub since: Timestamp,
    /// Only those that were emitted before this time, if it is given.
    pub until: Option<Timestamp>,
    /// Only those whose delivery to the endpoint has failed for good.
    pub only_failed: bool,
    /// Whether to leave out a missed event whose delivery to any other endpoint has been cancelled.
    pub without_cancelled: bool,
}

/// One recovery, from batch to batch.
struct Recovery<'a> {
    ledger: &'a Ledger,
    endpoint: &'a Endpoint,
    target: Target,
    span: RecoverySpan,
    acting: Acting<'a>,
    confirmation: &'a Confirmation,
}

/// What an endpoint lacks of one batch.
#[derive(Default)]
struct Lacking<'a> {
    /// Messages whose delivery to it has failed, or waits for a retry or for a pause to end.
    failed: BTreeSet<i64>,
    /// Messages of the types that it wants now, which have no delivery to it.
    missed: Vec<&'a Record>,
}

impl Ledger {
    /// Makes due whatever was emitted for an endpoint's tenant within a span, and that the endpoint
    /// lacks. What someone has cancelled stays so.
    pub async fn recover(
        &self,
        endpoint: &Endpoint,
        span: RecoverySpan,
        confirmation: &Confirmation,
        acting: Acting<'_>,
    ) -> Result<Recovered> {
        let mut selection = Selection {
            source: Some(OUTBOX.into()),
            tenant: Some(endpoint.tenant.clone().unwrap_or_default()),
            since: Some(span.since),
            until: span.until,
            ..Selection::default()
        };
        let recovery = Recovery {
            ledger: self,
            endpoint,
            target: Target::endpoint(endpoint.id),
            span,
            acting,
            confirmation,
        };
        let mut total = Recovered::default();
        if span.only_failed {
            // No delivery of a staged event has failed.
        } else if acting.dry_run {
            (total, selection.before) = recovery.count_staged().await?;
        } else {
            // Every event that the endpoint lacks is then a message, whatever a worker does meanwhile.
            self.unstage_where(&selection, |event, deliveries| {
                endpoint.wants(&event.partition.event_type, &event.labels.channels)
                    && deliveries.iter().all(|delivery| delivery.target != recovery.target)
            })
            .await?;
            despite_deadlocks(|| recovery.end_pause()).await?;
        }
        let mut batches = Batches::start(self, &selection, Order::OldestFirst).await?;
        while let Some(batch) = batches.next().await? {
            let lacking = recovery.lacking(&batch, self.read(recovery.look_at(&batch)).await?)?;
            let before = total.count;
            if acting.dry_run {
                let failed = batch.messages.iter().filter(|one| lacking.failed.contains(&one.id));
                for message in failed.chain(lacking.missed) {
                    confirmation.record(Counted::NewlyRouted, [message.id]);
                    total.add(1, message.received_at);
                }
            } else if !lacking.failed.is_empty() || !lacking.missed.is_empty() {
                total.count += despite_deadlocks(|| recovery.send(&batch)).await?;
            }
            (acting.progress)(total.count - before);
        }
        Ok(total)
    }
}

impl Recovery<'_> {
    /// Counts the staged events that the endpoint would miss. Also returns the id that the next
    /// message will have at least. One statement reads both, so an event that a worker takes
    /// meanwhile is counted exactly once.
    async fn count_staged(&self) -> Result<(Recovered, Option<i64>)> {
        // Events are counted in groups, unless each must be recorded for a confirmation.
        let query = sql!(
            "SELECT event_type, channels, endpoints_version, CASE WHEN ? = 1 THEN event_id END AS event_id,
               min(emitted_at) AS oldest, count(*) AS number FROM switchboard_staged
             WHERE tenant = ? AND emitted_at >= ? AND emitted_at < ? AND refusal IS NULL GROUP BY 1, 2, 3, 4
             UNION ALL
             SELECT NULL, NULL, NULL, NULL, NULL, coalesce((SELECT max(id) FROM switchboard_messages), 0) + 1",
            matches!(self.confirmation, Confirmation::Counting(_)),
            self.endpoint.tenant.as_deref().unwrap_or_default(),
            self.span.since,
            self.span.until.unwrap_or(Timestamp::MAX)
        );
        let (mut total, mut next_id, mut audiences) = (Recovered::default(), None, HashMap::new());
        for row in self.ledger.read(query).await? {
            let Some(event_type) = row.optional::<String>("event_type")? else {
                next_id = Some(row.get("number")?);
                continue;
            };
            let channels = read_channels(&row)?;
            if !self.endpoint.wants(&event_type, &channels) {
                continue;
            }
            let partition = Partition { tenant: self.endpoint.tenant.clone(), event_type };
            if !audiences.contains_key(&partition) {
                audiences.insert(partition.clone(), self.ledger.audience(&partition).await?);
            }
            if !audiences[&partition].includes(
                &self.target,
                row.get("endpoints_version")?,
                &channels,
            ) {
                total.add(row.get("number")?, row.get("oldest")?);
                let id = row.optional::<String>("event_id")?;
                let key = id.map(|id| event_key(partition.tenant.as_deref(), &id));
                self.confirmation.record(Counted::StagedEvent, key);
            }
        }
        Ok((total, next_id))
    }

    /// Ends a pause that the endpoint asked for with `Retry-After`.
    async fn end_pause(&self) -> Result<()> {
        let mut tx = self.ledger.begin().await?;
        tx.end_pauses(std::slice::from_ref(&self.target)).await?;
        tx.commit().await.map(drop)
    }

    /// Selects each message that is still whole, with its delivery to the endpoint if it has one.
    fn look_at(&self, batch: &Batch) -> Sql {
        let query = sql!(
            "SELECT m.id, d.state, d.due_at FROM switchboard_messages m
             LEFT JOIN switchboard_deliveries d ON d.message_id = m.id AND d.target = ?
             WHERE m.id IN (?) AND m.erased_at IS NULL AND m.refusal IS NULL",
            &self.target,
            batch.ids()
        );
        if !self.span.without_cancelled {
            return query;
        }
        query.then(sql!(
            "AND (d.id IS NOT NULL OR NOT EXISTS (
               SELECT 1 FROM switchboard_deliveries WHERE message_id = m.id AND state = 'cancelled'))"
        ))
    }

    fn lacking<'b>(&self, batch: &'b Batch, looked_at: Rows) -> Result<Lacking<'b>> {
        let rows: Result<HashMap<i64, _>> =
            looked_at.0.iter().map(|row| Ok((row.get("id")?, row))).collect();
        let (rows, now, mut lacking) = (rows?, Timestamp::now(), Lacking::default());
        let is_paused = self.endpoint.paused_until.is_some_and(|until| until > now);
        let is_confirmed =
            |one: &Record| self.confirmation.allows_in(one, Counted::NewlyRouted, one.id);
        for message in batch.messages.iter().filter(|one| !one.is_test() && is_confirmed(one)) {
            let Some(row) = rows.get(&message.id) else { continue };
            let event_type = message.event_type.as_deref().unwrap_or_default();
            match row.optional("state")? {
                Some(DeliveryState::Failed) => _ = lacking.failed.insert(message.id),
                _ if self.span.only_failed => {}
                Some(DeliveryState::Pending)
                    if is_paused || row.get::<Timestamp>("due_at")? > now =>
                {
                    lacking.failed.insert(message.id);
                }
                None if message.state != State::Cancelled
                    && self.endpoint.wants(event_type, &message.labels.channels) =>
                {
                    lacking.missed.push(message);
                }
                _ => {}
            }
        }
        Ok(lacking)
    }

    async fn send(&self, batch: &Batch) -> Result<usize> {
        let mut tx = self.ledger.begin_in_turn().await?;
        let now = Timestamp::now();
        // Again, now that no other recovery can be adding the same deliveries.
        let lacking = self.lacking(batch, tx.fetch(self.look_at(batch)).await?)?;
        let update = start_over(now).then(sql!(
            "WHERE d.target = ? AND d.message_id IN (?) AND d.state || '' IN ('failed', 'pending')
             RETURNING message_id, lane",
            &self.target,
            Value::list(lacking.failed)
        ));
        let (mut ids, mut touched) = batch.touched(&tx.fetch(update).await?)?;

        let url = Some(self.endpoint.url.clone());
        let delivery = [NewDelivery::to_endpoint(self.target.clone(), url)];
        let mut routed = Vec::new();
        for message in lacking.missed {
            routed.push((message.clone(), &delivery[..]));
            touched.message(message.id);
            ids.insert(message.id);
        }
        tx.add_deliveries(&routed, now).await?;
        tx.settle(touched, now).await?;
        tx.note_action(&ids, "recover", self.acting.actor, Some(&self.target)).await?;
        tx.commit().await.map(|_| ids.len())
    }
}
