//! The tenants that have records.

use axum::Extension;
use maud::{Markup, html};
use switchboard_operations::{Paging, Permission, Tenant};
use switchboard_web::parts::{empty, time};

use super::layout::Width;
use super::link::Link;
use super::parts::pager;
use super::problem::Answer;
use super::visit::Visiting;

const PAGE_SIZE: usize = 100;

pub(super) async fn page(Extension(visit): Visiting) -> Answer {
    let (here, scope) = (visit.here(), visit.scope(Permission::Look)?);
    let paging = Paging { limit: Some(PAGE_SIZE), cursor: here.get("cursor").map(String::from) };
    let page = visit.read(visit.operations().tenants(&scope, &paging)).await?;
    let content = html! {
        .stack.tight {
            nav.crumb aria-label="Breadcrumb" { a href="./endpoints" { "Endpoints" } " / Tenants" }
            h1 { "Tenants" }
            p.muted { "Each tenant that has had an endpoint or has been given a name, oldest first." }
        }
        #tenants .card {
            @if page.data.is_empty() {
                (empty("No tenant has a record yet", "Add an endpoint for a tenant, or run `switchboard tenant set`", html! {}))
            } @else {
                (table(&page.data))
            }
            (pager(here, page.next.as_deref(), ["First", "Next"]))
        }
    };
    Ok(visit.page("Tenants", Width::Full, content))
}

fn table(tenants: &[Tenant]) -> Markup {
    html! {
        table.stacked {
            thead { tr { th.w-share { "Name" } th { "Tenant" } th { "Metadata" } th.w-m { "Messages" } th.w-l.number { "Added" } } }
            tbody {
                @for one in tenants {
                    tr {
                        td.lead { a.name href=(Link::to("endpoints").with("tenant", &one.tenant)) { (one.name) } }
                        td.mono { (one.tenant) @if one.id != one.tenant { div.small.muted { (one.id) } } }
                        td.mono { @for (name, value) in &one.metadata { div { (name) ": " (value) } } }
                        td { a href=(Link::messages().with("tenant", &one.tenant)) aria-label={ "Messages of " (one.name) } { "Messages" } }
                        td.number.muted { (time(one.created_at)) }
                    }
                }
            }
        }
    }
}
