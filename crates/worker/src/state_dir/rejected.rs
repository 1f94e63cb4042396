//! Keeps what the worker will not take, where an operator will see it.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use switchboard_api::store::record::Piece;

use super::{StateDir, unique};

/// Where the worker puts what it will not take.
pub const REJECTED: &str = "rejected";

impl StateDir {
    /// Moves an entry out of the way, and says where to.
    pub(crate) fn set_aside(&self, path: &str) -> io::Result<String> {
        self.create_rejected()?;
        let name: String = path.replace('/', "-").chars().take(50).collect();
        let to = format!("{REJECTED}/{}", unique(&name));
        self.rename(path, &to).map(|()| to)
    }

    /// Copies one piece of a segment durably, and says where to. A whole record gives the message
    /// file that it holds. `NotFound` means that another worker has dealt with it.
    pub(crate) fn set_record_aside(&self, segment: &str, bytes: Range<u64>) -> io::Result<String> {
        let mut copy = vec![0; (bytes.end - bytes.start) as usize];
        self.regular_file(segment, OFlags::RDONLY)?.0.read_exact_at(&mut copy, bytes.start)?;
        let Some((Piece::Document(content) | Piece::Foreign(content), _)) =
            Piece::first(&copy, true)
        else {
            return Err(ErrorKind::NotFound.into());
        };
        // The name follows from the place, so that doing this again makes no second copy.
        let name: String = segment.replace('/', "-").chars().take(60).collect();
        let to = format!("{REJECTED}/{name}.{}", bytes.start);
        let written = self.create_rejected().and_then(|()| self.write_bytes(&to, content));
        written.map(|()| to).map_err(io::Error::other)
    }

    fn create_rejected(&self) -> io::Result<()> {
        match self.create_dir(REJECTED) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                self.rename(REJECTED, &unique(REJECTED))?;
                self.create_dir(REJECTED)
            }
            created => created,
        }
    }
}
