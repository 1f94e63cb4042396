//! What has been sent for one tenant, under names that reveal no counts. Every scope here must be a tenant's.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use switchboard_ledger::{
    Attempt, Endpoint, MAX_PAYLOAD_BYTES, Placed, Progress, Record, Seek, SentAttempt,
    SentDelivery, SentSelection, State, Tenant,
};

use crate::Operations;
use crate::actions::{Changed, Run};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::Filter;
use crate::scope::{Permission, Scope};
use crate::slice::{Slice, Slicer, Span};

/// A slice ends early once its payloads have this many bytes.
const PAYLOAD_BYTES_OF_A_SLICE: usize = 4 << 20;

/// An item with its message's payload. That is `None` if it was not asked for, or has been erased.
pub type WithPayload<T> = (T, Option<Box<RawValue>>);

/// The id for an event that a tenant's application sends. An event with a `reference` always gets the same
/// id, so the ledger refuses a second one with that reference, and can find the event by it.
pub fn sent_event_id(tenant: &Tenant, reference: Option<&str>) -> String {
    match reference {
        Some(reference) => opaque_id("msg", &format!("{} {reference}", tenant.id)),
        None => format!("msg_{}", uuid::Uuid::now_v7().simple()),
    }
}

/// An attempt's public id.
pub fn attempt_id(attempt: &SentAttempt) -> String {
    // Hashing the attempt's number would let a reader find that number by trying each in turn.
    let Attempt { started_at, duration_ms, .. } = attempt.attempt;
    opaque_id(
        "atmpt",
        &format!("{} {} {started_at} {duration_ms}", attempt.message.event_id, attempt.endpoint),
    )
}

fn opaque_id(prefix: &str, text: &str) -> String {
    format!("{prefix}_{}", hex::encode(&Sha256::digest(text)[..16]))
}

impl Operations {
    /// The tenant's emitted messages, in order of time.
    pub async fn sent_messages(
        &self,
        scope: &Scope,
        which: &SentSelection,
        span: &Span,
        with_payloads: bool,
    ) -> Result<Slice<WithPayload<Record>>> {
        let slicer = self.slicer("messages", span).await?;
        let found = self.ledger.sent_messages(scope.own_tenant()?, which, &slicer.seek).await?;
        self.cut_with_payloads(scope, &slicer, found, |record| record, with_payloads).await
    }

    /// The message that has this id, or else this reference.
    pub async fn sent_message(
        &self,
        scope: &Scope,
        tenant: &Tenant,
        name: &str,
    ) -> Result<WithPayload<Record>> {
        for event_id in [name.replace('\0', " "), sent_event_id(tenant, Some(name))] {
            if let Some((record, body)) =
                self.ledger.sent_message(scope.own_tenant()?, &event_id).await?
            {
                let payload = payload_of(&record, body);
                return Ok((record, payload));
            }
        }
        Err(Error::not_found(format!("message `{name:.256}`")))
    }

    /// The deliveries to one endpoint, in the order of their messages.
    pub async fn sent_deliveries(
        &self,
        scope: &Scope,
        which: &SentSelection,
        span: &Span,
        with_payloads: bool,
    ) -> Result<Slice<WithPayload<SentDelivery>>> {
        let slicer = self.slicer("deliveries", span).await?;
        let found = self.ledger.sent_deliveries(scope.own_tenant()?, which, &slicer.seek).await?;
        self.cut_with_payloads(scope, &slicer, found, |delivery| &delivery.message, with_payloads)
            .await
    }

    /// The deliveries of one message, each with its endpoint.
    pub async fn destinations(
        &self,
        scope: &Scope,
        message: i64,
        span: &Span,
    ) -> Result<Slice<(SentDelivery, Endpoint)>> {
        let which = SentSelection { message: Some(message), ..SentSelection::default() };
        let slicer = self.slicer("destinations", span).await?;
        let found = self.ledger.sent_deliveries(scope.own_tenant()?, &which, &slicer.seek).await?;
        let ids = Vec::from_iter(found.iter().map(|(_, delivery)| delivery.endpoint));
        let mut endpoints = HashMap::new();
        for mut endpoint in self.ledger.endpoints_among(ids).await? {
            scope.redaction.endpoint(&mut endpoint);
            endpoints.insert(endpoint.id, endpoint);
        }
        let available = found.len();
        let with_endpoint = |(position, delivery): Placed<SentDelivery>| {
            endpoints.remove(&delivery.endpoint).map(|endpoint| (position, (delivery, endpoint)))
        };
        Ok(slicer.cut(found.into_iter().filter_map(with_endpoint).collect(), available))
    }

    /// How many of the deliveries have come how far.
    pub async fn count_sent(
        &self,
        scope: &Scope,
        which: &SentSelection,
    ) -> Result<BTreeMap<Progress, usize>> {
        Ok(self.ledger.count_sent(scope.own_tenant()?, which).await?)
    }

    /// The attempts at one endpoint or for one message, in the order of their messages.
    pub async fn sent_attempts(
        &self,
        scope: &Scope,
        which: &SentSelection,
        span: &Span,
        with_payloads: bool,
    ) -> Result<Slice<WithPayload<SentAttempt>>> {
        let slicer = self.slicer("attempts", span).await?;
        let mut found = self.ledger.sent_attempts(scope.own_tenant()?, which, &slicer.seek).await?;
        found.iter_mut().for_each(|(_, one)| scope.redaction.attempt(&mut one.attempt));
        self.cut_with_payloads(scope, &slicer, found, |attempt| &attempt.message, with_payloads)
            .await
    }

    /// One attempt of a message, by its [`attempt_id`].
    pub async fn sent_attempt(&self, scope: &Scope, message: i64, id: &str) -> Result<SentAttempt> {
        let which = SentSelection { message: Some(message), ..SentSelection::default() };
        let mut seek = Seek { limit: 1000, ..Seek::default() };
        loop {
            let found = self.ledger.sent_attempts(scope.own_tenant()?, &which, &seek).await?;
            let (last, _) =
                found.last().ok_or_else(|| Error::not_found(format!("attempt `{id:.256}`")))?;
            seek.past = Some(last.clone());
            if let Some((_, mut found)) = found.into_iter().find(|(_, one)| attempt_id(one) == id) {
                scope.redaction.attempt(&mut found.attempt);
                return Ok(found);
            }
        }
    }

    /// Erases what the endpoint answered to one attempt.
    pub async fn erase_answer(&self, scope: &Scope, message: i64, attempt: &str) -> Result<()> {
        scope.require(Permission::Change)?;
        let found = self.sent_attempt(scope, message, attempt).await?;
        if !found.attempt.output.is_empty() {
            self.ledger_for(scope).erase_answer(&found).await?;
            self.ledger.finish_erasing().await?;
        }
        Ok(())
    }

    /// Sends a message to an endpoint again, whatever became of its delivery. A delivery that is about to be
    /// attempted is left to that attempt.
    pub async fn resend(&self, scope: &Scope, message: &Record, endpoint: i64) -> Result<Changed> {
        scope.require(Permission::Change)?;
        let found = self.active_endpoint(scope, endpoint).await?;
        if message.erased_at.is_some() {
            return Err(Error::conflict(
                "the message's payload has been erased, so it cannot be sent again",
            ));
        }
        let not_its = || Error::not_found("delivery of this message to this endpoint");
        if message.id == 0 {
            let event_type = message.event_type.as_deref().unwrap_or_default();
            return found
                .wants(event_type, &message.labels.channels)
                .then_some(Changed { count: 0 })
                .ok_or_else(not_its);
        }
        let which = SentSelection {
            message: Some(message.id),
            endpoint: Some(endpoint),
            ..SentSelection::default()
        };
        let one = Seek { limit: 1, ..Seek::default() };
        let (_, delivery) = self
            .ledger
            .sent_deliveries(scope.own_tenant()?, &which, &one)
            .await?
            .pop()
            .ok_or_else(not_its)?;
        let state = match delivery.progress {
            Progress::Waiting | Progress::Sending => State::Pending,
            Progress::Delivered => State::Processed,
            Progress::Failed => State::Failed,
            Progress::Cancelled if scope.is_customer => {
                return Err(Error::conflict(
                    "we have cancelled this delivery, so it cannot be sent",
                ));
            }
            Progress::Cancelled => State::Cancelled,
        };
        let filter = Filter {
            endpoint: Some(endpoint.to_string()),
            state: Some(state),
            ..Filter::message(message.id)
        };
        match self.replay(scope, &filter, Run::new(false)).await {
            Err(error) if error.kind == ErrorKind::Conflict && state == State::Pending => {
                Ok(Changed { count: 0 })
            }
            other => other.map(|replayed| Changed { count: replayed.count }),
        }
    }

    async fn cut_with_payloads<T>(
        &self,
        scope: &Scope,
        slicer: &Slicer,
        found: Vec<Placed<T>>,
        message_of: fn(&T) -> &Record,
        with_payloads: bool,
    ) -> Result<Slice<WithPayload<T>>> {
        let (available, mut items, mut bytes) = (found.len(), Vec::new(), 0);
        for (position, item) in found {
            let message = message_of(&item);
            let body = match message.id {
                _ if !with_payloads => None,
                0 => self
                    .ledger
                    .sent_message(scope.own_tenant()?, &message.event_id)
                    .await?
                    .and_then(|(_, body)| body),
                id => self.ledger.body(id, MAX_PAYLOAD_BYTES).await?,
            };
            bytes += body.as_ref().map_or(0, String::len);
            let payload = payload_of(message, body);
            items.push((position, (item, payload)));
            if bytes >= PAYLOAD_BYTES_OF_A_SLICE {
                break;
            }
        }
        Ok(slicer.cut(items, available))
    }
}

/// An emitted event that is not JSON is kept as it came, and shown as a string.
pub(crate) fn payload_of(record: &Record, body: Option<String>) -> Option<Box<RawValue>> {
    let body = body?;
    match switchboard_worker::payload(record, &body) {
        Some(payload) => Some(payload.to_owned()),
        None => serde_json::value::to_raw_value(&body).ok(),
    }
}
