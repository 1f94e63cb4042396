//! Lifecycle events, as a stream that resumes.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use switchboard_operations::{Caller, Event, Lifecycle, Logged, TailFrom};
use switchboard_web::budget::Reservation;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::access::{Allowed, Look};
use super::problem::Problem;
use super::{Result, Routes};
use crate::{Admin, Load, Turn};

const POLL_EVERY: Duration = Duration::from_millis(200);
/// A stream ends after this long, and its reader resumes.
const LIFETIME: Duration = Duration::from_hours(1);
const DEFAULT_RECENT: usize = 10;
const MAX_RECENT: usize = 1000;

pub(super) fn routes() -> Routes {
    Routes::default().routes(routes!(follow_lifecycle))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Start {
    /// Start with up to this many recent events, from 0 to 1,000; 10 by default.
    recent: Option<usize>,
    /// Start after the event with this `id`. `Last-Event-ID` takes its place.
    cursor: Option<String>,
}

/// Follow lifecycle events
///
/// Each server-sent event's `data` is an `Event`. An `app` token sees only the outbox's. The stream
/// ends after an hour, and when its token is removed or the database fails.
#[utoipa::path(
    get, path = "/lifecycle", tag = "overview",
    params(Start, ("Last-Event-ID" = Option<i64>, Header, description = "Resume after this `id`.")),
    responses((status = OK, body = Event, content_type = "text/event-stream"))
)]
async fn follow_lifecycle(request: Allowed<Look, Start>, headers: HeaderMap) -> Result<Response> {
    let Allowed { admin, operations, caller, scope, query, .. } = request;
    let from = query.or_resuming(&headers)?;
    let place = admin.turn(Load::Stream).await?;
    let lifecycle = operations.tail(&scope, from).await?;
    let follower = Follower { admin: admin.clone(), caller, lifecycle, unsent: None, _turn: place };
    let end = async move { drop(tokio::time::timeout(LIFETIME, admin.stopping()).await) };
    let events = stream::unfold(follower, Follower::next).flat_map(stream::iter).map(frame);
    // The comment makes a proxy pass the head on at once.
    let frames = stream::iter([sse::Event::default().comment("")]).chain(events).take_until(end);
    let stream = Sse::new(frames.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    Ok(([("x-accel-buffering", "no")], stream).into_response())
}

impl Start {
    fn or_resuming(&self, headers: &HeaderMap) -> Result<TailFrom> {
        let (field, position) = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
            Some(id) => ("Last-Event-ID", Some(id.to_str().unwrap_or_default())),
            None => ("cursor", self.cursor.as_deref()),
        };
        match (position.map(str::parse), self.recent.unwrap_or(DEFAULT_RECENT)) {
            (Some(Ok(position @ 0..)), _) => Ok(TailFrom::After(position)),
            (Some(_), _) => {
                Err(Problem::invalid(field, "is not the `id` of an event of this stream"))
            }
            (None, recent @ ..=MAX_RECENT) => Ok(TailFrom::Recent(recent)),
            (None, _) => Err(Problem::invalid("recent", format!("must be at most {MAX_RECENT}"))),
        }
    }
}

struct Follower {
    admin: Admin,
    caller: Caller,
    lifecycle: Lifecycle,
    /// Room for the events that were read last, which stay in memory until the client takes them.
    unsent: Option<Reservation>,
    _turn: Turn,
}

impl Follower {
    /// The next events, if any. The token is looked for after they are read, so none that came after
    /// its removal is sent.
    async fn next(mut self) -> Option<(Vec<Logged>, Self)> {
        self.unsent = None;
        tokio::time::sleep(POLL_EVERY).await;
        let events = self.admin.in_turn(Load::Read, self.lifecycle.poll()).await.ok()?;
        // With no room the stream ends, and its reader resumes from the last event that it got.
        let size = events.iter().map(|logged| logged.event.to_json().len()).sum();
        self.unsent = Some(self.admin.memory().answers.reserve_now(size)?);
        let has_token = self.admin.operations().still_has_token(&self.caller).await.ok()?;
        has_token.then_some((events, self))
    }
}

fn frame(Logged { position, event }: Logged) -> sse::Event {
    sse::Event::default().id(position.to_string()).data(event.to_json())
}
