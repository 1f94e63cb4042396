//! Signature verification for any provider, driven by data. It needs no component or runtime.
//!
//! ```
//! use switchboard_api::{Timestamp, http::Headers, verify::Scheme};
//!
//! # let (secret, now) = ("whsec_example", Timestamp::from_second(1_800_000_000)?);
//! # let body = br#"{"id":"evt_1","type":"invoice.paid"}"#;
//! # let mut received = Headers::default();
//! # Scheme::preset("stripe")?.sign(&[secret], &mut received, body, now)?;
//! let headers: Headers = received.iter().collect(); // any (name, value) pairs
//! let stripe = Scheme::preset("stripe")?;
//! let event = stripe.verify(&[secret], &headers, body, now)?;
//! assert_eq!(event.id, "evt_1");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod authenticate;
mod event;
mod explain;
mod key;
mod payload;
mod scheme;
mod sign;
mod syntax;

use jiff::Timestamp;

pub use authenticate::{MAX_ED25519_SIGNATURES, Verified};
pub(crate) use event::tag;
pub use event::{Event, parse_time};
pub(crate) use key::{hmac_sha256, same_secret};
pub use payload::Payload;
pub use scheme::{Handshake, Scheme};
pub use syntax::PRESETS;

use crate::config::ConfigError;
use crate::http::Headers;

/// Why no event came out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The delivery is bad: answer 400, and do not say why.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The set-up is bad: answer 500, so that the provider tries again.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

/// What is wrong with a delivery. Its text holds no secret, signature or body.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// Something that the scheme needs, such as "header Stripe-Signature", is absent.
    #[error("{0} is missing")]
    Missing(String),
    /// It is there, but cannot be read.
    #[error("{0} is malformed: {1}")]
    Malformed(String, String),
    /// The signature is well-formed, but no secret made it.
    #[error("no secret matches the signature")]
    NoMatch,
    /// The signature is right, but its time is too far from ours.
    #[error("clock skew: signed {} seconds {}, and the tolerance is {tolerance}", .age.unsigned_abs(), if *.age < 0 { "in the future" } else { "ago" })]
    Skew {
        /// Seconds since it was signed; negative if that is in the future.
        age: i64,
        /// The scheme's limit, in seconds.
        tolerance: u32,
    },
    /// The signature is right, but the body is not what the scheme requires.
    #[error("the body is not a JSON object: {0}")]
    NotAnObject(String),
}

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
