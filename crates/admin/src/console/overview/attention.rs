//! What needs attention, the gravest first.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use switchboard_operations::{
    Filter, Listed, OUTBOX, Operations, Paging, Result, Scope, SourceSummary, State, Status,
};

use crate::console::link::Link;
use crate::console::parts::{Tone, empty, relative, sentence};
use crate::console::words::{counted, shortened, span};

/// Work that has been due for longer than this is worth a mention.
const LATE: SignedDuration = SignedDuration::from_mins(1);

struct Item {
    tone: Tone,
    text: Markup,
    /// A button's words, and where it leads.
    next: Option<(&'static str, Link)>,
}

/// The newest failed message of each source that has one.
pub(super) async fn newest_failures(
    operations: &Operations,
    scope: &Scope,
    status: &Status,
) -> Result<Vec<Listed>> {
    let mut newest = Vec::new();
    for count in status.ledger.counts.iter().filter(|count| count.state == State::Failed) {
        let source = Some(count.source.clone());
        let filter = Filter { source, state: Some(State::Failed), ..Filter::default() };
        newest.extend(operations.list(scope, &filter, &Paging::first(1)).await?.data);
    }
    Ok(newest)
}

pub(super) fn card(status: &Status, sources: &[SourceSummary], failures: &[Listed]) -> Markup {
    let items = items(status, sources, failures);
    html! {
        section.card aria-labelledby="attention" {
            @if items.is_empty() {
                ul.items { li { span.dot.good {} h2 #attention { "Nothing needs attention" } } }
            } @else {
                .head { h2 #attention { "Needs attention" } }
                ul.items {
                    @for Item { tone, text, next } in items {
                        li {
                            span.dot.(tone) {}
                            span.grow { (text) }
                            @if let Some((words, link)) = next { a.button.small href=(link) { (words) } }
                        }
                    }
                }
            }
        }
        @if status.ledger.counts.is_empty() {
            .card {
                (empty(
                    "No messages yet",
                    "Give a provider its source's URL, or try it now with `switchboard send`, which \
                     signs a sample and posts it. It will appear here by itself",
                    html! { a.button.primary href="./sources" { "Connect a provider" } },
                ))
            }
        }
    }
}

fn items(status: &Status, sources: &[SourceSummary], failures: &[Listed]) -> Vec<Item> {
    let mut items = Vec::new();
    let mut add = |tone, text, next| items.push(Item { tone, text, next });
    for problem in &status.problems {
        add(Tone::Bad, sentence(problem), None);
    }
    for source in sources.iter().filter(|source| source.problem.is_some()) {
        let text = html! { "The source " strong { (source.name) } " refuses every delivery." };
        add(Tone::Bad, text, Some(("See why", Link::to("sources"))));
    }

    let counts = &status.ledger.counts;
    for count in counts.iter().filter(|count| count.state == State::Failed) {
        let text = html! {
            strong { (counted(count.count as usize, "message")) }
            @if count.source == OUTBOX { " that you sent" } @else { " from " strong { (count.source) } }
            " failed. "
            @if let Some(newest) = failures.iter().find(|newest| newest.record.source == count.source) {
                span.muted {
                    "The newest, " (relative(newest.record.changed_at))
                    @if let Some(error) = &newest.error { ": " code { (shortened(error, 100)) } }
                }
            }
        };
        let link = Link::in_state(State::Failed).with("source", &count.source);
        add(Tone::Bad, text, Some(("Review", link)));
    }
    if status.failing_endpoints > 0 {
        let verb = if status.failing_endpoints == 1 { " is" } else { " are" };
        let text =
            html! { strong { (counted(status.failing_endpoints, "endpoint")) } (verb) " failing." };
        add(Tone::Warn, text, Some(("Review", Link::to("endpoints").with("health", "failing"))));
    }

    let overdue = status.ledger.due_since.map(|since| Timestamp::now().duration_since(since));
    if let Some(overdue) = overdue.filter(|overdue| *overdue > LATE && status.worker_running) {
        let text = html! { "Some work has waited " strong { (span(overdue)) } " for its turn." };
        add(Tone::Warn, text, Some(("Review", Link::in_state(State::Pending))));
    }
    if !status.worker_running && status.problems.is_empty() {
        let text = "No worker is running, so new messages will wait. Start `switchboard work`";
        add(Tone::Warn, sentence(text), None);
    }
    // An event that no endpoint subscribes to is nothing unusual.
    let unhandled =
        counts.iter().filter(|count| count.state == State::Unhandled && count.source != OUTBOX);
    for count in unhandled {
        let text = html! {
            "No handler wanted " strong { (counted(count.count as usize, "message")) }
            " from " strong { (count.source) } "."
        };
        let link = Link::in_state(State::Unhandled).with("source", &count.source);
        add(Tone::Plain, text, Some(("Review", link)));
    }
    items
}
