//! The first page: the tenant's endpoints, and how each is doing.

use maud::{Markup, html};
use switchboard_portal_api::{PortalEndpoint, PortalEndpointState as State};
use switchboard_web::parts::{
    clipped_in_the_middle, empty, page_links, relative, relative_or_never,
};
use switchboard_web::words::{number, shortened};

use super::parts::{REFRESH, endpoint_badge, failed_count, notice, subscriptions};
use crate::api::Page;
use crate::fields::link;
use crate::layout::Content;
use crate::trouble::Result;
use crate::visit::Visit;

pub(super) async fn page(visit: &Visit<'_>) -> Result<Content> {
    let cursor = visit.query.get("cursor");
    let page: Page<PortalEndpoint> =
        visit.get(&["endpoints"], &[("limit", "50"), ("cursor", cursor)]).await?;
    let add =
        html! { @if visit.may_change() { a.button.primary href="./add" { "Add an endpoint" } } };
    let first = visit.query.has("cursor").then(|| link("", &[]));
    let next = page.next.map(|next| link("", &[("cursor", &next)]));
    let markup = html! {
        (notice(visit))
        .row.spread {
            .stack.tight {
                h1 { "Endpoints" }
                p.muted { "An endpoint is a URL of yours. We send it a signed request, called a webhook, for each event." }
            }
            @if !page.data.is_empty() { (add) }
        }
        #endpoints .stack data-live {
            @for endpoint in page.data.iter().filter(|one| matches!(one.state, State::Failing | State::Disabled)).take(3) {
                (warning(endpoint))
            }
            .card {
                @if page.data.is_empty() {
                    (empty("You have no endpoints yet", "Events are sent only to the endpoints that exist when they happen", add))
                } @else {
                    table.stacked {
                        thead { tr {
                            th { "Endpoint" } th.w-l { "Status" } th.w-share.optional { "Event types" }
                            th.w-m { "Last success" } th.w-s.number { "Waiting" } th.w-s.number { "Failed" }
                        } }
                        tbody { @for endpoint in &page.data { (row(endpoint)) } }
                    }
                }
                (page_links(first, next, ["First", "Next"]))
            }
        }
    };
    Ok(Content { refresh_after: Some(REFRESH), ..Content::new("Endpoints", markup) })
}

fn warning(endpoint: &PortalEndpoint) -> Markup {
    html! {
        p.notice.bad {
            span.mono { (shortened(&endpoint.url, 80)) }
            @match endpoint.failing_since {
                Some(since) if endpoint.state == State::Failing => { " began to fail " (relative(since)) ". " }
                _ => " is disabled, because it was failing. ",
            }
            a href=(link("endpoint", &[("id", &endpoint.id)])) { "See why" }
        }
    }
}

fn row(endpoint: &PortalEndpoint) -> Markup {
    html! {
        tr id={ "endpoint-" (endpoint.id) } data-opens {
            td.lead {
                a.name href=(link("endpoint", &[("id", &endpoint.id)])) { (clipped_in_the_middle(&endpoint.url)) }
                @if let Some(description) = &endpoint.description { span.clip.muted.small { (description) } }
            }
            td { (endpoint_badge(endpoint)) }
            td.optional { (subscriptions(endpoint, 3)) }
            td data-label="Last success" { (relative_or_never(endpoint.last_success_at)) }
            td.number.muted[endpoint.waiting == 0] data-label="Waiting" { (number(endpoint.waiting)) }
            td.number.muted[endpoint.failed == 0] data-label="Failed" { (failed_count(endpoint)) }
        }
    }
}
