//! Single values. They are checked while they are read, so that an error has its line.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

/// A duration such as `"90s"`, `"1h 30m"` or `"100d"`.
struct Wait(Duration);

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let read = |text: String| {
            let duration = text
                .to_lowercase()
                .parse::<Span>()
                .ok()?
                .to_duration(SpanRelativeTo::days_are_24_hours());
            Duration::try_from(duration.ok()?)
                .ok()
                .filter(|wait| *wait <= Duration::from_hours(100 * 366 * 24))
        };
        let wait = String::deserialize(value).ok().and_then(read);
        wait.map(Self).ok_or_else(|| {
            D::Error::custom(r#"expected a duration in quotes, such as "30s", "5m" or "100d""#)
        })
    }
}

pub(super) fn waits<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Duration>, D::Error> {
    Ok(Vec::deserialize(value)?.into_iter().map(|Wait(wait)| wait).collect())
}

pub(super) fn positive<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    require(Wait::deserialize(value)?.0, |wait| !wait.is_zero(), "this duration cannot be zero")
}

pub(super) fn lease<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    require(Wait::deserialize(value)?.0, |wait| wait.as_secs() >= 1, "a lease is at least a second")
}

pub(super) fn count<'de, D: Deserializer<'de>>(value: D) -> Result<usize, D::Error> {
    require(
        usize::deserialize(value)?,
        |count| (1..=1000).contains(count),
        "expected a number from 1 to 1000",
    )
}

pub(super) fn command<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    let rule = r#"a command is a list, since no shell reads it: ["./program", "argument"]"#;
    require(Vec::deserialize(value).unwrap_or_default(), |words| !words.is_empty(), rule)
}

fn require<T, E: serde::de::Error>(value: T, test: fn(&T) -> bool, rule: &str) -> Result<T, E> {
    if test(&value) { Ok(value) } else { Err(E::custom(rule)) }
}
