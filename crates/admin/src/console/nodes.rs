//! The nodes, as their workers last reported them, and forgetting one that is gone.

use axum::routing::get;
use axum::{Extension, Router};
use maud::{Markup, html};
use switchboard_operations::{Node, NodeState, Permission, ReceiverState};
use switchboard_web::parts::{Tone, badge, empty, live_button, question, relative, sentence, tags};
use switchboard_web::words::{bytes, counted, number};

use super::layout::Width;
use super::link::Link;
use super::notice::Done;
use super::problem::{Answer, Segments};
use super::visit::Visiting;
use crate::Admin;

pub(super) fn router() -> Router<Admin> {
    Router::new()
        .route("/nodes", get(page))
        .route("/nodes/{id}/forget", get(ask_to_forget).post(forget))
}

async fn page(Extension(visit): Visiting) -> Answer {
    let scope = visit.scope(Permission::Oversee)?;
    let mut status = visit.read(visit.operations().status(&scope)).await?;
    status.nodes.sort_by(|one, other| one.report.name.cmp(&other.report.name));
    let may_forget = visit.caller.may(Permission::Operate);
    let content = html! {
        .row.spread {
            .stack.tight {
                h1 { "Nodes" }
                p.muted { "A node is a state directory with its worker. Each reports every few seconds." }
            }
            (live_button())
        }
        #nodes .stack data-live {
            @for difference in &status.differences { p.notice.warn { (sentence(difference)) } }
            @if status.nodes.is_empty() {
                .card { (empty("No nodes yet", "A node appears here once `switchboard work` runs on it", html! {})) }
            }
            .halves { @for node in &status.nodes { (card(node, may_forget)) } }
        }
    };
    Ok(visit.live_page("Nodes", content))
}

fn card(node: &Node, may_forget: bool) -> Markup {
    let report = &node.report;
    let handlers = Vec::from_iter(report.handlers.iter().map(|handler| handler.name.clone()));
    html! {
        article.card id={ "node-" (node.id) } {
            .head {
                h2 { (report.name) }
                .row {
                    (state_badge(node))
                    @if may_forget {
                        a.button.small.risky href=(Link::nodes().join(&node.id).join("forget")) { "Forget…" }
                    }
                }
            }
            .body.stack {
                @if let Some(error) = &report.reload_error {
                    p.notice.bad { "Its last reload failed, so it runs its old configuration: " (error) }
                }
                dl.facts {
                    dt { "Id" } dd { code { (node.id) } }
                    dt { "Reported" } dd { (relative(node.reported_at)) }
                    dt { "Worker" }
                    dd { "Version " (report.version) ", started " (relative(report.started_at)) }
                    dt { "Receiver" } dd { (receiver(node)) }
                    dt { "Handlers" }
                    dd {
                        @if handlers.is_empty() { span.muted { "None" } } @else {
                            (tags(&handlers)) " "
                            span.muted title="Equal on nodes that have the same handlers" {
                                "hash " code { (report.handlers_digest) }
                            }
                        }
                    }
                    dt { "Sources" }
                    dd {
                        @for (position, source) in report.sources.iter().enumerate() {
                            @if position > 0 { ", " }
                            a href=(Link::source(&source.name)) { (source.name) }
                            @if source.problem.is_some() { " " (badge(Tone::Bad, "Cannot verify")) }
                        }
                        @if report.sources.is_empty() { span.muted { "None" } }
                    }
                    @if let Some(directory) = &report.directory {
                        dt { "Waiting" }
                        dd {
                            (counted(waiting(node), "message"))
                            @if let Some(oldest) = directory.inbox.oldest.into_iter().chain(directory.queue.oldest).min() {
                                " (" (bytes(directory.waiting_bytes as usize)) "), the oldest from " (relative(oldest))
                            }
                        }
                        dt { "Set aside" } dd { (counted(directory.set_aside, "file")) }
                        dt { "Free space" }
                        dd {
                            (number(directory.free_bytes >> 20)) " MiB"
                            @if directory.is_low() { " " (badge(Tone::Bad, "Low")) }
                        }
                    } @else {
                        dt { "Directory" } dd.toned.bad { "The worker cannot read it" }
                    }
                }
            }
        }
    }
}

fn state_badge(node: &Node) -> Markup {
    match node.state {
        NodeState::Running if node.is_reporting() => badge(Tone::Good, "Running"),
        NodeState::Running => badge(Tone::Warn, "Late to report"),
        NodeState::Restarting => badge(Tone::Warn, "Restarting"),
        NodeState::Silent => badge(Tone::Bad, "Silent"),
        NodeState::Stopped => badge(Tone::Plain, "Stopped"),
    }
}

fn receiver(node: &Node) -> Markup {
    match node.report.receiver {
        ReceiverState::Up if node.is_reporting() => badge(Tone::Good, "Up"),
        ReceiverState::Up => html! { "Not known. It was up at the last report." },
        ReceiverState::Stopped => badge(Tone::Plain, "Stopped"),
        ReceiverState::Down => badge(Tone::Bad, "Down"),
        ReceiverState::Unknown => {
            sentence("Not known. `switchboard serve` has not run here, but another host may serve")
        }
    }
}

/// How many acknowledged messages were on its disk at its last report.
fn waiting(node: &Node) -> usize {
    let directory = node.report.directory.as_ref();
    directory.map_or(0, |directory| directory.inbox.count + directory.queue.count)
}

async fn ask_to_forget(Extension(visit): Visiting, Segments(id): Segments<String>) -> Answer {
    let scope = visit.scope(Permission::Operate)?;
    let node = visit.read(visit.operations().node(&scope, &id)).await?;
    let body = html! {
        p.notice.bad {
            "Forget a node only if it is gone for good. Its incidents close, and messages that \
             wait on its disk are not recovered."
        }
        @if node.state == NodeState::Running {
            p { "Its worker seems to be running. If so, the node comes back in a few seconds." }
        }
        dl.facts.block {
            dt { "Id" } dd { code { (node.id) } }
            dt { "State" } dd { (state_badge(&node)) }
            dt { "Reported" } dd { (relative(node.reported_at)) }
            dt { "Waiting then" } dd { (counted(waiting(&node), "message")) }
        }
    };
    let buttons = html! {
        button.button.primary.risky { "Forget" }
        a.button href=(Link::nodes()) { "Go back" }
    };
    // By id, since a name may come to mean another node before the button is pressed.
    let action = Link::nodes().join(&node.id).join("forget");
    let content =
        question(&format!("Forget the node {}?", node.report.name), &action, body, buttons);
    Ok(visit.page("Forget", Width::Narrow, content))
}

async fn forget(Extension(visit): Visiting, Segments(id): Segments<String>) -> Answer {
    let scope = visit.scope(Permission::Operate)?;
    let forgotten = visit.operations().forget_node(&scope, &id).await?;
    let done = if forgotten.is_running { Done::ForgotRunningNode } else { Done::ForgotNode };
    Ok(visit.done(done.once(), &Link::nodes()))
}
