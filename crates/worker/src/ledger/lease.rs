//! The dispatcher's one transaction: record what finished, renew what is held, lease what is due.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row};

use super::sql::{Value, row, sql};
use super::{Finished, Ledger, Record, Tx};
use crate::{Event, Result};

/// A body up to this size comes with its lease; a larger one is loaded when it is needed.
const INLINE_BYTES: usize = 32 << 10;

pub(crate) struct Round {
    /// This worker's token.
    pub(crate) lease: i64,
    pub(crate) now: Timestamp,
    /// The same moment by the steady clock.
    pub(crate) began: std::time::Instant,
    /// When leases on handlers and on endpoints will end.
    pub(crate) until: [Timestamp; 2],
    /// Whether it may touch a lane.
    pub(crate) ordered: bool,
    /// Whether to take work whose lease has ended.
    pub(crate) take_over: bool,
    pub(crate) finished: Vec<Finished>,
    pub(crate) renew: Vec<i64>,
    /// How many deliveries to lease for each target.
    pub(crate) wants: Vec<(String, usize)>,
}

#[derive(Default)]
pub(crate) struct RoundResult {
    pub(crate) leased: Vec<Leased>,
    /// Deliveries that could not be renewed, because another worker has them.
    pub(crate) lost: Vec<i64>,
    /// Targets whose lanes moved on without anything being leased.
    pub(crate) again: BTreeSet<String>,
    pub(crate) events: Vec<Event>,
}

/// A delivery that this worker holds.
#[derive(Clone)]
pub(crate) struct Leased {
    pub(crate) id: i64,
    pub(crate) target: String,
    pub(crate) url: Option<String>,
    pub(crate) lane: Option<String>,
    /// Attempts so far in this schedule.
    pub(crate) tries: usize,
    pub(crate) size: usize,
    pub(crate) body: Option<Bytes>,
    pub(crate) message: Record,
}

impl Ledger {
    /// The targets that have work due. It hops along the index, so a backlog costs nothing.
    pub(crate) async fn due_targets(&self, now: Timestamp) -> Result<Vec<String>> {
        let pending = "FROM switchboard_deliveries WHERE state = 'pending'";
        let query = format!(
            "WITH RECURSIVE t (name) AS (
               SELECT min(target) {pending}
               UNION ALL SELECT (SELECT min(target) {pending} AND target > name) FROM t WHERE name IS NOT NULL)
             SELECT name FROM t WHERE (SELECT min(due_at) {pending} AND target = name) <= ?"
        );
        Ok(self.read(sql!(query, now)).await?.into_iter().map(|(name,)| name).collect())
    }

    pub(crate) async fn round(&self, round: &Round) -> Result<RoundResult> {
        let mut tx = self.begin().await?;
        if round.ordered {
            tx.serialise().await?;
        }
        let renewed: HashSet<_> =
            tx.hold(round, round.renew.clone(), true).await?.into_iter().collect();
        tx.finish(round.lease, &round.finished, round.now).await?;

        let (mut leased, mut refused) = (Vec::new(), Vec::new());
        for delivery in tx.lease(round).await? {
            let refusal = match delivery.message.label {
                Some(_) => tx.admit_job(&delivery).await?,
                None => None,
            };
            match refusal {
                Some(verdict) => refused.push(Finished::unattempted(delivery, verdict)),
                None => leased.push(delivery),
            }
        }
        tx.finish(round.lease, &refused, round.now).await?;
        Ok(RoundResult {
            leased,
            lost: round.renew.iter().copied().filter(|id| !renewed.contains(id)).collect(),
            again: refused.into_iter().map(|refused| refused.delivery.target).collect(),
            events: tx.commit().await?,
        })
    }

    /// A message's body; `None` if it has been pruned.
    pub(crate) async fn body(&self, message: i64) -> Result<Option<String>> {
        let found = self
            .read(sql!("SELECT body FROM switchboard_bodies WHERE message_id = ?", message))
            .await?;
        Ok(found.into_iter().next().map(|(body,)| body))
    }
}

impl Tx {
    async fn lease(&mut self, round: &Round) -> Result<Vec<Leased>> {
        let mut by_count = BTreeMap::<_, Vec<_>>::new();
        round
            .wants
            .iter()
            .for_each(|(target, count)| by_count.entry(*count).or_default().push(row![target]));
        let free = if round.take_over { "" } else { "AND lease IS NULL" };
        let due = format!(
            "SELECT id FROM switchboard_deliveries
             WHERE state = 'pending' AND target = v.name AND due_at <= ? {free} ORDER BY due_at, id LIMIT ?"
        );
        let pick = match self.postgres {
            true => format!("LATERAL ({due} FOR UPDATE SKIP LOCKED) d"),
            false => format!("switchboard_deliveries d WHERE d.id IN ({due})"),
        };
        let mut ids = Vec::new();
        for (count, targets) in by_count {
            let query = format!("WITH v (name) AS (VALUES ?) SELECT d.id FROM v CROSS JOIN {pick}");
            ids.extend(self.ids(sql!(query, Value::rows(targets), round.now, count)).await?);
        }
        self.hold(round, ids.clone(), false).await?;

        let query = format!(
            "SELECT {}, d.id, d.target, d.url, d.lane, d.tries, m.size,
               (SELECT body FROM switchboard_bodies WHERE message_id = m.id AND m.size <= ?)
             FROM switchboard_deliveries d JOIN switchboard_messages m ON m.id = d.message_id
             WHERE d.id IN (?) ORDER BY d.id",
            Record::COLUMNS
        );
        self.fetch(sql!(query, INLINE_BYTES, Value::list(ids))).await
    }

    /// Starts leases, or extends those that are still ours and says which they are.
    async fn hold(&mut self, round: &Round, ids: Vec<i64>, renewing: bool) -> Result<Vec<i64>> {
        let update = sql!(
            "UPDATE switchboard_deliveries SET lease = ?, due_at = CASE WHEN url IS NULL THEN ? ELSE ? END
             WHERE id IN (?)",
            round.lease, round.until[0], round.until[1], Value::list(ids)
        );
        self.ids(update.and("lease = ? RETURNING id", renewing.then_some(round.lease))).await
    }
}

impl FromRow<'_, AnyRow> for Leased {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let at = Record::WIDTH;
        Ok(Self {
            message: Record::from_row(row)?,
            id: row.try_get(at)?,
            target: row.try_get(at + 1)?,
            url: row.try_get(at + 2)?,
            lane: row.try_get(at + 3)?,
            tries: row.try_get::<i64, _>(at + 4)? as usize,
            size: row.try_get::<i64, _>(at + 5)? as usize,
            body: row.try_get::<Option<String>, _>(at + 6)?.map(Bytes::from),
        })
    }
}
