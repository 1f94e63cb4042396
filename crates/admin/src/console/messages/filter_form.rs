//! The filter, as a form and as chips that each take one option away.

use std::collections::BTreeSet;

use jiff::Timestamp;
use maud::{Markup, html};
use switchboard_operations::{OUTBOX, Paging, Permission, STORED_SOURCES, Scope, State};
use switchboard_web::field::Field;
use switchboard_web::parts::{capitalised, switch, time};

use crate::console::link::Link;
use crate::console::parts::hidden_fields;
use crate::console::problem::Problem;
use crate::console::visit::Visit;

const STATES: [State; 7] = [
    State::Failed,
    State::Pending,
    State::Processed,
    State::Unhandled,
    State::Filtered,
    State::Cancelled,
    State::Superseded,
];

/// The options behind "More filters": each one's name, label and an example.
const FIELDS: [(&str, &str, &str); 15] = [
    ("type", "Type", "invoice.*"),
    ("subject", "Subject", "acme/*"),
    ("event", "Event id", "evt_1NQx"),
    ("tenant", "Tenant", "acme"),
    ("handler", "Handler", "billing"),
    ("endpoint", "Endpoint", "3"),
    ("error", "Error holds", "timed out"),
    ("cause", "Cause is", "exited with 1: no such user"),
    ("search", "Payload holds", "ada@example.com"),
    ("where", "Payload value", "/ref=refs/heads/*"),
    ("when", "jq program accepts", ".payload.amount > 100"),
    ("since", "Received since", "90m, or 2026-03-04"),
    ("until", "Received before", "2026-03-04T05:06:07Z"),
    ("failed_since", "Failed since", "90m, or 2026-03-04"),
    ("failed_until", "Failed before", "2026-03-04T05:06:07Z"),
];

const AGES: [(&str, &str); 3] = [("1h", "Last hour"), ("1d", "Last day"), ("7d", "Last week")];

/// The sources that can be chosen.
pub(super) async fn source_names(
    visit: &Visit,
    scope: &Scope,
) -> Result<BTreeSet<String>, Problem> {
    let mut names = BTreeSet::from([OUTBOX.into()]);
    if visit.caller.may(Permission::SeeSources) {
        let sources = visit.read(visit.operations().sources(scope, &Paging::default())).await?;
        // Each of the rest has a link to its messages on its own page.
        names.extend(sources.next.map(|_| STORED_SOURCES.into()));
        names.extend(sources.data.into_iter().map(|source| source.name));
    }
    names.extend(visit.here().get("source").map(String::from));
    Ok(names)
}

pub(super) fn form(here: &Link, sources: &BTreeSet<String>) -> Markup {
    let here = here.without(&["cursor"]);
    let is_shown = |name: &str, value: &str| {
        let has_field =
            ["q", "source"].contains(&name) || FIELDS.iter().any(|field| field.0 == name);
        // An option that is repeated has a field for its first value only.
        has_field && here.get(name) == Some(value)
    };
    let carried = here.keeping(|name, value| {
        !is_shown(name, value)
            && ["state", "where", "id", "outbox", "without_tests", "ignore_case"].contains(&name)
    });
    let states = STATES.map(|state| (capitalised(state.as_str()), state.as_str()));
    html! {
        form.filters role="search" aria-label="Messages" action="messages" {
            (hidden_fields(&carried))
            .row {
                input type="search" name="q" value=[here.get("q")] aria-label="Find a message"
                    aria-keyshortcuts="/" autocapitalize="off" spellcheck="false"
                    placeholder="Event id, subject, type or payload text";
                select name="source" aria-label="Source" {
                    option value="" { "Any source" }
                    @for name in sources {
                        option value=(name) selected[here.get("source") == Some(name)] { (name) }
                    }
                }
                button.button.primary { "Search" }
            }
            .row.spread {
                (choices(&here, ("state", "State"), "All", &states))
                .row.periods {
                    (period(&here, "since", "Received"))
                    @if shows_failures(&here) { (period(&here, "failed_since", "Last failed")) }
                }
            }
            details {
                summary { "More filters" }
                .card.fields {
                    @for (name, label, example) in FIELDS {
                        @let value = here.get(name).unwrap_or_default();
                        (Field { name, label, value, example: Some(example), ..Field::default() })
                    }
                    .field.last { button.button { "Apply" } }
                }
            }
            (chips(&here))
        }
    }
}

fn shows_failures(here: &Link) -> bool {
    matches!(here.get("state"), Some("failed" | "pending"))
}

/// A choice of how far back to look, labelled with which time it is about.
fn period(here: &Link, name: &str, label: &str) -> Markup {
    let ages = AGES.map(|(age, label)| (label.to_owned(), age));
    html! {
        .row { span.muted.small aria-hidden="true" { (label) } (choices(here, (name, label), "Any time", &ages)) }
    }
}

fn choices(
    here: &Link,
    (name, title): (&str, &str),
    any: &str,
    values: &[(String, &str)],
) -> Markup {
    let any = (any.into(), here.without(&[name]), here.get(name).is_none());
    let each = values.iter().map(|(label, value)| {
        (label.clone(), here.with(name, value), here.get(name) == Some(value))
    });
    switch(title, [any].into_iter().chain(each))
}

/// One for each option that no control in sight shows.
fn chips(here: &Link) -> Markup {
    let is_in_sight = |name: &str, value: &str| match name {
        "failed_since" if !shows_failures(here) => false,
        "since" | "failed_since" => AGES.iter().any(|(age, _)| *age == value),
        "state" => STATES.iter().any(|state| state.as_str() == value),
        name => ["q", "source"].contains(&name),
    };
    let unseen = here.keeping(|name, value| !is_in_sight(name, value));
    html! {
        @if unseen != Link::messages() {
            .row {
                @for (name, value) in unseen.parameters() {
                    @let label = FIELDS.iter().find(|field| field.0 == name).map_or_else(|| capitalised(&name.replace('_', " ")), |field| field.1.into());
                    @let at = value.parse::<Timestamp>().ok().filter(|_| name.ends_with("since") || name.ends_with("until"));
                    a.chip href=(here.keeping(|other, its| (other, its) != (name, value))) {
                        span.unseen { "Remove: " }
                        span.muted { (label) }
                        @if value != "true" || !["outbox", "without_tests", "ignore_case"].contains(&name) {
                            span.clip { @if let Some(at) = at { (time(at)) } @else { (value) } }
                        }
                        span aria-hidden="true" { "×" }
                    }
                }
                a.small href=(Link::messages()) { "Clear all" }
            }
        }
    }
}
