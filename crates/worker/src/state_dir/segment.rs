//! Reads one segment of the inbox log, in bounded memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use jiff::Timestamp;
use switchboard_api::inbox::Envelope;
use switchboard_api::store::record::{HEADER_BYTES, Header, Piece, SEPARATOR};

use super::Backlog;

const READ_BYTES: usize = 256 << 10;

/// The pieces of a segment, up to the size that it had when it was opened.
pub(crate) struct Pieces {
    file: File,
    size: u64,
    is_sealed: bool,
    /// Where the next piece begins.
    offset: u64,
    buffer: Vec<u8>,
    /// How much of the buffer lies before `offset`.
    used: usize,
}

impl Pieces {
    /// Unless the segment `is_sealed`, an unfinished record at its end may still be being written.
    pub(super) fn new(file: File, size: u64, is_sealed: bool) -> Self {
        Self { file, size, is_sealed, offset: 0, buffer: Vec::new(), used: 0 }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Goes to where a piece begins, or to the start if the segment is no longer that long.
    pub(crate) fn seek(&mut self, offset: u64) {
        self.offset = if offset <= self.size { offset } else { 0 };
        self.buffer.clear();
        self.used = 0;
    }

    /// What `read` makes of the next piece; `None` at the end.
    pub(crate) fn next<T>(&mut self, read: impl FnOnce(Piece<'_>) -> T) -> io::Result<Option<T>> {
        loop {
            let unused = &self.buffer[self.used..];
            let is_at_end = self.offset + unused.len() as u64 == self.size;
            if let Some((piece, length)) = Piece::first(unused, is_at_end && self.is_sealed) {
                self.used += length;
                self.offset += length as u64;
                return Ok(Some(read(piece)));
            }
            if is_at_end {
                return Ok(None);
            }
            self.fill()?;
        }
    }

    /// Adds the records that are left to `backlog`, reading little but their headers.
    pub(super) fn count(mut self, backlog: &mut Backlog) -> io::Result<()> {
        let mut has_first = false;
        loop {
            while has_first && let Some(end) = self.end_of_record()? {
                backlog.count += 1;
                self.seek(end);
            }
            let arrival = |piece: Piece<'_>| match piece {
                Piece::Document(document) => Some(arrival(document)),
                _ => None,
            };
            let Some(piece) = self.next(arrival)? else { return Ok(()) };
            if let Some(arrived) = piece {
                has_first = true;
                backlog.count += 1;
                backlog.oldest = backlog.oldest.into_iter().chain(arrived).min();
            }
        }
    }

    /// Where the record at `offset` ends, if another begins just there.
    fn end_of_record(&self) -> io::Result<Option<u64>> {
        let (mut header, mut next) = ([0; HEADER_BYTES], [0]);
        self.file.read_at(&mut header, self.offset)?;
        let Some(header) = Header::parse(&header) else { return Ok(None) };
        let end = self.offset + header.record_bytes() as u64;
        self.file.read_at(&mut next, end)?;
        Ok((end < self.size && next == [SEPARATOR]).then_some(end))
    }

    fn fill(&mut self) -> io::Result<()> {
        self.buffer.drain(..self.used);
        self.used = 0;
        if matches!(self.buffer[..], [0]) {
            // One zero is kept, which tells the rest of a torn record from foreign bytes.
            let last_zero = self.next_data().min(self.size).saturating_sub(1);
            self.seek(last_zero.max(self.offset));
        }
        let held = self.buffer.len();
        let from = self.offset + held as u64;
        let wanted = (self.size - from).min(READ_BYTES.max(held) as u64);
        self.buffer.resize(held + wanted as usize, 0);
        self.file.read_exact_at(&mut self.buffer[held..], from)
    }

    /// The end of the hole at `offset`, or `offset` itself if there is none or nobody can say.
    fn next_data(&self) -> u64 {
        match rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(self.offset)) {
            Err(rustix::io::Errno::NXIO) => self.size,
            found => found.unwrap_or(self.offset),
        }
    }
}

fn arrival(document: &[u8]) -> Option<Timestamp> {
    let (envelope, _) = Envelope::parse(str::from_utf8(document).ok()?).ok()?;
    Some(envelope.message_id.time())
}
