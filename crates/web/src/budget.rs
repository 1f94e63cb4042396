//! Budgets for the memory that slow clients can make the server hold.
//!
//! A request's body stays in memory while it arrives, and an answer stays until the client has read
//! it. Each reserves its size from a budget first. Small ones need no reservation, because the limit
//! on connections bounds them, so ordinary requests go on when a budget is used up.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::response::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A body or an answer of up to this size needs no reservation.
const SMALL_BYTES: usize = 16 << 10;
/// How long a request waits for room for its body.
const WAIT: Duration = Duration::from_secs(10);

/// A number of bytes that requests share.
pub struct Budget {
    free: Arc<Semaphore>,
    total: u32,
}

/// Part of a budget. Dropping it gives that part back.
pub struct Reservation {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Budget {
    /// A budget of `total` bytes.
    pub fn new(total: u32) -> Self {
        Self { free: Arc::new(Semaphore::new(total as usize)), total }
    }

    /// Reserves room for something that is already in memory, so it does not wait.
    pub fn reserve_now(&self, bytes: usize) -> Option<Reservation> {
        let permit = match bytes {
            ..=SMALL_BYTES => None,
            _ => Some(self.free.clone().try_acquire_many_owned(self.share(bytes)).ok()?),
        };
        Some(Reservation { _permit: permit })
    }

    /// Reserves room for something that has yet to be read, and waits up to ten seconds for it.
    pub async fn reserve(&self, bytes: usize) -> Option<Reservation> {
        if let Some(reservation) = self.reserve_now(bytes) {
            return Some(reservation);
        }
        let turn = self.free.clone().acquire_many_owned(self.share(bytes));
        Some(Reservation { _permit: Some(tokio::time::timeout(WAIT, turn).await.ok()?.ok()?) })
    }

    /// Makes an answer hold a reservation until its last byte has been written. It gives the answer
    /// back as an error if there is no room. A stream has no size, and reserves for itself.
    pub async fn charge(&self, answer: Response) -> Result<Response, Response> {
        let size = answer.body().size_hint().exact().unwrap_or(0) as usize;
        if size <= SMALL_BYTES {
            return Ok(answer);
        }
        let Some(_reservation) = self.reserve_now(size) else { return Err(answer) };
        let (head, body) = answer.into_parts();
        let bytes = to_bytes(body, size).await.expect("a body of a known size is in memory");
        // hyper drops a body as soon as it has taken the bytes, so the bytes must own the reservation.
        let body = Body::from(Bytes::from_owner(Reserved { bytes, _reservation }));
        Ok(Response::from_parts(head, body))
    }

    /// Something larger than the whole budget takes all of it, and so can still be served alone.
    fn share(&self, bytes: usize) -> u32 {
        bytes.min(self.total as usize) as u32
    }
}

struct Reserved {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
