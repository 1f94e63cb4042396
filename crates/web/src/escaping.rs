//! The last step in making a page.

use maud::{Markup, PreEscaped};
use switchboard_api::json::escape_controls;

/// Shows direction overrides and other control characters as `\uXXXX`, as the command line does, in
/// a page's text and tooltips. Form fields keep them, since their values are sent back.
///
/// maud has escaped every `<`, `>` and `"` in the content, so those that remain are the page's own.
pub fn with_controls_escaped(page: &str) -> Markup {
    const LAYOUT: [char; 3] = ['\n', '\r', '\t'];

    let mut escaped = String::with_capacity(page.len());
    let mut push = |text: &str, is_shown: bool| {
        for piece in text.split_inclusive(LAYOUT) {
            let line = if is_shown { piece.trim_end_matches(LAYOUT) } else { "" };
            escaped.extend([&*escape_controls(line), &piece[line.len()..]]);
        }
    };
    for piece in page.split_inclusive('>') {
        let (text, tag) = piece.split_at(piece.find('<').unwrap_or(piece.len()));
        push(text, tag != "</textarea>");
        let mut is_tooltip = false;
        for part in tag.split_inclusive('"') {
            push(part, is_tooltip);
            is_tooltip = part.ends_with(" title=\"");
        }
    }
    PreEscaped(escaped)
}

#[test]
fn controls_are_escaped_where_they_are_shown_and_kept_where_they_are_sent() {
    let text = "<\"\u{202e}\n";
    let page = maud::html! { p title=(text) { (text) } input value=(text); textarea { (text) } };
    let escaped = with_controls_escaped(&page.0).0;
    let (shown, sent) = escaped.split_once("<input").unwrap();
    assert_eq!(shown, "<p title=\"&lt;&quot;\\u202e\n\">&lt;&quot;\\u202e\n</p>");
    assert_eq!(sent, page.0.split_once("<input").unwrap().1);
}
