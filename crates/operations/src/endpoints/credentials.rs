//! Checks and encrypts an endpoint's OAuth2 credentials and client certificate.

use jiff::Timestamp;
use switchboard_worker::Config;
use switchboard_worker::outbox::{Key, OAuth2};
use switchboard_worker::send::{Mtls, UrlOwner};

use super::fields::check_url;
use crate::error::{Error, Result};

const MAX_OAUTH2_BYTES: usize = 8192;
const MAX_MTLS_BYTES: usize = 64 << 10;

/// Empty for `None`.
pub(super) fn seal_oauth2(
    key: &Key,
    oauth2: Option<&OAuth2>,
    config: &Config,
    owner: &UrlOwner,
) -> Result<String> {
    let Some(oauth2) = oauth2 else { return Ok(String::new()) };
    let token_url = check_url("oauth2.token_url", &oauth2.token_url, config, owner)?;
    for (field, text) in
        [("oauth2.client_id", &oauth2.client_id), ("oauth2.client_secret", &oauth2.client_secret)]
    {
        if text.is_empty() || text.contains(char::is_control) {
            return Err(Error::invalid(
                field,
                "cannot be empty, or hold a line break or another control character",
            ));
        }
    }
    if oauth2
        .scopes
        .iter()
        .any(|scope| scope.is_empty() || !scope.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err(Error::invalid("oauth2.scopes", "each must be printable ASCII, with no space"));
    }
    let scopes: usize = oauth2.scopes.iter().map(|scope| scope.len() + 1).sum();
    if oauth2.client_id.len() + oauth2.client_secret.len() + scopes > MAX_OAUTH2_BYTES {
        return Err(Error::invalid(
            "oauth2",
            format!("the id, secret and scopes must be at most {MAX_OAUTH2_BYTES} bytes in all"),
        ));
    }
    Ok(key.seal_json(&OAuth2 { token_url, ..oauth2.clone() }))
}

/// Also returns when the certificate expires. Both are empty for `None`.
pub(super) fn seal_mtls(key: &Key, mtls: Option<&Mtls>) -> Result<(String, Option<Timestamp>)> {
    let Some(mtls) = mtls else { return Ok((String::new(), None)) };
    if mtls.certificate.len() + mtls.key.len() + mtls.ca.as_ref().map_or(0, String::len)
        > MAX_MTLS_BYTES
    {
        return Err(Error::invalid(
            "mtls",
            format!("must be at most {MAX_MTLS_BYTES} bytes in all"),
        ));
    }
    let clean = |pem: &String| pem.trim_start_matches('\u{feff}').to_owned();
    let mtls = Mtls {
        certificate: clean(&mtls.certificate),
        key: clean(&mtls.key),
        ca: mtls.ca.as_ref().filter(|pem| !pem.is_empty()).map(clean),
    };
    let expires_at = mtls
        .check(Timestamp::now())
        .map_err(|(field, why)| Error::invalid(&format!("mtls.{field}"), why))?;
    Ok((key.seal_json(&mtls), Some(expires_at)))
}
