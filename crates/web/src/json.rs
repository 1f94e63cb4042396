//! A payload as a tree that folds.
//!
//! It is cut into tokens and not parsed, so keys keep their order and numbers every digit, and a
//! payload of any size or depth costs no more than the part that is shown.

use std::iter::Peekable;

use maud::{Markup, html};

use crate::words::shortened;

const MAX_VALUES: usize = 3000;
const MAX_DEPTH: usize = 40;
/// The most characters that are shown of one key or value.
const MAX_CHARACTERS: usize = 4000;
/// The most bytes that are looked at.
const MAX_BYTES: usize = 400_000;

/// A payload that is ready for a page.
pub struct Tree {
    /// Goes inside an element with the class `json`.
    pub markup: Markup,
    /// False if anything was left out.
    pub is_whole: bool,
}

/// `json` must be valid, or the start of something valid.
pub fn tree(json: &str) -> Tree {
    let start = &json[..json.floor_char_boundary(MAX_BYTES)];
    let mut writer =
        Writer { tokens: Tokens(start).peekable(), values: 0, is_whole: start.len() == json.len() };
    Tree { markup: writer.value(html! {}, 0), is_whole: writer.is_whole }
}

/// The punctuation, strings and other values of some JSON, which may stop anywhere.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_ascii_start();
        let length = match text.bytes().next()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => Some(1),
            b'"' => {
                let mut is_escaped = false;
                let closes = |byte: u8| {
                    let is_the_end = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    is_the_end
                };
                text.bytes().skip(1).position(closes).map(|inside| inside + 2)
            }
            _ => text.find([',', ']', '}', ' ', '\t', '\r', '\n']),
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        self.0 = rest;
        Some(token)
    }
}

struct Writer<'a> {
    tokens: Peekable<Tokens<'a>>,
    values: usize,
    is_whole: bool,
}

impl Writer<'_> {
    /// The next value on a line that starts with `key`, and the comma after it.
    fn value(&mut self, key: Markup, depth: usize) -> Markup {
        self.values += 1;
        let Some(token) = self.tokens.next() else { return html! {} };
        let (close, is_object) = match token {
            "{" => ("}", true),
            "[" => ("]", false),
            _ => {
                let kind = if token.starts_with('"') { "string" } else { "literal" };
                return html! { div { (key) span.(kind) { (self.readable(token)) } (self.comma()) } };
            }
        };
        if self.tokens.next_if_eq(&close).is_some() {
            return html! { div { (key) (token) (close) (self.comma()) } };
        }
        if depth == MAX_DEPTH {
            self.skip_to_the_close();
            return html! { div { (key) (token) " … " (close) (self.comma()) } };
        }
        let mut members = Vec::new();
        while self.tokens.peek().is_some_and(|next| *next != close) && self.values < MAX_VALUES {
            let key = if is_object {
                self.key()
            } else {
                html! {}
            };
            members.push(self.value(key, depth + 1));
        }
        if self.tokens.next_if_eq(&close).is_none() {
            self.skip_to_the_close();
            members.push(html! { div { "…" } });
        }
        html! {
            details open {
                summary data-end=(close) { (key) (token) }
                .members { @for member in members { (member) } }
                div { (close) (self.comma()) }
            }
        }
    }

    fn key(&mut self) -> Markup {
        let name = self.tokens.next().unwrap_or_default();
        self.tokens.next_if_eq(&":");
        html! { span { (self.readable(name)) } ": " }
    }

    fn comma(&mut self) -> &'static str {
        if self.tokens.next_if_eq(&",").is_some() { "," } else { "" }
    }

    fn skip_to_the_close(&mut self) {
        self.is_whole = false;
        let mut depth = 1;
        while depth > 0
            && let Some(token) = self.tokens.next()
        {
            match token {
                "{" | "[" => depth += 1,
                "}" | "]" => depth -= 1,
                _ => {}
            }
        }
    }

    /// A string keeps only the escapes that it needs, so that `Jos\u00e9` reads as a name.
    fn readable(&mut self, token: &str) -> String {
        let plain = serde_json::from_str::<String>(token)
            .map(|text| serde_json::Value::from(text).to_string());
        let text = plain.as_deref().unwrap_or(token);
        let shown = shortened(text, MAX_CHARACTERS);
        self.is_whole &= shown == text;
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a reader sees, on one line.
    fn text(tree: &Tree) -> String {
        let pieces = tree
            .markup
            .0
            .split('<')
            .map(|piece| piece.split_once('>').map_or("", |(_, text)| text));
        pieces.collect::<String>().replace("&quot;", "\"")
    }

    #[test]
    fn order_digits_and_repeated_keys_are_kept() {
        let tree = tree(
            r#"{"z":[1.10,12345678901234567890123 ,{}],"z":"a\\","a":"Jos\u00e9 \"<b>\"","s":"\ud800"}"#,
        );
        let expected = r#"{"z": [1.10,12345678901234567890123,{}],"z": "a\\","a": "José \"&lt;b&gt;\"","s": "\ud800"}"#;
        assert_eq!((text(&tree).as_str(), tree.is_whole), (expected, true));
    }

    #[test]
    fn a_long_wide_or_deep_payload_is_cut_and_says_so() {
        let long = format!("\"{}\"", "é".repeat(1_000_000));
        let wide = format!("[{}1]", "1,".repeat(100_000));
        let deep = format!("[{}{},7]", "[".repeat(100_000), "]".repeat(100_000));
        for json in [&long, &wide, &deep] {
            let tree = tree(json);
            assert!(!tree.is_whole && tree.markup.0.len() < 200_000, "{}", tree.markup.0.len());
        }
        assert!(text(&tree(&deep)).ends_with(",7]"));
    }
}
