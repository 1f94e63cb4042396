//! Reading and writing JSON without building a tree.

mod parts;
mod pick;
mod text;

use std::borrow::Cow;
use std::fmt::Write as _;

use serde::Serialize;

pub(crate) use parts::{at, each_item, each_member, put};
pub use pick::MAX_DEPTH;
pub(crate) use pick::{Found, pick, pick_partly};
pub(crate) use text::{escape, string, to_string};

/// The string, number or boolean at each JSON pointer, as text. Nothing is found in a text that is
/// not JSON.
pub fn values_at(text: &str, pointers: &[&str]) -> Vec<Option<String>> {
    match pick(text, pointers) {
        Ok(found) => found.into_iter().map(Found::scalar).collect(),
        Err(_) => vec![None; pointers.len()],
    }
}

pub(crate) fn starts_object(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{')
}

/// A body without the byte-order mark that some senders put before their JSON.
pub(crate) fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// A JSON object whose members stay in the order given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Object(Vec<u8>);

impl Object {
    /// Enough for most log lines and answers.
    const USUAL_BYTES: usize = 256;

    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.start_member();
        text::append(&mut self.0, name);
        self.0.push(b':');
        text::append(&mut self.0, &value);
        self
    }

    pub(crate) fn merge(mut self, other: &Self) -> Self {
        if !other.0.is_empty() {
            self.start_member();
            self.0.extend_from_slice(&other.0);
        }
        self
    }

    pub(crate) fn finish(self) -> String {
        String::from_utf8([b"{", &self.0[..], b"}"].concat()).expect("serde_json writes UTF-8")
    }

    fn start_member(&mut self) {
        match self.0.is_empty() {
            true => self.0.reserve(Self::USUAL_BYTES),
            false => self.0.push(b','),
        }
    }
}

/// Writes characters that a terminal would obey as `\uXXXX`. Compact JSON keeps its meaning.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let obeyed =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_plain = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(obeyed) {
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
    fn pointers_may_repeat_and_a_number_is_an_index_only_as_rfc_6901_writes_one() {
        let text = r#"{"a":[5,6],"1":7}"#;
        let very_deep = "/a".repeat(100_000);
        assert_eq!(
            raws(text, &["/a/1", "/a/1", "/a", "/1", "/a/01", "/a/+1", &very_deep]),
            [Some("6"), Some("6"), Some("[5,6]"), Some("7"), None, None, None]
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
    fn half_a_surrogate_pair_is_json_in_a_key_a_value_or_on_the_way_down() {
        let text = r#"{"\ud83d":1,"a":"\udc00","n":1e999,"b":{"\ud800x":2,"c":"x\ud83d"}}"#;
        let found = pick(text, &["/a/below", "/n/below", "/b/c"]).unwrap();
        assert_eq!([found[0].raw(), found[1].raw()], [None, None]);
        assert_eq!(found[2].string().unwrap(), "x\u{fffd}");
        assert_eq!(found[2].scalar().unwrap(), r"x\ud83d");
        assert!(pick("{\"\n\":1}", &["/a"]).is_err());
    }

    #[test]
    fn a_value_is_put_in_and_no_other_byte_changes() {
        for (text, pointer, expected) in [
            (r#"{ "a": 1.10, "b": "x" }"#, "/b", r#"{ "a": 1.10, "b": 7 }"#),
            (r#"{"a":null}"#, "/a/b", r#"{"a":null,"a":{"b":7}}"#),
            ("{ }", "/a/0/x~1y", r#"{ "a":[{"x/y":7}]}"#),
            (r#"{"a":[{"c":1}]}"#, "/a/0/b", r#"{"a":[{"c":1,"b":7}]}"#),
        ] {
            assert_eq!(put(text, pointer, "7").as_deref(), Some(expected));
        }
        assert_eq!(put("[]", "/a", "7"), None);
    }

    #[test]
    fn controls_are_escaped() {
        assert_eq!(escape_controls("a\u{1b}[0m\u{9b}\u{202e}é"), r"a\u001b[0m\u009b\u202eé");
    }
}
