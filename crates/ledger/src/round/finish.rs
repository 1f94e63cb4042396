//! Records how deliveries ended.

use std::collections::HashSet;

use jiff::Timestamp;

use super::terms::{Finished, Verdict};
use crate::database::sql::{Value, row, sql};
use crate::error::Result;
use crate::event::{Event, EventKind};
use crate::handle::Tx;
use crate::records::{Attempt, DeliveryState, Target};
use crate::settle::Touched;

/// What recording some deliveries' ends did.
#[derive(Default)]
pub(super) struct Recorded<'a> {
    /// Those that the worker still held, and so could decide.
    pub(super) ours: Vec<&'a Finished>,
    /// The targets whose lanes have moved on.
    pub(super) unblocked: Vec<Target>,
}

impl Tx {
    /// Every attempt is kept, but only the worker that still holds a delivery decides its state.
    pub(super) async fn finish<'a>(
        &mut self,
        token: i64,
        finished: &'a [Finished],
        now: Timestamp,
    ) -> Result<Recorded<'a>> {
        let changes = finished.iter().map(|done| {
            let was_attempted = done.attempt.is_some();
            row![
                done.delivery.id,
                state_after(done),
                was_attempted,
                done.delivery.tries + usize::from(was_attempted),
                if let Verdict::Retry(due) = done.verdict { Some(due) } else { None },
                done.error(),
                done.attempt.as_ref().and_then(|attempt| attempt.url.as_ref())
            ]
        });
        let update = sql!(
            "WITH v (delivery, outcome, attempted, tried, due, reason, sent_to) AS (VALUES ?)
             UPDATE switchboard_deliveries SET lease = NULL, leased_until = NULL, state = outcome,
               tries = tried, due_at = coalesce(due, due_at), url = coalesce(sent_to, url),
               lost_in_a_row = CASE WHEN attempted = 1 THEN 0 ELSE lost_in_a_row END,
               error = CASE WHEN attempted = 1 THEN reason ELSE coalesce(reason, error) END
             FROM v WHERE id = delivery AND lease = ? RETURNING id",
            Value::rows(changes),
            token
        );
        let held: HashSet<i64> = self.fetch(update).await?.column()?.into_iter().collect();
        let (ours, others): (Vec<_>, Vec<_>) =
            finished.iter().partition(|done| held.contains(&done.delivery.id));

        let attempts = |some: &[&'a Finished]| -> Vec<_> {
            some.iter()
                .filter_map(|done| Some((done.delivery.id, done.attempt.as_ref()?)))
                .collect()
        };
        self.insert_attempts(attempts(&ours)).await?;
        self.insert_late_attempts(attempts(&others)).await?;

        let mut touched = Touched::default();
        for done in &ours {
            let delivery = &done.delivery;
            touched.lane(&delivery.message, delivery.lane.as_deref());
            if state_after(done) != DeliveryState::Pending {
                touched.message(delivery.message.id);
            }
            for &kind in events_after(done) {
                let event = Event::new(kind, &delivery.message, now);
                self.announce(event.about(&delivery.target, done.error()));
            }
        }
        Ok(Recorded { unblocked: self.settle(touched, now).await?, ours })
    }

    /// Stores attempts, each with its delivery's id.
    pub(crate) async fn insert_attempts<'a>(
        &mut self,
        attempts: impl IntoIterator<Item = (i64, &'a Attempt)>,
    ) -> Result<()> {
        let insert = format!("INSERT INTO switchboard_attempts ({ATTEMPT_COLUMNS}) VALUES ?");
        self.execute(sql!(insert, attempt_rows(attempts))).await
    }

    /// Stores attempts at deliveries that are no longer ours, unless an earlier round has stored
    /// them, or the message has been erased or pruned meanwhile.
    async fn insert_late_attempts(&mut self, attempts: Vec<(i64, &Attempt)>) -> Result<()> {
        let insert = format!(
            "WITH v ({ATTEMPT_COLUMNS}) AS (VALUES ?)
             INSERT INTO switchboard_attempts ({ATTEMPT_COLUMNS}) SELECT * FROM v
             WHERE EXISTS (SELECT 1 FROM switchboard_deliveries d CROSS JOIN switchboard_messages m
                           WHERE d.id = v.delivery_id AND m.id = d.message_id AND m.erased_at IS NULL)
               AND NOT EXISTS (SELECT 1 FROM switchboard_attempts a
                               WHERE a.delivery_id = v.delivery_id AND a.started_at = v.started_at
                                 AND a.duration_ms = v.duration_ms)"
        );
        self.execute(sql!(insert, attempt_rows(attempts))).await
    }
}

const ATTEMPT_COLUMNS: &str = "delivery_id, started_at, duration_ms, url, status, error, output";

fn attempt_rows<'a>(attempts: impl IntoIterator<Item = (i64, &'a Attempt)>) -> Value {
    Value::rows(attempts.into_iter().map(|(delivery, attempt)| {
        let Attempt { started_at, duration_ms, url, status, error, output } = attempt;
        row![delivery, *started_at, *duration_ms, url.as_ref(), *status, error.as_ref(), output]
    }))
}

fn state_after(done: &Finished) -> DeliveryState {
    match (&done.verdict, &done.delivery.target) {
        (Verdict::Succeeded, Target::Handler(_)) => DeliveryState::Processed,
        (Verdict::Succeeded, Target::Endpoint(_)) => DeliveryState::Delivered,
        (Verdict::Failed(_) | Verdict::Gone(_), _) => DeliveryState::Failed,
        (Verdict::Retry(_) | Verdict::HandedBack, _) => DeliveryState::Pending,
        (Verdict::Superseded, _) => DeliveryState::Superseded,
    }
}

fn events_after(done: &Finished) -> &'static [EventKind] {
    match (&done.verdict, &done.delivery.target) {
        (Verdict::Succeeded, Target::Handler(_)) => &[EventKind::Processed],
        (Verdict::Succeeded, Target::Endpoint(_)) => &[EventKind::Delivered],
        (Verdict::Failed(_), Target::Handler(_)) => &[EventKind::Failed],
        (Verdict::Failed(_), Target::Endpoint(_)) => &[EventKind::DeliveryFailed],
        (Verdict::Gone(_), _) => &[EventKind::DeliveryFailed, EventKind::EndpointDisabled],
        (Verdict::Retry(_) | Verdict::HandedBack | Verdict::Superseded, _) => &[],
    }
}
