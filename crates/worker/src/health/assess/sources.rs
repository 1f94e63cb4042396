//! Sources that refuse, are broken or have gone quiet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use switchboard_api::previews;
use switchboard_api::refused::Reason;
use switchboard_ledger::RefusalCount;

use super::findings::{Findings, Subject, counted, has_passed, named_nodes, of_tenant};
use crate::health::facts::Facts;
use crate::health::incident::IncidentKind::{SourceBroken, SourceQuiet, SourceRefusing};
use crate::health::report::{Node, ReceiverState, Refusing, SourceReport};
use crate::health::sources::DAY;

/// One or two refusals may be anyone's slip.
const REFUSALS: usize = 3;
/// How long refusals must go on if the secret has worked lately, since a stranger is then the likelier cause.
const DOUBT: Duration = Duration::from_mins(10);
/// Refusals that left no kept request are named in a note for this long.
pub const REFUSALS_NOTED_FOR: Duration = DAY;
/// How long it may take to add a source to every node.
const ROLL_OUT: Duration = Duration::from_secs(30);
/// A node that has been stopped for this long is not expected back.
const LONG_AGO: Duration = Duration::from_hours(1);
/// How long it may take to run `source store` on every node.
const STORING: Duration = Duration::from_mins(1);

pub(super) fn assess(facts: &Facts, found: &mut Findings) {
    let in_service: Vec<_> = facts.nodes.iter().filter(|node| node.is_in_service()).collect();
    for name in source_names(facts) {
        let tenant = tenant_of(facts, name);
        refusing(facts, name, tenant, found);
        let copies: Vec<_> =
            in_service.iter().filter_map(|node| Some((*node, node.report.source(name)?))).collect();
        broken(name, tenant, &copies, found);
        hiding(facts, name, &copies, found);
        missing(facts, name, &in_service, found);
        quiet(facts, name, &copies, found);
    }
    for node in in_service {
        without_sources(node, found);
        lost(node, found);
        behind_with_stored_sources(node, found);
    }
    for source in &facts.quiet_sources {
        let seconds =
            source.content.as_ref().and_then(|content| content.expect_every).unwrap_or_default();
        let subject = Subject::source(&source.name, source.tenant.as_ref());
        add_quiet(
            subject,
            &source.name,
            source.heard_at.unwrap_or(source.changed_at),
            seconds as i64,
            found,
        );
    }
}

pub(super) fn tenant_of<'a>(facts: &'a Facts, name: &str) -> Option<&'a String> {
    facts.nodes.iter().find_map(|node| node.report.source(name)?.tenant.as_ref())
}

/// A source's name, and its tenant's, for the start of a sentence.
fn the_source(name: &str, tenant: Option<&String>) -> String {
    format!("the source `{name}`{}", of_tenant(tenant))
}

fn behind_with_stored_sources(node: &Node, found: &mut Findings) {
    let report = &node.report;
    let Some(problem) = report.mirror_problem.as_ref().filter(|_| report.directory.is_some())
    else {
        return;
    };
    found.add(
        SourceBroken,
        Subject::node(&node.id, &report.name, "/mirror"),
        format!("the node `{}` {problem}, so it answers 503 for a source that it lacks", report.name),
        "give every node the same key file as the admin server, and a disk that it can write to; no restart is needed",
    );
}

/// A file source wins over a stored one, so a change to the stored one has no effect on that node.
fn hiding(facts: &Facts, name: &str, copies: &[(&Node, &SourceReport)], found: &mut Findings) {
    let has_had_time = |since| has_passed(STORING, since, facts.now);
    let hiding =
        copies.iter().filter(|(_, source)| source.hides_stored_since.is_some_and(has_had_time));
    let nodes = Vec::from_iter(hiding.map(|(node, _)| node.report.name.as_str()));
    if !nodes.is_empty() {
        found.add(
            SourceBroken,
            Subject::source(name, None),
            format!("`{name}` is a stored source, and sources/{name}.toml is used in its place on {}", named_nodes(nodes)),
            format!("if they are the same source, run `switchboard source store {name}` there; if not, `switchboard source remove {name}` there removes the files"),
        );
    }
}

/// This includes a stopped node's sources, since what that node refused is still not delivered.
fn source_names(facts: &Facts) -> BTreeSet<&String> {
    facts.nodes.iter().flat_map(|node| &node.report.sources).map(|source| &source.name).collect()
}

fn lost(node: &Node, found: &mut Findings) {
    let report = &node.report;
    // Without sources/, every source is lost, and the node has an incident of its own.
    let has_directory = report.directory.as_ref().is_some_and(|directory| directory.is_set_up);
    for name in report.lost_sources.iter().filter(|_| has_directory) {
        found.add(
            SourceBroken,
            Subject::source(name, None),
            format!("the source `{name}` has gone from the node `{}`, which answers 404 for it", report.name),
            format!("put sources/{name}.toml back; if it has gone for good, remove its handlers and reload the worker"),
        );
    }
}

/// A node's name, a run of refusals there that nothing has ended, and that node's copy of the source.
type Run<'a> = (&'a str, &'a Refusing, &'a SourceReport);

fn runs<'a>(facts: &'a Facts, name: &str) -> Vec<Run<'a>> {
    let run_on = |node: &'a Node| {
        let source = node.report.source(name)?;
        let run = source.refusing.as_ref()?;
        // A stopped node refuses nothing more, whatever secrets it has.
        let may_refuse_again = Some(run).filter(|_| node.is_in_service());
        let goes_on = Some(run.last_at)
            > source.cleared_at(may_refuse_again, &facts.marks, &facts.nodes)
            && !has_passed(DAY, run.last_at, facts.now);
        goes_on.then_some((node.report.name.as_str(), run, source))
    };
    facts.nodes.iter().filter_map(run_on).collect()
}

/// Whether the runs are more likely to be the provider's deliveries than a stranger's requests.
fn are_serious(facts: &Facts, name: &str, runs: &[Run<'_>]) -> bool {
    let copies = || facts.nodes.iter().filter_map(|node| node.report.source(name));
    runs.iter().any(|(_, run, own)| {
        // A new node, or a standby, has had no delivery of its own to prove its secrets.
        let works_elsewhere = |other: &SourceReport| {
            let has_worked = |at| at >= other.changed_at && run.since < at + DAY;
            !own.fingerprints.is_empty()
                && own.changed_at <= run.since
                && (&other.fingerprints, &other.preset, &other.url)
                    == (&own.fingerprints, &own.preset, &own.url)
                && other.accepted_at.is_some_and(has_worked)
        };
        // The provider may have gone over to a secret that only other nodes have been given.
        let in_service = facts.nodes.iter().filter(|node| node.is_in_service());
        let mut secrets = in_service
            .filter_map(|node| node.report.source(name))
            .flat_map(|copy| &copy.fingerprints);
        let lacks_one =
            !own.fingerprints.is_empty() && secrets.any(|one| !own.fingerprints.contains(one));
        let has_worked = !lacks_one && (run.secret_has_worked || copies().any(works_elsewhere));
        run.count >= REFUSALS && (!has_worked || has_passed(DOUBT, run.since, run.last_at))
    })
}

/// `None` if there are no runs.
fn describe(name: &str, tenant: Option<&String>, runs: &[Run<'_>]) -> Option<String> {
    let (_, latest, _) = runs.iter().max_by_key(|(_, run, _)| run.last_at)?;
    let count =
        counted(runs.iter().map(|(_, run, _)| run.count).sum(), "delivery", "deliveries in a row");
    let nodes = named_nodes(runs.iter().map(|(node, ..)| *node));
    Some(format!("{} has refused {count} on {nodes} ({})", the_source(name, tenant), latest.reason))
}

fn refusing(facts: &Facts, name: &str, tenant: Option<&String>, found: &mut Findings) {
    let runs = runs(facts, name);
    let Some(summary) = describe(name, tenant, &runs).filter(|_| are_serious(facts, name, &runs))
    else {
        return;
    };
    found.add(
        SourceRefusing,
        Subject::source(name, tenant),
        summary,
        format!(
            "see `switchboard source refused {name}` for the cause; if the secret is wrong, give the right one to \
             `switchboard source rotate {name}`; then run `switchboard source recover {name}`"
        ),
    );
}

/// A sentence for each of the operator's own sources whose refusals are too few or too recent for an incident,
/// or are mixed with accepted requests. `kept` has how many requests each source has kept, and their size.
/// `refused` has the counts of the last [`REFUSALS_NOTED_FOR`].
pub fn early_refusals(
    facts: &Facts,
    kept: &BTreeMap<String, (usize, usize)>,
    refused: &[RefusalCount],
) -> Vec<String> {
    let sentence = |name: &String| {
        let runs = runs(facts, name);
        if let Some(summary) = describe(name, None, &runs) {
            let see = format!("{summary}: see `switchboard source refused {name}`");
            return Some(see).filter(|_| !are_serious(facts, name, &runs));
        }
        // Another sentence names the requests that would verify now, or that no worker can check.
        let mut copies = facts.nodes.iter().filter_map(|node| node.report.source(name));
        let is_checked = copies.clone().any(|source| !source.fingerprints.is_empty());
        let (count, _) = kept
            .get(name)
            .filter(|_| is_checked && copies.all(|source| source.recoverable == 0))?;
        Some(format!(
            "the source `{name}` has kept {} shaped like its provider's: see `switchboard source refused {name}`, and \
             add the secret that is missing, or `--discard` what a stranger sent",
            counted(*count, "refused request", "refused requests")
        ))
    };
    source_names(facts)
        .into_iter()
        .filter(|name| tenant_of(facts, name).is_none())
        .flat_map(|name| sentence(name).into_iter().chain(not_kept(facts, name, refused)))
        .collect()
}

/// A sentence about refusals that `source recover` cannot undo, and that a run of refusals does not cover.
fn not_kept(facts: &Facts, name: &str, refused: &[RefusalCount]) -> Option<String> {
    let counts = refused.iter().filter(|count| count.source == name);
    let lost: usize = counts.clone().map(|count| count.not_kept).sum();
    let unsigned = counts.filter(|count| count.reason == Reason::NoSignature.as_str());
    let unsigned: usize = unsigned.map(|count| count.refused).sum();
    let copies = facts.nodes.iter().filter_map(|node| node.report.source(name));
    let accepted_at = copies.filter_map(|source| source.accepted_at).max();
    let is_silent = accepted_at.is_none_or(|at| has_passed(REFUSALS_NOTED_FOR, at, facts.now));
    let see = format!("see `switchboard source refused {name}`");
    match () {
        () if !runs(facts, name).is_empty() => None,
        () if lost > 0 => Some(format!(
            "in the last day, the source `{name}` refused and did not keep {} shaped like its provider's: \
             {see}, and have the provider resend any real event",
            counted(lost, "request", "requests")
        )),
        () if is_silent && unsigned >= REFUSALS => Some(format!(
            "in the last day, the source `{name}` accepted nothing, and refused {unsigned} requests that have no \
             signature: {see}, and check the preset and that the provider has a secret"
        )),
        () => None,
    }
}

fn broken(
    name: &str,
    tenant: Option<&String>,
    copies: &[(&Node, &SourceReport)],
    found: &mut Findings,
) {
    let broken: Vec<_> = copies
        .iter()
        .filter(|(_, source)| source.problem.is_some() || source.failed_at.is_some())
        .collect();
    let Some((_, first)) = broken.first() else { return };
    let nodes = named_nodes(broken.iter().map(|(node, _)| node.report.name.as_str()));
    let cause = first.problem.as_deref().unwrap_or("the receiver's log says why");
    found.add(
        SourceBroken,
        // A 500 is our own trouble, whoever has the source.
        Subject::source(name, None),
        format!("{} answers 500 on {nodes} ({cause})", the_source(name, tenant)),
        format!("run `switchboard doctor` there and mend what it finds; then run `switchboard source recover {name}`"),
    );
}

/// A node with neither a receiver nor a source of its own only runs handlers, and needs no source.
fn missing(facts: &Facts, name: &String, in_service: &[&Node], found: &mut Findings) {
    let rules = || facts.rules.iter().flatten();
    let is_handled = rules().any(|rule| rule.sources.includes(name));
    // Stopping the node that has the source mends nothing. But a handler with a pattern stays when a source
    // is removed, so then the report of a node that stopped long ago must not count.
    let is_named = rules().any(|rule| rule.sources.names(name));
    let nodes =
        facts.nodes.iter().filter(|node| node.is_in_service() || is_named || node.age < LONG_AGO);
    let copies = Vec::from_iter(nodes.filter_map(|node| Some((node, node.report.source(name)?))));
    let is_stored = |(_, source): &(&Node, &SourceReport)| {
        source.is_stored || source.hides_stored_since.is_some()
    };
    if facts.stored_since.contains(name) || copies.iter().any(is_stored) {
        return;
    }
    let has_had_time = |node: &&&Node| {
        let reported_at = facts.now - node.age;
        copies.iter().any(|(_, source)| has_passed(ROLL_OUT, source.changed_at, reported_at))
    };
    let lacking = in_service.iter().filter(has_had_time).map(|node| &node.report).filter(|node| {
        let receives = node.receiver != ReceiverState::Unknown
            || node.sources.iter().any(|source| source.name != previews::SOURCE);
        receives && node.directory.is_some() && node.source(name).is_none()
    });
    let lacking: Vec<_> = lacking.map(|node| node.name.as_str()).collect();
    if is_handled && !lacking.is_empty() {
        found.add(
            SourceBroken,
            Subject::source(name, None),
            format!(
                "the source `{name}` is missing on {}, which answers 404 for it",
                named_nodes(lacking)
            ),
            format!(
                "copy sources/{name}.* there from {}",
                named_nodes([copies[0].0.report.name.as_str()])
            ),
        );
    }
}

fn quiet(facts: &Facts, name: &str, copies: &[(&Node, &SourceReport)], found: &mut Findings) {
    let Some(seconds) = copies.iter().filter_map(|(_, source)| source.expect_every).max() else {
        return;
    };
    let Some(heard_at) = facts.marks.get(name).and_then(|marks| marks.heard_at) else { return };
    let heard_at =
        copies.iter().filter_map(|(_, source)| source.accepted_at).fold(heard_at, Ord::max);
    let expected = Duration::from_secs(seconds.into());
    // Nothing is known of the time since the latest report.
    let unreported = copies.iter().map(|(node, _)| node.age).min().unwrap_or_default();
    if has_passed(expected, heard_at, facts.now - unreported) {
        add_quiet(Subject::source(name, None), name, heard_at, seconds.into(), found);
    }
}

fn add_quiet(
    subject: Subject,
    name: &str,
    heard_at: Timestamp,
    seconds: i64,
    found: &mut Findings,
) {
    let every = jiff::SignedDuration::from_secs(seconds);
    found.add(
        SourceQuiet,
        subject,
        format!("nothing has come from the source `{name}` since {heard_at:.0}, and something is expected every {every:#}"),
        "check at the provider that the webhook is still enabled and has this URL",
    );
}

fn without_sources(node: &Node, found: &mut Findings) {
    let report = &node.report;
    let needs_sources = report.handlers.iter().any(|rule| !rule.sources.is_built_in());
    let what = match &report.directory {
        None => "cannot read its state directory",
        Some(directory) if !directory.is_set_up && needs_sources => {
            "has no sources/ in its state directory"
        }
        Some(_) => return,
    };
    found.add(
        SourceBroken,
        Subject::node(&node.id, &report.name, ""),
        format!("the node `{}` {what}, so its receiver answers 500", report.name),
        "mount the volume or put the directory back; no restart is needed",
    );
}
