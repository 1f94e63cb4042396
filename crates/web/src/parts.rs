//! The small pieces that pages are made of. maud escapes whatever is put into them.

use jiff::Timestamp;
use maud::{Markup, Render, html};

use crate::words::span;

/// How good or bad something is. It renders as the name of a class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Tone {
    Good,
    Warn,
    Bad,
    Plain,
}

impl Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(match self {
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Plain => "plain",
        });
    }
}

/// A word on a coloured ground.
pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

/// For our own words, which start with an ASCII letter or are left as they are.
pub fn capitalised(text: &str) -> String {
    let mut text = text.to_owned();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// One of our own messages as a sentence, with what it puts between backticks set as code.
pub fn sentence(text: &str) -> Markup {
    html! {
        (with_code(&capitalised(text)))
        @if !text.is_empty() && !text.ends_with(['.', '?']) { "." }
    }
}

/// Text in which what stands between backticks is set as code.
pub fn with_code(text: &str) -> Markup {
    html! {
        @for (position, piece) in text.split('`').enumerate() {
            @if position % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

/// How much of a time is written.
#[derive(Clone, Copy)]
pub enum Detail {
    /// The date, and the time to the second.
    Full,
    /// The weekday, the hour and the minute.
    Day,
    /// The hour and the minute.
    Clock,
}

/// A time in UTC, which the script puts into the local zone.
pub fn time_in(detail: Detail, at: Timestamp) -> Markup {
    let (name, format) = match detail {
        Detail::Full => ("full", "%b %-d, %H:%M:%S"),
        Detail::Day => ("day", "%a %H:%M"),
        Detail::Clock => ("clock", "%H:%M"),
    };
    html! {
        time datetime=(format!("{at:.3}")) title=(in_utc(at)) data-time=(name) {
            (at.strftime(format).to_string())
        }
    }
}

/// The same with its date and its seconds.
pub fn time(at: Timestamp) -> Markup {
    time_in(Detail::Full, at)
}

/// Such as `4 min ago` or `in 2 h`.
pub fn relative(at: Timestamp) -> Markup {
    let age = Timestamp::now().duration_since(at);
    html! {
        time datetime=(format!("{at:.3}")) title=(in_utc(at)) {
            @if age.as_secs() < 0 { "in " (span(-age)) } @else { (span(age)) " ago" }
        }
    }
}

/// The same, or `Never`.
pub fn relative_or_never(at: Option<Timestamp>) -> Markup {
    at.map_or_else(|| html! { span.muted { "Never" } }, relative)
}

fn in_utc(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S%.3f UTC").to_string()
}

/// A type or a URL that wraps after a dot or a slash, and not within a word.
pub fn wrapping(name: &str) -> Markup {
    html! { @for piece in name.split_inclusive(['.', '/']) { (piece) wbr; } }
}

/// Text on one line that loses its middle if there is no room, since URLs often differ only at the end.
pub fn clipped_in_the_middle(text: &str) -> Markup {
    const KEPT_AT_THE_END: usize = 20;

    let end = text.char_indices().nth_back(KEPT_AT_THE_END - 1).map_or(0, |(index, _)| index);
    html! { span.clip-middle { span.clip { (text[..end]) } span { (text[end..]) } } }
}

/// Names in a row.
pub fn tags(names: &[String]) -> Markup {
    html! { span.tags { @for name in names { span.tag { (name) } } } }
}

/// What a card shows when it has nothing: why, and what to do next.
pub fn empty(title: &str, advice: &str, next: Markup) -> Markup {
    html! { .empty { strong { (title) } p { (sentence(advice)) } (next) } }
}

/// A choice among views.
pub fn switch(
    label: &str,
    choices: impl IntoIterator<Item = (String, impl Render, bool)>,
) -> Markup {
    html! {
        nav.switch aria-label=(label) {
            @for (name, link, is_current) in choices {
                a href=(link) aria-current=[is_current.then_some("true")] { (name) }
            }
        }
    }
}

/// Says whether the page is updating, and pauses that.
pub fn live_button() -> Markup {
    html! {
        button #toggle-live .button.small.quiet type="button" title="Pause or resume updates"
            data-needs-script hidden { span.dot.good {} "Live" }
    }
}

/// It shows only where the browser offers the clipboard.
pub fn copy_button(text: &str, label: &str) -> Markup {
    html! {
        button.button.small type="button" data-copy=(text) hidden { (label) }
    }
}

/// A page that says what a button will do, and has the button.
pub fn question(title: &str, action: &impl Render, body: Markup, buttons: Markup) -> Markup {
    html! {
        form #question .card.form method="post" action=(action) {
            .body.stack { h1 { (title) } (body) }
            .foot.row { (buttons) }
        }
    }
}

/// Links back to the first page of a list and on to the next, where there are such pages.
pub fn page_links<Link: Render>(
    first: Option<Link>,
    next: Option<Link>,
    labels: [&str; 2],
) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.foot.row.spread aria-label="Pages" {
                span { @if let Some(first) = first { a.button.small href=(first) { (labels[0]) } } }
                @if let Some(next) = next { a.button.small href=(next) rel="next" { (labels[1]) } }
            }
        }
    }
}

/// For a page's footer: names the time zone, and holds what the script says to screen readers.
pub fn zone_note() -> Markup {
    html! {
        span.row {
            span { "Times are in " span #zone { "UTC" } "." }
            button #toggle-zone .button.small.quiet type="button" hidden { "Use UTC" }
            span #announcer .unseen role="status" {}
        }
    }
}
