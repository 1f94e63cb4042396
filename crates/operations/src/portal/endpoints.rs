//! Reading a customer's endpoints.

use switchboard_ledger::{Endpoint, Format, MAX_FAILED_COUNT};
use switchboard_portal_api::{
    PortalEndpoint, PortalEndpointDetail, PortalEndpointState as State, PortalSecret,
};

use super::explain::shown_attempt;
use crate::Operations;
use crate::access::Visitor;
use crate::error::{Error, ErrorKind, Result};
use crate::idempotency::Repeatable;
use crate::page::{Page, Paging};
use crate::scope::{CUSTOMER, Permission, Scope};
use crate::slice::Span;

impl Operations {
    /// The tenant's endpoints, oldest first.
    pub async fn portal_endpoints(
        &self,
        visitor: &Visitor,
        paging: &Paging,
    ) -> Result<Page<PortalEndpoint>> {
        let scope = visitor.scope(Permission::Look)?;
        let Page { data, next } = self.slice_of_endpoints(&scope, &Span::of(paging)?).await?.into();
        Ok(Page { data: self.shown_endpoints(data).await?, next })
    }

    /// One endpoint, with its latest attempt.
    pub async fn portal_endpoint(
        &self,
        visitor: &Visitor,
        id: &str,
    ) -> Result<PortalEndpointDetail> {
        let scope = visitor.scope(Permission::Look)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        let latest = self.ledger.latest_attempt(endpoint.id).await?;
        // The page must open even if the key is away.
        let headers = self.shown_headers(&scope, endpoint.id).await.unwrap_or_default();
        let mut header_names = Vec::from_iter(headers.shown.into_keys().chain(headers.hidden));
        header_names.sort();
        Ok(PortalEndpointDetail {
            endpoint: self.shown_endpoint(endpoint).await?,
            header_names,
            latest_attempt: latest.map(|(event_id, mut attempt)| {
                scope.redaction.attempt(&mut attempt);
                shown_attempt(&event_id, attempt)
            }),
        })
    }

    /// An endpoint's secret. The audit trail records the reading.
    pub async fn portal_secret(&self, visitor: &Visitor, id: &str) -> Result<PortalSecret> {
        let scope = visitor.scope(Permission::SeeSecret)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        Ok(PortalSecret { secret: self.endpoint_secret(&scope, endpoint.id).await?.secret })
    }

    /// The endpoint of the scope's tenant that has this public id.
    pub(super) async fn customers_endpoint(&self, scope: &Scope, id: &str) -> Result<Endpoint> {
        match self.find_endpoint(scope, id).await {
            Ok(endpoint) if endpoint.public_id == id => Ok(endpoint),
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            _ => Err(Error::not_found("such endpoint: it may have been removed")),
        }
    }

    pub(super) async fn shown_endpoint(&self, endpoint: Endpoint) -> Result<PortalEndpoint> {
        Ok(self.shown_endpoints(vec![endpoint]).await?.remove(0))
    }

    async fn shown_endpoints(&self, endpoints: Vec<Endpoint>) -> Result<Vec<PortalEndpoint>> {
        let ids = Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.id));
        let failures = self.ledger.count_failed_deliveries(&ids).await?;
        let mut with_gaps = Vec::new();
        for endpoint in &endpoints {
            with_gaps
                .extend(self.ledger.missed_while_disabled(endpoint).await?.then_some(endpoint.id));
        }
        let shown = |one: Endpoint| {
            let (state, failed) = (state_of(&one), failures.get(&one.id).copied().unwrap_or(0));
            PortalEndpoint {
                id: one.public_id,
                version: one.updated_at.as_millisecond(),
                url: one.url,
                description: one.description,
                events: one.events,
                channels: one.channels,
                svix_format: one.format == Format::Svix,
                state,
                paused_at: one.pause.paused_at.filter(|_| state == State::Paused),
                failing_since: one.failing_since,
                last_success_at: one.last_success_at,
                waiting: one.waiting,
                failed,
                has_more_failed: failed >= MAX_FAILED_COUNT,
                missed_while_disabled: with_gaps.contains(&one.id),
                is_catching_up: one.pause.catch_up_rate.is_some(),
                has_headers: one.has_headers,
                has_oauth2: one.has_oauth2,
                certificate_expires_at: one.certificate_expires_at,
                created_at: one.created_at,
            }
        };
        Ok(endpoints.into_iter().map(shown).collect())
    }
}

pub(super) fn state_of(endpoint: &Endpoint) -> State {
    let paused_by = endpoint.pause.paused_by.as_deref();
    match () {
        () if paused_by.is_some_and(|by| by != CUSTOMER) => State::OnHold,
        () if !endpoint.active && !endpoint.disabled_by_worker => State::OnHold,
        () if !endpoint.active => State::Disabled,
        () if endpoint.pause.paused => State::Paused,
        () if endpoint.untried => State::Untried,
        () if endpoint.failing_since.is_some() => State::Failing,
        () => State::Working,
    }
}

impl Repeatable for PortalEndpoint {
    /// The endpoint's public id.
    type Kept = String;

    fn keep(&self) -> String {
        self.id.clone()
    }

    async fn restore(id: String, operations: &Operations, scope: &Scope) -> Result<Self> {
        operations.shown_endpoint(operations.customers_endpoint(scope, &id).await?).await
    }
}
