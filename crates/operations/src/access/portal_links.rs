//! Links to the customers' portal, and the sessions that they start.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use switchboard_ledger::{Author, Format, PortalGrant, new_public_id};
use switchboard_portal_api::{LINK_PATH, LINK_PREFIX, PortalSession, PortalSignIn, SESSION_PREFIX};
use utoipa::ToSchema;

use super::{Caller, hash_of, new_secret};
use crate::Operations;
use crate::error::{Error, Result};
use crate::scope::{CUSTOMER, Permission, Redaction, Scope};

const SESSION_LIFETIME: Duration = Duration::from_hours(1);
/// How many seconds a link may wait to be used, and how many it waits by default.
const LINK_SECONDS: RangeInclusive<u32> = 1..=7 * 24 * 3600;
const USUAL_LINK_SECONDS: u32 = 3600;

/// A link to make.
#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewPortalLink {
    /// Whether its session can only look, and sees no secret.
    pub read_only: bool,
    /// How long the link waits to be used, up to a week. It is an hour if this is left out.
    pub expires_in_seconds: Option<u32>,
    /// The format of the endpoints that the customer adds.
    pub format: Format,
}

/// A link that starts one session in the portal.
#[derive(Clone, Serialize, ToSchema)]
pub struct PortalLink {
    /// Revokes this link and its session.
    pub id: String,
    /// Where to send the customer. Keep it secret until then.
    pub url: String,
    /// When it stops working, if it has not been used.
    pub expires_at: Timestamp,
    /// The secret part of `url`.
    #[serde(skip)]
    pub code: String,
}

/// What was revoked.
#[derive(Debug, Clone, Copy, Serialize, ToSchema)]
pub struct Revoked {
    /// How many unused links and sessions.
    pub revoked: usize,
}

/// A customer with a session in the portal. It is not a [`Caller`], so no other operation can be asked
/// for in its name.
#[derive(Debug, Clone)]
pub struct Visitor(pub(crate) PortalGrant);

impl Visitor {
    /// The one tenant that the session is good for.
    pub fn tenant(&self) -> &str {
        &self.0.tenant
    }

    /// Fails if the session is read-only.
    pub fn require_writable(&self) -> Result<()> {
        match self.0.is_read_only {
            true => Err(Error::forbidden("you have read-only access, so you cannot do this")),
            false => Ok(()),
        }
    }

    pub(crate) fn scope(&self, permission: Permission) -> Result<Scope> {
        if permission != Permission::Look {
            self.require_writable()?;
        }
        let mut scope = Scope::tenant(CUSTOMER, self.tenant())?;
        scope.is_customer = true;
        scope.only_to = Some(permission);
        scope.redaction = Redaction { queries: self.0.is_read_only, actors: true };
        Ok(scope)
    }
}

impl Operations {
    /// Makes a link for the scope's tenant. If a `caller` asks for it, it ends when that caller's token does.
    pub async fn new_portal_link(
        &self,
        scope: &Scope,
        caller: Option<&Caller>,
        new: &NewPortalLink,
    ) -> Result<PortalLink> {
        scope.require(Permission::Change)?;
        let seconds = new.expires_in_seconds.unwrap_or(USUAL_LINK_SECONDS);
        if !LINK_SECONDS.contains(&seconds) {
            let rule = format!("must be from 1 to {}", LINK_SECONDS.end());
            return Err(Error::invalid("expires_in_seconds", rule));
        }
        let (code, hash) = new_secret(LINK_PREFIX);
        let grant = PortalGrant {
            id: new_public_id("link"),
            tenant: scope.own_tenant()?.into(),
            is_read_only: new.read_only,
            format: new.format,
            expires_at: Timestamp::now() + Duration::from_secs(seconds.into()),
        };
        let token_hash = caller.map(|caller| caller.token_hash.as_str());
        self.ledger_for(scope).add_portal_link(&hash, &grant, token_hash).await?;
        let url = format!("{}{LINK_PATH}{code}", self.config().portal.url);
        Ok(PortalLink { id: grant.id, url, expires_at: grant.expires_at, code })
    }

    /// Ends all of the scope's tenant's links and sessions, or only the one with this id.
    pub async fn revoke_portal_links(&self, scope: &Scope, id: Option<&str>) -> Result<Revoked> {
        scope.require(Permission::Change)?;
        let (tenant, id) = (scope.own_tenant()?, id.map(|id| id.replace('\0', " ")));
        match (self.ledger_for(scope).revoke_portal_links(tenant, id.as_deref()).await?, id) {
            (0, Some(id)) => Err(Error::not_found(format!("link or session `{id:.100}`"))),
            (revoked, _) => Ok(Revoked { revoked }),
        }
    }

    /// Ends the link that has this code, and its session. Returns false if the text is no link's code.
    pub async fn end_portal_link(&self, code: &str) -> Result<bool> {
        let Some(hash) = hash_of(LINK_PREFIX, code) else { return Ok(false) };
        if let Some(grant) = self.ledger.portal_link(&hash).await? {
            self.end_portal_session(&Visitor(grant)).await?;
        }
        Ok(true)
    }

    /// Uses a link up and starts its session, unless it has been used or has ended.
    pub async fn start_portal_session(&self, code: &str) -> Result<Option<PortalSignIn>> {
        let Some(link_hash) = hash_of(LINK_PREFIX, code) else { return Ok(None) };
        let (token, hash) = new_secret(SESSION_PREFIX);
        let ledger = self.ledger.acting_as(Author::new(CUSTOMER));
        let end = Timestamp::now() + SESSION_LIFETIME;
        let started = ledger.start_portal_session(&link_hash, &hash, end).await?;
        Ok(started.map(|grant| PortalSignIn { token, expires_at: grant.expires_at }))
    }

    /// Whose session this is, unless it has ended.
    pub async fn visitor(&self, session: &str) -> Result<Option<Visitor>> {
        let Some(hash) = hash_of(SESSION_PREFIX, session) else { return Ok(None) };
        Ok(self.ledger.portal_session(&hash).await?.map(Visitor))
    }

    /// What every page of the portal needs to know.
    pub async fn portal_session(&self, Visitor(grant): &Visitor) -> Result<PortalSession> {
        let record = self.ledger.tenant(&grant.tenant).await?;
        Ok(PortalSession {
            tenant: grant.tenant.clone(),
            name: record.map_or_else(|| grant.tenant.clone(), |record| record.name),
            read_only: grant.is_read_only,
            svix_format: grant.format == Format::Svix,
            expires_at: grant.expires_at,
            max_endpoints: self.config().portal.max_endpoints,
            sending_is_delayed: !self.ledger.has_live_node().await?,
        })
    }

    /// Signs a customer out.
    pub async fn end_portal_session(&self, Visitor(grant): &Visitor) -> Result<Revoked> {
        let ledger = self.ledger.acting_as(Author::new(CUSTOMER));
        Ok(Revoked { revoked: ledger.revoke_portal_links(&grant.tenant, Some(&grant.id)).await? })
    }
}
