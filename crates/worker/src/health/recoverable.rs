//! Notices kept requests that would verify now, so that an operator who has mended a secret also
//! recovers them. `source_refusing` cannot say so, since it closes at the next accepted request.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use switchboard_ledger::{Recovery, SourceMarks};

use super::report::{Node, SourceReport};
use crate::context::Context;
use crate::error::Result;
use crate::refusals;
use crate::state_dir::StateDir;

/// The provider's own retries lower a count, so one that is not zero is taken again this often.
const RECOUNT: Duration = Duration::from_mins(1);
/// Another node's refusals cause a new count only after this many times as long as the last count took.
const REST_FACTOR: u32 = 20;

/// When a source's files last changed, its secrets' fingerprints, and when it was last recovered.
type Version = (Timestamp, Vec<String>, Option<Timestamp>);

/// The last count for each source. Verifying is slow, so this node's own refusals never cause a new count.
#[derive(Default)]
pub(super) struct Recoverable(HashMap<String, Count>);

struct Count {
    version: Version,
    recoverable: usize,
    /// How many requests the source had kept. A worker that recovers some by itself lowers this.
    kept: usize,
    at: Instant,
    took: Duration,
    /// When another node had last refused one of the source's requests, by its report.
    refused_elsewhere_at: Option<Timestamp>,
}

impl Recoverable {
    /// Fills in each source's `recoverable`. `others` are the other nodes.
    pub(super) async fn count(
        &mut self,
        context: &Context,
        dir: &Arc<StateDir>,
        marks: &BTreeMap<String, SourceMarks>,
        others: &[&Node],
        sources: &mut [SourceReport],
    ) -> Result<()> {
        let mut usage = None;
        let names = HashSet::<&String>::from_iter(sources.iter().map(|source| &source.name));
        self.0.retain(|name, _| names.contains(name));
        for source in sources {
            source.recoverable = 0;
            // What a broken source refuses is counted once it is mended.
            if source.fingerprints.is_empty() || source.failed_at.is_some() {
                self.0.remove(&source.name);
                continue;
            }
            let cleared_at = marks.get(&source.name).and_then(|marks| marks.cleared_at);
            let version = (source.changed_at, source.fingerprints.clone(), cleared_at);
            // This node's file may verify what another node's refuses. A stored source is the same everywhere.
            let copies = others
                .iter()
                .filter(|_| !source.is_stored)
                .filter_map(|node| node.report.source(&source.name));
            let refused_elsewhere_at =
                copies.filter_map(|copy| Some(copy.refusing.as_ref()?.last_at)).max();
            let is_current = |last: &&Count| {
                let has_news = refused_elsewhere_at > last.refused_elsewhere_at;
                last.version == version
                    && !(has_news && last.at.elapsed() > last.took * REST_FACTOR)
            };
            let (last, started) = (self.0.get(&source.name).filter(is_current), Instant::now());
            if last.is_some_and(|last| last.recoverable == 0) {
                continue;
            }
            let usage = match &mut usage {
                Some(usage) => usage,
                None => usage.insert(context.ledger.refused_usage().await?),
            };
            let kept = usage.get(&source.name).map_or(0, |(requests, _)| *requests);
            if let Some(last) = last.filter(|last| last.kept <= kept && last.at.elapsed() < RECOUNT)
            {
                source.recoverable = last.recoverable;
                continue;
            }
            if kept > 0 {
                let dry_run = Recovery {
                    source: source.name.clone(),
                    actor: String::new(),
                    dry_run: true,
                    until: Timestamp::now(),
                    at_most: None,
                    owner: None,
                };
                source.recoverable =
                    refusals::recover(&context.ledger, &context.plan(), dir, &dry_run).await?.count;
            }
            let count = Count {
                version,
                recoverable: source.recoverable,
                kept,
                at: Instant::now(),
                took: started.elapsed(),
                refused_elsewhere_at,
            };
            self.0.insert(source.name.clone(), count);
        }
        Ok(())
    }
}

/// For each source that has any, how many refused events `source recover` would now store.
pub fn recoverable_counts(nodes: &[Node]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::<&str, usize>::new();
    let sources = nodes.iter().filter(|node| node.is_live()).flat_map(|node| &node.report.sources);
    for source in sources.filter(|source| source.recoverable > 0) {
        let count = counts.entry(&source.name).or_default();
        *count = source.recoverable.max(*count);
    }
    counts
}

/// The same as a sentence for each source, and a sentence for each source whose kept requests no worker
/// can verify. `usage` is what each source has kept.
pub fn recoverable(nodes: &[Node], usage: &BTreeMap<String, (usize, usize)>) -> Vec<String> {
    let verifying = recoverable_counts(nodes).into_iter().map(|(name, count)| {
        format!(
            "events that the source `{name}` refused would verify now ({count}): run `switchboard source recover {name}` before they are 7 days old"
        )
    });
    let is_unchecked = |name: &str| {
        let live = nodes.iter().filter(|node| node.is_live());
        let mut copies = live.filter_map(|node| node.report.source(name)).peekable();
        copies.peek().is_some()
            && copies.all(|source| {
                source.fingerprints.is_empty()
                    && source.problem.is_none()
                    && source.refusing.is_none()
            })
    };
    let unchecked = usage.iter().filter(|(name, _)| is_unchecked(name)).map(|(name, (count, _))| {
        format!(
            "the source `{name}` has kept refused requests ({count}) that no worker has the secret to check: run `switchboard source recover {name}` with the receiver's environment before they are 7 days old"
        )
    });
    let has_no_worker = !nodes.iter().any(Node::is_live);
    let unwatched = usage.iter().filter(|_| has_no_worker).map(|(name, (count, _))| {
        format!(
            "the source `{name}` has kept refused requests ({count}), and no worker is running to check them: `switchboard source refused {name}` says whether they verify now"
        )
    });
    verifying.chain(unchecked).chain(unwatched).collect()
}
