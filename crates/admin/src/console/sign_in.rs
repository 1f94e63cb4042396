//! Signing in and out, and the cookie.

use axum::Form;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;
use switchboard_operations::{Caller, Result, SESSION_LIFETIME, Session};
use switchboard_web::origin::header;
use switchboard_web::parts::{question, sentence};

use super::layout::{Frame, Width};
use super::link::{Address, Link};
use super::parts::hidden_fields;
use super::problem::Problem;
use crate::{Admin, PublicUrl};

/// A browser shares a host's cookies among its ports, so the port follows this in the cookie's name.
/// Two consoles on one machine then do not sign each other out.
const COOKIE_PREFIX: &str = "switchboard_session";
/// How many such cookies are looked up for one request.
const MAX_COOKIES: usize = 8;
/// The largest form that is kept while its sender signs in again.
const MAX_UNSENT_BYTES: usize = 256 << 10;

const WRONG_TOKEN: &str = "That is not a token of this installation. It may have been removed";
const STALE_LINK: &str =
    "That link has been used or has expired. `switchboard admin --link` prints another";
const TENANT_TOKEN: &str =
    "That token is for one tenant's part of the API, and cannot open the console";
const LISTENING_TOKEN: &str =
    "That token is only for switchboard listen, and cannot open the console";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Submitted {
    token: String,
    link: Option<String>,
    next: String,
    /// The fields of a form that was sent to `next` after its session had ended, URL-encoded.
    unsent: String,
}

/// Who has made a request, if it has a session.
pub(super) async fn caller(admin: &Admin, headers: &HeaderMap) -> Result<Option<Caller>, Problem> {
    for (_, secret) in our_cookies(headers) {
        if let Some(caller) = admin.operations().signed_in(secret).await? {
            return Ok(Some(caller));
        }
    }
    Ok(None)
}

/// Asks for a token, and then goes on to the page that was wanted.
pub(super) async fn in_place_of(address: &Address, request: Request) -> Response {
    let wanted = address.link.without(&["done", "wait"]);
    let mut frame = Frame::new(address, None, "Sign in", Width::Narrow);
    // A link that is followed from another site comes without the cookie. The same request from
    // this page has it, and comes here only once.
    if request.method() == Method::GET
        && header(request.headers(), "sec-fetch-site") == Some("cross-site")
    {
        frame.head = html! { meta http-equiv="refresh" content={ "0; url=" (wanted) }; };
    }
    let was_a_form = request.method() == Method::POST;
    let mut unsent = String::new();
    // Only typed input is kept. A confirmation is asked for again, with a new count.
    if was_a_form && wanted.is_endpoint_form() {
        let body = to_bytes(request.into_body(), MAX_UNSENT_BYTES).await.unwrap_or_default();
        unsent = String::from_utf8_lossy(&body).into();
    }
    let notice = html! {
        @if was_a_form {
            p.notice.warn role="alert" {
                "Your session has ended, so nothing was changed. Sign in to go on."
                @if !unsent.is_empty() { " What you typed has been kept." }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, frame.around(token_form(&wanted, &unsent, notice))).into_response()
}

/// A sign-in link only shows a button, because chat and mail programs fetch links to preview them.
pub(super) async fn page(State(admin): State<Admin>, uri: Uri) -> Response {
    let address = Address::of(&uri, &admin);
    let content = match address.link.get("link") {
        Some(code) => question(
            "Sign in",
            &Link::to("sign-in"),
            html! { p { "This link signs you in once." } input type="hidden" name="link" value=(code); },
            html! { button.button.primary autofocus { "Sign in" } },
        ),
        None => {
            let has_left = address.link.get("signed-out").is_some();
            let notice =
                html! { @if has_left { p.notice.good role="status" { "You have signed out." } } };
            token_form(&Link::default(), "", notice)
        }
    };
    Frame::new(&address, None, "Sign in", Width::Narrow).around(content).into_response()
}

pub(super) async fn submit(
    State(admin): State<Admin>,
    uri: Uri,
    headers: HeaderMap,
    Form(submitted): Form<Submitted>,
) -> Response {
    let (address, next) = (Address::of(&uri, &admin), Link::to(&submitted.next));
    match begin_session(&admin, &submitted).await {
        Ok(Ok(session)) => {
            let port = header(&headers, "host")
                .and_then(|host| host.rsplit(':').next()?.parse::<u16>().ok());
            let name = port.map_or(COOKIE_PREFIX.into(), |port| format!("{COOKIE_PREFIX}_{port}"));
            let cookie = format!("{name}={}", session.secret);
            let cookie = set_cookie(&admin, &headers, &cookie, SESSION_LIFETIME.as_secs());
            let onward = match submitted.unsent.as_str() {
                "" => address.redirect(&next),
                unsent => offer_to_send_again(&address, &session.caller, &next, unsent),
            };
            ([(SET_COOKIE, cookie)], onward).into_response()
        }
        Ok(Err(why)) => {
            let notice = html! { p.notice.bad role="alert" { (sentence(why)) } };
            let frame = Frame::new(&address, None, "Sign in", Width::Narrow);
            (StatusCode::UNAUTHORIZED, frame.around(token_form(&next, &submitted.unsent, notice)))
                .into_response()
        }
        Err(error) => Problem::from(error).page(&address, None).into_response(),
    }
}

fn offer_to_send_again(address: &Address, caller: &Caller, form: &Link, unsent: &str) -> Response {
    let body = html! {
        p { "You are signed in again. The endpoint's form has not been saved yet." }
        (hidden_fields(&Link::to(&format!("?{unsent}"))))
    };
    let buttons = html! {
        button.button.primary autofocus { "Save it now" }
        a.button href=(form) { "Discard it" }
    };
    let content = question("Save what you typed?", form, body, buttons);
    Frame::new(address, Some(caller), "Signed in", Width::Narrow).around(content).into_response()
}

/// Where "Try again" leads after signing out has failed.
pub(super) async fn ask_to_sign_out(State(admin): State<Admin>, uri: Uri) -> Response {
    let address = Address::of(&uri, &admin);
    let buttons = html! { button.button.primary { "Sign out" } a.button href="./" { "Go back" } };
    let content = question("Sign out?", &Link::to("sign-out"), html! {}, buttons);
    Frame::new(&address, None, "Sign out", Width::Narrow).around(content).into_response()
}

pub(super) async fn sign_out(State(admin): State<Admin>, uri: Uri, headers: HeaderMap) -> Response {
    let address = Address::of(&uri, &admin);
    let mut expired = Vec::new();
    let end_each = async {
        for (name, secret) in our_cookies(&headers) {
            if admin.operations().signed_in(secret).await?.is_some() {
                admin.operations().sign_out(secret).await?;
                expired.push((SET_COOKIE, set_cookie(&admin, &headers, &format!("{name}="), 0)));
            }
        }
        Result::<()>::Ok(())
    };
    match end_each.await {
        Ok(()) => {
            let redirect = address.redirect(&Link::to("sign-in").with("signed-out", 1));
            (AppendHeaders(expired), redirect).into_response()
        }
        Err(error) => Problem::from(error).page(&address, None).into_response(),
    }
}

/// The session, or else what to tell the person.
async fn begin_session(
    admin: &Admin,
    submitted: &Submitted,
) -> Result<Result<Session, &'static str>> {
    let operations = admin.operations();
    let session = match &submitted.link {
        Some(code) => operations.sign_in_by_link(code).await?.ok_or(STALE_LINK),
        None => operations.sign_in(submitted.token.trim()).await?.ok_or(WRONG_TOKEN),
    };
    if let Ok(session) = &session
        && (session.caller.tenant().is_some() || session.caller.only_listens())
    {
        operations.sign_out(&session.secret).await?;
        return Ok(Err(if session.caller.only_listens() { LISTENING_TOKEN } else { TENANT_TOKEN }));
    }
    Ok(session)
}

/// Each cookie's name and value, the newest first.
fn our_cookies(headers: &HeaderMap) -> Vec<(&str, &str)> {
    let lines =
        headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let cookies = lines.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
    cookies.filter(|(name, _)| name.starts_with(COOKIE_PREFIX)).rev().take(MAX_COOKIES).collect()
}

/// It has no `Path`, so the browser gives it the directory of `sign-in`: the console's root, under
/// whatever prefix.
fn set_cookie(admin: &Admin, headers: &HeaderMap, cookie: &str, seconds: u64) -> String {
    let is_https = match header(headers, "origin") {
        Some(origin) => origin.starts_with("https:"),
        None => {
            header(headers, "x-forwarded-proto") == Some("https")
                || admin.public_url().is_some_and(PublicUrl::is_https)
        }
    };
    let secure = if is_https { "; Secure" } else { "" };
    format!("{cookie}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}")
}

fn token_form(next: &Link, unsent: &str, notice: Markup) -> Markup {
    let body = html! {
        (notice)
        .field {
            label for="token" { "Token" }
            input #token .mono type="password" name="token" required autofocus
                autocomplete="current-password" aria-describedby="token-help";
            p #token-help .muted {
                (sentence("Make one with `switchboard token add NAME --role admin`, or open the link \
                    that `switchboard admin --link` prints"))
            }
        }
        input type="hidden" name="next" value=(next);
        @if !unsent.is_empty() { input type="hidden" name="unsent" value=(unsent); }
    };
    question("Sign in", &Link::to("sign-in"), body, html! { button.button.primary { "Sign in" } })
}
