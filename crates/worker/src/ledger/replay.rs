//! Makes failed or unhandled work due again. What succeeded never runs twice.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::accept::route;
use super::order::Lanes;
use super::sql::{Value, sql};
use super::{BATCH_MESSAGES, ENDPOINT, Filter, Ledger, OUTBOX, Record, State, Tx};
use crate::{Config, Error, Result};

/// What to replay. The default is every failed inbound message.
#[derive(Debug, Clone, Default)]
pub struct Replay {
    /// Emitted messages, in place of inbound ones.
    pub outbox: bool,
    /// Only deliveries to this endpoint.
    pub endpoint: Option<String>,
    /// Narrows the choice. Its state is `Failed` if left out, or else `Unhandled`.
    pub filter: Filter,
}

/// What a replay did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Replayed {
    /// Messages that are pending again.
    pub replayed: usize,
    /// Jobs that will not run, because their pull request has a newer one.
    pub superseded: usize,
    /// Messages that still have no handler.
    pub unhandled: usize,
}

impl Ledger {
    /// Replays in batches, calling `progress` after each. Schedules start over and attempts are kept.
    pub async fn replay(
        &self,
        config: &Config,
        replay: &Replay,
        now: Timestamp,
        mut progress: impl FnMut(Replayed),
    ) -> Result<Replayed> {
        let wanted = replay.filter.state.unwrap_or(State::Failed);
        if !matches!(wanted, State::Failed | State::Unhandled) {
            return Err(Error::Refused(
                "only failed and unhandled messages can be replayed".into(),
            ));
        }
        let named = self.find_named(replay).await?;
        let (mut total, mut after) = (Replayed::default(), 0);
        loop {
            let mut tx = self.begin().await?;
            tx.serialise().await?;
            let batch = tx.candidates(replay, wanted, after).await?;
            let Some(last) = batch.last() else { break };
            after = last.id;
            let ids = Value::list(batch.iter().map(|record| record.id));
            match wanted {
                State::Failed => tx.retry(&batch, replay.endpoint.as_deref(), now).await?,
                _ => tx.reroute(batch, config, now).await?,
            }
            for (state,) in tx
                .fetch::<(String,)>(sql!(
                    "SELECT state FROM switchboard_messages WHERE id IN (?)",
                    ids
                ))
                .await?
            {
                match State::stored(&state)? {
                    State::Pending => total.replayed += 1,
                    State::Unhandled => total.unhandled += 1,
                    _ => total.superseded += 1,
                }
            }
            tx.commit().await?;
            progress(total);
        }
        match named.filter(|_| total == Replayed::default()) {
            Some(Record { id, state: State::Unhandled, .. }) => Err(Error::Refused(format!(
                "message {id} has not failed: it is unhandled, so add --state unhandled"
            ))),
            Some(Record { id, state, .. }) if state == wanted => {
                Err(Error::Refused(format!("message {id} has no failed delivery that matches")))
            }
            Some(Record { id, state, .. }) => Err(Error::Refused(format!(
                "message {id} {}: it is {}",
                if wanted == State::Failed { "has not failed" } else { "is not unhandled" },
                state.as_str()
            ))),
            None => Ok(total),
        }
    }

    /// The one message that an id or an event id names, if one was given.
    async fn find_named(&self, replay: &Replay) -> Result<Option<Record>> {
        let name = match (&replay.filter.id, &replay.filter.event_id) {
            (Some(id), _) => format!("message {id}"),
            (None, Some(event)) => format!("event {event}"),
            (None, None) => return Ok(None),
        };
        let found = self.list(&Filter { state: None, ..replay.filter.clone() }, 100).await?;
        let (mut found, other_way): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|record| (record.source == OUTBOX) == replay.outbox);
        let describe = |record: &Record| match &record.tenant {
            Some(tenant) => format!("tenant {tenant} (id {})", record.id),
            None => format!("{} (id {})", record.source, record.id),
        };
        Err(Error::Refused(match (found.len(), other_way.is_empty()) {
            (1, _) => return Ok(found.pop()),
            (0, true) => format!("there is no {name}"),
            (0, false) if replay.outbox => format!("{name} is inbound: leave out --outbox"),
            (0, false) => format!("{name} was emitted: add --outbox"),
            _ => {
                let holders: Vec<_> = found.iter().map(describe).collect();
                format!(
                    "{name} is held by {}: nothing was replayed; choose with --id",
                    holders.join(" and ")
                )
            }
        }))
    }
}

impl Tx {
    /// A message counts as failed here if any delivery has, even while another is pending.
    async fn candidates(
        &mut self,
        replay: &Replay,
        wanted: State,
        after: i64,
    ) -> Result<Vec<Record>> {
        let direction = if replay.outbox { "=" } else { "<>" };
        let select = format!(
            "SELECT {} FROM switchboard_messages m WHERE m.id > ? AND m.source {direction} ?",
            Record::COLUMNS
        );
        let query =
            Filter { state: None, ..replay.filter.clone() }.apply(sql!(select, after, OUTBOX));
        let query = match wanted {
            State::Unhandled => query.then(sql!("AND m.state = 'unhandled'")),
            _ => query
                .then(sql!(
                    "AND m.state IN ('failed', 'pending') AND EXISTS (
                       SELECT 1 FROM switchboard_deliveries WHERE message_id = m.id AND state = 'failed'"
                ))
                .and("target = ?", replay.endpoint.as_ref().map(|id| format!("{ENDPOINT}{id}")))
                .then(sql!(")")),
        };
        self.fetch(query.then(sql!("ORDER BY m.id LIMIT ?", BATCH_MESSAGES))).await
    }

    async fn retry(
        &mut self,
        batch: &[Record],
        endpoint: Option<&str>,
        now: Timestamp,
    ) -> Result<()> {
        let ids: BTreeSet<_> = batch.iter().map(|record| record.id).collect();
        let update = sql!(
            "UPDATE switchboard_deliveries SET tries = 0, due_at = ?,
               state = CASE WHEN lane IS NULL THEN 'pending' ELSE 'blocked' END
             WHERE state = 'failed' AND message_id IN (?)",
            now,
            Value::list(ids.clone())
        );
        let update = update.and("target = ?", endpoint.map(|id| format!("{ENDPOINT}{id}")));
        let retried: Vec<(i64, Option<String>)> =
            self.fetch(update.then(sql!("RETURNING message_id, lane"))).await?;
        let mut lanes = Lanes::default();
        for (id, lane) in retried {
            let record = &batch[batch.partition_point(|record| record.id < id)];
            lanes.add(&record.source, lane.as_deref());
        }
        self.settle(lanes, ids, now).await
    }

    async fn reroute(&mut self, batch: Vec<Record>, config: &Config, now: Timestamp) -> Result<()> {
        let routed = batch.into_iter().map(|record| (route(&record, config), record));
        let routed: Vec<_> = routed
            .filter(|(targets, _)| !targets.is_empty())
            .map(|(targets, record)| (record, targets))
            .collect();
        let ids = routed.iter().map(|(record, _)| record.id).collect();
        self.add_deliveries(routed, now).await?;
        self.settle(Lanes::default(), ids, now).await
    }
}
