//! The pieces that several of the portal's pages have.

use maud::{Markup, html};
use switchboard_portal_api::{
    PortalAttempt, PortalDelivery, PortalDeliveryState, PortalEndpoint, PortalEndpointState,
};
use switchboard_web::parts::{Tone, badge, sentence, tags, wrapping};
use switchboard_web::words::{counted, number};

use crate::layout::Content;
use crate::trouble::Trouble;
use crate::visit::{Visit, once_field};

/// How many milliseconds a page waits before it updates itself, and how many while a delivery is about to be tried.
pub(super) const REFRESH: u32 = 5000;
pub(super) const QUICK_REFRESH: u32 = 1500;

/// Says what has just been done. The address only chooses among these sentences.
pub(super) fn notice(visit: &Visit<'_>) -> Markup {
    let done = visit.query.get("done");
    let text = match done.split_once('-').unwrap_or((done, "")) {
        ("added", _) => {
            "The endpoint is added. Give your server this secret, and then send a test.".into()
        }
        ("saved", _) => "Your changes are saved.".into(),
        ("removed", _) => "The endpoint is removed.".into(),
        ("paused", _) => "The endpoint is paused.".into(),
        ("resumed", _) => "The endpoint is resumed.".into(),
        ("enabled", _) => "The endpoint is enabled.".into(),
        ("rotated", _) => {
            "This is the new secret. The old one also signs for the next 24 hours.".into()
        }
        ("replaced", _) => "This is the new secret. No earlier secret signs any more.".into(),
        ("sent", _) => "The delivery is queued to be sent now.".into(),
        ("recovered", count) if let Ok(count) = count.parse() => {
            format!("Queued to be sent now: {}.", counted(count, "event"))
        }
        _ => return html! {},
    };
    html! { p.notice.good role="status" { (text) } }
}

pub(super) fn endpoint_badge(endpoint: &PortalEndpoint) -> Markup {
    match endpoint.state {
        PortalEndpointState::Untried | PortalEndpointState::Working
            if endpoint.has_missed_events() =>
        {
            badge(Tone::Warn, "Missed events")
        }
        PortalEndpointState::Untried if endpoint.failing_since.is_some() => {
            badge(Tone::Warn, "Not tried again yet")
        }

        PortalEndpointState::Untried => badge(Tone::Plain, "Not tried yet"),

        PortalEndpointState::Working => badge(Tone::Good, "Working"),
        PortalEndpointState::Failing => badge(Tone::Bad, "Failing"),
        PortalEndpointState::Paused => badge(Tone::Warn, "Paused"),
        PortalEndpointState::Disabled => badge(Tone::Bad, "Disabled"),
        PortalEndpointState::OnHold => badge(Tone::Warn, "On hold"),
    }
}

pub(super) fn delivery_badge(delivery: &PortalDelivery) -> Markup {
    let has_failed = delivery.attempts.first().is_some_and(|attempt| attempt.failure.is_some());
    match delivery.state {
        PortalDeliveryState::Waiting if has_failed => badge(Tone::Warn, "Will retry"),
        PortalDeliveryState::Waiting => badge(Tone::Warn, "Waiting"),
        PortalDeliveryState::Sending => badge(Tone::Warn, "Sending"),
        PortalDeliveryState::Delivered => badge(Tone::Good, "Delivered"),
        PortalDeliveryState::Failed => badge(Tone::Bad, "Failed"),
        PortalDeliveryState::Cancelled => badge(Tone::Plain, "Cancelled"),
    }
}

/// Whether the endpoint is sent what is due.
pub(super) fn is_running(endpoint: &PortalEndpoint) -> bool {
    use PortalEndpointState::{Failing, Untried, Working};
    matches!(endpoint.state, Untried | Working | Failing)
}

pub(super) fn failed_count(endpoint: &PortalEndpoint) -> String {
    format!("{}{}", number(endpoint.failed), if endpoint.has_more_failed { "+" } else { "" })
}

/// The types that an endpoint wants, up to `limit` of them.
pub(super) fn subscriptions(endpoint: &PortalEndpoint, limit: usize) -> Markup {
    let (shown, others) = endpoint.events.split_at(limit.min(endpoint.events.len()));
    html! {
        @if endpoint.events == ["*"] { "All event types" } @else { (tags(shown)) }
        @if !others.is_empty() { span.muted { " and " (others.len()) " more" } }
    }
}

/// What an attempt came to, in one sentence.
pub(super) fn outcome(attempt: &PortalAttempt) -> String {
    match (&attempt.failure, attempt.status) {
        (Some(failure), _) => failure.problem.clone(),
        (None, Some(status)) => format!("Your server answered {status}"),
        (None, None) => "Your server took it".into(),
    }
}

/// The start of what the customer's server answered.
pub(super) fn answer(attempt: &PortalAttempt) -> Markup {
    html! {
        @if !attempt.answer.trim().is_empty() {
            .stack.tight { span.muted.small { "Its answer" } pre.block { (attempt.answer) } }
        }
    }
}

pub(super) fn breadcrumb(visit: &Visit<'_>, endpoint: &PortalEndpoint) -> Markup {
    html! {
        nav.crumb aria-label="Breadcrumb" {
            a href="./" { "Endpoints" } " / " a href=(visit.link("endpoint")) { (wrapping(&endpoint.url)) }
        }
    }
}

/// A form about the page's endpoint, on a page of its own.
pub(super) struct Form<'a> {
    pub(super) title: &'a str,
    /// The page that it is posted to.
    pub(super) page: &'a str,
    /// `None` for an endpoint that is being added.
    pub(super) endpoint: Option<&'a PortalEndpoint>,
    /// What was wrong when it was last sent.
    pub(super) trouble: Option<&'a Trouble>,
    pub(super) fields: Markup,
    pub(super) buttons: Markup,
}

impl Form<'_> {
    pub(super) fn content(self, visit: &Visit<'_>) -> Content {
        let is_at_a_field = |trouble: &&Trouble| {
            trouble
                .field
                .as_ref()
                .is_some_and(|name| self.fields.0.contains(&format!("id=\"field-{name}\"")))
        };
        // A form that comes back with a mistake is still based on the version that it first showed.
        let version =
            self.endpoint.map(|endpoint| visit.hidden("version").unwrap_or(endpoint.version));
        let markup = html! {
            @if let Some(endpoint) = self.endpoint { (breadcrumb(visit, endpoint)) }
            form.card.form method="post" action=(visit.link(self.page)) {
                .body.stack {
                    h1 { (self.title) }
                    @if let Some(trouble) = self.trouble.filter(|trouble| !is_at_a_field(trouble)) {
                        p.notice.bad role="alert" { (sentence(&trouble.message)) }
                    }
                    (self.fields)
                }
                .foot.row {
                    (once_field())
                    @if let Some(version) = version { input type="hidden" name="version" value=(version); }
                    (self.buttons)
                    a.button href=(if self.endpoint.is_some() { visit.link("endpoint") } else { "./".into() }) { "Cancel" }
                }
            }
        };
        let content = Content::narrow(self.title, markup);
        Content { status: self.trouble.map_or(content.status, |trouble| trouble.status), ..content }
    }
}

/// A checkbox with its label.
pub(super) fn checkbox(name: &str, value: &str, is_checked: bool, label: Markup) -> Markup {
    html! { label.choice { input type="checkbox" name=(name) value=(value) checked[is_checked]; span { (label) } } }
}

/// A button that posts at once, with some hidden fields.
pub(super) fn action(
    address: &str,
    label: &str,
    is_primary: bool,
    fields: &[(&str, &str)],
) -> Markup {
    html! {
        form method="post" action=(address) {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button.button.primary[is_primary] { (label) }
        }
    }
}
