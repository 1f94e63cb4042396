//! The most attempts that a handler or an endpoint is to get.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

const MAX_COUNT: u32 = 1_000_000;

/// So many a second, a minute or an hour, such as `20/s`. They are spread evenly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate {
    count: u32,
    unit: char,
    period: Duration,
}

impl Rate {
    /// The time from one attempt's start to the next one's.
    pub fn interval(self) -> Duration {
        self.period / self.count
    }

    /// Its unit: a second, a minute or an hour.
    pub fn period(self) -> Duration {
        self.period
    }

    /// So many a minute.
    pub(crate) const fn per_minute(count: u32) -> Self {
        Self { count, unit: 'm', period: Duration::from_mins(1) }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (count, unit) = text.split_once('/')?;
            let count =
                count.trim().parse().ok().filter(|count| (1..=MAX_COUNT).contains(count))?;
            let (unit, seconds) = match &*unit.trim().to_lowercase() {
                "s" | "sec" | "second" => ('s', 1),
                "m" | "min" | "minute" => ('m', 60),
                "h" | "hour" => ('h', 3600),
                _ => return None,
            };
            Some(Self { count, unit, period: Duration::from_secs(seconds) })
        };
        read().ok_or_else(|| {
            format!("a rate is a whole number from 1 to {MAX_COUNT} and a unit, such as 20/s, 100/m or 500/h")
        })
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, self.unit)
    }
}

#[test]
fn a_rate_is_read_as_people_type_it() {
    let rate: Rate = " 120 / Min ".parse().unwrap();
    assert_eq!((rate.to_string(), rate.interval()), ("120/m".into(), Duration::from_millis(500)));
    assert!(
        ["0/s", "-1/s", "1.5/s", "10", "10/d", "/s"]
            .iter()
            .all(|text| text.parse::<Rate>().is_err())
    );
}
