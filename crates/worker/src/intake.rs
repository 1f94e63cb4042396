//! Takes documents from the state directory into the ledger, trusting nothing in them.
//!
//! A file is deleted only after the ledger has committed it. The ledger drops a second copy, so
//! any step can be repeated after a crash.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use notify::{EventKindMask, RecursiveMode, Watcher};
use switchboard_api::inbox::{Envelope, max_document_bytes};
use switchboard_api::previews::{Job, Policy};
use switchboard_api::store::{CLAIMED, INBOX, Key, QUEUE, if_exists};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use crate::ledger::{BATCH_BYTES, BATCH_MESSAGES, NewMessage};
use crate::worker::Context;
use crate::{Result, StateDir};

/// The scan behind the file events, which can be missed.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// Under load, waiting a moment makes batches larger and commits fewer.
const LINGER: Duration = Duration::from_millis(20);
const MAX_JOB_BYTES: usize = 64 << 10;
const MAX_REPORTED: usize = 10_000;

pub(crate) struct Intake {
    context: Arc<Context>,
    dir: StateDir,
    policy: Policy,
    max_message_bytes: usize,
    /// So that a problem which lasts is logged once, not at each scan.
    reported: Mutex<HashSet<String>>,
}

/// A file that has been read, and the marker to empty when it goes.
type Taken = (String, Option<Key>);

impl Intake {
    pub(crate) fn new(context: Arc<Context>, dir: StateDir) -> Result<Arc<Self>> {
        let settings = &context.config.settings;
        Ok(Arc::new(Self {
            policy: Policy::from_settings(settings)?,
            max_message_bytes: max_document_bytes(settings.max_body_bytes()?),
            reported: Mutex::default(),
            context,
            dir,
        }))
    }

    /// Never returns.
    pub(crate) async fn watch(self: Arc<Self>) {
        let changed = Arc::new(Notify::new());
        let wake = changed.clone();
        let arrivals = notify::Config::default()
            .with_event_kinds(EventKindMask::CREATE | EventKindMask::MODIFY_NAME);
        let mut watcher = notify::RecommendedWatcher::new(move |_| wake.notify_one(), arrivals)
            .inspect_err(|error| tracing::warn!(%error, "no file events, so scanning each second"))
            .ok();
        let mut scan = tokio::time::interval(SCAN_INTERVAL);
        scan.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = changed.notified() => {}
                // Again each time, since a directory may be new or replaced.
                _ = scan.tick() => for name in self.directories() {
                    let _ = watcher.as_mut().map(|w| w.watch(&self.dir.path().join(name), RecursiveMode::NonRecursive));
                },
            }
            match self.take_all().await {
                Ok(0 | 1) => {}
                Ok(_) => tokio::time::sleep(LINGER).await,
                Err(error) => {
                    tracing::error!(%error, "cannot take files in; they stay where they are");
                    tokio::time::sleep(SCAN_INTERVAL).await;
                }
            }
        }
    }

    /// Takes what is there now, oldest first, and says how many files that was.
    pub(crate) async fn take_all(self: &Arc<Self>) -> Result<usize> {
        let mut count = 0;
        let mut paths = self.blocking(Self::waiting).await;
        // Files are deleted while the next batch is read and committed.
        let mut committed = Vec::new();
        while !paths.is_empty() || !committed.is_empty() {
            let release = self.blocking(move |intake| intake.release(committed));
            let take = async {
                let (taken, messages, rest) =
                    self.blocking(move |intake| intake.read_batch(paths)).await;
                self.context.accept(messages).await.map(|_| (taken, rest))
            };
            (committed, paths) = tokio::join!(release, take).1?;
            count += committed.len();
        }
        Ok(count)
    }

    fn directories(&self) -> &'static [&'static str] {
        if self.context.config.handles_previews() { &[CLAIMED, QUEUE, INBOX] } else { &[INBOX] }
    }

    /// Every waiting path, with the first to take at the end.
    fn waiting(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for directory in self.directories() {
            match self.dir.list(directory, ".json") {
                Ok(names) => paths.extend(names.iter().map(|name| format!("{directory}/{name}"))),
                Err(error) => self.refuse(directory, &error),
            }
        }
        paths.reverse();
        paths
    }

    fn read_batch(&self, mut paths: Vec<String>) -> (Vec<Taken>, Vec<NewMessage>, Vec<String>) {
        let (mut taken, mut messages, mut bytes) = (Vec::new(), Vec::new(), 0);
        while messages.len() < BATCH_MESSAGES
            && bytes < BATCH_BYTES
            && let Some(mut path) = paths.pop()
        {
            let read = if path.starts_with(INBOX) {
                self.read_message(&path)
            } else {
                self.read_job(&mut path)
            };
            // A file that has gone was taken by another worker.
            match if_exists(read) {
                Ok(Some((message, marker))) => {
                    bytes += message.body.len();
                    messages.push(message);
                    taken.push((path, marker));
                }
                Ok(None) => {}
                Err(error) => self.refuse(&path, &error),
            }
        }
        (taken, messages, paths)
    }

    fn read_message(&self, path: &str) -> io::Result<(NewMessage, Option<Key>)> {
        let text = self.read_text(path, self.max_message_bytes)?;
        let (envelope, payload) = Envelope::parse(&text).map_err(invalid)?;
        Ok((
            NewMessage::from_inbox(&envelope, &payload, &self.context.config),
            Some(envelope.key()),
        ))
    }

    /// Claims the job first, since another kind of consumer may be watching `queue/`.
    fn read_job(&self, path: &mut String) -> io::Result<(NewMessage, Option<Key>)> {
        if !path.starts_with(&format!("{CLAIMED}/")) {
            let claimed = path.replacen(QUEUE, CLAIMED, 1);
            self.dir.create_dir(CLAIMED).map_err(io::Error::other)?;
            // By rename: a power cut could keep the unlink of a link-and-unlink and lose the link.
            self.dir.rename(path, &claimed)?;
            // Renaming onto another link to the same file does nothing, which leaves this name.
            if_exists(self.dir.remove(path))?;
            *path = claimed;
        }
        let job =
            Job::parse(&self.read_text(path, MAX_JOB_BYTES)?, &self.policy).map_err(invalid)?;
        self.policy
            .admit(&job)
            .map_err(|refusal| invalid(format!("in the worker's environment, {refusal}")))?;
        Ok((NewMessage::from_job(&job, &self.context.config), None))
    }

    fn read_text(&self, path: &str, limit: usize) -> io::Result<String> {
        String::from_utf8(self.dir.read_whole(path, limit)?)
            .map_err(|error| invalid(error.to_string()))
    }

    fn release(&self, committed: Vec<Taken>) {
        for (path, marker) in committed {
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
        match self.dir.set_aside(path) {
            Ok(moved_to) => tracing::error!(
                path,
                moved_to,
                reason = format!("{:.500}", error.to_string()),
                "set aside"
            ),
            Err(stuck) => {
                self.report(format!("{path} is refused ({error}) and cannot be set aside: {stuck}"))
            }
        }
    }

    fn report(&self, problem: String) {
        let Ok(mut reported) = self.reported.lock() else { return };
        if reported.len() == MAX_REPORTED {
            reported.clear();
        }
        if !reported.contains(&problem) {
            tracing::error!("{problem}");
            reported.insert(problem);
        }
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let intake = self.clone();
        match spawn_blocking(move || work(&intake)).await {
            Ok(done) => done,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}

fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
