//! What a worker needs in order to send to the ledger's endpoints: their URLs, secrets and rates.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::database::rows::parsed;
use crate::database::sql::{Value, sql};
use crate::endpoints::Format;
use crate::error::Result;
use crate::handle::{Author, Ledger, Tx};

/// How to reach an active endpoint, with its secrets still encrypted.
#[derive(Clone)]
pub struct SealedEndpoint {
    /// Its id.
    pub id: i64,
    /// Where its webhooks go.
    pub url: String,
    /// Names the key that encrypted its secrets and headers.
    pub key_fingerprint: String,
    /// Its current secret, then those that still sign after a rotation.
    pub secrets: Vec<String>,
    /// Its own headers, if it has any.
    pub headers: Option<String>,
    /// Whether the names of those headers are sent as they were given, and not in lower case.
    pub keeps_header_case: bool,
    /// How it gets OAuth2 tokens, if it needs them.
    pub oauth2: Option<String>,
    /// Its client certificate and key, if it has them.
    pub mtls: Option<String>,
    /// The shape of its webhooks.
    pub format: Format,
    /// The most that it is sent, such as `10/s`.
    pub rate: Option<String>,
    /// Whether a customer chose its URL in the portal.
    pub url_is_customers: bool,
    /// The same for its OAuth2 token URL.
    pub token_url_is_customers: bool,
}

impl Ledger {
    /// Those of the endpoints that exist and are active.
    pub async fn sealed_endpoints(
        &self,
        ids: &[i64],
        now: Timestamp,
    ) -> Result<Vec<SealedEndpoint>> {
        let query = sql!(
            "SELECT e.id, e.url, e.key_fingerprint, e.secret, e.headers, e.shown_headers, e.oauth2, e.mtls,
               e.format, e.rate, e.url_is_customers, e.token_url_is_customers, o.secret AS old_secret
             FROM switchboard_endpoints e
             LEFT JOIN switchboard_old_secrets o ON o.endpoint_id = e.id AND o.until > ?
             WHERE e.active = 1 AND e.id IN (?)",
            now,
            Value::list(ids.iter().copied())
        );
        let mut found = HashMap::<i64, SealedEndpoint>::new();
        for row in self.read(query).await? {
            let endpoint = SealedEndpoint {
                id: row.get("id")?,
                url: row.get("url")?,
                key_fingerprint: row.get("key_fingerprint")?,
                secrets: vec![row.get("secret")?],
                headers: row.optional("headers")?,
                keeps_header_case: row.optional::<String>("shown_headers")?.is_some(),
                oauth2: row.optional("oauth2")?,
                mtls: row.optional("mtls")?,
                format: parsed(&row, "format")?.unwrap_or_default(),
                rate: row.optional("rate")?,
                url_is_customers: row.get("url_is_customers")?,
                token_url_is_customers: row.get("token_url_is_customers")?,
            };
            found
                .entry(endpoint.id)
                .or_insert(endpoint)
                .secrets
                .extend(row.optional("old_secret")?);
        }
        Ok(found.into_values().collect())
    }

    /// The rate of each of these endpoints that is active and has one.
    pub async fn endpoint_rates(&self, ids: &[i64]) -> Result<Vec<(i64, String)>> {
        let query = sql!(
            "SELECT id, rate FROM switchboard_endpoints WHERE id IN (?) AND active = 1 AND rate IS NOT NULL",
            Value::list(ids.iter().copied())
        );
        self.read(query)
            .await?
            .into_iter()
            .map(|row| Ok((row.get("id")?, row.get("rate")?)))
            .collect()
    }

    /// How many endpoints were encrypted with a key other than the one with this fingerprint.
    pub async fn endpoints_with_another_key(&self, fingerprint: Option<&str>) -> Result<usize> {
        let query = sql!(
            "SELECT count(*) FROM switchboard_endpoints WHERE key_fingerprint <> ?",
            fingerprint.unwrap_or_default()
        );
        Ok(self.read(query).await?.value()?.unwrap_or_default())
    }

    /// Disables an endpoint unless it has moved from `url` or is disabled, and says whether it did.
    pub async fn disable_endpoint_at(&self, id: i64, url: &str) -> Result<bool> {
        let mut tx = self.acting_as(Author::new("worker")).begin().await?;
        let before = tx.snapshot_endpoint(id).await?;
        let disabled = tx.disable_endpoint(id, Some(url)).await?;
        tx.audit_endpoint("update", id, before, Default::default()).await?;
        tx.commit().await.map(|_| disabled)
    }
}

impl Tx {
    /// Disables an active endpoint, and says whether it did. A worker gives the `url` that failed, and
    /// the endpoint is then disabled only if it still has that URL.
    pub(crate) async fn disable_endpoint(&mut self, id: i64, url: Option<&str>) -> Result<bool> {
        let update = "UPDATE switchboard_endpoints SET active = 0, disabled_by_worker = ?,
              first_disabled_at = coalesce(first_disabled_at, (SELECT ms FROM switchboard_now))
            WHERE id = ? AND active = 1";
        let update = sql!(update, url.is_some(), id);
        if self.fetch(update.and("url = ?", url).then(sql!("RETURNING id"))).await?.is_empty() {
            return Ok(false);
        }
        let version = self.next_endpoints_version().await?;
        let pause = "INSERT INTO switchboard_pauses (endpoint_id, since, since_version)
                     SELECT ?, ms, ? FROM switchboard_now";
        self.execute(sql!(pause, id, version)).await.map(|()| true)
    }
}
