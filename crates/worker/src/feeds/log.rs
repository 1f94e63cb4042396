//! Reads the inbox log in the order in which it was written, and lets go of what the ledger has.
//!
//! How far a segment has been read is never stored: after a power cut it can be shorter, and then
//! grow. A new worker reads from the start, and finds zeros where records have been taken.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use switchboard_api::store::if_exists;
use switchboard_api::store::log::LOG;
use switchboard_api::store::record::Piece;

use super::documents::{self, CutOff, Document, invalid};
use crate::plan::Plan;
use crate::state_dir::{EntryKind, LogEntry, Pieces, StateDir};

/// A segment is sealed this long after it was first seen to hold something.
const SEGMENT_LIFE: Duration = Duration::from_secs(5);

/// What a worker remembers of the log from one pass to the next.
#[derive(Default)]
pub(super) struct Log {
    /// For each segment, the offset before which nothing is left to take.
    taken: Mutex<HashMap<String, u64>>,
    /// When to seal the current segment; `None` while it is empty.
    seal_at: Mutex<Option<Instant>>,
}

/// How long the worker will be here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stay {
    /// It starts a log if there is none.
    Lasting,
    /// It leaves the receiver writing what it wrote before, be that records or files.
    OnePass,
}

/// A segment, as one pass sees it.
pub(super) struct Segment {
    pub(super) path: String,
    is_sealed: bool,
    /// The first record that could be neither stored nor set aside, and so has to stay.
    kept_from: Mutex<Option<u64>>,
}

/// Where a record is.
pub(super) struct Place {
    pub(super) segment: Arc<Segment>,
    pub(super) bytes: Range<u64>,
}

/// A record, or bytes that should have been one.
pub(super) struct Entry {
    pub(super) place: Place,
    pub(super) content: io::Result<Document>,
}

/// How far a segment has been read.
pub(super) struct Progress {
    segment: Arc<Segment>,
    offset: u64,
    is_at_end: bool,
}

/// What could not be done, and to which path.
pub(super) type Failures = Vec<(String, io::Error)>;

impl Log {
    /// Seals and starts segments as they fall due, and returns those that there are, oldest first.
    pub(super) fn tend(&self, dir: &StateDir, stay: Stay, failures: &mut Failures) -> Vec<Segment> {
        let segments = self.try_tend(dir, stay, failures);
        segments.map_err(|error| failures.push((LOG.into(), error))).unwrap_or_default()
    }

    fn try_tend(
        &self,
        dir: &StateDir,
        stay: Stay,
        failures: &mut Failures,
    ) -> io::Result<Vec<Segment>> {
        let mut lock = dir.lock_log()?;
        if lock.is_none() && stay == Stay::Lasting {
            dir.create_log()?;
            lock = dir.lock_log()?;
        }
        let mut entries = dir.log_entries()?;
        if let Some(lock) = &lock {
            let has_orphan = entries.iter().any(|entry| entry.kind == EntryKind::Orphan);
            if has_orphan || self.is_due(&entries, stay) {
                let adopted = if has_orphan { dir.adopt_orphan(lock) } else { Ok(()) };
                // On a full disk this fails, and what is there must still be read.
                if let Err(error) = adopted.and_then(|()| dir.start_segment(lock)) {
                    failures.push((LOG.into(), io::Error::other(error)));
                }
                *self.seal_at.lock() = None;
                entries = dir.log_entries()?;
            }
        }
        self.taken.lock().retain(|path, _| entries.iter().any(|entry| entry.path == *path));
        let mut segments = Vec::new();
        for LogEntry { path, kind, .. } in entries {
            match kind {
                EntryKind::Current | EntryKind::Sealed => {
                    let is_sealed = kind == EntryKind::Sealed && lock.is_some();
                    segments.push(Segment { path, is_sealed, kept_from: Mutex::default() });
                }
                EntryKind::Foreign => failures.push((path, invalid("it is no segment".into()))),
                EntryKind::Orphan => {}
            }
        }
        Ok(segments)
    }

    /// Whether to start a segment. An empty one stays, so that an idle worker writes nothing.
    fn is_due(&self, entries: &[LogEntry], stay: Stay) -> bool {
        let mut seal_at = self.seal_at.lock();
        match entries.iter().find(|entry| entry.kind == EntryKind::Current) {
            None => stay == Stay::Lasting,
            Some(LogEntry { size: 0, .. }) => {
                *seal_at = None;
                false
            }
            Some(_) => {
                let now = Instant::now();
                stay == Stay::OnePass || *seal_at.get_or_insert(now + SEGMENT_LIFE) <= now
            }
        }
    }

    /// Lets go of what has been read, all of which is in the ledger, set aside or [kept](Place::keep).
    pub(super) fn release(&self, dir: &StateDir, progress: &Progress) -> io::Result<()> {
        let Segment { path, is_sealed, kept_from } = &*progress.segment;
        let kept_from = *kept_from.lock();
        let offset = kept_from.unwrap_or(progress.offset);
        let before = self.taken.lock().insert(path.clone(), offset);
        if *is_sealed && progress.is_at_end && kept_from.is_none() {
            return if_exists(dir.remove(path)).map(drop);
        }
        if offset == before.unwrap_or_default() || offset == 0 {
            return Ok(());
        }
        match dir.blank_segment(path, offset) {
            // Then the records stay until their segment is deleted.
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
            blanked => if_exists(blanked).map(drop),
        }
    }
}

impl Place {
    /// Leaves the record where it is, for the next pass.
    pub(super) fn keep(&self) {
        let mut kept_from = self.segment.kept_from.lock();
        *kept_from = Some(kept_from.unwrap_or(u64::MAX).min(self.bytes.start));
    }
}

/// One pass over the log.
pub(super) struct Reader {
    segments: VecDeque<Arc<Segment>>,
    /// Of the first of those segments.
    pieces: Option<Pieces>,
    /// Read, and not yet taken.
    next: Option<Entry>,
    cut_off: CutOff,
    /// Of the segments that have been left since [`Reader::progress`] was last called.
    left: Vec<Progress>,
    /// Whether it stopped at a record that arrived after the pass began.
    pub(super) has_more: bool,
    pub(super) failures: Failures,
}

impl Reader {
    pub(super) fn new(segments: Vec<Segment>, cut_off: CutOff) -> Self {
        Self {
            segments: segments.into_iter().map(Arc::new).collect(),
            pieces: None,
            next: None,
            cut_off,
            left: Vec::new(),
            has_more: false,
            failures: Vec::new(),
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.segments.is_empty()
    }

    /// The entry that [`Reader::take`] will give.
    pub(super) fn peek(&mut self, log: &Log, dir: &StateDir, plan: &Plan) -> Option<&Entry> {
        while self.next.is_none()
            && let Some(segment) = self.segments.front().cloned()
        {
            // A segment that has gone was finished by another worker.
            match if_exists(self.read(log, dir, plan, &segment)) {
                Ok(Some(Some(entry))) if self.is_too_new(&entry) => {
                    // Whatever lies behind it was not yet acknowledged when the pass began.
                    self.leave(entry.place.bytes.start, false);
                    self.segments.clear();
                    self.has_more = true;
                }
                Ok(Some(Some(entry))) => self.next = Some(entry),
                Ok(Some(None)) => self.leave(self.pieces.as_ref().map_or(0, Pieces::offset), true),
                unread => {
                    self.failures.extend(unread.err().map(|error| (segment.path.clone(), error)));
                    self.segments.pop_front();
                    self.pieces = None;
                }
            }
        }
        self.next.as_ref()
    }

    pub(super) fn take(&mut self) -> Option<Entry> {
        self.next.take()
    }

    /// How far the entries that have been taken reach.
    pub(super) fn progress(&mut self) -> Vec<Progress> {
        let waiting = self.next.as_ref().map(|Entry { place, .. }| Progress {
            segment: place.segment.clone(),
            offset: place.bytes.start,
            is_at_end: false,
        });
        self.left.drain(..).chain(waiting).collect()
    }

    fn is_too_new(&self, entry: &Entry) -> bool {
        entry.millisecond().is_some_and(|arrived| self.cut_off.excludes(arrived))
    }

    fn leave(&mut self, offset: u64, is_at_end: bool) {
        let segment = self.segments.pop_front();
        self.left.extend(segment.map(|segment| Progress { segment, offset, is_at_end }));
        self.pieces = None;
    }

    fn read(
        &mut self,
        log: &Log,
        dir: &StateDir,
        plan: &Plan,
        segment: &Arc<Segment>,
    ) -> io::Result<Option<Entry>> {
        let path = &segment.path;
        let pieces = match &mut self.pieces {
            Some(pieces) => pieces,
            closed => {
                let pieces = closed.insert(dir.read_segment(path, segment.is_sealed)?);
                pieces.seek(log.taken.lock().get(path).copied().unwrap_or_default());
                pieces
            }
        };
        loop {
            let offset = pieces.offset();
            let content = |piece: Piece<'_>| match piece {
                Piece::Document(bytes) => Some(documents::read_message(plan, bytes)),
                Piece::Foreign(_) => Some(Err(invalid("it is no record, or is damaged".into()))),
                Piece::Blank => None,
                Piece::Torn => {
                    tracing::warn!(path, offset, "skipped a record that was never finished");
                    None
                }
            };
            let Some(content) = pieces.next(content)? else { return Ok(None) };
            if let Some(content) = content {
                let place = Place { segment: segment.clone(), bytes: offset..pieces.offset() };
                return Ok(Some(Entry { place, content }));
            }
        }
    }
}

impl Entry {
    pub(super) fn millisecond(&self) -> Option<i64> {
        self.content.as_ref().ok().map(|document| document.millisecond)
    }
}
