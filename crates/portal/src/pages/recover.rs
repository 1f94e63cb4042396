//! Counting what an endpoint has missed, and sending just that.

use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::json;
use switchboard_portal_api::{PortalEndpoint, PortalMissed};
use switchboard_web::parts::{switch, time};
use switchboard_web::words::counted;

use super::parts::{breadcrumb, is_running, notice};
use crate::api::Changed;
use crate::fields::link;
use crate::layout::Content;
use crate::trouble::Result;
use crate::visit::{Answer, Visit, go_to, once_field};

/// How long the page waits for the count. After that, the page's script fetches it.
const PATIENCE: Duration = Duration::from_millis(150);
/// Each period's name in the address, its label, and its length in hours.
const PERIODS: [(&str, &str, Option<u64>); 4] = [
    ("", "Since it was added", None),
    ("hour", "Last hour", Some(1)),
    ("day", "Last day", Some(24)),
    ("week", "Last week", Some(7 * 24)),
];

pub(super) async fn page(visit: &Visit<'_>) -> Result<Content> {
    let endpoint = visit.endpoint().await?.endpoint;
    let (period, _, hours) = PERIODS
        .into_iter()
        .find(|(name, ..)| *name == visit.query.get("period"))
        .unwrap_or(PERIODS[0]);
    let since = hours
        .map(|hours| (Timestamp::now() - Duration::from_hours(hours)).to_string())
        .unwrap_or_default();
    let (path, query) = (["endpoints", visit.id(), "missed"], [("since", since.as_str())]);
    let count = visit.get::<PortalMissed>(&path, &query);
    let missed = match visit.query.has("wait") {
        true => Some(count.await?),
        false => tokio::time::timeout(PATIENCE, count).await.ok().transpose()?,
    };
    let address = |period: &str, wait: &str| {
        link("recover", &[("id", visit.id()), ("period", period), ("wait", wait)])
    };
    let choices =
        PERIODS.map(|(name, label, _)| (label.to_owned(), address(name, ""), name == period));
    let markup = html! {
        (notice(visit))
        @if visit.query.get("done") == "grown" {
            p.notice.warn role="alert" { "The endpoint missed more events after they were counted, so none was sent. This is the new count." }
        }
        (breadcrumb(visit, &endpoint))
        .card.form {
            .body.stack {
                h1 { "Send what it missed" }
                p.muted {
                    "We send the events whose delivery has failed or waits for a retry, and the events of its types that it was "
                    "never sent. An event whose latest attempt succeeded is not sent again."
                }
                div { (switch("How far back", choices)) }
            }
            #counted data-live { form.foot.stack method="post" action=(address(period, "")) {
                @match &missed {
                    Some(missed) => (offer(visit, &endpoint, missed)),
                    None => p.row data-loading {
                        span.spinner {} "Counting…" noscript { a href=(address(period, "1")) { "Wait for the count" } }
                    },
                }
            } }
        }
    };
    Ok(Content::narrow("Send what it missed", markup))
}

fn offer(visit: &Visit<'_>, endpoint: &PortalEndpoint, missed: &PortalMissed) -> Markup {
    let events = counted(missed.count, "event");
    html! {
        @if let Some(oldest) = missed.oldest {
            p { "It has missed " strong { (events) } ". The oldest is from " (time(oldest)) "." }
        } @else {
            p { "It has missed nothing in this period." }
        }
        @if !is_running(endpoint) { p { "Nothing is sent to this endpoint at present. Its page says why." } }
        .row {
            @if let Some(oldest) = missed.oldest.filter(|_| is_running(endpoint)) {
                (once_field())
                input type="hidden" name="version" value=(endpoint.version);
                input type="hidden" name="since" value=(oldest);
                input type="hidden" name="until" value=(missed.until);
                input type="hidden" name="at_most" value=(missed.count);
                button.button.primary { "Send " (events) }
            }
            a.button href=(visit.link("endpoint")) { "Back to the endpoint" }
        }
    }
}

pub(super) async fn run(visit: &Visit<'_>) -> Result<Answer> {
    let (since, until): (Timestamp, Timestamp) = (visit.hidden("since")?, visit.hidden("until")?);
    let recovery = json!({ "version": visit.hidden::<i64>("version")?, "since": since, "until": until, "at_most": visit.hidden::<u32>("at_most")? });
    match visit.act("recover", recovery).await {
        Ok(Changed { count }) => {
            go_to("endpoint", &[("id", visit.id())], &format!("recovered-{count}"))
        }
        Err(trouble) if trouble.field.as_deref() == Some("at_most") => {
            go_to("recover", &[("id", visit.id()), ("period", visit.query.get("period"))], "grown")
        }
        Err(trouble) => Err(trouble),
    }
}
