//! Signing in and out, and the event catalogue.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use switchboard_operations::{Page, Paging, Revoked};
use switchboard_portal_api::{PortalEventType, PortalSession, PortalSignIn};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::access::Visiting;
use crate::api::access::bearer;
use crate::api::problem::Problem;
use crate::api::{Result, Routes};
use crate::{Admin, Load};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(portal_sign_in, portal_session, portal_sign_out))
        .routes(routes!(portal_event_types))
        .routes(routes!(portal_event_type))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Named {
    /// The type's name.
    name: String,
}

/// Use a link up, and start its session
///
/// The bearer token here is the link's code.
#[utoipa::path(post, path = "/session", tag = "portal", responses((status = OK, body = PortalSignIn)))]
async fn portal_sign_in(State(admin): State<Admin>, parts: Parts) -> Result<Json<PortalSignIn>> {
    let started = admin.operations().start_portal_session(bearer(&parts)?).await?;
    let used = || Problem::new(StatusCode::UNAUTHORIZED, "this link has been used, or has ended");
    started.map(Json).ok_or_else(used)
}

/// Show the session
#[utoipa::path(get, path = "/session", tag = "portal", responses((status = OK, body = PortalSession)))]
async fn portal_session(request: Visiting) -> Result<Json<PortalSession>> {
    request.read(Load::Portal, request.operations.portal_session(&request.visitor)).await.map(Json)
}

/// End the session
#[utoipa::path(delete, path = "/session", tag = "portal", responses((status = OK, body = Revoked)))]
async fn portal_sign_out(request: Visiting) -> Result<Json<Revoked>> {
    Ok(Json(request.operations.end_portal_session(&request.visitor).await?))
}

/// List the event types that are not archived
#[utoipa::path(
    get, path = "/event-types", tag = "portal", params(Paging),
    responses((status = OK, body = Page<PortalEventType>))
)]
async fn portal_event_types(request: Visiting<Paging>) -> Result<Json<Page<PortalEventType>>> {
    request
        .read(Load::Portal, request.operations.portal_event_types(&request.query))
        .await
        .map(Json)
}

/// Show an event type with its schema and example
#[utoipa::path(get, path = "/event-type", tag = "portal", params(Named), responses((status = OK, body = PortalEventType)))]
async fn portal_event_type(request: Visiting<Named>) -> Result<Json<PortalEventType>> {
    request
        .read(Load::Portal, request.operations.portal_event_type(&request.query.name))
        .await
        .map(Json)
}
