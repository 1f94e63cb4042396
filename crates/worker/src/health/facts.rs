//! Everything that is known of the installation at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use switchboard_ledger::{self as ledger, HandlerTrouble, Ledger, SourceMarks, StoredSource};

use super::observe;
use super::report::{DirectoryReport, Node, nodes};
use crate::error::{Error, Result};
use crate::feeds::blocking;
use crate::plan::Plan;
use crate::rule::Rule;
use crate::state_dir::StateDir;

/// Due work that has waited this long is a backlog.
pub(super) const LONGEST_WAIT: Duration = Duration::from_mins(5);
/// At most this many endpoints have an incident each.
const MAX_FAILING_ENDPOINTS: usize = 1000;
/// The same for stored sources that have gone quiet.
const MAX_QUIET_SOURCES: usize = 500;
/// How long before a client certificate expires its incident opens.
const CERTIFICATE_NOTICE: Duration = Duration::from_hours(14 * 24);

/// What [`current_incidents`](super::current_incidents) decides from.
pub struct Facts {
    /// When they were read.
    pub now: Timestamp,
    /// The ledger's counts, and what is due.
    pub ledger: ledger::Status,
    /// Every node.
    pub nodes: Vec<Node>,
    /// Whether any worker has the ledger open.
    pub has_worker: bool,
    /// This machine's state directory, as it is now. A worker leaves that to its own report.
    pub local: Option<Local>,
    /// Why this process could not read the handlers in its configuration.
    pub handlers_problem: Option<String>,
    /// The handlers of this process's plan, and any others that a live node has. `None` if none are known.
    pub rules: Option<Vec<Rule>>,
    pub(super) marks: BTreeMap<String, SourceMarks>,
    /// The stored sources from which nothing had come for their `expect_every`, at the latest report.
    pub(super) quiet_sources: Vec<StoredSource>,
    /// The names of stored sources among the file sources of nodes that are not running.
    pub(super) stored_since: Vec<String>,
    pub(super) handlers: BTreeMap<String, HandlerTrouble>,
    /// The handlers that have a pending delivery, due or not.
    pub(super) waiting_handlers: Vec<String>,
    /// For each handler that has rows in the SQL inbox, when the oldest was inserted.
    pub(super) oldest_inbox_rows: BTreeMap<String, Timestamp>,
    /// Each one's id and tenant, and since when it has failed.
    pub(super) failing_endpoints: Vec<(i64, Option<String>, Timestamp)>,
    /// Each such endpoint's id and tenant, and when its client certificate expires.
    pub(super) expiring_certificates: Vec<(i64, Option<String>, Timestamp)>,
    /// The endpoints whose work has waited too long through no fault of theirs.
    pub(super) neglected_endpoints: Vec<i64>,
}

/// The state directory of the process that asks.
pub struct Local {
    /// Its id as a node, if a worker has given it one.
    pub node_id: Option<String>,
    /// Whether a worker has it open.
    pub has_worker: bool,
    /// What is in it.
    pub directory: DirectoryReport,
}

/// The plan's handlers, and then any others that a live node has. `None` if none are known.
pub fn known_rules(plan: &Plan, nodes: &[Node]) -> Option<Vec<Rule>> {
    let mut rules = plan.rules().map(Vec::from);
    for rule in nodes.iter().filter(|node| node.is_live()).flat_map(|node| &node.report.handlers) {
        let rules = rules.get_or_insert_default();
        if rules.iter().all(|known| known.name != rule.name) {
            rules.push(rule.clone());
        }
    }
    rules
}

impl Facts {
    /// Reads the ledger. `plan` has the handlers that this process goes by.
    pub async fn read(ledger: &Ledger, plan: &Plan, now: Timestamp) -> Result<Self> {
        let (nodes, status) = (nodes(ledger).await?, ledger.status(now).await?);
        let rules = known_rules(plan, &nodes);
        let overdue = status.due.iter().filter(|due| {
            due.since + LONGEST_WAIT <= now
                && due.health.is_none_or(|health| !health.slow && health.failing_since.is_none())
        });
        let overdue: Vec<i64> =
            overdue.filter_map(|due| due.target.endpoint_id()?.parse().ok()).collect();
        let away =
            nodes.iter().filter(|node| !node.is_reporting()).flat_map(|node| &node.report.sources);
        let stored =
            ledger.stored_sources_named(&Vec::from_iter(away.map(|source| &source.name))).await?;
        let waiting = ledger.waiting_handlers().await?;
        Ok(Self {
            now,
            has_worker: true,
            local: None,
            handlers_problem: None,
            rules,
            marks: ledger.source_marks().await?,
            quiet_sources: match nodes
                .iter()
                .filter(|node| node.is_in_service())
                .map(|node| node.age)
                .min()
            {
                Some(unreported) => {
                    ledger.quiet_sources(now - unreported, MAX_QUIET_SOURCES).await?
                }
                None => Vec::new(),
            },
            stored_since: stored
                .into_iter()
                .filter(|source| source.content.is_some())
                .map(|source| source.name)
                .collect(),
            handlers: ledger.handler_trouble().await?,
            waiting_handlers: waiting,
            oldest_inbox_rows: ledger.oldest_inbox_rows().await?,
            failing_endpoints: ledger.list_failing_endpoints(MAX_FAILING_ENDPOINTS).await?,
            expiring_certificates: ledger
                .expiring_certificates(now + CERTIFICATE_NOTICE, MAX_FAILING_ENDPOINTS)
                .await?,
            neglected_endpoints: if overdue.is_empty() {
                overdue
            } else {
                ledger.endpoints_without_a_rate(overdue).await?
            },
            ledger: status,
            nodes,
        })
    }

    /// Adds what this machine's state directory holds now.
    pub async fn look_at(&mut self, dir: StateDir, plan: Arc<Plan>) -> Result<()> {
        let look = move || {
            let directory = observe::directory(&dir, &plan.config().settings)?;
            Ok(Local { node_id: dir.node_id(), has_worker: dir.has_worker(), directory })
        };
        let local = blocking(look)
            .await
            .map_err(|error| Error::File("cannot read the state directory".into(), error))?;
        self.has_worker |= local.has_worker;
        self.local = Some(local);
        Ok(())
    }
}
