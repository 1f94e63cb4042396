//! What a scheme knows. `syntax` reads one; `authenticate`, `event` and `sign` run it.

use std::fmt;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::Verifiers;

/// How one provider signs, and where its events keep their id, type, subject and time.
#[derive(Clone)]
pub struct Scheme {
    pub(super) preset: Option<&'static str>,
    pub(super) signature_header: Vec<String>,
    pub(super) separator: String,
    pub(super) prefix: String,
    pub(super) ed25519_prefix: String,
    pub(super) encoding: Encoding,
    pub(super) algorithm: Algorithm,
    pub(super) signed: Vec<Part>,
    pub(super) key: Encoding,
    pub(super) key_prefix: String,
    pub(super) generate_secret: bool,
    pub(super) timestamp: Vec<Place>,
    pub(super) ticks_per_second: i64,
    pub(super) tolerance: u32,
    pub(super) id: Vec<Place>,
    pub(super) event_type: Vec<Place>,
    pub(super) subject: Vec<Place>,
    pub(super) occurred_at: Vec<Place>,
    pub(super) body: BodyRule,
    pub(super) events: Option<Vec<String>>,
    pub(super) status: u16,
    pub(super) handshake: Option<Handshake>,
    pub(super) verifier: Option<String>,
    pub(super) verifiers: Verifiers,
}

impl Scheme {
    /// What a file starts from when it names no preset.
    pub(super) fn blank() -> Self {
        Self {
            preset: None,
            signature_header: Vec::new(),
            separator: String::new(),
            prefix: String::new(),
            ed25519_prefix: String::new(),
            encoding: Encoding::Hex,
            algorithm: Algorithm::HmacSha256,
            signed: vec![Part::Body],
            key: Encoding::Text,
            key_prefix: String::new(),
            generate_secret: false,
            timestamp: Vec::new(),
            ticks_per_second: 1,
            tolerance: 300,
            id: vec![Place::BodyHash],
            event_type: Vec::new(),
            subject: Vec::new(),
            occurred_at: Vec::new(),
            body: BodyRule::Any,
            events: None,
            status: 204,
            handshake: None,
            verifier: None,
            verifiers: &[],
        }
    }

    /// All that `/webhook` needs of the `github` preset, without parsing it in each fresh instance.
    pub(crate) fn github_signature() -> Self {
        let signature_header = vec!["X-Hub-Signature-256".into()];
        Self { signature_header, prefix: "sha256=".into(), ..Self::blank() }
    }

    /// Supplies the verifiers that the scheme's `verifier` may name.
    pub fn with_verifiers(self, verifiers: Verifiers) -> Self {
        Self { verifiers, ..self }
    }

    /// The preset that it started from.
    pub fn preset_name(&self) -> Option<&'static str> {
        self.preset
    }

    /// The verifier that it names, which only a component of your own can supply.
    pub fn verifier_name(&self) -> Option<&str> {
        self.verifier.as_deref()
    }

    /// The status that the provider takes for success.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// How the provider checks a URL, if it does.
    pub fn handshake(&self) -> Option<Handshake> {
        self.handshake
    }

    /// Whether events of this type are to be stored.
    pub fn wants(&self, event_type: Option<&str>) -> bool {
        self.events.as_ref().is_none_or(|all| all.iter().any(|one| Some(&**one) == event_type))
    }
}

/// A provider's way of checking a URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    /// A signed `url_verification` event, answered with its challenge.
    Slack,
    /// A signed `endpoint.url_validation` event, answered with a MAC of its token.
    Zoom,
    /// A GET with a token, answered with its challenge.
    Meta,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Algorithm {
    HmacSha256,
    HmacSha512,
    Ed25519,
    /// The header holds the secret itself.
    Token,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyRule {
    Json,
    JsonOrForm,
    Any,
}

/// One piece of the signed text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    Body,
    /// A form's decoded `payload` field, or else the body.
    Payload,
    Id,
    Timestamp,
    Header(String),
}

/// Where a value is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    Header(String),
    /// The entry of the signature header that has this prefix.
    Entry(String),
    Pointer(String),
    BodyHash,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header {name}"),
            Self::Entry(prefix) => write!(f, "the signature's `{prefix}` entry"),
            Self::Pointer(pointer) => write!(f, "{pointer} in the body"),
            Self::BodyHash => f.write_str("the body's hash"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Text,
    Hex,
    Base64,
}

impl Encoding {
    pub(super) const NAMES: [(&str, Self); 3] =
        [("text", Self::Text), ("hex", Self::Hex), ("base64", Self::Base64)];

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

    pub(super) fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Text => Some(text.into()),
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => Self::BASE64.decode(text).ok(),
        }
    }

    pub(super) fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Text => String::from_utf8_lossy(bytes).into_owned(),
            Self::Hex => hex::encode(bytes),
            Self::Base64 => Self::BASE64.encode(bytes),
        }
    }
}

#[test]
fn the_previews_route_checks_what_the_github_preset_does() {
    let signature = |s: Scheme| {
        let layout = (s.signature_header, s.separator, s.prefix, s.ed25519_prefix, s.encoding);
        (layout, s.algorithm, s.signed, s.key, s.key_prefix, s.timestamp)
    };
    assert_eq!(signature(Scheme::github_signature()), signature(Scheme::preset("github").unwrap()));
}
