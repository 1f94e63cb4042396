//! A customer's endpoints. `{id}` is an endpoint's public id.

use axum::Json;
use jiff::Timestamp;
use serde::Deserialize;
use switchboard_operations::{
    Operations, Page, Paging, PortalEndpointChange, PortalNewEndpoint, PortalPause, RequestKey,
};
use switchboard_portal_api::{PortalEndpoint, PortalEndpointDetail, PortalSecret};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::Visiting;
use crate::Load;
use crate::api::idempotency::Post;
use crate::api::input::{Fields, Id, Nothing};
use crate::api::{Result, Routes};

type Changed = Result<Json<PortalEndpoint>>;

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(portal_endpoints, portal_add_endpoint))
        .routes(routes!(portal_endpoint, portal_change_endpoint, portal_remove_endpoint))
        .routes(routes!(portal_secret))
        .routes(routes!(portal_rotate))
        .routes(routes!(portal_pause))
        .routes(routes!(portal_resume))
        .routes(routes!(portal_enable))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Version {
    /// The endpoint's `version` when the customer read it.
    version: i64,
}

/// How a customer replaces a secret.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PortalRotation {
    /// The endpoint's `version` when the customer read it.
    version: i64,
    /// Stops signing with every earlier secret at once.
    #[serde(default)]
    leaked: bool,
}

/// Which pause a customer ends.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PortalResume {
    /// The endpoint's `paused_at` when the customer read it.
    paused_at: Timestamp,
}

/// List the tenant's endpoints, oldest first
#[utoipa::path(get, path = "/endpoints", tag = "portal", params(Paging), responses((status = OK, body = Page<PortalEndpoint>)))]
async fn portal_endpoints(request: Visiting<Paging>) -> Result<Json<Page<PortalEndpoint>>> {
    let Visiting { operations, visitor, query, .. } = &request;
    request.read(Load::Portal, operations.portal_endpoints(visitor, query)).await.map(Json)
}

/// Add an endpoint
#[utoipa::path(post, path = "/endpoints", tag = "portal", request_body = PortalNewEndpoint, responses((status = OK, body = PortalEndpoint)))]
async fn portal_add_endpoint(
    request: Visiting,
    Post { body, key }: Post<PortalNewEndpoint>,
) -> Changed {
    // The ledger stores the key with the endpoint, in one transaction.
    let add = |operations: Operations, visitor| async move {
        operations.portal_add_endpoint(&visitor, body, key.as_ref()).await
    };
    request.change(Load::Portal, None, add).await
}

/// Show an endpoint with its latest attempt
#[utoipa::path(
    get, path = "/endpoints/{id}", tag = "portal", params(("id" = String, Path)),
    responses((status = OK, body = PortalEndpointDetail))
)]
async fn portal_endpoint(request: Visiting, Id(id): Id) -> Result<Json<PortalEndpointDetail>> {
    request
        .read(Load::Portal, request.operations.portal_endpoint(&request.visitor, &id))
        .await
        .map(Json)
}

/// Change an endpoint
#[utoipa::path(
    patch, path = "/endpoints/{id}", tag = "portal", params(("id" = String, Path)),
    request_body = PortalEndpointChange, responses((status = OK, body = PortalEndpoint))
)]
async fn portal_change_endpoint(
    request: Visiting,
    Id(id): Id,
    Fields(change): Fields<PortalEndpointChange>,
) -> Changed {
    let change = |operations: Operations, visitor| async move {
        operations.portal_change_endpoint(&visitor, &id, change).await
    };
    request.change(Load::Portal, None, change).await
}

/// Remove an endpoint
#[utoipa::path(
    delete, path = "/endpoints/{id}", tag = "portal", params(("id" = String, Path), Version),
    responses((status = OK, body = PortalEndpoint))
)]
async fn portal_remove_endpoint(
    request: Visiting<Version>,
    Id(id): Id,
    _: Fields<Nothing>,
) -> Changed {
    let version = request.query.version;
    let remove = |operations: Operations, visitor| async move {
        operations.portal_remove_endpoint(&visitor, &id, version).await
    };
    request.change(Load::Portal, None, remove).await
}

/// Show an endpoint's secret
#[utoipa::path(
    get, path = "/endpoints/{id}/secret", tag = "portal", params(("id" = String, Path)),
    responses((status = OK, body = PortalSecret))
)]
async fn portal_secret(request: Visiting, Id(id): Id) -> Result<Json<PortalSecret>> {
    request
        .read(Load::Portal, request.operations.portal_secret(&request.visitor, &id))
        .await
        .map(Json)
}

/// Give an endpoint a new secret
#[utoipa::path(
    post, path = "/endpoints/{id}/rotate", tag = "portal", params(("id" = String, Path)),
    request_body = PortalRotation, responses((status = OK, body = PortalEndpoint))
)]
async fn portal_rotate(
    request: Visiting,
    Id(id): Id,
    Post { body, key }: Post<PortalRotation>,
) -> Changed {
    let rotate = |operations: Operations, visitor| async move {
        operations.portal_rotate(&visitor, &id, body.version, body.leaked).await
    };
    request.change(Load::Portal, key, rotate).await
}

/// Pause an endpoint
#[utoipa::path(
    post, path = "/endpoints/{id}/pause", tag = "portal", params(("id" = String, Path)),
    responses((status = OK, body = PortalEndpoint))
)]
async fn portal_pause(request: Visiting, Id(id): Id, post: Post<Nothing>) -> Changed {
    pause(request, id, post.key, PortalPause::Pause).await
}

/// End a customer's own pause
#[utoipa::path(
    post, path = "/endpoints/{id}/resume", tag = "portal", params(("id" = String, Path)),
    request_body = PortalResume, responses((status = OK, body = PortalEndpoint))
)]
async fn portal_resume(request: Visiting, Id(id): Id, post: Post<PortalResume>) -> Changed {
    pause(request, id, post.key, PortalPause::Resume(post.body.paused_at)).await
}

/// Enable an endpoint that a worker has disabled
#[utoipa::path(
    post, path = "/endpoints/{id}/enable", tag = "portal", params(("id" = String, Path)),
    responses((status = OK, body = PortalEndpoint))
)]
async fn portal_enable(request: Visiting, Id(id): Id, post: Post<Nothing>) -> Changed {
    pause(request, id, post.key, PortalPause::Enable).await
}

async fn pause(
    request: Visiting,
    id: String,
    key: Option<RequestKey>,
    how: PortalPause,
) -> Changed {
    let pause = |operations: Operations, visitor| async move {
        operations.portal_pause(&visitor, &id, how).await
    };
    request.change(Load::Portal, key, pause).await
}
