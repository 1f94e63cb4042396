//! Reads a scheme from TOML. Presets are files in the same syntax.

use toml::de::{DeTable, DeValue};

use super::scheme::{Algorithm, BodyRule, Encoding, Handshake, Part, Place, Scheme};
use crate::config::ConfigError;

macro_rules! presets {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*]
    };
}

/// Each preset's name and text.
pub const PRESETS: &[(&str, &str)] = presets!(
    "standard-webhooks" "stripe" "openemail" "github" "gitea" "gitlab" "bitbucket" "shopify"
    "slack" "paddle" "linear" "zoom" "meta"
);

const KEYS: &str = "preset, signature_header, separator, prefix, ed25519_prefix, encoding, \
    algorithm, signed, key, key_prefix, generate_secret, timestamp, timestamp_unit, tolerance, id, \
    type, subject, occurred_at, body, events, status, handshake, verifier";

impl Scheme {
    /// One of [`PRESETS`].
    pub fn preset(name: &str) -> Result<Self, ConfigError> {
        Self::named(name).map_err(|problem| ConfigError::new("preset", problem))
    }

    /// Reads a source file: a preset, a description, or a preset with some parts replaced.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let at = |offset, problem: &str| ConfigError::at_offset(text, offset, problem);
        let table = DeTable::parse(text)
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        // The preset goes first, so that the other keys override it wherever they stand.
        if let Some(index) = entries.iter().position(|(key, _)| key.get_ref() == "preset") {
            entries.swap(0, index);
        }
        let mut scheme = Self::blank();
        for (key, value) in &entries {
            let name = key.get_ref();
            let result = scheme.set(name, value.get_ref());
            result.map_err(|problem| at(key.span().start, &format!("`{name}` {problem}")))?;
        }
        scheme.check().map_err(|(name, problem)| {
            let key = entries.iter().find(|(key, _)| key.get_ref() == name);
            at(key.map_or(0, |(key, _)| key.span().start), &format!("`{name}` {problem}"))
        })?;
        Ok(scheme)
    }

    fn named(name: &str) -> Result<Self, String> {
        let (name, text) = choose(name, PRESETS.iter().map(|&(name, text)| (name, (name, text))))?;
        Ok(Self { preset: Some(name), ..Self::parse(text).map_err(|error| error.to_string())? })
    }

    fn set(&mut self, key: &str, value: &DeValue<'_>) -> Result<(), String> {
        let text = || value.as_str().ok_or("must be a string in quotes");
        let places = || list(value)?.iter().map(|text| place(text)).collect::<Result<_, String>>();
        match key {
            "preset" => *self = Self::named(text()?)?,
            "signature_header" => self.signature_header = list(value)?,
            "separator" => self.separator = text()?.into(),
            "prefix" => self.prefix = text()?.into(),
            "ed25519_prefix" => self.ed25519_prefix = text()?.into(),
            "encoding" => self.encoding = choose(text()?, Encoding::NAMES)?,
            "algorithm" => {
                use Algorithm::{Ed25519, HmacSha256, HmacSha512, Token};
                let names = ["hmac-sha256", "hmac-sha512", "ed25519", "token"];
                let all = names.into_iter().zip([HmacSha256, HmacSha512, Ed25519, Token]);
                self.algorithm = choose(text()?, all)?;
            }
            "signed" => self.signed = template(text()?)?,
            "key" => self.key = choose(text()?, Encoding::NAMES)?,
            "key_prefix" => self.key_prefix = text()?.into(),
            "generate_secret" => {
                self.generate_secret = value.as_bool().ok_or("must be true or false")?
            }
            "timestamp" => self.timestamp = places()?,
            "timestamp_unit" => self.ticks_per_second = choose(text()?, [("s", 1), ("ms", 1000)])?,
            "tolerance" => {
                self.tolerance = integer(value).ok_or("must be a whole number of seconds")?
            }
            "id" => self.id = places()?,
            "type" => self.event_type = places()?,
            "subject" => self.subject = places()?,
            "occurred_at" => self.occurred_at = places()?,
            "body" => {
                use BodyRule::{Any, Json, JsonOrForm};
                self.body =
                    choose(text()?, [("json", Json), ("json-or-form", JsonOrForm), ("any", Any)])?;
            }
            "events" => self.events = Some(list(value)?),
            "status" => {
                let status = integer(value).filter(|status| (200..300).contains(status));
                self.status = status.ok_or("must be from 200 to 299")? as u16;
            }
            "handshake" => {
                use Handshake::{Meta, Slack, Zoom};
                let all = [
                    ("slack", Some(Slack)),
                    ("zoom", Some(Zoom)),
                    ("meta", Some(Meta)),
                    ("none", None),
                ];
                self.handshake = choose(text()?, all)?;
            }
            "verifier" => self.verifier = Some(text()?.into()),
            _ => return Err(format!("is not a key; the keys are {KEYS}")),
        }
        Ok(())
    }

    /// Refuses a scheme that would look safer than it is, or could accept nothing.
    fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let signs = |part| self.signed.contains(&part);
        let is_pointer = |place: &Place| matches!(place, Place::Pointer(_));
        let outside_body = |places: &[Place]| {
            !places.is_empty()
                && places.iter().all(|p| matches!(p, Place::Header(_) | Place::Entry(_)))
        };
        let built_in = self.verifier.is_none();
        let macs = built_in && self.algorithm != Algorithm::Token;
        let rules = [
            (
                built_in && self.signature_header.is_empty(),
                "signature_header",
                "is needed, unless the file names a `preset`",
            ),
            (macs && self.encoding == Encoding::Text, "encoding", "must be hex or base64"),
            (
                macs && !signs(Part::Body) && !signs(Part::Payload),
                "signed",
                "must hold {body}, or anyone could change it",
            ),
            (
                signs(Part::Id) && !outside_body(&self.id),
                "id",
                "must name a header, since `signed` holds {id}",
            ),
            (
                signs(Part::Timestamp) && !outside_body(&self.timestamp),
                "timestamp",
                "must name a header or an entry, since `signed` holds {timestamp}",
            ),
            (
                macs && !signs(Part::Timestamp) && !self.timestamp.iter().all(is_pointer),
                "timestamp",
                "is not signed: put {timestamp} in `signed`, or use a JSON pointer",
            ),
            (self.id.is_empty(), "id", "must name a place, or be \"body-hash\""),
            (
                self.events.as_ref().is_some_and(Vec::is_empty),
                "events",
                "is empty, so nothing would be stored; leave it out to store every type",
            ),
            (
                self.events.iter().flatten().any(|name| name.contains('*')),
                "events",
                "takes exact types, not wildcards",
            ),
            (
                self.events.is_some() && self.event_type.is_empty(),
                "events",
                "needs `type`, which says where an event's type is",
            ),
        ];
        rules.iter().find(|rule| rule.0).map_or(Ok(()), |&(_, key, problem)| Err((key, problem)))
    }
}

fn choose<T>(
    word: &str,
    all: impl IntoIterator<Item = (&'static str, T)> + Clone,
) -> Result<T, String> {
    let found = all.clone().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    found.map(|(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = all.into_iter().map(|(name, _)| name).collect();
        format!("cannot be `{word}`; it is one of {}", names.join(", "))
    })
}

fn integer(value: &DeValue<'_>) -> Option<u32> {
    value.as_integer().and_then(|number| u32::from_str_radix(number.as_str(), number.radix()).ok())
}

/// One string, or an array of them.
fn list(value: &DeValue<'_>) -> Result<Vec<String>, &'static str> {
    let one = |value: &DeValue<'_>| value.as_str().map(str::to_owned);
    let all = match value.as_array() {
        Some(items) => items.iter().map(|item| one(item.get_ref())).collect(),
        None => one(value).map(|text| vec![text]),
    };
    all.ok_or("must be a string in quotes, or a list of them")
}

fn place(text: &str) -> Result<Place, String> {
    match text.split_once(':').map(|(kind, rest)| (kind, rest.trim())) {
        _ if text.starts_with('/') => Ok(Place::Pointer(text.into())),
        _ if text == "body-hash" => Ok(Place::BodyHash),
        Some(("header", name)) if !name.is_empty() => Ok(Place::Header(name.into())),
        Some(("entry", prefix)) if !prefix.is_empty() => Ok(Place::Entry(prefix.into())),
        _ => Err(format!(
            "cannot be `{text}`; it is /json/pointer, header:Name, entry:prefix or body-hash"
        )),
    }
}

fn template(text: &str) -> Result<Vec<Part>, String> {
    let mut pieces = text.split('{');
    let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().into())];
    for piece in pieces {
        let (name, literal) = piece.split_once('}').ok_or("has a { with no }")?;
        parts.push(match (name, name.strip_prefix("header:")) {
            ("body", _) => Part::Body,
            ("payload", _) => Part::Payload,
            ("id", _) => Part::Id,
            ("timestamp", _) => Part::Timestamp,
            (_, Some(header)) => Part::Header(header.trim().into()),
            _ => return Err(format!(
                "cannot hold {{{name}}}; it takes {{body}}, {{payload}}, {{id}}, {{timestamp}} and {{header:Name}}"
            )),
        });
        parts.push(Part::Text(literal.into()));
    }
    parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
    Ok(parts)
}
