//! What needs attention, the gravest first.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use switchboard_operations::{
    Filter, IncidentKind, Listed, OUTBOX, Operations, Paging, ReceiverState, Result,
    STORED_SOURCES, Scope, SourceSummary, State, Status,
};
use switchboard_web::parts::{Tone, relative, sentence};
use switchboard_web::words::{counted, shortened, span};

use crate::console::link::Link;
use crate::console::{incidents, pausing};

/// The rest are left to the page of incidents.
const SHOWN_INCIDENTS: usize = 10;
/// Work that has been due for longer than this is worth a mention.
const LATE: SignedDuration = SignedDuration::from_mins(1);

struct Item {
    tone: Tone,
    text: Markup,
    /// A button's words, and where it leads.
    next: Option<(&'static str, Link)>,
}

/// One source's failed messages.
pub(super) struct SourceFailures {
    source: String,
    count: usize,
    newest: Listed,
    /// Whether failed tests were left out of the count.
    has_tests: bool,
}

/// The failed messages of each source that has any. A test of an endpoint is not among them: whoever
/// sent it saw the result, and no event was lost.
pub(super) async fn failures(
    operations: &Operations,
    scope: &Scope,
    status: &Status,
) -> Result<Vec<SourceFailures>> {
    let mut failures = Vec::new();
    for failed in status.ledger.counts.iter().filter(|count| count.state == State::Failed) {
        let (source, mut count) = (Some(failed.source.clone()), failed.count as usize);
        let mut filter = Filter { source, state: Some(State::Failed), ..Filter::default() };
        if failed.source == OUTBOX {
            // Only tests have a subject in the outbox.
            let tests = Filter { subject: Some("test".into()), ..filter.clone() };
            let tests = operations.count(scope, &tests, usize::MAX).await?.count;
            (count, filter.without_tests) = (count.saturating_sub(tests), tests > 0);
        }
        let newest = operations.list(scope, &filter, &Paging::first(1)).await?.data.pop();
        let has_tests = filter.without_tests;
        failures.extend(newest.map(|newest| SourceFailures {
            source: failed.source.clone(),
            count,
            newest,
            has_tests,
        }));
    }
    Ok(failures)
}

pub(super) fn card(
    status: &Status,
    sources: &[SourceSummary],
    failures: &[SourceFailures],
) -> Markup {
    let items = items(status, sources, failures);
    html! {
        section.card aria-labelledby="attention" {
            @if items.is_empty() && receivers_are_up(status) {
                ul.items { li { span.dot.good {} h2 #attention { "Nothing needs attention" } } }
            } @else if items.is_empty() {
                ul.items { li {
                    span.dot.plain {}
                    .grow {
                        h2 #attention { "No incident is open" }
                        p.muted { "A receiver is not known to be up, so deliveries may not be arriving." }
                    }
                    a.button.small href=(Link::nodes()) { "See the nodes" }
                } }
            } @else {
                .head { h2 #attention { "Needs attention" } }
                ul.items {
                    @for Item { tone, text, next } in items {
                        li {
                            span.dot.(tone) {}
                            .grow { (text) }
                            @if let Some((words, link)) = next { a.button.small href=(link) { (words) } }
                        }
                    }
                }
            }
        }
    }
}

/// Whether some node's receiver is known to be up, and none is known to have stopped.
fn receivers_are_up(status: &Status) -> bool {
    let live = status.nodes.iter().filter(|node| node.is_live());
    let receivers = live.map(|node| node.report.receiver);
    let mut known = receivers.filter(|receiver| *receiver != ReceiverState::Unknown).peekable();
    known.peek().is_some() && known.all(|receiver| receiver == ReceiverState::Up)
}

fn items(status: &Status, sources: &[SourceSummary], failures: &[SourceFailures]) -> Vec<Item> {
    let mut items = incident_items(status);
    items.extend(node_items(status));
    items.extend(other_items(status, sources, failures));
    items
}

/// Whether an incident of this kind is listed, so that the same trouble need not be told again.
fn has_incident(status: &Status, kind: IncidentKind) -> bool {
    status.incidents.iter().chain(&status.passing).any(|incident| incident.kind == kind)
}

/// The open incidents, which include everything in `status.problems`. Muted ones come last.
fn incident_items(status: &Status) -> Vec<Item> {
    let mut open = Vec::from_iter(status.passing.iter().chain(&status.incidents));
    open.sort_by_key(|incident| (incident.muted_until.is_some(), incident.kind));
    let (shown, rest) = open.split_at(open.len().min(SHOWN_INCIDENTS));
    let mut items = Vec::from_iter(shown.iter().map(|incident| Item {
        tone: incidents::tone(incident),
        text: incidents::description(incident),
        next: incidents::subject_link(incident).map(|link| ("Review", link)),
    }));
    items.extend(rest.first().map(|gravest| Item {
        tone: incidents::tone(gravest),
        text: html! { "And " strong { (counted(rest.len(), "more incident")) } "." },
        next: Some(("See all", Link::incidents())),
    }));
    items
}

/// What is amiss with the nodes, or not known about them, and is not an incident yet.
fn node_items(status: &Status) -> Vec<Item> {
    let is_told = |text: &&String| status.incidents.iter().any(|one| one.summary == **text);
    let differences = status.differences.iter().filter(|text| !is_told(text));
    let mut texts =
        Vec::from_iter(differences.map(|text| format!("{text}. That is normal during a deploy")));
    if status.worker_running {
        let late = status.nodes.iter().filter(|node| node.is_live() && !node.is_reporting());
        texts.extend(late.map(|node| {
            format!("the node `{}` is not reporting, so its state is not known", node.report.name)
        }));
        if status.nodes.is_empty() {
            texts.push("no node has reported yet, so the state of the sources is not known".into());
        }
    } else if ![IncidentKind::NodeSilent, IncidentKind::Backlog]
        .into_iter()
        .any(|kind| has_incident(status, kind))
    {
        texts.push(
            "no worker is running, so new messages will wait. Start `switchboard work`".into(),
        );
    }
    let next = || (!status.nodes.is_empty()).then(|| ("See the nodes", Link::nodes()));
    texts.iter().map(|text| Item { tone: Tone::Warn, text: sentence(text), next: next() }).collect()
}

/// Trouble with sources and messages that no incident covers.
fn other_items(
    status: &Status,
    sources: &[SourceSummary],
    failures: &[SourceFailures],
) -> Vec<Item> {
    let mut items = Vec::new();
    let mut add = |tone, text, next| items.push(Item { tone, text, next });
    for (text, paused) in status.notes_on_pauses().iter().zip(&status.ledger.paused) {
        add(Tone::Warn, sentence(text), Some(("Review", pausing::home(&paused.target))));
    }
    for text in status.notes_on_refusals() {
        add(Tone::Warn, sentence(text), Some(("See the sources", Link::to("sources"))));
    }
    let is_told = |source: &SourceSummary| {
        let mut broken =
            status.incidents.iter().filter(|one| one.kind == IncidentKind::SourceBroken);
        broken.any(|incident| incident.about == source.name)
    };
    for source in sources.iter().filter(|source| source.problem.is_some() && !is_told(source)) {
        let text = html! { "The source " strong { (source.name) } " refuses every delivery." };
        add(Tone::Bad, text, Some(("See why", Link::source(&source.name))));
    }

    let counts = &status.ledger.counts;
    for SourceFailures { source, count, newest, has_tests } in failures {
        // Each handler that has given up on a message has an incident of its own.
        if source != OUTBOX && has_incident(status, IncidentKind::DeliveriesFailed) {
            continue;
        }
        let text = html! {
            strong { (counted(*count, "message")) }
            @if source == OUTBOX { " that you sent" } @else { " from " (origin(source)) }
            " failed. "
            span.muted {
                "The newest, " (relative(newest.record.changed_at))
                @if let Some(error) = &newest.error { ": " code { (shortened(error, 100)) } }
            }
        };
        let mut link = Link::in_state(State::Failed).with("source", source);
        if *has_tests {
            link = link.with("without_tests", true);
        }
        add(Tone::Bad, text, Some(("Review", link)));
    }
    if status.failing_endpoints > 0 && !has_incident(status, IncidentKind::EndpointFailing) {
        let verb = if status.failing_endpoints == 1 { " is" } else { " are" };
        let text =
            html! { strong { (counted(status.failing_endpoints, "endpoint")) } (verb) " failing." };
        add(Tone::Warn, text, Some(("Review", Link::to("endpoints").with("health", "failing"))));
    }

    let overdue = status.ledger.due_since.map(|since| Timestamp::now().duration_since(since));
    let is_news = status.worker_running && !has_incident(status, IncidentKind::Backlog);
    if let Some(overdue) = overdue.filter(|overdue| *overdue > LATE && is_news) {
        let text = html! { "Some work has waited " strong { (span(overdue)) } " for its turn." };
        add(Tone::Warn, text, Some(("Review", Link::in_state(State::Pending))));
    }
    // An event that no endpoint subscribes to is nothing unusual.
    let unhandled =
        counts.iter().filter(|count| count.state == State::Unhandled && count.source != OUTBOX);
    for count in unhandled {
        let text = html! {
            "No handler wanted " strong { (counted(count.count as usize, "message")) }
            " from " (origin(&count.source)) "."
        };
        let link = Link::in_state(State::Unhandled).with("source", &count.source);
        add(Tone::Plain, text, Some(("Review", link)));
    }
    items
}

fn origin(source: &str) -> Markup {
    html! { strong { @if source == STORED_SOURCES { "stored sources" } @else { (source) } } }
}
