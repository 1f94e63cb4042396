//! Pausing, resuming, enabling and removing an endpoint.

use axum::http::Method;
use jiff::Timestamp;
use maud::html;
use serde_json::json;
use switchboard_portal_api::PortalEndpoint;
use switchboard_web::parts::wrapping;
use switchboard_web::words::number;

use super::parts::Form;
use crate::api::Call;
use crate::layout::Content;
use crate::trouble::Result;
use crate::visit::{Answer, Visit, go_to};

pub(super) async fn pause(visit: &Visit<'_>) -> Result<Answer> {
    visit.act::<PortalEndpoint>("pause", json!({})).await?;
    go_to("endpoint", &[("id", visit.id())], "paused")
}

pub(super) async fn resume(visit: &Visit<'_>) -> Result<Answer> {
    let paused_at: Timestamp = visit.hidden("paused_at")?;
    visit.act::<PortalEndpoint>("resume", json!({ "paused_at": paused_at })).await?;
    go_to("endpoint", &[("id", visit.id())], "resumed")
}

/// It leads on to what the endpoint missed while it was disabled.
pub(super) async fn enable(visit: &Visit<'_>) -> Result<Answer> {
    visit.act::<PortalEndpoint>("enable", json!({})).await?;
    go_to("recover", &[("id", visit.id())], "enabled")
}

pub(super) async fn ask_to_remove(visit: &Visit<'_>) -> Result<Content> {
    let endpoint = visit.endpoint().await?.endpoint;
    let fields = html! {
        p.block.mono { (wrapping(&endpoint.url)) }
        p { "Nothing more is sent to it. Its secret and its list of deliveries go too, and you cannot undo this." }
        @if endpoint.waiting > 0 { p.notice.warn { "Deliveries that wait, and will never be sent: " (number(endpoint.waiting)) "." } }
    };
    let buttons = html! { button.button.primary.risky { "Remove the endpoint" } };
    let (title, endpoint) = ("Remove this endpoint?", Some(&endpoint));
    Ok(Form { title, page: "remove", endpoint, trouble: None, fields, buttons }.content(visit))
}

pub(super) async fn remove(visit: &Visit<'_>) -> Result<Answer> {
    let (path, version) = (["endpoints", visit.id()], visit.hidden::<i64>("version")?.to_string());
    visit
        .call::<PortalEndpoint>(Call {
            query: &[("version", &version)],
            ..Call::new(Method::DELETE, &path)
        })
        .await?;
    go_to("", &[], "removed")
}
