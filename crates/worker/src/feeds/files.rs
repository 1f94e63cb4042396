//! Takes the receiver's files into the ledger.
//!
//! A file is deleted only after the ledger has committed it. The ledger drops a second copy, so
//! any step can be repeated after a crash.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{EventKindMask, RecursiveMode, Watcher};
use parking_lot::Mutex;
use switchboard_api::store::{Key, if_exists};
use switchboard_ledger::{BATCH_BYTES, BATCH_MESSAGES, NewMessage};
use tokio::sync::Notify;

use super::documents::{self, Waiting};
use super::pipeline::{Step, Storing};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::state_dir::StateDir;

/// The scan behind the file events, which can be missed.
const SCAN_INTERVAL: Duration = Duration::from_millis(500);
/// Under load, waiting a moment makes batches larger and commits fewer.
const LINGER: Duration = Duration::from_millis(20);
const MAX_REPORTED: usize = 10_000;

pub(crate) struct Files {
    context: Arc<Context>,
    directory: Arc<Directory>,
}

/// The state directory, for as long as its path leads to it. Its methods block.
struct Directory {
    dir: StateDir,
    /// Tells `status` that a worker is here.
    _presence: File,
    /// So that a problem which lasts is logged once, not at each scan.
    reported: Mutex<HashSet<String>>,
}

/// Files that have been read, and their messages in order of arrival.
#[derive(Default)]
struct Batch {
    files: Vec<Taken>,
    messages: Vec<NewMessage>,
}

struct Taken {
    path: String,
    marker: Option<Key>,
    /// The position in the batch after its last message.
    end: usize,
    /// Why the database will not take it.
    refusal: Option<String>,
}

/// What one pass over the directory did.
struct Pass {
    files: usize,
    has_more: bool,
}

impl Files {
    pub(crate) fn open(context: Arc<Context>) -> Result<Self> {
        let directory = Directory::open(&context.plan().config().state_dir)?;
        Ok(Self { context, directory })
    }

    /// Takes files as they come, and never returns.
    pub(crate) async fn watch(mut self) {
        let changed = Arc::new(Notify::new());
        let wake = changed.clone();
        let arrivals = notify::Config::default()
            .with_event_kinds(EventKindMask::CREATE | EventKindMask::MODIFY_NAME);
        let mut watcher = notify::RecommendedWatcher::new(move |_| wake.notify_one(), arrivals)
            .inspect_err(
                |error| tracing::warn!(%error, "no file events, so scanning twice a second"),
            )
            .ok();
        let mut scan = tokio::time::interval(SCAN_INTERVAL);
        scan.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = changed.notified() => {}
                // Again each time, since a directory may be new or replaced.
                _ = scan.tick() => for name in documents::directories(&self.context.plan()) {
                    let path = self.directory.dir.path().join(name);
                    let _ = watcher.as_mut().map(|watcher| watcher.watch(&path, RecursiveMode::NonRecursive));
                },
            }
            match self.take_waiting().await {
                Ok(Pass { files, has_more }) => {
                    if has_more {
                        changed.notify_one();
                    }
                    if files > 1 {
                        tokio::time::sleep(LINGER).await;
                    }
                }
                Err(error) => {
                    tracing::error!(%error, "cannot take files in; they stay where they are");
                    tokio::time::sleep(SCAN_INTERVAL).await;
                }
            }
        }
    }

    /// Takes all that had been acknowledged when it was called.
    pub(crate) async fn take_all(&mut self) -> Result<()> {
        if self.take_waiting().await?.has_more {
            tokio::time::sleep(Duration::from_millis(1)).await;
            self.take_waiting().await?;
        }
        Ok(())
    }

    async fn take_waiting(&mut self) -> Result<Pass> {
        if !self.directory.dir.is_in_place() {
            self.directory = Directory::open(self.directory.dir.path())?;
            tracing::warn!("the state directory has been replaced, and the new one is in use");
        }
        let plan = self.context.plan();
        let (mut waiting, has_more) = self.blocking(move |directory| directory.list(&plan)).await;
        let (mut committed, mut files) = (Vec::new(), 0);
        while !waiting.is_empty() || !committed.is_empty() {
            // Files are deleted while the next batch is read and committed.
            let release = self.blocking(move |directory| directory.release(committed));
            let ((), taken) = tokio::join!(release, self.take_batch(waiting));
            (committed, waiting) = taken?;
            files += committed.len();
            if !self.directory.dir.is_in_place() {
                waiting.clear();
            }
        }
        Ok(Pass { files, has_more })
    }

    /// Returns the files that are done with, and those that still wait.
    async fn take_batch(&self, mut waiting: Vec<Waiting>) -> Result<(Vec<Taken>, Vec<Waiting>)> {
        let plan = self.context.plan();
        let read =
            move |directory: &Directory| (directory.read_batch(&plan, &mut waiting), waiting);
        let (Batch { mut files, messages }, waiting) = self.blocking(read).await;
        let mut storing = Storing::new(&messages);
        while let Some(step) = storing.next(&self.context.ledger, self.context.now()).await? {
            match step {
                Step::Committed(accepted) => self.context.announce(accepted).await,
                Step::Refused { position, why } => {
                    let file = files.partition_point(|file| file.end <= position);
                    files[file].refusal = Some(why);
                }
            }
        }
        Ok((files, waiting))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Directory) -> T + Send + 'static,
    ) -> T {
        let directory = self.directory.clone();
        match tokio::task::spawn_blocking(move || work(&directory)).await {
            Ok(done) => done,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}

impl Directory {
    fn open(path: &Path) -> Result<Arc<Self>> {
        let dir = StateDir::open(path)?;
        let presence = dir
            .announce_worker()
            .map_err(|error| Error::File("cannot lock the state directory".into(), error))?;
        Ok(Arc::new(Self { dir, _presence: presence, reported: Mutex::default() }))
    }

    fn list(&self, plan: &Plan) -> (Vec<Waiting>, bool) {
        let listing = documents::list(&self.dir, plan);
        listing.failures.iter().for_each(|(directory, error)| self.refuse(directory, error));
        (listing.files, listing.has_more)
    }

    /// Takes a batch from the end of `waiting`. Files of one millisecond stay together, since only
    /// their contents tell their order, unless there are more than any receiver could have made.
    fn read_batch(&self, plan: &Plan, waiting: &mut Vec<Waiting>) -> Batch {
        let (mut read, mut messages, mut bytes) = (BTreeMap::new(), 0, 0);
        let mut last_millisecond = None;
        while let Some(next) = waiting.last() {
            let stretch = if next.millisecond() == last_millisecond { 4 } else { 1 };
            let is_full = messages >= stretch * BATCH_MESSAGES || bytes >= stretch * BATCH_BYTES;
            let Some(mut file) = waiting.pop_if(|_| !is_full) else { break };
            last_millisecond = file.millisecond();
            // A file that has gone was taken by another worker.
            match if_exists(documents::read(&self.dir, plan, &mut file)) {
                Ok(Some(document)) => {
                    messages += document.messages.len().max(1);
                    bytes +=
                        document.messages.iter().map(|message| message.body.len()).sum::<usize>();
                    read.insert((last_millisecond, document.receipt, file.path()), document);
                }
                Ok(None) => {}
                Err(error) => self.refuse(&file.path(), &error),
            }
        }
        let mut batch = Batch::default();
        for ((_, _, path), document) in read {
            batch.messages.extend(document.messages);
            batch.files.push(Taken {
                path,
                marker: document.marker,
                end: batch.messages.len(),
                refusal: None,
            });
        }
        batch
    }

    fn release(&self, files: Vec<Taken>) {
        for Taken { path, marker, refusal, .. } in files {
            if let Some(why) = refusal {
                self.refuse(&path, &documents::invalid(why));
                continue;
            }
            if let Some(Err(error)) = marker.map(|key| self.dir.tombstone(&key)) {
                self.report(format!("a marker keeps its payload until it is pruned: {error}"));
            }
            if let Err(error) = if_exists(self.dir.remove(&path)) {
                self.report(format!("cannot delete {path}, which is in the ledger: {error}"));
            }
        }
    }

    /// Sets aside what is wrong in itself. What merely cannot be read now stays for the next scan.
    fn refuse(&self, path: &str, error: &io::Error) {
        if !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::FileTooLarge) {
            return self.report(format!("cannot take {path}: {error}"));
        }
        let reason = format!("{:.500}", error.to_string());
        match self.dir.set_aside(path) {
            Ok(moved_to) => tracing::error!(path, moved_to, reason, "set aside"),
            Err(stuck) => self
                .report(format!("{path} is refused ({reason}) and cannot be set aside: {stuck}")),
        }
    }

    fn report(&self, problem: String) {
        let mut reported = self.reported.lock();
        if reported.len() == MAX_REPORTED {
            reported.clear();
        }
        if !reported.contains(&problem) {
            tracing::error!("{problem}");
            reported.insert(problem);
        }
    }
}
