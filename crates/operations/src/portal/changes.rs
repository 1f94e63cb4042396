//! What a customer can change about their endpoints.

use jiff::Timestamp;
use serde::Deserialize;
use switchboard_ledger::{Endpoint, RequestKey, Target};
use switchboard_portal_api::{PortalEndpoint, PortalEndpointState as State};
use switchboard_worker::outbox::OAuth2;
use switchboard_worker::send::{GuardError, Mtls, SystemResolver, parse_url};
use utoipa::ToSchema;

use super::endpoints::state_of;
use crate::Operations;
use crate::access::Visitor;
use crate::endpoints::{
    EndpointChange, HeaderChanges, NewEndpoint, Rotate, not_public, null_as_empty,
};
use crate::error::{Error, Result};
use crate::idempotency::Repeatable;
use crate::scope::{CUSTOMER, Permission, Scope};

/// An endpoint that a customer adds.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PortalNewEndpoint {
    /// Where its webhooks go.
    pub url: String,
    /// 1 to 500 patterns for the types that it wants; `*` stands for any run of characters.
    pub events: Vec<String>,
    /// What it is for.
    pub description: Option<String>,
}

/// What a customer changes about an endpoint. What is left out stays.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PortalEndpointChange {
    /// The endpoint's `version` when the customer read it. If it has changed since, this is a 409.
    pub version: i64,
    /// Where its webhooks go, retries included.
    pub url: Option<String>,
    /// Replaces its types.
    pub events: Option<Vec<String>>,
    /// What it is for; empty for nothing.
    pub description: Option<String>,
    /// Sets some headers and keeps the others. A null value removes that header.
    #[schema(value_type = Option<std::collections::BTreeMap<String, Option<String>>>)]
    pub header_changes: Option<HeaderChanges>,
    /// Replaces its OAuth2 credentials; null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[schema(value_type = Option<OAuth2>)]
    pub oauth2: Option<Option<OAuth2>>,
    /// Replaces its client certificate; null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[schema(value_type = Option<Mtls>)]
    pub mtls: Option<Option<Mtls>>,
    /// Removes its stored headers, OAuth2 credentials and client certificate. A move to another host needs that.
    #[serde(default)]
    pub remove_credentials: bool,
}

/// How a customer stops or restarts an endpoint.
#[derive(Debug, Clone, Copy)]
pub enum PortalPause {
    /// Its deliveries wait.
    Pause,
    /// Ends the customer's pause that began at this time.
    Resume(Timestamp),
    /// Enables an endpoint that a worker has disabled.
    Enable,
}

impl Operations {
    /// Adds an endpoint, unless the tenant has reached its limit. A repeat of `request` adds nothing.
    pub async fn portal_add_endpoint(
        &self,
        visitor: &Visitor,
        PortalNewEndpoint { url, events, description }: PortalNewEndpoint,
        request: Option<&RequestKey>,
    ) -> Result<PortalEndpoint> {
        let scope = visitor.scope(Permission::Change)?;
        self.refuse_localhost(&scope, "url", &url).await?;
        let format = visitor.0.format;
        let new = NewEndpoint { url, events, description, format, ..NewEndpoint::default() };
        self.shown_endpoint(self.add_endpoint(&scope, &new, request).await?.endpoint).await
    }

    /// Changes an endpoint, unless someone else has since the customer read it.
    pub async fn portal_change_endpoint(
        &self,
        visitor: &Visitor,
        id: &str,
        change: PortalEndpointChange,
    ) -> Result<PortalEndpoint> {
        let (scope, old) = self.endpoint_at_version(visitor, id, change.version).await?;
        let PortalEndpointChange { events, description, header_changes, .. } = change;
        // A form sends the URL back even if the application chose it, and the customer could not.
        let url = change.url.filter(|url| url.trim() != old.url);
        if let Some(url) = &url {
            self.refuse_localhost(&scope, "url", url).await?;
        }
        if let Some(Some(oauth2)) = &change.oauth2 {
            self.refuse_localhost(&scope, "oauth2.token_url", &oauth2.token_url).await?;
        }
        let removes = change.remove_credentials;
        let change = EndpointChange {
            url,
            events,
            description,
            header_changes,
            headers: removes.then(Default::default),
            oauth2: change.oauth2.or(removes.then_some(None)),
            mtls: change.mtls.or(removes.then_some(None)),
            ..EndpointChange::default()
        };
        self.shown_endpoint(self.update_endpoint(&scope, old.id, &change).await?).await
    }

    /// Gives an endpoint a new secret. The old one signs too for 24 hours, unless it has leaked.
    pub async fn portal_rotate(
        &self,
        visitor: &Visitor,
        id: &str,
        version: i64,
        leaked: bool,
    ) -> Result<PortalEndpoint> {
        let (scope, old) = self.endpoint_at_version(visitor, id, version).await?;
        // With another key, a rotation would drop the endpoint's credentials. That is for an operator to decide.
        self.key_and_secret(old.id).await?;
        let how = Rotate { leaked, ..Rotate::default() };
        self.shown_endpoint(self.rotate_endpoint(&scope, old.id, &how).await?.endpoint).await
    }

    /// Removes an endpoint, and returns it as it was.
    pub async fn portal_remove_endpoint(
        &self,
        visitor: &Visitor,
        id: &str,
        version: i64,
    ) -> Result<PortalEndpoint> {
        let (scope, old) = self.endpoint_at_version(visitor, id, version).await?;
        // Removing it and adding it again would lift the hold.
        if state_of(&old) == State::OnHold {
            return Err(Error::on_hold());
        }
        let shown = self.shown_endpoint(old.clone()).await?;
        self.remove_endpoint(&scope, old.id).await.map(|_| shown)
    }

    /// Pauses, resumes or enables an endpoint. It never undoes what an operator has done.
    pub async fn portal_pause(
        &self,
        visitor: &Visitor,
        id: &str,
        change: PortalPause,
    ) -> Result<PortalEndpoint> {
        let scope = visitor.scope(Permission::Change)?;
        let old = self.customers_endpoint(&scope, id).await?;
        let (ledger, target, now) =
            (self.ledger_for(&scope), Target::endpoint(old.id), Timestamp::now());
        let is_done = match change {
            _ if state_of(&old) == State::OnHold => false,
            PortalPause::Pause => ledger.pause_if_running(&target, CUSTOMER, now).await?,
            PortalPause::Resume(since) => {
                ledger.resume_own_pause(&target, (CUSTOMER, since), now).await?
            }
            PortalPause::Enable => self.set_endpoint_active(&scope, old.id, true).await?.active,
        };
        let new = self.endpoint(&scope, old.id).await?;
        match (change, new.pause.paused) {
            _ if is_done => {}
            _ if state_of(&new) == State::OnHold => return Err(Error::on_hold()),
            (PortalPause::Pause, false) => {
                return Err(Error::conflict(
                    "we are sending this endpoint its backlog slowly: you can pause it once that is done",
                ));
            }
            (PortalPause::Resume(_), true) => return Err(Error::stale()),
            // Someone else has just done the same.
            _ => {}
        }
        self.shown_endpoint(new).await
    }

    /// Does a visitor's request once for its idempotency key. See [`once`](Self::once).
    pub async fn portal_once<T: Repeatable>(
        &self,
        visitor: &Visitor,
        request: Option<&RequestKey>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match request {
            Some(request) => self.once(&visitor.scope(Permission::Change)?, request, work).await,
            None => work.await,
        }
    }

    /// The endpoint, and a scope that can change it only while it has this version.
    async fn endpoint_at_version(
        &self,
        visitor: &Visitor,
        id: &str,
        version: i64,
    ) -> Result<(Scope, Endpoint)> {
        let mut scope = visitor.scope(Permission::Change)?;
        let endpoint = self.customers_endpoint(&scope, id).await?;
        if endpoint.updated_at.as_millisecond() != version {
            return Err(Error::stale());
        }
        scope.endpoint_version = Some(endpoint.updated_at);
        Ok((scope, endpoint))
    }

    /// `localhost` is a common mistake, so it is refused at once. No other name is looked up here, because
    /// the answer would tell a customer which names exist on our network.
    async fn refuse_localhost(&self, scope: &Scope, field: &str, url: &str) -> Result<()> {
        let Some(url) = parse_url(url).ok().filter(|url| url.host_str() == Some("localhost"))
        else {
            return Ok(());
        };
        let (guard, owner) =
            (&self.config().outbox.allowed_hosts, scope.url_owner(scope.tenant_name()));
        match guard.check_for(&owner, &url, &SystemResolver::default()).await {
            Err(GuardError::NotForCustomers(_)) => Err(not_public(field)),
            _ => Ok(()),
        }
    }
}
