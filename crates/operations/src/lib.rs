//! Everything that a person or an application asks of Switchboard.
//!
//! Each rule is written here once, and the command line, the API and the console only call it.
//! Every call on [`Operations`] takes a [`Scope`], and returns values that serialise as `--json`
//! prints them, or an [`Error`] of one of five kinds.
#![forbid(unsafe_code)]

mod access;
mod actions;
mod audit;
mod backfill;
pub mod backup;
mod catalogue;
mod copy;
mod emitter;
mod endpoints;
mod error;
mod events;
mod export;
mod feed;
mod filter;
mod github;
mod handler_views;
mod handlers;
mod idempotency;
mod incidents;
mod labels;
mod messages;
mod named_page;
mod nodes;
mod page;
mod pausing;
mod payload;
mod portal;
mod refused;
mod rehearsal;
mod scope;
mod sent;
mod settling;
mod slice;
mod sources;
mod stats;
mod status;
mod tenants;
mod whereabouts;

use std::sync::Arc;

pub use switchboard_ledger::{
    Attempt, AuditEntry, Confirmation, Count, Counted, Delivery, DeliveryState, Endpoint,
    ErrorCount, Event, EventKind, Format, Intervention, Labels, Ledger, Logged, MAX_PAYLOAD_BYTES,
    Metadata, NewEvent, OUTBOX, PauseStatus, PausedTarget, Progress, Record, Recovered,
    RefusalCount, RequestKey, STORED_SOURCES, SentAttempt, SentDelivery, SentSelection, State,
    StoppedEndpoint, Target, TargetBacklog, Tenant, TypeMust,
};
pub use switchboard_worker::health::{
    DirectoryReport, Incident, IncidentKind, Node, NodeState, ReceiverState,
};
pub use switchboard_worker::outbox::OAuth2;
pub use switchboard_worker::send::Mtls;
use switchboard_worker::{Config, Plan, health};
pub use switchboard_worker::{HandlerKind, IngestFormat, Rate, RecoveredRefusals};

pub use crate::access::{
    Caller, LINK_LIFETIME, LINK_TOKEN, NewPortalLink, NewToken, PortalLink, Revoked, Role,
    SESSION_LIFETIME, Session, Token, TokenLimits, Visitor,
};
pub use crate::actions::{Cancelled, Changed, Erased, Replayed, Run};
pub use crate::audit::AuditFilter;
pub use crate::catalogue::{EventType, Schemas, TypeChange, TypeDefinition};
pub use crate::copy::Copied;
pub use crate::emitter::{Emitter, NotEmitted};
pub use crate::endpoints::{
    EndpointChange, EndpointWithSecret, HeaderChanges, Headers, ImportedEndpoint, NewEndpoint,
    PutEndpoint, Removed, Rotate, ShownHeaders, Tested, null_as_empty,
};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::events::{Emitted, Lifecycle, TailFrom};
pub use crate::export::{Exported, ExportedLines};
pub use crate::feed::{FeedMessage, FeedPage, FeedRequest};
pub use crate::filter::{Filter, parse_time};
pub use crate::github::CaughtUp;
pub use crate::handler_views::HandlerView;
pub use crate::handlers::HandlerSummary;
pub use crate::idempotency::{Counts, IDEMPOTENCY_KEY, Repeatable, Saved, request_key};
pub use crate::labels::check_uid;
pub use crate::messages::{Failures, Listed, Message, Total};
pub use crate::nodes::Forgotten;
pub use crate::page::{Page, Paging};
pub use crate::pausing::{Pause, PauseChange, Resume};
pub use crate::portal::{
    PortalEndpointChange, PortalList, PortalNewEndpoint, PortalPause, PortalRecovery,
};
pub use crate::refused::{Refused, RefusedSummary, WholeRefused};
pub use crate::rehearsal::{
    Comparison, Difference, Example, HandlerChange, HandlerRehearsal, Rehearsal,
};
pub use crate::scope::{Permission, Scope};
pub use crate::sent::{WithPayload, attempt_id, sent_event_id};
pub use crate::settling::Settling;
pub use crate::slice::{Slice, Span};
pub use crate::sources::{
    Rollout, RotateSource, SavedSource, SourceDefinition, SourceSummary, with_default_path,
};
pub use crate::stats::{Period, SourceTally, Stats, Step, Tally};
pub use crate::status::Status;
pub use crate::tenants::TenantChange;
pub use crate::whereabouts::{WaitingOn, Whereabouts};

/// A ledger and the configuration that goes with it. Cheap to clone.
#[derive(Clone)]
pub struct Operations {
    ledger: Ledger,
    plan: Arc<Plan>,
    /// Whether it goes by the handlers that the workers publish, and not by its configuration's.
    follows_workers: bool,
    /// Why the configuration's handlers could not be read, if they could not.
    handlers_problem: Option<Arc<str>>,
}

impl Operations {
    /// The state directory need not exist. The key is read when it is needed.
    pub fn new(config: Config, ledger: Ledger) -> Result<Self> {
        Ok(Self {
            ledger,
            plan: Arc::new(Plan::new(config)?),
            follows_workers: false,
            handlers_problem: None,
        })
    }

    /// Says that the configuration was loaded without its handlers, and why. What needs them then
    /// fails with that reason, and everything else works.
    pub fn with_handlers_problem(self, problem: Option<String>) -> Self {
        Self { handlers_problem: problem.map(Into::into), ..self }
    }

    /// For a server, which has no handlers of its own. It shows, ingests and replays by the handlers that
    /// a worker published most recently.
    pub fn following_workers(self) -> Self {
        Self { follows_workers: true, handlers_problem: None, ..self }
    }

    /// The plan with the handlers to go by now.
    async fn current_plan(&self) -> Result<Arc<Plan>> {
        match self.follows_workers {
            true => Ok(self.plan.with_rules(health::published_rules(&self.ledger).await?)?.into()),
            false => Ok(self.plan.clone()),
        }
    }

    /// The ledger.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        self.plan.config()
    }

    fn require_handlers(&self) -> Result<()> {
        self.handlers_problem.as_ref().map_or(Ok(()), |why| Err(Error::unavailable(why)))
    }
}
