//! From a link to a session, and how the browser carries that session.
//!
//! Each session has a directory of its own, `/s/NAME/`, and its cookie is for that directory only. So two
//! tabs can be signed in for two tenants, and neither can act for the other.
//!
//! | where the portal is shown | the session's secret is in |
//! |---|---|
//! | a page of its own | a `SameSite=Lax` cookie |
//! | a frame that may have partitioned cookies | a partitioned cookie |
//! | a frame that may have no cookie | `NAME`. Such an address is refused outside a frame. |

use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use switchboard_portal_api::{LINK_PREFIX, PortalSignIn, SESSION_PREFIX};
use switchboard_web::origin::header;

use crate::api::{Call, is_plain};
use crate::fields::Fields;
use crate::layout::{Content, Frame};
use crate::state::Portal;
use crate::trouble::{Result, Trouble};

const SESSION_COOKIE: &str = "webhooks_session";
/// Is set by the link's page, to find out whether a frame may have cookies.
const PROBE_COOKIE: &str = "webhooks_probe";
/// No cookie has a `Path`, so the browser takes the directory of the address that set it, whatever prefix a proxy adds.
const IN_A_FRAME: &str = "HttpOnly; Secure; SameSite=None; Partitioned";

/// The page that a link opens. Its script sends the form at once.
pub(crate) fn page(frame: &Frame<'_>, query: &Fields) -> Response {
    let Some(code) = query.optional("link").filter(|code| is_plain(code)) else {
        return link_has_ended(frame);
    };
    let directory = &uuid::Uuid::new_v4().simple().to_string()[..12];
    let markup = html! {
        form.card.form method="post" action={ "./s/" (directory) "/start" } data-sign-in {
            input type="hidden" name="link" value=(code);
            input type="hidden" name="framed" value="";
            .body.stack { h1 { "Your webhooks" } div { button.button.primary { "Continue" } } }
        }
    };
    let probe = format!("{PROBE_COOKIE}=1; Max-Age=3600; {IN_A_FRAME}");
    ([(SET_COOKIE, probe)], frame.around(Content::new("Your webhooks", markup))).into_response()
}

/// Uses the link up, and leads to the session's first page.
pub(crate) async fn start(
    portal: &Portal,
    frame: &Frame<'_>,
    headers: &HeaderMap,
    form: &Fields,
) -> Result<Response> {
    let code = form.get("link");
    let started = match code.starts_with(LINK_PREFIX) && is_plain(code) {
        true => {
            let _turn = portal.lanes.strangers.enter().await.ok_or_else(Trouble::unavailable)?;
            portal.api.call(code, Call::new(Method::POST, &["session"])).await
        }
        false => Err(Trouble::signed_out()),
    };
    let PortalSignIn { token, .. } = match started {
        Err(trouble) if trouble.status == StatusCode::UNAUTHORIZED => {
            return Ok(link_has_ended(frame));
        }
        started => started?,
    };
    let is_framed = form.has("framed") || header(headers, "sec-fetch-dest") == Some("iframe");
    let is_https = header(headers, "origin").is_some_and(|origin| origin.starts_with("https:"));
    let attributes = match is_framed {
        true if cookie(headers, PROBE_COOKIE).is_some() => IN_A_FRAME,
        true => return Ok(Redirect::to(&format!("../{token}/")).into_response()),
        false if is_https => "HttpOnly; Secure; SameSite=Lax",
        false => "HttpOnly; SameSite=Lax",
    };
    let cookie = format!("{SESSION_COOKIE}={token}; Max-Age=3600; {attributes}");
    Ok(([(SET_COOKIE, cookie)], Redirect::to("./")).into_response())
}

/// The secret of the session whose pages are in `directory`.
pub(crate) fn session_secret<'a>(directory: &'a str, headers: &'a HeaderMap) -> Result<&'a str> {
    let secret = match directory.starts_with(SESSION_PREFIX) {
        // Someone has copied the address out of its frame.
        true if header(headers, "sec-fetch-dest") == Some("document") => None,
        true => Some(directory),
        false => cookie(headers, SESSION_COOKIE),
    };
    secret
        .filter(|secret| secret.starts_with(SESSION_PREFIX) && is_plain(secret))
        .ok_or_else(Trouble::signed_out)
}

/// The browser sends the cookie with the longest path first.
fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let pairs = headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b';'));
    pairs
        .filter_map(|pair| str::from_utf8(pair).ok())
        .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

fn link_has_ended(frame: &Frame<'_>) -> Response {
    let title = "This link no longer works";
    let markup = html! {
        .card.form { .body.stack {
            h1 { (title) }
            p { "A link works only once, and only for a short time." }
            (frame.start_again())
        } }
    };
    frame.around(Content { status: StatusCode::UNAUTHORIZED, ..Content::new(title, markup) })
}
