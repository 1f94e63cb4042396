//! A source's page, and the page of one request that it refused.
//!
//! Anyone can send a request that is refused, so its content is only ever shown as text.

use axum::Extension;
use maud::{Markup, html};
use switchboard_api::refused::Reason;
use switchboard_operations::{
    Page, Paging, Permission, Refused, RefusedSummary, SourceSummary, Tally, WholeRefused,
};
use switchboard_web::parts::{
    Tone, badge, copy_button, live_button, relative_or_never, sentence, time, wrapping,
};
use switchboard_web::words::{counted, number};

use super::changes;
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::parts::{count_link, pager};
use crate::console::problem::{Answer, Segments};
use crate::console::visit::{Visit, Visiting};
use crate::console::{incidents, setup};

const PAGE_SIZE: usize = 50;
const UNVERIFIED: &str = "A refused request has not been verified, so anyone may have sent it. Do \
    not trust what it says.";

pub(super) async fn page(Extension(visit): Visiting, Segments(name): Segments<String>) -> Answer {
    let (operations, scope) = (visit.operations(), visit.scope(Permission::Oversee)?);
    let source = &visit.read(operations.source(&scope, &name)).await?;
    let mut open = visit.read(operations.open_incidents(&scope)).await?;
    open.retain(|incident| incident.about_kind == "source" && incident.about == name);
    let cursor = visit.here().get("cursor").map(String::from);
    let paging = Paging { limit: Some(PAGE_SIZE), cursor };
    let kept = match source.refused.kept {
        0 => None,
        _ => Some(visit.read(operations.refused(&scope, &name, &paging)).await?),
    };
    let content = html! {
        .row.spread {
            .stack.tight {
                p.crumb { a href="./sources" { "Sources" } }
                h1 { "Source " (name) }
            }
            (live_button())
        }
        #source .stack data-live {
            @if !open.is_empty() {
                section.card aria-label="Open incidents" { (incidents::list(&visit, &open)) }
            } @else if let Some(problem) = &source.problem {
                p.notice.bad { (sentence(problem)) }
            }
            @if source.stored { (changes::card(&visit, source)) }
            .halves { (accepted(source)) (refused(&source.refused)) }
            @if let Some(kept) = &kept { (kept_requests(&visit, source, kept)) }
        }
    };
    Ok(visit.live_page(&format!("Source {name}"), content))
}

fn accepted(source: &SourceSummary) -> Markup {
    let (link, url) = (Link::messages().with("source", &source.name), setup::url(source));
    let Tally { received, processed, failed, .. } = source.messages;
    html! {
        section.card aria-labelledby="accepted" {
            .head { h2 #accepted { "Accepted" } (copy_button(&url, "Copy the URL")) }
            dl.body.facts {
                dt { "URL" } dd { code { (wrapping(&url)) } }
                dt { "Last delivery" } dd { (relative_or_never(source.last_received_at)) }
                dt { "Messages" }
                dd {
                    (count_link(received, None, &link)) " stored, "
                    (count_link(processed, None, &link.with("state", "processed"))) " succeeded, "
                    (count_link(failed, Some(Tone::Bad), &link.with("state", "failed"))) " failed"
                }
            }
        }
    }
}

fn refused(summary: &RefusedSummary) -> Markup {
    html! {
        section.card aria-labelledby="refused" {
            .head { h2 #refused { "Refused" } span.muted.small { "In the last 7 days" } }
            @if summary.reasons.is_empty() {
                p.body.muted { "No worker has reported a refused request." }
            } @else {
                ul.items {
                    @for count in &summary.reasons {
                        li { span.grow { (explain(&count.reason)) } strong { (counted(count.refused, "request")) } }
                    }
                }
            }
            @if summary.not_kept > 0 {
                p.foot.small {
                    (counted(summary.not_kept, "request"))
                    " looked like the provider's and could not be kept. Only the provider can send those again."
                }
            }
        }
    }
}

/// A reason's name as a phrase. A name that only a later version knows is shown as it is.
fn explain(reason: &str) -> &str {
    match Reason::named(reason) {
        Some(Reason::WrongSignature) => "The signature does not match the source's secret",
        Some(Reason::NoSignature) => "The signature, or something that it covers, is missing",
        Some(Reason::MalformedSignature) => "The signature cannot be read",
        Some(Reason::ClockSkew) => "The signed time is too far from the receiver's clock",
        Some(Reason::BadBody) => "The signature is right, but the source cannot read the body",
        Some(Reason::TooLarge) => "The body is too large",
        Some(Reason::BadRequest) => "The method, the content type or a header is wrong",
        Some(Reason::OurFault) => "The receiver answered 500, because of its set-up or its disk",
        Some(Reason::OtherAccount) => {
            "It is for a topic or an account that the source does not name"
        }
        Some(Reason::WaitingForKey) => "The worker had not fetched the provider's key yet",
        None => reason,
    }
}

fn kept_requests(visit: &Visit, source: &SourceSummary, page: &Page<Refused>) -> Markup {
    let link = Link::source(&source.name);
    html! {
        section.card aria-labelledby="kept" {
            .head {
                .row {
                    h2 #kept { "Refused requests that are kept: " (number(source.refused.kept)) }
                    (badge(Tone::Warn, "Unverified"))
                }
                @if visit.caller.may(Permission::Operate) {
                    .row {
                        a.button.small href=(link.join("recover")) { "Recover…" }
                        a.button.small.risky href=(link.join("discard")) { "Discard…" }
                    }
                }
            }
            p.body.muted {
                (UNVERIFIED) " Each is kept for up to 7 days. Once the source's secret is right, \
                recovering turns those that verify into messages."
            }
            @if source.refused.recoverable > 0 {
                p.body {
                    strong { "Some of these requests verify now." } " Recovering would make "
                    (counted(source.refused.recoverable, "message")) "."
                }
            }
            table.stacked {
                thead { tr { th.w-l { "Received" } th.w-l { "Node" } th.w-s { "Status" } th { "Why it was refused at the time" } } }
                tbody {
                    @for request in &page.data {
                        tr data-opens {
                            td { a.name href=(Link::refused(request)) { (time(request.received_at)) } }
                            td data-label="Node" { (request.node) }
                            td data-label="Status" { (request.status) }
                            td.lead { (sentence(&request.reason)) }
                        }
                    }
                }
            }
            (pager(visit.here(), page.next.as_deref(), ["Newest", "Older"]))
        }
    }
}

pub(super) async fn refused_request(
    Extension(visit): Visiting,
    Segments((name, id)): Segments<(String, String)>,
) -> Answer {
    let scope = visit.scope(Permission::Oversee)?;
    let WholeRefused { about, request } =
        visit.read(visit.operations().refused_request(&scope, &name, &id)).await?;
    let content = html! {
        .stack.tight {
            p.crumb { a href="./sources" { "Sources" } " / " a href=(Link::source(&name)) { (name) } }
            .row { h1 { "Refused request" } (badge(Tone::Warn, "Unverified")) }
        }
        p.notice.warn { (UNVERIFIED) }
        .card {
            dl.body.facts {
                dt { "Why" } dd { (sentence(&about.reason)) }
                dt { "Received" } dd { (time(about.received_at)) }
                dt { "Node" } dd { (about.node) }
                dt { "Status" } dd { (about.status) }
                dt { "Id" } dd { code { (about.id) } }
            }
        }
        section.card aria-labelledby="request" {
            .head { h2 #request { "Headers and body" } span.muted.small { "Credentials are masked" } }
            pre.body { (request) }
        }
    };
    Ok(visit.page("Refused request", Width::Full, content))
}
