//! How an application lets its customers into the portal.

use axum::Json;
use axum::http::StatusCode;
use switchboard_operations::{NewPortalLink, PortalLink, Revoked};
use utoipa_axum::routes;

use super::access::{Allowed, Change};
use super::input::{Fields, Id, Nothing};
use super::{Result, Routes};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(add_portal_link, revoke_portal_links))
        .routes(routes!(revoke_portal_link))
}

/// Make a link to the portal
///
/// The link works once, and starts a session of an hour. Both end if the token that made the link does.
/// Each call makes a new link, whatever its `Idempotency-Key`.
#[utoipa::path(
    post, path = "/v1/tenants/{tenant}/portal-links", tag = "portal links", request_body = NewPortalLink,
    responses((status = CREATED, body = PortalLink))
)]
async fn add_portal_link(
    request: Allowed<Change>,
    Fields(new): Fields<NewPortalLink>,
) -> Result<(StatusCode, Json<PortalLink>)> {
    let Allowed { operations, caller, scope, .. } = request;
    Ok((StatusCode::CREATED, Json(operations.new_portal_link(&scope, Some(&caller), &new).await?)))
}

/// End all of a tenant's portal links and sessions
#[utoipa::path(
    delete, path = "/v1/tenants/{tenant}/portal-links", tag = "portal links",
    responses((status = OK, body = Revoked))
)]
async fn revoke_portal_links(
    request: Allowed<Change>,
    _: Fields<Nothing>,
) -> Result<Json<Revoked>> {
    Ok(Json(request.operations.revoke_portal_links(&request.scope, None).await?))
}

/// End one portal link, and the session that it has started
#[utoipa::path(
    delete, path = "/v1/tenants/{tenant}/portal-links/{id}", tag = "portal links", params(("id" = String, Path)),
    responses((status = OK, body = Revoked))
)]
async fn revoke_portal_link(
    request: Allowed<Change>,
    Id(id): Id,
    _: Fields<Nothing>,
) -> Result<Json<Revoked>> {
    Ok(Json(request.operations.revoke_portal_links(&request.scope, Some(&id)).await?))
}
