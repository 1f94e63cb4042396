//! Work in the ledger that fails or waits.

use std::collections::BTreeSet;
use std::time::Duration;

use switchboard_ledger::{HandlerTrouble, MAX_COUNTED_FAILURES, NODE_SILENCE, Target};

use super::findings::{Findings, Subject, counted, has_passed, of_tenant};
use crate::health::facts::{Facts, LONGEST_WAIT};
use crate::health::incident::IncidentKind::{
    Backlog, CertificateExpiring, DeliveriesFailed, EndpointFailing, HandlerFailing, SetAside,
};
use crate::rule::HandlerKind;

const FAILURES_IN_A_ROW: usize = 5;
const MINUTE: Duration = Duration::from_mins(1);

pub(super) fn assess(facts: &Facts, found: &mut Findings) {
    let ledger = || Subject::new("installation", "ledger");
    if facts.ledger.due_since.is_some() && !facts.has_worker {
        found.add(
            Backlog,
            ledger(),
            "work is due and no worker is running".into(),
            "start `switchboard work`",
        );
        if facts.nodes.iter().any(|node| node.age < NODE_SILENCE) {
            found.may_pass();
        }
    }
    if let Some(since) =
        facts.ledger.unassigned_since.filter(|since| has_passed(LONGEST_WAIT, *since, facts.now))
    {
        let summary = format!("events have waited since {since:.0} for a worker to pick them up");
        found.add(Backlog, ledger(), summary, "see the workers' logs, or add a worker");
    }
    if let [first, ..] = facts.neglected_endpoints[..] {
        let endpoints =
            counted(facts.neglected_endpoints.len(), "healthy endpoint", "healthy endpoints");
        let summary = format!(
            "deliveries to {endpoints}, such as endpoint {first}, have been due for over five minutes"
        );
        let fix = "see the workers' logs; raise `concurrency` under [outbox], or add a worker";
        found.add(Backlog, Subject::new("installation", "outbox"), summary, fix);
    }
    if let count @ 1.. = facts.ledger.staged_set_aside as usize {
        let summary = format!(
            "{} set aside in switchboard_staged",
            counted(count, "emitted event is", "emitted events are")
        );
        found.add(
            SetAside,
            ledger(),
            summary,
            "its `refusal` column says why; correct each and set that to null, or delete it",
        );
    }
    let untaken = untaken_rows(facts, found);
    let with_work =
        BTreeSet::from_iter(facts.waiting_handlers.iter().chain(facts.oldest_inbox_rows.keys()));
    with_work
        .into_iter()
        .filter(|name| !untaken.contains(name))
        .for_each(|name| waiting(facts, name, found));
    facts.handlers.iter().for_each(|(name, trouble)| failing(facts, name, trouble, found));
    let is_paused = |id: &i64| facts.ledger.is_paused(&Target::endpoint(id));
    for (id, tenant, since) in facts.failing_endpoints.iter().filter(|(id, ..)| !is_paused(id)) {
        let whose = of_tenant(tenant.as_ref());
        found.add(
            EndpointFailing,
            Subject::new("endpoint", &id.to_string()),
            format!("endpoint {id}{whose} has failed every attempt since {since:.0}"),
            format!("tell its owner what `switchboard endpoint deliveries {id}` shows; its deliveries are retried meanwhile"),
        );
    }
    for (id, tenant, at) in &facts.expiring_certificates {
        let (whose, verb) =
            (of_tenant(tenant.as_ref()), if *at < facts.now { "expired" } else { "expires" });
        found.add(
            CertificateExpiring,
            Subject::new("endpoint", &id.to_string()),
            format!("the client certificate for endpoint {id}{whose} {verb} at {at:.0}"),
            format!("give it a new one with `switchboard endpoint update {id} --client-cert FILE --client-key FILE`"),
        );
    }
}

/// Returns the handlers whose rows in the SQL inbox have waited too long.
fn untaken_rows<'a>(facts: &'a Facts, found: &mut Findings) -> Vec<&'a String> {
    let mut handlers = Vec::new();
    for (name, since) in &facts.oldest_inbox_rows {
        let is_gone =
            facts.rules.as_ref().is_some_and(|rules| rules.iter().all(|rule| rule.name != *name));
        if is_gone
            || !has_passed(LONGEST_WAIT, *since, facts.now)
            || facts.ledger.is_paused(&Target::handler(name))
        {
            continue;
        }
        found.add(
            Backlog,
            Subject::new("handler", name),
            format!("rows for the handler `{name}` have waited in switchboard_inbox for over five minutes"),
            format!("see that the application which takes them is running and keeps up, or give up with `switchboard cancel --handler {name}`"),
        );
        handlers.push(name);
    }
    handlers
}

fn waiting(facts: &Facts, name: &str, found: &mut Findings) {
    let Some(rules) = facts.rules.as_ref().filter(|_| facts.handlers_problem.is_none()) else {
        return;
    };
    let due = facts.ledger.due.iter().find(|due| due.target.handler_name() == Some(name));
    let has_waited = |length| due.is_some_and(|due| has_passed(length, due.since, facts.now));
    let (why, fix) = match rules.iter().find(|rule| rule.name == name) {
        None => (
            ", which no worker has",
            format!(
                "put it back in switchboard.toml, or give up with `switchboard cancel --handler {name}`"
            ),
        ),
        Some(_) if facts.ledger.is_paused(&Target::handler(name)) => return,
        // A rate holds work back only if some worker has the handler.
        Some(rule)
            if rule.rate.is_some()
                && facts
                    .nodes
                    .iter()
                    .any(|node| node.is_live() && node.report.handlers.contains(rule)) =>
        {
            return;
        }
        Some(rule) if rule.kind == HandlerKind::Sql && has_waited(LONGEST_WAIT) => (
            " for over five minutes",
            "see that a worker is running, and that the application takes rows from switchboard_inbox as fast as they come".into(),
        ),
        Some(_) if has_waited(LONGEST_WAIT) && due.is_some_and(|due| due.has_asked_to_wait) => (
            " for over five minutes",
            "its URL keeps answering with Retry-After; see why it is overloaded".into(),
        ),
        Some(rule) if rule.kind == HandlerKind::Rust && has_waited(MINUTE) => {
            ("", "the program that has its Rust code is behind or not running".into())
        }
        Some(_) if has_waited(LONGEST_WAIT) => (
            " for over five minutes",
            "see the workers' logs; raise its `concurrency`, or add a worker".into(),
        ),
        Some(_) => return,
    };
    let waits = if due.is_some() { "is due" } else { "waits" };
    let summary = match why.starts_with(" for") {
        true => format!("work for the handler `{name}` has been due{why}"),
        false => format!("work {waits} for the handler `{name}`{why}"),
    };
    found.add(Backlog, Subject::new("handler", name), summary, fix);
}

fn failing(facts: &Facts, name: &str, trouble: &HandlerTrouble, found: &mut Findings) {
    let HandlerTrouble {
        failures,
        failing_since,
        is_retrying,
        gave_up,
        status,
        timed_out,
        program_failed,
        message,
    } = *trouble;
    let kind = facts.rules.iter().flatten().find(|rule| rule.name == name).map(|rule| rule.kind);
    let cause = match (status, kind) {
        (Some(code), Some(HandlerKind::Command)) => format!(" (it exited with {code})"),
        (Some(status), Some(HandlerKind::Url)) => format!(" (it answered {status})"),
        _ if program_failed => " (its `when` or `transform` failed)".into(),
        (_, Some(HandlerKind::Sql)) => String::new(),
        _ if timed_out => " (it timed out)".into(),
        (None, Some(HandlerKind::Url)) => " (it gave no answer)".into(),
        _ => String::new(),
    };
    let look = message.map_or(format!("`switchboard list --handler {name}`"), |id| {
        format!("`switchboard show {id}`")
    });
    // One delivery that gave up at its only try says little about the handler.
    let has_lasted = failing_since.is_some_and(|since| has_passed(MINUTE, since, facts.now))
        && (failures > 1 || is_retrying);
    let is_paused = facts.ledger.is_paused(&Target::handler(name));
    if (failures >= FAILURES_IN_A_ROW || has_lasted) && (is_retrying || gave_up > 0) && !is_paused {
        let attempts = match failures {
            1 => "its last attempt".into(),
            _ => format!("its last {failures} attempts"),
        };
        found.add(
            HandlerFailing,
            Subject::new("handler", name),
            format!("the handler `{name}` has failed {attempts}{cause}"),
            format!("read its output with {look}; once it is mended, run `switchboard replay --handler {name}`, and the same with `--state pending`"),
        );
    }
    if gave_up > 0 {
        let at_least = if gave_up == MAX_COUNTED_FAILURES { "at least " } else { "" };
        found.add(
            DeliveriesFailed,
            Subject::new("handler", name),
            format!("{at_least}{} to the handler `{name}` gave up", counted(gave_up, "delivery", "deliveries")),
            format!("see `switchboard list --handler {name} --state failed`, then `replay` or `cancel` with the same options"),
        );
    }
}
