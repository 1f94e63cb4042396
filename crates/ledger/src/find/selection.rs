//! Which messages are meant, and the same as conditions in SQL.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use switchboard_api::inbox::SourceName;
use switchboard_api::previews;

use super::confirmation::Confirmation;
use super::failures::{cause_of_delivery, cause_of_refusal, delivery_failed_at};
use super::slowly::OfMessage;
use crate::database::dialect::Dialect;
use crate::database::sql::{Sql, Value, sql};
use crate::records::{DeliveryState, OUTBOX, Record, State, TEST_SUBJECT, Target};
use crate::sources::fits_one_of;

/// Which messages are meant. All that is given must hold, and the default is every message.
#[derive(Clone, Default)]
pub struct Selection {
    /// One of these, unless there are none.
    pub ids: Vec<i64>,
    /// With an id below this, for the next page.
    pub before: Option<i64>,
    /// With an id above this. Messages that are not stored yet ignore it.
    pub after: Option<i64>,
    /// With this event id.
    pub event_id: Option<String>,
    /// From this source.
    pub source: Option<String>,
    /// From a source that is in each of these lists of names and patterns. A pattern never matches a
    /// built-in source. Messages that are not stored yet ignore it.
    pub source_lists: Vec<Vec<String>>,
    /// Not from the outbox.
    pub inbound_only: bool,
    /// Emitted, or from a stored source whose name fits one of these patterns.
    pub stored_sources: Option<Vec<String>>,
    /// From a source whose name is or was a stored source's.
    pub has_stored_name: bool,
    /// The stored sources that `tenant` and `stored_sources` allow, each with its tenant, once
    /// [`Ledger::name_sources`](crate::Ledger::name_sources) has found them. A message that is not in the
    /// ledger has no tenant yet, so it is judged by these.
    pub source_names: Option<Arc<BTreeMap<String, Option<String>>>>,
    /// Whether anything of a stored source can match. It is filled in with `source_names`.
    pub may_reach_a_stored_source: bool,
    /// This tenant's; the empty string means those with no tenant.
    pub tenant: Option<String>,
    /// In this state.
    pub state: Option<State>,
    /// With a type that fits this pattern.
    pub event_type: Option<String>,
    /// With a subject that fits this pattern.
    pub subject: Option<String>,
    /// Received at this time or later.
    pub since: Option<Timestamp>,
    /// Received before this time.
    pub until: Option<Timestamp>,
    /// With a delivery to this target.
    pub target: Option<Target>,
    /// With a delivery, the same one, that is in one of these states, unless there are none.
    pub delivery_states: Vec<DeliveryState>,
    /// With a delivery, the same one, whose last error or output holds this text.
    pub error: Option<String>,
    /// With a delivery, the same one, whose last failure has exactly this cause.
    pub cause: Option<String>,
    /// With a delivery, the same one, that last failed at this time or later.
    pub failed_since: Option<Timestamp>,
    /// With a delivery, the same one, that last failed before this time.
    pub failed_until: Option<Timestamp>,
    /// Not a test that was sent to an endpoint.
    pub without_tests: bool,
    /// With a payload that passes this test.
    pub payload: Option<PayloadTest>,
    /// With a whole message that passes this test. If the test fails for a message, so does the search.
    pub message_test: Option<OfMessage<Result<bool, String>>>,
    /// Limits an action to what its dry run counted. Listing and counting ignore it.
    pub confirmation: Confirmation,
    /// Whether erasing leaves each message's reference, channels and trace context. All else ignores it.
    pub keeps_labels: bool,
}

/// A test of payloads. It is the caller's, since the ledger does not know how a body is laid out.
#[derive(Clone)]
pub struct PayloadTest {
    /// ASCII text that any payload must hold to pass, which lets the database turn most bodies away.
    pub clues: Vec<String>,
    /// Text that marks a body whose payload is encoded, so that it need not hold the clues.
    pub encoded_mark: &'static str,
    /// Whether it looks up values in JSON, which it cannot do in a damaged payload.
    pub has_pointers: bool,
    /// Finds the payload in a message's body, and decodes it.
    pub extract: for<'body> fn(&Record, &'body str) -> Option<Cow<'body, str>>,
    /// Whether a payload passes.
    pub passes: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl PayloadTest {
    /// Whether the payload in a message's body passes.
    pub(crate) fn passes_in(&self, record: &Record, body: &str) -> bool {
        (self.extract)(record, body).is_some_and(|payload| (self.passes)(&payload))
    }

    /// The condition, starting with `AND`, that a message `m` has a body which may pass.
    fn on_body(&self, dialect: Dialect) -> Sql {
        /// JSON may spell any character of a clue as an escape that starts like this.
        const ASCII_ESCAPE: &str = r"\u00";

        let holds = dialect.holds("body");
        let start = sql!("AND (SELECT TRUE");
        let all = self.clues.iter().fold(start, |all, clue| all.and(&holds, Some(clue)));
        let or_encoded =
            format!("OR {holds} OR {holds} FROM switchboard_bodies WHERE message_id = m.id)");
        all.then(sql!(or_encoded, self.encoded_mark, ASCII_ESCAPE))
    }
}

impl Selection {
    /// Whether the counts by source and state say how many are selected.
    pub fn is_by_source_and_state_alone(&self) -> bool {
        let texts = [&self.event_id, &self.tenant, &self.event_type, &self.subject];
        texts.iter().all(|text| text.is_none())
            && self.ids.is_empty()
            && self.before.or(self.after).is_none()
            && self.since.or(self.until).is_none()
            && !self.reads_bodies()
            && !self.inbound_only
            && self.source_lists.is_empty()
            && self.stored_sources.is_none()
            && !self.has_stored_name
            && !self.without_tests
            && !self.concerns_deliveries()
    }

    pub(super) fn reads_bodies(&self) -> bool {
        self.payload.is_some() || self.message_test.is_some()
    }

    pub(crate) fn concerns_deliveries(&self) -> bool {
        self.needs_a_delivery() || self.concerns_failures()
    }

    /// Whether it says anything of how or when a message failed.
    pub(crate) fn concerns_failures(&self) -> bool {
        self.error.is_some()
            || self.cause.is_some()
            || self.failed_since.or(self.failed_until).is_some()
    }

    /// Whether a message that was refused, and has no delivery, cannot match.
    pub(super) fn needs_a_delivery(&self) -> bool {
        self.target.is_some() || !self.delivery_states.is_empty()
    }

    /// Conditions on a message `m`, each starting with `AND`. The ids are left to the walk. `|| ''`
    /// and `+ 0` keep the planners from using an index for them, since the walk has chosen one.
    pub(super) fn on_message(&self, dialect: Dialect) -> Sql {
        let mut conditions = sql!("")
            .and("m.event_id || '' = ?", self.event_id.as_ref())
            .and("m.source || '' = ?", self.source.as_ref())
            .and("m.source <> ?", self.inbound_only.then_some(OUTBOX))
            .and(
                &format!("(m.source <> '{OUTBOX}' OR coalesce(m.subject, '') <> ?)"),
                self.without_tests.then_some(TEST_SUBJECT),
            )
            .and("m.tenant || '' = ?", self.tenant.as_ref())
            .and("m.state || '' = ?", self.state)
            .and("m.received_at + 0 >= ?", self.since)
            .and("m.received_at + 0 < ?", self.until);
        for (column, pattern) in [("event_type", &self.event_type), ("subject", &self.subject)] {
            if let Some(pattern) = pattern {
                let fits = dialect.fits(&format!("(m.{column} || '')"), pattern);
                conditions = conditions.then(sql!("AND")).then(fits);
            }
        }
        if let Some(patterns) = &self.stored_sources {
            conditions = conditions
                .then(sql!(format!("AND (m.source || '' = '{OUTBOX}' OR")))
                .then(fits_one_of(dialect, "(m.source || '')", patterns))
                .then(sql!("AND m.of_stored_source = 1)"));
        }
        for list in &self.source_lists {
            let built_in = Value::list([OUTBOX, previews::SOURCE, SourceName::INCIDENTS]);
            conditions = conditions
                .then(sql!(
                    "AND (m.source || '' IN (?) OR m.source || '' NOT IN (?) AND",
                    Value::list(list),
                    built_in
                ))
                .then(fits_one_of(dialect, "(m.source || '')", list))
                .then(sql!(")"));
        }
        if self.has_stored_name {
            conditions = conditions.then(sql!(
                "AND (SELECT 1 FROM switchboard_sources WHERE name = m.source) IS NOT NULL"
            ));
        }
        if self.concerns_deliveries() {
            conditions = conditions.then(self.has_delivery(dialect));
        }
        if let Some(test) = self.payload.as_ref().filter(|test| !test.clues.is_empty()) {
            conditions = conditions.then(test.on_body(dialect));
        }
        conditions
    }

    /// Conditions on a delivery `d`, each starting with `AND`.
    pub(crate) fn on_delivery(&self, dialect: Dialect) -> Sql {
        let states = &self.delivery_states;
        let states = (!states.is_empty()).then(|| Value::list(states.iter().copied()));
        let conditions =
            sql!("").and("d.target = ?", self.target.as_ref()).and("d.state || '' IN (?)", states);
        let conditions = self.on_failure(conditions, &cause_of_delivery(), &delivery_failed_at());
        let Some(text) = &self.error else { return conditions };
        let in_last_attempt = format!(
            "AND ({} OR (SELECT {} OR {} FROM switchboard_attempts a WHERE a.id =
               (SELECT max(id + 0) FROM switchboard_attempts WHERE delivery_id = d.id)))",
            dialect.holds("d.error"),
            dialect.holds("a.error"),
            dialect.holds("a.output"),
        );
        conditions.then(sql!(in_last_attempt, text, text, text))
    }

    /// Written without `EXISTS`, which PostgreSQL may turn into a join that starts at the deliveries.
    fn has_delivery(&self, dialect: Dialect) -> Sql {
        let has_one =
            sql!("AND ((SELECT 1 FROM switchboard_deliveries d WHERE d.message_id = m.id")
                .then(self.on_delivery(dialect))
                .then(sql!("LIMIT 1) IS NOT NULL"));
        if self.needs_a_delivery() {
            return has_one.then(sql!(")"));
        }
        let refused =
            sql!("OR (m.refusal IS NOT NULL").and(&dialect.holds("m.refusal"), self.error.as_ref());
        has_one.then(self.on_failure(refused, &cause_of_refusal(), "m.changed_at")).then(sql!("))"))
    }

    /// Adds the conditions on a failure, given the expressions for its cause and its time.
    fn on_failure(&self, conditions: Sql, cause: &str, failed_at: &str) -> Sql {
        conditions
            .and(&format!("{cause} = ?"), self.cause.as_ref())
            .and(&format!("{failed_at} >= ?"), self.failed_since)
            .and(&format!("{failed_at} < ?"), self.failed_until)
    }
}
