//! The commands that open the ledger.

pub mod endpoint;
pub mod messages;
pub mod status;
pub mod work;

use switchboard_worker::ledger::Delivery;

use crate::output::{or_dash, time};

/// A delivery and its attempts, for people.
fn describe(delivery: &Delivery) -> Vec<String> {
    let Delivery { target, url, state, due_at, error, attempts, .. } = delivery;
    let url = url.as_ref().map(|url| format!(" ({url})")).unwrap_or_default();
    let due = due_at.map(|due| format!(", due {}", time(due))).unwrap_or_default();
    let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    let mut lines = vec![format!("{target}{url}: {state}{due}{error}")];
    for (number, attempt) in (1..).zip(attempts) {
        let result =
            attempt.error.clone().unwrap_or(format!("succeeded ({})", or_dash(attempt.status)));
        lines.push(format!(
            "  attempt {number}  {}  {} ms  {result}",
            time(attempt.started_at),
            attempt.duration_ms
        ));
        lines.extend(
            attempt.output.lines().map(|line| format!("    | {}", line.replace('\t', "    "))),
        );
    }
    lines
}
