//! The hashes that run over whole bodies.
//!
//! WebAssembly cannot reach the processor's instructions for them, so the build that our own host
//! embeds asks the host.

#[cfg(all(target_arch = "wasm32", feature = "hosted"))]
pub(crate) use crate::hosted::{crc32, hmac_sha256, sha256};
#[cfg(not(all(target_arch = "wasm32", feature = "hosted")))]
pub(crate) use portable::hmac_sha256;
#[cfg(not(all(target_arch = "wasm32", feature = "hosted")))]
pub use portable::{crc32, sha256};

#[cfg(not(all(target_arch = "wasm32", feature = "hosted")))]
mod portable {
    use sha2::{Digest, Sha256};

    /// The CRC-32 of `parts`, one after another.
    pub fn crc32(parts: &[&[u8]]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        parts.iter().for_each(|part| hasher.update(part));
        hasher.finalize()
    }

    /// The SHA-256 of `parts`, one after another.
    pub fn sha256(parts: &[&[u8]]) -> Vec<u8> {
        parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().to_vec()
    }

    pub(crate) fn hmac_sha256(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        super::hmac::<hmac::Hmac<Sha256>>(key, parts)
    }
}

pub(crate) fn hmac<M: hmac::Mac + hmac::KeyInit>(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}
