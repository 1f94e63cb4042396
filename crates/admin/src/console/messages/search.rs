//! The one search box. Its text is looked for where an index can find it at once, and else in payloads.

use maud::{Markup, html};
use switchboard_operations::{Error, Filter, Operations, Paging, Result, Scope};

use crate::console::link::Link;

/// Some text, and what it is taken for.
pub(super) struct Search {
    text: String,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    EventId,
    Subject,
    Type,
    Payload,
}

impl Place {
    const IN_ORDER: [Self; 4] = [Self::EventId, Self::Subject, Self::Type, Self::Payload];

    fn option(self, filter: &mut Filter) -> &mut Option<String> {
        match self {
            Self::EventId => &mut filter.event,
            Self::Subject => &mut filter.subject,
            Self::Type => &mut filter.event_type,
            Self::Payload => &mut filter.search,
        }
    }

    fn alone(self, text: &str) -> Filter {
        let mut filter = Filter::default();
        *self.option(&mut filter) = Some(text.into());
        filter
    }

    fn plural(self) -> &'static str {
        match self {
            Self::EventId => "event ids",
            Self::Subject => "subjects",
            Self::Type => "types",
            Self::Payload => "payloads",
        }
    }
}

impl Search {
    /// Takes the text for the first thing that any message has it as, and that `filter` leaves open.
    pub(super) async fn read(
        operations: &Operations,
        scope: &Scope,
        text: &str,
        filter: &Filter,
    ) -> Result<Self> {
        let mut filter = filter.clone();
        for place in Place::IN_ORDER {
            if place.option(&mut filter).is_some() {
                continue;
            }
            if place == Place::Payload
                || !operations
                    .list(scope, &place.alone(text), &Paging::first(1))
                    .await?
                    .data
                    .is_empty()
            {
                return Ok(Self { text: text.into(), place });
            }
        }
        let problem = "only one text can be looked for in payloads: clear it or the search box";
        Err(Error::invalid("search", problem))
    }

    pub(super) fn is_in_payloads(&self) -> bool {
        self.place == Place::Payload
    }

    pub(super) fn narrow(&self, mut filter: Filter) -> Filter {
        *self.place.option(&mut filter) = Some(self.text.clone());
        filter
    }

    /// Says where the text was looked for, and offers the payloads if it was not there.
    pub(super) fn explain(&self, here: &Link) -> Markup {
        html! {
            p.muted.small {
                @if self.is_in_payloads() {
                    "No event id, subject or type fits, so payloads were searched."
                } @else {
                    "Found among " (self.place.plural()) ". "
                    a href=(here.without(&["q", "cursor"]).with("search", &self.text)) {
                        "Look in " (Place::Payload.plural()) " instead"
                    }
                }
            }
        }
    }
}
