//! The API, under `/v1`.

mod access;
mod catalogue;
mod document;
mod emitting;
mod endpoints;
mod feed;
mod handlers;
mod health;
mod idempotency;
mod inbound;
mod input;
mod lifecycle;
mod messages;
mod overview;
mod portal;
mod portal_links;
mod problem;
mod refused;
mod sources;
mod strict;
mod svix;
mod tenants;

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::input::SMALL_BODY_BYTES;
use self::problem::Problem;
use crate::Admin;

const TENANT_PREFIX: &str = "/v1/tenants/{tenant}";
const PORTAL_PREFIX: &str = "/v1/portal";

type Result<T, E = Problem> = std::result::Result<T, E>;
type Routes = OpenApiRouter<Admin>;

/// Whether a path is the API's, and not the console's.
pub(crate) fn serves(path: &str) -> bool {
    path.starts_with("/v1/")
        || matches!(path, "/v1" | "/openapi.json" | "/healthz")
        || is_svixs(path)
}

fn is_svixs(path: &str) -> bool {
    path.strip_prefix(svix::PREFIX).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Svix's routes can be written with a slash at the end. This gives such an address without that slash.
pub(crate) fn without_last_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| is_svixs(path))?;
    format!("{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}

/// The status for a PUT.
fn created_or_ok(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { StatusCode::OK }
}

/// A 503 in the format of the API that `uri` belongs to.
pub(crate) fn unavailable(uri: &Uri, why: &str) -> Response {
    let response = Problem::from(switchboard_operations::Error::unavailable(why)).into_response();
    if is_svixs(uri.path()) { svix::in_svix_shape(response) } else { response }
}

/// The API's routes. Each comes with its part of the OpenAPI document, so none can be left out of it.
pub(crate) fn router(admin: Admin) -> Router {
    let for_tenants_too = || {
        messages::routes()
            .merge(catalogue::for_tenants_too())
            .merge(emitting::routes())
            .merge(endpoints::routes())
            .merge(sources::routes())
            .merge(refused::for_tenants_too())
    };
    let for_everyone = overview::routes()
        .merge(catalogue::routes())
        .merge(feed::routes())
        .merge(handlers::routes())
        .merge(inbound::routes())
        .merge(lifecycle::routes())
        .merge(health::routes())
        .merge(refused::routes());
    let document = Arc::<OnceLock<Bytes>>::default();
    let (schemas, paths, serve_document) = routes!(openapi);
    let (router, described) = Routes::with_openapi(document::start())
        .nest("/v1", for_tenants_too().merge(for_everyone))
        .nest(TENANT_PREFIX, for_tenants_too())
        .merge(tenants::routes())
        .merge(portal_links::routes())
        .nest(PORTAL_PREFIX, portal::routes())
        .routes(routes!(health))
        .routes((schemas, paths, serve_document.with_state(document.clone())))
        .split_for_parts();
    document.get_or_init(|| document::finish(&described, admin.public_url()).into());
    router
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "there is no such route: see /openapi.json")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .nest(svix::PREFIX, svix::router())
        .with_state(admin)
}

/// The server is running.
#[derive(Serialize, ToSchema)]
struct Alive {
    /// Always true.
    ok: bool,
}

/// Check that the server is running
///
/// It does not ask the database.
#[utoipa::path(get, path = "/healthz", tag = "server", responses((status = OK, body = Alive)))]
async fn health() -> Json<Alive> {
    Json(Alive { ok: true })
}

/// Get this document
#[utoipa::path(get, path = "/openapi.json", tag = "server", responses((status = OK, body = Object)))]
async fn openapi(State(document): State<Arc<OnceLock<Bytes>>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], document.get().cloned().unwrap_or_default())
}
