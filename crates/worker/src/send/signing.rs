//! Our own signature, which is that of Standard Webhooks.

use std::sync::LazyLock;

use jiff::Timestamp;
use switchboard_api::config::ConfigError;
use switchboard_api::http::Headers;
use switchboard_api::verify::{Error, Scheme};

static SCHEME: LazyLock<Scheme> =
    LazyLock::new(|| Scheme::preset("standard-webhooks").expect("a preset"));

/// Adds the id, the time and a signature for each secret. With no secret it is unsigned.
pub(crate) fn sign(
    headers: &mut Headers,
    id: &str,
    secrets: &[String],
    body: &[u8],
    now: Timestamp,
) -> Result<(), Error> {
    headers.set("webhook-id", id);
    if secrets.is_empty() {
        headers.set("webhook-timestamp", now.as_second().to_string());
        return Ok(());
    }
    SCHEME.sign(secrets, headers, body, now)
}

/// Fails unless each of these can sign.
pub fn check_secrets(secrets: &[String]) -> Result<(), ConfigError> {
    sign(&mut Headers::default(), "id", secrets, b"", Timestamp::UNIX_EPOCH).map_err(|error| match error {
        Error::Config(ConfigError { place, .. }) => ConfigError::new(
            place,
            "must be base64, with or without whsec_ in front; `openssl rand -base64 32` makes one",
        ),
        other => ConfigError::new("secret", other.to_string()),
    })
}
