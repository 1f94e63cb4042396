//! One endpoint: how it is doing, its settings, and its deliveries.

use maud::{Markup, html};
use switchboard_portal_api::{
    PortalDelivery, PortalDeliveryState, PortalEndpointDetail, PortalEndpointState as State,
};
use switchboard_web::parts::{
    Tone, badge, empty, page_links, relative, relative_or_never, switch, tags, time, wrapping,
};

use super::health;
use super::parts::{
    QUICK_REFRESH, REFRESH, action, delivery_badge, endpoint_badge, is_running, notice, outcome,
    subscriptions,
};
use crate::api::Page;
use crate::fields::link;
use crate::layout::Content;
use crate::trouble::Result;
use crate::visit::Visit;

/// Each list's name in the API, its label, and what it says when it is empty.
const LISTS: [(&str, &str, &str); 3] = [
    ("", "All", "Nothing has been sent to this endpoint yet"),
    ("waiting", "Waiting", "No delivery is waiting"),
    ("failed", "Failed", "No delivery has run out of tries"),
];

pub(super) async fn page(visit: &Visit<'_>) -> Result<Content> {
    let detail = visit.endpoint().await?;
    let list =
        LISTS.into_iter().find(|(name, ..)| *name == visit.query.get("list")).unwrap_or(LISTS[0]);
    let query = [("limit", "25"), ("list", list.0), ("cursor", visit.query.get("cursor"))];
    let deliveries: Page<PortalDelivery> =
        visit.get(&["endpoints", visit.id(), "deliveries"], &query).await?;
    let endpoint = &detail.endpoint;
    let markup = html! {
        (notice(visit))
        #heading .stack.tight data-live {
            nav.crumb aria-label="Breadcrumb" { a href="./" { "Endpoints" } }
            .row { h1.mono { (wrapping(&endpoint.url)) } (endpoint_badge(endpoint)) }
            @if let Some(description) = &endpoint.description { p.muted { (description) } }
        }
        .with-side {
            #status data-live { (health::card(visit, &detail)) }
            #settings .side data-live { (settings(visit, &detail)) }
            (delivery_list(visit, &deliveries, list))
        }
    };
    let is_moving =
        is_running(endpoint) && endpoint.state != State::Failing && endpoint.waiting > 0;
    let refresh_after = Some(if is_moving { QUICK_REFRESH * 2 } else { REFRESH });
    Ok(Content { refresh_after, ..Content::new("Endpoint", markup) })
}

fn settings(visit: &Visit<'_>, detail: &PortalEndpointDetail) -> Markup {
    let endpoint = &detail.endpoint;
    let change = |page: &str, label: &str, what: &str| {
        html! {
            @if visit.may_change() { " · " a href=(visit.link(page)) { (label) span.unseen { " " (what) } } }
        }
    };
    let none = html! { span.muted { "None" } };
    html! {
        section.card aria-labelledby="settings-title" {
            .head {
                h2 #settings-title { "Settings" }
                @if visit.may_change() { a.button.small href=(visit.link("edit")) { "Edit" } }
            }
            .body { dl.facts.stacked.linked {
                dt { "Event types" } dd { (subscriptions(endpoint, 20)) }
                @if !endpoint.channels.is_empty() { dt { "Only from the channels" } dd { (tags(&endpoint.channels)) } }
                dt { "Signing secret" } dd { span.muted { "Hidden" } (change("secret", "Show", "the secret")) }
                dt { "Headers" }
                dd {
                    @if !detail.header_names.is_empty() { (tags(&detail.header_names)) }
                    @else if endpoint.has_headers { "Set" } @else { (none) }
                    (change("headers", "Change", "the headers"))
                }
                dt { "OAuth2" } dd { @if endpoint.has_oauth2 { "Set" } @else { (none) } (change("oauth2", "Change", "OAuth2")) }
                dt { "Client certificate (mTLS)" }
                dd {
                    @if let Some(end) = endpoint.certificate_expires_at { "Valid until " (time(end)) } @else { (none) }
                    (change("certificate", "Change", "the client certificate"))
                }
                dt { "Last success" } dd { (relative_or_never(endpoint.last_success_at)) }
            } }
            @if visit.may_change() && endpoint.state != State::OnHold {
                .foot.row {
                    @if is_running(endpoint) && !endpoint.is_catching_up { (action(&visit.link("pause"), "Pause", false, &[])) }
                    a.button.risky href=(visit.link("remove")) { "Remove" }
                }
            }
        }
    }
}

fn delivery_list(
    visit: &Visit<'_>,
    page: &Page<PortalDelivery>,
    (list, _, if_empty): (&str, &str, &str),
) -> Markup {
    let address = |list: &str, cursor: &str| {
        link("endpoint", &[("id", visit.id()), ("list", list), ("cursor", cursor)])
    };
    let choices = LISTS.map(|(name, label, _)| (label.to_owned(), address(name, ""), name == list));
    let first = visit.query.has("cursor").then(|| address(list, ""));
    let next = page.next.as_ref().map(|next| address(list, next));
    html! {
        section.card aria-labelledby="deliveries-title" {
            .head {
                .row { h2 #deliveries-title { "Deliveries" } (switch("Which deliveries", choices)) }
                form role="search" aria-label="Deliveries" action="./delivery" {
                    input type="hidden" name="id" value=(visit.id());
                    input type="search" name="event" required aria-label="Find an event by its id" placeholder="Find an event id";
                }
            }
            #deliveries data-live {
                @if page.data.is_empty() {
                    (empty(if_empty, "", html! {}))
                } @else {
                    table.stacked {
                        thead { tr { th { "Event" } th.w-m { "Status" } th { "Latest attempt" } th.w-l { "Time" } } }
                        tbody { @for delivery in &page.data { (row(visit, delivery)) } }
                    }
                }
                (page_links(first, next, ["First", "Next"]))
            }
        }
    }
}

fn row(visit: &Visit<'_>, delivery: &PortalDelivery) -> Markup {
    html! {
        tr data-opens {
            td.lead {
                a.name href=(link("delivery", &[("id", visit.id()), ("event", &delivery.event_id)])) {
                    (wrapping(&delivery.event_type))
                }
                @if delivery.is_test { " " (badge(Tone::Plain, "Test")) }
                span.clip.muted.small.mono { (delivery.event_id) }
            }
            td { (delivery_badge(delivery)) }
            td {
                @if let Some(attempt) = delivery.attempts.first() { span.small { (outcome(attempt)) } }
                @if let (Some(next), PortalDeliveryState::Waiting) = (delivery.next_try_at, delivery.state) {
                    span.clip.muted.small { "Due " (relative(next)) }
                }
            }
            td.muted { (time(delivery.created_at)) }
        }
    }
}
