//! Endpoints that an application keeps in its own storage.

use std::collections::HashMap;
use std::ops::Range;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::error::BoxError;

/// An application's own storage of endpoints, to be used in place of the ledger's.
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

    /// The current URL of each of these endpoints, by id, so that a retry follows one that has
    /// moved. One that is left out is sent to where it was when the event was emitted.
    async fn urls(&self, _ids: &[&str]) -> Result<HashMap<String, String>, BoxError> {
        Ok(HashMap::new())
    }

    /// Called when `url` answers 410, or has failed for longer than `disable_after`. Disables the
    /// endpoint unless it has moved to another URL since, and says whether it did.
    async fn disable(&self, id: &str, url: &str) -> Result<bool, BoxError>;
}

/// An endpoint that wants a type of event.
#[derive(Debug, Clone)]
pub struct Subscriber {
    /// Any text that [`Endpoints::find`] will know it by.
    pub id: String,
    /// Where its webhooks go, unless [`Endpoints::urls`] says otherwise later.
    pub url: String,
    /// It gets nothing that was emitted before this.
    pub since: Timestamp,
    /// Nor what was emitted while it was last disabled.
    pub paused: Option<Range<Timestamp>>,
}

/// What signs an endpoint's webhooks now.
#[derive(Clone)]
pub struct Signer {
    /// The endpoint's id.
    pub id: String,
    /// `whsec_` secrets; more than one during a rotation. With none, its deliveries wait.
    pub secrets: Vec<String>,
}
