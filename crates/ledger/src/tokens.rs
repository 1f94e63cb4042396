//! The admin server's tokens, and the sign-ins that stand in for them. Only hashes come here.

use jiff::Timestamp;

use crate::database::rows::{FromRow, Row};
use crate::database::sql::sql;
use crate::error::Result;
use crate::handle::Ledger;

/// How many sessions, and how many links, one token can have. One more ends the oldest.
const SIGN_INS_OF_A_TOKEN: usize = 1000;

/// A token, less its secret.
#[derive(Clone)]
pub struct StoredToken {
    /// What people call it.
    pub name: String,
    /// The hash of its secret.
    pub hash: String,
    /// What it may do.
    pub role: String,
    /// The one tenant that it is limited to, if it is.
    pub tenant: Option<String>,
    /// When it was added.
    pub created_at: Timestamp,
}

/// What stands in for a token in a browser.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum SignIn {
    /// A cookie's value.
    Session,
    /// A code that starts one session.
    Link,
}

impl FromRow for StoredToken {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            name: row.get("name")?,
            hash: row.get("hash")?,
            role: row.get("role")?,
            tenant: row.optional("tenant")?,
            created_at: row.get("created_at")?,
        })
    }
}

impl Ledger {
    /// Adds a token. Returns false if its name is taken.
    pub async fn add_token(&self, token: &StoredToken) -> Result<bool> {
        let StoredToken { name, hash, role, tenant, created_at } = token;
        let insert = "INSERT INTO switchboard_tokens (name, hash, role, tenant, created_at)
            VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING name";
        let mut tx = self.begin().await?;
        let added =
            tx.fetch(sql!(insert, name, hash, role, tenant.as_deref(), *created_at)).await?;
        tx.commit().await.map(|_| !added.is_empty())
    }

    /// Every token, oldest first.
    pub async fn tokens(&self) -> Result<Vec<StoredToken>> {
        let query = sql!("SELECT * FROM switchboard_tokens ORDER BY created_at, name");
        self.read(query).await?.records()
    }

    /// The token with this hash.
    pub async fn token(&self, hash: &str) -> Result<Option<StoredToken>> {
        let query = sql!("SELECT * FROM switchboard_tokens WHERE hash = ?", hash);
        Ok(self.read(query).await?.records()?.pop())
    }

    /// Removes a token and its sign-ins. Returns false if there is none with this name.
    pub async fn remove_token(&self, name: &str) -> Result<bool> {
        let mut tx = self.begin().await?;
        let remove = sql!("DELETE FROM switchboard_tokens WHERE name = ? RETURNING hash", name);
        let hash: Option<String> = tx.fetch(remove).await?.value()?;
        let sign_out = "DELETE FROM switchboard_sign_ins WHERE token_hash = ?";
        tx.execute(sql!(sign_out, hash.as_deref())).await?;
        tx.commit().await.map(|_| hash.is_some())
    }

    /// Adds a sign-in for a token, and forgets those of the token that have expired.
    pub async fn add_sign_in(
        &self,
        kind: SignIn,
        hash: &str,
        token_hash: &str,
        expires_at: Timestamp,
    ) -> Result<()> {
        let kind: &str = kind.into();
        let alike = "FROM switchboard_sign_ins WHERE token_hash = ? AND kind = ?";
        let last_kept =
            format!("SELECT expires_at {alike} ORDER BY expires_at DESC LIMIT 1 OFFSET ?");
        let mut tx = self.begin().await?;
        let crowded_out =
            tx.fetch(sql!(last_kept, token_hash, kind, SIGN_INS_OF_A_TOKEN - 1)).await?.value()?;
        let until = crowded_out.max(Some(Timestamp::now()));
        let forget = format!("DELETE {alike} AND expires_at <= ?");
        tx.execute(sql!(forget, token_hash, kind, until)).await?;
        let insert = "INSERT INTO switchboard_sign_ins (hash, kind, token_hash, expires_at)
            VALUES (?, ?, ?, ?)";
        tx.execute(sql!(insert, hash, kind, token_hash, expires_at)).await?;
        tx.commit().await.map(drop)
    }

    /// The token that a sign-in stands in for, unless either has ended.
    pub async fn signed_in(&self, kind: SignIn, hash: &str) -> Result<Option<StoredToken>> {
        let query = "SELECT t.* FROM switchboard_sign_ins s
            JOIN switchboard_tokens t ON t.hash = s.token_hash
            WHERE s.hash = ? AND s.kind = ? AND s.expires_at > ?";
        let query = sql!(query, hash, <&str>::from(kind), Timestamp::now());
        Ok(self.read(query).await?.records()?.pop())
    }

    /// Ends a sign-in. Of all who try to, only one is told true.
    pub async fn end_sign_in(&self, hash: &str) -> Result<bool> {
        let mut tx = self.begin().await?;
        let end = sql!("DELETE FROM switchboard_sign_ins WHERE hash = ? RETURNING kind", hash);
        let ended = tx.fetch(end).await?;
        tx.commit().await.map(|_| !ended.is_empty())
    }
}
