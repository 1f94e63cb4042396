//! From a request's session to its visitor, and doing the visitor's work within the tenant's limits.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use switchboard_operations::{
    self as operations, Error, ErrorKind, Operations, Repeatable, RequestKey, Visitor,
};
use tokio::sync::OwnedSemaphorePermit;

use crate::api::Result;
use crate::api::access::bearer;
use crate::api::input::{FromQuery, Nothing};
use crate::api::problem::Problem;
use crate::quotas::Quota;
use crate::{Admin, Load};

/// How long a test or a recovery waits for its tenant's previous one.
const PATIENCE: Duration = Duration::from_secs(10);

/// A request with a valid session, whose query string is a `Q`. It is a handler's first argument.
pub(super) struct Visiting<Q = Nothing> {
    pub(super) operations: Operations,
    pub(super) visitor: Visitor,
    pub(super) query: Q,
    admin: Admin,
    quota: Arc<Quota>,
    _place: OwnedSemaphorePermit,
}

impl<Q: FromQuery> FromRequestParts<Admin> for Visiting<Q> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self> {
        let operations = admin.operations();
        let visitor = operations.visitor(bearer(parts)?).await?.ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, "this is not a portal session, or it has ended")
        })?;
        let quota = admin.quotas().of(visitor.tenant());
        let _place = quota
            .admit(operations.config().portal.requests)
            .ok_or_else(|| too_many("your account is making too many requests: wait a moment"))?;
        let query = Q::from_request_query(parts)?;
        Ok(Self { operations, visitor, query, admin: admin.clone(), quota, _place })
    }
}

impl<Q> Visiting<Q> {
    /// Does a read in its turn.
    pub(super) async fn read<T>(
        &self,
        load: Load,
        work: impl Future<Output = operations::Result<T>>,
    ) -> Result<T> {
        let _own_turn = self.own_turn(load).await?;
        self.admin.in_turn(load, work).await.map_err(for_a_customer)
    }

    /// Does a change in its turn, to its end even if the client hangs up, and once for each `key`.
    pub(super) async fn change<T, Work>(
        self,
        load: Load,
        key: Option<RequestKey>,
        work: impl FnOnce(Operations, Visitor) -> Work,
    ) -> Result<Json<T>>
    where
        T: Repeatable + Send + 'static,
        Work: Future<Output = operations::Result<T>> + Send + 'static,
    {
        self.visitor.require_writable()?;
        if load == Load::PortalTest && !self.quota.tests.take(self.operations.config().portal.tests)
        {
            return Err(too_many(
                "your account has sent too many tests: wait a little before the next",
            ));
        }
        let own_turn = self.own_turn(load).await?;
        let Self { operations, visitor, admin, quota, _place, .. } = self;
        let work = work(operations.clone(), visitor.clone());
        let task = tokio::spawn(async move {
            let _held = (own_turn, quota, _place);
            operations.portal_once(&visitor, key.as_ref(), admin.in_turn(load, work)).await
        });
        task.await.map_err(Error::internal)?.map(Json).map_err(for_a_customer)
    }

    /// Slow work first waits for its own tenant's, so that a tenant never has more than one of the shared turns.
    async fn own_turn(&self, load: Load) -> Result<Option<OwnedSemaphorePermit>> {
        let (turns, what) = match load {
            Load::PortalTest => (&self.quota.testing, "test"),
            Load::PortalRecovery => (&self.quota.recovering, "search for missed events"),
            _ => return Ok(None),
        };
        match tokio::time::timeout(PATIENCE, turns.clone().acquire_owned()).await {
            Ok(turn) => Ok(turn.ok()),
            Err(_) => Err(too_many(format!(
                "your account's previous {what} is still running: wait for it to end"
            ))),
        }
    }
}

fn too_many(detail: impl ToString) -> Problem {
    Problem::new(StatusCode::TOO_MANY_REQUESTS, detail)
}

/// An error that has a detail for the operator is about our side, whatever its kind. The log gets that detail.
fn for_a_customer(error: Error) -> Problem {
    match error.detail.is_some() || error.kind == ErrorKind::Unavailable {
        true => {
            Error::unavailable("this cannot be done just now: try again").with_detail(error).into()
        }
        // The portal has the name of the operator's product.
        false => {
            Error { message: error.message.replace("by Switchboard", "by us"), ..error }.into()
        }
    }
}
