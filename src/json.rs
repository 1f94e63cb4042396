//! Reading a few values from a large JSON text in one pass, and writing small objects.

use std::borrow::Cow;
use std::fmt::{self, Write as _};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The deepest nesting of arrays and objects that counts as JSON.
pub const MAX_DEPTH: usize = 512;

/// Checks that `text` is JSON and finds the value at each JSON pointer, without building a tree.
pub(crate) fn pick<'a>(text: &'a str, pointers: &[&str]) -> Result<Vec<Found<'a>>, String> {
    if too_deep(text.as_bytes()) {
        return Err(format!("nested more than {MAX_DEPTH} deep"));
    }
    let (found, result) = pick_partly(text, pointers);
    result.map(|()| found).map_err(|error| error.to_string())
}

/// As [`pick`], but keeps what came before an error, for a text that was cut short.
pub(crate) fn pick_partly<'a>(
    text: &'a str,
    pointers: &[&str],
) -> (Vec<Found<'a>>, serde_json::Result<()>) {
    let mut found = vec![Found(None); pointers.len()];
    let wanted: Vec<_> =
        pointers.iter().enumerate().map(|(slot, pointer)| Wanted::new(slot, pointer)).collect();
    let mut parser = serde_json::Deserializer::from_str(text);
    let result = Picker { wanted: &wanted, found: &mut found }.deserialize(&mut parser);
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
        serde_json::from_str(self.raw()?).ok()
    }

    /// A string's text, or a number's digits however many there are.
    pub(crate) fn scalar(self) -> Option<String> {
        let number = self.raw()?.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if number { self.raw().map(str::to_owned) } else { self.string() }
    }
}

pub(crate) fn starts_object(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{')
}

fn too_deep(text: &[u8]) -> bool {
    // Counting vectorises, and clears nearly every real payload without the slower walk.
    let count = |chunk: &[u8]| chunk.iter().map(|&b| u8::from(b | 0x20 == b'{')).sum::<u8>();
    if text.chunks(128).map(|chunk| usize::from(count(chunk))).sum::<usize>() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut quoted, mut bytes) = (0usize, false, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' => drop(bytes.next()),
            b'[' | b'{' if !quoted && depth == MAX_DEPTH => return true,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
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
}

/// The value under one key or index.
struct Member<'m, 'r, 'de>(&'m mut Picker<'r, 'de>, &'m str);

impl<'de> DeserializeSeed<'de> for Member<'_, '_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        let Self(Picker { wanted, found }, key) = self;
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
            return Picker { wanted: &below, found }.deserialize(value);
        }
        let raw = <&RawValue>::deserialize(value)?;
        here.into_iter().for_each(|slot| found[slot] = Found(Some(raw)));
        if below.is_empty() {
            return Ok(());
        }
        let mut again = serde_json::Deserializer::from_str(raw.get());
        Picker { wanted: &below, found }.deserialize(&mut again).map_err(serde::de::Error::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Picker<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        match self.wanted {
            [] => IgnoredAny::deserialize(value).map(drop),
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

        while let Some(Key(key)) = map.next_key()? {
            map.next_value_seed(Member(&mut self, &key))?;
        }
        Ok(())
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

/// A JSON object whose members stay in the order given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Object(String);

impl Object {
    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        self.0.extend([comma, &to_string(name), ":", &to_string(&value)]);
        self
    }

    pub(crate) fn merge(mut self, other: &Self) -> Self {
        let comma = if self.0.is_empty() || other.0.is_empty() { "" } else { "," };
        self.0.extend([comma, &other.0]);
        self
    }

    pub(crate) fn finish(self) -> String {
        ["{", &self.0, "}"].concat()
    }
}

/// For this crate's own types, whose keys are all strings.
pub(crate) fn to_string<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).expect("strings, numbers and string-keyed maps always serialise")
}

/// Writes characters that a terminal would obey as `\uXXXX`. Compact JSON keeps its meaning.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let obeyed =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(obeyed) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match obeyed(c) {
            true => drop(write!(escaped, "\\u{:04x}", c as u32)),
            false => escaped.push(c),
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raws<'a>(text: &'a str, pointers: &[&str]) -> Vec<Option<&'a str>> {
        pick(text, pointers).unwrap().into_iter().map(Found::raw).collect()
    }

    #[test]
    fn pointers_reach_members_items_and_their_parents() {
        let text = r#"{"a":{"b":[5,{"c":1e999}],"x/y~":true},"n":null,"s":"t"}"#;
        assert_eq!(
            raws(text, &["/a/b/1/c", "/a/b/0", "/a/x~1y~0", "/n", "/s/deeper", "/a/b/7", "/s"]),
            [Some("1e999"), Some("5"), Some("true"), None, None, None, Some(r#""t""#)]
        );
    }

    #[test]
    fn the_last_of_two_members_wins_whole() {
        let found = raws(r#"{"a":{"x":1,"y":2},"\u0061":{"y":3}}"#, &["/a/x", "/a/y"]);
        assert_eq!(found, [None, Some("3")]);
    }

    #[test]
    fn nesting_is_limited_but_brackets_in_strings_are_not_nesting() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(pick(&nested(MAX_DEPTH), &[]).is_ok());
        assert!(pick(&nested(MAX_DEPTH + 1), &[]).is_err());
        assert!(pick(&format!(r#"["\"{}"]"#, "{".repeat(9999)), &[]).is_ok());
    }

    #[test]
    fn controls_are_escaped() {
        assert_eq!(escape_controls("a\u{1b}[0m\u{9b}\u{202e}é"), r"a\u001b[0m\u009b\u202eé");
    }
}
