//! Keeps other sites from sending our forms.

use axum::http::HeaderMap;

/// A header's text, or the first item of a list that proxies have added to.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim)
}

/// Whether one of our own pages sent a request.
///
/// Over HTTPS and on loopback the browser itself says so, whatever a proxy does to the host.
/// Elsewhere the origin is compared with the host. No page can set any of these headers.
pub fn is_from_our_page(headers: &HeaderMap, own_origin: Option<&str>) -> bool {
    if let Some(site) = header(headers, "sec-fetch-site") {
        return site == "same-origin";
    }
    let Some(origin) = header(headers, "origin") else { return false };
    let Some((_, authority)) = origin.split_once("://") else { return false };
    let mut hosts =
        ["host", "x-forwarded-host"].into_iter().filter_map(|name| header(headers, name));
    own_origin == Some(origin) || hosts.any(|host| host.eq_ignore_ascii_case(authority))
}

#[test]
fn only_our_own_origin_may_change_anything() {
    use axum::http::HeaderValue;

    let allows = |pairs: &[(&'static str, &'static str)]| {
        let mut headers = HeaderMap::new();
        for (name, value) in [("host", "admin:8081")].iter().chain(pairs) {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        is_from_our_page(&headers, Some("https://ops.example.com"))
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
