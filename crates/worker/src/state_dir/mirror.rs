//! The native side of `mirror/`. `switchboard_api::inbox::mirror` describes what is there.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use switchboard_api::config::MAX_FILE_BYTES;
use switchboard_api::inbox::mirror::{MirroredSource, SIGN, lost_file};
use switchboard_api::store::{MIRROR, if_exists};

use super::{StateDir, unique};

/// A sign whose time is this long after the epoch says that the worker has stopped in good order.
const UNATTENDED: Duration = Duration::from_secs(1);

impl StateDir {
    /// The owner's tag in the set-aside file of a source that the ledger has lost, if there is that file.
    pub(crate) fn owner_of_lost_source(&self, name: &str) -> Option<String> {
        let bytes = self.read_whole(&lost_file(name), MAX_FILE_BYTES).ok()?;
        Some(serde_json::from_slice::<MirroredSource>(&bytes).ok()?.owner)
    }

    /// Whether a worker has found stored sources in the ledger.
    pub fn has_mirror(&self) -> bool {
        self.describe(MIRROR).is_ok()
    }

    /// Whether the mirror has a source with this name.
    pub fn mirrors(&self, name: &str) -> bool {
        self.describe(&MirroredSource::path(name)).is_ok()
    }

    /// Whether there are stored sources, and this node has not had them all since it was made or stopped.
    pub fn is_making_its_first_mirror(&self) -> bool {
        self.has_mirror() && self.describe(SIGN).is_err()
    }

    /// Replaces a file in one step, and leaves it to [`sync_filesystem`](Self::sync_filesystem) to make
    /// that durable.
    pub(crate) fn write_unsynced(&self, path: &str, text: &str) -> io::Result<()> {
        let staged = unique(path);
        let written = self.create_file(&staged)?.write_all(text.as_bytes());
        written.and_then(|()| self.rename(&staged, path)).inspect_err(|_| _ = self.remove(&staged))
    }

    pub(crate) fn sync_filesystem(&self) -> io::Result<()> {
        Ok(fs::syncfs(&self.root)?)
    }

    /// Makes the removals from the mirror durable.
    pub(crate) fn sync_mirror(&self) -> io::Result<()> {
        Ok(fs::fsync(self.directory(MIRROR)?)?)
    }

    /// Says that the mirror was complete at this time.
    pub(crate) fn set_mirror_sign(&self, at: SystemTime) -> io::Result<()> {
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        File::from(fs::openat(&self.root, SIGN, flags, Mode::from_raw_mode(0o640))?)
            .set_modified(at)
    }

    /// Says that the mirror may lack a source.
    pub(crate) fn mark_mirror_stale(&self) -> io::Result<()> {
        if_exists(self.describe(SIGN))?
            .map_or(Ok(()), |_| self.set_mirror_sign(SystemTime::UNIX_EPOCH))
    }

    /// Says that the worker has stopped in good order, so nothing keeps the mirror up to date.
    pub(crate) fn mark_mirror_unattended(&self) -> io::Result<()> {
        if if_exists(self.describe(SIGN))?.is_some() {
            self.set_mirror_sign(SystemTime::UNIX_EPOCH + UNATTENDED)?;
        }
        self.distrust_mirror_of_stopped_node()
    }

    /// If the worker and the receiver have both stopped in good order, the node is not ready again until
    /// a worker has brought its mirror up to date. Each calls this as it stops, so their order does not matter.
    pub(crate) fn distrust_mirror_of_stopped_node(&self) -> io::Result<()> {
        let sign = if_exists(self.describe(SIGN))?;
        let worker_has_stopped =
            sign.is_some_and(|sign| sign.modified == Timestamp::UNIX_EPOCH + UNATTENDED);
        if worker_has_stopped && self.receiver_sign().is_some_and(|(sign, _)| sign.has_stopped) {
            self.remove_mirror_sign()?;
        }
        Ok(())
    }

    fn remove_mirror_sign(&self) -> io::Result<()> {
        if_exists(self.remove(SIGN)).map(drop)
    }

    /// Removes the mirror, which must be empty, and its sign.
    pub(crate) fn remove_mirror(&self) -> io::Result<()> {
        if_exists(fs::unlinkat(&self.root, MIRROR, AtFlags::REMOVEDIR).map_err(io::Error::from))?;
        self.remove_mirror_sign()
    }

    /// Removes the files which show that a provider has signed with the new secret of one of these sources.
    pub fn remove_matched_files(&self, is_meant: impl Fn(&str) -> bool) -> io::Result<()> {
        let files = self.list("", "")?;
        let source_of = switchboard_api::store::source_of_matched_file;
        let mut meant = files.iter().filter(|file| source_of(file).is_some_and(&is_meant));
        meant.try_for_each(|file| if_exists(self.remove(file)).map(drop))
    }
}
