//! JSON strings, read and written.

use std::fmt;

use serde::Serialize;
use serde::de::{Deserialize, Deserializer, Visitor};

const ALWAYS: &str = "strings, numbers and string-keyed maps always serialise";

/// The text of a JSON string, with U+FFFD for half of a surrogate pair.
pub(crate) fn string(raw: &str) -> Option<String> {
    serde_json::from_str(raw).ok().map(|Lossy(text)| text)
}

/// For this crate's own types, whose keys are all strings.
pub(crate) fn to_string<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).expect(ALWAYS)
}

/// The same, added to the end of `json`.
pub(super) fn append<T: Serialize + ?Sized>(json: &mut Vec<u8>, value: &T) {
    serde_json::to_writer(json, value).expect(ALWAYS);
}

/// The text as it is written between the quotes of a JSON string.
pub(crate) fn escape(text: &str) -> String {
    let quoted = to_string(text);
    quoted[1..quoted.len() - 1].to_owned()
}

/// A string that may hold half of a surrogate pair, which serde_json hands over only as bytes.
pub(super) struct Lossy(pub(super) String);

impl<'de> Deserialize<'de> for Lossy {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_bytes(Self(String::new()))
    }
}

impl Visitor<'_> for Lossy {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(mut self, bytes: &[u8]) -> Result<Self, E> {
        for chunk in bytes.utf8_chunks() {
            self.0.push_str(chunk.valid());
            // A surrogate is three invalid bytes, and this is the first.
            if chunk.invalid() == [0xed] {
                self.0.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(self)
    }
}
