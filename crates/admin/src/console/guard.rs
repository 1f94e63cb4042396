//! What keeps other sites from acting through the console, and strangers' text from running in it.

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::link::Address;
use super::problem::Problem;
use crate::{Admin, PublicUrl};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

/// Refuses a change that our own page did not ask for, and gives every answer the policy.
pub(super) async fn protect(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let is_allowed =
        request.method().is_safe() || is_from_our_page(request.headers(), admin.public_url());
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

/// A header's text, or the first item of a list that proxies have added to.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim)
}

/// Over HTTPS and on loopback the browser itself says so, whatever a proxy does to the host.
/// Elsewhere the origin is compared with the host. No page can set any of these headers.
fn is_from_our_page(headers: &HeaderMap, public_url: Option<&PublicUrl>) -> bool {
    if let Some(site) = header(headers, "sec-fetch-site") {
        return site == "same-origin";
    }
    let Some(origin) = header(headers, "origin") else { return false };
    let Some((_, authority)) = origin.split_once("://") else { return false };
    let mut hosts =
        ["host", "x-forwarded-host"].into_iter().filter_map(|name| header(headers, name));
    public_url.is_some_and(|url| url.origin() == origin)
        || hosts.any(|host| host.eq_ignore_ascii_case(authority))
}

#[test]
fn only_our_own_origin_may_change_anything() {
    let public_url = "https://ops.example.com/switchboard".parse().ok();
    let allows = |pairs: &[(&'static str, &'static str)]| {
        let mut headers = HeaderMap::new();
        for (name, value) in [("host", "admin:8081")].iter().chain(pairs) {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        is_from_our_page(&headers, public_url.as_ref())
    };
    assert!(allows(&[("sec-fetch-site", "same-origin"), ("origin", "https://proxy")]));
    assert!(allows(&[("origin", "http://admin:8081")]));
    assert!(allows(&[("origin", "https://ops.example.com")]));
    assert!(allows(&[("origin", "http://proxy"), ("x-forwarded-host", "proxy, inner")]));

    assert!(!allows(&[]));
    assert!(!allows(&[("sec-fetch-site", "same-site"), ("origin", "http://admin:8081")]));
    for origin in ["null", "http://admin", "http://admin:8082", "http://ops.example.com"] {
        assert!(!allows(&[("origin", origin)]), "{origin}");
    }
}
