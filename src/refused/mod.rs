//! Counts the requests that a source refuses, and keeps those that may be a provider's deliveries.
//!
//! The receiver does neither until a worker, or `source capture`, has made the source's **tally**,
//! `refused/<source>/tally`. The receiver then appends one byte to it for each refusal. A kept request
//! is a file beside the tally. The worker moves both into the ledger, and makes a new tally.
//!
//! Strangers choose these bytes, so these rules hold however many requests come at once:
//!
//! 1. Nothing here is synced, and no failure here changes an answer.
//! 2. A tally stops growing at about [`MAX_TALLY_BYTES`].
//! 3. A request is kept only after it has appended one byte for each kilobyte of its size, and has then
//!    found the tally no longer than [`ROOM_UNITS`]. So one tally admits at most 4 MB. The worker grants
//!    less by making a tally that starts with zeros.
//!
//! There can be too many stored sources for each to have a tally. So they share one, in [`SHARED`], where
//! each byte and each kept request comes with its source's name. The worker gives a stored source its own
//! tally once it has seen the source refuse.

mod copies;
mod keep;
mod kept;

pub(crate) use copies::{add_spellings, salted_hash};
pub(crate) use keep::{Refusing, offer};
pub use kept::{BASE64, CHANGED, KeptRequest, MASK, RECEIVED_AT, senders_part, sounds_secret};

use jiff::Timestamp;

use crate::store::{Files, REFUSED};
pub use crate::tally::{Reason, Summary, shared_marks};

/// The largest file of a kept request.
pub const MAX_REQUEST_BYTES: usize = 1_000_000;
/// The bytes of a kept request that one byte of a tally stands for.
pub const UNIT_BYTES: u64 = 1000;
/// A tally of this length has no room left for keeping.
pub const ROOM_UNITS: u64 = 4000;
/// A tally of this length counts no more refusals.
pub const MAX_TALLY_BYTES: u64 = 1 << 20;
/// Stands for the source of the tally that stored sources share. No source can have this name.
pub const SHARED: &str = ".stored";
/// How the name of a kept request's file ends.
pub const KEPT_SUFFIX: &str = ".http";
/// How long `source capture` stays on, and how long the sweep leaves its copies alone.
pub const CAPTURE_SECONDS: i64 = 3600;

/// Where a source's tally and kept requests are.
pub fn directory(source: &str) -> String {
    format!("{REFUSED}/{source}")
}

/// The path of a source's tally.
pub fn tally_file(source: &str) -> String {
    format!("{REFUSED}/{source}/tally")
}

/// The source that the kept request at this path belongs to.
pub fn source_of_kept(path: &str) -> Option<&str> {
    match path.strip_prefix(REFUSED)?.strip_prefix('/')?.split_once('/')? {
        (SHARED, file) => Some(file.split_once('.')?.0),
        (source, _) => Some(source),
    }
}

/// The file that holds the Unix time until which `source capture` wants every refused request.
pub fn capture_file(source: &str) -> String {
    format!("{REFUSED}/{source}/capture")
}

/// Whether `source capture` is watching this source now.
pub fn is_captured(files: &dyn Files, source: &str, now: Timestamp) -> bool {
    let text =
        files.read(&capture_file(source), 32).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let until = text.and_then(|text| text.trim().parse::<i64>().ok());
    // The minute allows for two machines' clocks.
    until.is_some_and(|until| {
        (1..=CAPTURE_SECONDS + 60).contains(&until.saturating_sub(now.as_second()))
    })
}
