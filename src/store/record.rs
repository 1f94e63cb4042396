//! A record of the inbox log: a separator, a length, a checksum and a message file's text.
//!
//! ```text
//! ␞0000019c 5b3e01aa {"schema":1,…}
//! ```
//!
//! The separator is byte 0x1E, as in RFC 7464. It cannot occur in JSON, so a record ends where the
//! next begins whatever its header says, and no payload can imitate one.

use memchr::memchr;

use crate::digest::crc32;

/// The first byte of each record, and of nothing else.
pub const SEPARATOR: u8 = 0x1e;
/// The separator, then the document's length and its CRC-32, each as 8 hex digits and a space.
pub const HEADER_BYTES: usize = 19;
/// The longest record, with its header. A longer document is written as a file.
pub const MAX_RECORD_BYTES: usize = 2 << 20;

/// What a record says of its document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    length: u32,
    checksum: u32,
}

impl Header {
    /// For the document that these parts make up; `None` if it cannot be a record.
    pub fn of(document: &[&[u8]]) -> Option<Self> {
        let length: usize = document.iter().map(|part| part.len()).sum();
        let fits = HEADER_BYTES + length <= MAX_RECORD_BYTES
            && document.iter().all(|part| memchr(SEPARATOR, part).is_none());
        fits.then(|| Self { length: length as u32, checksum: crc32(document) })
    }

    /// Reads the header that `bytes` begin with.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..HEADER_BYTES)?;
        let number = |digits| hex::FromHex::from_hex(digits).ok().map(u32::from_be_bytes);
        let header = Self { length: number(&bytes[1..9])?, checksum: number(&bytes[10..18])? };
        let fits = header.length as usize <= MAX_RECORD_BYTES - HEADER_BYTES;
        (fits && header.to_bytes() == bytes).then_some(header)
    }

    /// As it is written.
    pub fn to_bytes(self) -> Vec<u8> {
        format!("{}{:08x} {:08x} ", char::from(SEPARATOR), self.length, self.checksum).into()
    }

    /// The length of the whole record.
    pub fn record_bytes(self) -> usize {
        HEADER_BYTES + self.length as usize
    }
}

/// A stretch of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    /// The document of a whole record.
    Document(&'a [u8]),
    /// Zeros, where records have been taken or a power cut left no data.
    Blank,
    /// Part of a record whose write or sync did not finish, and which nobody was told is stored.
    Torn,
    /// Bytes that no receiver leaves, even in a crash.
    Foreign(&'a [u8]),
}

impl<'a> Piece<'a> {
    /// The piece that `bytes` begin with, and its length, which is never 0.
    ///
    /// `None` if there are no bytes, or if what follows them could change the answer. That is never
    /// so with [`MAX_RECORD_BYTES`] of them, or if they are `all` that there will ever be.
    pub fn first(bytes: &'a [u8], all: bool) -> Option<(Self, usize)> {
        // The last zero is left to mark what follows it as the rest of a torn record.
        let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
        if zeros > 1 {
            return Some((Self::Blank, zeros - 1));
        }
        let window = &bytes[..bytes.len().min(MAX_RECORD_BYTES)];
        let next = memchr(SEPARATOR, window.get(1..)?).map(|at| at + 1);
        let piece = &window[..next.unwrap_or(window.len())];
        let header = Header::parse(piece);
        if let Some(header) = header
            && let Some(document) = piece.get(HEADER_BYTES..header.record_bytes())
            && crc32(&[document]) == header.checksum
        {
            return Some((Self::Document(document), header.record_bytes()));
        }
        if next.is_none() && !all && window.len() < MAX_RECORD_BYTES {
            return None;
        }
        let is_cut_short = piece[0] == SEPARATOR
            && piece.len() < header.map_or(HEADER_BYTES, Header::record_bytes);
        let kind = match piece {
            [0] => Self::Blank,
            _ if is_cut_short || piece.contains(&0) => Self::Torn,
            _ => Self::Foreign(piece),
        };
        Some((kind, piece.len()))
    }
}
