//! Reads a few values from a large JSON text in one pass.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::text::{Lossy, string};

/// The deepest nesting of arrays and objects that counts as JSON.
pub const MAX_DEPTH: usize = 512;

/// Checks that `text` is JSON and finds the value at each JSON pointer, without building a tree.
pub(crate) fn pick<'a>(text: &'a str, pointers: &[&str]) -> Result<Vec<Found<'a>>, String> {
    if too_deep(text.as_bytes()) {
        return Err(format!("nested more than {MAX_DEPTH} deep"));
    }
    let (found, result) = match run(text, pointers, false) {
        // Half of a surrogate pair, or 1e999, is JSON that cannot be decoded.
        (_, Err(_)) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            run(text, pointers, true)
        }
        quick => quick,
    };
    result.map(|()| found).map_err(|error| error.to_string())
}

/// As [`pick`], but keeps what came before an error, for a text that was cut short.
pub(crate) fn pick_partly<'a>(
    text: &'a str,
    pointers: &[&str],
) -> (Vec<Found<'a>>, serde_json::Result<()>) {
    run(text, pointers, false)
}

fn run<'a>(
    text: &'a str,
    pointers: &[&str],
    careful: bool,
) -> (Vec<Found<'a>>, serde_json::Result<()>) {
    let mut found = vec![Found(None); pointers.len()];
    let wanted: Vec<_> =
        pointers.iter().enumerate().map(|(slot, pointer)| Wanted::new(slot, pointer)).collect();
    let mut parser = serde_json::Deserializer::from_str(text);
    let result = Picker { wanted: &wanted, found: &mut found, careful }.deserialize(&mut parser);
    (found, result.and_then(|()| parser.end()))
}

/// The value at a pointer. `null` counts as absent.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a>(Option<&'a RawValue>);

impl<'a> Found<'a> {
    pub(crate) fn raw(self) -> Option<&'a str> {
        self.0.map(RawValue::get).filter(|raw| *raw != "null")
    }

    pub(crate) fn string(self) -> Option<String> {
        string(self.raw()?)
    }

    /// A string's text, a number's digits however many there are, `true` or `false`. A string with
    /// half of a surrogate pair keeps its escapes, so that two such ids stay different.
    pub(crate) fn scalar(self) -> Option<String> {
        let raw = self.raw().filter(|raw| !raw.starts_with(['{', '[']))?;
        Some(match raw.strip_prefix('"').and_then(|raw| raw.strip_suffix('"')) {
            Some(escaped) => serde_json::from_str(raw).unwrap_or_else(|_| escaped.to_owned()),
            None => raw.to_owned(),
        })
    }
}

fn too_deep(text: &[u8]) -> bool {
    // Counting vectorises, and clears nearly every real payload without the slower walk.
    let count = |chunk: &[u8]| chunk.iter().map(|&b| u8::from(b | 0x20 == b'{')).sum::<u8>();
    if text.chunks(128).map(|chunk| usize::from(count(chunk))).sum::<usize>() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut rest) = (0usize, text);
    while let Some((byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => rest = after_string(rest),
            b'[' | b'{' if depth == MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// What follows the string that `text` begins inside of. Strings are most of a payload, so they are
/// searched rather than walked.
fn after_string(mut text: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', text) {
        if text[at] == b'"' {
            return &text[at + 1..];
        }
        text = text.get(at + 2..).unwrap_or_default();
    }
    &[]
}

/// One pointer, seen from some level of the document.
struct Wanted<'p> {
    slot: usize,
    key: Cow<'p, str>,
    rest: &'p str,
}

impl<'p> Wanted<'p> {
    fn new(slot: usize, pointer: &'p str) -> Self {
        let path = pointer.strip_prefix('/').unwrap_or(pointer);
        let (key, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let key = match key.contains('~') {
            true => key.replace("~1", "/").replace("~0", "~").into(),
            false => key.into(),
        };
        Self { slot, key, rest }
    }
}

struct Picker<'r, 'de> {
    wanted: &'r [Wanted<'r>],
    found: &'r mut [Found<'de>],
    /// Whether to decode nothing on the way down but keys, at the cost of a pass for each level.
    /// Only for a text that is known to be JSON.
    careful: bool,
}

impl<'de> Picker<'_, 'de> {
    fn descend(self, raw: &'de RawValue) -> serde_json::Result<()> {
        if self.wanted.is_empty() || !raw.get().starts_with(['{', '[']) {
            return Ok(());
        }
        serde_json::Deserializer::from_str(raw.get()).deserialize_any(self)
    }
}

/// The value under one key or index.
struct Member<'m, 'r, 'de>(&'m mut Picker<'r, 'de>, &'m str);

impl<'de> DeserializeSeed<'de> for Member<'_, '_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        let Self(Picker { wanted, found, careful }, key) = self;
        let (mut here, mut below) = (Vec::new(), Vec::new());
        for wanted in wanted.iter().filter(|wanted| wanted.key == key) {
            // Of two members with one name, the last wins whole.
            found[wanted.slot] = Found(None);
            match wanted.rest {
                "" => here.push(wanted.slot),
                rest => below.push(Wanted::new(wanted.slot, rest)),
            }
        }
        if here.is_empty() {
            return Picker { wanted: &below, found, careful: *careful }.deserialize(value);
        }
        let raw = <&RawValue>::deserialize(value)?;
        here.into_iter().for_each(|slot| found[slot] = Found(Some(raw)));
        Picker { wanted: &below, found, careful: *careful }.descend(raw).map_err(D::Error::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Picker<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        match self.wanted {
            [] => IgnoredAny::deserialize(value).map(drop),
            _ if self.careful => {
                self.descend(<&RawValue>::deserialize(value)?).map_err(D::Error::custom)
            }
            _ => value.deserialize_any(self),
        }
    }
}

macro_rules! skip_scalars {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Picker<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        loop {
            let key = match self.careful {
                true => map.next_key()?.map(|Lossy(key)| key.into()),
                false => map.next_key()?.map(|Key(key)| key),
            };
            let Some(key) = key else { return Ok(()) };
            map.next_value_seed(Member(&mut self, &key))?;
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let last = self.wanted.iter().filter_map(|wanted| wanted.key.parse::<usize>().ok()).max();
        for index in 0..=last.unwrap_or(0) {
            if items.next_element_seed(Member(&mut self, &index.to_string()))?.is_none() {
                return Ok(());
            }
        }
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }

    skip_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64));
    skip_scalars!(visit_f64(f64), visit_str(&str));
}
