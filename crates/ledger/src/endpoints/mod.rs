//! The ledger's endpoints as people manage them. Secrets and headers come and go encrypted.

mod audited;
mod change;
mod format;
mod secrets;
mod tests_sent;
mod version;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;
use switchboard_api::pattern;
use utoipa::ToSchema;

pub use self::change::{Addition, Edited, EndpointEdit, SealedNewEndpoint, is_same_origin};
use self::change::{FAILING_SINCE, LAST_SUCCESS_AT};
pub use self::format::Format;
pub use self::secrets::{MAX_OLD_SECRETS, Rotation, Sealed, SealedHeaders};
use crate::database::rows::{FromRow, Row, parsed};
use crate::database::sql::{Sql, Value, row, sql};
use crate::error::Result;
use crate::handle::Ledger;
use crate::labels::{reaches, read_channels};
use crate::pause::PauseStatus;
use crate::records::Target;
use crate::seek::{Placed, Position, Seek};
use crate::tenants::read_metadata;

/// An endpoint and how it is doing, without its secret or headers.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Endpoint {
    /// Never used again after it is removed.
    pub id: i64,
    /// A random id, which reveals no count. Svix's API shows this one.
    pub public_id: String,
    /// The application's own name for it, which no other endpoint of its tenant has.
    pub uid: Option<String>,
    /// Where its webhooks go.
    pub url: String,
    /// Whose it is.
    pub tenant: Option<String>,
    /// Patterns for the types that it wants.
    pub events: Vec<String>,
    /// If it has any, it gets only the events that have one of them.
    pub channels: Vec<String>,
    /// The shape of its webhooks.
    pub format: Format,
    /// The application's own notes.
    pub metadata: BTreeMap<String, String>,
    /// False once it has been disabled.
    pub active: bool,
    /// Whether a worker disabled it for failing, and not a person.
    #[serde(skip)]
    pub disabled_by_worker: bool,
    /// When it was first disabled and when it was last enabled, if both have happened.
    #[serde(skip)]
    pub disabled_between: Option<(Timestamp, Timestamp)>,
    /// What it is for.
    pub description: Option<String>,
    /// The most that each worker sends it, such as `10/s`.
    pub rate: Option<String>,
    /// Whether it has headers of its own. They are never shown.
    pub has_headers: bool,
    /// Whether it is sent an OAuth2 token. The credentials are never shown.
    pub has_oauth2: bool,
    /// When its client certificate expires; null if it has none.
    pub certificate_expires_at: Option<Timestamp>,
    /// When it was added.
    pub created_at: Timestamp,
    /// When someone last changed it.
    pub updated_at: Timestamp,
    /// When it last answered 2xx.
    pub last_success_at: Option<Timestamp>,
    /// Since when every attempt has failed. Only a success clears it.
    pub failing_since: Option<Timestamp>,
    /// Whether no delivery has been attempted since it was added, enabled or given a new URL.
    pub untried: bool,
    /// Until when it has asked, with `Retry-After`, to be left alone.
    pub paused_until: Option<Timestamp>,
    /// How many deliveries are due, wait for a retry or are being sent.
    pub waiting: usize,
    /// Whether someone has paused it.
    #[serde(flatten)]
    pub pause: PauseStatus,
}

impl Endpoint {
    /// Whether it would get an event of this type with these channels, if it were active.
    pub fn wants(&self, event_type: &str, channels: &[String]) -> bool {
        pattern::matches_any(&self.events, event_type) && reaches(&self.channels, channels)
    }
}

impl Ledger {
    /// Part of the list of a tenant's endpoints, which is in the order of their adding.
    pub async fn seek_endpoints(&self, tenant: &str, seek: &Seek) -> Result<Vec<Placed<Endpoint>>> {
        let which = sql!("e.tenant = ?", tenant).then(seek.by(&["e.id"], |past| row![past.0]));
        let endpoints = self.select_endpoints(which).await?.into_iter();
        Ok(endpoints.map(|endpoint| (Position(endpoint.id, 0, String::new()), endpoint)).collect())
    }

    /// The id of the endpoint that has this public id, or else this uid, among a tenant's or among those with none.
    pub async fn find_endpoint(&self, tenant: Option<&str>, name: &str) -> Result<Option<i64>> {
        let query = "SELECT coalesce(
            (SELECT id FROM switchboard_endpoints WHERE public_id = ? AND tenant || '' = ?),
            (SELECT id FROM switchboard_endpoints WHERE uid = ? AND tenant || '' = ?))";
        let tenant = tenant.unwrap_or_default();
        self.read(sql!(query, name, tenant, name, tenant)).await?.value()
    }

    /// Those of a tenant's endpoints that were imported from another service.
    pub async fn imported_endpoints(&self, tenant: &str) -> Result<Vec<Endpoint>> {
        self.select_endpoints(sql!("e.tenant = ? AND e.is_imported = 1", tenant)).await
    }

    /// Those of these endpoints that exist.
    pub async fn endpoints_among(
        &self,
        ids: impl IntoIterator<Item = i64>,
    ) -> Result<Vec<Endpoint>> {
        self.select_endpoints(sql!("e.id IN (?)", Value::list(ids))).await
    }

    /// Up to `limit` of the active endpoints whose client certificates expire before a time: each one's id,
    /// its tenant, and when its certificate expires.
    pub async fn expiring_certificates(
        &self,
        before: Timestamp,
        limit: usize,
    ) -> Result<Vec<(i64, Option<String>, Timestamp)>> {
        let query = "SELECT id, nullif(tenant, '') AS tenant, certificate_expires_at AS at FROM switchboard_endpoints
            WHERE certificate_expires_at < ? AND active = 1 ORDER BY certificate_expires_at LIMIT ?";
        let rows = self.read(sql!(query, before, limit)).await?.into_iter();
        rows.map(|row| Ok((row.get("id")?, row.optional("tenant")?, row.get("at")?))).collect()
    }

    /// Up to `limit` endpoints with ids above `after`, in order; only `tenant`'s if it is given.
    pub async fn endpoints(
        &self,
        tenant: Option<&str>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Endpoint>> {
        let which = sql!("e.id > ?", after).and("e.tenant = ?", tenant);
        self.select_endpoints(which.then(sql!("ORDER BY e.id LIMIT ?", limit))).await
    }

    /// One endpoint, unless it is not `tenant`'s.
    pub async fn endpoint(&self, id: i64, tenant: Option<&str>) -> Result<Option<Endpoint>> {
        Ok(self.select_endpoints(sql!("e.id = ?", id).and("e.tenant = ?", tenant)).await?.pop())
    }

    /// How many endpoints there are; only `tenant`'s if it is given.
    pub async fn count_endpoints(&self, tenant: Option<&str>) -> Result<usize> {
        let query = sql!("SELECT count(*) FROM switchboard_endpoints WHERE TRUE");
        Ok(self.read(query.and("tenant = ?", tenant)).await?.value()?.unwrap_or_default())
    }

    /// How many active endpoints are failing.
    pub async fn failing_endpoints(&self) -> Result<usize> {
        let query = sql!(
            "SELECT count(*) FROM switchboard_endpoints e CROSS JOIN switchboard_health h
             WHERE e.active = 1 AND h.target = 'endpoint:' || e.id AND h.failing_since IS NOT NULL"
        );
        Ok(self.read(query).await?.value()?.unwrap_or_default())
    }

    /// Up to `limit` of the active endpoints that are failing, in order of id: each one's id, its
    /// tenant, and since when it has failed.
    pub async fn list_failing_endpoints(
        &self,
        limit: usize,
    ) -> Result<Vec<(i64, Option<String>, Timestamp)>> {
        let query = "SELECT e.id, nullif(e.tenant, '') AS tenant, h.failing_since
            FROM switchboard_health h CROSS JOIN switchboard_endpoints e
            WHERE h.failing_since > 0 AND e.active = 1 AND e.id = CASE
              WHEN length(h.target) < 28 AND ltrim(substr(h.target, 10), '0123456789') = '' THEN CAST(substr(h.target, 10) AS BIGINT) END
            ORDER BY e.id LIMIT ?";
        let rows = self.read(sql!(query, limit)).await?.into_iter();
        rows.map(|row| Ok((row.get("id")?, row.optional("tenant")?, row.get("failing_since")?)))
            .collect()
    }

    /// Those of the endpoints that have no rate.
    pub async fn endpoints_without_a_rate(&self, ids: Vec<i64>) -> Result<Vec<i64>> {
        let query =
            "SELECT id FROM switchboard_endpoints WHERE id IN (?) AND rate IS NULL ORDER BY id";
        self.read(sql!(query, Value::list(ids))).await?.column()
    }

    async fn select_endpoints(&self, which: Sql) -> Result<Vec<Endpoint>> {
        let select = format!(
            "SELECT e.id, e.url, e.tenant, e.active, e.description, e.rate, e.headers, e.public_id, e.uid,
               e.channels, e.format, e.metadata, e.oauth2, e.certificate_expires_at, e.created_at, e.updated_at,
               e.disabled_by_worker, e.first_disabled_at, e.last_enabled_at,
               {LAST_SUCCESS_AT} AS succeeded_at, {FAILING_SINCE} AS failing_since,
               coalesce(h.succeeded_at, h.failing_since) AS tried_at,
               CASE WHEN h.paused_until > ? THEN h.paused_until END AS paused_until,
               (SELECT count(*) FROM switchboard_deliveries
                WHERE state = 'pending' AND target = 'endpoint:' || e.id AND due_at >= 0) AS waiting
             FROM switchboard_endpoints e LEFT JOIN switchboard_health h ON h.target = 'endpoint:' || e.id WHERE"
        );
        let query = sql!(select, Timestamp::now());
        let mut endpoints: Vec<Endpoint> = self.read(query.then(which)).await?.records()?;

        let types = sql!(
            "SELECT endpoint_id, event_type FROM switchboard_endpoint_types
             WHERE endpoint_id IN (?) AND until IS NULL",
            Value::list(endpoints.iter().map(|endpoint| endpoint.id))
        );
        let mut events = HashMap::<i64, Vec<String>>::new();
        for row in self.read(types).await? {
            events.entry(row.get("endpoint_id")?).or_default().push(row.get("event_type")?);
        }
        let query = sql!(
            "SELECT target || '' AS name, count(*) AS running FROM switchboard_deliveries
             WHERE state = 'running' AND leased_until > 0 GROUP BY 1"
        );
        let mut running = HashMap::<Target, usize>::new();
        for row in self.read(query).await? {
            running.insert(row.get("name")?, row.get("running")?);
        }
        let targets =
            Vec::from_iter(endpoints.iter().map(|endpoint| Target::endpoint(endpoint.id)));
        let mut pauses = self.pause_statuses(&targets).await?;
        for (endpoint, target) in endpoints.iter_mut().zip(&targets) {
            endpoint.pause = pauses.remove(target).unwrap_or_default();
            endpoint.events = events.remove(&endpoint.id).unwrap_or_default();
            endpoint.events.sort();
            endpoint.waiting += running.get(target).unwrap_or(&0);
        }
        Ok(endpoints)
    }
}

impl FromRow for Endpoint {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            url: row.get("url")?,
            tenant: Some(row.get::<String>("tenant")?).filter(|tenant| !tenant.is_empty()),
            events: Vec::new(),
            public_id: row.get("public_id")?,
            uid: row.optional("uid")?,
            channels: read_channels(row)?,
            format: parsed(row, "format")?.unwrap_or_default(),
            metadata: read_metadata(row)?,
            has_oauth2: row.optional::<String>("oauth2")?.is_some(),
            certificate_expires_at: row.optional("certificate_expires_at")?,
            created_at: row.get("created_at")?,
            updated_at: row.get("updated_at")?,
            active: row.get("active")?,
            disabled_by_worker: row.get("disabled_by_worker")?,
            disabled_between: row
                .optional("first_disabled_at")?
                .zip(row.optional("last_enabled_at")?),
            description: row.optional("description")?,
            rate: row.optional("rate")?,
            has_headers: row.optional::<String>("headers")?.is_some(),
            last_success_at: row.optional("succeeded_at")?,
            failing_since: row.optional("failing_since")?,
            untried: row.optional::<Timestamp>("tried_at")?.is_none(),
            paused_until: row.optional("paused_until")?,
            waiting: row.get("waiting")?,
            pause: PauseStatus::default(),
        })
    }
}
