//! Recovering or discarding the requests that a source refused.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use switchboard_ledger::{Recovery, RecoveryState, RefusedSelection};
use switchboard_worker::RecoveredRefusals;
use switchboard_worker::health::{self, Node, NodeState};
use tokio::time::Instant;

use crate::Operations;
use crate::actions::Changed;
use crate::error::{Error, Result};
use crate::idempotency::Counts;
use crate::scope::{Permission, Scope};

/// How long a worker has to take a recovery, and then to finish it.
const TIME_TO_TAKE: Duration = Duration::from_secs(10);
const TIME_TO_FINISH: Duration = Duration::from_mins(2);
const ASK_EVERY: Duration = Duration::from_millis(100);

/// Which of a source's refused requests to recover or discard.
#[derive(Debug, Clone, Copy)]
pub struct Settling {
    /// Whether only to count.
    pub dry_run: bool,
    /// Requests that arrived after this time are left alone.
    pub until: Timestamp,
    /// The count that a person confirmed. If there are more now, nothing changes, and the error is a conflict.
    pub at_most: Option<usize>,
}

impl Settling {
    /// All that have been refused until now.
    pub fn all(dry_run: bool) -> Self {
        Self { dry_run, until: Timestamp::now(), at_most: None }
    }

    /// What a dry run with this `until` counted, and a person then confirmed.
    pub fn confirmed(until: Timestamp, count: usize) -> Self {
        Self { dry_run: false, until, at_most: Some(count) }
    }

    fn allow(&self, count: usize) -> Result<()> {
        match self.at_most.filter(|at_most| count > *at_most) {
            Some(at_most) => Err(Error::conflict(format!(
                "there are {count} now, and {at_most} were confirmed, so nothing was changed"
            ))),
            None => Ok(()),
        }
    }
}

impl Counts for RecoveredRefusals {}

impl Operations {
    /// Verifies a source's kept requests again, with today's secrets, and makes messages of those that pass.
    pub async fn recover_source(
        &self,
        scope: &Scope,
        source: &str,
        settling: Settling,
    ) -> Result<RecoveredRefusals> {
        scope.require(Permission::ManageSources)?;
        let owner = self.require_source(scope, source).await?;
        let recovery = Recovery {
            source: source.into(),
            actor: scope.actor().into(),
            dry_run: settling.dry_run,
            until: settling.until.min(Timestamp::now()),
            at_most: settling.at_most,
            owner,
        };
        let done = match self.directory_with_secrets(source).await? {
            Some(dir) => {
                self.require_handlers()?;
                let here =
                    switchboard_worker::recover(&self.ledger, &self.plan, &dir, &recovery).await?;
                let nodes = health::nodes(&self.ledger).await?;
                let may_verify_elsewhere = here.verified() == 0
                    && here.still_refused > 0
                    && nodes.iter().filter(|node| node.is_reporting()).count() > 1;
                match may_verify_elsewhere {
                    true => self.verified_elsewhere(&recovery).await?.unwrap_or(here),
                    false => here,
                }
            }
            None => self.ask_the_best_node(&recovery).await?,
        };
        settling.allow(done.count).map(|()| done)
    }

    /// What a person must know if a recovery left some requests, and a node that could not be asked
    /// has other secrets for the source.
    pub async fn warning_of_unasked_nodes(
        &self,
        source: &str,
        done: &RecoveredRefusals,
    ) -> Result<Option<String>> {
        if done.still_refused == 0 {
            return Ok(None);
        }
        let nodes = health::nodes(&self.ledger).await?;
        let secrets_of = |node: &Node| {
            let file_source = node.report.source(source).filter(|source| !source.is_stored);
            file_source.map(|source| source.fingerprints.clone()).unwrap_or_default()
        };
        let (asked, unasked): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| node.is_reporting() || node.report.name == done.node);
        let tried = Vec::from_iter(asked.into_iter().flat_map(secrets_of));
        let has_another = |node: &&Node| secrets_of(node).iter().any(|one| !tried.contains(one));
        let names = unasked.into_iter().filter(has_another).map(|node| node.report.name.as_str());
        let names = Vec::from_iter(names).join(", ");
        Ok((!names.is_empty()).then(|| {
            format!(
                "These nodes have other secrets for the source, and could not be asked: {names}. Start \
                 their workers, or run `switchboard source recover {source}` there"
            )
        }))
    }

    /// Deletes the requests that a source refused, as dealt with.
    pub async fn discard_refused(
        &self,
        scope: &Scope,
        source: &str,
        settling: Settling,
    ) -> Result<Changed> {
        scope.require(Permission::Operate)?;
        self.require_source(scope, source).await?;
        if let Some(dir) = self.directory_with_secrets(source).await? {
            switchboard_worker::store_kept(&self.ledger, self.config(), &dir, source).await?;
        }
        let until = settling.until.min(Timestamp::now());
        let all = RefusedSelection { source: Some(source), ..Default::default() };
        let kept = self.ledger.refused_requests(&all, usize::MAX).await?.into_iter();
        let ids =
            Vec::from_iter(kept.filter(|one| one.received_at <= until).map(|one| one.receipt));
        settling.allow(ids.len())?;
        if settling.dry_run {
            return Ok(Changed { count: ids.len() });
        }
        let count = self
            .ledger_for(scope)
            .discard_refused(&ids, "discard", &format!("source:{source}"))
            .await?;
        self.ledger.note_refusals_cleared(source, until, &[]).await?;
        Ok(Changed { count })
    }

    /// Does the recovery on the best node, if any node that answers verifies something.
    async fn verified_elsewhere(&self, recovery: &Recovery) -> Result<Option<RecoveredRefusals>> {
        let dry_run = Recovery { dry_run: true, at_most: None, ..recovery.clone() };
        match self.ask_the_best_node(&dry_run).await.ok().filter(|counted| counted.verified() > 0) {
            Some(_) if !recovery.dry_run => self.ask_the_best_node(recovery).await.map(Some),
            counted => Ok(counted),
        }
    }

    /// Nodes can have different secrets, and their reports can be older than a change of secret. So
    /// each node that has the source counts, and the node that verifies the most does the recovery.
    async fn ask_the_best_node(&self, recovery: &Recovery) -> Result<RecoveredRefusals> {
        let mut nodes = health::nodes(&self.ledger).await?;
        if !nodes.iter().any(|node| node.state == NodeState::Running) {
            return Err(nobody_answered(&recovery.source));
        }
        nodes.retain(|node| {
            let source = node.report.source(&recovery.source);
            node.is_reporting() && source.is_some_and(|source| !source.fingerprints.is_empty())
        });
        if nodes.len() < 2 {
            return self.ask(recovery, None).await;
        }
        let dry_run = Recovery { dry_run: true, at_most: None, ..recovery.clone() };
        let counts = join_all(nodes.iter().map(|node| self.ask(&dry_run, Some(node)))).await;
        let (counted, best) = (counts.into_iter().zip(&nodes))
            .max_by_key(|(counted, _)| counted.as_ref().ok().map(|one| (one.count, one.verified())))
            .ok_or_else(|| nobody_answered(&recovery.source))?;
        if recovery.dry_run || counted.is_err() {
            return counted;
        }
        self.ask(recovery, Some(best)).await
    }

    /// Asks this node's worker, or any worker that has the source's secrets, and waits for its answer.
    async fn ask(&self, recovery: &Recovery, node: Option<&Node>) -> Result<RecoveredRefusals> {
        let id = self.ledger.request_recovery(recovery, node.map(|node| node.id.as_str())).await?;
        let asked_at = Instant::now();
        while asked_at.elapsed() < TIME_TO_FINISH {
            tokio::time::sleep(ASK_EVERY).await;
            match self.ledger.recovery_state(id).await? {
                RecoveryState::Done(result) => {
                    let failed = "the worker could not finish the recovery: its log says why";
                    return serde_json::from_str(&result).map_err(|_| Error::unavailable(failed));
                }
                RecoveryState::Waiting
                    if asked_at.elapsed() > TIME_TO_TAKE
                        && self.ledger.withdraw_recovery(id).await? =>
                {
                    return Err(nobody_answered(&recovery.source));
                }
                _ => {}
            }
        }
        Err(Error::unavailable("the worker has not finished the recovery; it is safe to ask again"))
    }
}

fn nobody_answered(source: &str) -> Error {
    Error::unavailable(format!(
        "no worker that can read the secret of `{source}` answered: see `switchboard status`, or run \
         `switchboard source recover {source}` where the secret is"
    ))
}
