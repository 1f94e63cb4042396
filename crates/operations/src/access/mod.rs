//! Who may ask the admin server for what: tokens, their roles, the console's sign-ins, and the portal's.

mod portal_links;
mod roles;
mod sessions;
mod tokens;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use switchboard_worker::random_bytes;

pub use self::portal_links::{NewPortalLink, PortalLink, Revoked, Visitor};
pub use self::roles::{Caller, Role};
pub use self::sessions::{LINK_LIFETIME, LINK_TOKEN, SESSION_LIFETIME, Session};
pub use self::tokens::{NewToken, Token, TokenLimits};

const TOKEN_PREFIX: &str = "sbt_";
const SESSION_PREFIX: &str = "sbs_";
const LINK_PREFIX: &str = "sbl_";
/// 32 bytes in base64.
const SECRET_LETTERS: usize = 43;

/// A new secret and its hash. The prefix lets a person, or a scanner for leaks, tell what it is.
fn new_secret(prefix: &str) -> (String, String) {
    let secret = format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<32>()));
    let hash = hex::encode(Sha256::digest(&secret));
    (secret, hash)
}

/// What the ledger would keep of a secret; `None` if it cannot be one of ours. With 256 random bits
/// there is nothing to guess, so a quick hash is enough.
fn hash_of(prefix: &str, secret: &str) -> Option<String> {
    let secret = secret.trim();
    let is_ours = secret.strip_prefix(prefix).is_some_and(|rest| rest.len() == SECRET_LETTERS);
    is_ours.then(|| hex::encode(Sha256::digest(secret)))
}

pub(crate) fn hash_of_token(token: &str) -> Option<String> {
    hash_of(TOKEN_PREFIX, token)
}
