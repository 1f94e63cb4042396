//! Sending an endpoint something on request: a sample, or what it has missed.

use jiff::Timestamp;
use serde::Serialize;
use switchboard_ledger::{
    Attempt, Confirmation, Endpoint, Ledger, Recovered, RecoverySpan, emitted_body,
};
use switchboard_worker::outbox::send_now;
use utoipa::ToSchema;

use crate::Operations;
use crate::actions::{Changed, Run};
use crate::error::{Error, Result};
use crate::filter::{Filter, parse_time};
use crate::idempotency::Repeatable;
use crate::scope::{Permission, Scope, check_name};

const TEST_TYPE: &str = "switchboard.test";
const TEST_PAYLOAD: &str = r#"{"test":true}"#;

/// How a test went. One that failed is no error: its `error` says why.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Tested {
    /// The id of the message that records it.
    pub message: i64,
    /// The id that it was sent under.
    pub event_id: String,
    /// The attempt.
    #[serde(flatten)]
    pub attempt: Attempt,
}

impl Repeatable for Tested {
    /// The id of the message that records the test.
    type Kept = i64;

    fn keep(&self) -> i64 {
        self.message
    }

    async fn restore(message: i64, operations: &Operations, scope: &Scope) -> Result<Self> {
        let shown = operations.show(scope, message).await?;
        let attempt = shown.deliveries.into_iter().flat_map(|delivery| delivery.attempts).next();
        let attempt =
            attempt.ok_or_else(|| Error::not_found(format!("test in message {message}")))?;
        Ok(Self { message, event_id: shown.record.event_id, attempt })
    }
}

impl Operations {
    /// Sends an endpoint a signed sample now, of a type or else of `switchboard.test`, and records
    /// it. Its data is the type's example in the catalogue, or else `{"test":true}`. It is not retried, and
    /// does not count towards health.
    pub async fn test_endpoint(
        &self,
        scope: &Scope,
        id: i64,
        event_type: Option<&str>,
    ) -> Result<Tested> {
        let event_type = event_type.unwrap_or(TEST_TYPE);
        let example = self.find_type(event_type).await?.and_then(|described| described.example);
        let payload = example.as_ref().map_or(TEST_PAYLOAD, |example| example.get());
        self.send_sample(scope, id, (event_type, payload), uuid::Uuid::now_v7().to_string()).await
    }

    /// The same with a given payload, which must be JSON, and a given event id.
    pub async fn send_sample(
        &self,
        scope: &Scope,
        id: i64,
        (event_type, payload): (&str, &str),
        event_id: String,
    ) -> Result<Tested> {
        scope.require(Permission::Change)?;
        let endpoint = self.active_endpoint(scope, id).await?;
        check_name("event", event_type)?;
        let (key, _) = self.key_and_secret(id).await?;
        // To the millisecond, as the ledger will keep it.
        let now = Timestamp::from_millisecond(Timestamp::now().as_millisecond())
            .map_err(Error::internal)?;
        let sealed =
            self.ledger.sealed_endpoints(&[id], now).await?.pop().ok_or_else(|| disabled(id))?;
        let body = emitted_body(event_type, now, payload);
        let tenant = endpoint.tenant.as_deref();
        let attempt = send_now(self.config(), &key, sealed, tenant, &event_id, body.clone(), now)
            .await
            .map_err(Error::internal)?;
        let names = (event_id.as_str(), event_type);
        let message = self
            .ledger_for_endpoint(scope, &endpoint, None)
            .record_test(&endpoint, names, body, &attempt, scope.actor())
            .await?;
        Ok(Tested { message, event_id, attempt })
    }

    /// Sends an endpoint what it failed to get from `since` on, and what it missed while it was
    /// disabled or before it subscribed. `since` is written as in a filter.
    pub async fn recover_endpoint(
        &self,
        scope: &Scope,
        id: i64,
        since: &str,
        run: Run<'_>,
    ) -> Result<Changed> {
        scope.require(Permission::Change)?;
        let endpoint = match run.dry_run {
            true => self.endpoint(scope, id).await?,
            false => self.active_endpoint(scope, id).await?,
        };
        let ledger = self.ledger_for_endpoint(scope, &endpoint, Some(since));
        let span = RecoverySpan { since: parse_time("since", since)?, ..RecoverySpan::default() };
        let done = ledger.recover(&endpoint, span, run.confirmation, run.by(scope)).await?;
        Ok(Changed { count: done.count })
    }

    /// Sends an endpoint again the events of a period whose deliveries to it have failed for good, and no others.
    pub async fn recover_failed(
        &self,
        scope: &Scope,
        id: i64,
        since: Timestamp,
        until: Option<Timestamp>,
    ) -> Result<Changed> {
        scope.require(Permission::Change)?;
        if until.is_some_and(|until| until < since) {
            return Err(Error::invalid("until", "is before `since`"));
        }
        let (endpoint, run) = (self.active_endpoint(scope, id).await?, Run::new(false));
        let span = RecoverySpan { since, until, only_failed: true, without_cancelled: false };
        let ledger = self.ledger_for_endpoint(scope, &endpoint, Some(&since.to_string()));
        Ok(Changed {
            count: ledger.recover(&endpoint, span, run.confirmation, run.by(scope)).await?.count,
        })
    }

    /// Counts what recovering an endpoint would send, and finds the oldest of it. With no `since`, it
    /// looks at everything that the ledger keeps.
    pub async fn count_lacking(
        &self,
        scope: &Scope,
        id: i64,
        since: Option<&str>,
        counting: &Confirmation,
    ) -> Result<Recovered> {
        let endpoint = self.endpoint(scope, id).await?;
        let since = since.map_or(Ok(Timestamp::UNIX_EPOCH), |since| parse_time("since", since))?;
        let span = RecoverySpan { since, ..RecoverySpan::default() };
        Ok(self.ledger.recover(&endpoint, span, counting, Run::new(true).by(scope)).await?)
    }

    pub(crate) fn ledger_for_endpoint(
        &self,
        scope: &Scope,
        endpoint: &Endpoint,
        since: Option<&str>,
    ) -> Ledger {
        let filter = Filter {
            tenant: endpoint.tenant.clone(),
            since: since.map(Into::into),
            ..Filter::default()
        };
        self.ledger_for_action(scope, &filter)
    }

    pub(crate) async fn active_endpoint(&self, scope: &Scope, id: i64) -> Result<Endpoint> {
        Some(self.endpoint(scope, id).await?)
            .filter(|endpoint| endpoint.active)
            .ok_or_else(|| disabled(id))
    }
}

fn disabled(id: i64) -> Error {
    // Svix's API shows the message, and must not show an id that is a count.
    Error::conflict("the endpoint is disabled: enable it first")
        .with_detail(format!("endpoint {id} is disabled: enable it first"))
}
