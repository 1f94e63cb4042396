//! A message's deliveries with their attempts, and what people have done to it.

use maud::{Markup, html};
use switchboard_operations::{
    Attempt, Delivery, DeliveryState, Filter, Message, OUTBOX, State, StoppedEndpoint, Target,
};
use switchboard_web::parts::{Tone, capitalised, empty, relative, time};
use switchboard_web::words::{counted, milliseconds};

use crate::console::actions::MessageAction;
use crate::console::link::Link;
use crate::console::parts::{delivery_badge, pager};
use crate::console::visit::Visit;

/// An event can go to thousands of endpoints, so its deliveries come in pages.
const PAGE_SIZE: usize = 25;
/// How many of the latest attempts are shown without being unfolded.
const SHOWN_ATTEMPTS: usize = 5;

pub(super) fn deliveries(visit: &Visit, message: &Message) -> Markup {
    let mut deliveries: Vec<_> = message.deliveries.iter().enumerate().collect();
    deliveries.sort_by_key(|(_, delivery)| match message_state(delivery.state) {
        State::Failed => 0,
        State::Pending => 1,
        _ => 2,
    });
    let start: usize = visit.here().get("cursor").and_then(|start| start.parse().ok()).unwrap_or(0);
    let next = Some(start.saturating_add(PAGE_SIZE)).filter(|next| *next < deliveries.len());
    html! {
        @if let Some(refusal) = &message.record.refusal {
            p.notice.bad { strong { "It was not run: " } (refusal) }
        }
        section.card aria-labelledby="deliveries-title" {
            .head {
                h2 #deliveries-title { "Deliveries" }
                @if deliveries.len() > 1 { span.muted.small { (deliveries.len()) " in all" } }
            }
            @if deliveries.is_empty() { (no_deliveries(message)) }
            .divided {
                @for (number, delivery) in deliveries.into_iter().skip(start).take(PAGE_SIZE) {
                    (one_delivery(visit, message, number, delivery))
                }
            }
            (pager(visit.here(), next.map(|next| next.to_string()).as_deref(), ["First", "More"]))
        }
    }
}

/// The state that a message would be in if this were its only delivery.
fn message_state(state: DeliveryState) -> State {
    let is_within = |whole: &State| DeliveryState::all_within(*whole).contains(&state);
    State::ALL.iter().copied().find(is_within).unwrap_or(State::Superseded)
}

/// Whether an action would do anything useful to a delivery.
pub(super) fn would_change(action: MessageAction, delivery: &Delivery) -> bool {
    action.suits(Some(message_state(delivery.state)))
        && match action {
            MessageAction::Replay => delivery.endpoint_state.is_none(),
            MessageAction::Retry => {
                !delivery.paused && delivery.due_at.is_some_and(|due| due > jiff::Timestamp::now())
            }
            MessageAction::Cancel | MessageAction::Erase => true,
        }
}

fn no_deliveries(message: &Message) -> Markup {
    let why = match message.record.state {
        _ if message.record.source == OUTBOX => "No endpoint wanted its type when it was emitted",
        State::Filtered => {
            "A handler wants its type, but its `subjects`, `where` or `when` turned this one away. If \
             you change them, replay it"
        }
        State::Unhandled => {
            "No handler wanted its type. Add one to `switchboard.toml`, then replay it"
        }
        _ => "It has gone to no handler",
    };
    empty("No deliveries", why, html! {})
}

fn one_delivery(visit: &Visit, message: &Message, number: usize, delivery: &Delivery) -> Markup {
    let state = message_state(delivery.state);
    let mut filter = Filter { state: Some(state), ..Filter::message(delivery.message) };
    match &delivery.target {
        Target::Handler(name) => filter.handler = Some(name.to_string()),
        Target::Endpoint(id) => filter.endpoint = Some(id.to_string()),
    }
    // With one delivery, the message's own buttons do the same.
    let has_buttons =
        visit.may_change() && message.record.erased_at.is_none() && message.deliveries.len() > 1;
    let hidden = delivery.attempts.len().saturating_sub(SHOWN_ATTEMPTS);
    let attempts = |range: std::ops::Range<usize>| {
        html! { @for position in range {
            @let is_last = position + 1 == delivery.attempts.len();
            (attempt(delivery, number, position, &delivery.attempts[position], is_last))
        } }
    };
    html! {
        article.body.stack id={ "delivery-" (number) } {
            .row.spread {
                .row {
                    h3 {
                        @match &delivery.target {
                            Target::Handler(name) => a href={ "./sources#handler-" (name) } { (name) },
                            Target::Endpoint(id) => a href=(Link::endpoint(id)) { "Endpoint " (id) },
                        }
                    }
                    (delivery_badge(delivery.state))
                    @if let Some(url) = &delivery.url { code.muted { (url) } }
                }
                @if has_buttons {
                    .row {
                        @for action in [MessageAction::Replay, MessageAction::Retry, MessageAction::Cancel] {
                            @if would_change(action, delivery) { (action.button(&filter, visit.here())) }
                        }
                    }
                }
            }
            @if hidden > 0 {
                details.earlier id={ "earlier-" (number) } {
                    summary.muted.small { (counted(hidden, "earlier attempt")) }
                    ol.timeline { (attempts(0..hidden)) }
                }
            }
            ol.timeline { (attempts(hidden..delivery.attempts.len())) (what_comes_next(delivery)) }
        }
    }
}

fn attempt(
    delivery: &Delivery,
    number: usize,
    position: usize,
    attempt: &Attempt,
    is_last: bool,
) -> Markup {
    let tone = if attempt.error.is_some() { Tone::Bad } else { Tone::Good };
    html! {
        li {
            span.dot.(tone) {}
            .row.spread {
                span {
                    strong { "Attempt " (position + 1) } " "
                    @match (&attempt.error, attempt.status) {
                        (Some(error), _) => span.toned.bad { (error) },
                        (None, Some(status @ 200..)) => { "succeeded with " (status) }
                        (None, _) => "succeeded",
                    }
                }
                span.muted.small { (milliseconds(attempt.duration_ms)) " · " (time(attempt.started_at)) }
            }
            @if let Some(url) = attempt.url.as_ref().filter(|_| attempt.url != delivery.url) {
                .muted.small { "Sent to " code { (url) } }
            }
            @if !attempt.output.trim().is_empty() {
                details id={ "output-" (number) "-" (position) } open[is_last] {
                    summary { "Output" }
                    pre.block { (attempt.output) }
                }
            }
        }
    }
}

fn what_comes_next(delivery: &Delivery) -> Markup {
    let step = |tone: Tone, text: Markup| html! { li { span.dot.(tone) {} (text) } };
    let last_error = delivery.attempts.last().and_then(|attempt| attempt.error.as_ref());
    match (delivery.state, delivery.due_at) {
        (DeliveryState::Pending, _)
            if delivery.endpoint_state == Some(StoppedEndpoint::Disabled) =>
        {
            step(
                Tone::Plain,
                html! { "Its endpoint is disabled. Unless that is enabled first, this fails with no further attempt" },
            )
        }
        (DeliveryState::Pending, _)
            if delivery.endpoint_state == Some(StoppedEndpoint::Removed) =>
        {
            step(
                Tone::Plain,
                html! { "Its endpoint has been removed, so there will be no further attempt" },
            )
        }
        _ if delivery.paused => step(Tone::Warn, html! { "Waiting until its pause ends" }),
        (DeliveryState::Pending, Some(due)) if due > jiff::Timestamp::now() => step(
            Tone::Warn,
            html! { .row.spread {
                span { strong { "Next attempt " } (relative(due)) }
                span.muted.small { (time(due)) }
            } },
        ),
        (DeliveryState::Pending, _) => {
            step(Tone::Warn, html! { "Due now, and waiting for a worker" })
        }
        (DeliveryState::Running, _) => step(Tone::Warn, html! { "Running now" }),
        (DeliveryState::Offered, _) => step(
            Tone::Warn,
            html! { "Offered to your application in " code { "switchboard_inbox" } },
        ),
        (DeliveryState::Blocked, _) => {
            step(Tone::Warn, html! { "Waiting behind an earlier message of its subject" })
        }
        (DeliveryState::Failed, _) => step(
            Tone::Plain,
            html! { span.muted {
                "Given up"
                @if let Some(error) = delivery.error.as_ref().filter(|error| Some(*error) != last_error) {
                    ": " (error)
                }
            } },
        ),
        (DeliveryState::Cancelled, _) => step(Tone::Plain, html! { span.muted { "Cancelled" } }),
        (DeliveryState::Filtered, _) => step(
            Tone::Plain,
            html! { span.muted { "Nothing was sent, because its handler's program gave nothing to send" } },
        ),
        (DeliveryState::Superseded, _) => {
            step(Tone::Plain, html! { span.muted { "A newer message took its place" } })
        }
        (DeliveryState::Processed | DeliveryState::Delivered, _) => html! {},
    }
}

/// Who has done what, if anyone has.
pub(super) fn history(message: &Message) -> Markup {
    html! {
        @if !message.actions.is_empty() {
            section.card aria-labelledby="history" {
                .head { h2 #history { "Who did what" } }
                .body { ol.timeline {
                    @for action in &message.actions {
                        li {
                            span.dot.plain {}
                            strong { (capitalised(&action.action)) } " by " (action.actor)
                            @if let Some(target) = &action.target { ", for " (target) }
                            .muted.small { (time(action.done_at)) }
                        }
                    }
                } }
            }
        }
    }
}
