//! Lets the receiver's own code read the operator's files, natively.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use switchboard_api::store::Files;

use super::{StateDir, require_regular};

impl Files for StateDir {
    fn read(&self, path: &str, limit: usize) -> io::Result<Vec<u8>> {
        read_up_to(self.regular_file(path, OFlags::RDONLY)?.0, limit)
    }

    /// An operator's file may be reached through links that stay inside the directory, as Kubernetes
    /// mounts them. The kernel sees to it that they do.
    fn read_setting(&self, path: &str, limit: usize) -> io::Result<Vec<u8>> {
        let not_followed = match self.read(path, limit) {
            Err(error) if error.kind() == ErrorKind::InvalidData => error,
            plain => return plain,
        };
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let inside = fs::ResolveFlags::BENEATH | fs::ResolveFlags::NO_MAGICLINKS;
        match fs::openat2(&self.root, path, flags, Mode::empty(), inside) {
            Ok(file) => read_up_to(require_regular(file.into(), path)?.0, limit),
            // The directory on the way is a link, and has no entry by this name.
            Err(Errno::NOENT)
                if fs::statat(&self.root, path, AtFlags::SYMLINK_NOFOLLOW).is_err() =>
            {
                Err(ErrorKind::NotFound.into())
            }
            Err(Errno::NOENT | Errno::XDEV | Errno::LOOP) => Err(io::Error::new(
                ErrorKind::InvalidData,
                format!(
                    "{path} is a symbolic link that leads to no file inside the state directory"
                ),
            )),
            Err(_) => Err(not_followed),
        }
    }
}

fn read_up_to(file: File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
}
