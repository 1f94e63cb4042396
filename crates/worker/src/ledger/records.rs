//! What the ledger holds, and how to look it up.

use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row};

use super::sql::{Sql, Value, sql, time};
use super::{ENDPOINT, Ledger, OUTBOX};
use crate::{Error, Result, outbox};

/// A message, less its body.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// The ledger's own number for it.
    pub id: i64,
    /// A source's name, `previews` or `outbox`.
    pub source: String,
    /// Whose event it is, in the outbox.
    pub tenant: Option<String>,
    /// Unique within its source and tenant.
    pub event_id: String,
    /// What happened.
    pub event_type: Option<String>,
    /// What it happened to.
    pub subject: Option<String>,
    /// A preview's label.
    pub label: Option<String>,
    /// Where it stands.
    pub state: State,
    /// The event's own time.
    pub occurred_at: Option<Timestamp>,
    /// When it was received or emitted.
    pub received_at: Timestamp,
    /// When it was stored, or one of its deliveries last ended or was replayed.
    pub changed_at: Timestamp,
}

/// Where a message stands, all its deliveries considered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Some delivery is waiting, running or due for a retry.
    Pending,
    /// Every delivery succeeded.
    Processed,
    /// None is pending, and one has given up.
    Failed,
    /// A newer job for the same pull request took its place.
    Superseded,
    /// No handler wanted it.
    Unhandled,
}

/// One message's way to one handler or endpoint.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The message's id.
    pub message: i64,
    /// The message's event id.
    pub event_id: String,
    /// A handler's name, or `endpoint:` and an id.
    pub target: String,
    /// The endpoint's URL when the delivery was made.
    pub url: Option<String>,
    /// `pending`, `blocked` (behind another of its subject), `processed`, `delivered`, `failed` or `superseded`.
    pub state: String,
    /// When it is next tried, if it is pending.
    pub due_at: Option<Timestamp>,
    /// Why it last failed.
    pub error: Option<String>,
    /// Oldest first, replays included.
    pub attempts: Vec<Attempt>,
}

/// One try.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// When it began.
    pub started_at: Timestamp,
    /// How long it took.
    pub duration_ms: i64,
    /// An HTTP status, or a command's exit code.
    pub status: Option<u16>,
    /// `None` if it succeeded.
    pub error: Option<String>,
    /// The start of an HTTP answer, or the end of a command's output.
    pub output: String,
}

/// All that is known of one message.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Detail {
    /// The message.
    #[serde(flatten)]
    pub record: Record,
    /// The event's content: a job, the provider's JSON or the emitted data. Bytes are a base64 string.
    pub payload: Box<RawValue>,
    /// One for each target.
    pub deliveries: Vec<Delivery>,
}

/// Which messages are meant. What is `None` does not narrow the choice.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Only this message.
    pub id: Option<i64>,
    /// Only this source's.
    pub source: Option<String>,
    /// Only with this event id.
    pub event_id: Option<String>,
    /// Only this tenant's; the empty string means those with no tenant.
    pub tenant: Option<String>,
    /// Only in this state.
    pub state: Option<State>,
    /// Only with an id below this, for the next page.
    pub before: Option<i64>,
}

impl Ledger {
    /// Up to `limit` messages, newest first.
    pub async fn list(&self, filter: &Filter, limit: usize) -> Result<Vec<Record>> {
        let ids = filter.apply(sql!("SELECT m.id FROM switchboard_messages m WHERE 1 = 1"));
        let query =
            sql!(format!("SELECT {} FROM switchboard_messages m WHERE m.id IN (", Record::COLUMNS));
        self.read(
            query.then(ids).then(sql!("ORDER BY m.id DESC LIMIT ?) ORDER BY m.id DESC", limit)),
        )
        .await
    }

    /// A message with its payload and every attempt, unless it is not `tenant`'s.
    pub async fn show(&self, id: i64, tenant: Option<&str>) -> Result<Detail> {
        let filter = Filter { id: Some(id), tenant: tenant.map(Into::into), ..Filter::default() };
        let missing = || Error::Refused(format!("there is no message {id}"));
        let record = self.list(&filter, 1).await?.pop().ok_or_else(missing)?;
        let body = self.body(id).await?.ok_or_else(missing)?;
        let payload = match record.source.as_str() {
            OUTBOX => outbox::data(&body),
            _ => crate::handler::payload(&body),
        };
        let payload =
            payload.map(RawValue::to_owned).or_else(|_| serde_json::value::to_raw_value(&body));
        let deliveries = self.deliveries(sql!("d.message_id = ? ORDER BY d.id", id)).await?;
        Ok(Detail { record, payload: payload.unwrap_or_default(), deliveries })
    }

    /// An endpoint's latest deliveries, newest first.
    pub async fn endpoint_deliveries(&self, endpoint: &str, limit: usize) -> Result<Vec<Delivery>> {
        self.deliveries(sql!(
            "d.target = ? AND d.url IS NOT NULL ORDER BY d.id DESC LIMIT ?",
            [ENDPOINT, endpoint].concat(),
            limit
        ))
        .await
    }

    async fn deliveries(&self, condition: Sql) -> Result<Vec<Delivery>> {
        type Columns = (i64, i64, String, String, Option<String>, String, i64, Option<String>);
        let query = sql!(
            "SELECT d.id, m.id, m.event_id, d.target, d.url, d.state, d.due_at, d.error
             FROM switchboard_deliveries d CROSS JOIN switchboard_messages m WHERE m.id = d.message_id AND"
        );
        let rows: Vec<Columns> = self.read(query.then(condition)).await?;
        let query = sql!(
            "SELECT delivery_id, started_at, duration_ms, status, error, output FROM switchboard_attempts
             WHERE delivery_id IN (?) ORDER BY id",
            Value::list(rows.iter().map(|row| row.0))
        );
        let mut attempts = std::collections::HashMap::<i64, Vec<_>>::new();
        for (id, started, duration_ms, status, error, output) in self.read(query).await? {
            let status = Option::<i64>::map(status, |status| status as u16);
            attempts.entry(id).or_default().push(Attempt {
                started_at: time(started),
                duration_ms,
                status,
                error,
                output,
            });
        }
        let delivery = |(id, message, event_id, target, url, state, due, error): Columns| {
            let (due_at, attempts) =
                ((state == "pending").then(|| time(due)), attempts.remove(&id).unwrap_or_default());
            Delivery { message, event_id, target, url, state, due_at, error, attempts }
        };
        Ok(rows.into_iter().map(delivery).collect())
    }
}

impl Filter {
    /// Narrows a query that has messages as `m`.
    pub(super) fn apply(&self, query: Sql) -> Sql {
        query
            .and("m.id = ?", self.id)
            .and("m.source = ?", self.source.as_ref())
            .and("m.event_id = ?", self.event_id.as_ref())
            .and("m.tenant = ?", self.tenant.as_ref())
            .and("m.state = ?", self.state.map(State::as_str))
            .and("m.id < ?", self.before)
    }
}

impl Record {
    pub(super) const COLUMNS: &str = "m.id, m.source, m.tenant, m.event_id, m.event_type, m.subject, \
        m.label, m.state, m.occurred_at, m.received_at, m.changed_at";
    pub(super) const WIDTH: usize = 11;

    pub(crate) fn new(source: &str, event_id: String, received_at: Timestamp) -> Self {
        Self {
            id: 0,
            source: source.into(),
            tenant: None,
            event_id,
            event_type: None,
            subject: None,
            label: None,
            state: State::Pending,
            occurred_at: None,
            received_at,
            changed_at: received_at,
        }
    }
}

impl FromRow<'_, AnyRow> for Record {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get(0)?,
            source: row.try_get(1)?,
            tenant: Some(row.try_get::<String, _>(2)?).filter(|tenant| !tenant.is_empty()),
            event_id: row.try_get(3)?,
            event_type: row.try_get(4)?,
            subject: row.try_get(5)?,
            label: row.try_get(6)?,
            state: State::stored(&row.try_get::<String, _>(7)?)?,
            occurred_at: row.try_get::<Option<i64>, _>(8)?.map(time),
            received_at: time(row.try_get(9)?),
            changed_at: time(row.try_get(10)?),
        })
    }
}

impl State {
    /// Every state.
    pub const ALL: [Self; 5] =
        [Self::Pending, Self::Processed, Self::Failed, Self::Superseded, Self::Unhandled];

    /// Its name, as stored and shown.
    pub fn as_str(self) -> &'static str {
        ["pending", "processed", "failed", "superseded", "unhandled"][self as usize]
    }

    pub(super) fn stored(name: &str) -> sqlx::Result<Self> {
        name.parse().map_err(|why: String| sqlx::Error::Decode(why.into()))
    }
}

impl FromStr for State {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|state| state.as_str().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("a state is one of {}", Self::ALL.map(Self::as_str).join(", ")))
    }
}
