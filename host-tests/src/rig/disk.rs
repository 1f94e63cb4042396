//! A small filesystem in a loop-mounted image. Needs root.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::output;

/// A mounted image.
pub struct Disk(TempDir);

impl Disk {
    /// Makes a filesystem with `mkfs`, a command line such as `mkfs.ext4 -N 64`, and mounts it.
    pub fn new(mkfs: &str, megabytes: u64) -> Self {
        let disk = Self::empty();
        std::fs::File::create(disk.image())
            .and_then(|image| image.set_len(megabytes << 20))
            .expect("an image");
        let mut words = mkfs.split(' ');
        output(
            Command::new(words.next().expect("a program")).args(words).arg("-q").arg(disk.image()),
        );
        disk.mount()
    }

    /// What a power cut now would leave: the image holds only what the filesystem has written out.
    /// Freeze the writers first, so that the copy is of one moment.
    pub fn after_power_cut(&self) -> Self {
        let copy = Self::empty();
        output(Command::new("cp").arg("--sparse=always").arg(self.image()).arg(copy.image()));
        copy
    }

    /// Mounts it, which replays its journal.
    pub fn mount(self) -> Self {
        std::fs::create_dir(self.path()).expect("a mount point");
        let kind = output(
            Command::new("blkid").args(["-p", "-o", "value", "-s", "TYPE"]).arg(self.image()),
        );
        // ext4's timer would commit what a missing sync did not. XFS refuses a copy's repeated UUID.
        let options = if kind.trim() == "xfs" { "loop,nouuid" } else { "loop,commit=600" };
        output(Command::new("mount").args(["-o", options]).arg(self.image()).arg(self.path()));
        self
    }

    /// Where it is mounted.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("mount")
    }

    /// Remounts it `ro` or `rw`.
    pub fn remount(&self, mode: &str) {
        output(Command::new("mount").args(["-o", &format!("remount,{mode}")]).arg(self.path()));
    }

    fn empty() -> Self {
        Self(TempDir::with_prefix("switchboard-disk-").expect("a directory"))
    }

    fn image(&self) -> PathBuf {
        self.0.path().join("image")
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.path()).output();
    }
}
