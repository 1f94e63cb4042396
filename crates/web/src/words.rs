//! Numbers and lengths of time, as people write them.

use std::fmt::Display;

use jiff::SignedDuration;

/// A whole number that is not negative, with a comma before each three digits.
pub fn number(value: impl Display) -> String {
    let mut text = value.to_string();
    for position in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(position, ',');
    }
    text
}

/// Such as `1 message` or `1,200 messages`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// In one unit, rounded down.
pub fn span(length: SignedDuration) -> String {
    match length.as_secs().max(0) {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// Such as `40 ms` or `1.5 s`.
pub fn milliseconds(count: i64) -> String {
    match count {
        ..1000 => format!("{count} ms"),
        1000..120_000 => format!("{:.1} s", count as f64 / 1000.0),
        _ => span(SignedDuration::from_millis(count)),
    }
}

/// Such as `12 bytes` or `1.5 kB`.
pub fn bytes(count: usize) -> String {
    match count {
        ..1000 => counted(count, "byte"),
        1000..1_000_000 => format!("{:.1} kB", count as f64 / 1e3),
        _ => format!("{:.1} MB", count as f64 / 1e6),
    }
}

/// The start of `text`, with an ellipsis if there is more.
pub fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

#[test]
fn digits_are_grouped_in_threes() {
    let grouped = [0, 999, 1000, 12_345, 100_000, 1_234_567].map(number);
    assert_eq!(grouped, ["0", "999", "1,000", "12,345", "100,000", "1,234,567"]);
}
