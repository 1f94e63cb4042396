//! An endpoint's secrets, as they are stored.

use jiff::Timestamp;

use super::version::touch;
use crate::database::sql::{Value, row, sql};
use crate::error::Result;
use crate::handle::Ledger;

/// How many rotated-out secrets can sign beside an endpoint's current one.
pub const MAX_OLD_SECRETS: usize = 10;

/// An endpoint's current secret, or a stored source, encrypted.
#[derive(Clone)]
pub struct Sealed {
    /// Names the key that encrypted it.
    pub key_fingerprint: String,
    /// The secret.
    pub secret: String,
}

/// An endpoint's own headers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SealedHeaders {
    /// The names and values, encrypted. It is empty if there are none.
    pub sealed: String,
    /// The names of those whose values may be shown again.
    pub shown: Vec<String>,
}

/// A new secret for an endpoint.
pub struct Rotation {
    /// The secret. If its key is not the endpoint's, the endpoint's headers, OAuth2 credentials and
    /// client certificate are dropped.
    pub new: Sealed,
    /// Until when the secret that it replaces signs too. With `None`, every earlier one stops now.
    pub overlap_until: Option<Timestamp>,
    /// If this is given, the secret is replaced only if the endpoint's `updated_at` is still this time.
    pub based_on: Option<Timestamp>,
}

impl Ledger {
    /// An endpoint's current secret, whether or not it is active.
    pub async fn sealed_secret(&self, id: i64) -> Result<Option<Sealed>> {
        let query =
            sql!("SELECT key_fingerprint, secret FROM switchboard_endpoints WHERE id = ?", id);
        let Some(row) = self.read(query).await?.0.pop() else { return Ok(None) };
        Ok(Some(Sealed {
            key_fingerprint: row.get("key_fingerprint")?,
            secret: row.get("secret")?,
        }))
    }

    /// An endpoint's own headers.
    pub async fn sealed_headers(&self, id: i64) -> Result<SealedHeaders> {
        let query =
            sql!("SELECT headers, shown_headers FROM switchboard_endpoints WHERE id = ?", id);
        let Some(row) = self.read(query).await?.0.pop() else {
            return Ok(SealedHeaders::default());
        };
        let shown = row
            .optional::<String>("shown_headers")?
            .and_then(|list| serde_json::from_str(&list).ok());
        Ok(SealedHeaders {
            sealed: row.optional("headers")?.unwrap_or_default(),
            shown: shown.unwrap_or_default(),
        })
    }

    /// An endpoint's client certificate, key and CAs, encrypted.
    pub async fn sealed_mtls(&self, id: i64) -> Result<Option<String>> {
        let query = "SELECT mtls FROM switchboard_endpoints WHERE id = ? AND mtls IS NOT NULL";
        self.read(sql!(query, id)).await?.value()
    }

    /// Replaces an endpoint's secret, if there is one with this id. Returns false if the rotation is stale.
    pub async fn rotate_secret(
        &self,
        id: i64,
        rotation: &Rotation,
        now: Timestamp,
    ) -> Result<bool> {
        let Rotation { new, overlap_until, based_on } = rotation;
        let mut tx = self.begin_in_turn().await?;
        if tx.has_changed_since(id, *based_on).await? {
            return tx.roll_back().await.map(|()| false);
        }
        let before = tx.snapshot_endpoint(id).await?;
        let take =
            "DELETE FROM switchboard_old_secrets WHERE endpoint_id = ? RETURNING until, secret";
        let mut old = Vec::<(Timestamp, String)>::new();
        for row in tx.fetch(sql!(take, id)).await? {
            old.push((row.get("until")?, row.get("secret")?));
        }
        if let Some(until) = *overlap_until {
            let current = sql!("SELECT secret FROM switchboard_endpoints WHERE id = ?", id);
            old.retain(|(until, _)| *until > now);
            old.sort();
            old.extend(tx.fetch(current).await?.value()?.map(|secret| (until, secret)));
            if old.len() > MAX_OLD_SECRETS {
                // The oldest is the one that the customer most likely still uses.
                old.remove(1);
            }
            let rows = Value::rows(old.into_iter().map(|(until, secret)| row![id, secret, until]));
            let keep = "INSERT INTO switchboard_old_secrets (endpoint_id, secret, until) VALUES ?";
            tx.execute(sql!(keep, rows)).await?;
        }
        let drop_unreadable =
            "UPDATE switchboard_endpoints SET headers = NULL, oauth2 = NULL, mtls = NULL,
            certificate_expires_at = NULL WHERE id = ? AND key_fingerprint <> ?";
        tx.execute(sql!(drop_unreadable, id, &new.key_fingerprint)).await?;
        let replace = ", secret = ?, key_fingerprint = ? WHERE id = ?";
        tx.execute(touch().then(sql!(replace, &new.secret, &new.key_fingerprint, id))).await?;
        let details = [("leaked".to_owned(), overlap_until.is_none().into())];
        tx.audit_endpoint("rotate", id, before, details.into_iter().collect()).await?;
        tx.commit().await.map(|_| true)
    }
}
