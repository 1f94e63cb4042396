//! The card at the top of an endpoint's page: what is wrong, why, and the buttons that put it right.

use jiff::Timestamp;
use maud::{Markup, html};
use switchboard_portal_api::{
    PortalAttempt, PortalEndpoint, PortalEndpointDetail, PortalEndpointState as State,
};
use switchboard_web::parts::{Tone, relative, time};
use switchboard_web::words::number;

use super::parts::{action, answer, failed_count, outcome};
use crate::fields::link;
use crate::visit::Visit;

pub(super) fn card(visit: &Visit<'_>, detail: &PortalEndpointDetail) -> Markup {
    let PortalEndpointDetail { endpoint, latest_attempt, .. } = detail;
    let (tone, title, text) = verdict(endpoint, latest_attempt.as_ref());
    let shows_attempt = |attempt: &&PortalAttempt| match endpoint.state {
        State::Failing | State::Disabled => true,
        State::Paused | State::OnHold => false,
        State::Untried | State::Working => has_failed_here(attempt, endpoint),
    };
    html! {
        section.card aria-labelledby="health" {
            .body.stack {
                .stack.tight {
                    h2 #health .row { span.dot.(tone) {} span.grow { (title) } }
                    p.muted { (text) }
                }
                @if let Some(attempt) = latest_attempt.as_ref().filter(shows_attempt) { (latest(visit, attempt)) }
                @if let Some(end) = endpoint.certificate_expires_at.filter(|end| *end < Timestamp::now()) {
                    p.notice.bad { "Its client certificate expired " (relative(end)) "." }
                }
            }
            @if visit.may_change() && endpoint.state != State::OnHold { .foot.row { (buttons(visit, endpoint)) } }
        }
    }
}

fn verdict(
    endpoint: &PortalEndpoint,
    latest: Option<&PortalAttempt>,
) -> (Tone, &'static str, Markup) {
    let backlog = html! {
        @if endpoint.missed_while_disabled { " It has not been sent the events from when it was disabled." }
        @if endpoint.is_catching_up { " We are sending it its backlog at a limited rate." }
        @if endpoint.waiting > 0 { " Deliveries that wait: " (number(endpoint.waiting)) "." }
        @if endpoint.failed > 0 { " Deliveries that we have given up on: " (failed_count(endpoint)) "." }
    };
    let (tone, title, text) = match (endpoint.state, endpoint.failing_since) {
        (State::Failing | State::Untried, Some(since))
            if latest.is_some_and(|one| one.failure.is_none() && one.started_at >= since) =>
        {
            (
                Tone::Warn,
                "The latest test succeeded",
                html! { "The deliveries before it failed. Send what the endpoint missed, or wait for the next retry." },
            )
        }
        (State::Failing, since) => (
            Tone::Bad,
            "Deliveries to this endpoint are failing",
            html! { @if let Some(since) = since { "Every delivery has failed since " (time(since)) ". " } "Put the cause right, and then send what it missed." },
        ),
        (State::Disabled, _) => (
            Tone::Bad,
            "We have stopped sending to this endpoint",
            html! { "It answered 410 Gone, or failed for too long. Put the cause right and enable it. You can then get what it missed." },
        ),
        (State::Paused, _) => (
            Tone::Warn,
            "This endpoint is paused",
            html! { "Its deliveries are kept, and are sent when you resume it." },
        ),
        (State::OnHold, _) => (
            Tone::Warn,
            "We have put this endpoint on hold",
            html! { "Nothing is sent to it. Contact our support to have the hold lifted." },
        ),
        (State::Untried, Some(_)) => (
            Tone::Warn,
            "Waiting for the first delivery since the change",
            html! { "This endpoint was failing before. Send a test to check it, and then send what it missed." },
        ),
        (State::Untried | State::Working, _)
            if latest.is_some_and(|one| has_failed_here(one, endpoint)) =>
        {
            (
                Tone::Warn,
                "The latest attempt failed",
                html! { "Put the cause right, and check it with a test." },
            )
        }
        (State::Untried, None) if endpoint.has_missed_events() => (
            Tone::Warn,
            "This endpoint has missed events",
            html! { "You can send a test first, to check your server." },
        ),
        (State::Untried, None) => (
            Tone::Plain,
            "Waiting for the first delivery",
            html! { "You can send a test to check your server now." },
        ),
        (State::Working, _) if endpoint.has_missed_events() => (
            Tone::Warn,
            "This endpoint works, but has missed events",
            html! { "Its latest delivery succeeded." },
        ),
        (State::Working, _) => {
            (Tone::Good, "This endpoint works", html! { "Its latest delivery succeeded." })
        }
    };
    (tone, title, html! { (text) (backlog) })
}

/// An attempt at an earlier URL says nothing about the present one.
fn has_failed_here(attempt: &PortalAttempt, endpoint: &PortalEndpoint) -> bool {
    attempt.failure.is_some() && attempt.url.as_ref() == Some(&endpoint.url)
}

fn latest(visit: &Visit<'_>, attempt: &PortalAttempt) -> Markup {
    let tone = if attempt.failure.is_some() { Tone::Bad } else { Tone::Good };
    html! {
        .notice.(tone).stack.tight {
            p { strong { (outcome(attempt)) "." } @if let Some(failure) = &attempt.failure { " " (failure.advice) } }
            p.small {
                a href=(link("delivery", &[("id", visit.id()), ("event", &attempt.event_id)])) { "The latest attempt" }
                ", " (time(attempt.started_at))
            }
        }
        (answer(attempt))
    }
}

fn buttons(visit: &Visit<'_>, endpoint: &PortalEndpoint) -> Markup {
    let has_missed = endpoint.has_missed_events() || endpoint.failing_since.is_some();
    let paused_at = endpoint.paused_at.map(|at| at.to_string()).unwrap_or_default();
    html! {
        @match endpoint.state {
            State::Disabled => (action(&visit.link("enable"), "Enable", true, &[])),
            State::Paused => (action(&visit.link("resume"), "Resume", true, &[("paused_at", &paused_at)])),
            _ => {}
        }
        @if matches!(endpoint.state, State::Failing | State::Disabled) {
            a.button href=(visit.link("edit")) { "Change the URL" }
        }
        @if endpoint.state != State::Disabled { a.button href=(visit.link("test")) { "Send a test" } }
        @if !matches!(endpoint.state, State::Disabled | State::Paused) {
            a.button.primary[has_missed] href=(visit.link("recover")) { "Send what it missed" }
        }
    }
}
