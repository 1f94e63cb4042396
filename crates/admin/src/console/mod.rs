//! The console, at `/`: pages of plain links and forms over [`switchboard_operations`].
//!
//! Every address in a page or a redirect is relative to the console's root, so it works under any
//! path prefix. Every view is a GET, and every change is a POST to the page that explained it.

mod actions;
mod audit;
mod backfill;
mod catalogue;
mod confirming;
mod endpoints;
mod guard;
mod incidents;
mod layout;
mod link;
mod message;
mod messages;
mod nodes;
mod notice;
mod overview;
mod parts;
mod pausing;
mod problem;
mod setup;
mod sign_in;
mod sources;
mod tenants;
mod visit;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use switchboard_web::assets;

use crate::Admin;

/// The console's routes.
pub(crate) fn router(admin: Admin) -> Router {
    let signed_in = Router::new()
        .route("/", get(overview::page))
        .route("/messages", get(messages::page))
        .route("/export", get(messages::export))
        .route("/messages/{id}", get(message::page))
        .route("/messages/{id}/payload", get(message::payload))
        .route("/messages/{id}/download", get(message::download))
        .route("/actions/{action}", get(actions::ask).post(actions::run).layer(confirming::limit()))
        .merge(endpoints::router())
        .route("/tenants", get(tenants::page))
        .route("/catalogue", get(catalogue::page))
        .route("/sources", get(setup::page))
        .route(
            "/handlers/{name}/backfill",
            get(backfill::ask).post(backfill::run).layer(confirming::limit()),
        )
        .merge(pausing::router())
        .merge(sources::router())
        .merge(incidents::router())
        .merge(nodes::router())
        .route("/audit", get(audit::page))
        .fallback(problem::no_such_page)
        .layer(from_fn_with_state(admin.clone(), visit::require_session));

    signed_in
        .route("/sign-in", get(sign_in::page).post(sign_in::submit))
        .route("/sign-out", get(sign_in::ask_to_sign_out).post(sign_in::sign_out))
        .merge(assets::router())
        .layer(from_fn_with_state(admin.clone(), guard::protect))
        .with_state(admin)
}

/// The path, from the console's root, of the link that signs in with this one-time code.
pub fn link_path(code: &str) -> String {
    format!("/sign-in?link={code}")
}
