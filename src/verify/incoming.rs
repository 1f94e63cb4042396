//! A request, as the verifier takes one.

use jiff::Timestamp;

use crate::config::DEFAULT_MAX_BODY_BYTES;
use crate::http::Headers;

/// A request that has been read whole.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    /// In upper case.
    pub method: &'a str,
    /// What follows the `?`, exactly as it came.
    pub query: &'a str,
    /// Every header.
    pub headers: &'a Headers,
    /// The raw bytes, still compressed if they came so.
    pub body: &'a [u8],
    /// When it arrived.
    pub now: Timestamp,
    /// The most that a compressed body may inflate to.
    pub max_body_bytes: usize,
}

impl<'a> Incoming<'a> {
    /// A POST with no query, under the default limit on size.
    pub fn post(headers: &'a Headers, body: &'a [u8], now: Timestamp) -> Self {
        Self {
            method: "POST",
            query: "",
            headers,
            body,
            now,
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
        }
    }
}
