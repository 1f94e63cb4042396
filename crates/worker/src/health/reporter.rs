//! The task that reports this node to the ledger, and records incidents when it is this node's turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use switchboard_ledger::{Author, Record, Routing};
use tokio::sync::watch;

use super::identity::Identity;
use super::key_report::KeyReport;
use super::record::record;
use super::report::{DirectoryReport, Node, NodeReport, ReceiverState, nodes, published_rules};
use super::survey::{INTERVAL, Inputs, Survey, after_rest};
use crate::context::Context;
use crate::error::Result;
use crate::reload::Reloader;
use crate::rule::Rule;
use crate::state_dir::StateDir;
use crate::{fingerprints, refusals};

/// A gap of this length between two reports means that the worker or the ledger was away.
const AWAKE: Duration = Duration::from_secs(10);
/// After a start, an outage of the ledger or a step of the clock, others get this long to catch up.
const WARM_UP: Duration = Duration::from_secs(15);
/// How long a stopping worker waits for a receiver that is stopping too.
const RECEIVER_STOP: Duration = Duration::from_secs(4);

pub(crate) struct Reporter {
    context: Arc<Context>,
    reloader: Reloader,
    identity: Identity,
    survey: Survey,
    keys: watch::Sender<KeyReport>,
    /// The latest report, whether or not the ledger took it.
    report: Option<NodeReport>,
    fingerprint_key: Option<String>,
    /// The digest of the handlers that this worker last published.
    published: Option<String>,
    is_registered: bool,
    started_at: Timestamp,
    /// The unbroken run of reports that this one belongs to: its start, and its latest by both clocks.
    streak: Option<(Instant, Instant, Timestamp)>,
    next_record: Instant,
    recoveries: tokio::task::JoinSet<()>,
}

impl Reporter {
    pub(crate) fn new(context: Arc<Context>, reloader: Reloader) -> Self {
        Self {
            context,
            reloader,
            identity: Identity::default(),
            survey: Survey::default(),
            keys: watch::Sender::default(),
            report: None,
            fingerprint_key: None,
            published: None,
            is_registered: false,
            started_at: Timestamp::now(),
            streak: None,
            // A starting worker may have a backlog, which comes first.
            next_record: Instant::now() + INTERVAL / 2,
            recoveries: tokio::task::JoinSet::new(),
        }
    }

    /// The node's id, once this worker is the one that reports for it.
    pub(crate) fn node_id(&self) -> watch::Receiver<Option<String>> {
        self.identity.watch_id()
    }

    /// Whatever is put here goes into the next report.
    pub(crate) fn key_report(&self) -> watch::Sender<KeyReport> {
        self.keys.clone()
    }

    /// Reports every few seconds, and after each reload. `registered` is the result of the first
    /// [`register`](Self::register). Never returns.
    pub(crate) async fn keep_reporting(&mut self, mut registered: Result<Vec<Node>>) {
        let (mut plans, mut last_problem) = (self.context.plans.clone(), None);
        loop {
            let done = async { self.after_report(&registered?).await }.await;
            let problem = done.err().map(|error| error.to_string());
            if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                tracing::warn!(error, "cannot report this node to the ledger");
            }
            last_problem = problem;
            let _ = tokio::time::timeout(INTERVAL, plans.changed()).await;
            registered = self.register().await;
        }
    }

    /// Reports the node and publishes its handlers. Returns the nodes as they were before this report.
    pub(crate) async fn register(&mut self) -> Result<Vec<Node>> {
        let all = nodes(&self.context.ledger).await?;
        if self.has_older_twin(&all) && self.identity.renew() {
            tracing::warn!(
                "another state directory has this node's id, so this node takes a new one"
            );
            self.is_registered = false;
        }
        if self.identity.claim(&self.context.plan().config().state_dir) {
            self.survey = Survey::default();
        }
        let id = self.identity.id();
        if let Some(id) = &id {
            self.report(id, &all, false).await?;
        }
        // A worker that does not report shares its node with one that does.
        let others = all.iter().filter(|node| node.is_live() && Some(&node.id) != id.as_ref());
        self.context.ledger.set_has_peers(others.count() > usize::from(id.is_none()));
        self.publish(&all).await?;
        Ok(all)
    }

    /// The small jobs that follow each report. Incidents are recorded even if another job fails.
    async fn after_report(&mut self, all: &[Node]) -> Result<()> {
        let (ledger, plan) = (self.context.ledger.clone(), self.context.plan());
        let tidied = async {
            ledger.release_held(self.context.now()).await?;
            ledger
                .route_waiting(&|record: &mut Record, body: &str| plan.route(record, body))
                .await?;
            match self.identity.id() {
                Some(id) => self.start_a_recovery(&id).await,
                None => Ok(()),
            }
        };
        let tidied = tidied.await;
        self.record_in_turn(all).await.and(tidied)
    }

    /// Of the nodes that report, the one with the lowest id records the incidents for all. If no node
    /// reports, as when a worker is frozen, the other workers on that worker's state directory do it.
    async fn record_in_turn(&mut self, all: &[Node]) -> Result<()> {
        let (own_id, is_warming_up) = (self.identity.id(), self.is_warming_up());
        let comes_first =
            |node: &Node| node.is_reporting() && own_id.as_ref().is_none_or(|own| node.id < *own);
        if !all.iter().any(comes_first) && Instant::now() >= self.next_record {
            let started = Instant::now();
            record(&self.context, is_warming_up).await?;
            self.next_record = after_rest(started.elapsed());
        }
        Ok(())
    }

    /// Whether the receiver is stopping too. It waits for that, so that the worker can take in the last
    /// deliveries and leave nothing behind.
    pub(crate) async fn receiver_stops_too(&self) -> bool {
        let Some(dir) = self.identity.dir() else { return false };
        // A service manager signals both at about the same time. That matters most beside other nodes.
        let (started, grace) =
            (Instant::now(), if self.context.ledger.has_peers() { 300 } else { 50 });
        loop {
            match dir.receiver_sign() {
                Some((sign, touched_at)) if sign.has_stopped => {
                    return Timestamp::now() < touched_at + RECEIVER_STOP;
                }
                Some((sign, _))
                    if started.elapsed()
                        < if sign.is_stopping {
                            RECEIVER_STOP
                        } else {
                            Duration::from_millis(grace)
                        } =>
                {
                    tokio::time::sleep(Duration::from_millis(25)).await;
                }
                _ => return false,
            }
        }
    }

    /// Says that the worker has stopped in good order.
    pub(crate) async fn sign_off(&mut self) -> Result<()> {
        let Some(id) = self.identity.id() else { return Ok(()) };
        self.survey.next_count = None;
        self.report(&id, &nodes(&self.context.ledger).await?, true).await
    }

    /// Whether a worker that started before this one has overwritten this node's report. One of the two
    /// state directories is then a copy of the other.
    fn has_older_twin(&self, all: &[Node]) -> bool {
        let stored = all.iter().find(|node| Some(&node.id) == self.identity.id().as_ref());
        self.is_registered && stored.is_some_and(|node| node.report.started_at < self.started_at)
    }

    async fn report(&mut self, id: &str, all: &[Node], has_stopped: bool) -> Result<()> {
        let (context, ledger, plan) =
            (self.context.clone(), self.context.ledger.clone(), self.context.plan());
        let key = match &self.fingerprint_key {
            Some(key) => key.clone(),
            None => self.fingerprint_key.insert(fingerprints::key(&ledger).await?).clone(),
        };
        let (marks, stored) = (ledger.source_marks().await?, all.iter().find(|node| node.id == id));
        let previous =
            self.report.clone().or(stored.map(|node| node.report.clone())).unwrap_or_default();
        let handlers = plan.rules().map(Vec::from).unwrap_or_default();
        let (now, handlers_digest) = (Timestamp::now(), Rule::digest_of_all(&handlers));
        let mut report = NodeReport {
            name: plan.config().node_name(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            has_stopped,
            handlers,
            handlers_changed_at: if handlers_digest == previous.handlers_digest {
                previous.handlers_changed_at
            } else {
                now
            },
            handlers_digest,
            reload_error: self.reloader.failure(),
            directory: None,
            keys: self.keys.borrow().clone(),
            ..previous.clone()
        };
        if let Some(dir) = self.identity.dir().cloned() {
            let is_forgotten = self.is_registered && stored.is_none();
            let inputs = Inputs {
                context: &context,
                dir: &dir,
                previous: &previous,
                marks: &marks,
                nodes: all,
                fingerprint_key: &key,
            };
            self.survey.fill_in(&inputs, &mut report).await;
            follow_receiver(&dir, is_forgotten, &mut report);
        }
        self.report = Some(report.clone());

        let heard = report.sources.iter().filter_map(|source| {
            let noted = marks.get(&source.name).and_then(|marks| marks.heard_at);
            let heard_at = source
                .expect_every
                .map(|_| noted.map_or(now, |noted| noted.max(source.accepted_at.unwrap_or(noted))));
            // Another node may still have `expect_every`, during a deploy.
            let is_watched = || {
                all.iter().any(|node| {
                    node.is_live()
                        && node
                            .report
                            .source(&source.name)
                            .is_some_and(|its| its.expect_every.is_some())
                })
            };
            (heard_at != noted && (heard_at.is_some() || !is_watched()))
                .then_some((source.name.as_str(), heard_at))
        });
        let heard: Vec<_> = heard.collect();
        if !heard.is_empty() {
            ledger.note_heard(&heard).await?;
        }
        let taken_until = *context.intake.taken_until.borrow();
        let retires = has_stopped && leaves_nothing(&report, context.mirror.has_sources());
        ledger.report_node(id, json!(report).to_string(), taken_until, retires).await?;
        if has_stopped && let Some(dir) = self.identity.dir() {
            let _ = dir.mark_mirror_unattended();
        }
        self.is_registered = true;
        // The report may have shown that no backlog waits on this node any more.
        Ok(ledger.end_catch_ups(context.now()).await?)
    }

    /// Publishes this worker's handlers when they are new, or when no live node has the published ones.
    async fn publish(&mut self, all: &[Node]) -> Result<()> {
        let digest = Rule::digest_of_all(self.context.plan().rules().unwrap_or_default());
        let current = self.context.ledger.routing().await?.map(|routing| routing.digest);
        let is_in_use = all
            .iter()
            .any(|node| node.is_live() && Some(&node.report.handlers_digest) == current.as_ref());
        if current.as_ref() != Some(&digest)
            && (self.published.as_ref() != Some(&digest) || !is_in_use)
        {
            publish(&self.context).await?;
        }
        self.published = Some(digest);
        Ok(())
    }

    /// Takes an admin server's request to recover, if one waits for this node.
    async fn start_a_recovery(&mut self, node_id: &str) -> Result<()> {
        while self.recoveries.try_join_next().is_some() {}
        let (Some(dir), Some(report), true) =
            (self.identity.dir(), &self.report, self.recoveries.is_empty())
        else {
            return Ok(());
        };
        let sources = report.sources.iter().filter(|source| !source.fingerprints.is_empty());
        let (ledger, plan, dir) = (self.context.ledger.clone(), self.context.plan(), dir.clone());
        let has_mirror = self.context.mirror.has_sources() && report.mirror_problem.is_none();
        if let Some((id, recovery)) = ledger
            .take_recovery(node_id, sources.map(|source| source.name.clone()).collect(), has_mirror)
            .await?
        {
            self.recoveries.spawn(async move {
                let done = refusals::recover_once_mirrored(&ledger, &plan, &dir, &recovery).await;
                let done = done.inspect_err(
                    |error| tracing::error!(%error, "cannot recover refused deliveries"),
                );
                let _ = ledger.finish_recovery(id, json!(done.ok()).to_string()).await;
            });
        }
        Ok(())
    }

    /// Call it after each report that the ledger took.
    fn is_warming_up(&mut self) -> bool {
        let (now, clock) = (Instant::now(), Timestamp::now());
        let is_unbroken = |(_, last, last_clock): &(Instant, Instant, Timestamp)| {
            now - *last < AWAKE && clock.duration_since(*last_clock).unsigned_abs() < AWAKE
        };
        let began = self.streak.filter(is_unbroken).map_or(now, |(began, ..)| began);
        self.streak = Some((began, now, clock));
        now - began < WARM_UP
    }
}

/// Stops expecting a receiver that is down, if another host has taken over or the node was forgotten.
fn follow_receiver(dir: &StateDir, is_forgotten: bool, report: &mut NodeReport) {
    let Some(down_since) = report.receiver_down_since else { return };
    // A delivery that came after our host stopped shows that another host has taken over. A host
    // that died may have served for a while after its last sign.
    let has_stopped = report.receiver == ReceiverState::Stopped;
    let gone_by = down_since + if has_stopped { Duration::ZERO } else { AWAKE };
    let has_successor = report.sources.iter().any(|source| source.accepted_at > Some(gone_by));
    if (has_successor || is_forgotten && has_stopped) && dir.remove_receiver_sign().is_ok() {
        (report.receiver, report.receiver_down_since) = (ReceiverState::Unknown, None);
    }
}

/// Whether nothing waits on a node or is set aside there, and nothing more can arrive there.
fn leaves_nothing(report: &NodeReport, has_stored_sources: bool) -> bool {
    let is_empty = |holds: &DirectoryReport| {
        holds.inbox.count + holds.set_aside == 0 && (holds.queue.count == 0 || !report.takes_jobs())
    };
    report.directory.as_ref().is_some_and(is_empty)
        && match report.receiver {
            ReceiverState::Stopped => true,
            // Another host may be serving, unless nothing has ever come.
            ReceiverState::Unknown => {
                !has_stored_sources
                    && report.sources.iter().all(|source| source.accepted_at.is_none())
            }
            ReceiverState::Up | ReceiverState::Down => false,
        }
}

/// What `work --once` does in place of reporting. It leaves no node behind.
pub(crate) async fn publish_once(context: &Context) -> Result<()> {
    let (ledger, plan) = (&context.ledger, context.plan());
    let digest = Rule::digest_of_all(plan.rules().unwrap_or_default());
    if ledger.routing().await?.is_none_or(|routing| routing.digest != digest) {
        publish(context).await?;
    }
    ledger.release_held(context.now()).await?;
    Ok(ledger.route_waiting(&|record: &mut Record, body: &str| plan.route(record, body)).await?)
}

async fn publish(context: &Context) -> Result<()> {
    let plan = context.plan();
    let (old, new) = (
        published_rules(&context.ledger).await?.unwrap_or_default(),
        plan.rules().unwrap_or_default(),
    );
    let mut changes = serde_json::Map::new();
    for name in old.iter().chain(new).map(|rule| &rule.name) {
        let [old, new] = [&old[..], new].map(|rules| rules.iter().find(|rule| rule.name == *name));
        changes.extend((old != new).then(|| (name.clone(), json!({ "old": old, "new": new }))));
    }
    let routing = Routing { digest: Rule::digest_of_all(new), handlers: json!(new).to_string() };
    let ledger =
        context.ledger.acting_as(Author::new(&format!("node {}", plan.config().node_name())));
    Ok(ledger.publish_routing(routing, (!changes.is_empty()).then(|| changes.into())).await?)
}
