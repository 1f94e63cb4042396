//! Endpoints kept in the ledger, with their secrets encrypted.

use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Serialize;

use super::{Endpoints, Key, Signer, Subscriber};
use crate::ledger::Tx;
use crate::ledger::sql::{Sql, Value, row, sql, time};
use crate::{BoxError, Error, Ledger, Result, random_bytes, send};

/// How long the old secret goes on signing after a rotation.
const OVERLAP: Duration = Duration::from_hours(24);

/// The ledger's endpoints.
pub struct Stored {
    ledger: Ledger,
    key: Option<Key>,
}

/// An endpoint, without its secret.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Endpoint {
    /// Never used again after it is removed.
    pub id: i64,
    /// Where its webhooks go.
    pub url: String,
    /// Whose it is.
    pub tenant: Option<String>,
    /// The types that it wants.
    pub events: Vec<String>,
    /// False after `disable` or a 410.
    pub active: bool,
}

/// What to change about an endpoint. What is `None` stays.
#[derive(Debug, Clone, Default)]
pub struct Change {
    /// For deliveries made from now on.
    pub url: Option<String>,
    /// Replaces its types.
    pub events: Option<Vec<String>>,
    /// Enables or disables it.
    pub active: Option<bool>,
}

impl Stored {
    /// Refuses a key other than the one that the ledger's secrets were encrypted with.
    pub async fn open(ledger: &Ledger, key: Option<Key>) -> Result<Self> {
        let ours = key.as_ref().map_or("", |key| &key.fingerprint);
        let other = sql!(
            "SELECT key_fingerprint FROM switchboard_endpoints WHERE key_fingerprint <> ? LIMIT 1",
            ours
        );
        match ledger.read::<(String,)>(other).await?.pop() {
            Some((theirs,)) => Err(Error::Refused(format!(
                "the ledger's endpoint secrets were encrypted with another key (fingerprint {theirs}): \
                 copy switchboard.key from the machine or backup that has it"
            ))),
            None => Ok(Self { ledger: ledger.clone(), key }),
        }
    }

    /// For everything that needs no secret, so that endpoints can be removed after a key is lost.
    pub fn without_key(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), key: None }
    }

    /// Adds an endpoint, with a new secret unless one is given. This is the only time that the
    /// secret can be read.
    pub async fn add(
        &self,
        url: &str,
        events: &[String],
        tenant: Option<&str>,
        secret: Option<&str>,
    ) -> Result<(Endpoint, String)> {
        let (url, secret, key) = (check_url(url)?, choose_secret(secret)?, self.key()?);
        if tenant.is_some_and(|tenant| !is_name(tenant)) {
            return Err(Error::Refused("a tenant is 1 to 255 characters".into()));
        }
        let mut tx = self.ledger.begin().await?;
        let insert = sql!(
            "INSERT INTO switchboard_endpoints (tenant, url, active, key_fingerprint, secret) VALUES (?, ?, 1, ?, ?) RETURNING id",
            tenant.unwrap_or_default(),
            url,
            &key.fingerprint,
            key.seal(&secret)
        );
        let id = tx.ids(insert).await?[0];
        subscribe(&mut tx, id, events).await?;
        tx.commit().await?;
        Ok((self.get(id, None).await?, secret))
    }

    /// Every endpoint, or only `tenant`'s.
    pub async fn list(&self, tenant: Option<&str>) -> Result<Vec<Endpoint>> {
        self.select(None, tenant).await
    }

    /// One endpoint, unless it is not `tenant`'s.
    pub async fn get(&self, id: i64, tenant: Option<&str>) -> Result<Endpoint> {
        self.select(Some(id), tenant).await?.pop().ok_or_else(|| missing(id))
    }

    /// Changes an endpoint. Events emitted while it was disabled are not sent afterwards.
    pub async fn update(&self, id: i64, change: &Change) -> Result<Endpoint> {
        let url = change.url.as_deref().map(check_url).transpose()?;
        let mut tx = self.ledger.begin().await?;
        if let Some(active) = change.active {
            let column = if active { "enabled_at" } else { "disabled_at" };
            let stamp = format!(
                "UPDATE switchboard_endpoints SET {column} = (SELECT ms FROM switchboard_now) WHERE id = ? AND active <> ?"
            );
            tx.execute(sql!(stamp, id, i64::from(active))).await?;
        }
        let update =
            "UPDATE switchboard_endpoints SET url = coalesce(?, url), active = coalesce(?, active)";
        change_one(&mut tx, id, sql!(update, url, change.active.map(i64::from))).await?;
        if let Some(events) = &change.events {
            subscribe(&mut tx, id, events).await?;
        }
        tx.commit().await?;
        self.get(id, None).await
    }

    /// Gives an endpoint a new secret and returns it. The old one signs too for 24 hours, unless it leaked.
    pub async fn rotate(
        &self,
        id: i64,
        secret: Option<&str>,
        leaked: bool,
        now: Timestamp,
    ) -> Result<String> {
        let secret = choose_secret(secret)?;
        let old = if leaked { "NULL" } else { "secret" };
        let update = format!(
            "UPDATE switchboard_endpoints SET old_secret = {old}, old_secret_until = ?, secret = ?"
        );
        let mut tx = self.ledger.begin().await?;
        change_one(&mut tx, id, sql!(update, now + OVERLAP, self.key()?.seal(&secret))).await?;
        tx.commit().await.map(|_| secret)
    }

    /// Removes an endpoint and its secrets. Its past deliveries stay.
    pub async fn remove(&self, id: i64) -> Result<()> {
        let mut tx = self.ledger.begin().await?;
        change_one(&mut tx, id, sql!("DELETE FROM switchboard_endpoints")).await?;
        tx.execute(sql!("DELETE FROM switchboard_subscriptions WHERE endpoint_id = ?", id)).await?;
        tx.commit().await.map(drop)
    }

    async fn select(&self, id: Option<i64>, tenant: Option<&str>) -> Result<Vec<Endpoint>> {
        let query = sql!(
            "SELECT e.id, e.url, e.tenant, e.active, s.event_type FROM switchboard_endpoints e
             JOIN switchboard_subscriptions s ON s.endpoint_id = e.id WHERE 1 = 1"
        );
        let query = query
            .and("e.id = ?", id)
            .and("e.tenant = ?", tenant)
            .then(sql!("ORDER BY e.id, s.event_type"));
        let rows: Vec<(i64, String, String, i64, String)> = self.ledger.read(query).await?;
        let endpoints = rows.chunk_by(|a, b| a.0 == b.0).map(|rows| {
            let (id, url, tenant, active, _) = rows[0].clone();
            let events = rows.iter().map(|row| row.4.clone()).collect();
            Endpoint {
                id,
                url,
                tenant: Some(tenant).filter(|tenant| !tenant.is_empty()),
                events,
                active: active == 1,
            }
        });
        Ok(endpoints.collect())
    }

    fn key(&self) -> Result<&Key> {
        self.key.as_ref().ok_or_else(|| {
            Error::Refused("there is no switchboard.key: `switchboard init` makes one".into())
        })
    }
}

#[async_trait]
impl Endpoints for Stored {
    async fn subscribed(
        &self,
        event_type: &str,
        tenant: Option<&str>,
    ) -> Result<Vec<Subscriber>, BoxError> {
        let query = sql!(
            "SELECT e.id, e.url, s.since, e.disabled_at, e.enabled_at
             FROM switchboard_subscriptions s JOIN switchboard_endpoints e ON e.id = s.endpoint_id
             WHERE s.event_type = ? AND s.tenant = ? AND e.active = 1",
            event_type,
            tenant.unwrap_or_default()
        );
        let subscriber =
            |(id, url, since, from, until): (i64, String, i64, Option<i64>, Option<i64>)| {
                let paused = from.zip(until).map(|(from, until)| time(from)..time(until));
                Subscriber { id: id.to_string(), url, since: time(since), paused }
            };
        Ok(self.ledger.read(query).await?.into_iter().map(subscriber).collect())
    }

    async fn find(&self, ids: &[&str], now: Timestamp) -> Result<Vec<Signer>, BoxError> {
        let query = sql!(
            "SELECT id, secret, CASE WHEN old_secret_until > ? THEN old_secret END FROM switchboard_endpoints
             WHERE active = 1 AND id IN (?)",
            now, Value::list(ids.iter().filter_map(|id| id.parse::<i64>().ok()))
        );
        let signer = |(id, secret, old): (i64, String, Option<String>)| {
            let open = |sealed: String| self.key.as_ref()?.open(&sealed);
            let secrets: Option<_> = [secret].into_iter().chain(old).map(open).collect();
            if secrets.is_none() {
                tracing::error!(
                    endpoint = id,
                    "its secret was encrypted with another key: give this worker that switchboard.key"
                );
            }
            Signer { id: id.to_string(), secrets: secrets.unwrap_or_default() }
        };
        Ok(self.ledger.read(query).await?.into_iter().map(signer).collect())
    }

    async fn disable(&self, id: &str, url: &str) -> Result<bool, BoxError> {
        let found = self.select(Some(id.parse()?), None).await?.pop();
        let Some(endpoint) = found.filter(|endpoint| endpoint.url == url) else { return Ok(false) };
        self.update(endpoint.id, &Change { active: Some(false), ..Change::default() }).await?;
        Ok(true)
    }
}

/// Sets an endpoint's types. One that it had already keeps its starting time.
async fn subscribe(tx: &mut Tx, id: i64, events: &[String]) -> Result<()> {
    if events.is_empty()
        || events.len() > 500
        || events.iter().any(|name| !is_name(name) || name.contains('*'))
    {
        return Err(Error::Refused("an endpoint takes 1 to 500 exact event types of up to 255 characters, with no wildcards".into()));
    }
    tx.execute(sql!(
        "DELETE FROM switchboard_subscriptions WHERE endpoint_id = ? AND event_type NOT IN (?)",
        id,
        Value::list(events)
    ))
    .await?;
    // The database's clock, which is the one that stamps emitted events.
    tx.execute(sql!(
        "WITH v (name) AS (VALUES ?) INSERT INTO switchboard_subscriptions
         SELECT name, tenant, id, ms FROM v, switchboard_endpoints, switchboard_now WHERE id = ? ON CONFLICT DO NOTHING",
        Value::rows(events.iter().map(|name| row![name])), id
    ))
    .await
}

async fn change_one(tx: &mut Tx, id: i64, statement: Sql) -> Result<()> {
    tx.ids(statement.then(sql!("WHERE id = ? RETURNING id", id)))
        .await?
        .pop()
        .map(drop)
        .ok_or_else(|| missing(id))
}

fn missing(id: i64) -> Error {
    Error::Refused(format!("there is no endpoint {id}"))
}

fn is_name(text: &str) -> bool {
    matches!(text.chars().count(), 1..=255)
}

fn check_url(text: &str) -> Result<String> {
    let checked = send::parse_url(text).and_then(|url| match url {
        _ if !url.username().is_empty() || url.password().is_some() => {
            Err("must hold no credentials, since it is stored unencrypted".into())
        }
        _ if url.as_str().len() > 2048 => Err("must be at most 2048 bytes".into()),
        _ => Ok(url.into()),
    });
    checked.map_err(|why| Error::Refused(format!("an endpoint's URL {why}")))
}

fn choose_secret(given: Option<&str>) -> Result<String> {
    let secret = given.map_or_else(
        || format!("whsec_{}", BASE64_STANDARD.encode(random_bytes::<32>())),
        String::from,
    );
    send::check_secrets(std::slice::from_ref(&secret))?;
    Ok(secret)
}
