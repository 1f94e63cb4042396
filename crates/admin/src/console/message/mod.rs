//! One message: what it held, and all that has happened to it.

mod timeline;

use axum::Extension;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use maud::{Markup, html};
use switchboard_operations::{Error, Filter, Message, OUTBOX, Permission, Record, State};
use switchboard_web::parts::{copy_button, empty, live_button, time, with_code, wrapping};
use switchboard_web::words::{bytes, shortened};

use super::actions::MessageAction;
use super::layout::Width;
use super::link::Link;
use super::parts::state_badge;
use super::problem::{Answer, Problem, Segments};
use super::visit::{Visit, Visiting};

pub(super) async fn page(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    let message = read(&visit, id).await?;
    let record = &message.record;
    let title = record.event_type.as_deref().unwrap_or("A message with no type");
    let is_live = record.state == State::Pending;
    let content = html! {
        .stack.tight {
            nav.crumb aria-label="Breadcrumb" { a href=(Link::messages()) { "Messages" } " / " (id) }
            .row {
                #heading .row.spread.grow data-live {
                    .row { h1 { (wrapping(title)) } (state_badge(record.state)) }
                    @if visit.may_change() && record.erased_at.is_none() { (buttons(&message)) }
                }
                @if is_live { (live_button()) }
            }
        }
        .with-side {
            #deliveries .stack data-live { (timeline::deliveries(&visit, &message)) (handlers_card(&message)) }
            #about .stack.side data-live { (facts(record)) (request_card(&message)) (timeline::history(&message)) }
            (payload_card(&message))
        }
    };
    let title = format!("Message {id}");
    Ok(match is_live {
        true => visit.live_page(&title, content),
        false => visit.page(&title, Width::Full, content),
    })
}

/// The payload byte for byte, as text that no browser will take for a page.
pub(super) async fn payload(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8")], read_payload(&visit, id).await?)
        .into_response())
}

pub(super) async fn download(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    let headers = [
        (CONTENT_TYPE, "application/json".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"message-{id}.json\"")),
    ];
    Ok((headers, read_payload(&visit, id).await?).into_response())
}

async fn read(visit: &Visit, id: i64) -> Result<Message, Problem> {
    let scope = visit.scope(Permission::Look)?;
    Ok(visit.read(visit.operations().show(&scope, id)).await?)
}

async fn read_payload(visit: &Visit, id: i64) -> Result<String, Problem> {
    let payload = read(visit, id).await?.payload;
    let payload = payload.ok_or_else(|| Error::not_found(format!("payload in message {id}")))?;
    Ok(Box::<str>::from(payload).into())
}

fn buttons(Message { record, deliveries, .. }: &Message) -> Markup {
    let has_effect = |action| match action {
        // A replay routes an inbound message that has no deliveries, unless it was refused.
        MessageAction::Replay if deliveries.is_empty() => {
            record.source != OUTBOX && record.refusal.is_none()
        }
        MessageAction::Replay | MessageAction::Retry => {
            deliveries.iter().any(|one| timeline::would_change(action, one))
        }
        MessageAction::Cancel | MessageAction::Erase => true,
    };
    let (filter, here) = (Filter::message(record.id), Link::message(record.id));
    html! {
        .row {
            @for action in MessageAction::ALL {
                @if action.suits(Some(record.state)) && has_effect(action) { (action.button(&filter, &here)) }
            }
        }
    }
}

/// What the handlers would make of it now, where the deliveries do not already say that.
fn handlers_card(Message { handlers, .. }: &Message) -> Markup {
    const SHOWN_LETTERS: usize = 20_000;

    html! {
        @if !handlers.is_empty() {
            section.card aria-labelledby="handlers-now" {
                .head { h2 #handlers-now { "As the handlers are configured now" } }
                .divided {
                    @for view in handlers {
                        .body.stack.tight id={ "view-" (view.handler) } {
                            p.toned[view.error.is_some()].bad[view.error.is_some()] {
                                a href={ "./sources#handler-" (view.handler) } { (view.handler) } " " (with_code(&view.describe()))
                            }
                            @if let Some(body) = &view.body { pre.block tabindex="0" { (shortened(body, SHOWN_LETTERS)) } }
                        }
                    }
                }
            }
        }
    }
}

fn facts(record: &Record) -> Markup {
    let others = |name: &str, value: &str| {
        html! { a href=(Link::messages().with(name, value)) { (wrapping(value)) } }
    };
    html! {
        section.card aria-labelledby="facts" {
            .head { h2 #facts { "Details" } (copy_button(&record.event_id, "Copy event id")) }
            dl.body.facts {
                dt { "Event id" } dd { code { (record.event_id) } }
                dt { "Source" } dd { (others("source", &record.source)) }
                @if let Some(name) = &record.event_type { dt { "Type" } dd { (others("type", name)) } }
                @if let Some(subject) = &record.subject { dt { "Subject" } dd { (others("subject", subject)) } }
                @if let Some(tenant) = &record.tenant { dt { "Tenant" } dd { (others("tenant", tenant)) } }
                @if let Some(label) = &record.label { dt { "Label" } dd { (label) } }
                @if let Some(at) = record.occurred_at { dt { "Occurred" } dd { (time(at)) } }
                dt { @if record.source == OUTBOX { "Emitted" } @else { "Received" } }
                dd { (time(record.received_at)) }
                dt { "In UTC" } dd { code { (format!("{:.3}", record.received_at)) } }
            }
        }
    }
}

/// What was kept of the provider's request, if anything was.
fn request_card(Message { headers, query, .. }: &Message) -> Markup {
    html! {
        @if !headers.is_empty() || query.is_some() {
            section.card aria-labelledby="request" {
                .head { h2 #request { "Request" } }
                dl.body.facts.stacked {
                    @if let Some(query) = query { dt { "Query" } dd { code { "?" (query) } } }
                    @for (name, value) in headers { dt { (name) } dd { code { (value) } } }
                }
            }
        }
    }
}

fn payload_card(message: &Message) -> Markup {
    let here = Link::message(message.record.id);
    html! {
        section #payload .card aria-labelledby="payload-title" {
            @if let Some(payload) = &message.payload {
                @let tree = switchboard_web::json::tree(payload.get());
                .head {
                    .row { h2 #payload-title { "Payload" } span.muted.small { (bytes(payload.get().len())) } }
                    .row {
                        button #toggle-folds .button.small.quiet type="button" data-needs-script hidden { "Fold all" }
                        button.button.small type="button" data-copy-from=(here.join("payload")) hidden { "Copy" }
                        a.button.small href=(here.join("payload")) { "Raw" }
                        a.button.small href=(here.join("download")) { "Download" }
                    }
                }
                @if !tree.is_whole {
                    .body { p.notice.plain {
                        "This payload is large, so only part of it is shown. Copy, Raw and Download give all of it."
                    } }
                }
                .json { (tree.markup) }
            } @else {
                .head { h2 #payload-title { "Payload" } }
                (empty("The payload has been erased", "Its event id stays, so a redelivery is still a duplicate", html! {}))
            }
        }
    }
}
