//! `replay`, `handler backfill`, `cancel` and `erase`.

use anyhow::Result;
use switchboard_operations::{
    self as operations, Cancelled, Changed, Confirmation, Erased, Error, Operations, Replayed, Run,
};

use super::filter::FilterArgs;
use super::{scope, warn_of_edited_handlers};
use crate::input;
use crate::output::{self, Output, counted};

#[derive(clap::Args, Clone, Copy)]
pub struct DryRun {
    /// Count what would be changed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl DryRun {
    /// Runs an action with a progress bar, which has an end if `total` is known.
    pub async fn with_progress<T>(
        self,
        what: &'static str,
        total: Option<usize>,
        action: impl AsyncFnOnce(Run<'_>) -> operations::Result<T>,
    ) -> Result<T> {
        let bar = output::progress(if self.dry_run { "counted" } else { what }, total);
        let progress = |more: usize| bar.inc(more as u64);
        Ok(action(Run { progress: &progress, ..Run::new(self.dry_run) }).await?)
    }

    /// The sentence for what was done, or for what would be.
    pub fn choose(self, done: &'static str, would: &'static str) -> &'static str {
        if self.dry_run { would } else { done }
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    mode: DryRun,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Args {
    /// Runs an action. If it `needs_consent`, the action is counted first, and then applies only to
    /// what was counted. `question` gives that count and the question to ask about it.
    async fn run<T>(
        &self,
        verb: &'static str,
        needs_consent: bool,
        action: impl AsyncFn(Run<'_>) -> operations::Result<T>,
        question: impl FnOnce(T) -> (usize, String),
        out: Output,
    ) -> Result<T> {
        if !needs_consent || self.yes || self.mode.dry_run {
            return self.mode.with_progress(verb, None, action).await;
        }
        let counting = Confirmation::counting();
        let count = async |run: Run<'_>| action(Run { confirmation: &counting, ..run }).await;
        let (total, question) =
            question(DryRun { dry_run: true }.with_progress(verb, None, count).await?);
        confirm(total, &question, out)?;
        let given = counting.given();
        let act = async |run: Run<'_>| action(Run { confirmation: &given, ..run }).await;
        self.mode.with_progress(verb, Some(total), act).await
    }

    pub async fn replay(self, operations: &Operations, out: Output) -> Result<()> {
        let (scope, filter, mode) = (scope(None)?, self.filter.clone().into_filter()?, self.mode);
        warn_of_edited_handlers(operations).await?;
        let replay = async |run: Run<'_>| operations.replay(&scope, &filter, run).await;
        let question = |Replayed { count, .. }| {
            (count, format!("Run {} again that succeeded", counted(count, "message")))
        };
        let done = self.run("replayed", filter.replays_successes(), replay, question, out).await?;
        out.record(&done, || {
            let Replayed { count, superseded, unhandled, filtered, .. } = done;
            let mut lines =
                vec![format!("{}: {count}.", mode.choose("Due again", "Would be due again"))];
            let others = [
                ("Superseded by a newer job", superseded),
                ("Still with no handler", unhandled),
                ("Turned away by a handler's filter", filtered),
            ];
            let others = others.into_iter().filter(|(_, count)| *count > 0);
            lines.extend(others.map(|(what, count)| format!("{what}: {count}.")));
            if done.outbox_left_alone {
                lines.push(
                    "Emitted messages match too, and were left alone: add --outbox for those."
                        .into(),
                );
            }
            lines
        })
    }

    /// It asks first only if no filter is given, since that means all of the handler's history.
    pub async fn backfill(self, operations: &Operations, name: &str, out: Output) -> Result<()> {
        let (scope, filter, mode) = (scope(None)?, self.filter.clone().into_filter()?, self.mode);
        warn_of_edited_handlers(operations).await?;
        let backfill = async |run: Run<'_>| operations.backfill(&scope, name, &filter, run).await;
        let question = |Changed { count }| {
            (count, format!("Give {name} {} from all of its past", counted(count, "message")))
        };
        let done = self.run("backfilled", !filter.is_narrow(), backfill, question, out).await?;
        out.record(&done, || {
            vec![format!(
                "{} {name}: {}.",
                mode.choose("Now waiting for", "Would go to"),
                done.count
            )]
        })
    }

    pub async fn cancel(self, operations: &Operations, out: Output) -> Result<()> {
        let (scope, filter, mode) = (scope(None)?, self.filter.clone().into_filter()?, self.mode);
        let cancel = async |run: Run<'_>| operations.cancel(&scope, &filter, run).await;
        let question =
            |Cancelled { count, .. }| (count, format!("Give up on {}", counted(count, "message")));
        let done = self.run("cancelled", true, cancel, question, out).await?;
        out.record(&done, || {
            vec![format!("{}: {}.", mode.choose("Cancelled", "Would cancel"), done.count)]
        })?;
        require_none_locked(done.locked, "cancelled")
    }

    pub async fn erase(self, operations: &Operations, out: Output) -> Result<()> {
        let (scope, filter, mode) = (scope(None)?, self.filter.clone().into_filter()?, self.mode);
        let erase = async |run: Run<'_>| operations.erase(&scope, &filter, run).await;
        let describe = |Erased { count, endpoints, tokens, sources, files, .. }| {
            let others = [
                (endpoints, "endpoint"),
                (tokens, "token"),
                (sources, "stored source"),
                (files, "refused or set-aside request"),
            ]
            .into_iter();
            let others = others.filter(|(count, _)| *count > 0);
            others.fold(counted(count, "message"), |text, (count, what)| {
                format!("{text} and {}", counted(count, what))
            })
        };
        let question = |planned: Erased| {
            (
                planned.count
                    + planned.endpoints
                    + planned.tokens
                    + planned.sources
                    + planned.files,
                format!("Erase {} for good", describe(planned)),
            )
        };
        let done = self.run("erased", true, erase, question, out).await?;
        if done.unreached > 0 {
            output::note(format!(
                "Out of reach: {} in the state directory. A worker removes one that waits in inbox/; delete any other yourself.",
                counted(done.unreached, "file")
            ));
        }
        done.warning_of_lagging_nodes().inspect(|warning| output::note(warning));
        if done.unfinished {
            output::note(
                "A reader of the ledger still holds a copy. The worker removes it when that ends.",
            );
        }
        if done.needs_compacting {
            output::note(
                "Pieces may remain in the file's unused space: run `switchboard compact` at a quiet time.",
            );
        }
        out.record(&done, || {
            vec![format!("{} {}.", mode.choose("Erased", "Would erase"), describe(done))]
        })?;
        require_none_locked(done.locked, "erased")
    }
}

/// Fails if an action passed over some messages, so that a script does not take it for complete.
fn require_none_locked(locked: usize, verb: &str) -> Result<()> {
    if locked == 0 {
        return Ok(());
    }
    let problem = format!(
        "{} could not be {verb}: an application has locked the row in switchboard_inbox. Run this again when its transaction has ended",
        counted(locked, "message")
    );
    Err(Error::new(operations::ErrorKind::Conflict, problem).into())
}

/// Fails unless the person agrees, or `count` says that there is nothing to agree to.
pub fn confirm(count: usize, question: &str, out: Output) -> Result<()> {
    if count == 0 || input::agrees(&format!("{question}? [y/N]"), out)? {
        return Ok(());
    }
    Err(Error::new(
        operations::ErrorKind::Invalid,
        format!("nothing was changed. {question}? Answer y, or add --yes"),
    )
    .into())
}
