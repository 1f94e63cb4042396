//! A component of your own, for a provider whose signature a scheme cannot describe. This invented
//! one sorts a form's fields before it signs them.
//!
//! ```text
//! cargo rustc --example custom_verifier --target wasm32-unknown-unknown --profile component
//! switchboard serve --component target/wasm32-unknown-unknown/component/examples/custom_verifier.wasm
//! ```
//!
//! Its source file says `verifier = "sorted-form"`, and where the id and type are as usual.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use switchboard_api::Timestamp;
use switchboard_api::http::Headers;
use switchboard_api::verify::{Error, Rejection, Verifier, Verifiers};

/// What sources may name. Outside a component, give it to `Scheme::with_verifiers`.
pub const VERIFIERS: Verifiers = &[("sorted-form", &SortedForm)];

#[cfg(target_arch = "wasm32")]
switchboard_api::export_component!(VERIFIERS);

struct SortedForm;

impl Verifier for SortedForm {
    fn verify(
        &self,
        secret: &str,
        headers: &Headers,
        body: &[u8],
        _: Timestamp,
    ) -> Result<bool, Error> {
        let offered =
            headers.get("x-signature").ok_or(Rejection::Missing("header X-Signature".into()))?;
        let mut fields: Vec<_> = body.split(|&byte| byte == b'&').take(100).collect();
        fields.sort_unstable();
        let signed = fields.join(&b'&');

        let mut mac =
            Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("any length will do");
        mac.update(&signed);
        // The whole body must be covered, and `verify_slice` compares in constant time.
        Ok(signed.len() == body.len()
            && hex::decode(&*offered).is_ok_and(|offered| mac.verify_slice(&offered).is_ok()))
    }
}
