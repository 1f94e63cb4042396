//! Who is asking, what exists for them, and what they may do.

mod permission;
mod redaction;

use jiff::Timestamp;
use switchboard_api::pattern;
use switchboard_ledger::{Event, OUTBOX, Selection, SourceSelection, StoredSource};
use switchboard_worker::config::SourcePatterns;
use switchboard_worker::send::UrlOwner;

pub use self::permission::Permission;
pub(crate) use self::redaction::{CUSTOMER, Redaction};
use crate::error::{Error, Result};

/// Who is asking, and what exists for them. Whatever is outside a scope is not found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scope {
    actor: String,
    reach: Reach,
    /// Patterns for the stored sources that it reaches although it is not everyone's.
    sources: Option<Vec<String>>,
    /// Patterns for the only sources that it may listen to, if it has such a limit.
    pub(crate) listens_to: Option<SourcePatterns>,
    /// Whether it may give a stored source any key of a scheme.
    pub(crate) writes_schemes: bool,
    /// Whether it may change its tenant's uid, and so take a name that another tenant is about to get.
    pub(crate) sets_uids: bool,
    /// Whether it is a customer's, in the portal.
    pub(crate) is_customer: bool,
    /// If this is given, it may change or remove an endpoint only if that is the endpoint's `updated_at`.
    pub(crate) endpoint_version: Option<Timestamp>,
    /// The one thing that it may do besides looking. The command line's scopes have no such limit.
    pub(crate) only_to: Option<Permission>,
    /// What is left out of the things that it can reach.
    pub(crate) redaction: Redaction,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Reach {
    Everyone,
    Outbox,
    Tenant(String),
}

impl Scope {
    /// Everything, inbound and of every tenant. What is created has no tenant. `actor` is kept with
    /// each message that is changed.
    pub fn everyone(actor: impl Into<String>) -> Self {
        let redaction = Redaction::default();
        Self {
            actor: actor.into(),
            reach: Reach::Everyone,
            sources: None,
            listens_to: None,
            writes_schemes: true,
            sets_uids: true,
            is_customer: false,
            endpoint_version: None,
            only_to: None,
            redaction,
        }
    }

    /// As [`everyone`](Self::everyone), but with nothing inbound.
    pub fn outbox(actor: impl Into<String>) -> Self {
        Self { reach: Reach::Outbox, ..Self::everyone(actor) }
    }

    /// One tenant's messages and endpoints. What is created is that tenant's.
    pub fn tenant(actor: impl Into<String>, tenant: &str) -> Result<Self> {
        check_name("tenant", tenant)?;
        Ok(Self { reach: Reach::Tenant(tenant.into()), ..Self::everyone(actor) })
    }

    /// The same, and also the stored sources whose names fit these patterns, with their messages. A
    /// tenant's scope reaches only that tenant's.
    pub fn with_sources(self, patterns: &[impl AsRef<str>]) -> Self {
        let patterns = patterns.iter().map(|pattern| pattern.as_ref().to_owned());
        Self { sources: (!self.sees_inbound()).then(|| patterns.collect()), ..self }
    }

    /// Who is asking.
    pub fn actor(&self) -> &str {
        &self.actor
    }

    /// The one tenant that it is limited to, if it is.
    pub fn tenant_name(&self) -> Option<&str> {
        if let Reach::Tenant(tenant) = &self.reach { Some(tenant) } else { None }
    }

    /// Who owns a URL that this scope gives to an endpoint of `tenant`.
    pub(crate) fn url_owner(&self, tenant: Option<&str>) -> UrlOwner {
        UrlOwner { tenant: tenant.map(String::from), is_customer: self.is_customer }
    }

    /// Whether everything inbound exists for it.
    pub fn sees_inbound(&self) -> bool {
        self.reach == Reach::Everyone
    }

    /// Fails, as if there were no `what`, unless everything is within this scope.
    pub fn require_everyone(&self, what: &str) -> Result<()> {
        if self.sees_inbound() { Ok(()) } else { Err(Error::not_found(format!("{what} here"))) }
    }

    /// Fails if it is limited to one tenant. `deed` follows "may not".
    pub(crate) fn require_all_tenants(&self, deed: &str) -> Result<()> {
        match self.tenant_name() {
            Some(own) => {
                Err(Error::forbidden(format!("a request for the tenant `{own}` may not {deed}")))
            }
            None => Ok(()),
        }
    }

    /// Its tenant, for an operation that is always about one.
    pub(crate) fn own_tenant(&self) -> Result<&str> {
        self.tenant_name().ok_or_else(|| Error::invalid("tenant", "is missing"))
    }

    /// Fails unless the scope was made for this. Every operation that does more than look calls it first.
    pub(crate) fn require(&self, permission: Permission) -> Result<()> {
        match self.only_to {
            Some(own) if own != permission => {
                Err(Error::forbidden(format!("this request may not {}", permission.verb())))
            }
            _ => Ok(()),
        }
    }

    /// The only way in which a selection reaches the ledger, so that none leaves its scope.
    pub(crate) fn confine(&self, mut selection: Selection) -> Selection {
        let mut is_outside = false;
        selection
            .source_lists
            .extend(self.listens_to.iter().map(|allowed| allowed.as_slice().into()));
        if self.sources.is_some() {
            selection.stored_sources.clone_from(&self.sources);
        } else if !self.sees_inbound() {
            is_outside |=
                selection.source.replace(OUTBOX.into()).is_some_and(|asked| asked != OUTBOX);
        }
        if let Some(tenant) = self.tenant_name() {
            is_outside |=
                selection.tenant.replace(tenant.into()).is_some_and(|asked| asked != tenant);
        }
        if is_outside {
            // Nothing is both from the outbox and inbound, and no id is this low.
            selection.inbound_only = true;
            selection.before = Some(0);
        }
        selection
    }

    /// The stored sources that it reaches.
    pub(crate) fn stored_sources(&self) -> SourceSelection<'_> {
        let patterns = (!self.sees_inbound()).then(|| self.sources.as_deref().unwrap_or_default());
        SourceSelection { tenant: self.tenant_name(), patterns, ..SourceSelection::default() }
    }

    /// Whether a stored source that it reaches may have this name.
    pub(crate) fn allows_source_name(&self, name: &str) -> bool {
        self.stored_sources().patterns.is_none_or(|patterns| pattern::matches_any(patterns, name))
    }

    pub(crate) fn reaches(&self, source: &StoredSource) -> bool {
        self.allows_source_name(&source.name) && self.has_tenant(source.tenant.as_deref())
    }

    /// `is_stored` says whether the event's source is a stored one.
    pub(crate) fn sees(&self, event: &Event, is_stored: bool) -> bool {
        let has_source =
            event.source == OUTBOX || is_stored && self.allows_source_name(&event.source);
        self.sees_inbound() || has_source && self.has_tenant(event.tenant.as_deref())
    }

    pub(crate) fn has_tenant(&self, tenant: Option<&str>) -> bool {
        self.tenant_name().is_none_or(|own| tenant == Some(own))
    }
}

/// Checks a tenant, a type or an idempotency key.
pub(crate) fn check_name(field: &str, name: &str) -> Result<()> {
    match name.chars().count() {
        _ if name.contains('\0') => Err(Error::invalid(field, "cannot hold a NUL character")),
        1..=255 => Ok(()),
        _ => Err(Error::invalid(field, "must be 1 to 255 characters")),
    }
}
