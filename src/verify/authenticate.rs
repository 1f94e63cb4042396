//! The one place where a signature is checked.

use std::borrow::Cow;

use jiff::Timestamp;
use subtle::ConstantTimeEq;

use super::key::{Key, ed25519_matches, same_secret};
use super::scheme::{Algorithm, Part, Place, Scheme};
use super::{Error, Event, Rejection, payload};
use crate::config::ConfigError;
use crate::http::Headers;
use crate::json;

/// Each Ed25519 signature costs a pass over the body, so their number is limited. Any number of
/// HMACs costs one pass for each secret.
pub const MAX_ED25519_SIGNATURES: usize = 4;

/// A body that one of the secrets signed. Only [`Scheme::authenticate`] makes one.
pub struct Verified<'a> {
    pub(super) scheme: &'a Scheme,
    pub(super) headers: &'a Headers,
    pub(super) body: Cow<'a, [u8]>,
    position: usize,
}

impl Verified<'_> {
    /// The bytes that were signed.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Which secret matched, counting from 1; the last, if several did.
    pub fn secret_position(&self) -> usize {
        self.position
    }
}

impl Scheme {
    /// Checks the signature and its time, then reads the event. `body` is the raw bytes.
    pub fn verify<'a>(
        &'a self,
        secrets: &[impl AsRef<str>],
        headers: &'a Headers,
        body: &'a [u8],
        now: Timestamp,
    ) -> Result<Event<'a>, Error> {
        self.authenticate(secrets, headers, body, now)?.event()
    }

    /// Checks the signature and its time, and nothing else.
    pub fn authenticate<'a>(
        &'a self,
        secrets: &[impl AsRef<str>],
        headers: &'a Headers,
        body: &'a [u8],
        now: Timestamp,
    ) -> Result<Verified<'a>, Error> {
        let keys = self.keys(secrets)?;
        let body = self.signed_body(headers, body);
        let matches: Vec<bool> = match &self.verifier {
            None => self.check_signatures(&keys, headers, &body)?,
            Some(name) => {
                let (_, verifier) =
                    self.verifiers.iter().find(|(known, _)| known == name).ok_or_else(|| {
                        ConfigError::new("verifier", format!("this build has none called `{name}`"))
                    })?;
                let check = |secret: &str| verifier.verify(secret, headers, &body, now);
                secrets.iter().map(AsRef::as_ref).map(check).collect::<Result<_, _>>()?
            }
        };
        let index = matches.iter().rposition(|&matched| matched).ok_or(Rejection::NoMatch)?;
        // After the signature, so that a complaint about the clock is never a forger's doing.
        self.check_time(headers, &body, now)?;
        Ok(Verified { scheme: self, headers, body, position: index + 1 })
    }

    /// For each key, whether it made one of the signatures offered.
    fn check_signatures(
        &self,
        keys: &[Key],
        headers: &Headers,
        body: &[u8],
    ) -> Result<Vec<bool>, Rejection> {
        let [macs, public] = self.offered(headers)?;
        let text = self.signed_text(headers, body)?;
        let parts: Vec<&[u8]> = text.iter().map(AsRef::as_ref).collect();
        let matches = |key: &Key| match key {
            Key::Shared(_) if macs.is_empty() => false,
            Key::Shared(key) => {
                let ours = self.mac(key, &parts);
                let same = |theirs: &Vec<u8>| match self.algorithm {
                    Algorithm::Token => same_secret(&ours, theirs),
                    _ => ours.ct_eq(theirs).into(),
                };
                macs.iter().fold(false, |any, theirs| any | same(theirs))
            }
            Key::Public(key) => {
                public.iter().any(|theirs| ed25519_matches(key, &parts.concat(), theirs))
            }
        };
        Ok(keys.iter().map(matches).collect())
    }

    /// The well-formed MACs and Ed25519 signatures in the header. Other versions are skipped.
    fn offered(&self, headers: &Headers) -> Result<[Vec<Vec<u8>>; 2], Rejection> {
        let name = || format!("header {}", self.signature_header.join(" or "));
        let header = self.signature(headers).ok_or_else(|| Rejection::Missing(name()))?;
        let decode = |prefix: &str, length: Option<usize>| -> Vec<Vec<u8>> {
            let decoded =
                self.entries(&header, prefix).filter_map(|text| self.encoding.decode(text));
            decoded.filter(|bytes| length.is_none_or(|length| bytes.len() == length)).collect()
        };
        let (macs, mut public) = match self.algorithm {
            Algorithm::HmacSha256 => (decode(&self.prefix, Some(32)), Vec::new()),
            Algorithm::HmacSha512 => (decode(&self.prefix, Some(64)), Vec::new()),
            Algorithm::Token => {
                (self.entries(&header, &self.prefix).map(Vec::from).collect(), Vec::new())
            }
            Algorithm::Ed25519 => (Vec::new(), decode(&self.prefix, Some(64))),
        };
        if !self.ed25519_prefix.is_empty() {
            public.extend(decode(&self.ed25519_prefix, Some(64)));
        }
        let problem = if public.len() > MAX_ED25519_SIGNATURES {
            format!("it has more than {MAX_ED25519_SIGNATURES} Ed25519 signatures")
        } else if macs.is_empty() && public.is_empty() {
            format!("it has no `{}<{}>` of the right length", self.prefix, self.encoding.name())
        } else {
            return Ok([macs, public]);
        };
        Err(Rejection::Malformed(name(), problem))
    }

    fn check_time(&self, headers: &Headers, body: &[u8], now: Timestamp) -> Result<(), Rejection> {
        let Some(first) = self.timestamp.first().filter(|_| self.tolerance > 0) else {
            return Ok(());
        };
        let find = |place: &Place| match place {
            Place::Pointer(pointer) => {
                json::pick(str::from_utf8(body).ok()?, &[pointer]).ok()?[0].scalar()
            }
            _ => self.find_in_headers(place, headers),
        };
        let text = self.timestamp.iter().find_map(find);
        let text = text.ok_or_else(|| Rejection::Missing(first.to_string()))?;
        let signed = match (text.parse::<i64>(), text.parse::<Timestamp>()) {
            (Ok(ticks), _) => ticks / self.ticks_per_second,
            (_, Ok(time)) => time.as_second(),
            _ => return Err(Rejection::Malformed(first.to_string(), "it is not a time".into())),
        };
        let age = now.as_second().saturating_sub(signed);
        match age.unsigned_abs() <= self.tolerance.into() {
            true => Ok(()),
            false => Err(Rejection::Skew { age, tolerance: self.tolerance }),
        }
    }

    /// Where only a form's `payload` is signed, it alone is the body from here on.
    pub(super) fn signed_body<'a>(&self, headers: &Headers, body: &'a [u8]) -> Cow<'a, [u8]> {
        let wrapped = self.signed.contains(&Part::Payload) && payload::is_form(headers);
        match wrapped.then(|| payload::form_field(body)).flatten() {
            Some(text) => text.into_owned().into_bytes().into(),
            None => body.into(),
        }
    }

    pub(super) fn signed_text<'a>(
        &'a self,
        headers: &Headers,
        body: &'a [u8],
    ) -> Result<Vec<Cow<'a, [u8]>>, Rejection> {
        let first = |places: &[Place]| {
            let found = places.iter().find_map(|place| self.find_in_headers(place, headers));
            found
                .map(|text| text.into_bytes().into())
                .ok_or_else(|| Rejection::Missing(places[0].to_string()))
        };
        let bytes = |part: &'a Part| match part {
            Part::Text(text) => Ok(text.as_bytes().into()),
            Part::Body | Part::Payload => Ok(body.into()),
            Part::Id => first(&self.id).and_then(|id: Cow<'_, [u8]>| match swallows_a_body(&id) {
                true => Err(Rejection::Malformed(
                    self.id[0].to_string(),
                    "it holds a time and the start of a body".into(),
                )),
                false => Ok(id),
            }),
            Part::Timestamp => first(&self.timestamp),
            Part::Header(name) => first(&[Place::Header(name.clone())]),
        };
        self.signed.iter().map(bytes).collect()
    }

    pub(super) fn find_in_headers(&self, place: &Place, headers: &Headers) -> Option<String> {
        match place {
            Place::Header(name) => headers.get(name).map(Cow::into_owned),
            Place::Entry(prefix) => {
                self.entries(&self.signature(headers)?, prefix).next().map(str::to_owned)
            }
            Place::Pointer(_) | Place::BodyHash => None,
        }
    }

    fn signature<'a>(&self, headers: &'a Headers) -> Option<Cow<'a, str>> {
        self.signature_header.iter().find_map(|name| headers.get(name))
    }

    /// What follows `prefix` in each entry that has it. In a list, `key = value` may have spaces.
    fn entries<'a>(&'a self, header: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let listed = !self.separator.is_empty();
        let entries = header.splitn(if listed { usize::MAX } else { 1 }, self.separator.as_str());
        entries.filter_map(move |entry| match prefix.strip_suffix('=').filter(|_| listed) {
            Some(key) => {
                entry.split_once('=').filter(|(k, _)| k.trim() == key).map(|(_, v)| v.trim())
            }
            None => entry.trim().strip_prefix(prefix),
        })
    }
}

/// `id.time.body` can be cut in another place if the body holds a time too, and the same signature
/// would then pass for a new event. Such an id has the real time and the body's first byte in it.
fn swallows_a_body(id: &[u8]) -> bool {
    id.windows(11).any(|text| text[..9].iter().all(u8::is_ascii_digit) && b"{[".contains(&text[10]))
}
