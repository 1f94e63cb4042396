//! What follows an attempt. No clock and no I/O.

use std::time::Duration;

use jiff::Timestamp;
use switchboard_ledger::Verdict;

use crate::config::{HandlerConfig, OutboxConfig};
use crate::send::Reply;

const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

/// After a handler's attempt, which follows `failures` that failed. If the waits run out before the
/// tries do, the last one repeats.
pub(crate) fn after_handler(
    handler: &HandlerConfig,
    failures: usize,
    reply: &Reply,
    now: Timestamp,
) -> Verdict {
    let Some(error) = &reply.error else { return Verdict::Succeeded };
    let is_final = failures + 1 >= handler.tries
        || reply.status.is_some_and(|code| handler.give_up_on.contains(&code));
    match handler.backoff.get(failures).or(handler.backoff.last()) {
        Some(wait) if !is_final => Verdict::Retry(now + *wait),
        _ => Verdict::Failed(error.clone()),
    }
}

/// The same for an endpoint's. `jitter`, from 0 to 1, adds up to a tenth to the wait, so that what
/// failed together does not return together.
pub(crate) fn after_endpoint(
    outbox: &OutboxConfig,
    failures: usize,
    reply: &Reply,
    jitter: f64,
    now: Timestamp,
) -> Verdict {
    let Some(error) = &reply.error else { return Verdict::Succeeded };
    match outbox.retry_schedule.get(failures) {
        Some(wait) => {
            let scheduled = now + wait.mul_f64(1.0 + jitter / 10.0);
            Verdict::Retry(scheduled.max(pause_until(reply, now).unwrap_or(now)))
        }
        None => Verdict::Failed(error.clone()),
    }
}

/// Until when an endpoint has asked to be left alone, if it has.
pub(crate) fn pause_until(reply: &Reply, now: Timestamp) -> Option<Timestamp> {
    let asked =
        reply.retry_after.filter(|_| matches!(reply.status, Some(429 | 502 | 503 | 504)))?;
    Some(now + asked.min(MAX_RETRY_AFTER)).filter(|until| *until > now)
}

/// Why an endpoint is to be disabled after this attempt, if it is.
pub(crate) fn reason_to_disable(
    outbox: &OutboxConfig,
    failing_since: Option<Timestamp>,
    reply: &Reply,
    now: Timestamp,
) -> Option<String> {
    let error = reply.error.as_ref()?;
    if reply.status == Some(410) {
        return Some(error.clone());
    }
    let (since, limit) = failing_since.zip(outbox.disable_after)?;
    (since + limit <= now).then(|| format!("{error}, and it has only failed since {since:.0}"))
}
