//! The parts of pages that only the console has. The others are in [`switchboard_web::parts`].

use maud::{Markup, html};
use switchboard_operations::{DeliveryState, Error, State};
use switchboard_web::field::Mistake;
use switchboard_web::parts::{Tone, badge, capitalised, page_links};
use switchboard_web::words::number;

use super::link::Link;

pub(super) fn state_badge(state: State) -> Markup {
    let tone = match state {
        State::Processed => Tone::Good,
        State::Pending => Tone::Warn,
        State::Failed => Tone::Bad,
        _ => Tone::Plain,
    };
    badge(tone, &capitalised(state.as_str()))
}

pub(super) fn delivery_badge(state: DeliveryState) -> Markup {
    let tone = match state {
        DeliveryState::Processed | DeliveryState::Delivered => Tone::Good,
        DeliveryState::Pending
        | DeliveryState::Blocked
        | DeliveryState::Running
        | DeliveryState::Offered => Tone::Warn,
        DeliveryState::Failed => Tone::Bad,
        DeliveryState::Superseded | DeliveryState::Cancelled | DeliveryState::Filtered => {
            Tone::Plain
        }
    };
    badge(tone, &capitalised(state.as_str()))
}

/// A number that leads to its messages. Zero is drawn faintly, and a `tone` marks any other.
pub(super) fn count_link(count: usize, tone: Option<Tone>, link: &Link) -> Markup {
    html! {
        @match tone {
            _ if count == 0 => a.muted href=(link) { "0" },
            Some(tone) => a.toned.(tone) href=(link) { strong { (number(count)) } },
            None => a href=(link) { (number(count)) },
        }
    }
}

/// Links to the next page and back to the first, if there are several.
pub(super) fn pager(here: &Link, next: Option<&str>, labels: [&str; 2]) -> Markup {
    let first = here.get("cursor").map(|_| here.without(&["cursor"]));
    page_links(first, next.map(|next| here.with("cursor", next)), labels)
}

/// Carries a link's parameters through a form.
pub(super) fn hidden_fields(link: &Link) -> Markup {
    html! { @for (name, value) in link.parameters() { input type="hidden" name=(name) value=(value); } }
}

/// An error as a form's fields need it.
pub(super) fn mistake_in(error: &Error) -> Mistake<'_> {
    Mistake { field: error.field.as_deref(), message: &error.message }
}
