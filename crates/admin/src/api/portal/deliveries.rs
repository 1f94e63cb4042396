//! What has been sent to a customer's endpoint, and sending it more.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Deserialize;
use switchboard_operations::{Changed, Operations, Page, Paging, PortalList, PortalRecovery};
use switchboard_portal_api::{PortalDelivery, PortalDeliveryDetail, PortalMissed};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::Visiting;
use crate::Load;
use crate::api::idempotency::Post;
use crate::api::input::{Id, Listing};
use crate::api::{Result, Routes};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(portal_deliveries))
        .routes(routes!(portal_delivery))
        .routes(routes!(portal_payload))
        .routes(routes!(portal_send))
        .routes(routes!(portal_test))
        .routes(routes!(portal_missed))
        .routes(routes!(portal_recover))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Which {
    /// Which list; `all` by default.
    list: Option<PortalList>,
}

/// A delivery to send now.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PortalSending {
    /// Its event's id.
    event_id: String,
    /// Must be true to send an event that has been delivered. Otherwise that is a 409.
    #[serde(default)]
    again: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct PortalEvent {
    /// The event's id.
    event_id: String,
}

/// What to send as a test.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PortalSample {
    /// A type in the catalogue; `switchboard.test` by default.
    event_type: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Since {
    /// How far back to look; to the endpoint's adding by default.
    since: Option<Timestamp>,
}

/// List up to 100 of an endpoint's deliveries
#[utoipa::path(
    get, path = "/endpoints/{id}/deliveries", tag = "portal", params(("id" = String, Path), Which, Paging),
    responses((status = OK, body = Page<PortalDelivery>))
)]
async fn portal_deliveries(
    request: Visiting<Listing<Which>>,
    Id(id): Id,
) -> Result<Json<Page<PortalDelivery>>> {
    let Visiting { operations, visitor, query: Listing { filter, paging }, .. } = &request;
    let list = operations.portal_deliveries(visitor, &id, filter.list.unwrap_or_default(), paging);
    request.read(Load::Portal, list).await.map(Json)
}

/// Show a delivery with its attempts and the start of its payload
#[utoipa::path(
    get, path = "/endpoints/{id}/delivery", tag = "portal", params(("id" = String, Path), PortalEvent),
    responses((status = OK, body = PortalDeliveryDetail))
)]
async fn portal_delivery(
    request: Visiting<PortalEvent>,
    Id(id): Id,
) -> Result<Json<PortalDeliveryDetail>> {
    let Visiting { operations, visitor, query, .. } = &request;
    request
        .read(Load::Portal, operations.portal_delivery(visitor, &id, &query.event_id))
        .await
        .map(Json)
}

/// Get a delivery's whole body
#[utoipa::path(
    get, path = "/endpoints/{id}/payload", tag = "portal", params(("id" = String, Path), PortalEvent),
    responses((status = OK, body = Object))
)]
async fn portal_payload(request: Visiting<PortalEvent>, Id(id): Id) -> Result<impl IntoResponse> {
    let Visiting { operations, visitor, query, .. } = &request;
    let body = request
        .read(Load::Portal, operations.portal_payload(visitor, &id, &query.event_id))
        .await?;
    Ok(([(CONTENT_TYPE, "application/json")], body))
}

/// Send a waiting, failed or delivered delivery now
#[utoipa::path(
    post, path = "/endpoints/{id}/send", tag = "portal", params(("id" = String, Path)),
    request_body = PortalSending, responses((status = OK, body = Changed))
)]
async fn portal_send(
    request: Visiting,
    Id(id): Id,
    Post { body, key }: Post<PortalSending>,
) -> Result<Json<Changed>> {
    let send = |operations: Operations, visitor| async move {
        operations.portal_send(&visitor, &id, &body.event_id, body.again).await
    };
    request.change(Load::Portal, key, send).await
}

/// Send a test, and wait for its answer
#[utoipa::path(
    post, path = "/endpoints/{id}/test", tag = "portal", params(("id" = String, Path)),
    request_body = PortalSample, responses((status = OK, body = PortalDelivery))
)]
async fn portal_test(
    request: Visiting,
    Id(id): Id,
    Post { body, key }: Post<PortalSample>,
) -> Result<Json<PortalDelivery>> {
    let test = |operations: Operations, visitor| async move {
        operations.portal_test(&visitor, &id, body.event_type.as_deref()).await
    };
    request.change(Load::PortalTest, key, test).await
}

/// Count what an endpoint has failed to get, or has missed
#[utoipa::path(
    get, path = "/endpoints/{id}/missed", tag = "portal", params(("id" = String, Path), Since),
    responses((status = OK, body = PortalMissed))
)]
async fn portal_missed(request: Visiting<Since>, Id(id): Id) -> Result<Json<PortalMissed>> {
    let Visiting { operations, visitor, query, .. } = &request;
    request
        .read(Load::PortalRecovery, operations.portal_missed(visitor, &id, query.since))
        .await
        .map(Json)
}

/// Send an endpoint what was counted
#[utoipa::path(
    post, path = "/endpoints/{id}/recover", tag = "portal", params(("id" = String, Path)),
    request_body = PortalRecovery, responses((status = OK, body = Changed))
)]
async fn portal_recover(
    request: Visiting,
    Id(id): Id,
    Post { body, key }: Post<PortalRecovery>,
) -> Result<Json<Changed>> {
    let recover = |operations: Operations, visitor| async move {
        operations.portal_recover(&visitor, &id, body).await
    };
    request.change(Load::PortalRecovery, key, recover).await
}
