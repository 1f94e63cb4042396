//! What a customer can have sent to their endpoint: a test, one delivery again, or all that it missed.

use jiff::Timestamp;
use serde::Deserialize;
use switchboard_ledger::{Confirmation, DeliveryList, Endpoint, RecoverySpan, Seek};
use switchboard_portal_api::{
    PortalDelivery, PortalDeliveryState, PortalEndpointState as State, PortalMissed,
};
use utoipa::ToSchema;

use super::endpoints::state_of;
use crate::Operations;
use crate::access::Visitor;
use crate::actions::{Changed, Run};
use crate::error::{Error, Result};
use crate::scope::{Permission, Scope};

/// A recovery that the customer has confirmed, with the values that counting gave.
#[derive(Debug, Clone, Copy, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PortalRecovery {
    /// The endpoint's `version` at the count. If it has changed since, this is a 409.
    pub version: i64,
    /// The count's `oldest`.
    pub since: Timestamp,
    /// The count's `until`.
    pub until: Timestamp,
    /// The count's `count`. If there are more now, nothing is sent, and this is a 409.
    pub at_most: usize,
}

impl Operations {
    /// Sends a test now: the example of a type in the catalogue, or else a general one.
    pub async fn portal_test(
        &self,
        visitor: &Visitor,
        id: &str,
        event_type: Option<&str>,
    ) -> Result<PortalDelivery> {
        let (scope, endpoint) = self.sendable_endpoint(visitor, id).await?;
        if let Some(name) = event_type {
            self.portal_event_type(name).await?;
        }
        let tested = self.test_endpoint(&scope, endpoint.id, event_type).await?;
        Ok(self.customers_delivery(&scope, &endpoint, &tested.event_id).await?.1)
    }

    /// Makes a waiting or failed delivery due now, or with `again` a delivered one. The count is 0 if it was due already.
    pub async fn portal_send(
        &self,
        visitor: &Visitor,
        id: &str,
        event_id: &str,
        again: bool,
    ) -> Result<Changed> {
        let (scope, endpoint) = self.sendable_endpoint(visitor, id).await?;
        let (message, delivery, _) = self.customers_delivery(&scope, &endpoint, event_id).await?;
        if message.is_test() {
            return Err(Error::conflict("a test is not sent again: send a new test"));
        }
        if delivery.state == PortalDeliveryState::Delivered && !again {
            return Err(Error::conflict(
                "this event has been delivered meanwhile, so it was not sent again",
            ));
        }
        if endpoint.pause.paused {
            return Err(Error::conflict("this endpoint is paused: resume it first"));
        }
        self.resend(&scope, &message, endpoint.id).await
    }

    /// Counts what an endpoint lacks of the events from `since` on, or else from its adding on.
    pub async fn portal_missed(
        &self,
        visitor: &Visitor,
        id: &str,
        since: Option<Timestamp>,
    ) -> Result<PortalMissed> {
        let scope = visitor.scope(Permission::Look)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        // To the millisecond, as the ledger keeps times.
        let until = Timestamp::from_millisecond(Timestamp::now().as_millisecond())
            .map_err(Error::internal)?;
        let first = Seek { limit: 1, ..Seek::default() };
        let first =
            self.ledger.messages_to_endpoint(endpoint.id, DeliveryList::All, &first).await?;
        // An earlier recovery can have given it deliveries of events from before its adding.
        let start =
            first.iter().map(|(_, one)| one.received_at).fold(endpoint.created_at, Ord::min);
        let (span, run) = (span(since.unwrap_or(start), until), Run::new(true));
        let lacking =
            self.ledger.recover(&endpoint, span, run.confirmation, run.by(&scope)).await?;
        Ok(PortalMissed { count: lacking.count, oldest: lacking.oldest, until })
    }

    /// Sends an endpoint what was counted, and no more.
    pub async fn portal_recover(
        &self,
        visitor: &Visitor,
        id: &str,
        recovery: PortalRecovery,
    ) -> Result<Changed> {
        let (scope, endpoint) = self.sendable_endpoint(visitor, id).await?;
        if endpoint.updated_at.as_millisecond() != recovery.version {
            return Err(Error::stale());
        }
        let (span, counting) = (span(recovery.since, recovery.until), Confirmation::counting());
        let ledger = self.ledger_for_endpoint(&scope, &endpoint, Some(&recovery.since.to_string()));
        let lacking = ledger.recover(&endpoint, span, &counting, Run::new(true).by(&scope)).await?;
        if lacking.count > recovery.at_most {
            let problem =
                "the endpoint has missed more events since they were counted, so none was sent";
            return Err(Error::conflict(problem).in_field("at_most"));
        }
        let sent =
            ledger.recover(&endpoint, span, &counting.given(), Run::new(false).by(&scope)).await?;
        Ok(Changed { count: sent.count })
    }

    async fn sendable_endpoint(&self, visitor: &Visitor, id: &str) -> Result<(Scope, Endpoint)> {
        let scope = visitor.scope(Permission::Change)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        match state_of(&endpoint) {
            State::OnHold => Err(Error::on_hold()),
            State::Disabled => Err(Error::conflict("this endpoint is disabled: enable it first")),
            _ => Ok((scope, endpoint)),
        }
    }
}

/// A new endpoint must not get round an operator's cancel of the deliveries to an old one.
fn span(since: Timestamp, until: Timestamp) -> RecoverySpan {
    RecoverySpan { since, until: Some(until), only_failed: false, without_cancelled: true }
}
