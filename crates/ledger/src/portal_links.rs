//! Links to the customers' portal, and the sessions that they start. Only hashes of secrets come here.

use jiff::Timestamp;
use serde_json::json;

use crate::database::rows::{FromRow, Row, parsed};
use crate::database::sql::{Sql, sql};
use crate::endpoints::Format;
use crate::error::Result;
use crate::handle::{Ledger, Tx};

/// A link, or the session that it has started.
#[derive(Debug, Clone)]
pub struct PortalGrant {
    /// A random id, by which the application can revoke it.
    pub id: String,
    /// The one tenant that it is good for.
    pub tenant: String,
    /// Whether it can only look.
    pub is_read_only: bool,
    /// The format of the endpoints that it adds.
    pub format: Format,
    /// When the link ends, or the session once the link has been used.
    pub expires_at: Timestamp,
}

impl Ledger {
    /// Stores a link. With `token_hash`, the link and its session end when that token does.
    pub async fn add_portal_link(
        &self,
        link_hash: &str,
        grant: &PortalGrant,
        token_hash: Option<&str>,
    ) -> Result<()> {
        let PortalGrant { id, tenant, is_read_only, format, expires_at } = grant;
        let mut tx = self.begin().await?;
        let insert = "INSERT INTO switchboard_portal_links
              (link_hash, public_id, tenant, is_read_only, format, token_hash, expires_at)
            VALUES (?, ?, ?, ?, ?, ?, ?)";
        let format = <&str>::from(*format);
        tx.execute(sql!(
            insert,
            link_hash,
            id,
            tenant,
            *is_read_only,
            format,
            token_hash,
            *expires_at
        ))
        .await?;
        tx.audit_portal("make_link", tenant, json!({ "id": id, "read_only": is_read_only }))
            .await?;
        tx.commit().await.map(drop)
    }

    /// Turns an unused link into a session that ends at `expires_at`. Of all who try, only one succeeds.
    pub async fn start_portal_session(
        &self,
        link_hash: &str,
        session_hash: &str,
        expires_at: Timestamp,
    ) -> Result<Option<PortalGrant>> {
        let unused = || valid_with("link_hash", link_hash).then(sql!("AND session_hash IS NULL"));
        // A stranger's guess costs no write.
        let query = sql!("SELECT 1 FROM switchboard_portal_links").then(unused());
        if self.read(query).await?.is_empty() {
            return Ok(None);
        }
        let mut tx = self.begin().await?;
        let update = "UPDATE switchboard_portal_links SET session_hash = ?, expires_at = ?";
        let update =
            sql!(update, session_hash, expires_at).then(unused()).then(sql!("RETURNING *"));
        let started: Option<PortalGrant> = tx.fetch(update).await?.records()?.pop();
        if let Some(grant) = &started {
            tx.audit_portal("sign_in", &grant.tenant, json!({ "id": grant.id })).await?;
        }
        tx.end_with(started).await
    }

    /// The session with this hash, unless it has ended.
    pub async fn portal_session(&self, session_hash: &str) -> Result<Option<PortalGrant>> {
        let query = sql!("SELECT * FROM switchboard_portal_links");
        Ok(self.read(query.then(valid_with("session_hash", session_hash))).await?.records()?.pop())
    }

    /// The link with this hash, used or not, unless it or its session has ended.
    pub async fn portal_link(&self, link_hash: &str) -> Result<Option<PortalGrant>> {
        let query = sql!("SELECT * FROM switchboard_portal_links");
        Ok(self.read(query.then(valid_with("link_hash", link_hash))).await?.records()?.pop())
    }

    /// Ends a tenant's links and sessions, or only the one with this id. Says how many had not expired.
    pub async fn revoke_portal_links(&self, tenant: &str, id: Option<&str>) -> Result<usize> {
        let mut tx = self.freeing_room().begin().await?;
        let count = tx.delete_portal_links(tenant, id).await?;
        if count > 0 {
            tx.audit_portal("revoke", tenant, json!({ "id": id, "count": count })).await?;
        }
        tx.commit().await.map(|_| count)
    }
}

impl Tx {
    /// Says how many of the deleted links and sessions had not expired.
    pub(crate) async fn delete_portal_links(
        &mut self,
        tenant: &str,
        id: Option<&str>,
    ) -> Result<usize> {
        let delete = sql!("DELETE FROM switchboard_portal_links WHERE tenant = ?", tenant)
            .and("public_id = ?", id)
            .then(sql!("RETURNING expires_at"));
        let (ends, now) = (self.fetch(delete).await?.column::<Timestamp>()?, Timestamp::now());
        Ok(ends.into_iter().filter(|end| *end > now).count())
    }

    async fn audit_portal(
        &mut self,
        action: &str,
        tenant: &str,
        details: serde_json::Value,
    ) -> Result<()> {
        self.audit(action, &format!("portal:{tenant}"), Some(tenant), Some(details)).await
    }
}

/// A `WHERE` clause for the row that has this hash in `column`, if neither it nor its token has ended.
fn valid_with(column: &str, hash: &str) -> Sql {
    let clause = format!(
        "WHERE {column} = ? AND expires_at > ? AND (token_hash IS NULL OR EXISTS (
           SELECT 1 FROM switchboard_tokens t WHERE t.hash = token_hash AND coalesce(t.expires_at > ?, TRUE)))"
    );
    sql!(clause, hash, Timestamp::now(), Timestamp::now())
}

impl FromRow for PortalGrant {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get("public_id")?,
            tenant: row.get("tenant")?,
            is_read_only: row.get("is_read_only")?,
            format: parsed(row, "format")?.unwrap_or_default(),
            expires_at: row.get("expires_at")?,
        })
    }
}
