//! Keeps the number of messages in each state as they change, so that nobody has to scan for it.

use std::collections::BTreeMap;

use crate::database::sql::{Sql, Value, row, sql};
use crate::records::{Record, State};

const MINUTE_MS: i64 = 60_000;

/// What one transaction adds to the counts.
#[derive(Default)]
pub(crate) struct Changes(BTreeMap<Bucket, i64>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Bucket {
    minute: i64,
    source: String,
    state: State,
}

impl Changes {
    /// Notes that a message has come into `state`.
    pub(crate) fn enter(&mut self, message: &Record, state: State) {
        self.add(message, state, 1);
    }

    /// Notes that a message is no longer in `state`.
    pub(crate) fn leave(&mut self, message: &Record, state: State) {
        self.add(message, state, -1);
    }

    fn add(&mut self, message: &Record, state: State, change: i64) {
        let minute = message.received_at.as_millisecond() / MINUTE_MS * MINUTE_MS;
        *self.0.entry(Bucket { minute, source: message.source.clone(), state }).or_default() +=
            change;
    }

    /// The rows are in order, so that two transactions cannot each hold one that the other needs.
    pub(crate) fn into_statements(mut self) -> [Sql; 2] {
        self.0.retain(|_, change| *change != 0);
        let mut totals = BTreeMap::<_, i64>::new();
        for (bucket, change) in &self.0 {
            *totals.entry((&bucket.source, bucket.state)).or_default() += change;
        }
        let totals =
            totals.into_iter().map(|((source, state), change)| row![source, state, change]);
        let minutes = (self.0.iter())
            .map(|(bucket, change)| row![bucket.minute, &bucket.source, bucket.state, *change]);
        [
            sql!(
                "INSERT INTO switchboard_counts AS c (source, state, messages) VALUES ?
                 ON CONFLICT (source, state) DO UPDATE SET messages = c.messages + excluded.messages",
                Value::rows(totals)
            ),
            sql!(
                "INSERT INTO switchboard_activity AS c (minute, source, state, messages) VALUES ?
                 ON CONFLICT (minute, source, state) DO UPDATE SET messages = c.messages + excluded.messages",
                Value::rows(minutes)
            ),
        ]
    }
}
