//! What a marker or a staged file says, read from its first bytes.

use uuid::Uuid;

use super::{DocumentId, Files, Key, StoreError, failed, if_exists};
use crate::json;

/// A marker of this length stands for a message that an earlier release's worker took.
pub const TOMBSTONE_BYTES: usize = 1;

/// Both kinds of document put the fields of a [`Claim`] within this many bytes.
const HEAD_BYTES: usize = 2048;

pub(super) enum Marker {
    Absent,
    /// The winner's document, which may not have been published yet.
    Held(Claim),
    /// A tombstone, or a delivery that the PHP receiver queued.
    Settled,
    /// Left half-done by the PHP receiver, or unreadable. It proves nothing and is never replaced.
    Unfinished,
}

/// Enough to publish a document.
#[derive(PartialEq)]
pub(super) struct Claim {
    pub(super) key: Key,
    pub(super) receipt: Uuid,
    pub(super) id: DocumentId,
}

impl Marker {
    pub(super) fn read(files: &dyn Files, path: &str) -> Result<Self, StoreError> {
        let head = if_exists(files.read(path, HEAD_BYTES)).map_err(failed("read", path))?;
        Ok(head.map_or(Self::Absent, |head| Self::parse(&head)))
    }

    fn parse(head: &[u8]) -> Self {
        if head.len() == TOMBSTONE_BYTES {
            return Self::Settled;
        }
        let head = String::from_utf8_lossy(head);
        let pointers = [
            "/state",
            "/receipt_id",
            "/job_id",
            "/delivery_id",
            "/message_id",
            "/source",
            "/event_id",
        ];
        let (found, _cut_short) = json::pick_partly(&head, &pointers);
        let [state, receipt, job_id, delivery, message_id, source, event_id] =
            std::array::from_fn(|slot| found[slot].string());
        if state.as_deref() == Some("queued") {
            return Self::Settled;
        }
        let claim = || {
            let (id, key) = match job_id {
                Some(id) => (id, Key::for_delivery(delivery?.parse().ok()?)),
                None => (message_id?, Key::for_event(&source?, &event_id?)),
            };
            Some(Claim { key, receipt: receipt?.parse().ok()?, id: id.try_into().ok()? })
        };
        claim().map_or(Self::Unfinished, Self::Held)
    }
}
