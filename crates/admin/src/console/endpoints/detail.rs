//! One endpoint, and its secret.

use axum::Extension;
use maud::{Markup, html};
use switchboard_operations::{
    Delivery, DeliveryState, Endpoint, Filter, Format, Paging, Permission, State, Target,
};
use switchboard_web::parts::{
    Tone, copy_button, empty, live_button, relative, relative_or_never, tags, time, wrapping,
};
use switchboard_web::words::shortened;

use super::changes::Change;
use super::shared::{Health, identity, open};
use crate::Load;
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::parts::{count_link, delivery_badge};
use crate::console::pausing::{pause_buttons, pause_notice};
use crate::console::problem::{Answer, Segments};
use crate::console::visit::Visiting;

const RECENT: usize = 25;

pub(super) async fn page(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    let (scope, endpoint) = open(&visit, Permission::Look, id).await?;
    let (any, paging) = (Filter::default(), Paging::first(RECENT));
    let reading = visit.operations().endpoint_deliveries(&scope, id, &any, &paging);
    let recent = visit.read_if_quick(Load::Read, reading).await?;
    let (title, messages) = (format!("Endpoint {id}"), Link::messages().with("endpoint", id));
    let content = html! {
        #endpoint .stack data-live {
            .stack.tight {
                nav.crumb aria-label="Breadcrumb" { a href="./endpoints" { "Endpoints" } " / " (id) }
                .row.spread {
                    .row { h1 { (wrapping(&endpoint.url)) } (Health::of(&endpoint).badge()) }
                    @if visit.may_change() { (buttons(&endpoint)) }
                }
                @if let Some(description) = &endpoint.description { p.muted.lines { (description) } }
            }
            (warning(&endpoint))
        }
        .with-side {
            section #about .card.side aria-labelledby="facts" data-live {
                .head { h2 #facts { "Details" } }
                (facts(&endpoint, visit.caller.may(Permission::SeeSecret)))
                @if visit.may_change() {
                    .foot.row {
                        (Change::Rotate.button(id))
                        @if endpoint.active { (Change::Disable.button(id)) }
                        (Change::Remove.button(id))
                    }
                }
            }
            section.card aria-labelledby="recent" {
                .head {
                    h2 #recent { "Recent deliveries" }
                    .row {
                        (live_button())
                        a.button.small href=(messages.with("state", "failed")) { "Failed" }
                        a.button.small href=(messages) { "All" }
                    }
                }
                #deliveries data-live {
                    @match &recent {
                        None => .empty { (visit.loading("Loading")) },
                        Some(page) if page.data.is_empty() => (empty(
                            "Nothing has been sent to it yet",
                            "It gets the events of its types that are emitted from now on. A test shows whether it answers",
                            html! {},
                        )),
                        Some(page) => (table(&page.data)),
                    }
                }
            }
        }
    };
    Ok(visit.live_page(&title, content))
}

pub(super) async fn secret(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    let scope = visit.scope(Permission::SeeSecret)?;
    let found = visit.read(visit.operations().endpoint_secret(&scope, id)).await?;
    let content = html! {
        .card.form {
            .body.stack {
                h1 { "The secret of endpoint " (id) }
                p.muted { "Give it to the endpoint's owner, who verifies each webhook with any Standard Webhooks library." }
                (identity(&found.endpoint))
                .row.block { code #secret .grow { (found.secret) } (copy_button(&found.secret, "Copy")) }
            }
            .foot.row { a.button.primary href=(Link::endpoint(id)) { "Go to the endpoint" } }
        }
    };
    Ok(visit.page("Secret", Width::Narrow, content))
}

fn buttons(endpoint: &Endpoint) -> Markup {
    html! {
        .row {
            @if endpoint.active {
                (Change::Test.button(endpoint.id))
                (Change::Recover.button(endpoint.id))
            } @else {
                (Change::Enable.button(endpoint.id))
            }
            (pause_buttons(&Target::endpoint(endpoint.id), &endpoint.pause))
            a.button.small href=(Link::endpoint(endpoint.id).join("edit")) { "Edit…" }
        }
    }
}

fn warning(endpoint: &Endpoint) -> Markup {
    html! {
        @if !endpoint.active {
            p.notice.plain { "It is disabled, and is sent nothing. Once it is enabled, it can be sent what it has missed." }
        } @else if let Some(since) = endpoint.failing_since {
            p.notice.(if endpoint.untried { Tone::Warn } else { Tone::Bad }) {
                "Every attempt has failed since " (time(since)) ", " (relative(since)) "."
                @if endpoint.untried { " It has not been tried since it was enabled or its URL was changed." }
            }
        }
        (pause_notice(&endpoint.pause))
        @if let Some(until) = endpoint.paused_until {
            p.notice.warn { "It has asked to be left alone until " (time(until)) "." }
        }
    }
}

fn facts(endpoint: &Endpoint, may_see_secret: bool) -> Markup {
    let waiting = Link::in_state(State::Pending).with("endpoint", endpoint.id);
    let none = || html! { span.muted { "None" } };
    html! {
        dl.body.facts {
            dt { "Tenant" }
            dd {
                @match &endpoint.tenant {
                    Some(tenant) => a href=(Link::messages().with("tenant", tenant)) { (tenant) },
                    None => (none()),
                }
            }
            dt { "Types" } dd { (tags(&endpoint.events)) }
            @if !endpoint.channels.is_empty() { dt { "Channels" } dd { (tags(&endpoint.channels)) } }
            @if let Some(uid) = &endpoint.uid { dt { "Uid" } dd { (wrapping(uid)) } }
            @if endpoint.format == Format::Svix { dt { "Format" } dd { "Svix: the payload alone" } }
            dt { "Last success" } dd { (relative_or_never(endpoint.last_success_at)) }
            dt { "Waiting" } dd { (count_link(endpoint.waiting, Some(Tone::Warn), &waiting)) }
            dt { "Rate limit" } dd { @if let Some(rate) = &endpoint.rate { (rate) } @else { (none()) } }
            dt { "Own headers" } dd { @if endpoint.has_headers { "Set, and never shown" } @else { (none()) } }
            @if endpoint.has_oauth2 { dt { "OAuth2" } dd { "Set, and never shown" } }
            @if let Some(at) = endpoint.certificate_expires_at { dt { "Client certificate" } dd { "Good until " (time(at)) } }
            @if !endpoint.metadata.is_empty() {
                dt { "Metadata" } dd { @for (name, value) in &endpoint.metadata { div { (wrapping(name)) ": " (wrapping(value)) } } }
            }
            @if may_see_secret {
                dt { "Secret" } dd { a href=(Link::endpoint(endpoint.id).join("secret")) { "Show the secret" } }
            }
        }
    }
}

fn table(deliveries: &[Delivery]) -> Markup {
    html! {
        table.stacked {
            thead { tr {
                th.w-m { "State" } th { "Type" } th.w-s.number { "Attempts" } th.w-m.number { "Next" }
                th.w-l.number { "Emitted" }
            } }
            tbody {
                @for delivery in deliveries {
                    tr id={ "message-" (delivery.message) } data-opens {
                        td { (delivery_badge(delivery.state)) }
                        td.lead {
                            a.name.clip href=(Link::message(delivery.message)) {
                                (delivery.event_type.as_deref().unwrap_or("No type"))
                            }
                            @if let Some(error) = &delivery.error {
                                span.clip.small.muted { (shortened(error, 300)) }
                            }
                        }
                        td.number data-label="Attempts" { (delivery.attempts.len()) }
                        td.number.muted {
                            @if let Some(due) = delivery.due_at { (relative(due)) }
                            @else if delivery.paused { "Not while paused" }
                            @else if delivery.state == DeliveryState::Pending { "Not while disabled" }
                        }
                        td.number.muted { (time(delivery.received_at)) }
                    }
                }
            }
        }
    }
}
