//! Asking GitHub again for the deliveries that were missed.

use jiff::Timestamp;
use serde::Serialize;
use switchboard_ledger::{GitHubStatus, MissedDelivery};
use switchboard_worker::github::{CatchUp, Request};
use utoipa::ToSchema;

use crate::Operations;
use crate::error::Result;
use crate::filter::parse_time;
use crate::scope::Scope;

/// What catching up did. It serialises as its count alone.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct CaughtUp {
    /// How many deliveries GitHub agreed to send again, or in a dry run would be asked for.
    pub count: usize,
    /// Those deliveries, oldest first for each hook.
    #[serde(skip)]
    pub asked: Vec<MissedDelivery>,
    /// How many more are missing, but are not due or were given up on.
    #[serde(skip)]
    pub passed_over: usize,
    /// The calls that failed. The rest of the work was still done.
    #[serde(skip)]
    pub problems: Vec<String>,
}

impl Operations {
    /// Catches up once. With `since`, a time as [`parse_time`] reads it, it asks for all that was
    /// missed from then on, even what waits or was given up on.
    pub async fn catch_up(
        &self,
        scope: &Scope,
        since: Option<&str>,
        dry_run: bool,
    ) -> Result<CaughtUp> {
        scope.require_everyone("catching up with GitHub")?;
        let since = since.map(|text| parse_time("since", text)).transpose()?;
        let catch_up = CatchUp::new(self.config(), self.ledger().clone())?;
        let outcome = catch_up.run(Request { since, dry_run }).await?;
        Ok(CaughtUp {
            count: outcome.asked.len(),
            asked: outcome.asked,
            passed_over: outcome.passed_over,
            problems: outcome.problems,
        })
    }

    /// `None` without `[github]`.
    pub(crate) async fn github_status(&self, now: Timestamp) -> Result<Option<GitHubStatus>> {
        if self.config().github.is_none() {
            return Ok(None);
        }
        Ok(Some(self.ledger().github_status(now).await?))
    }
}
