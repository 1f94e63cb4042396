//! Shares the cost of syncing between the requests that wait for it at the same moment.
//!
//! A request joins the *next* batch, never one under way, so a sync always starts after the
//! writes that it is to cover.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;
use std::{io, iter};

use tokio::sync::oneshot;

use crate::Metrics;

type Waiter = (Arc<File>, oneshot::Sender<Result<(), Arc<io::Error>>>);

pub(crate) struct Syncer {
    queue: mpsc::Sender<Waiter>,
    failures: Arc<AtomicU64>,
}

/// One request's use of the syncer.
#[derive(Clone)]
pub(crate) struct Session {
    queue: mpsc::Sender<Waiter>,
    failures: Arc<AtomicU64>,
    failures_at_start: u64,
}

impl Syncer {
    pub(crate) fn start(state_dir: &Path, metrics: Option<Metrics>) -> io::Result<Self> {
        let disk = Disk::open(state_dir)?;
        Self::with(move |files| {
            let started = Instant::now();
            let result = disk.sync(files);
            metrics.iter().for_each(|metrics| metrics.synced(started.elapsed()));
            result
        })
    }

    fn with(sync: impl Fn(&[&File]) -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let (queue, waiting) = mpsc::channel::<Waiter>();
        let failures = Arc::new(AtomicU64::new(0));
        let counter = failures.clone();
        std::thread::Builder::new().name("sync".into()).spawn(move || {
            while let Ok(first) = waiting.recv() {
                let batch: Vec<_> = iter::once(first).chain(waiting.try_iter()).collect();
                let files: Vec<&File> = batch.iter().map(|(file, _)| &**file).collect();
                let result = sync(&files).map_err(Arc::new);
                counter.fetch_add(result.is_err().into(), Ordering::SeqCst);
                batch.into_iter().for_each(|(_, waiter)| drop(waiter.send(result.clone())));
            }
        })?;
        Ok(Self { queue, failures })
    }

    /// Call before the request writes anything.
    pub(crate) fn session(&self) -> Session {
        let failures_at_start = self.failures.load(Ordering::SeqCst);
        Session { queue: self.queue.clone(), failures: self.failures.clone(), failures_at_start }
    }
}

impl Session {
    pub(crate) async fn sync(&self, file: Arc<File>) -> io::Result<()> {
        let (waiter, result) = oneshot::channel();
        self.queue
            .send((file, waiter))
            .map_err(|_| io::Error::other("the sync thread has gone"))?;
        let copy = |error: Arc<io::Error>| {
            error.raw_os_error().map_or(error.kind().into(), io::Error::from_raw_os_error)
        };
        result.await.map_err(io::Error::other)?.map_err(copy)?;
        // The kernel reports a write error once. An earlier batch may have been told of ours.
        match self.failures.load(Ordering::SeqCst) == self.failures_at_start {
            true => Ok(()),
            false => Err(io::Error::other("a sync failed while this request was writing")),
        }
    }
}

/// The filesystem that holds the state directory.
struct Disk {
    /// Open since before any write, so that `syncfs` on it reports every write error.
    root: File,
    trusts_syncfs: bool,
}

impl Disk {
    /// Below this many files, syncing each costs no more than syncing the filesystem.
    const MANY: usize = 3;

    fn open(state_dir: &Path) -> io::Result<Self> {
        let root = File::open(state_dir)?;
        Ok(Self { trusts_syncfs: whole::is_trusted(&root), root })
    }

    fn sync(&self, files: &[&File]) -> io::Result<()> {
        if self.trusts_syncfs && files.len() >= Self::MANY && whole::is_cheap() {
            return whole::sync(&self.root);
        }
        // Many requests wait for the same directory.
        let identify = |file: &&File| file.metadata().map(|meta| (meta.dev(), meta.ino()));
        let distinct = files.iter().map(|file| Ok((identify(file)?, file)));
        distinct
            .collect::<io::Result<BTreeMap<_, _>>>()?
            .values()
            .try_for_each(|file| file.sync_all())
    }
}

/// Syncing a whole filesystem in one call.
#[cfg(target_os = "linux")]
mod whole {
    use std::fs::File;

    /// `syncfs` also waits for other programs' writes, so it is used only while they are few.
    const MAX_UNWRITTEN_KB: u64 = 32 << 10;

    /// Before Linux 5.8 `syncfs` reports no errors, and on FUSE or a network it may do nothing.
    pub(super) fn is_trusted(root: &File) -> bool {
        const EXT4_XFS_BTRFS: [u32; 3] = [0xEF53, 0x5846_5342, 0x9123_683E];
        let uname = rustix::system::uname();
        let release = uname.release().to_string_lossy();
        let version =
            release.split(|c: char| !c.is_ascii_digit()).map_while(|n| n.parse::<u32>().ok());
        version.ge([5, 8])
            && rustix::fs::fstatfs(root)
                .is_ok_and(|fs| EXT4_XFS_BTRFS.contains(&(fs.f_type as u32)))
    }

    pub(super) fn is_cheap() -> bool {
        let Ok(memory) = std::fs::read_to_string("/proc/meminfo") else { return false };
        let unwritten = memory.lines().filter_map(|line| {
            let value = line.strip_prefix("Dirty:").or(line.strip_prefix("Writeback:"))?;
            value.trim_end_matches("kB").trim().parse::<u64>().ok()
        });
        unwritten.sum::<u64>() <= MAX_UNWRITTEN_KB
    }

    pub(super) fn sync(root: &File) -> std::io::Result<()> {
        Ok(rustix::fs::syncfs(root)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod whole {
    pub(super) fn is_trusted(_: &std::fs::File) -> bool {
        false
    }

    pub(super) fn is_cheap() -> bool {
        false
    }

    pub(super) fn sync(_: &std::fs::File) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failed_sync_fails_every_request_that_was_writing_and_no_later_one() {
        let (script, results) = mpsc::channel();
        let syncer = Syncer::with(move |_| results.recv().unwrap()).unwrap();
        let file = Arc::new(File::open(".").unwrap());
        let (first, second, still_writing) = (syncer.session(), syncer.session(), syncer.session());

        let fail = async {
            script.send(Err(io::Error::from_raw_os_error(5))).unwrap();
            (0..3).for_each(|_| script.send(Ok(())).unwrap());
        };
        let (first, second, ()) =
            tokio::join!(biased; first.sync(file.clone()), second.sync(file.clone()), fail);
        assert_eq!(first.unwrap_err().raw_os_error(), Some(5));
        assert!(second.is_err());
        assert!(still_writing.sync(file.clone()).await.is_err());
        assert!(syncer.session().sync(file).await.is_ok());
    }
}
