//! Sources and handlers. What a handler runs cannot be changed here, so that a stolen token runs no new command.

use axum::Extension;
use maud::{Markup, html};
use switchboard_api::verify::Scheme;
use switchboard_operations::{
    HandlerKind, HandlerSummary, Page, Paging, Permission, SourceSummary, Target,
};
use switchboard_web::parts::{
    Tone, badge, capitalised, copy_button, empty, relative, relative_or_never, sentence, tags,
    wrapping,
};
use switchboard_web::words::{number, shortened};

use super::backfill;
use super::layout::Width;
use super::link::Link;
use super::parts::{count_link, pager};
use super::pausing::{pause_badge, pause_buttons};
use super::problem::Answer;
use super::visit::Visiting;
use crate::Load;

pub(super) const ADD_A_HANDLER: &str = "A handler runs a command or posts to a URL for each message. \
    Add a `[[handler]]` to `switchboard.toml`, then reload the worker. It appears here once a worker runs it";

const PAGE_SIZE: usize = 30;

pub(super) async fn page(Extension(visit): Visiting) -> Answer {
    let (operations, scope) = (visit.operations(), visit.scope(Permission::Oversee)?);
    if let Some(name) = visit.here().get("name") {
        let found = visit.read(operations.source(&scope, &name.trim().to_lowercase())).await?;
        return Ok(visit.redirect(&Link::source(&found.name)));
    }
    let paging =
        Paging { limit: Some(PAGE_SIZE), cursor: visit.here().get("cursor").map(String::from) };
    let Page { data: sources, next } = visit.read(operations.sources(&scope, &paging)).await?;
    let has_pages = next.is_some() || paging.cursor.is_some();
    let handlers = visit.read_if_quick(Load::Read, operations.handlers(&scope)).await;
    let content = html! {
        .stack.tight {
            h1 { "Sources and handlers" }
            p.muted {
                (sentence("Stored sources can be changed here. File sources are changed with `switchboard source`, and handlers in `switchboard.toml`"))
            }
        }
        .halves {
            section.stack aria-labelledby="sources" {
                .row.spread {
                    h2 #sources { "Sources" }
                    @if visit.caller.may(Permission::ManageSources) { a.button.small href="./add-source" { "Add a source" } }
                }
                @if has_pages {
                    form.row role="search" aria-label="Sources" action="sources" {
                        input.grow type="search" name="name" aria-label="A source's name" placeholder="A source's whole name"
                            required autocapitalize="off" spellcheck="false";
                        button.button { "Open" }
                    }
                }
                @if sources.is_empty() { .card { (no_sources()) } }
                @for source in &sources { (source_card(source)) }
                @if has_pages { .card { (pager(visit.here(), next.as_deref(), ["First", "Next"])) } }
            }
            section #handler-cards .stack aria-labelledby="handlers" data-live {
                h2 #handlers { "Handlers" }
                @match &handlers {
                    Ok(Some(handlers)) if handlers.is_empty() => {
                        .card { (empty("No handlers yet", ADD_A_HANDLER, html! {})) }
                    }
                    Ok(Some(handlers)) => { @for handler in handlers { (handler_card(handler, visit.caller.may(Permission::Operate))) } }
                    Ok(None) => { .card { .empty { (visit.loading("Counting the backlog")) } } }
                    Err(error) => { p.notice.bad { (sentence(&error.message)) } }
                }
            }
        }
    };
    Ok(visit.page("Sources and handlers", Width::Full, content))
}

pub(super) fn no_sources() -> Markup {
    let advice =
        "Add one on the receiver's machine with `switchboard source add NAME --preset PRESET`";
    empty("No sources yet", advice, html! {})
}

/// The URL to give its provider. The host is a placeholder unless the source's file has a `url`.
pub(super) fn url(source: &SourceSummary) -> String {
    source.url.clone().unwrap_or_else(|| format!("https://YOUR-HOST{}", source.path))
}

fn source_card(source: &SourceSummary) -> Markup {
    let link = Link::messages().with("source", &source.name);
    let (url, its_page) = (url(source), Link::source(&source.name));
    html! {
        article.card id={ "source-" (source.name) } {
            .head {
                h3 { a href=(its_page) { (source.name) } }
                .row {
                    @if source.problem.is_some() {
                        (badge(Tone::Bad, "Refusing deliveries"))
                    } @else if !source.configured {
                        (badge(Tone::Plain, "Not on any running node"))
                    } @else if source.refused.kept > 0 {
                        (badge(Tone::Warn, "Has refused requests"))
                    } @else if source.last_received_at.is_none() {
                        (badge(Tone::Plain, "Nothing received yet"))
                    }
                    @if source.stored { (badge(Tone::Plain, "Stored")) }
                    (copy_button(&url, "Copy the URL"))
                }
            }
            .body.stack {
                @if let Some(problem) = &source.problem { p.notice.bad { (problem) } }
                dl.facts {
                    dt { "URL" }
                    dd { code { (wrapping(&url)) } }
                    dt { "Preset" }
                    dd {
                        @match &source.preset {
                            Some(preset) => (preset),
                            None if source.configured && source.problem.is_none() => "A scheme of your own",
                            None => span.muted { "Not known" },
                        }
                    }
                    @if let Some(tenant) = &source.tenant { dt { "Tenant" } dd { (tenant) } }
                    dt { "Last delivery" }
                    dd { (relative_or_never(source.last_received_at)) }
                    dt { "Messages" }
                    dd {
                        (count_link(source.messages.received, None, &link)) " kept, "
                        (count_link(source.messages.failed, Some(Tone::Bad), &link.with("state", "failed")))
                        " failed"
                    }
                    dt { "Refused" }
                    dd { (count_link(source.refused.count, Some(Tone::Warn), &its_page)) " in the last 7 days" }
                    dt { "Handlers" }
                    dd {
                        @for (position, name) in source.handlers.iter().enumerate() {
                            @if position > 0 { ", " }
                            a href={ "./sources#handler-" (name) } { (name) }
                        }
                        @if source.handlers.is_empty() { span.muted { "None" } }
                    }
                }
            }
            details.foot {
                summary.small.muted { "Set-up steps" }
                ol.steps { @for step in steps(source) { li { (sentence(&step)) } } }
            }
        }
    }
}

/// What to do at the provider, and where its secret is.
pub(super) fn provider_steps(scheme: &Scheme) -> Vec<String> {
    let setup = scheme.setup();
    let key = match setup.secret_kind {
        kind @ ("public key" | "account") => kind,
        _ => "secret",
    };
    let location = setup.secret_location.map(|place| format!("The {key}: {place}"));
    setup.steps.into_iter().map(String::from).chain(location).collect()
}

fn steps(source: &SourceSummary) -> Vec<String> {
    let name = &source.name;
    let scheme = source.preset.as_deref().and_then(|preset| Scheme::preset(preset).ok());
    let can_send = scheme.as_ref().is_none_or(|scheme| scheme.can_sign().is_ok());
    let mut steps = match scheme {
        _ if name == switchboard_api::previews::SOURCE => vec![
            "In the repository's Settings > Webhooks, add a webhook with the URL".into(),
            "Choose `application/json` and the event Pull requests, and give it the secret that \
             `switchboard init` printed"
                .into(),
        ],
        Some(scheme) => provider_steps(&scheme),
        None => vec!["Give the provider the URL, and the source's secret".into()],
    };
    steps.extend(can_send.then(|| format!("Try it with `switchboard send --source {name}`")));
    steps.push(format!(
        "If deliveries are refused, `switchboard source refused {name}` lists them and says why, \
         and `switchboard source capture {name}` shows them as they arrive"
    ));
    steps
}

fn handler_card(handler: &HandlerSummary, may_steer: bool) -> Markup {
    let (link, backlog) = (Link::messages().with("handler", &handler.name), &handler.backlog);
    let destination = handler.destination.as_deref().unwrap_or_default();
    html! {
        article.card id={ "handler-" (handler.name) } {
            .head {
                h3 { (handler.name) }
                .row {
                    @if handler.kind == HandlerKind::Gone { (badge(Tone::Bad, "Gone")) }
                    (pause_badge(&handler.pause))
                    @if backlog.failed > 0 { (badge(Tone::Bad, &format!("{} failed", number(backlog.failed)))) }
                    a.button.small href=(link) aria-label={ "Messages of " (handler.name) } { "Messages" }
                }
            }
            dl.body.facts {
                @match handler.kind {
                    HandlerKind::Command => { dt { "Runs" } dd { code { (destination) } } }
                    HandlerKind::Url => { dt { "Posts to" } dd { code { (wrapping(destination)) } } }
                    HandlerKind::Rust => { dt { "Runs" } dd { "Rust code in a program of yours" } }
                    HandlerKind::Sql => { dt { "Inserts into" } dd { code { "switchboard_inbox" } } }
                    HandlerKind::Gone => {
                        dt { "Runs" }
                        dd { "Nothing. Its work waits until it is configured again, or is cancelled." }
                    }
                }
                @if !handler.sources.is_empty() {
                    dt { "Source" }
                    dd {
                        @for (position, source) in handler.sources.iter().enumerate() {
                            @if position > 0 { ", " }
                            @if source.contains(['*', '.']) { (source) } @else { a href=(Link::source(source)) { (source) } }
                        }
                    }
                    dt { "Types" }
                    dd { @if let Some(events) = &handler.events { (tags(events)) } @else { "All" } }
                }
                @if let Some(subjects) = &handler.subjects { dt { "Subjects" } dd { (tags(subjects)) } }
                @for (pointer, patterns) in &handler.conditions {
                    dt { "Where" }
                    dd { code { (pointer) } " fits " (tags(patterns)) }
                }
                @for (label, program) in [("When", &handler.when), ("Transform", &handler.transform)] {
                    @if let Some(program) = program { dt { (label) } dd { code.lines { (shortened(program.trim(), 2000)) } } }
                }
                @if handler.ordered { dt { "Order" } dd { "One message of a subject at a time" } }
                @if let Some(rate) = &handler.rate { dt { "Rate" } dd { "At most " (rate) } }
                @if let Some(state) = handler.pause.describe() { dt { "State" } dd { (capitalised(&state)) } }
                dt { "Backlog" }
                dd {
                    (count_link(backlog.waiting, Some(Tone::Warn), &link.with("state", "pending"))) " waiting"
                    @if let Some(since) = backlog.waiting_since { ", the oldest from " (relative(since)) }
                    "; " (count_link(backlog.failed, Some(Tone::Bad), &link.with("state", "failed"))) " failed"
                }
            }
            @if may_steer {
                .foot.row {
                    (pause_buttons(&Target::handler(&handler.name), &handler.pause))
                    @if handler.kind != HandlerKind::Gone {
                        a.button.small href=(backfill::page(&handler.name)) aria-label={ "Backfill: the handler " (handler.name) } { "Backfill…" }
                    }
                }
            }
        }
    }
}
