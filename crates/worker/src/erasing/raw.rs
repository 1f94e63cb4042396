//! Whether a filter means bytes that are no valid document: a captured request, or a damaged record.
//! They have no fields to compare, so the filter's values are looked for in their text.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use switchboard_api::{pattern, refused};
use switchboard_ledger::Selection;

use crate::body::text_of;

/// How surely a filter means some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// They are one message, and it matches.
    Surely,
    /// They hold the filter's values, but may be another message, or several.
    Perhaps,
}

/// For a damaged document; `None` if the filter does not mean it.
pub(super) fn judge(selection: &Selection, bytes: &[u8], written_at: Timestamp) -> Option<Verdict> {
    let text = String::from_utf8_lossy(bytes);
    let field = |name: &str| text.split_once(&format!("\"{name}\":")).map(|(_, rest)| rest);
    let has_field = |name: &str, wanted: &Option<String>| {
        let value = || field(name)?.strip_prefix('"')?.split_once('"').map(|(value, _)| value);
        wanted.as_ref().is_none_or(|wanted| value().is_some_and(|it| pattern::matches(wanted, it)))
    };
    let mut is_of_source = has_field("source", &selection.source);
    if selection.is_limited_to_stored_sources() {
        let value = |name| field(name)?.split('"').nth(1);
        is_of_source = match value("stored_for") {
            Some(owner) => selection.includes_owned(value("source")?, Some(owner)),
            None => selection.includes_source(value("source")?),
        };
    }
    if !is_of_source && field("source").is_some() || !mentions(selection, &text, written_at) {
        return None;
    }
    let payload = field("payload_base64").map(decode_base64);
    let payload = payload.as_deref().or(field("payload")).unwrap_or_default();
    let passes = selection
        .payload
        .as_ref()
        .is_none_or(|test| (test.passes)(payload) || (test.passes)(&text));
    let is_one_message = field("split").is_none() && text.matches("\"receipt_id\":").count() <= 1;
    let has_fields = is_of_source
        && has_field("event_id", &selection.event_id)
        && has_field("event_type", &selection.event_type)
        && has_field("subject", &selection.subject);
    match (passes, is_one_message && has_fields) {
        (true, true) => Some(Verdict::Surely),
        (true, false) => Some(Verdict::Perhaps),
        (false, _) => has_clues(selection, &text).then_some(Verdict::Perhaps),
    }
}

/// A refused request was never acknowledged, so it goes if it holds the filter's values anywhere.
pub(super) fn judge_capture(
    selection: &Selection,
    source: &str,
    bytes: &[u8],
    written_at: Timestamp,
) -> Option<Verdict> {
    let kept = str::from_utf8(bytes).ok().and_then(refused::KeptRequest::parse);
    let is_of_source = match kept {
        Some(kept) => selection.includes_owned(source, kept.owner.as_deref()),
        None => selection.includes_source(source),
    };
    (is_of_source && is_meant_request(selection, bytes, written_at)).then_some(Verdict::Surely)
}

/// Whether a refused request holds all the values that a selection names, whatever its source is.
pub(super) fn is_meant_request(selection: &Selection, bytes: &[u8], written_at: Timestamp) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Some((head, body)) = text.split_once("\r\n\r\n") else { return false };
    let body = match head.contains(refused::BASE64) {
        true => {
            let inflated = refused::KeptRequest::parse(&text).and_then(|kept| kept.inflated_body());
            inflated.map_or_else(|| decode_base64(body), |bytes| text_of(&bytes))
        }
        false => body.into(),
    };
    let fields = url::form_urlencoded::parse(body.as_bytes());
    let fields: Vec<_> = fields.map(|(name, value)| format!("{name}={value}")).collect();
    let passes = selection
        .payload
        .as_ref()
        .is_none_or(|test| [&body].into_iter().chain(&fields).any(|text| (test.passes)(text)));
    // A provider's header can hold the event's id, type or subject. What we have added cannot.
    let head = refused::senders_part(head);
    let whole = format!("{head}\n{body}\n{}", fields.join("\n"));
    // `source recover` may yet make a message of it, so `cus_1` must not take `cus_12` with it.
    let values = [&selection.event_id, &selection.event_type, &selection.subject];
    let mut exact = values.into_iter().flatten().filter(|value| !value.contains('*'));
    passes && mentions(selection, &whole, written_at) && exact.all(|value| has_word(&whole, value))
}

/// Whether `word` is in the text, other than as a part of a longer name.
fn has_word(text: &str, word: &str) -> bool {
    let in_a_name = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(in_a_name) && !text[at + word.len()..].starts_with(in_a_name)
    })
}

/// Whether the text has the filter's event id, type and subject somewhere, and is from its period.
/// A filter with `when` means only messages, since a program cannot be run on anything else.
fn mentions(selection: &Selection, text: &str, written_at: Timestamp) -> bool {
    let values = [&selection.event_id, &selection.event_type, &selection.subject];
    !selection.needs_stored_message()
        && selection.message_test.is_none()
        && selection.includes_time(written_at)
        && values.into_iter().flatten().all(|value| pattern::matches(&format!("*{value}*"), text))
}

/// A JSON pointer finds nothing in damaged JSON, but the value that it looks for may be there.
fn has_clues(selection: &Selection, text: &str) -> bool {
    selection.payload.as_ref().filter(|test| test.has_pointers).is_some_and(|test| {
        let unescaped = unescape_ascii(text);
        test.clues.iter().all(|clue| text.contains(clue) || unescaped.contains(clue))
    })
}

/// Replaces each `\u00XX` with the character that it stands for, and drops one that is cut short.
fn unescape_ascii(text: &str) -> String {
    let mut pieces = text.split(r"\u00");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2).unwrap_or(("", piece));
        plain.extend(u8::from_str_radix(digits, 16).map(char::from));
        plain.push_str(rest);
    }
    plain
}

/// Decodes the base64 that `text` starts with, as far as it goes.
fn decode_base64(text: &str) -> String {
    let text = text.trim_start_matches('"');
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=".contains(letter));
    let whole_groups = end.unwrap_or(text.len()) / 4 * 4;
    let bytes = BASE64_STANDARD.decode(&text[..whole_groups]).unwrap_or_default();
    text_of(&bytes)
}
