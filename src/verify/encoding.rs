//! How keys and signatures are written.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Text,
    Hex,
    Base64,
    /// Text in which the five entities that WordPress writes stand for their characters.
    Html,
}

impl Encoding {
    pub(super) const NAMES: [(&str, Self); 4] =
        [("text", Self::Text), ("hex", Self::Hex), ("base64", Self::Base64), ("html", Self::Html)];

    /// Real secrets come unpadded and with stray trailing bits.
    const BASE64: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_padding_mode(DecodePaddingMode::Indifferent)
            .with_decode_allow_trailing_bits(true),
    );

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Html)
    }

    pub(super) fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Text => Some(text.into()),
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => Self::BASE64.decode(text).ok(),
            Self::Html => {
                let entities = [
                    ("&lt;", "<"),
                    ("&gt;", ">"),
                    ("&quot;", "\""),
                    ("&#039;", "'"),
                    ("&amp;", "&"),
                ];
                let replace = |text: String, (entity, character)| text.replace(entity, character);
                Some(entities.into_iter().fold(text.to_owned(), replace).into())
            }
        }
    }

    pub(super) fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Text | Self::Html => String::from_utf8_lossy(bytes).into_owned(),
            Self::Hex => hex::encode(bytes),
            Self::Base64 => Self::BASE64.encode(bytes),
        }
    }
}
