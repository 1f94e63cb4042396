//! Reading the deliveries to a customer's endpoint.

use std::collections::HashMap;

use serde::Deserialize;
use switchboard_ledger::{
    Delivery, DeliveryList, DeliveryState, Endpoint, Format, Record, Target, emitted_payload,
};
use switchboard_portal_api::{PortalDelivery, PortalDeliveryDetail, PortalDeliveryState as State};
use utoipa::ToSchema;

use super::explain::shown_attempt;
use crate::Operations;
use crate::access::Visitor;
use crate::error::{Error, Result};
use crate::idempotency::Repeatable;
use crate::page::{Page, Paging};
use crate::scope::{Permission, Scope};
use crate::slice::Span;

/// A page of deliveries is never longer, since each is read with its attempts.
const MAX_LISTED: usize = 100;
const MAX_ATTEMPTS: usize = 50;
const SHOWN_PAYLOAD_BYTES: usize = 200_000;

/// Which of an endpoint's deliveries to list.
#[derive(Debug, Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PortalList {
    /// All of them, newest first.
    #[default]
    All,
    /// Those with no tries left, newest first.
    Failed,
    /// Those that wait for an attempt, the soonest first.
    Waiting,
}

impl Operations {
    /// A page of one of an endpoint's lists.
    pub async fn portal_deliveries(
        &self,
        visitor: &Visitor,
        id: &str,
        list: PortalList,
        paging: &Paging,
    ) -> Result<Page<PortalDelivery>> {
        let scope = visitor.scope(Permission::Look)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        let (name, list) = match list {
            PortalList::All => ("all deliveries", DeliveryList::All),
            PortalList::Failed => ("failed deliveries", DeliveryList::Failed),
            PortalList::Waiting => ("waiting deliveries", DeliveryList::Waiting),
        };
        let span = Span {
            limit: paging.limit()?.min(MAX_LISTED),
            cursor: paging.cursor.clone(),
            is_descending: list != DeliveryList::Waiting,
        };
        let read =
            |seek| async move { self.ledger.messages_to_endpoint(endpoint.id, list, &seek).await };
        let Page { data, next } = self.slice(name, &span, read).await?.into();
        Ok(Page { data: self.shown_deliveries(&scope, &endpoint, &data, 1).await?, next })
    }

    /// One event's delivery to an endpoint.
    pub async fn portal_delivery(
        &self,
        visitor: &Visitor,
        id: &str,
        event_id: &str,
    ) -> Result<PortalDeliveryDetail> {
        let scope = visitor.scope(Permission::Look)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        let (_, delivery, mut payload) =
            self.customers_delivery(&scope, &endpoint, event_id).await?;
        let payload_bytes = payload.as_ref().map_or(0, String::len);
        payload
            .iter_mut()
            .for_each(|text| text.truncate(text.floor_char_boundary(SHOWN_PAYLOAD_BYTES)));
        Ok(PortalDeliveryDetail { delivery, payload, payload_bytes })
    }

    /// The whole body of that delivery.
    pub async fn portal_payload(
        &self,
        visitor: &Visitor,
        id: &str,
        event_id: &str,
    ) -> Result<String> {
        let scope = visitor.scope(Permission::Look)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        let (.., payload) = self.customers_delivery(&scope, &endpoint, event_id).await?;
        payload.ok_or_else(|| Error::not_found("payload any more: it has been erased"))
    }

    /// The message, its delivery, and the body that the endpoint is sent. A customer sees only the messages
    /// that have a delivery to one of their endpoints.
    pub(super) async fn customers_delivery(
        &self,
        scope: &Scope,
        endpoint: &Endpoint,
        event_id: &str,
    ) -> Result<(Record, PortalDelivery, Option<String>)> {
        let missing = || Error::not_found("delivery of that event to this endpoint");
        let event_id = event_id.replace('\0', " ");
        let found = self.ledger.sent_message(scope.own_tenant()?, &event_id).await?;
        let (record, body) = found.ok_or_else(missing)?;
        let records = std::slice::from_ref(&record);
        let mut shown = self.shown_deliveries(scope, endpoint, records, MAX_ATTEMPTS).await?;
        let body = body.map(|body| match endpoint.format {
            Format::Standard => body,
            Format::Svix => String::from_utf8_lossy(emitted_payload(body.as_bytes())).into(),
        });
        Ok((record, shown.pop().ok_or_else(missing)?, body))
    }

    /// Each gets up to `attempts` of its latest attempts.
    async fn shown_deliveries(
        &self,
        scope: &Scope,
        endpoint: &Endpoint,
        messages: &[Record],
        attempts: usize,
    ) -> Result<Vec<PortalDelivery>> {
        let deliveries =
            self.ledger.deliveries(messages, Some(&Target::endpoint(endpoint.id))).await?;
        let messages = HashMap::<_, _>::from_iter(messages.iter().map(|one| (one.id, one)));
        let shown = |mut delivery: Delivery| {
            scope.redaction.delivery(&mut delivery);
            let (message, attempt_count) = (messages[&delivery.message], delivery.attempts.len());
            let latest = delivery.attempts.into_iter().rev().take(attempts);
            PortalDelivery {
                attempts: latest.map(|attempt| shown_attempt(&message.event_id, attempt)).collect(),
                attempt_count,
                event_id: delivery.event_id,
                event_type: delivery.event_type.unwrap_or_default(),
                created_at: delivery.received_at,
                is_test: message.is_test(),
                is_erased: message.erased_at.is_some(),
                state: state_of(delivery.state),
                next_try_at: delivery.due_at,
            }
        };
        Ok(deliveries.into_iter().map(shown).collect())
    }
}

fn state_of(state: DeliveryState) -> State {
    match state {
        DeliveryState::Pending | DeliveryState::Blocked => State::Waiting,
        DeliveryState::Running | DeliveryState::Offered => State::Sending,
        DeliveryState::Processed | DeliveryState::Delivered => State::Delivered,
        DeliveryState::Failed => State::Failed,
        DeliveryState::Cancelled | DeliveryState::Superseded | DeliveryState::Filtered => {
            State::Cancelled
        }
    }
}

/// For a test.
impl Repeatable for PortalDelivery {
    /// The event's id.
    type Kept = String;

    fn keep(&self) -> String {
        self.event_id.clone()
    }

    async fn restore(event_id: String, operations: &Operations, scope: &Scope) -> Result<Self> {
        let missing = || Error::not_found("such test any more");
        let found = operations.ledger.sent_message(scope.own_tenant()?, &event_id).await?;
        let records = [found.ok_or_else(missing)?.0];
        let delivery = operations.ledger.deliveries(&records, None).await?.pop();
        let id = delivery.and_then(|delivery| delivery.target.endpoint_id()?.parse().ok());
        let endpoint =
            operations.endpoint(scope, id.ok_or_else(missing)?).await.map_err(|_| missing())?;
        operations.shown_deliveries(scope, &endpoint, &records, 1).await?.pop().ok_or_else(missing)
    }
}
