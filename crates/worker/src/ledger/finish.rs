//! Records how deliveries ended, and what follows from that.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use super::order::Lanes;
use super::sql::{Value, row, sql};
use super::{Attempt, Leased, Tx};
use crate::{Event, EventKind, Result};

/// A delivery that this worker is letting go of.
pub(crate) struct Finished {
    pub(crate) delivery: Leased,
    pub(crate) attempt: Option<Attempt>,
    pub(crate) verdict: Verdict,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Verdict {
    Succeeded,
    /// Due again at this time: after a failure, or because it was handed back.
    Again(Timestamp),
    Failed(String),
    /// Failed, and the endpoint was disabled for it.
    Gone(String),
    Superseded,
}

impl Finished {
    pub(crate) fn unattempted(delivery: Leased, verdict: Verdict) -> Self {
        Self { delivery: Leased { body: None, ..delivery }, attempt: None, verdict }
    }

    fn error(&self) -> Option<&String> {
        match &self.verdict {
            Verdict::Failed(error) | Verdict::Gone(error) => Some(error),
            _ => self.attempt.as_ref()?.error.as_ref(),
        }
    }

    fn state(&self) -> (&'static str, &'static [EventKind]) {
        use EventKind::{Delivered, DeliveryFailed, EndpointDisabled, Failed, Processed};
        match (&self.verdict, self.delivery.url.is_some()) {
            (Verdict::Succeeded, false) => ("processed", &[Processed]),
            (Verdict::Succeeded, true) => ("delivered", &[Delivered]),
            (Verdict::Failed(_), false) => ("failed", &[Failed]),
            (Verdict::Failed(_), true) => ("failed", &[DeliveryFailed]),
            (Verdict::Gone(_), _) => ("failed", &[DeliveryFailed, EndpointDisabled]),
            (Verdict::Again(_), _) => ("pending", &[]),
            (Verdict::Superseded, _) => ("superseded", &[]),
        }
    }
}

impl Tx {
    /// Every attempt is kept, but only the worker that still holds a delivery decides its state.
    pub(super) async fn finish(
        &mut self,
        lease: i64,
        finished: &[Finished],
        now: Timestamp,
    ) -> Result<()> {
        let attempts = finished.iter().filter_map(|done| {
            let Attempt { started_at, duration_ms, status, error, output } =
                done.attempt.as_ref()?;
            Some(row![
                done.delivery.id,
                *started_at,
                *duration_ms,
                status.map(i64::from),
                error.as_ref(),
                output
            ])
        });
        let insert = "INSERT INTO switchboard_attempts (delivery_id, started_at, duration_ms, status, error, output) VALUES ?";
        self.execute(sql!(insert, Value::rows(attempts))).await?;

        let changes = finished.iter().map(|done| {
            let due = if let Verdict::Again(due) = done.verdict { due } else { now };
            row![
                done.delivery.id,
                done.state().0,
                usize::from(done.attempt.is_some()),
                due,
                done.error()
            ]
        });
        let update = sql!(
            "WITH v (delivery, outcome, tried, due, reason) AS (VALUES ?)
             UPDATE switchboard_deliveries SET lease = NULL, state = outcome, tries = tries + tried,
               due_at = due, error = CASE WHEN tried = 0 THEN coalesce(reason, error) ELSE reason END
             FROM v WHERE id = delivery AND lease = ? RETURNING id",
            Value::rows(changes), lease
        );
        let ours: HashSet<_> = self.ids(update).await?.into_iter().collect();

        let (mut lanes, mut changed) = (Lanes::default(), BTreeSet::new());
        for done in finished.iter().filter(|done| ours.contains(&done.delivery.id)) {
            let Leased { target, lane, message, .. } = &done.delivery;
            lanes.add(&message.source, lane.as_deref());
            if !matches!(done.verdict, Verdict::Again(_)) {
                changed.insert(message.id);
            }
            if done.verdict == Verdict::Succeeded {
                self.release_label(&done.delivery).await?;
            }
            for &kind in done.state().1 {
                self.announce(Event::new(kind, message, now).about(target, done.error().cloned()));
            }
        }
        self.settle(lanes, changed, now).await
    }
}
