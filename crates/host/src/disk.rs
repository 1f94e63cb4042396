//! The cheapest safe way to make a batch of files durable.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The filesystem that holds the state directory.
pub(crate) struct Disk {
    /// Open since before any write, so that `syncfs` on it reports every write error.
    root: File,
    trusts_syncfs: bool,
}

impl Disk {
    /// Below this many files, syncing each costs no more than syncing the filesystem.
    const MANY: usize = 3;

    pub(crate) fn open(state_dir: &Path) -> io::Result<Self> {
        let root = File::open(state_dir)?;
        Ok(Self { trusts_syncfs: whole::is_trusted(&root), root })
    }

    pub(crate) fn sync(&self, files: &[&File]) -> io::Result<()> {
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
