//! Pausing and resuming, and the statements that a round shares with those.

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::rules::{CatchUp, TargetPause};
use crate::database::sql::{Sql, Value, sql};
use crate::error::Result;
use crate::handle::{Ledger, Tx, despite_deadlocks};
use crate::records::Target;

impl Ledger {
    /// Leases nothing more for a target, until that time or else until it is resumed. Its rows leave
    /// the SQL inbox.
    pub async fn pause(
        &self,
        target: &Target,
        by: &str,
        until: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<()> {
        despite_deadlocks(|| async {
            let mut tx = self.begin_in_turn().await?;
            let mut pause = tx.lock_pause(target).await?;
            pause.pause(by, until, now);
            tx.withdraw_all(target).await?;
            tx.commit_pause(target, &pause, "pause", json!({ "until": until })).await
        })
        .await
    }

    /// Ends a pause. With `catch_up`, a backlog is worked off at that rate.
    pub async fn resume(
        &self,
        target: &Target,
        catch_up: Option<CatchUp>,
        now: Timestamp,
    ) -> Result<()> {
        despite_deadlocks(|| async {
            let mut tx = self.begin_in_turn().await?;
            let mut pause = tx.lock_pause(target).await?;
            pause.resume(catch_up.clone(), now);
            let rate = catch_up.as_ref().map(|catch_up| &catch_up.rate);
            tx.commit_pause(target, &pause, "resume", json!({ "rate": rate })).await
        })
        .await
    }

    /// Pauses a target for someone who may not replace another's pause or rate. Returns false, and changes
    /// nothing, if either is in force.
    pub async fn pause_if_running(
        &self,
        target: &Target,
        by: &str,
        now: Timestamp,
    ) -> Result<bool> {
        despite_deadlocks(|| async {
            let mut tx = self.begin_in_turn().await?;
            let mut pause = tx.lock_pause(target).await?;
            if pause.is_paused(now) || pause.catch_up.is_some() {
                return tx.roll_back().await.map(|()| false);
            }
            pause.pause(by, None, now);
            tx.commit_pause(target, &pause, "pause", json!({ "until": null })).await.map(|()| true)
        })
        .await
    }

    /// Ends a pause only if `by` began it at `paused_at`, and nobody else has taken it over. Says whether it did.
    pub async fn resume_own_pause(
        &self,
        target: &Target,
        (by, paused_at): (&str, Timestamp),
        now: Timestamp,
    ) -> Result<bool> {
        despite_deadlocks(|| async {
            let mut tx = self.begin_in_turn().await?;
            let mut pause = tx.lock_pause(target).await?;
            if (pause.paused_by.as_deref(), pause.paused_at) != (Some(by), Some(paused_at)) {
                return tx.roll_back().await.map(|()| false);
            }
            pause.resume(None, now);
            tx.commit_pause(target, &pause, "resume", json!({ "rate": null })).await.map(|()| true)
        })
        .await
    }

    /// Ends each rate whose backlog is gone. A round does that too, but only for a target that has work.
    pub async fn end_catch_ups(&self, now: Timestamp) -> Result<()> {
        let query =
            sql!("SELECT target FROM switchboard_target_pauses WHERE catch_up_rate IS NOT NULL");
        for target in self.read(query).await?.column::<Target>()? {
            if self.read(select_backlog(&target, now)).await?.is_empty() {
                let mut tx = self.begin_in_turn().await?;
                let pause = tx.lock_pause(&target).await?;
                tx.save_catch_ups(vec![(target, pause)], now).await?;
                tx.commit().await?;
            }
        }
        Ok(())
    }
}

impl Tx {
    async fn lock_pause(&mut self, target: &Target) -> Result<TargetPause> {
        let query = select_pauses([target]).then(sql!(self.dialect().for_update()));
        Ok(self.fetch(query).await?.records()?.pop().unwrap_or_default())
    }

    /// Does nothing for an endpoint that has been removed meanwhile.
    async fn commit_pause(
        mut self,
        target: &Target,
        pause: &TargetPause,
        action: &str,
        details: Json,
    ) -> Result<()> {
        let (object, tenant) = match target {
            Target::Handler(name) => (format!("handler:{name}"), None),
            Target::Endpoint(id) => {
                let query = sql!(
                    "SELECT tenant FROM switchboard_endpoints WHERE id = ?",
                    id.parse::<i64>().ok()
                );
                let Some(tenant) = self.fetch(query).await?.value::<String>()? else {
                    return Ok(());
                };
                (target.to_string(), Some(tenant).filter(|tenant| !tenant.is_empty()))
            }
        };
        self.execute(save(target, pause)).await?;
        self.audit(action, &object, tenant.as_deref(), Some(details)).await?;
        self.commit().await.map(drop)
    }
}

/// Selects `target` and a [`TargetPause`], for those of the targets that have a row.
pub(crate) fn select_pauses<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Sql {
    let query = format!(
        "SELECT p.target, {} FROM switchboard_target_pauses p WHERE p.target IN (?) ORDER BY p.target",
        TargetPause::COLUMNS
    );
    sql!(query, Value::list(targets))
}

/// Writes a target's row, apart from `inbox_is_full`.
pub(crate) fn save(target: &Target, pause: &TargetPause) -> Sql {
    let catch_up = pause.catch_up.as_ref();
    sql!(
        "INSERT INTO switchboard_target_pauses (target, paused_at, paused_by, paused_until, resumed_at,
           catch_up_rate, catch_up_interval, catch_up_next, retry_after) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT (target) DO UPDATE SET paused_at = excluded.paused_at, paused_by = excluded.paused_by,
           paused_until = excluded.paused_until, resumed_at = excluded.resumed_at,
           catch_up_rate = excluded.catch_up_rate, catch_up_interval = excluded.catch_up_interval,
           catch_up_next = excluded.catch_up_next, retry_after = excluded.retry_after",
        target,
        pause.paused_at,
        pause.paused_by.as_ref(),
        pause.paused_until,
        pause.resumed_at,
        catch_up.map(|one| &one.rate),
        catch_up.map(|one| one.interval.as_nanos() as i64),
        catch_up.map(|one| one.next_at.as_nanosecond() as i64),
        pause.retry_after
    )
}

/// Selects a row if a target has a backlog: a delivery that is due, one that others are blocked behind, or
/// perhaps an event from before the target was resumed that has no deliveries yet.
pub(crate) fn select_backlog(target: &Target, now: Timestamp) -> Sql {
    let not_taken_in = match target {
        Target::Handler(_) => {
            "(SELECT min(taken_until) FROM switchboard_nodes WHERE is_retired = 0) < p.resumed_at
             OR (SELECT min(message_id) FROM switchboard_unrouted) IS NOT NULL"
        }
        Target::Endpoint(_) => {
            "(SELECT emitted_at FROM switchboard_staged WHERE refusal IS NULL ORDER BY id LIMIT 1) <= p.resumed_at
             OR (SELECT min(message_id) FROM switchboard_fan_outs) IS NOT NULL"
        }
    };
    let blocks_others = "d.lane || '' <> '' AND (SELECT 1 FROM switchboard_deliveries b
        WHERE b.lane = d.lane AND b.state = 'blocked' LIMIT 1) IS NOT NULL";
    let query = format!(
        "SELECT 1 FROM switchboard_deliveries d
         WHERE d.state = 'pending' AND d.target = ? AND d.due_at >= 0 AND (d.due_at + 0 <= ? OR {blocks_others})
         UNION ALL SELECT 1 FROM switchboard_deliveries d
         WHERE d.state = 'running' AND d.leased_until > 0 AND d.target || '' = ? AND {blocks_others}
         UNION ALL SELECT 1 FROM switchboard_deliveries d
         WHERE d.state = 'offered' AND d.target = ? AND {blocks_others}
         UNION ALL SELECT 1 FROM switchboard_target_pauses p WHERE p.target = ? AND ({not_taken_in})
         LIMIT 1"
    );
    sql!(query, target, now, target, target, target)
}
