//! What follows a failed attempt. No clock and no I/O.

use std::time::Duration;

use crate::send::Reply;
use crate::{HandlerConfig, OutboxConfig};

const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

/// The wait after a handler's `tries`th failure; `None` if that was its last try. If the waits run
/// out before the tries do, the last one repeats.
pub(super) fn handler_wait(handler: &HandlerConfig, tries: usize) -> Option<Duration> {
    let wait = handler.backoff.get(tries - 1).or(handler.backoff.last());
    wait.copied().filter(|_| tries < handler.tries as usize)
}

/// The wait after an endpoint's `tries`th failure. `jitter`, from 0 to 1, adds up to a tenth, so
/// that what failed together does not return together.
pub(super) fn endpoint_wait(
    outbox: &OutboxConfig,
    tries: usize,
    reply: &Reply,
    jitter: f64,
) -> Option<Duration> {
    let scheduled = outbox.retry_schedule.get(tries - 1)?.mul_f64(1.0 + jitter / 10.0);
    let asked = reply.retry_after.filter(|_| matches!(reply.status, Some(429 | 502 | 503 | 504)));
    Some(scheduled.max(asked.unwrap_or_default().min(MAX_RETRY_AFTER)))
}
