//! What the API answers under `/v1/portal`.
//!
//! The admin server writes these types and the portal reads them. They are in a crate of their own, so
//! that the portal needs no code that knows the ledger. Everything in them may be shown to a customer:
//! none has a serial id, a setting's name or an operator's name.
#![forbid(unsafe_code)]

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Starts the secret of every session.
pub const SESSION_PREFIX: &str = "sbv_";
/// Starts the code of every link.
pub const LINK_PREFIX: &str = "sbp_";
/// What follows the portal's URL in a link, before the code.
pub const LINK_PATH: &str = "/login?link=";

/// A session that has just begun.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalSignIn {
    /// The bearer token for the other routes under `/v1/portal`.
    pub token: String,
    /// When the session ends.
    pub expires_at: Timestamp,
}

/// Whose session it is, and what it may do.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalSession {
    /// The one tenant that it is good for.
    pub tenant: String,
    /// What people call that tenant.
    pub name: String,
    /// Whether it can only look.
    pub read_only: bool,
    /// Whether the endpoints that it adds get webhooks in the format `svix`.
    pub svix_format: bool,
    /// When it ends.
    pub expires_at: Timestamp,
    /// It cannot add an endpoint once the tenant has this many.
    pub max_endpoints: usize,
    /// Whether no worker is running, so that new events are neither listed nor sent yet.
    pub sending_is_delayed: bool,
}

/// How an endpoint is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PortalEndpointState {
    /// No delivery has been attempted since it was added, enabled or given a new URL.
    Untried,
    /// Its latest delivery succeeded.
    Working,
    /// Every attempt has failed since `failing_since`.
    Failing,
    /// A customer has paused it, and can resume it.
    Paused,
    /// A worker has disabled it for failing. A customer can enable it.
    Disabled,
    /// An operator or the application has paused or disabled it. A customer cannot undo that.
    OnHold,
}

/// An endpoint, as its customer sees it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalEndpoint {
    /// Its public id.
    pub id: String,
    /// Changes whenever the endpoint or its secret does. A change must give the version that it is based on.
    pub version: i64,
    /// Where its webhooks go. A read-only session does not see the query.
    pub url: String,
    /// What it is for.
    pub description: Option<String>,
    /// Patterns for the types that it wants.
    pub events: Vec<String>,
    /// If it has any, it gets only the events that have one of them.
    pub channels: Vec<String>,
    /// Whether it gets webhooks in the format `svix`.
    pub svix_format: bool,
    /// How it is doing.
    pub state: PortalEndpointState,
    /// When a customer paused it, if its state is `paused`.
    pub paused_at: Option<Timestamp>,
    /// Since when every attempt has failed.
    pub failing_since: Option<Timestamp>,
    /// When it last took a delivery.
    pub last_success_at: Option<Timestamp>,
    /// How many deliveries wait or are being sent.
    pub waiting: usize,
    /// How many deliveries have no tries left, up to 1,000. Tests are not counted.
    pub failed: usize,
    /// Whether there may be more of those than `failed` says.
    pub has_more_failed: bool,
    /// Whether it is known to lack events from a time when it was disabled.
    pub missed_while_disabled: bool,
    /// Whether an operator has its backlog sent at a limited rate.
    pub is_catching_up: bool,
    /// Whether it has headers of its own.
    pub has_headers: bool,
    /// Whether it is sent an OAuth2 token.
    pub has_oauth2: bool,
    /// When its client certificate expires; null if it has none.
    pub certificate_expires_at: Option<Timestamp>,
    /// When it was added.
    pub created_at: Timestamp,
}

impl PortalEndpoint {
    /// Whether it lacks events that will not be sent unless someone asks.
    pub fn has_missed_events(&self) -> bool {
        self.failed > 0 || self.missed_while_disabled
    }
}

/// An endpoint with what only its own page shows.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalEndpointDetail {
    /// The endpoint.
    pub endpoint: PortalEndpoint,
    /// The names of its own headers. Their values are never shown.
    pub header_names: Vec<String>,
    /// Its latest attempt, which may have been a test.
    pub latest_attempt: Option<PortalAttempt>,
}

/// An endpoint's signing secret.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalSecret {
    /// What signatures are verified with.
    pub secret: String,
}

/// One try at a delivery.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalAttempt {
    /// The id of the event that was sent.
    pub event_id: String,
    /// When it began.
    pub started_at: Timestamp,
    /// How long it took.
    pub duration_ms: i64,
    /// Where it was sent.
    pub url: Option<String>,
    /// The HTTP status of the answer, if there was one.
    pub status: Option<u16>,
    /// Why it failed; null if it succeeded.
    pub failure: Option<PortalFailure>,
    /// The start of the answer's body.
    pub answer: String,
}

/// Why an attempt failed, in words for the customer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PortalFailure {
    /// What happened.
    pub problem: String,
    /// What the customer can do about it.
    pub advice: String,
}

/// Where a delivery stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PortalDeliveryState {
    /// It waits for its first attempt, or for a retry.
    Waiting,
    /// An attempt is running.
    Sending,
    /// The endpoint answered 2xx.
    Delivered,
    /// It has no tries left.
    Failed,
    /// An operator or the application has given up on it.
    Cancelled,
}

/// One event's delivery to one endpoint.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalDelivery {
    /// The event's id, which the endpoint gets as `webhook-id`.
    pub event_id: String,
    /// The event's type.
    pub event_type: String,
    /// When the event was emitted.
    pub created_at: Timestamp,
    /// Whether it is a test.
    pub is_test: bool,
    /// Whether its payload has been erased.
    pub is_erased: bool,
    /// Where it stands.
    pub state: PortalDeliveryState,
    /// When it is next tried, if it waits and that is known.
    pub next_try_at: Option<Timestamp>,
    /// How many attempts it has had.
    pub attempt_count: usize,
    /// Its latest attempts, newest first: one in a list, and up to 50 otherwise.
    pub attempts: Vec<PortalAttempt>,
}

/// A delivery with its payload.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalDeliveryDetail {
    /// The delivery.
    pub delivery: PortalDelivery,
    /// The first 200,000 bytes of the body that the endpoint is sent; null if it has been erased.
    pub payload: Option<String>,
    /// The size of the whole body.
    pub payload_bytes: usize,
}

/// What an endpoint lacks of one period.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalMissed {
    /// How many events.
    pub count: usize,
    /// When the oldest of them was emitted.
    pub oldest: Option<Timestamp>,
    /// When they were counted. Later events are not among them.
    pub until: Timestamp,
}

/// A type in the catalogue.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PortalEventType {
    /// Its name.
    pub name: String,
    /// What such an event means. In a list, it is cut after 300 characters.
    pub description: String,
    /// Whether customers should stop subscribing to it.
    pub deprecated: bool,
    /// The JSON Schema of its payload, as text. A list leaves it out.
    pub schema: Option<String>,
    /// A payload, as text. A list leaves it out.
    pub example: Option<String>,
}
