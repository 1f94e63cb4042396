//! The overview: what needs attention, then how things are going.

mod attention;
mod chart;
mod first_provider;

use axum::Extension;
use jiff::Timestamp;
use maud::{Markup, html};
use switchboard_operations::{
    HandlerKind, HandlerSummary, OUTBOX, Page, Paging, Period, Permission, STORED_SOURCES,
    SourceSummary, State, Stats, Status, Tally,
};
use switchboard_web::parts::{
    Tone, badge, empty, live_button, relative_or_never, sentence, switch,
};
use switchboard_web::words::{counted, number, span};

use super::link::Link;
use super::parts::count_link;
use super::pausing::pause_badge;
use super::problem::{Answer, Problem};
use super::setup;
use super::visit::Visiting;
use crate::Load;

const PERIODS: [(Period, &str, &str); 3] =
    [(Period::Hour, "hour", "Hour"), (Period::Day, "day", "Day"), (Period::Week, "week", "Week")];

const SHOWN_SOURCES: usize = 50;

pub(super) async fn page(Extension(visit): Visiting) -> Answer {
    if !visit.caller.may(Permission::Oversee) {
        return Ok(visit.redirect(&Link::messages()));
    }
    let (operations, scope) = (visit.operations(), visit.scope(Permission::Oversee)?);
    let wanted = visit.here().get("period").unwrap_or("day");
    let (period, ..) = (PERIODS.into_iter().find(|(_, name, _)| *name == wanted))
        .ok_or_else(|| Problem::invalid("`period` is hour, day or week"))?;

    let status = visit.read(operations.status(&scope)).await?;
    let Page { data: sources, next } =
        visit.read(operations.sources(&scope, &Paging::first(SHOWN_SOURCES))).await?;
    let failures = visit.read(attention::failures(operations, &scope, &status)).await?;
    let stats = visit.read_if_quick(Load::Read, operations.stats(&scope, period)).await?;
    let handlers = visit.read_if_quick(Load::Read, operations.handlers(&scope)).await;

    let periods = PERIODS.map(|(each, name, label)| {
        (label.into(), Link::default().with("period", name), each == period)
    });
    let content = html! {
        .row.spread {
            h1 { "Overview" }
            .row { span #workers data-live { (workers(&status)) } (live_button()) }
        }
        #overview .stack data-live {
            (attention::card(&status, &sources, &failures))
            @if status.ledger.counts.is_empty() { (first_provider::card(&sources)) }
            section.card aria-labelledby="traffic" {
                .head { h2 #traffic { "Messages in the last " (wanted) } (switch("Period", periods)) }
                @if let Some(stats) = &stats {
                    (tiles(stats, &status))
                    (chart::chart(stats))
                } @else {
                    .empty { (visit.loading("Counting")) }
                }
            }
            .halves {
                section.card aria-labelledby="sources" {
                    .head { h2 #sources { "Sources" } span.muted.small { "In the last " (wanted) } }
                    @if let Some(stats) = &stats {
                        (source_table(&sources, stats))
                        @if next.is_some() { p.foot.small { a href="./sources" { "See all the sources" } } }
                    } @else {
                        .empty { (visit.loading("Counting")) }
                    }
                }
                section.card aria-labelledby="handlers" {
                    .head { h2 #handlers { "Handlers" } span.muted.small { "Now" } }
                    @match &handlers {
                        Ok(Some(handlers)) => (handler_table(handlers)),
                        Ok(None) => .empty { (visit.loading("Counting the backlog")) },
                        Err(error) => .body { p.notice.bad { (sentence(&error.message)) } },
                    }
                }
            }
        }
    };
    Ok(visit.live_page("Overview", content))
}

fn workers(status: &Status) -> Markup {
    if !status.worker_running {
        return badge(Tone::Bad, "No worker is running");
    }
    let text = match status.workers.len() {
        0 | 1 => "A worker is running".into(),
        count => format!("{count} workers are running"),
    };
    html! { span title=(status.workers.join(", ")) { (badge(Tone::Good, &text)) } }
}

fn tiles(stats: &Stats, status: &Status) -> Markup {
    let Tally { received, processed, failed, .. } = stats.total;
    let in_period = Link::messages().with("since", stats.since);
    let share = |count: usize| match count {
        0 => "None".into(),
        _ if count == received => "All of them".into(),
        // Never 0% or 100%, which would hide the few.
        _ => format!("{:.1}% of them", (count as f64 * 100.0 / received as f64).clamp(0.1, 99.9)),
    };
    let pending = status.ledger.counts.iter().filter(|count| count.state == State::Pending);
    let backlog = pending.map(|count| count.count as usize).sum();
    let oldest = status.ledger.oldest_pending.as_ref().map(|oldest| {
        format!("The oldest is {} old", span(Timestamp::now().duration_since(oldest.received_at)))
    });
    let files = status.inbox.map_or(0, |files| files.count);
    let backlog_note = match files + status.ledger.staged as usize {
        0 => oldest.unwrap_or("Nothing waits".into()),
        unread => oldest.map_or(format!("{} not taken in yet", number(unread)), |oldest| {
            format!("{oldest}, and {} not taken in yet", number(unread))
        }),
    };
    let tile = |tone: Tone, label: &str, count: usize, note: String, link: Link| {
        html! {
            a.tile id={ "tile-" (tone) } href=(link) {
                span { span.dot.(tone) {} (label) } strong { (number(count)) } span { (note) }
            }
        }
    };
    let from = match stats.sources.iter().any(|one| one.source == STORED_SOURCES) {
        true => "From all sources".into(),
        false => format!("From {}", counted(stats.sources.len(), "source")),
    };
    html! {
        .tiles {
            (tile(Tone::Plain, "Received", received, from, in_period.clone()))
            (tile(Tone::Good, "Succeeded", processed, share(processed), in_period.with("state", "processed")))
            (tile(Tone::Bad, "Failed", failed, share(failed), in_period.with("state", "failed")))
            (tile(Tone::Warn, "Backlog now", backlog, backlog_note, Link::in_state(State::Pending)))
        }
    }
}

fn source_table(sources: &[SourceSummary], stats: &Stats) -> Markup {
    let tally =
        |name: &str| stats.sources.iter().find(|one| one.source == name).map(|one| one.tally);
    let counts = |name: &str| {
        let link = Link::messages().with("source", name).with("since", stats.since);
        let Tally { received, failed, .. } = tally(name).unwrap_or_default();
        html! {
            td.number { (count_link(received, None, &link)) }
            td.number { (count_link(failed, Some(Tone::Bad), &link.with("state", "failed"))) }
        }
    };
    if sources.is_empty() && tally(OUTBOX).is_none() {
        return setup::no_sources();
    }
    html! {
        table.counts {
            thead { tr {
                th { "Source" } th { "Last delivery" }
                th.number.w-s { "Received" } th.number.w-s { "Failed" }
            } }
            tbody {
                @let are_together = tally(STORED_SOURCES).is_some();
                @if are_together {
                    tr {
                        td { a.name.clip href="./sources" { "Stored sources" } }
                        td.muted { "All together" }
                        (counts(STORED_SOURCES))
                    }
                }
                @for source in sources.iter().filter(|source| !(are_together && source.stored)) {
                    tr {
                        td { a.name.clip href=(Link::source(&source.name)) { (source.name) } }
                        td.muted { (relative_or_never(source.last_received_at)) }
                        (counts(&source.name))
                    }
                }
                @if tally(OUTBOX).is_some() {
                    tr {
                        td { a.name.clip href="./endpoints" { (OUTBOX) } }
                        td.muted { "Sent by you" }
                        (counts(OUTBOX))
                    }
                }
            }
        }
    }
}

fn handler_table(handlers: &[HandlerSummary]) -> Markup {
    if handlers.is_empty() {
        return empty("No handlers yet", setup::ADD_A_HANDLER, html! {});
    }
    html! {
        table.counts {
            thead { tr {
                th { "Handler" } th { "Oldest waiting" }
                th.number.w-s { "Waiting" } th.number.w-s { "Failed" }
            } }
            tbody {
                @for HandlerSummary { name, kind, backlog, pause, .. } in handlers {
                    @let link = Link::messages().with("handler", name);
                    tr {
                        td {
                            a.name.clip href={ "./sources#handler-" (name) } { (name) }
                            @if *kind == HandlerKind::Gone { (badge(Tone::Bad, "Gone")) }
                            (pause_badge(pause))
                        }
                        td.muted {
                            @match backlog.waiting_since {
                                Some(since) => (span(Timestamp::now().duration_since(since))),
                                None => "–",
                            }
                        }
                        td.number { (count_link(backlog.waiting, Some(Tone::Warn), &link.with("state", "pending"))) }
                        td.number { (count_link(backlog.failed, Some(Tone::Bad), &link.with("state", "failed"))) }
                    }
                }
            }
        }
    }
}
