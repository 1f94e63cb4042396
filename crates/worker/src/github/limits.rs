//! GitHub's rate limits: those that we keep to by ourselves, and those that it tells us of.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// What GitHub asks for when it refuses and names no time.
pub(super) const DEFAULT_WAIT: Duration = Duration::from_mins(1);
/// Its longest window is an hour, so anything longer is a mistake or a wrong clock.
const MAX_WAIT: Duration = Duration::from_mins(65);
/// How many requests may create content within how long.
const CREATING: [(usize, Duration); 2] =
    [(80, Duration::from_mins(1)), (500, Duration::from_hours(1))];

/// When the latest requests that create content were made, newest first.
#[derive(Default)]
pub(super) struct Creations(VecDeque<Timestamp>);

impl Creations {
    /// When the next may be made.
    pub(super) fn next_allowed(&self) -> Timestamp {
        let free_at = |(most, window): (usize, Duration)| Some(*self.0.get(most - 1)? + window);
        CREATING.into_iter().filter_map(free_at).max().unwrap_or(Timestamp::MIN)
    }

    pub(super) fn made(&mut self, now: Timestamp) {
        let [_, (most, _)] = CREATING;
        self.0.push_front(now);
        self.0.truncate(most);
    }
}

/// How long to wait, if an answer says that a limit has been reached. A 403 may also mean that a
/// permission is missing, which waiting does not cure.
pub(super) fn wait_after(
    status: StatusCode,
    headers: &HeaderMap,
    message: &str,
    now: Timestamp,
) -> Option<Duration> {
    if !matches!(status, StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS) {
        return None;
    }
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    // Every answer has a reset time. It counts only when nothing remains.
    let reset =
        number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining").unwrap_or(0) == 0);
    let until_reset = reset.map(|reset| reset.saturating_sub(now.as_second().unsigned_abs()));
    let is_limit =
        status == StatusCode::TOO_MANY_REQUESTS || message.to_lowercase().contains("rate limit");
    let named = number(RETRY_AFTER.as_str()).or(until_reset).map(Duration::from_secs);
    Some(named.or(is_limit.then_some(DEFAULT_WAIT))?.clamp(Duration::from_secs(1), MAX_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_as_fast_as_allowed_keeps_within_both_limits() {
        let (mut creations, mut now, mut times) =
            (Creations::default(), Timestamp::UNIX_EPOCH, Vec::new());
        for _ in 0..1200 {
            now = now.max(creations.next_allowed());
            creations.made(now);
            times.push(now.as_second());
        }
        assert!(times.windows(81).all(|run| run[80] - run[0] >= 60));
        assert!(times.windows(501).all(|run| run[500] - run[0] >= 3600));
        assert_eq!([times[79], times[80], times[500]], [0, 60, 3600]);
    }

    #[test]
    fn the_wait_is_the_one_that_github_names_or_a_minute() {
        let wait = |status, headers: &[(&'static str, &str)], message| {
            let headers =
                headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let (status, now) =
                (StatusCode::from_u16(status).unwrap(), Timestamp::from_second(1000).unwrap());
            wait_after(status, &headers.collect(), message, now).map(|wait| wait.as_secs())
        };
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1300")];
        let plenty = [("x-ratelimit-remaining", "4000"), ("x-ratelimit-reset", "1300")];
        assert_eq!(wait(403, &spent, ""), Some(300));
        assert_eq!(wait(429, &[("retry-after", "7"), plenty[0], plenty[1]], ""), Some(7));
        assert_eq!(wait(403, &plenty, "You have exceeded a secondary rate limit."), Some(60));
        assert_eq!(wait(429, &[], ""), Some(60));
        assert_eq!(wait(429, &[("retry-after", "99999999999")], ""), Some(3900));
        assert_eq!(wait(403, &plenty, "Resource not accessible"), None);
        assert_eq!(wait(404, &spent, ""), None);
    }
}
