//! The audit trail: who changed what, and who read a secret.

use axum::Extension;
use axum::http::StatusCode;
use maud::{Markup, html};
use switchboard_operations::{AuditEntry, AuditFilter, Error, Page, Paging, Permission};
use switchboard_web::field::Field;
use switchboard_web::parts::{empty, time};

use super::layout::Width;
use super::link::Link;
use super::parts::{mistake_in, pager};
use super::problem::{Answer, Problem};
use super::visit::Visiting;

const PAGE_SIZE: usize = 50;
/// Each filter's name, label and example.
const FILTERS: [(&str, &str, &str); 5] = [
    ("actor", "Actor", "A token's or user's name"),
    ("object", "Object", "endpoint:3, or endpoint"),
    ("tenant", "Tenant", ""),
    ("since", "Since", "2d, or 2030-03-04"),
    ("until", "Until", "90m, or 2030-03-05"),
];

pub(super) async fn page(Extension(visit): Visiting) -> Answer {
    let (here, scope) = (visit.here(), visit.scope(Permission::Oversee)?);
    if here.tidied() != *here {
        return Ok(visit.redirect(&here.tidied()));
    }
    // A mistyped filter must not look as if it had matched everything.
    if let Some((name, _)) =
        here.parameters().find(|(name, _)| *name != "cursor" && !is_filter(name))
    {
        return Err(Problem::invalid(format!("the audit trail has no filter `{name}`")));
    }
    let [actor, object, tenant, since, until] =
        FILTERS.map(|(name, ..)| here.get(name).map(String::from));
    let filter = AuditFilter { actor, object, tenant, since, until };
    let paging = Paging { limit: Some(PAGE_SIZE), cursor: here.get("cursor").map(String::from) };
    let (page, mistake) = match visit.read(visit.operations().audit(&scope, &filter, &paging)).await
    {
        Ok(page) => (Some(page), None),
        Err(error) if error.field.as_deref().is_some_and(is_filter) => (None, Some(error)),
        Err(error) => return Err(error.into()),
    };
    let content = html! {
        .stack.tight {
            h1 { "Audit" }
            p.muted { "Every change, and every reading of a secret, newest first." }
        }
        (form(here, mistake.as_ref()))
        @if let Some(page) = &page { #entries .card { (entries(here, page)) } }
    };
    let mut response = visit.page("Audit", Width::Full, content);
    if mistake.is_some() {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    Ok(response)
}

fn is_filter(name: &str) -> bool {
    FILTERS.iter().any(|(known, ..)| *known == name)
}

fn form(here: &Link, error: Option<&Error>) -> Markup {
    html! {
        form.card action="audit" aria-label="Filter the audit trail" {
            .fields {
                @for (name, label, example) in FILTERS {
                    (Field {
                        name,
                        label,
                        value: here.get(name).unwrap_or_default(),
                        example: Some(example).filter(|example| !example.is_empty()),
                        error: error.map(mistake_in),
                        ..Field::default()
                    })
                }
            }
            .foot.row {
                button.button.small { "Filter" }
                @if *here != Link::to("audit") { a.button.small.quiet href="./audit" { "Clear the filters" } }
            }
        }
    }
}

fn entries(here: &Link, page: &Page<AuditEntry>) -> Markup {
    let narrowed = |name: &str, value: &str| here.without(&["cursor"]).with(name, value);
    html! {
        @if page.data.is_empty() && *here == Link::to("audit") {
            (empty("Nothing has been recorded yet", "Changes appear here as they are made", html! {}))
        } @else if page.data.is_empty() {
            (empty("No entries match", "All the filters must hold at once", html! {}))
        } @else {
            table.stacked {
                thead { tr {
                    th.w-l { "Time" } th.w-m { "Actor" } th.w-m { "Action" } th.w-share { "Object" } th { "Details" }
                } }
                tbody {
                    @for entry in &page.data {
                        tr {
                            td.muted { (time(entry.time)) }
                            td data-label="By" { a href=(narrowed("actor", &entry.actor)) { (entry.actor) } }
                            td { (entry.action) }
                            td.lead {
                                a href=(narrowed("object", &entry.object)) { (entry.object) }
                                @if let Some(tenant) = &entry.tenant { div.small.muted { "Tenant " (tenant) } }
                            }
                            td.mono { @for change in entry.changes() { div { (change) } } }
                        }
                    }
                }
            }
        }
        (pager(here, page.next.as_deref(), ["Newest", "Older"]))
    }
}
