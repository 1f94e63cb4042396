//! The pages of a session. Every view is a GET, and every change is a POST.

mod catalogue;
mod credentials;
mod delivery;
mod editing;
mod endpoint;
mod health;
mod lifecycle;
mod list;
mod parts;
mod recover;
mod secret;
mod verifying;

use axum::http::{Method, StatusCode};
use maud::html;
use serde::de::IgnoredAny;

use crate::api::Call;
use crate::layout::{Content, Frame};
use crate::trouble::{Result, Trouble};
use crate::visit::{Answer, Visit};

/// The pages that a read-only session can open. The API would refuse it anything else too.
const FOR_READING: [&str; 7] = ["", "endpoint", "delivery", "payload", "events", "event", "verify"];

pub(crate) async fn answer(visit: &Visit<'_>, name: &str, is_post: bool) -> Result<Answer> {
    if !visit.may_change() && (is_post || !FOR_READING.contains(&name)) {
        return Err(Trouble::new(
            StatusCode::FORBIDDEN,
            "You have read-only access, so you cannot do this",
        ));
    }
    if is_post {
        return change(visit, name).await;
    }
    let content = match name {
        "" => list::page(visit).await,
        "add" => editing::new_form(visit, None).await,
        "endpoint" => endpoint::page(visit).await,
        "edit" => editing::edit_form(visit, None).await,
        "headers" => credentials::headers_form(visit, None).await,
        "oauth2" => credentials::oauth2_form(visit, None).await,
        "certificate" => credentials::certificate_form(visit, None).await,
        "secret" => secret::page(visit).await,
        "rotate" => secret::ask_to_rotate(visit).await,
        "remove" => lifecycle::ask_to_remove(visit).await,
        "test" => delivery::test_form(visit).await,
        "delivery" => delivery::page(visit).await,
        "payload" => return delivery::download(visit).await,
        "recover" => recover::page(visit).await,
        "events" => catalogue::list(visit).await,
        "event" => catalogue::one(visit).await,
        "verify" => Ok(verifying::page(visit)),
        _ => Err(Trouble::no_such_page()),
    };
    content.map(Answer::Page)
}

async fn change(visit: &Visit<'_>, name: &str) -> Result<Answer> {
    match name {
        "add" => editing::add(visit).await,
        "edit" => editing::save(visit).await,
        "headers" => credentials::save_headers(visit).await,
        "oauth2" => credentials::save_oauth2(visit).await,
        "certificate" => credentials::save_certificate(visit).await,
        "rotate" => secret::rotate(visit).await,
        "remove" => lifecycle::remove(visit).await,
        "pause" => lifecycle::pause(visit).await,
        "resume" => lifecycle::resume(visit).await,
        "enable" => lifecycle::enable(visit).await,
        "test" => delivery::test(visit).await,
        "send" => delivery::send(visit).await,
        "recover" => recover::run(visit).await,
        _ => Err(Trouble::no_such_page()),
    }
}

/// Where to go on from, after the page `name` has failed.
pub(crate) fn way_back(visit: &Visit<'_>, name: &str, trouble: &Trouble) -> String {
    let may_be_gone = trouble.status == StatusCode::NOT_FOUND && name != "delivery";
    match visit.id().is_empty() || name == "endpoint" || may_be_gone {
        true => "./".into(),
        false => visit.link("endpoint"),
    }
}

pub(crate) async fn sign_out(visit: &Visit<'_>) -> Result<()> {
    visit.call::<IgnoredAny>(Call::new(Method::DELETE, &["session"])).await.map(drop)
}

/// A page for someone who has no session.
pub(crate) fn outside(frame: &Frame<'_>, title: &str) -> Content {
    Content::new(
        title,
        html! { .card.form { .body.stack { h1 { (title) } (frame.start_again()) } } },
    )
}
