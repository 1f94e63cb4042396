//! Order: one message at a time in a lane, newest job wins, and one pull request for a label.
//!
//! Whatever touches a lane must have called [`Tx::serialise`] first.

use std::collections::BTreeSet;

use jiff::Timestamp;
use switchboard_api::previews::{self, Intent};

use super::sql::{Value, row, sql};
use super::{Leased, Record, Tx, Verdict};
use crate::{HandlerConfig, Result};

/// Lanes whose head may have changed.
#[derive(Default)]
pub(super) struct Lanes(BTreeSet<(String, bool)>);

impl Lanes {
    pub(super) fn add(&mut self, source: &str, lane: Option<&str>) {
        self.0.extend(lane.map(|lane| (lane.into(), source == previews::SOURCE)));
    }

    fn rows(&self, only_previews: bool) -> Value {
        let lanes = self.0.iter().filter(|(_, previews)| *previews || !only_previews);
        Value::rows(lanes.map(|(lane, _)| row![lane]))
    }
}

/// The lane in which a handler's delivery of a message waits, if it is ordered.
///
/// All of a label's jobs share one, whatever their handlers: a teardown must wait for a deploy that
/// another handler is running, and for another pull request with the same label.
pub(super) fn lane(record: &Record, handler: &HandlerConfig) -> Option<String> {
    let subject = record.subject.as_ref().filter(|_| handler.ordered)?;
    Some(record.label.clone().unwrap_or_else(|| format!("{} {subject}", handler.name)))
}

impl Tx {
    /// Makes this job its pull request's newest, if it is: by `updated_at`, then by arrival.
    pub(super) async fn rank_job(&mut self, job: &Record) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO switchboard_previews AS p VALUES (?, ?, ?, ?)
             ON CONFLICT (subject) DO UPDATE SET message_id = excluded.message_id,
               updated_at = coalesce(excluded.updated_at, p.updated_at), received_at = excluded.received_at
             WHERE CASE WHEN excluded.updated_at <> p.updated_at THEN excluded.updated_at > p.updated_at
                        ELSE excluded.received_at >= p.received_at END",
            job.subject.as_ref(), job.id, job.occurred_at, job.received_at
        ))
        .await
    }

    /// Restores the rules after deliveries changed: stale jobs are superseded, each lane has one
    /// head, and the state of each message in `changed` follows from its deliveries.
    pub(super) async fn settle(
        &mut self,
        lanes: Lanes,
        mut changed: BTreeSet<i64>,
        now: Timestamp,
    ) -> Result<()> {
        let supersede = sql!(
            "WITH v (lane) AS (VALUES ?)
             UPDATE switchboard_deliveries SET state = 'superseded' WHERE id IN (
               SELECT d.id FROM v
               CROSS JOIN switchboard_deliveries d
               CROSS JOIN switchboard_messages m
               CROSS JOIN switchboard_previews p
               WHERE d.lane = v.lane AND d.state IN ('pending', 'blocked')
                 AND d.lease IS NULL AND m.id = d.message_id AND p.subject = m.subject AND p.message_id <> m.id)
             RETURNING message_id",
            lanes.rows(true)
        );
        changed.extend(self.ids(supersede).await?);
        // `|| ''` makes the planner go by the message, and not through all of a long lane.
        self.execute(sql!(
            "WITH v (lane) AS (VALUES ?)
             UPDATE switchboard_deliveries SET state = 'pending', due_at = ? WHERE id IN (
               SELECT d.id FROM v CROSS JOIN switchboard_deliveries d
               WHERE d.state = 'blocked' AND d.lane || '' = v.lane AND d.message_id = coalesce(
                 (SELECT message_id FROM switchboard_deliveries
                  WHERE lane = v.lane AND state = 'pending' LIMIT 1),
                 (SELECT message_id FROM switchboard_deliveries
                  WHERE lane = v.lane AND state = 'blocked' ORDER BY arrived_at, id LIMIT 1)))",
            lanes.rows(false),
            now
        ))
        .await?;

        let changed = Value::list(changed);
        if self.postgres {
            // Or two workers that finish a message's last two deliveries would each see the other's pending.
            let lock = "SELECT id FROM switchboard_messages WHERE id IN (?) ORDER BY id FOR UPDATE";
            self.execute(sql!(lock, changed.clone())).await?;
        }
        let any = "EXISTS (SELECT 1 FROM switchboard_deliveries d WHERE d.message_id = switchboard_messages.id AND d.state";
        let update = format!(
            "UPDATE switchboard_messages SET changed_at = ?, state = CASE
               WHEN {any} IN ('pending', 'blocked')) THEN 'pending'
               WHEN {any} = 'failed') THEN 'failed'
               WHEN {any} = 'superseded') THEN 'superseded'
               ELSE 'processed' END
             WHERE id IN (?)"
        );
        self.execute(sql!(update, now, changed)).await
    }

    /// Takes a job's label for it, or says why the job must not run.
    pub(super) async fn admit_job(&mut self, job: &Leased) -> Result<Option<Verdict>> {
        let Record { id, subject, label, .. } = &job.message;
        let newest =
            sql!("SELECT message_id FROM switchboard_previews WHERE subject = ?", subject.as_ref());
        if self.ids(newest).await? != [*id] {
            return Ok(Some(Verdict::Superseded));
        }
        let take = sql!(
            "INSERT INTO switchboard_labels AS l VALUES (?, ?)
             ON CONFLICT (label) DO UPDATE SET subject = l.subject RETURNING subject",
            label.as_ref(),
            subject.as_ref()
        );
        let holder = self
            .fetch::<(String,)>(take)
            .await?
            .pop()
            .filter(|(holder,)| Some(holder) != subject.as_ref());
        Ok(holder.map(|(holder,)| {
            let label = label.as_deref().unwrap_or_default();
            Verdict::Failed(format!(
                "the label {label} is held by {holder} until its teardown succeeds"
            ))
        }))
    }

    /// Call after a delivery succeeded. A teardown frees its label once every handler has done it.
    pub(super) async fn release_label(&mut self, job: &Leased) -> Result<()> {
        let Record { subject, label, event_type, .. } = &job.message;
        if label.is_none() || event_type.as_deref() != Some(Intent::Teardown.as_str()) {
            return Ok(());
        }
        let unfinished =
            "SELECT 1 FROM switchboard_deliveries WHERE message_id = ? AND state <> 'processed'";
        let release = format!(
            "DELETE FROM switchboard_labels WHERE label = ? AND subject = ? AND NOT EXISTS ({unfinished})"
        );
        self.execute(sql!(release, label.as_ref(), subject.as_ref(), job.message.id)).await
    }
}
