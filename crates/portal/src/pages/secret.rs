//! An endpoint's signing secret, and replacing it.

use maud::html;
use serde_json::json;
use switchboard_portal_api::{PortalEndpoint, PortalSecret};
use switchboard_web::parts::copy_button;

use super::parts::{Form, breadcrumb, checkbox, notice};
use crate::layout::Content;
use crate::trouble::Result;
use crate::visit::{Answer, Visit, go_to};

pub(super) async fn page(visit: &Visit<'_>) -> Result<Content> {
    let endpoint = visit.endpoint().await?.endpoint;
    let PortalSecret { secret } = visit.get(&["endpoints", visit.id(), "secret"], &[]).await?;
    let markup = html! {
        (notice(visit))
        (breadcrumb(visit, &endpoint))
        .card.form {
            .body.stack {
                h1 { "Signing secret" }
                p.muted {
                    "Your server needs it to " a href="./verify" { "verify that a request is ours" } ". Keep it as you would a password."
                }
                .row { code #secret .block.grow { (secret) } (copy_button(&secret, "Copy")) }
            }
            .foot.row {
                a.button.primary href=(visit.link("endpoint")) { "Go to the endpoint" }
                a.button href=(visit.link("test")) { "Send a test" }
                a.button.risky href=(visit.link("rotate")) { "Rotate the secret" }
            }
        }
    };
    Ok(Content::narrow("Signing secret", markup))
}

pub(super) async fn ask_to_rotate(visit: &Visit<'_>) -> Result<Content> {
    let endpoint = visit.endpoint().await?.endpoint;
    let fields = html! {
        p { "The endpoint gets a new secret. For 24 hours we sign with both, so that you have time to update your server." }
        (checkbox("leaked", "true", false, html! {
            "The secret has leaked: stop using it at once. "
            span.muted { "Your server will refuse our requests until it has the new secret." }
        }))
    };
    let buttons = html! { button.button.primary.risky { "Rotate the secret" } };
    let (title, endpoint) = ("Rotate the secret?", Some(&endpoint));
    Ok(Form { title, page: "rotate", endpoint, trouble: None, fields, buttons }.content(visit))
}

pub(super) async fn rotate(visit: &Visit<'_>) -> Result<Answer> {
    let (version, leaked) = (visit.hidden::<i64>("version")?, visit.form.has("leaked"));
    visit.act::<PortalEndpoint>("rotate", json!({ "version": version, "leaked": leaked })).await?;
    go_to("secret", &[("id", visit.id())], if leaked { "replaced" } else { "rotated" })
}
