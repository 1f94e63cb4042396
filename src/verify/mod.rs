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

mod answer;
mod authenticate;
mod check;
mod compose;
mod encoding;
mod event;
mod explain;
pub(crate) mod form;
mod gzip;
mod key;
mod offered;
mod payload;
mod place;
mod presets;
mod scheme;
mod setup;
mod sign;
mod signed;
mod split;
mod syntax;
mod url;
mod values;

use jiff::Timestamp;

pub(crate) use answer::Matched;
pub use authenticate::{Incoming, MAX_ED25519_SIGNATURES, Verified};
pub(crate) use check::{MAX_KEPT_HEADERS, may_be_kept};
pub use compose::Sample;
use event::Reading;
pub(crate) use event::tag;
pub use event::{Event, parse_time};
pub use key::MIN_DECODED_KEY_BYTES;
pub(crate) use key::same_secret;
pub use payload::{Payload, PayloadWas};
pub use presets::PRESETS;
pub use scheme::Scheme;
pub use setup::Setup;
pub use sign::Outgoing;
pub use split::{MAX_BATCH_ITEMS, Split};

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
    /// The body inflates to more than the limit: answer 413.
    #[error("payload too large once it is inflated")]
    TooLarge,
    /// The signature is right, but the batch is too large to split: answer 413.
    #[error("the batch has more than {0} items")]
    TooManyItems(usize),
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
