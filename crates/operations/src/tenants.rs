//! Tenants' records, which have a name, notes and an opaque id.

use std::collections::BTreeMap;

use serde::Deserialize;
use switchboard_ledger::{Tenant, TenantEdit};
use utoipa::ToSchema;

use crate::Operations;
use crate::actions::Run;
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::idempotency::{Repeatable, Saved};
use crate::labels::{check_metadata, check_text, check_uid};
use crate::page::{Page, Paging};
use crate::scope::{Permission, Scope};
use crate::slice::{Slice, Span};

const MAX_NAME: usize = 1000;

/// What to set in a tenant's record. What is left out stays.
#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantChange {
    /// What people call it.
    pub name: Option<String>,
    /// Replaces the application's own notes.
    pub metadata: Option<BTreeMap<String, String>>,
    /// What Svix's API finds it by; empty for nothing.
    #[serde(skip)]
    pub uid: Option<String>,
}

impl TenantChange {
    /// Whether a record has all of this already.
    pub(crate) fn is_true_of(&self, record: &Tenant) -> bool {
        self.name.as_ref().is_none_or(|name| *name == record.name)
            && self.metadata.as_ref().is_none_or(|metadata| *metadata == record.metadata)
            && self.uid.as_ref().is_none_or(|uid| uid == record.uid.as_deref().unwrap_or_default())
    }

    pub(crate) fn checked(&self) -> Result<TenantEdit> {
        if self.name.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::invalid("name", "cannot be empty"));
        }
        self.uid.iter().filter(|uid| !uid.is_empty()).try_for_each(|uid| check_uid("uid", uid))?;
        Ok(TenantEdit {
            uid: self.uid.clone(),
            name: self.name.as_ref().map(|name| check_text("name", name, MAX_NAME)).transpose()?,
            metadata: self.metadata.as_ref().map(check_metadata).transpose()?,
        })
    }
}

impl Repeatable for Saved<Tenant> {
    /// The record's id, and whether it was new.
    type Kept = (String, bool);

    fn keep(&self) -> Self::Kept {
        (self.value.id.clone(), self.is_new)
    }

    async fn restore(
        (id, is_new): Self::Kept,
        operations: &Operations,
        scope: &Scope,
    ) -> Result<Self> {
        Ok(Self { value: operations.find_tenant(scope, &id).await?, is_new })
    }
}

impl Operations {
    /// The tenants that have records, oldest first.
    pub async fn tenants(&self, scope: &Scope, paging: &Paging) -> Result<Page<Tenant>> {
        Ok(self.slice_of_tenants(scope, &Span::of(paging)?).await?.into())
    }

    /// The same list, in either direction.
    pub async fn slice_of_tenants(&self, scope: &Scope, span: &Span) -> Result<Slice<Tenant>> {
        scope.require_all_tenants("list the tenants")?;
        self.slice("tenants", span, |seek| async move { self.ledger.tenants(&seek).await }).await
    }

    /// The record of the scope's tenant.
    pub async fn tenant(&self, scope: &Scope) -> Result<Tenant> {
        let name = scope.own_tenant()?;
        self.ledger
            .tenant(name)
            .await?
            .ok_or_else(|| Error::not_found(format!("record of the tenant `{name}`")))
    }

    /// The record that has this id, or else this uid.
    pub async fn find_tenant(&self, scope: &Scope, id: &str) -> Result<Tenant> {
        let found =
            if id.contains('\0') { None } else { self.ledger.tenant_by_id_or_uid(id).await? };
        let found = found.filter(|found| scope.has_tenant(Some(&found.tenant)));
        found.ok_or_else(|| Error::not_found(format!("application `{id:.256}`")))
    }

    /// Makes a record for a new tenant, with this id or a random one.
    pub async fn add_tenant(
        &self,
        scope: &Scope,
        id: Option<&str>,
        fields: &TenantChange,
    ) -> Result<Tenant> {
        scope.require(Permission::Change)?;
        scope.require_all_tenants("add a tenant")?;
        id.map(|id| check_uid("id", id)).transpose()?;
        let fields = fields.checked()?;
        self.ledger_for(scope).add_tenant(id, &fields).await?.ok_or_else(uid_taken)
    }

    /// Changes the record of the scope's tenant, and makes one if there is none.
    pub async fn save_tenant(&self, scope: &Scope, change: &TenantChange) -> Result<Saved<Tenant>> {
        scope.require(Permission::Change)?;
        let mut edit = change.checked()?;
        if let Some(uid) = edit.uid.take_if(|_| !scope.sets_uids)
            && uid != self.tenant(scope).await?.uid.unwrap_or_default()
        {
            return Err(Error::forbidden(
                "a token that is limited to one tenant may not change its uid",
            ));
        }
        let saved = self.ledger_for(scope).save_tenant(scope.own_tenant()?, &edit).await?;
        saved.map(|(value, is_new)| Saved { value, is_new }).ok_or_else(uid_taken)
    }

    /// Ends all sending for the scope's tenant. It removes the endpoints, erases the emitted messages, and
    /// removes the record. The tokens that are limited to the tenant go too, because a later tenant can get the
    /// same name. Its stored sources and inbound messages stay.
    pub async fn remove_tenant(&self, scope: &Scope) -> Result<()> {
        scope.require(Permission::Change)?;
        let name = scope.own_tenant()?;
        self.ledger_for(scope).revoke_portal_links(name, None).await?;
        self.remove_endpoints_of(scope, name, Run::new(false)).await?;
        self.erase(scope, &Filter { outbox: true, ..Filter::default() }, Run::new(false)).await?;
        let mut tokens = self.tokens_of(name).await?;
        // The caller's own goes last, so that it can repeat a removal that fails.
        tokens.sort_by_key(|token| token == scope.actor());
        for token in tokens {
            self.ledger_for(scope).remove_token(&token).await?;
        }
        Ok(self.ledger_for(scope).remove_tenant(name).await?)
    }
}

fn uid_taken() -> Error {
    Error::conflict("another application has this uid").in_field("uid")
}
