//! Fills in the parts of a node's report that come from its state directory.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use switchboard_api::refused::SHARED;
use switchboard_ledger::{SourceMarks, StoredSource};

use super::recoverable::Recoverable;
use super::report::{Node, NodeReport, ReceiverState, SourceReport};
use super::sources::News;
use super::{observe, stored_sources};
use crate::context::Context;
use crate::feeds::blocking;
use crate::refusals::Collector;
use crate::state_dir::{ReceiverSign, StateDir};

/// How often a node reports.
pub(super) const INTERVAL: Duration = Duration::from_secs(2);
/// Work that grows with a backlog rests for this many times as long as it took.
const REST: u32 = 50;
/// It never rests for longer than this.
const LONGEST_REST: Duration = Duration::from_secs(20);

/// What is remembered of one state directory from one report to the next.
#[derive(Default)]
pub(super) struct Survey {
    collector: Collector,
    recoverable: Recoverable,
    /// When to count again what waits in the directory; `None` for at once.
    pub(super) next_count: Option<Instant>,
}

/// What one report is made from.
pub(super) struct Inputs<'a> {
    pub(super) context: &'a Context,
    pub(super) dir: &'a Arc<StateDir>,
    pub(super) previous: &'a NodeReport,
    pub(super) marks: &'a BTreeMap<String, SourceMarks>,
    pub(super) nodes: &'a [Node],
    pub(super) fingerprint_key: &'a str,
}

impl Survey {
    pub(super) async fn fill_in(&mut self, inputs: &Inputs<'_>, report: &mut NodeReport) {
        let Inputs { context, dir, previous, marks, .. } = *inputs;
        let is_due =
            self.next_count.is_none_or(|at| Instant::now() >= at) || previous.directory.is_none();
        let (looked_in, plan, key) =
            (dir.clone(), context.plan(), inputs.fingerprint_key.to_owned());
        let (sign, sources, directory) = blocking(move || {
            let (started, sign, config) =
                (Instant::now(), looked_in.receiver_sign(), plan.config());
            let directory = is_due.then(|| {
                (observe::directory(&looked_in, &config.settings).ok(), started.elapsed())
            });
            let sources =
                observe::sources(&looked_in, config, sign.as_ref().map(|(sign, _)| sign), &key);
            (sign, sources, directory)
        })
        .await;
        report.directory = match directory {
            Some((directory, took)) => {
                self.next_count = Some(after_rest(took));
                directory
            }
            None => previous.directory.clone(),
        };
        report.sources = sources;
        report.mirror_problem = context.mirror.problem();
        report.attempts_problem = context.shortage.lasting(Instant::now());

        self.follow_sources(inputs, sign.as_ref().map(|(sign, _)| sign), report).await;
        let others = Vec::from_iter(
            inputs.nodes.iter().filter(|node| node.report.started_at != report.started_at),
        );
        if let Err(error) =
            self.recoverable.count(context, dir, marks, &others, &mut report.sources).await
        {
            tracing::debug!(%error, "cannot count the refused requests that verify now");
        }
        let files = previous.sources.iter().filter(|source| !source.is_stored);
        let earlier = files.map(|source| &source.name).chain(&previous.lost_sources);
        let is_lost = |name: &&String| {
            report.source(name).is_none()
                && report.handlers.iter().any(|rule| rule.sources.names(name))
                && !dir.mirrors(name)
        };
        report.lost_sources = earlier.filter(is_lost).cloned().collect();

        let now = Timestamp::now();
        (report.receiver, report.receiver_down_since) = observe::receiver(sign.as_ref(), now);
        // A receiver cannot touch its sign while the directory is away, so that time does not count.
        let is_back = previous.directory.is_none() && previous.receiver == ReceiverState::Up;
        let earliest = if is_back { Some(now) } else { previous.receiver_down_since };
        report.receiver_down_since =
            report.receiver_down_since.map(|since| since.max(earliest.unwrap_or(since)).min(now));
    }

    /// Adds what the sources have accepted and refused since the last report. At first `report` has
    /// only the file sources.
    async fn follow_sources(
        &mut self,
        inputs: &Inputs<'_>,
        sign: Option<&ReceiverSign>,
        report: &mut NodeReport,
    ) {
        let Inputs { context, dir, previous, marks, nodes, .. } = *inputs;
        // Arrivals come first, so that a refusal which followed one is never read before it.
        let mut arrivals = context.intake.take_arrivals();
        let files = Vec::from_iter(report.sources.iter().map(|source| source.name.clone()));
        let has_stored = context.mirror.has_sources()
            || dir.has_mirror()
            || previous.sources.iter().any(|source| source.is_stored);
        let own_tally = if has_stored {
            stored_sources::with_own_tally(dir, previous, &files)
        } else {
            BTreeSet::new()
        };
        let shared = has_stored.then(|| SHARED.to_owned());
        let tallies = Vec::from_iter(shared.iter().chain(&files).chain(&own_tally).cloned());
        let has_room = report.directory.as_ref().is_some_and(|directory| !directory.is_low());
        let plan = context.plan();
        let mut refusals =
            self.collector.collect(&context.ledger, plan.config(), dir, &tallies, has_room).await;

        let mut stored = HashMap::new();
        if has_stored {
            let with_kept = self.collector.with_kept();
            let candidates = stored_sources::candidates(&own_tally, &files, &refusals, with_kept);
            stored = add_stored_sources(inputs, candidates, &mut report.sources).await;
            let heard = stored_sources::heard(&arrivals, &refusals);
            if !heard.is_empty()
                && let Err(error) = context.ledger.note_stored_sources_heard(&heard).await
            {
                tracing::debug!(%error, "cannot note when the stored sources were last heard from");
            }
        }

        let has_refused = HashSet::<String>::from_iter(refusals.keys().cloned());
        let now = Timestamp::now();
        for source in &mut report.sources {
            let previous = previous.source(&source.name);
            let in_ledger = stored.get(&source.name);
            in_ledger.inspect(|stored| stored_sources::complete(source, stored));
            if previous.is_none() && source.is_stored {
                source.accepted_at = in_ledger.and_then(|stored| stored.heard_at);
            }
            let run = previous.and_then(|previous| previous.refusing.as_ref());
            let news = News {
                arrived_at: arrivals.remove(&source.name),
                refusals: refusals.remove(&source.name).unwrap_or_default(),
                cleared_at: source.cleared_at(run, marks, nodes),
                receiver_started_at: sign.map(|sign| sign.started_at),
            };
            source.follow(previous, news, now);
        }
        let is_busy = |name: &str| has_refused.contains(name) || self.collector.has_kept(name);
        for name in stored_sources::drop_settled(dir, &mut report.sources, is_busy) {
            // A request that has just been kept there is collected next time.
            if own_tally.contains(&name)
                && dir.kept_beside_tally(&name).is_ok_and(|kept| kept.is_empty())
            {
                let _ = dir.remove_refused(&name);
            }
        }
    }
}

/// Adds a report for each of these stored sources. Returns the ledger's row for each source that has one.
async fn add_stored_sources(
    inputs: &Inputs<'_>,
    names: Vec<String>,
    sources: &mut Vec<SourceReport>,
) -> HashMap<String, StoredSource> {
    let (dir, plan, key) =
        (inputs.dir.clone(), inputs.context.plan(), inputs.fingerprint_key.to_owned());
    if !names.is_empty() {
        let observe = move || {
            let each = names.into_iter().filter_map(|name| {
                observe::source(&dir, &plan.config().settings, None, &key, name)
            });
            Vec::from_iter(each.filter(|source| source.is_stored))
        };
        sources.extend(blocking(observe).await);
    }
    let mut names = HashSet::<&String>::from_iter(sources.iter().map(|source| &source.name));
    let refusing =
        inputs.previous.sources.iter().filter(|old| old.is_stored && old.refusing.is_some());
    let missing = Vec::from_iter(refusing.filter(|old| names.insert(&old.name)));
    let stored = inputs.context.ledger.stored_sources_named(&Vec::from_iter(names)).await;
    let Ok(stored) = stored else {
        for source in sources.iter_mut() {
            source.tenant = inputs.previous.source(&source.name).and_then(|old| old.tenant.clone());
        }
        sources.extend(missing.into_iter().map(stored_sources::unmirrored));
        return HashMap::new();
    };
    let stored = HashMap::<_, _>::from_iter(stored.into_iter().map(|one| (one.name.clone(), one)));
    let exists =
        |old: &&SourceReport| stored.get(&old.name).is_some_and(|one| one.content.is_some());
    sources.extend(missing.into_iter().filter(exists).map(stored_sources::unmirrored));
    stored
}

/// When to repeat work that `took` this long and has just ended.
pub(super) fn after_rest(took: Duration) -> Instant {
    Instant::now() + (took * REST).min(LONGEST_REST).saturating_sub(INTERVAL)
}
