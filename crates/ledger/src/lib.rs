//! The ledger: every message, delivery and attempt, in SQLite or PostgreSQL.
//!
//! A **message** has a **delivery** for each target, and a delivery keeps every **attempt**. One
//! body of logic serves both databases, and `migrations/` describes the tables. Messages come here
//! already routed: this crate knows nothing of configuration files, HTTP or the command line.
#![forbid(unsafe_code)]

mod accept;
mod act;
mod audience;
mod audit;
mod catalogue;
mod copy;
mod counts;
mod database;
mod emit;
mod emit_batch;
mod emit_refusal;
mod endpoints;
mod error;
mod event;
mod fan_out;
mod find;
mod fingerprint;
mod github;
mod handle;
mod health;
mod incidents;
mod keys;
mod labels;
mod lanes;
mod migrate;
mod nodes;
mod opened;
mod pause;
mod portal_links;
mod previews;
mod prune;
mod records;
mod refused;
mod requests;
mod round;
mod routing;
mod seek;
mod settle;
mod sources;
mod sql_inbox;
mod staged;
mod status;
mod subscribers;
mod tail;
mod tenants;
mod tokens;

pub use crate::accept::{Accepted, Arrival, BATCH_BYTES, BATCH_MESSAGES, NewDelivery, NewMessage};
pub use crate::act::{
    Acted, Acting, Recovered, RecoverySpan, Replayed, Router, StagedReader, Wanting,
};
pub use crate::audience::{Audience, Period, Subscription};
pub use crate::audit::{AuditEntry, AuditSelection};
pub use crate::catalogue::{StoredType, TypeEdit, TypeMust};
pub use crate::copy::Contents;
pub use crate::database::options::{Access, Database, Options};
pub use crate::database::sql::storable;
pub use crate::emit::{Emit, MAX_PAYLOAD_BYTES};
pub use crate::emit_batch::{Emission, EmissionOutcome, Emitting, NewEvent};
pub use crate::emit_refusal::EmitRefusal;
pub use crate::endpoints::{
    Addition, Edited, Endpoint, EndpointEdit, Format, MAX_OLD_SECRETS, Rotation, Sealed,
    SealedHeaders, SealedNewEndpoint, is_same_origin,
};
pub use crate::error::{CopyRefusal, Error, Result};
pub use crate::event::{Event, EventKind};
pub use crate::fan_out::FAN_OUT_CHUNK;
pub use crate::find::{
    Activity, Bookmark, Confirmation, Counted, Delivery, DeliveryList, Detail, ErrorCount,
    Followed, HandlerTrouble, Intervention, MAX_COUNTED_FAILURES, MAX_FAILED_COUNT, OfMessage,
    PayloadTest, Progress, Reader, Selection, SentAttempt, SentDelivery, SentSelection,
    StoppedEndpoint, TargetBacklog, failed_program,
};
pub use crate::github::{GitHubStatus, GitHubTurn, MissedDelivery};
pub use crate::handle::{Author, Ledger};
pub use crate::health::{Health, SLOW};
pub use crate::incidents::{IncidentChange, StoredIncident};
pub use crate::labels::Labels;
pub use crate::lanes::Lane;
pub use crate::nodes::{NODE_SILENCE, StoredNode};
pub use crate::pause::{CatchUp, PauseStatus, PausedTarget, TargetPause};
pub use crate::portal_links::PortalGrant;
pub use crate::prune::{ACTIVITY_RETENTION, Retention};
pub use crate::records::{
    Attempt, DeliveryState, Kind, LanePolicy, OUTBOX, Partition, Record, State, Target, VerifiedBy,
};
pub use crate::refused::{
    Recovery, RecoveryState, RefusalCount, RefusedRequest, RefusedSelection, SourceMarks,
};
pub use crate::requests::{CLAIM_LIFETIME, Earlier, RequestKey};
pub use crate::round::{
    CLOCK_TOLERANCE, Due, EARLY_RETRIES_PER_SUCCESS, Finished, INLINE_BYTES, Isolation,
    LeaseRequest, LeaseTerms, Leased, MAX_JOB_BYTES, MAX_LOST, Pauses, Polled, Renewal, Round,
    RoundResult, SourceTurns, Verdict, handlers_asking_to_wait,
};
pub use crate::routing::Routing;
pub use crate::seek::{Placed, Position, Seek};
pub use crate::sources::{
    MirrorProgress, STORED_SOURCES, SourceChange, SourceContent, SourceSelection, StoredSource,
};
pub use crate::sql_inbox::{Collected, Judge, MAX_INBOX_ROWS};
pub use crate::staged::{PartitionCursor, Staged, emitted_body, emitted_payload};
pub use crate::status::{Count, Status};
pub use crate::subscribers::SealedEndpoint;
pub use crate::tail::{Logged, Tail};
pub use crate::tenants::{Metadata, Tenant, TenantEdit, new_public_id};
pub use crate::tokens::{SignIn, StoredToken};
