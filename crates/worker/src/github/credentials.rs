//! Who we are to GitHub. Files are read at each use, so a new key or token needs no restart.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use switchboard_api::config::ConfigError;

use crate::config::{AppConfig, GitHubConfig};
use crate::error::{Error, Result};
use crate::system::read_text;

/// How far GitHub's clock may be from ours, either way.
const SKEW_SECONDS: i64 = 60;
/// GitHub refuses a JWT that lasts longer.
const MAX_JWT_SECONDS: i64 = 600;

#[derive(Clone, Copy)]
pub(super) enum Credentials<'a> {
    App(&'a AppConfig),
    TokenFile(&'a Path),
}

impl Credentials<'_> {
    /// What follows `Bearer`.
    pub(super) fn bearer(self) -> Result<String> {
        match self {
            Self::App(app) => jwt(app),
            Self::TokenFile(file) => {
                let token = read_text(file)?.trim().to_owned();
                if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                    return Err(wrong(file, "must hold one token and nothing else"));
                }
                Ok(token)
            }
        }
    }
}

/// Fails if the key or the token cannot be read or used. GitHub is not asked.
pub(super) fn check_credentials(config: &GitHubConfig) -> Result<()> {
    let app = config.app.iter().map(Credentials::App);
    let token = config.hooks.iter().map(|hooks| Credentials::TokenFile(&hooks.token_file));
    app.chain(token).try_for_each(|credentials| credentials.bearer().map(drop))
}

fn jwt(app: &AppConfig) -> Result<String> {
    let (key, now) = (read_key(&app.key_file)?, Timestamp::now().as_second());
    let header = json!({ "alg": "RS256", "typ": "JWT" });
    let claims = json!({ "iss": app.id, "iat": now - SKEW_SECONDS, "exp": now + MAX_JWT_SECONDS - SKEW_SECONDS });
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .map_err(|_| wrong(&app.key_file, "holds a key that cannot sign"))?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

/// GitHub gives out PKCS#1, which some secret stores turn into PKCS#8.
fn read_key(file: &Path) -> Result<RsaKeyPair> {
    let key = match PrivateKeyDer::from_pem_slice(read_text(file)?.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    key.ok_or_else(|| {
        wrong(file, "is not an RSA private key: use the .pem file from the App's settings")
    })
}

fn wrong(file: &Path, problem: &str) -> Error {
    ConfigError::new(file.display().to_string(), problem).into()
}
