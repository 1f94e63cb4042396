//! Erases payloads from this machine's state directory.
//!
//! A file or a log record goes only if everything in it is to be erased. Otherwise it stays, and is
//! counted as not reached. A message that still waits is first stored in the ledger as erased, so that
//! it never runs, even if its bytes cannot be removed or a worker is reading them.

mod lost;
mod raw;
mod search;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use switchboard_api::inbox::mirror::owner_tag;
use switchboard_api::store::log::LogDir;
use switchboard_api::store::{TOMBSTONE_BYTES, if_exists};
use switchboard_ledger::{
    Acting, Counted, Ledger, NewMessage, Record, RefusedRequest, RefusedSelection, Selection,
};
use tokio::sync::mpsc::Sender;

pub use self::lost::LostSources;
use self::raw::Verdict;
use self::search::{Area, Content, Holder};
use crate::error::{Error, Result};
use crate::feeds::blocking;
use crate::plan::Plan;
use crate::state_dir::StateDir;

/// How many of the files that were not reached are named in the log.
const MAX_NAMED: usize = 20;

/// What the state directory holds that an erasure may concern.
#[derive(Default)]
pub struct StateDirErasure {
    /// `None` if there is nothing to do there.
    dir: Option<StateDir>,
    found: Vec<Holder>,
}

/// What was erased from the state directory, or would be.
#[derive(Debug, Clone, Copy, Default)]
pub struct ErasedFiles {
    /// Files deleted from `rejected/`, `captures/` and `tmp/`.
    pub deleted: usize,
    /// Files and log records that may still hold something that was to be erased.
    pub unreached: usize,
}

impl StateDirErasure {
    /// Reads every place that can hold a payload, and changes nothing.
    pub async fn search(plan: Arc<Plan>, selection: &Selection) -> Self {
        let path = &plan.config().state_dir;
        if !selection.includes_inbound() || !path.try_exists().unwrap_or(true) {
            return Self::default();
        }
        let selection = selection.clone();
        blocking(move || match StateDir::open(&plan.config().state_dir) {
            Ok(dir) => Self { found: search::everywhere(&dir, &plan, &selection), dir: Some(dir) },
            Err(error) => Self { found: vec![Holder::unreadable(".", error)], dir: None },
        })
        .await
    }

    /// How many matching messages wait for a worker to take them in. It reads only those that wait.
    pub async fn count_waiting(plan: Arc<Plan>, selection: &Selection) -> usize {
        let selection = selection.clone();
        blocking(move || {
            let Ok(dir) = StateDir::open(&plan.config().state_dir) else { return 0 };
            search::waiting(&dir, &plan, &selection, &mut |_| {})
                .iter()
                .flat_map(Holder::messages)
                .filter(|(_, matches)| *matches)
                .count()
        })
        .await
    }

    /// Erases the matching messages that no worker has taken in, and says how many. Call it before
    /// [`Ledger::erase`], which finds any that a worker takes meanwhile.
    pub async fn erase_waiting(&self, ledger: &Ledger, acting: Acting<'_>) -> Result<usize> {
        let matching = originals(&self.found).filter(|(_, matches)| *matches);
        let records: Vec<Record> = matching.map(|(record, _)| record.clone()).collect();
        Ok(ledger.erase_unstored(&records, acting).await?)
    }

    /// Removes what matched, and every copy of a message that the ledger has erased. Call it after
    /// [`Ledger::erase`].
    pub async fn remove_copies(self, ledger: &Ledger, dry_run: bool) -> Result<ErasedFiles> {
        let records = self.found.iter().flat_map(Holder::messages).map(|(record, _)| record);
        let is_erased = ledger.erased_among(&Vec::from_iter(records)).await?;
        let goes = move |(record, matches): &(Record, bool)| *matches || is_erased(record);
        Ok(blocking(move || {
            let mut done = ErasedFiles::default();
            for Holder { path, place, content } in &self.found {
                let outcome = match content {
                    Content::Messages(messages) if !messages.iter().any(&goes) => continue,
                    Content::Messages(messages) if !messages.iter().all(&goes) => {
                        Err("it holds other messages too".to_owned())
                    }
                    Content::Raw(Verdict::Perhaps) => {
                        Err("it is damaged, and may hold other messages".to_owned())
                    }
                    Content::Unreadable(error) => Err(error.clone()),
                    _ if *place == Area::Claimed => Err("a consumer has claimed it".to_owned()),
                    _ => match self.dir.as_ref().filter(|_| !dry_run) {
                        Some(dir) => remove(dir, path, place).map_err(|error| error.to_string()),
                        None => Ok(()),
                    },
                };
                match outcome {
                    Ok(()) => done.deleted += usize::from(place.is_counted()),
                    Err(reason) => {
                        done.unreached += 1;
                        if done.unreached <= MAX_NAMED && !dry_run {
                            tracing::warn!(path, reason, "not erased from the state directory");
                        }
                    }
                }
            }
            done
        })
        .await)
    }
}

/// Sends each matching message that waits in the state directory, with its body. It fails if a file
/// that may hold one cannot be read.
pub async fn send_waiting(
    plan: Arc<Plan>,
    selection: Selection,
    messages: Sender<(Record, String)>,
) -> Result<()> {
    let path = &plan.config().state_dir;
    if !selection.includes_inbound()
        || selection.needs_stored_message()
        || !path.try_exists().unwrap_or(true)
    {
        return Ok(());
    }
    blocking(move || {
        let dir = StateDir::open(&plan.config().state_dir)?;
        let mut send =
            |one: &NewMessage| drop(messages.blocking_send((one.record.clone(), one.body.clone())));
        for Holder { path, content, .. } in search::waiting(&dir, &plan, &selection, &mut send) {
            if let Content::Unreadable(why) = content {
                let what = format!("cannot read {path} in the state directory");
                return Err(Error::File(what, io::Error::other(why)));
            }
        }
        Ok(())
    })
    .await
}

/// Deletes the refused requests in the ledger that a selection may mean, and says how many.
pub async fn erase_refused(ledger: &Ledger, selection: &Selection, dry_run: bool) -> Result<usize> {
    const PAGE: usize = 50;

    // A tenant's requests carry its tag, even if a restore has lost their source or given its name away.
    let tenant = selection.tenant.as_deref().filter(|tenant| !tenant.is_empty());
    let owner = tenant.map(|tenant| owner_tag(Some(tenant)));
    let (mut after, mut matching) = (None, Vec::new());
    while selection.may_mean_refused_requests() {
        let next = RefusedSelection {
            source: selection.source.as_deref(),
            owner: owner.as_deref(),
            after: after.as_deref(),
            with_requests: true,
            ..Default::default()
        };
        let page = ledger.refused_requests(&next, PAGE).await?;
        let Some(last) = page.last() else { break };
        after = Some(last.receipt.clone());
        let matches = |one: &RefusedRequest| {
            selection.includes_owned(&one.source, one.owner.as_deref())
                && raw::is_meant_request(selection, one.request.as_bytes(), one.received_at)
                && selection.confirmation.admits_named(Counted::Unstored, &one.receipt)
        };
        matching.extend(page.into_iter().filter(matches).map(|one| one.receipt));
    }
    match dry_run || matching.is_empty() {
        true => Ok(matching.len()),
        false => Ok(ledger.discard_refused(&matching, "erase", "refused").await?),
    }
}

fn remove(dir: &StateDir, path: &str, place: &Area) -> io::Result<()> {
    let removed = match place {
        Area::Log(bytes) => dir.blank(path, bytes.clone()),
        // A redelivery must still be a duplicate.
        Area::Marker => dir.write(path, &" ".repeat(TOMBSTONE_BYTES)),
        _ => dir.remove(path),
    };
    if_exists(removed).map(drop)
}

/// The waiting messages, without their redeliveries. A worker stores only the first copy of an event,
/// so a later copy that matches is just removed, and must not stop the first from running.
fn originals(found: &[Holder]) -> impl Iterator<Item = &(Record, bool)> {
    let (mut originals, mut positions) = (Vec::new(), HashMap::new());
    for holder in found.iter().filter(|found| found.place.is_waiting()) {
        for message in holder.messages() {
            let position = *positions.entry(message.0.inbound_id()).or_insert_with(|| {
                originals.push((&holder.path, message));
                originals.len() - 1
            });
            let (path, (first, _)) = originals[position];
            // Within one file the order is the true one, even if the clock was set back.
            if *path != holder.path && message.0.received_at < first.received_at {
                originals[position] = (&holder.path, message);
            }
        }
    }
    originals.into_iter().map(|(_, message)| message)
}
