//! The inbox log's directory: which segments there are, and starting, emptying and counting them.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use switchboard_api::store::log::{self, CURRENT, Keeper, LOG};
use switchboard_api::store::{INBOX, if_exists};

use super::{Backlog, Pieces, StateDir};

/// Something in the log's directory.
pub(crate) struct LogEntry {
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) kind: EntryKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// The segment that writers append to.
    Current,
    /// A segment that they no longer find.
    Sealed,
    /// A `current` that is no segment's second name, as a copy that drops hard links leaves it.
    Orphan,
    /// Anything else.
    Foreign,
}

/// The right to start, seal and delete segments, which one worker has at a time.
pub(crate) struct LogLock {
    _directory: File,
}

impl StateDir {
    /// `None` if another worker has the lock, or there is no log.
    pub(crate) fn lock_log(&self) -> io::Result<Option<LogLock>> {
        let Some(directory) = if_exists(self.directory(LOG))?.map(File::from) else {
            return Ok(None);
        };
        match directory.try_lock() {
            Ok(()) => Ok(Some(LogLock { _directory: directory })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// What is there, with the oldest segment first. Without the lock, a segment that seems sealed
    /// may be one that is being started.
    pub(crate) fn log_entries(&self) -> io::Result<Vec<LogEntry>> {
        let Some(directory) = if_exists(self.directory(LOG))? else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for name in self.list(LOG, "")? {
            let stat = fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW);
            let stat = if_exists(stat.map_err(io::Error::from))?;
            found.extend(stat.map(|stat| (format!("{LOG}/{name}"), stat)));
        }
        let identity = |stat: &Stat| (stat.st_dev, stat.st_ino);
        let current =
            found.iter().find(|(path, _)| path == CURRENT).map(|(_, stat)| identity(stat));
        let mut entries: Vec<LogEntry> = Vec::new();
        // Digits sort before `current`.
        for (path, stat) in found {
            let kind = match number(&path) {
                _ if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile => {
                    EntryKind::Foreign
                }
                Some(_) if Some(identity(&stat)) == current => EntryKind::Current,
                Some(_) => EntryKind::Sealed,
                None if path != CURRENT => EntryKind::Foreign,
                None if entries.iter().any(|entry| entry.kind == EntryKind::Current) => continue,
                None => EntryKind::Orphan,
            };
            entries.push(LogEntry { path, size: stat.st_size as u64, kind });
        }
        Ok(entries)
    }

    /// Makes the log's directory, unless it exists.
    pub(crate) fn create_log(&self) -> io::Result<()> {
        [INBOX, LOG].into_iter().try_for_each(|path| self.create_dir(path))
    }

    /// Seals the current segment and starts another.
    pub(crate) fn start_segment(&self, _: &LogLock) -> io::Result<()> {
        log::start_segment(self, &self.next_segment()?)
    }

    /// Makes an [`EntryKind::Orphan`] a sealed segment.
    pub(crate) fn adopt_orphan(&self, _: &LogLock) -> io::Result<()> {
        self.rename(CURRENT, &self.next_segment()?)?;
        self.sync_dir(LOG)
    }

    pub(crate) fn read_segment(&self, path: &str, is_sealed: bool) -> io::Result<Pieces> {
        let (file, size) = self.regular_file(path, OFlags::RDONLY)?;
        Ok(Pieces::new(file, size, is_sealed))
    }

    /// Turns the start of a segment into zeros that take no room.
    #[cfg(target_os = "linux")]
    pub(crate) fn blank_segment(&self, path: &str, length: u64) -> io::Result<()> {
        let (file, _) = self.regular_file(path, OFlags::WRONLY)?;
        let hole = fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE;
        Ok(fs::fallocate(file, hole, 0, length)?)
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn blank_segment(&self, _: &str, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    /// Counts the records that wait in the inbox log.
    pub fn log_backlog(&self) -> io::Result<Backlog> {
        let mut backlog = Backlog::default();
        for entry in self.log_entries()?.iter().filter(|entry| entry.kind != EntryKind::Foreign) {
            if let Some(pieces) = if_exists(self.read_segment(&entry.path, true))? {
                pieces.count(&mut backlog)?;
            }
        }
        Ok(backlog)
    }

    /// Fails if there is an inbox log that this user could not append to.
    pub fn check_log(&self) -> io::Result<()> {
        match self.regular_file(CURRENT, OFlags::RDWR) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.log_backlog().map(drop),
        }
    }

    /// A path that sorts after every segment's. It is never used twice, so what one worker knows of
    /// a segment that another has deleted cannot be taken for a new one's.
    fn next_segment(&self) -> io::Result<String> {
        let last = self.log_entries()?.iter().filter_map(|entry| number(&entry.path)).max();
        let number = last.unwrap_or_default().saturating_add(1);
        Ok(format!("{LOG}/{number:020}-{:016x}.log", fastrand::u64(..)))
    }
}

/// A segment's place in the order; `None` if this is no segment's path.
fn number(path: &str) -> Option<u64> {
    let (digits, _) = path.rsplit_once('/')?.1.strip_suffix(".log")?.split_once('-')?;
    digits.parse().ok().filter(|_| digits.len() == 20)
}

impl Keeper for StateDir {
    fn create_empty(&self, path: &str) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::fsync(fs::openat(parent, name, flags, Mode::from_raw_mode(0o666))?)?)
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        StateDir::link(self, from, to)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        StateDir::remove(self, path)
    }

    fn sync_dir(&self, path: &str) -> io::Result<()> {
        Ok(fs::fsync(self.directory(path)?)?)
    }
}
