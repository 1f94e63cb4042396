//! One endpoint's deliveries, read in bounded time however many it has. The portal shows these.

use std::collections::HashMap;

use crate::database::rows::{FromRow, Row};
use crate::database::sql::{Value, row, sql};
use crate::endpoints::Endpoint;
use crate::error::Result;
use crate::handle::Ledger;
use crate::labels::read_channels;
use crate::records::{Attempt, OUTBOX, Record, TEST_SUBJECT, Target};
use crate::seek::{Placed, Position, Seek};

/// An endpoint's failed deliveries are counted up to this many.
pub const MAX_FAILED_COUNT: usize = 1000;
/// How many deliveries of each kind are searched for the latest attempt.
const SEARCHED: usize = 100;
const SEARCHED_IN_A_GAP: usize = 1000;

/// Which of an endpoint's deliveries to list. Each list has an index of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeliveryList {
    /// Every delivery, in the order of their messages.
    All,
    /// Those with no tries left, in the order in which they were made. Tests are left out.
    Failed,
    /// Those that wait for an attempt, in the order in which they are due.
    Waiting,
}

/// Holds for a message `m` that is not a test and can still be sent.
fn can_be_recovered() -> String {
    format!("m.erased_at IS NULL AND coalesce(m.subject, '') <> '{TEST_SUBJECT}'")
}

impl Ledger {
    /// The messages of part of one of an endpoint's lists.
    pub async fn messages_to_endpoint(
        &self,
        endpoint: i64,
        list: DeliveryList,
        seek: &Seek,
    ) -> Result<Vec<Placed<Record>>> {
        let (index, condition, column) = match list {
            DeliveryList::All => ("target", "TRUE".into(), "d.message_id"),
            DeliveryList::Failed => {
                ("failed_target", format!("d.state = 'failed' AND {}", can_be_recovered()), "d.id")
            }
            DeliveryList::Waiting => ("due", "d.state = 'pending'".into(), "d.due_at"),
        };
        let query = format!(
            "SELECT {}, {column} AS place, d.id AS item FROM {} CROSS JOIN switchboard_messages m
             WHERE m.id = d.message_id + 0 AND d.target = ? AND {condition}",
            Record::COLUMNS,
            self.deliveries_through(index)
        );
        let order = match list {
            DeliveryList::Waiting => seek.by(&[column, "d.id"], |past| row![past.0, past.1]),
            _ => seek.by(&[column], |past| row![past.0]),
        };
        let rows = self.read(sql!(query, &Target::endpoint(endpoint)).then(order)).await?;
        let placed = |row: &Row| {
            Ok((
                Position(row.get("place")?, row.get("item")?, String::new()),
                Record::from_row(row)?,
            ))
        };
        rows.0.iter().map(placed).collect()
    }

    /// How long each of these endpoints' [`DeliveryList::Failed`] is, up to [`MAX_FAILED_COUNT`].
    pub async fn count_failed_deliveries(&self, endpoints: &[i64]) -> Result<HashMap<i64, usize>> {
        let query = format!(
            "SELECT e.id, (SELECT count(*) FROM (
               SELECT 1 FROM {} CROSS JOIN switchboard_messages m
               WHERE d.state = 'failed' AND d.target = 'endpoint:' || e.id AND m.id = d.message_id + 0 AND {}
               ORDER BY d.id LIMIT {MAX_FAILED_COUNT}) AS failures) AS failed
             FROM switchboard_endpoints e WHERE e.id IN (?)",
            self.deliveries_through("failed_target"),
            can_be_recovered()
        );
        let rows = self.read(sql!(query, Value::list(endpoints.iter().copied()))).await?;
        rows.into_iter().map(|row| Ok((row.get("id")?, row.get("failed")?))).collect()
    }

    /// An endpoint's latest attempt, with its message's event id. It searches the newest deliveries, the
    /// newest failures, and both ends of the waiting ones, since a backlog can be too long to read.
    pub async fn latest_attempt(&self, endpoint: i64) -> Result<Option<(String, Attempt)>> {
        let (target, mut ids) = (Target::endpoint(endpoint), Vec::<i64>::new());
        for (index, rest) in [
            ("target", "ORDER BY d.message_id DESC"),
            ("failed_target", "AND d.state = 'failed' ORDER BY d.id DESC"),
            ("due", "AND d.state = 'pending' ORDER BY d.due_at DESC"),
            ("due", "AND d.state = 'pending' ORDER BY d.due_at"),
        ] {
            let from = self.deliveries_through(index);
            let query =
                format!("SELECT d.id FROM {from} WHERE d.target = ? {rest} LIMIT {SEARCHED}");
            ids.extend(self.read(sql!(query, &target)).await?.column::<i64>()?);
        }
        let query = "SELECT a.*, (SELECT event_id FROM switchboard_messages WHERE id = (
              SELECT message_id FROM switchboard_deliveries WHERE id = a.delivery_id)) AS event_id
            FROM switchboard_attempts a
            WHERE a.id = (SELECT max(id + 0) FROM switchboard_attempts WHERE delivery_id IN (?))";
        let row = self.read(sql!(query, Value::list(ids))).await?.0.pop();
        row.map(|row| Ok((row.get("event_id")?, Attempt::from_row(&row)?))).transpose()
    }

    /// Whether an endpoint still lacks an event of its types from a time when it was disabled. Of a long
    /// gap, it searches the first and the last thousand of the tenant's events.
    pub async fn missed_while_disabled(&self, endpoint: &Endpoint) -> Result<bool> {
        let (Some((from, to)), Some(tenant)) = (endpoint.disabled_between, &endpoint.tenant) else {
            return Ok(false);
        };
        for order in ["ASC", "DESC"] {
            let query = format!(
                "SELECT DISTINCT event_type, channels FROM (
                   SELECT m.id, m.event_type, m.channels, m.erased_at, m.subject, m.state, m.refusal FROM {}
                   WHERE m.source = '{OUTBOX}' AND m.tenant <> '' AND m.tenant || '/' = ? AND m.received_at BETWEEN ? AND ?
                   ORDER BY m.received_at {order} LIMIT {SEARCHED_IN_A_GAP}) AS m
                 WHERE {} AND m.state <> 'cancelled' AND m.refusal IS NULL AND (
                   SELECT count(*) FROM switchboard_deliveries
                   WHERE message_id = m.id AND (target || '' = ? OR state || '' = 'cancelled')) = 0",
                self.dialect().through_index("switchboard_messages m", "switchboard_messages_emitted"),
                can_be_recovered()
            );
            let query = sql!(query, format!("{tenant}/"), from, to, &Target::endpoint(endpoint.id));
            for row in self.read(query).await? {
                if endpoint.wants(&row.get::<String>("event_type")?, &read_channels(&row)?) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The table of deliveries as `d`, to be read through the index whose name ends with `index`.
    fn deliveries_through(&self, index: &str) -> String {
        let index = format!("switchboard_deliveries_{index}");
        self.dialect().through_index("switchboard_deliveries d", &index)
    }
}
