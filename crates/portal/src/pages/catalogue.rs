//! The event types that a customer can subscribe to.

use maud::{Markup, html};
use switchboard_portal_api::PortalEventType;
use switchboard_web::json::tree;
use switchboard_web::parts::{Tone, badge, empty, page_links, wrapping};

use crate::api::Page;
use crate::fields::link;
use crate::layout::{Content, Section};
use crate::trouble::{Result, Trouble};
use crate::visit::Visit;

/// As many types as a form offers.
pub(super) async fn all_types(visit: &Visit<'_>) -> Result<Page<PortalEventType>> {
    visit.get(&["event-types"], &[("limit", "1000")]).await
}

pub(super) async fn list(visit: &Visit<'_>) -> Result<Content> {
    let page: Page<PortalEventType> =
        visit.get(&["event-types"], &[("cursor", visit.query.get("cursor"))]).await?;
    let first = visit.query.has("cursor").then(|| link("events", &[]));
    let next = page.next.map(|next| link("events", &[("cursor", &next)]));
    let markup = html! {
        .stack.tight {
            h1 { "Event types" }
            p.muted {
                "Open a type to see its example and its schema. Every request is signed: see "
                a href="./verify" { "how to verify a signature" } "."
            }
        }
        .card {
            @if page.data.is_empty() {
                (empty("No event types are described yet", "An endpoint can still get all events", html! {}))
            } @else {
                table.stacked {
                    thead { tr { th { "Type" } th { "Description" } } }
                    tbody { @for one in &page.data {
                        tr data-opens {
                            td.lead { a.name href=(link("event", &[("name", &one.name)])) { (wrapping(&one.name)) } " " (deprecation(one)) }
                            td { (one.description) }
                        }
                    } }
                }
            }
            (page_links(first, next, ["First", "Next"]))
        }
    };
    Ok(Content { section: Section::EVENTS, ..Content::new("Event types", markup) })
}

pub(super) async fn one(visit: &Visit<'_>) -> Result<Content> {
    let name = visit.query.optional("name").ok_or_else(Trouble::no_such_page)?;
    let one: PortalEventType = visit.get(&["event-type"], &[("name", name)]).await?;
    let markup = html! {
        .stack.tight {
            nav.crumb aria-label="Breadcrumb" { a href="./events" { "Event types" } }
            .row { h1 { (wrapping(&one.name)) } (deprecation(&one)) }
            p.lines { (one.description) }
            p.muted {
                @if visit.session.svix_format {
                    "The example and the schema describe a request's whole body. "
                } @else {
                    "The example and the schema describe the " code { "data" } " field of a request's body. "
                }
                "See " a href="./verify" { "how to verify a signature" } "."
            }
        }
        .halves { (json_card("Example", one.example.as_deref())) (json_card("Schema", one.schema.as_deref())) }
    };
    Ok(Content { section: Section::EVENTS, ..Content::new(&one.name, markup) })
}

fn deprecation(one: &PortalEventType) -> Markup {
    html! { @if one.deprecated { (badge(Tone::Warn, "Deprecated")) } }
}

fn json_card(title: &str, json: Option<&str>) -> Markup {
    html! {
        section.card aria-label=(title) {
            .head { h2 { (title) } }
            @if let Some(tree) = json.map(tree) {
                .json { (tree.markup) }
                @if !tree.is_whole { p.foot.muted { "Only its start is shown." } }
            } @else {
                p.body.muted { "This type has none." }
            }
        }
    }
}
