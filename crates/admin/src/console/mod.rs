//! The console, at `/`.

use axum::Router;

use crate::Admin;

/// The console's routes.
pub(crate) fn router(admin: Admin) -> Router {
    Router::new().with_state(admin)
}

/// The path, from the console's root, of the link that signs in with this one-time code.
pub fn link_path(code: &str) -> String {
    format!("/sign-in?link={code}")
}
