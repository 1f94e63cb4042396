//! From a secret's text to a key, and what a key can check.

use ed25519_dalek::{Signature, VerifyingKey};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::scheme::{Algorithm, Encoding, Scheme};
use crate::config::ConfigError;

/// How Standard Webhooks marks a public key, and the private key that must not be here.
const PUBLIC_PREFIX: &str = "whpk_";
const PRIVATE_PREFIX: &str = "whsk_";

pub(super) enum Key {
    Shared(Vec<u8>),
    Public(Box<VerifyingKey>),
}

impl Scheme {
    /// Checks that each secret can be read as this scheme's key.
    pub fn check_secrets(&self, secrets: &[impl AsRef<str>]) -> Result<(), ConfigError> {
        self.keys(secrets).map(drop)
    }

    /// Writes `random` as a secret, if with this provider it is the receiver that chooses one.
    pub fn generate_secret(&self, random: &[u8; 32]) -> Option<String> {
        let encoding = if self.key == Encoding::Text { Encoding::Hex } else { self.key };
        self.generate_secret.then(|| [self.key_prefix.clone(), encoding.encode(random)].concat())
    }

    pub(super) fn keys(&self, secrets: &[impl AsRef<str>]) -> Result<Vec<Key>, ConfigError> {
        if secrets.is_empty() {
            return Err(ConfigError::new("secrets", "there are none"));
        }
        let read = |(position, secret): (usize, &str)| {
            self.read_key(secret).map_err(|why| ConfigError::new(format!("secret {position}"), why))
        };
        (1..).zip(secrets.iter().map(AsRef::as_ref)).map(read).collect()
    }

    fn read_key(&self, secret: &str) -> Result<Key, String> {
        let dual = !self.ed25519_prefix.is_empty();
        if dual && secret.starts_with(PRIVATE_PREFIX) {
            return Err(format!("is a private key; the receiver takes the {PUBLIC_PREFIX} one"));
        }
        let (public, encoding, text) = match secret.strip_prefix(PUBLIC_PREFIX).filter(|_| dual) {
            Some(text) => (true, Encoding::Base64, text),
            // A key that is not decoded is the secret's whole text.
            None if self.key == Encoding::Text => {
                (self.algorithm == Algorithm::Ed25519, self.key, secret)
            }
            None => {
                let text = secret.strip_prefix(&self.key_prefix).unwrap_or(secret);
                (self.algorithm == Algorithm::Ed25519, self.key, text)
            }
        };
        let bytes = encoding.decode(text).ok_or_else(|| {
            let name = encoding.name();
            format!(
                "is not {name}; if the provider uses it as it is, put key = \"text\" in the source"
            )
        })?;
        match public {
            _ if bytes.is_empty() => Err("is empty".into()),
            true => VerifyingKey::try_from(&bytes[..])
                .map(|key| Key::Public(key.into()))
                .or(Err("is not a 32-byte Ed25519 public key".into())),
            false => Ok(Key::Shared(bytes)),
        }
    }

    /// What a sender with this shared key would put in the header, before encoding.
    pub(super) fn mac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        match self.algorithm {
            Algorithm::Token => key.to_vec(),
            Algorithm::HmacSha512 => hmac::<Hmac<Sha512>>(key, parts),
            Algorithm::HmacSha256 | Algorithm::Ed25519 => hmac_sha256(key, parts),
        }
    }
}

pub(super) fn ed25519_matches(key: &VerifyingKey, message: &[u8], signature: &[u8]) -> bool {
    Signature::from_slice(signature).and_then(|s| key.verify_strict(message, &s)).is_ok()
}

pub(crate) fn hmac_sha256(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    hmac::<Hmac<Sha256>>(key, parts)
}

/// Compares in constant time, hiding the length too.
pub(crate) fn same_secret(ours: &[u8], theirs: &[u8]) -> bool {
    Sha256::digest(ours)[..].ct_eq(&Sha256::digest(theirs)[..]).into()
}

fn hmac<M: Mac + KeyInit>(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}
