//! Merges the receiver's files and its log into batches, in order of arrival, and clears them away.
//!
//! Everything here blocks.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use switchboard_api::store::{Key, if_exists};
use switchboard_ledger::{BATCH_BYTES, BATCH_MESSAGES, NewMessage};

use super::documents::{self, CutOff, Document, Waiting};
use super::log::{Entry, Log, Place, Progress, Reader, Stay};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::state_dir::StateDir;

const MAX_REPORTED: usize = 10_000;

/// The state directory, for as long as its path leads to it.
pub(super) struct Directory {
    pub(super) dir: StateDir,
    log: Log,
    /// Tells `status` that a worker is here.
    _presence: File,
    /// So that a problem which lasts is logged once, not at each scan.
    reported: Mutex<HashSet<String>>,
}

/// What one pass has still to read.
pub(super) struct Unread {
    /// With the first to take at the end.
    files: Vec<Waiting>,
    has_later_files: bool,
    records: Reader,
    pub(super) cut_off: CutOff,
}

impl Unread {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.records.is_finished()
    }

    /// Whether something was left for the next pass.
    pub(super) fn has_more(&self) -> bool {
        self.has_later_files || self.records.has_more
    }
}

/// Messages in order of arrival, and where they came from.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) messages: Vec<NewMessage>,
    pub(super) read: Read,
}

/// What to clear away once a batch has been committed.
#[derive(Default)]
pub(super) struct Read {
    pub(super) documents: Vec<Taken>,
    progress: Vec<Progress>,
}

impl Read {
    pub(super) fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.progress.is_empty()
    }

    /// Notes that the database will not take the message at this position in the batch.
    pub(super) fn refuse(&mut self, position: usize, why: String) {
        let document = self.documents.partition_point(|document| document.end <= position);
        self.documents[document].refusal = Some(why);
    }
}

pub(super) struct Taken {
    origin: Origin,
    /// The position in the batch after its last message.
    end: usize,
    refusal: Option<String>,
}

enum Origin {
    File { path: String, marker: Option<Key> },
    Record(Place),
}

impl Directory {
    pub(super) fn open(path: &Path) -> Result<Arc<Self>> {
        let dir = StateDir::open(path)?;
        let presence = dir
            .announce_worker()
            .map_err(|error| Error::File("cannot lock the state directory".into(), error))?;
        let (log, reported) = Default::default();
        Ok(Arc::new(Self { dir, log, _presence: presence, reported }))
    }

    pub(super) fn start_log(&self) {
        // The first pass meets the same failures, and reports them.
        self.log.tend(&self.dir, Stay::Lasting, &mut Vec::new());
    }

    /// Begins a pass.
    pub(super) fn list(&self, plan: &Plan, stay: Stay) -> Unread {
        let (cut_off, mut failures) = (CutOff::now(), Vec::new());
        let segments = self.log.tend(&self.dir, stay, &mut failures);
        failures.iter().for_each(|(path, error)| self.refuse(path, error));
        let listing = documents::list(&self.dir, plan, cut_off);
        listing.failures.iter().for_each(|(directory, error)| self.refuse(directory, error));
        Unread {
            files: listing.files,
            has_later_files: listing.has_more,
            records: Reader::new(segments, cut_off),
            cut_off,
        }
    }

    /// Takes the next file or the next record, whichever arrived first, until the batch is full.
    ///
    /// Records are in the order of their appends, so none behind the next one was acknowledged before
    /// that one arrived. Documents of one millisecond stay together, since only their receipts tell
    /// their order, unless there are more than any receiver could have made.
    pub(super) fn read_batch(&self, plan: &Plan, unread: &mut Unread) -> Batch {
        let (mut read, mut messages, mut bytes) = (Vec::new(), 0, 0);
        let mut latest = None;
        loop {
            let file = unread.files.last().map(Waiting::millisecond);
            let record = unread.records.peek(&self.log, &self.dir, plan).map(Entry::millisecond);
            let Some(arrived) = file.into_iter().chain(record).min() else { break };
            let stretch = if arrived <= latest { 4 } else { 1 };
            if messages >= stretch * BATCH_MESSAGES || bytes >= stretch * BATCH_BYTES {
                break;
            }
            latest = latest.max(arrived);
            let next = match unread.files.pop_if(|_| file == Some(arrived)) {
                Some(file) => self.read_file(plan, file),
                None => unread.records.take().and_then(|entry| self.read_record(entry)),
            };
            let Some((origin, document)) = next else { continue };
            messages += document.messages.len().max(1);
            bytes += document.messages.iter().map(|message| message.body.len()).sum::<usize>();
            read.push((arrived, origin, document));
        }
        unread.records.failures.drain(..).for_each(|(path, error)| self.refuse(&path, &error));

        read.sort_by_key(|(arrived, _, document)| (*arrived, document.receipt));
        let mut batch = Batch::default();
        for (_, origin, document) in read {
            batch.messages.extend(document.messages);
            batch.read.documents.push(Taken { origin, end: batch.messages.len(), refusal: None });
        }
        batch.read.progress = unread.records.progress();
        batch
    }

    fn read_file(&self, plan: &Plan, mut file: Waiting) -> Option<(Origin, Document)> {
        // A file that has gone was taken by another worker.
        let read = if_exists(documents::read(&self.dir, plan, &mut file));
        let mut document = read.inspect_err(|error| self.refuse(&file.path(), error)).ok()??;
        Some((Origin::File { path: file.path(), marker: document.marker.take() }, document))
    }

    fn read_record(&self, Entry { place, content }: Entry) -> Option<(Origin, Document)> {
        let document = content.inspect_err(|error| self.refuse_record(&place, error)).ok()?;
        Some((Origin::Record(place), document))
    }

    pub(super) fn release(&self, read: Read) {
        for Taken { origin, refusal, .. } in read.documents {
            match (origin, refusal.map(documents::invalid)) {
                (Origin::File { path, .. }, Some(why)) => self.refuse(&path, &why),
                (Origin::File { path, marker }, None) => self.delete(&path, marker),
                (Origin::Record(place), Some(why)) => self.refuse_record(&place, &why),
                (Origin::Record(_), None) => {}
            }
        }
        for progress in read.progress {
            if let Err(error) = self.log.release(&self.dir, &progress) {
                self.report(format!("cannot clear records that are in the ledger: {error}"));
            }
        }
    }

    /// From here on it is the ledger that knows a redelivery.
    fn delete(&self, path: &str, marker: Option<Key>) {
        for marker in marker.iter().flat_map(Key::markers) {
            if let Err(error) = if_exists(self.dir.remove(&marker)) {
                self.report(format!("a marker keeps its payload until it is pruned: {error}"));
            }
        }
        if let Err(error) = if_exists(self.dir.remove(path)) {
            self.report(format!("cannot delete {path}, which is in the ledger: {error}"));
        }
    }

    /// Sets aside what is wrong in itself. What merely cannot be read now stays for the next scan.
    fn refuse(&self, path: &str, error: &io::Error) {
        if !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::FileTooLarge) {
            return self.report(format!("cannot take {path}: {error}"));
        }
        self.report_refusal(path, error, self.dir.set_aside(path));
    }

    fn refuse_record(&self, place: &Place, error: &io::Error) {
        let path = &place.segment.path;
        // A segment that has gone was finished by another worker.
        let copied = if_exists(self.dir.set_record_aside(path, place.bytes.clone()));
        let Some(copied) = copied.inspect_err(|_| place.keep()).transpose() else { return };
        self.report_refusal(&format!("{path} at byte {}", place.bytes.start), error, copied);
    }

    fn report_refusal(&self, path: &str, error: &io::Error, moved_to: io::Result<String>) {
        let reason = format!("{:.500}", error.to_string());
        match moved_to {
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
