//! The outbox: an application emits inside its own transaction, and endpoints get signed webhooks.

mod key;
mod stage;
mod stored;

use std::ops::Range;

use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::{ColumnIndex, Database, Decode, Encode, Executor, IntoArguments, Type};

pub use self::key::Key;
pub use self::stage::render;
pub(crate) use self::stage::{data, stage_all};
pub use self::stored::{Change, Endpoint, Stored};
use crate::{BoxError, Ledger, Result};

/// The largest payload. The database enforces it.
pub const MAX_PAYLOAD_BYTES: usize = 10 << 20;

/// An event to announce.
#[derive(Debug, Clone, Copy, Default)]
pub struct Emit<'a> {
    /// Endpoints subscribe to exactly this.
    pub event_type: &'a str,
    /// JSON, sent as the body's `data`.
    pub payload: &'a str,
    /// Makes a repeat harmless.
    pub idempotency_key: Option<&'a str>,
    /// Only this tenant's endpoints get it.
    pub tenant: Option<&'a str>,
}

impl Emit<'_> {
    /// Emits in the caller's transaction, on SQLite or PostgreSQL, so that a change which rolls
    /// back is never announced. Returns the event's id; for a repeated key, the first one's.
    pub async fn within<DB: Database>(&self, tx: &mut sqlx::Transaction<'_, DB>) -> Result<String>
    where
        for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
        for<'a> String: Encode<'a, DB> + Decode<'a, DB> + Type<DB>,
        for<'a> Option<String>: Encode<'a, DB>,
        DB::Arguments: IntoArguments<DB>,
        usize: ColumnIndex<DB::Row>,
    {
        let id = uuid::Uuid::now_v7().to_string();
        let (key, tenant) = (self.idempotency_key.map(String::from), self.tenant.map(String::from));
        sqlx::query("INSERT INTO switchboard_emit (event_type, payload, idempotency_key, tenant, event_id) VALUES ($1, $2, $3, $4, $5)")
            .bind(self.event_type.to_owned())
            .bind(self.payload.to_owned())
            .bind(key.clone())
            .bind(tenant.clone())
            .bind(id.clone())
            .execute(&mut **tx)
            .await?;
        let Some(key) = key else { return Ok(id) };
        let first = sqlx::query_scalar(
            "SELECT event_id FROM switchboard_keys WHERE tenant = $1 AND idempotency_key = $2",
        );
        Ok(first.bind(tenant.unwrap_or_default()).bind(key).fetch_one(&mut **tx).await?)
    }
}

impl Ledger {
    /// Emits in a transaction of its own.
    pub async fn emit(&self, event: Emit<'_>) -> Result<String> {
        let mut tx = self.begin().await?;
        let id = event.within(tx.transaction()).await?;
        tx.commit().await.map(|_| id)
    }
}

/// Where endpoints are kept: the ledger ([`Stored`]), or an application's own storage.
#[async_trait]
pub trait Endpoints: Send + Sync {
    /// The active endpoints that want exactly this type and have exactly this tenant.
    async fn subscribed(
        &self,
        event_type: &str,
        tenant: Option<&str>,
    ) -> Result<Vec<Subscriber>, BoxError>;

    /// The secrets of those endpoints among `ids` that still exist and are active.
    async fn find(&self, ids: &[&str], now: Timestamp) -> Result<Vec<Signer>, BoxError>;

    /// Called when `url` answers 410. Disables the endpoint unless it has moved to another URL
    /// since, and says whether it did.
    async fn disable(&self, id: &str, url: &str) -> Result<bool, BoxError>;
}

/// An endpoint that wants a type of event.
#[derive(Debug, Clone)]
pub struct Subscriber {
    /// Any text that [`Endpoints::find`] will know it by.
    pub id: String,
    /// Fixed for each delivery when it is made.
    pub url: String,
    /// It gets nothing that was emitted before this.
    pub since: Timestamp,
    /// Nor what was emitted while it was last disabled.
    pub paused: Option<Range<Timestamp>>,
}

impl Subscriber {
    fn wants(&self, emitted_at: Timestamp) -> bool {
        self.since <= emitted_at
            && !self.paused.as_ref().is_some_and(|paused| paused.contains(&emitted_at))
    }
}

/// What signs an endpoint's webhooks now.
#[derive(Clone)]
pub struct Signer {
    /// The endpoint's id.
    pub id: String,
    /// `whsec_` secrets; two during a rotation. With none, its deliveries wait.
    pub secrets: Vec<String>,
}
