//! Where an event may be, if it is not a message: among refused requests, or waiting on a node.

use serde::Serialize;
use switchboard_api::refused::senders_part;
use switchboard_ledger::RefusedSelection;
use switchboard_worker::StateDirErasure;
use switchboard_worker::health::{self, NodeState};
use utoipa::ToSchema;

use crate::Operations;
use crate::error::Result;
use crate::filter::Filter;
use crate::refused::Refused;
use crate::scope::Scope;

/// How many refused requests are named.
const MAX_REFUSED: usize = 20;

/// What a search found outside the messages. If both lists are empty, no node has the event.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct Whereabouts {
    /// Up to 20 kept requests that hold the text. They have not been verified, so anyone may have sent them.
    pub refused: Vec<Refused>,
    /// How many refused requests of the last seven days were not kept, and so could not be searched.
    pub not_kept: usize,
    /// The nodes on which the event waits, or may.
    pub waiting: Vec<WaitingOn>,
}

/// Deliveries that a node has acknowledged, and that no worker has taken in.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct WaitingOn {
    /// The node's name.
    pub node: String,
    /// How many. For a node that does not report, it is how many there were at its last report.
    pub count: usize,
    /// Whether those are known to hold the text. Only this machine's own disk can be searched.
    pub matches: bool,
    /// Whether the node's worker is reporting.
    pub is_reporting: bool,
}

impl Whereabouts {
    /// A sentence for each place where the event is, or may be.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if let [newest, ..] = &self.refused[..] {
            let (count, source) = (self.refused.len(), &newest.source);
            let how_many = match count {
                1 => "1 refused request holds".into(),
                MAX_REFUSED => format!("at least {count} refused requests hold"),
                _ => format!("{count} refused requests hold"),
            };
            sentences.push(format!(
                "{how_many} that text, unverified: see `switchboard source refused {source}`"
            ));
        } else if self.not_kept > 0 {
            sentences.push(format!(
                "it may have been refused: {} of this week's refused requests were not kept",
                self.not_kept
            ));
        }
        sentences.extend(self.waiting.iter().map(
            |WaitingOn { node, count, matches, is_reporting }| match (matches, is_reporting) {
                (true, _) => {
                    format!("it has been acknowledged, and waits for a worker on `{node}`")
                }
                (false, true) => {
                    format!("it may be among the {count} that wait for the worker on `{node}`")
                }
                (false, false) => {
                    format!("it may be waiting on `{node}`, whose worker is not reporting")
                }
            },
        ));
        sentences
    }
}

impl Operations {
    /// Looks for an event id, or any other text, among what has not become a message.
    pub async fn whereabouts(&self, scope: &Scope, text: &str) -> Result<Whereabouts> {
        scope.require_everyone("refused request")?;
        let searches = [
            Filter { search: Some(text.into()), ..Filter::default() },
            Filter { event: Some(text.into()), ..Filter::default() },
        ];
        let mut here = 0;
        for filter in searches {
            here = here.max(
                StateDirErasure::count_waiting(self.plan.clone(), &filter.select(scope)?).await,
            );
        }
        if let Some(dir) = self.own_directory() {
            // While the worker is down, refused requests wait on the disk.
            switchboard_worker::store_all_kept(&self.ledger, self.config(), &dir.into()).await?;
        }
        let holding = RefusedSelection { text: Some(text), ..Default::default() };
        let holds_text = |request: &str| {
            let (head, body) = request.split_once("\r\n\r\n").unwrap_or_default();
            body.contains(text) || senders_part(head).contains(text)
        };
        let mut refused = Vec::new();
        // The text must be in what may be shown, or a search would give away what is masked.
        for stored in self.ledger.refused_requests(&holding, MAX_REFUSED).await? {
            let whole = self.refused_request(scope, &stored.source, &stored.receipt).await;
            refused.extend(
                whole.ok().filter(|whole| holds_text(&whole.request)).map(|whole| whole.about),
            );
        }

        let (nodes, own_id) =
            (health::nodes(&self.ledger).await?, self.state_dir()?.and_then(|dir| dir.node_id()));
        let own = nodes.iter().find(|node| Some(&node.id) == own_id.as_ref());
        let mut waiting = Vec::from_iter((here > 0).then(|| WaitingOn {
            node: own.map_or("this machine".into(), |node| node.report.name.clone()),
            count: here,
            matches: true,
            is_reporting: own.is_some_and(|node| node.state == NodeState::Running),
        }));
        for node in nodes.iter().filter(|node| Some(&node.id) != own_id.as_ref()) {
            let count = node
                .report
                .directory
                .as_ref()
                .map_or(0, |holds| holds.inbox.count + holds.queue.count);
            // A stopped node's receiver may have started again without its worker.
            let is_reporting = node.state != NodeState::Stopped && node.is_reporting();
            if count > 0 || !is_reporting {
                waiting.push(WaitingOn {
                    node: node.report.name.clone(),
                    count,
                    matches: false,
                    is_reporting,
                });
            }
        }
        let not_kept =
            self.refused_summaries().await?.values().map(|summary| summary.not_kept).sum();
        Ok(Whereabouts { refused, not_kept, waiting })
    }
}
