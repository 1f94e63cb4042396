//! The event catalogue.

use axum::Extension;
use maud::{Markup, html};
use switchboard_operations::{EventType, Paging, Permission};
use switchboard_web::parts::{Tone, badge, empty};

use super::layout::Width;
use super::link::Link;
use super::parts::pager;
use super::problem::Answer;
use super::visit::Visiting;

const PAGE_SIZE: usize = 50;

pub(super) async fn page(Extension(visit): Visiting) -> Answer {
    let here = visit.here();
    visit.scope(Permission::Look)?;
    let paging = Paging { limit: Some(PAGE_SIZE), cursor: here.get("cursor").map(String::from) };
    let page = visit.read(visit.operations().catalogue(&paging)).await?;
    let content = html! {
        .stack.tight {
            nav.crumb aria-label="Breadcrumb" { a href="./endpoints" { "Endpoints" } " / Event catalogue" }
            h1 { "Event catalogue" }
            p.muted { "The types of event that your application has described, in order of name." }
        }
        #types .card {
            @if page.data.is_empty() {
                (empty("The catalogue is empty", "Fill it with `switchboard catalogue load FILE`, or through the API", html! {}))
            } @else {
                table.stacked {
                    thead { tr { th.w-share { "Type" } th { "Description" } } }
                    tbody { @for one in &page.data { (row(one)) } }
                }
            }
            (pager(here, page.next.as_deref(), ["First", "Next"]))
        }
    };
    Ok(visit.page("Event catalogue", Width::Full, content))
}

fn row(one: &EventType) -> Markup {
    html! {
        tr {
            td.lead {
                a.name href=(Link::messages().with("type", &one.name)) { (one.name) }
                @if one.deprecated { " " (badge(Tone::Warn, "Deprecated")) }
                @if one.archived { " " (badge(Tone::Plain, "Archived")) }
            }
            td {
                p.lines { (one.description) }
                @for (title, json) in [("Example", &one.example), ("Schema", &one.schema)] {
                    @if let Some(json) = json {
                        details { summary { (title) } p.mono.lines { (json.get()) } }
                    }
                }
            }
        }
    }
}
