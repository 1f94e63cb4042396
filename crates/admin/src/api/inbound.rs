//! Storing inbound events that the caller vouches for.

use std::borrow::Cow;

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use switchboard_operations::Error;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Allowed, Ingest};
use super::input::{Upload, parse_json, path_parameter};
use super::problem::Problem;
use super::{Result, Routes};
use crate::Load;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_ARRAY_EVENTS: usize = 100_000;

pub(super) fn routes() -> Routes {
    Routes::default().routes(routes!(ingest_events))
}

/// An event that nobody has verified.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "it describes what `ingest` reads for itself")]
struct InboundEvent {
    /// A repeat of it within the source is dropped.
    #[schema(min_length = 1)]
    event_id: String,
    /// What happened.
    event_type: String,
    /// Any JSON.
    payload: Value,
    /// What it happened to.
    subject: Option<String>,
    /// When it happened, in RFC 3339 or as a Unix time.
    occurred_at: Option<Value>,
}

/// One event, or an array of them.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes what `ingest` reads for itself")]
enum InboundEvents {
    One(InboundEvent),
    Many(Vec<InboundEvent>),
}

/// What was stored.
#[derive(Serialize, ToSchema)]
struct Ingested {
    /// New messages.
    stored: usize,
    /// Events that the ledger already had.
    duplicates: usize,
}

/// Store events that you vouch for
///
/// The body may also be JSON lines. It stops at a bad event, whose number it gives as a line's, with
/// those before it stored. Sending them all again adds only what is missing.
#[utoipa::path(
    post, path = "/sources/{name}/events", tag = "events",
    params(("name" = String, Path, description = "The source that they belong to.")),
    request_body = InboundEvents, responses((status = ACCEPTED, body = Ingested))
)]
async fn ingest_events(
    allowed: Allowed<Ingest>,
    request: Request,
) -> Result<(StatusCode, Json<Ingested>)> {
    let Allowed { admin, operations, scope, .. } = allowed;
    let (mut parts, body) = request.into_parts();
    let name = path_parameter(&mut parts, "name").await?.unwrap_or_default();
    let source = name.parse().map_err(|_| Error::not_found(format!("source `{name}`")))?;
    let upload = Upload::read(body, MAX_BODY_BYTES, &admin).await?;
    let lines = as_lines(upload.json())?;
    let done =
        admin.in_turn(Load::Action, operations.ingest(&scope, &source, &*lines, drop)).await?;
    Ok((StatusCode::ACCEPTED, Json(Ingested { stored: done.stored, duplicates: done.duplicates })))
}

/// One event a line. Within JSON a line break is only ever white space.
fn as_lines(body: &[u8]) -> Result<Cow<'_, [u8]>> {
    let events: Vec<&RawValue> = match body.trim_ascii_start().first() {
        None => return Err(Problem::invalid("body", "has no events")),
        Some(b'[') if parse_json::<Vec<IgnoredAny>>(body)?.len() > MAX_ARRAY_EVENTS => {
            let limit = format!("an array can have at most {MAX_ARRAY_EVENTS} events");
            return Err(Problem::too_large(limit));
        }
        Some(b'[') => parse_json(body)?,
        Some(_) => match serde_json::from_slice(body) {
            Ok(only_event) => vec![only_event],
            Err(_) => return Ok(body.into()),
        },
    };
    let lines = events.iter().map(|event| event.get().replace(['\n', '\r'], " ") + "\n");
    Ok(lines.collect::<String>().into_bytes().into())
}
