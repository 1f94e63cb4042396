//! The endpoints that the outbox delivers to.

mod credentials;
mod fields;
mod headers;
mod importing;
mod saving;
mod secrets;
mod sending;

use serde::Serialize;
use switchboard_ledger::{Delivery, Endpoint, Target};
use utoipa::ToSchema;

pub(crate) use self::fields::not_public;
pub use self::fields::{EndpointChange, NewEndpoint, null_as_empty};
pub use self::headers::{HeaderChanges, Headers, ShownHeaders};
pub use self::importing::ImportedEndpoint;
pub use self::saving::PutEndpoint;
pub use self::secrets::{EndpointWithSecret, Rotate};
pub use self::sending::Tested;
use crate::Operations;
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::idempotency::Repeatable;
use crate::page::{Among, Page, Paging};
use crate::scope::{Permission, Scope};
use crate::slice::{Slice, Span};

/// An endpoint that has been removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
pub struct Removed {
    /// The id that it had.
    pub id: i64,
    /// Always true.
    pub removed: bool,
}

impl Repeatable for Endpoint {
    type Kept = i64;

    fn keep(&self) -> i64 {
        self.id
    }

    async fn restore(id: i64, operations: &Operations, scope: &Scope) -> Result<Self> {
        operations.endpoint(scope, id).await
    }
}

impl Operations {
    /// The endpoints, oldest first, each with its health.
    pub async fn endpoints(&self, scope: &Scope, paging: &Paging) -> Result<Page<Endpoint>> {
        let limit = paging.limit()?;
        let after = paging.last_id(Among::Endpoints)?.unwrap_or_default();
        let mut endpoints = self.ledger.endpoints(scope.tenant_name(), after, limit + 1).await?;
        endpoints.iter_mut().for_each(|endpoint| scope.redaction.endpoint(endpoint));
        Ok(Page::cut(endpoints, limit, Among::Endpoints, |endpoint| endpoint.id))
    }

    /// How many endpoints there are.
    pub async fn count_endpoints(&self, scope: &Scope) -> Result<usize> {
        Ok(self.ledger.count_endpoints(scope.tenant_name()).await?)
    }

    /// One endpoint. Every other call about an endpoint starts here, so none leaves its scope.
    pub async fn endpoint(&self, scope: &Scope, id: i64) -> Result<Endpoint> {
        let found = self.ledger.endpoint(id, scope.tenant_name()).await?;
        let mut endpoint = found.ok_or_else(|| Error::not_found(format!("endpoint {id}")))?;
        scope.redaction.endpoint(&mut endpoint);
        Ok(endpoint)
    }

    /// The scope's tenant's endpoints, in either direction.
    pub async fn slice_of_endpoints(&self, scope: &Scope, span: &Span) -> Result<Slice<Endpoint>> {
        let tenant = scope.own_tenant()?;
        let read = |seek| async move { self.ledger.seek_endpoints(tenant, &seek).await };
        let mut slice = self.slice("endpoints", span, read).await?;
        slice.data.iter_mut().for_each(|endpoint| scope.redaction.endpoint(endpoint));
        Ok(slice)
    }

    /// The endpoint that has this public id, or else this uid. It must be the scope's tenant's, or have no
    /// tenant if the scope has none.
    pub async fn find_endpoint(&self, scope: &Scope, name: &str) -> Result<Endpoint> {
        let found =
            self.ledger.find_endpoint(scope.tenant_name(), &name.replace('\0', " ")).await?;
        self.endpoint(
            scope,
            found.ok_or_else(|| Error::not_found(format!("endpoint `{name:.256}`")))?,
        )
        .await
    }

    /// Enables or disables an endpoint.
    pub async fn set_endpoint_active(
        &self,
        scope: &Scope,
        id: i64,
        active: bool,
    ) -> Result<Endpoint> {
        let change = EndpointChange { active: Some(active), ..EndpointChange::default() };
        self.update_endpoint(scope, id, &change).await
    }

    /// Removes an endpoint and its secrets. Its past deliveries stay.
    pub async fn remove_endpoint(&self, scope: &Scope, id: i64) -> Result<Removed> {
        scope.require(Permission::Change)?;
        self.endpoint(scope, id).await?;
        if !self.ledger_for(scope).remove_endpoints(&[id], scope.endpoint_version).await? {
            return Err(Error::stale());
        }
        Ok(Removed { id, removed: true })
    }

    /// An endpoint's deliveries that match, newest first. The filter's state is the delivery's.
    pub async fn endpoint_deliveries(
        &self,
        scope: &Scope,
        id: i64,
        filter: &Filter,
        paging: &Paging,
    ) -> Result<Page<Delivery>> {
        self.endpoint(scope, id).await?;
        if filter.endpoint.as_ref().is_some_and(|other| *other != id.to_string()) {
            return Err(Error::invalid(
                "endpoint",
                format!("these are endpoint {id}'s deliveries"),
            ));
        }
        let mut selection =
            Filter { endpoint: Some(id.to_string()), ..filter.clone() }.select(scope)?;
        if let Some(state) = filter.state {
            selection = selection.in_state(state);
        }
        let Page { data, next } = self.page_of_records(&selection, paging).await?;
        let mut data = self.ledger.deliveries(&data, Some(&Target::endpoint(id))).await?;
        data.iter_mut().for_each(|delivery| scope.redaction.delivery(delivery));
        Ok(Page { data, next })
    }
}
