//! What keeps other sites from acting through the console, and strangers' text from running in it.

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use switchboard_web::origin::is_from_our_page;

use super::link::Address;
use super::problem::Problem;
use crate::{Admin, PublicUrl};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

/// Refuses a change that our own page did not ask for, and gives every answer the policy.
pub(super) async fn protect(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let is_allowed = request.method().is_safe()
        || is_from_our_page(request.headers(), admin.public_url().map(PublicUrl::origin));
    let mut response = if is_allowed {
        next.run(request).await
    } else {
        let why = "Nothing was changed, because the request did not come from the console's own \
            page. If it did, and a proxy stands in front, pass the `Host` header on or start \
            `switchboard admin` with `--public-url`.";
        let address = Address::of(request.uri(), &admin);
        Problem::new(StatusCode::FORBIDDEN, why).page(&address, None).into_response()
    };
    let headers = response.headers_mut();
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    // With no referrer at all, a browser would send `Origin: null` with our own forms.
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}
