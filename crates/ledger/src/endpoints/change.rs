//! Adding, changing and removing endpoints. Their history is kept with the versions that
//! [`audience`](crate::audience) describes, and with times from the database's clock.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::format::Format;
use super::secrets::SealedHeaders;
use super::version::touch;
use crate::database::sql::{Sql, Value, row, sql};
use crate::error::Result;
use crate::handle::{Ledger, Tx, despite_deadlocks};
use crate::labels::join_channels;
use crate::records::Target;
use crate::requests::{Earlier, RequestKey};
use crate::tenants::{Metadata, new_public_id};

/// How many waiting retries a new URL gets at once. Its successes bring the rest forward.
const RETRIED_AT_A_NEW_URL: usize = 100;

/// When an endpoint `e` with the health `h` last succeeded, at this URL or an earlier one.
pub(super) const LAST_SUCCESS_AT: &str = "coalesce(h.succeeded_at, e.earlier_succeeded_at)";
/// Since when it has had no success. A new URL or enabling it does not reset that.
pub(super) const FAILING_SINCE: &str =
    "coalesce(CASE WHEN h.succeeded_at IS NULL THEN e.earlier_failing_since END, h.failing_since)";

/// An endpoint that is ready to be stored.
pub struct SealedNewEndpoint<'a> {
    /// Whose it is.
    pub tenant: Option<&'a str>,
    /// The public id of an endpoint that is being imported. Any other gets a random one.
    pub public_id: Option<&'a str>,
    /// Names the key that encrypted its secret and headers.
    pub key_fingerprint: &'a str,
    /// Its secret, encrypted.
    pub secret: &'a str,
    /// Everything else. It must have a URL and types.
    pub fields: &'a EndpointEdit,
    /// Given if a repeat of the request must add nothing. The result that is kept is the endpoint's id.
    pub request: Option<&'a RequestKey>,
    /// It is not added if its tenant has this many endpoints already.
    pub limit: Option<usize>,
}

/// What came of adding an endpoint.
pub enum Addition {
    /// It has this id.
    Added(i64),
    /// Nothing was added, because an earlier request has the request's key.
    Repeat(Earlier),
    /// Nothing was added, because the other endpoints' secrets were encrypted with another key.
    OtherKey,
    /// Nothing was added, because another endpoint has its uid or its public id.
    Taken,
    /// Nothing was added, because its tenant has reached the limit.
    OverLimit,
}

/// What came of changing an endpoint. Only `Done` changes anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edited {
    /// It has been changed, or there is no such endpoint.
    Done,
    /// The edit would send what is stored in this field to another origin.
    MovesSecret(&'static str),
    /// Another endpoint of its tenant has the new uid.
    UidTaken,
    /// Its headers are no longer those that the edit is based on.
    HeadersChanged,
    /// Someone has changed it since the time that the edit is based on.
    Stale,
    /// A customer tried to enable it, and a person has disabled it.
    DisabledByOperator,
}

/// What to change about an endpoint. What is `None` stays, and empty text clears a field.
#[derive(Debug, Clone, Default)]
pub struct EndpointEdit {
    /// Where its webhooks go, retries included.
    pub url: Option<String>,
    /// Replaces its types.
    pub events: Option<BTreeSet<String>>,
    /// What it is for.
    pub description: Option<String>,
    /// Its own headers, encrypted with the key that encrypted its secret.
    pub headers: Option<SealedHeaders>,
    /// If `headers` keeps some of the stored headers, this is what was stored when they were read.
    pub based_on_headers: Option<String>,
    /// Its OAuth2 credentials, encrypted in the same way.
    pub oauth2: Option<String>,
    /// Its client certificate and key, encrypted in the same way, and when the certificate expires.
    pub mtls: Option<(String, Option<Timestamp>)>,
    /// The application's own name for it.
    pub uid: Option<String>,
    /// Replaces its channels.
    pub channels: Option<Vec<String>>,
    /// The shape of its webhooks.
    pub format: Option<Format>,
    /// Replaces the application's notes.
    pub metadata: Option<Metadata>,
    /// The most that it is sent, such as `10/s`.
    pub rate: Option<String>,
    /// Enables or disables it.
    pub active: Option<bool>,
    /// Whether a customer makes the change, in the portal.
    pub is_customers: bool,
    /// If this is given, the change is made only if the endpoint's `updated_at` is still this time.
    pub based_on: Option<Timestamp>,
}

impl EndpointEdit {
    /// Sets the columns of the endpoint's own row.
    fn update(&self, id: i64) -> Sql {
        let metadata = |metadata: &Metadata| {
            if metadata.is_empty() { String::new() } else { json!(metadata).to_string() }
        };
        let texts = [
            ("url", self.url.clone()),
            ("description", self.description.clone()),
            ("rate", self.rate.clone()),
            ("uid", self.uid.clone()),
            (
                "channels",
                self.channels.as_ref().map(|channels| join_channels(channels).unwrap_or_default()),
            ),
            ("format", self.format.map(|format| <&str>::from(format).into())),
            ("metadata", self.metadata.as_ref().map(metadata)),
            ("headers", self.headers.as_ref().map(|headers| headers.sealed.clone())),
            (
                "shown_headers",
                self.headers.as_ref().map(|headers| json!(headers.shown).to_string()),
            ),
            ("oauth2", self.oauth2.clone()),
            ("mtls", self.mtls.as_ref().map(|(sealed, _)| sealed.clone())),
        ];
        let mut update = touch();
        for (column, text) in texts.into_iter().filter(|(_, text)| text.is_some()) {
            update =
                update.then(sql!(format!(", {column} = ?"), text.filter(|text| !text.is_empty())));
        }
        if let Some((_, expires_at)) = &self.mtls {
            update = update.then(sql!(", certificate_expires_at = ?", *expires_at));
        }
        if let Some(url) = &self.url {
            // An application that saves a customer's URL again, unchanged, has not chosen it.
            let mark = ", url_is_customers = CASE WHEN url = ? THEN url_is_customers ELSE ? END";
            update = update.then(sql!(mark, url, self.is_customers));
        }
        if self.oauth2.is_some() {
            update = update.then(sql!(", token_url_is_customers = ?", self.is_customers));
        }
        if self.active.is_some() {
            update = update.then(sql!(", disabled_by_worker = 0"));
        }
        update.then(sql!("WHERE id = ?", id))
    }
}

impl Ledger {
    /// Adds an endpoint.
    pub async fn add_endpoint(&self, new: &SealedNewEndpoint<'_>) -> Result<Addition> {
        let mut tx = self.begin_in_turn().await?;
        if let Some(earlier) = tx.claim_requests(new.request.as_slice()).await?.into_values().next()
        {
            return tx.roll_back().await.map(|()| Addition::Repeat(earlier));
        }
        let public_id = new.public_id.map_or_else(|| new_public_id("ep"), String::from);
        let has_the_id =
            sql!("SELECT 1 FROM switchboard_endpoints WHERE public_id = ?", &public_id);
        if !tx.fetch(has_the_id).await?.is_empty()
            || tx.is_uid_taken(0, new.tenant.unwrap_or_default(), new.fields).await?
        {
            return tx.roll_back().await.map(|()| Addition::Taken);
        }
        if let Some(tenant) = new.tenant {
            tx.ensure_tenant(tenant).await?;
        }
        if let Some(limit) = new.limit {
            let count = "SELECT count(*) FROM switchboard_endpoints WHERE tenant = ?";
            if tx.fetch(sql!(count, new.tenant.unwrap_or_default())).await?.value()? >= Some(limit)
            {
                return tx.roll_back().await.map(|()| Addition::OverLimit);
            }
        }
        let insert = sql!(
            "INSERT INTO switchboard_endpoints (tenant, url, active, key_fingerprint, secret, public_id, is_imported, url_is_customers, created_at)
             SELECT ?, ?, 1, ?, ?, ?, ?, ?, ?
             WHERE EXISTS (SELECT 1 FROM switchboard_endpoints WHERE key_fingerprint = ?)
               OR NOT EXISTS (SELECT 1 FROM switchboard_endpoints)
             RETURNING id",
            new.tenant.unwrap_or_default(),
            new.fields.url.as_ref(),
            new.key_fingerprint,
            new.secret,
            public_id,
            new.public_id.is_some(),
            new.fields.is_customers,
            Timestamp::now(),
            new.key_fingerprint
        );
        let Some(id) = tx.fetch(insert).await?.value::<i64>()? else {
            return tx.roll_back().await.map(|()| Addition::OtherKey);
        };
        tx.edit_endpoint(id, new.fields).await?;
        tx.audit_endpoint("add", id, Default::default(), Default::default()).await?;
        let result = new.request.map(|request| (request, Some(id.to_string())));
        tx.finish_requests(Vec::from_iter(result)).await?;
        tx.commit().await.map(|_| Addition::Added(id))
    }

    /// Changes an endpoint, if there is one with this id.
    pub async fn edit_endpoint(&self, id: i64, edit: &EndpointEdit) -> Result<Edited> {
        despite_deadlocks(|| async {
            let mut tx = self.begin_in_turn().await?;
            if let Some(objection) = tx.objection_to_edit(id, edit).await? {
                return tx.roll_back().await.map(|()| objection);
            }
            let before = tx.snapshot_endpoint(id).await?;
            tx.edit_endpoint(id, edit).await?;
            tx.audit_endpoint("update", id, before, Default::default()).await?;
            tx.commit().await.map(|_| Edited::Done)
        })
        .await
    }

    /// Removes endpoints with their secrets, history and health. Their past deliveries stay.
    /// With `based_on`, it removes none and returns false unless that is each one's `updated_at`.
    pub async fn remove_endpoints(&self, ids: &[i64], based_on: Option<Timestamp>) -> Result<bool> {
        despite_deadlocks(|| async {
            let mut tx = self.begin_in_turn().await?;
            let mut before = Vec::new();
            for &id in ids {
                if tx.has_changed_since(id, based_on).await? {
                    return tx.roll_back().await.map(|()| false);
                }
                before.push((id, tx.snapshot_endpoint(id).await?));
            }
            for rows in [
                "switchboard_endpoints WHERE id",
                "switchboard_endpoint_types WHERE endpoint_id",
                "switchboard_pauses WHERE endpoint_id",
                "switchboard_old_secrets WHERE endpoint_id",
            ] {
                let ids = Value::list(ids.iter().copied());
                tx.execute(sql!(format!("DELETE FROM {rows} IN (?)"), ids)).await?;
            }
            let targets: Vec<_> = ids.iter().map(Target::endpoint).collect();
            for table in ["switchboard_health", "switchboard_target_pauses"] {
                let delete = format!("DELETE FROM {table} WHERE target IN (?)");
                tx.execute(sql!(delete, Value::list(&targets))).await?;
            }
            for (id, before) in before {
                tx.audit_endpoint("remove", id, before, Default::default()).await?;
            }
            tx.commit().await.map(|_| true)
        })
        .await
    }
}

impl Tx {
    async fn objection_to_edit(&mut self, id: i64, edit: &EndpointEdit) -> Result<Option<Edited>> {
        if self.has_changed_since(id, edit.based_on).await? {
            return Ok(Some(Edited::Stale));
        }
        let query = sql!("SELECT * FROM switchboard_endpoints WHERE id = ?", id);
        let Some(old) = self.fetch(query).await?.0.pop() else { return Ok(None) };
        let may_be_enabled = old.get("active")? || old.get("disabled_by_worker")?;
        if edit.is_customers && edit.active == Some(true) && !may_be_enabled {
            return Ok(Some(Edited::DisabledByOperator));
        }
        let stored = |column| old.optional::<String>(column);
        let headers = stored("headers")?.unwrap_or_default();
        if edit.based_on_headers.as_ref().is_some_and(|read| *read != headers) {
            return Ok(Some(Edited::HeadersChanged));
        }
        let old_url: String = old.get("url")?;
        if edit.url.as_ref().is_some_and(|url| !is_same_origin(url, &old_url)) {
            let given_again = [
                ("headers", edit.headers.is_some() && edit.based_on_headers.is_none()),
                ("oauth2", edit.oauth2.is_some()),
                ("mtls", edit.mtls.is_some()),
            ];
            for (field, is_given_again) in given_again {
                if !is_given_again && stored(field)?.is_some() {
                    return Ok(Some(Edited::MovesSecret(field)));
                }
            }
        }
        let is_taken = self.is_uid_taken(id, &old.get::<String>("tenant")?, edit).await?;
        Ok(is_taken.then_some(Edited::UidTaken))
    }

    /// Whether the uid that an edit gives the endpoint `id` is another endpoint's.
    async fn is_uid_taken(&mut self, id: i64, tenant: &str, edit: &EndpointEdit) -> Result<bool> {
        let Some(uid) = &edit.uid else { return Ok(false) };
        let query =
            "SELECT 1 FROM switchboard_endpoints WHERE uid = ? AND tenant || '' = ? AND id <> ?";
        Ok(!self.fetch(sql!(query, uid, tenant, id)).await?.is_empty())
    }

    async fn edit_endpoint(&mut self, id: i64, edit: &EndpointEdit) -> Result<()> {
        let before = sql!("SELECT url, active FROM switchboard_endpoints WHERE id = ?", id);
        let Some(before) = self.fetch(before).await?.0.pop() else { return Ok(()) };
        let old_url: String = before.get("url")?;
        let is_enabled = edit.active == Some(true) && !before.get::<bool>("active")?;
        self.execute(edit.update(id)).await?;
        match (&edit.events, &edit.channels) {
            (Some(events), _) => self.subscribe(id, events).await?,
            (None, Some(_)) => {
                let query = "SELECT event_type FROM switchboard_endpoint_types WHERE endpoint_id = ? AND until IS NULL";
                let events = self.fetch(sql!(query, id)).await?.column()?;
                self.subscribe(id, &BTreeSet::from_iter(events)).await?;
            }
            (None, None) => {}
        }
        if edit.active == Some(false) {
            self.disable_endpoint(id, None).await?;
        }
        if is_enabled {
            self.enable_endpoint(id).await?;
        }
        let target = Target::endpoint(id);
        let has_moved = edit.url.as_ref().is_some_and(|url| *url != old_url);
        if has_moved {
            self.retry_at_new_url(&target).await?;
        }
        if is_enabled || has_moved {
            self.restart_health(id).await?;
        } else if edit.active == Some(true) {
            self.end_pauses(&[target]).await?;
        }
        Ok(())
    }

    /// Makes an endpoint untried again. Its first success then brings its backlog forward, as if it
    /// had recovered by itself.
    async fn restart_health(&mut self, id: i64) -> Result<()> {
        let target = Target::endpoint(id);
        let keep = format!(
            "UPDATE switchboard_endpoints AS e
             SET earlier_succeeded_at = {LAST_SUCCESS_AT}, earlier_failing_since = {FAILING_SINCE}
             FROM switchboard_health h WHERE e.id = ? AND h.target = ?"
        );
        self.execute(sql!(keep, id, &target)).await?;
        self.execute(sql!(
            "UPDATE switchboard_health SET succeeded_at = NULL, failing_since = NULL, failures = 0,
               paused_until = NULL, retry_early_before = (SELECT ms FROM switchboard_now) WHERE target = ?",
            &target
        ))
        .await
    }

    /// Makes an endpoint's next retries due now. The early attempt uses up no try.
    async fn retry_at_new_url(&mut self, target: &Target) -> Result<()> {
        let now = Timestamp::now();
        self.execute(sql!(
            "UPDATE switchboard_deliveries SET due_at = ?, scheduled_at = ?, tries = tries - 1
             WHERE state || '' = 'pending' AND tries > 0 AND id IN (
               SELECT id FROM switchboard_deliveries WHERE state = 'pending' AND target = ? AND due_at > ?
               ORDER BY due_at, id LIMIT ?)",
            now,
            now,
            target,
            now,
            RETRIED_AT_A_NEW_URL
        ))
        .await
    }

    async fn enable_endpoint(&mut self, id: i64) -> Result<()> {
        let enable = "UPDATE switchboard_endpoints
            SET active = 1, last_enabled_at = (SELECT ms FROM switchboard_now) WHERE id = ?";
        self.execute(sql!(enable, id)).await?;
        let version = self.next_endpoints_version().await?;
        self.execute(sql!(
            "UPDATE switchboard_pauses SET until = (SELECT ms FROM switchboard_now), until_version = ?
             WHERE endpoint_id = ? AND until IS NULL",
            version,
            id
        ))
        .await
    }

    /// Sets an endpoint's types. One that it has already, with the same channels, keeps its starting time.
    async fn subscribe(&mut self, id: i64, events: &BTreeSet<String>) -> Result<()> {
        // One version for both, so that no event falls between an old pattern and its successor.
        let now: Option<i64> = self.fetch(sql!("SELECT ms FROM switchboard_now")).await?.value()?;
        let version = self.next_endpoints_version().await?;
        self.execute(sql!(
            "UPDATE switchboard_endpoint_types SET until = ?, until_version = ?
             WHERE endpoint_id = ? AND until IS NULL AND (event_type NOT IN (?)
               OR coalesce(channels, '') <> (SELECT coalesce(channels, '') FROM switchboard_endpoints WHERE id = ?))",
            now,
            version,
            id,
            Value::list(events),
            id
        ))
        .await?;
        let types = Value::rows(events.iter().map(|name| row![name, name.contains('*')]));
        self.execute(sql!(
            "WITH v (name, starred) AS (VALUES ?)
             INSERT INTO switchboard_endpoint_types (endpoint_id, tenant, event_type, is_pattern, since, since_version, channels)
             SELECT e.id, e.tenant, name, starred, ?, ?, e.channels FROM v CROSS JOIN switchboard_endpoints e
             WHERE e.id = ? AND name NOT IN (
               SELECT event_type FROM switchboard_endpoint_types WHERE endpoint_id = ? AND until IS NULL)",
            types,
            now,
            version,
            id,
            id
        ))
        .await
    }
}

/// Whether two URLs have the same scheme, host and port. An endpoint's credentials belong to one origin.
pub fn is_same_origin(one: &str, other: &str) -> bool {
    let origin = |url| url::Url::parse(url).map(|url| url.origin());
    origin(one) == origin(other)
}
