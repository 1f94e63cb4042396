//! New messages: deduplicated, routed to their targets, and stored.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use switchboard_api::inbox::Envelope;
use switchboard_api::previews::{self, Job};
use switchboard_api::verify::Payload;

use super::order::{self, Lanes};
use super::sql::{Value, row, sql};
use super::{Ledger, OUTBOX, Record, State, Tx};
use crate::{Config, Event, EventKind, HandlerConfig, Result};

/// The most that one transaction takes in, unless one message is larger.
pub(crate) const BATCH_MESSAGES: usize = 500;
pub(crate) const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct NewMessage {
    /// Its id is not known yet.
    pub(crate) record: Record,
    /// What its targets are given.
    pub(crate) body: String,
    pub(crate) targets: Vec<Target>,
}

pub(crate) struct Target {
    pub(crate) name: String,
    /// For an endpoint.
    pub(crate) url: Option<String>,
    /// For an ordered handler.
    pub(crate) lane: Option<String>,
}

#[derive(Default)]
pub(crate) struct Accepted {
    /// One for each message that was new.
    pub(crate) events: Vec<Event>,
    /// The targets that have new work.
    pub(crate) targets: BTreeSet<String>,
}

impl NewMessage {
    pub(crate) fn from_inbox(envelope: &Envelope, payload: &Payload<'_>, config: &Config) -> Self {
        let record = Record {
            event_type: envelope.event_type.clone(),
            subject: envelope.subject.clone(),
            occurred_at: envelope.occurred_at,
            ..Record::new(&envelope.source, envelope.event_id.clone(), envelope.message_id.time())
        };
        Self::routed(record, envelope.render(payload, |parts| parts.concat()), config)
    }

    /// The body is written afresh, so a handler sees only what has been checked.
    pub(crate) fn from_job(job: &Job, config: &Config) -> Self {
        let record = Record {
            event_type: Some(job.intent.as_str().into()),
            subject: Some(job.subject()),
            label: Some(job.preview.label.to_string()),
            occurred_at: job.pull_request.updated_at,
            ..Record::new(previews::SOURCE, job.delivery_id.to_string(), job.job_id.time())
        };
        Self::routed(record, job.to_json(), config)
    }

    fn routed(mut record: Record, body: String, config: &Config) -> Self {
        let targets = route(&record, config);
        if targets.is_empty() {
            record.state = State::Unhandled;
        }
        Self { record, body, targets }
    }
}

/// The handlers that want a message.
pub(super) fn route(record: &Record, config: &Config) -> Vec<Target> {
    let wanted =
        |events: &Vec<String>| record.event_type.as_ref().is_some_and(|kind| events.contains(kind));
    let handlers = config.handlers.iter().filter(|handler| {
        handler.source == record.source && handler.events.as_ref().is_none_or(wanted)
    });
    let target = |handler: &HandlerConfig| Target {
        name: handler.name.clone(),
        url: None,
        lane: order::lane(record, handler),
    };
    handlers.map(target).collect()
}

impl Ledger {
    pub(crate) async fn accept(
        &self,
        messages: Vec<NewMessage>,
        now: Timestamp,
    ) -> Result<Accepted> {
        if messages.is_empty() {
            return Ok(Accepted::default());
        }
        let mut tx = self.begin().await?;
        // Two machines storing the same events in different orders would otherwise deadlock.
        tx.serialise().await?;
        let targets = tx.accept(messages, now).await?;
        Ok(Accepted { events: tx.commit().await?, targets })
    }
}

impl Tx {
    /// Stores the messages that are new, and names the targets that they go to.
    pub(crate) async fn accept(
        &mut self,
        messages: Vec<NewMessage>,
        now: Timestamp,
    ) -> Result<BTreeSet<String>> {
        let rows = messages.iter().map(|NewMessage { record: r, body, .. }| {
            let (tenant, state) = (r.tenant.as_deref().unwrap_or_default(), r.state.as_str());
            row![
                &r.source,
                tenant,
                &r.event_id,
                r.event_type.as_ref(),
                r.subject.as_ref(),
                r.label.as_ref(),
                r.occurred_at,
                r.received_at,
                body.len(),
                state,
                now
            ]
        });
        let insert = sql!(
            "INSERT INTO switchboard_messages (source, tenant, event_id, event_type, subject, label,
               occurred_at, received_at, size, state, changed_at)
             VALUES ? ON CONFLICT DO NOTHING RETURNING id, source, tenant, event_id",
            Value::rows(rows)
        );
        let inserted: Vec<(i64, String, String, String)> = self.fetch(insert).await?;
        let mut ids: HashMap<_, _> = inserted
            .into_iter()
            .map(|(id, source, tenant, event)| ((source, tenant, event), id))
            .collect();

        let (mut bodies, mut routed) = (Vec::new(), Vec::new());
        for NewMessage { mut record, body, targets } in messages {
            let key = (
                record.source.clone(),
                record.tenant.clone().unwrap_or_default(),
                record.event_id.clone(),
            );
            let Some(id) = ids.remove(&key) else { continue };
            record.id = id;
            if record.source == previews::SOURCE {
                self.rank_job(&record).await?;
            }
            if record.state == State::Unhandled {
                tracing::warn!(
                    id,
                    source = record.source,
                    event_type = record.event_type,
                    "no handler wants this message"
                );
            }
            let kind =
                if record.source == OUTBOX { EventKind::Emitted } else { EventKind::Received };
            self.announce(Event::new(kind, &record, now));
            bodies.push(row![id, body]);
            routed.push((record, targets));
        }
        self.execute(sql!(
            "INSERT INTO switchboard_bodies (message_id, body) VALUES ?",
            Value::rows(bodies)
        ))
        .await?;
        self.add_deliveries(routed, now).await
    }

    pub(super) async fn add_deliveries(
        &mut self,
        routed: Vec<(Record, Vec<Target>)>,
        now: Timestamp,
    ) -> Result<BTreeSet<String>> {
        let (mut rows, mut lanes, mut names) = (Vec::new(), Lanes::default(), BTreeSet::new());
        for (record, targets) in routed {
            for Target { name, url, lane } in targets {
                lanes.add(&record.source, lane.as_deref());
                let state = if lane.is_some() { "blocked" } else { "pending" };
                rows.push(row![record.id, &name, url, lane, record.received_at, state, now]);
                names.insert(name);
            }
        }
        let insert = "INSERT INTO switchboard_deliveries (message_id, target, url, lane, arrived_at, state, due_at) VALUES ?";
        self.execute(sql!(insert, Value::rows(rows))).await?;
        self.settle(lanes, BTreeSet::new(), now).await?;
        Ok(names)
    }
}
