//! The parts of a filter that read payloads.

use std::sync::Arc;

use serde_json::value::RawValue;
use switchboard_ledger::PayloadTest;
use switchboard_worker::config::Condition;

use crate::error::{Error, Result};

/// The test that `search` and `where` make together; `None` if neither is given.
pub(crate) fn test(search: Option<&str>, conditions: &[String]) -> Result<Option<PayloadTest>> {
    if search.is_none() && conditions.is_empty() {
        return Ok(None);
    }
    let mut clues = Vec::from_iter(search.and_then(clue));
    let mut parsed = Vec::new();
    for text in conditions {
        let (pointer, pattern) = text.split_once('=').ok_or_else(|| {
            Error::invalid(
                "where",
                format!("`{text}` is not /pointer=PATTERN, such as /ref=refs/heads/*"),
            )
        })?;
        let condition = Condition::new(pointer.into(), vec![pattern.into()]);
        parsed.push(condition.map_err(|why| Error::invalid("where", why))?);
        clues.extend(clue(pattern));
    }
    let search = search.map(String::from);
    let passes = move |payload: &str| {
        search.as_ref().is_none_or(|text| holds(payload, text))
            && Condition::all_hold(&parsed, payload)
    };
    Ok(Some(PayloadTest {
        clues,
        extract: |record, body| switchboard_worker::payload(record, body).map(|raw| raw.get()),
        passes: Arc::new(passes),
    }))
}

/// The longest piece of `text` that is written the same in any JSON, since nothing escapes it.
fn clue(text: &str) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " _.,:@-".contains(letter);
    let longest = text.split(|letter| !is_plain(letter)).max_by_key(|piece| piece.len());
    longest.filter(|piece| !piece.is_empty()).map(String::from)
}

/// Whether JSON holds some text, as it is written or within a string that has escapes. Senders
/// differ in what they escape, and `José` must find `Jos\u00e9`.
fn holds(json: &str, text: &str) -> bool {
    if json.contains(text) {
        return true;
    }
    let mut rest = if json.contains('\\') { json } else { "" };
    while let Some(quote) = rest.find('"') {
        let mut strings =
            serde_json::Deserializer::from_str(&rest[quote..]).into_iter::<&RawValue>();
        let Some(Ok(string)) = strings.next().map(|raw| raw.map(RawValue::get)) else {
            return false;
        };
        let unescaped = string.contains('\\').then(|| serde_json::from_str::<String>(string));
        if unescaped.is_some_and(|string| string.is_ok_and(|string| string.contains(text))) {
            return true;
        }
        rest = &rest[quote + string.len()..];
    }
    false
}

#[test]
fn a_search_sees_through_escapes() {
    let json = r#"{"a":"\ud800 \"","name":"Jos\u00e9","url":"a\/b","n":12}"#;
    for text in ["José", "a/b", r#""n":12"#, r"Jos\u00e9"] {
        assert!(holds(json, text) && clue(text).is_none_or(|clue| json.contains(&clue)), "{text}");
    }
    assert!(!holds(json, "josé"));
}
