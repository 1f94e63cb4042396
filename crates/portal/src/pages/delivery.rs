//! One delivery with its payload and attempts, sending it again, and sending a test.

use axum::http::Method;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::json;
use switchboard_portal_api::{
    PortalAttempt, PortalDelivery, PortalDeliveryDetail, PortalDeliveryState as State,
    PortalEndpoint, PortalEventType,
};
use switchboard_web::json::tree;
use switchboard_web::parts::{Tone, badge, relative, time, wrapping};
use switchboard_web::words::{bytes, counted, milliseconds};

use super::catalogue::all_types;
use super::parts::{
    Form, QUICK_REFRESH, REFRESH, answer, breadcrumb, delivery_badge, is_running, notice, outcome,
};
use crate::api::{Call, Changed};
use crate::fields::link;
use crate::layout::Content;
use crate::trouble::{Result, Trouble};
use crate::visit::{Answer, Visit, go_to, once_field};

fn event_id<'a>(visit: &'a Visit<'_>) -> Result<&'a str> {
    visit.query.optional("event").ok_or_else(Trouble::no_such_page)
}

pub(super) async fn page(visit: &Visit<'_>) -> Result<Content> {
    let (path, query) = (["endpoints", visit.id(), "delivery"], [("event_id", event_id(visit)?)]);
    let detail: PortalDeliveryDetail = visit.get(&path, &query).await?;
    let (endpoint, delivery) = (visit.endpoint().await?.endpoint, &detail.delivery);
    let markup = html! {
        (notice(visit))
        #heading .stack.tight data-live {
            (breadcrumb(visit, &endpoint))
            .row {
                h1 { (wrapping(&delivery.event_type)) } (delivery_badge(delivery))
                @if delivery.is_test { (badge(Tone::Plain, "Test")) }
            }
            p.muted { "Event " span.mono { (delivery.event_id) } ", " (time(delivery.created_at)) }
        }
        .halves {
            section.card aria-labelledby="attempts-title" {
                .head { h2 #attempts-title { "Attempts" } }
                #attempts .body.stack data-live { (progress(delivery, &endpoint)) (attempts(delivery, &endpoint)) }
                @if visit.may_change() { (buttons(visit, delivery, &endpoint)) }
            }
            (payload(visit, &detail))
        }
    };
    let is_imminent =
        delivery.next_try_at.is_some_and(|at| at.duration_since(Timestamp::now()).as_secs() < 10);
    let refresh_after = match delivery.state {
        State::Sending => Some(QUICK_REFRESH),
        State::Waiting => Some(if is_imminent { QUICK_REFRESH } else { REFRESH }),
        State::Delivered | State::Failed | State::Cancelled => None,
    };
    Ok(Content { refresh_after, ..Content::new("Delivery", markup) })
}

/// What happens next.
fn progress(delivery: &PortalDelivery, endpoint: &PortalEndpoint) -> Markup {
    html! { p { @match (delivery.state, delivery.next_try_at) {
        (State::Delivered, _) if delivery.is_test => "The test succeeded.",
        (State::Failed, _) if delivery.is_test => "The test failed. A test is not retried.",
        (State::Delivered, _) => "Your server has taken this event.",
        (State::Failed, _) => "We have given up on this delivery. It is not tried again unless you ask.",
        (State::Cancelled, _) => "We have cancelled this delivery, so it is not sent.",
        (State::Sending, _) => "It is being sent now.",
        (State::Waiting, _) if !is_running(endpoint) => "It waits, because nothing is sent to this endpoint at present.",
        (State::Waiting, Some(at)) if at > Timestamp::now() => { "The next try is " (relative(at)) ", at " (time(at)) "." }
        (State::Waiting, _) => "It is due, and waits for its turn.",
    } } }
}

fn attempts(delivery: &PortalDelivery, endpoint: &PortalEndpoint) -> Markup {
    let item = |position: usize, attempt: &PortalAttempt| {
        html! {
            li {
                span.dot.(if attempt.failure.is_some() { Tone::Bad } else { Tone::Good }) {}
                .stack.tight {
                    p { strong { (outcome(attempt)) } }
                    p.muted.small {
                        (time(attempt.started_at)) " · " (milliseconds(attempt.duration_ms))
                        @if let Some(url) = attempt.url.as_ref().filter(|url| **url != endpoint.url) { " · sent to " (wrapping(url)) }
                    }
                    @if let Some(failure) = attempt.failure.as_ref().filter(|_| position == 0) { p { (failure.advice) } }
                    (answer(attempt))
                }
            }
        }
    };
    let earlier = delivery.attempt_count - delivery.attempts.len();
    html! {
        @if !delivery.attempts.is_empty() {
            ol.timeline { @for (position, attempt) in delivery.attempts.iter().enumerate() { (item(position, attempt)) } }
        }
        @if earlier > 0 { p.muted.small { "Not shown: " (counted(earlier, "earlier attempt")) "." } }
    }
}

fn buttons(visit: &Visit<'_>, delivery: &PortalDelivery, endpoint: &PortalEndpoint) -> Markup {
    let has_missed = endpoint.has_missed_events() || endpoint.failing_since.is_some();
    let can_be_sent =
        is_running(endpoint) && !delivery.is_erased && delivery.state != State::Cancelled;
    html! {
        @if delivery.is_test {
            .foot.row {
                @if delivery.state == State::Delivered && has_missed && is_running(endpoint) {
                    a.button.primary href=(visit.link("recover")) { "Send what it missed" }
                }
                a.button href=(visit.link("test")) { "Send another test" }
                a.button href=(visit.link("endpoint")) { "Back to the endpoint" }
            }
        } @else if can_be_sent {
            form.foot.row method="post" action=(link("send", &[("id", visit.id()), ("event", &delivery.event_id)])) {
                (once_field())
                @if delivery.state == State::Delivered { input type="hidden" name="again" value="true"; }
                button.button.primary[delivery.state != State::Delivered] {
                    @if delivery.state == State::Delivered { "Send again" } @else { "Send now" }
                }
            }
        }
    }
}

fn payload(visit: &Visit<'_>, detail: &PortalDeliveryDetail) -> Markup {
    // The link has no `download` attribute: with one, Chromium leaves out a frame's partitioned cookie.
    let download = link("payload", &[("id", visit.id()), ("event", &detail.delivery.event_id)]);
    html! {
        section.card aria-labelledby="payload-title" {
            .head {
                h2 #payload-title { "Payload" }
                @if detail.payload.is_some() {
                    .row { span.muted.small { (bytes(detail.payload_bytes)) } a.button.small href=(download) { "Download" } }
                }
            }
            @if let Some(text) = &detail.payload {
                @let tree = tree(text);
                .json { (tree.markup) }
                @if !tree.is_whole || text.len() < detail.payload_bytes {
                    p.foot.muted { "This is only part of the payload. The download has all of it." }
                }
            } @else {
                p.body.muted { "The payload has been erased." }
            }
        }
    }
}

pub(super) async fn download(visit: &Visit<'_>) -> Result<Answer> {
    let (path, query) = (["endpoints", visit.id(), "payload"], [("event_id", event_id(visit)?)]);
    let _turn = visit.portal.downloads.acquire().await;
    let call = Call { query: &query, ..Call::new(Method::GET, &path) };
    let body = visit.portal.api.call_for_bytes(visit.secret, call).await?;
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (CONTENT_DISPOSITION, "attachment; filename=\"payload.json\""),
    ];
    Ok(Answer::Other((headers, body).into_response()))
}

pub(super) async fn send(visit: &Visit<'_>) -> Result<Answer> {
    let event_id = event_id(visit)?;
    visit
        .act::<Changed>("send", json!({ "event_id": event_id, "again": visit.form.has("again") }))
        .await?;
    go_to("delivery", &[("id", visit.id()), ("event", event_id)], "sent")
}

pub(super) async fn test_form(visit: &Visit<'_>) -> Result<Content> {
    let (endpoint, types) = (visit.endpoint().await?.endpoint, all_types(visit).await?.data);
    let option = |one: &PortalEventType| html! { option value=(one.name) { (one.name) } };
    let fields = html! {
        p.muted { "We send one signed request now, and show you your server's answer. It holds made-up data, and is not retried." }
        @if !types.is_empty() {
            .field {
                label for="event-type" { "Event type" }
                select #event-type name="type" { option value="" { "A general test event" } @for one in &types { (option(one)) } }
            }
        }
    };
    let buttons = html! { button.button.primary { "Send the test" } };
    Ok(Form {
        title: "Send a test",
        page: "test",
        endpoint: Some(&endpoint),
        trouble: None,
        fields,
        buttons,
    }
    .content(visit))
}

pub(super) async fn test(visit: &Visit<'_>) -> Result<Answer> {
    let test: PortalDelivery =
        visit.act("test", json!({ "event_type": visit.form.optional("type") })).await?;
    go_to("delivery", &[("id", visit.id()), ("event", &test.event_id)], "")
}
