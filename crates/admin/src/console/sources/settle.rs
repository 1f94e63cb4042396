//! Recovering or discarding a source's refused requests. Each counts first, and asks.
//!
//! The form carries the count and the time of counting. Requests that arrive after that time are left
//! alone. The count can still grow, if a worker stores an earlier request late or a secret changes.
//! The operation then changes nothing, and the person is asked again.

use axum::{Extension, Form};
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use switchboard_operations::{ErrorKind, Permission, RecoveredRefusals, Settling};
use switchboard_web::parts::{question, sentence};
use switchboard_web::words::{counted, number};

use crate::Load;
use crate::console::confirming::in_the_background_if_slow;
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::notice::{Done, Notice};
use crate::console::problem::{Answer, Segments};
use crate::console::visit::{Visit, Visiting};

/// What a person agreed to.
#[derive(Deserialize)]
pub(super) struct Confirmed {
    count: usize,
    until: Timestamp,
}

impl Confirmed {
    fn fields(&self) -> Markup {
        html! {
            input type="hidden" name="count" value=(self.count);
            input type="hidden" name="until" value=(self.until.to_string());
        }
    }
}

pub(super) async fn ask_to_recover(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
) -> Answer {
    let (operations, scope) = (visit.operations().clone(), visit.scope(Permission::ManageSources)?);
    let (source, settling) = (name.clone(), Settling::all(true));
    // A worker does the counting, so it is not given up halfway and asked for again.
    let dry_run = async move { operations.recover_source(&scope, &source, settling).await };
    let found = visit.admin.to_the_end(Load::Action, dry_run).await?;
    let any_verify = found.verified() > 0;
    let unasked = visit.operations().warning_of_unasked_nodes(&name, &found).await?;
    let RecoveredRefusals { count, duplicates, ignored, still_refused, node } = found;
    let body = html! {
        p.muted {
            "Each kept request is verified again with the source's current secrets. Those that pass \
             become messages and go to the handlers, as if they had been accepted."
        }
        dl.facts.block {
            dt { "New messages" } dd { (number(count)) }
            @if duplicates > 0 { dt { "Duplicates, which are skipped" } dd { (number(duplicates)) } }
            @if ignored > 0 { dt { "Nothing to store, such as pings" } dd { (number(ignored)) } }
            dt { "Still refused" } dd { (number(still_refused)) }
            dt { "Secrets of the node" } dd { (node) }
        }
        @if let Some(warning) = unasked {
            p.notice.warn { (sentence(&warning)) }
        } @else if !any_verify && still_refused > 0 {
            p.notice.warn {
                (sentence(&format!(
                    "None of them verifies yet. If the secret is wrong, give the right one to \
                     `switchboard source rotate {name}`, then count again"
                )))
            }
        } @else if !any_verify {
            p { "There is nothing to recover." }
        }
        (Confirmed { count, until: settling.until }.fields())
    };
    let buttons = html! {
        @if any_verify {
            button.button.primary { "Recover " (counted(count, "message")) }
        } @else {
            a.button href=(visit.here()) { "Count again" }
        }
        a.button href=(Link::source(&name)) { "Go back" }
    };
    let title = format!("Recover what {name} refused?");
    Ok(visit.page("Recover", Width::Narrow, question(&title, visit.here(), body, buttons)))
}

pub(super) async fn recover(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
    Form(Confirmed { count, until }): Form<Confirmed>,
) -> Answer {
    let (operations, scope) = (visit.operations().clone(), visit.scope(Permission::ManageSources)?);
    let source = name.clone();
    let work = async move {
        let recovered =
            operations.recover_source(&scope, &source, Settling::confirmed(until, count)).await?;
        Ok(Done::RecoveredRefused.to(recovered.count))
    };
    finish(&visit, &name, work).await
}

pub(super) async fn ask_to_discard(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
) -> Answer {
    let (scope, settling) = (visit.scope(Permission::Operate)?, Settling::all(true));
    let count =
        visit.read(visit.operations().discard_refused(&scope, &name, settling)).await?.count;
    let summary = visit.read(visit.operations().refused_summary(&scope, &name)).await?;
    let requests = counted(count, "refused request");
    let body = html! {
        @if count == 0 {
            p { "There is nothing to discard." }
        } @else {
            p.notice.bad {
                "This deletes " strong { (requests) } " for good. If the provider sent any of them, \
                 those events can no longer be recovered here."
            }
            @if summary.recoverable > 0 {
                p.notice.warn {
                    "Some of them verify now, so the provider did send them. "
                    a href=(Link::source(&name).join("recover")) { "Recovering" }
                    " would make " (counted(summary.recoverable, "message")) "."
                }
            }
            p.muted { "The source's incident about refusals closes, unless more requests are refused." }
            (Confirmed { count, until: settling.until }.fields())
        }
    };
    let buttons = html! {
        @if count > 0 { button.button.primary.risky { "Discard " (requests) } }
        a.button href=(Link::source(&name)) { "Go back" }
    };
    let title = format!("Discard what {name} refused?");
    Ok(visit.page("Discard", Width::Narrow, question(&title, visit.here(), body, buttons)))
}

pub(super) async fn discard(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
    Form(Confirmed { count, until }): Form<Confirmed>,
) -> Answer {
    let (operations, scope) = (visit.operations().clone(), visit.scope(Permission::Operate)?);
    let source = name.clone();
    let work = async move {
        let discarded =
            operations.discard_refused(&scope, &source, Settling::confirmed(until, count)).await?;
        Ok(Done::Discarded.to(discarded.count))
    };
    finish(&visit, &name, work).await
}

/// Does the work, then goes to the source's page, or back to the question if the count grew.
async fn finish(
    visit: &Visit,
    source: &str,
    work: impl Future<Output = switchboard_operations::Result<Notice>> + Send + 'static,
) -> Answer {
    match in_the_background_if_slow(visit, work).await {
        Err(error) if error.kind == ErrorKind::Conflict => {
            Ok(visit.done(Done::CountGrew.once(), visit.here()))
        }
        done => Ok(visit.done(done?, &Link::source(source))),
    }
}
