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
    let mut wanted = Vec::new();
    for (slot, pointer) in pointers.iter().enumerate() {
        Wanted::add(&mut wanted, pointer, slot);
    }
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

/// A key or an index that some of the pointers go through. The pointers are made into a tree of these
/// once, so a text that repeats a key costs no more than any other.
struct Wanted<'p> {
    key: Cow<'p, str>,
    /// The key as an index, if it is one.
    index: Option<usize>,
    /// The positions of the pointers that end here.
    ending: Vec<usize>,
    /// The same for those that end here or below.
    passing: Vec<usize>,
    below: Vec<Self>,
}

impl<'p> Wanted<'p> {
    fn add(mut level: &mut Vec<Self>, pointer: &'p str, slot: usize) {
        // Nothing is found deeper than this, and dropping the tree takes stack for each level.
        let mut keys =
            pointer.strip_prefix('/').unwrap_or(pointer).splitn(MAX_DEPTH + 1, '/').peekable();
        while let Some(key) = keys.next() {
            let key: Cow<'_, str> = match key.contains('~') {
                true => key.replace("~1", "/").replace("~0", "~").into(),
                false => key.into(),
            };
            let position = level.iter().position(|known| known.key == key).unwrap_or_else(|| {
                level.push(Self::new(key));
                level.len() - 1
            });
            let wanted = &mut level[position];
            wanted.passing.push(slot);
            if keys.peek().is_none() {
                wanted.ending.push(slot);
            }
            level = &mut wanted.below;
        }
    }

    fn new(key: Cow<'p, str>) -> Self {
        let index = key.parse().ok().filter(|index: &usize| index.to_string() == key);
        Self { key, index, ending: Vec::new(), passing: Vec::new(), below: Vec::new() }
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
struct Member<'m, 'r, 'de> {
    picker: &'m mut Picker<'r, 'de>,
    wanted: Option<&'r Wanted<'r>>,
}

impl<'de> DeserializeSeed<'de> for Member<'_, '_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        let Some(wanted) = self.wanted else { return IgnoredAny::deserialize(value).map(drop) };
        let Picker { found, careful, .. } = self.picker;
        // Of two members with one name, the last wins whole.
        wanted.passing.iter().for_each(|&slot| found[slot] = Found(None));
        let below = Picker { wanted: &wanted.below, found, careful: *careful };
        if wanted.ending.is_empty() {
            return below.deserialize(value);
        }
        let raw = <&RawValue>::deserialize(value)?;
        wanted.ending.iter().for_each(|&slot| below.found[slot] = Found(Some(raw)));
        below.descend(raw).map_err(D::Error::custom)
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
            let wanted = self.wanted.iter().find(|wanted| wanted.key == key);
            map.next_value_seed(Member { picker: &mut self, wanted })?;
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        for index in 0.. {
            let wanted = self.wanted.iter().find(|wanted| wanted.index == Some(index));
            if items.next_element_seed(Member { picker: &mut self, wanted })?.is_none() {
                break;
            }
        }
        Ok(())
    }

    skip_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64));
    skip_scalars!(visit_f64(f64), visit_str(&str));
}
