//! Lets one process at a time call GitHub. A wait that GitHub asks for extends the turn, so that it
//! binds other workers and outlasts a restart.

use std::time::Duration;

use jiff::Timestamp;
use switchboard_ledger::{GitHubTurn, Ledger};
use tokio::sync::oneshot;

use super::api::Api;
use crate::error::{Error, Result};

pub(super) struct Turn<'a> {
    held: GitHubTurn,
    ledger: &'a Ledger,
    api: &'a Api,
    lease: Duration,
}

impl<'a> Turn<'a> {
    /// `None` if another process has it, or has ended one after `unless_ended_after`.
    pub(super) async fn take(
        ledger: &'a Ledger,
        api: &'a Api,
        lease: Duration,
        unless_ended_after: Timestamp,
    ) -> Result<Option<Self>> {
        let now = Timestamp::now();
        let held = ledger.take_github_turn(now, now + lease, unless_ended_after).await?;
        Ok(held.map(|held| Self { held, ledger, api, lease }))
    }

    /// Runs `work` for as long as the turn can be kept.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let (finished, mut has_finished) = oneshot::channel::<()>();
        let work = async {
            let result = work.await;
            drop(finished);
            Ok(result)
        };
        // A renewal that has begun is never abandoned, or we could not know when the turn ends.
        let renew = async {
            while tokio::time::timeout(self.lease / 3, &mut has_finished).await.is_err() {
                let until = self.api.paused_until().max(Timestamp::now() + self.lease);
                if !self.ledger.extend_github_turn(&mut self.held, until).await? {
                    return Err(Error::Refused("another process took over catching up".into()));
                }
            }
            Ok(())
        };
        tokio::try_join!(work, renew).map(|(result, ())| result)
    }

    /// Hands it back, with what went wrong in it.
    pub(super) async fn end(self, error: Option<String>) -> Result<()> {
        let free_at = self.api.paused_until();
        Ok(self.ledger.end_github_turn(self.held, Timestamp::now(), free_at, error).await?)
    }
}
