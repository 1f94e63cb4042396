//! Deliveries that a source refused: counting, listing and showing them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use switchboard_api::inbox::mirror::owner_tag;
use switchboard_api::refused::KeptRequest;
use switchboard_ledger::{RefusalCount, RefusedRequest, RefusedSelection};
use switchboard_worker::health;
use switchboard_worker::{Route, RouteFiles, StateDir};
use utoipa::ToSchema;

use crate::Operations;
use crate::error::{Error, Result};
use crate::page::{Page, Paging};
use crate::scope::{Scope, check_name};

/// A request that a source refused, and that is kept. Nothing in it has been verified.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Refused {
    /// Its id.
    pub id: String,
    /// The source that refused it.
    pub source: String,
    /// The node that it came to.
    pub node: String,
    /// When it arrived.
    pub received_at: Timestamp,
    /// The status that it got.
    pub status: u16,
    /// Why it was refused, and what may mend that.
    pub reason: String,
    /// Whether it verifies with today's secrets. Only the command line says, on a node that has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verifies_now: Option<bool>,
}

/// A refused request with its content.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct WholeRefused {
    /// All else about it.
    #[serde(flatten)]
    pub about: Refused,
    /// Its headers and body, with credentials masked.
    pub request: String,
}

/// What a source has refused in the last seven days.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct RefusedSummary {
    /// How many requests.
    pub count: usize,
    /// How many are kept now, and can be recovered.
    pub kept: usize,
    /// How many new messages the kept requests would become now, as a worker last counted.
    pub recoverable: usize,
    /// How many were shaped like the provider's deliveries, and were not kept.
    pub not_kept: usize,
    /// The counts for each reason.
    pub reasons: Vec<RefusalCount>,
}

impl From<RefusedRequest> for Refused {
    fn from(stored: RefusedRequest) -> Self {
        let RefusedRequest { receipt: id, source, node, received_at, status, reason, .. } = stored;
        Self { id, source, node, received_at, status, reason, verifies_now: None }
    }
}

impl Operations {
    /// What a source has refused in the last seven days.
    pub async fn refused_summary(&self, scope: &Scope, source: &str) -> Result<RefusedSummary> {
        self.require_source(scope, source).await?;
        Ok(self.refused_summaries().await?.remove(source).unwrap_or_default())
    }

    /// A source's kept requests, newest first.
    pub async fn refused(
        &self,
        scope: &Scope,
        source: &str,
        paging: &Paging,
    ) -> Result<Page<Refused>> {
        let owner = self.require_source(scope, source).await?;
        let (limit, dir) = (paging.limit()?, self.directory_with_secrets(source).await?);
        if let Some(dir) = &dir {
            switchboard_worker::store_kept(&self.ledger, self.config(), dir, source).await?;
        }
        if paging.cursor.as_ref().is_some_and(|cursor| uuid::Uuid::try_parse(cursor).is_err()) {
            return Err(Error::invalid("cursor", "is not the `next` of a page of this list"));
        }
        let selection = RefusedSelection {
            source: Some(source),
            owner: owner.as_deref(),
            after: paging.cursor.as_deref(),
            with_requests: dir.is_some(),
            ..Default::default()
        };
        let mut stored = self.ledger.refused_requests(&selection, limit + 1).await?;
        let next = stored.get(limit).map(|_| stored[limit - 1].receipt.clone());
        stored.truncate(limit);
        let explained = |stored: RefusedRequest| {
            let kept =
                dir.as_ref().and_then(|dir| Some((dir, KeptRequest::parse(&stored.request)?)));
            let today =
                kept.map(|(dir, kept)| dir.explain_refused(&self.config().settings, source, &kept));
            let refused =
                Refused { verifies_now: today.as_ref().map(Option::is_none), ..stored.into() };
            Refused { reason: today.flatten().unwrap_or(refused.reason), ..refused }
        };
        Ok(Page { data: stored.into_iter().map(explained).collect(), next })
    }

    /// One kept request.
    pub async fn refused_request(
        &self,
        scope: &Scope,
        source: &str,
        id: &str,
    ) -> Result<WholeRefused> {
        let owner = self.require_source(scope, source).await?;
        let missing = || Error::not_found(format!("refused request {id:.100}"));
        uuid::Uuid::try_parse(id).map_err(|_| missing())?;
        let selection = RefusedSelection {
            source: Some(source),
            owner: owner.as_deref(),
            receipt: Some(id),
            with_requests: true,
            ..Default::default()
        };
        let stored =
            self.ledger.refused_requests(&selection, 1).await?.pop().ok_or_else(missing)?;
        let request =
            KeptRequest::parse(&stored.request).ok_or_else(missing)?.for_display().to_text();
        Ok(WholeRefused { about: stored.into(), request })
    }

    pub(crate) async fn refused_summaries(&self) -> Result<BTreeMap<String, RefusedSummary>> {
        let mut summaries = BTreeMap::<_, RefusedSummary>::new();
        for count in self.ledger.refusal_counts(Timestamp::UNIX_EPOCH).await? {
            let summary = summaries.entry(count.source.clone()).or_default();
            summary.count += count.refused;
            summary.not_kept += count.not_kept;
            summary.reasons.extend((count.refused > 0).then_some(count));
        }
        for (source, (kept, _)) in self.ledger.refused_usage().await? {
            summaries.entry(source).or_default().kept = kept;
        }
        for (source, count) in health::recoverable_counts(&health::nodes(&self.ledger).await?) {
            // A worker's count can be a few seconds older than a recovery.
            if let Some(summary) = summaries.get_mut(source).filter(|summary| summary.kept > 0) {
                summary.recoverable = count;
            }
        }
        Ok(summaries)
    }

    /// Fails unless it is a stored source within the scope, this machine or a node has it, or something
    /// that it refused is on record. If the scope sees only its own stored sources, this returns the
    /// owner's tag that a refused request must have for the scope to see it.
    pub(crate) async fn require_source(
        &self,
        scope: &Scope,
        source: &str,
    ) -> Result<Option<String>> {
        check_name("source", source)?;
        if let Some(stored) = self.find_stored(scope, source).await? {
            return Ok((!scope.sees_inbound()).then(|| owner_tag(stored.tenant.as_deref())));
        }
        scope.require_everyone(&format!("source `{source}`"))?;
        let is_known = self.state_dir()?.is_some_and(|dir| RouteFiles::load(&dir, source).is_ok())
            || health::nodes(&self.ledger)
                .await?
                .iter()
                .any(|node| node.report.source(source).is_some())
            || self.refused_summaries().await?.contains_key(source);
        is_known.then_some(None).ok_or_else(|| Error::not_found(format!("source `{source}`")))
    }

    /// The command line's own state directory. A server gets none, because it never reads secrets.
    pub(crate) fn own_directory(&self) -> Option<StateDir> {
        self.state_dir().ok().flatten().filter(|_| !self.follows_workers)
    }

    /// The same, if the source can verify there with today's secrets.
    pub(crate) async fn directory_with_secrets(
        &self,
        source: &str,
    ) -> Result<Option<Arc<StateDir>>> {
        let Some(dir) = self.own_directory().filter(|dir| Route::load(dir, source).is_ok()) else {
            return Ok(None);
        };
        let is_stale = switchboard_worker::has_stale_copy(&self.ledger, &dir, source).await?;
        Ok((!is_stale).then(|| dir.into()))
    }
}
