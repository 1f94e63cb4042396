//! Signature checks that are written in Rust.

use jiff::Timestamp;

use super::Error;
use crate::http::Headers;

/// A signature check that a scheme's data cannot describe. The event's id, type and the rest are
/// still found by the scheme. `examples/custom_verifier.rs` builds a component with one.
pub trait Verifier: Sync {
    /// Whether `secret` signed this delivery. Called for each secret in turn.
    fn verify(
        &self,
        secret: &str,
        headers: &Headers,
        body: &[u8],
        now: Timestamp,
    ) -> Result<bool, Error>;
}

/// Verifiers, by the name that a scheme's `verifier` gives.
pub type Verifiers = &'static [(&'static str, &'static dyn Verifier)];
