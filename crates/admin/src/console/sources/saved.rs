//! What the pages share that change a stored source.
//!
//! A generated secret is shown only once, so the answer to the form is a page and not a redirect.

use axum::response::Response;
use maud::{Markup, html};
use switchboard_api::verify::Scheme;
use switchboard_operations::{Error, Rollout, SavedSource};
use switchboard_web::field::Field;
use switchboard_web::parts::{copy_button, sentence};
use switchboard_web::words::counted;

use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::parts::mistake_in;
use crate::console::visit::Visit;

/// A field for a secret. What was typed is never put back into a page.
pub(super) fn secret_field<'a>(scheme: &Scheme, error: Option<&'a Error>) -> Field<'a> {
    let (label, help) = match scheme.setup().secret_kind {
        "yours" => ("Secret (optional)", Some("Leave it empty, and one is generated")),
        "account" => ("Your topic, webhook or account, one a line", None),
        "public key" => ("The provider's public key", None),
        _ => ("The provider's secret", None),
    };
    Field {
        name: "secret",
        label,
        help,
        is_required: help.is_none(),
        has_lines: true,
        error: error.map(mistake_in),
        ..Field::default()
    }
}

pub(super) fn page(visit: &Visit, title: &str, source: &SavedSource) -> Response {
    let to_copy = |label: &str, text: &str| {
        html! { .stack.tight { h2 { (label) } .row { pre.block.grow { (text) } (copy_button(text, "Copy")) } } }
    };
    let body = html! {
        (to_copy("URL", &source.url))
        @if source.url.contains("YOUR-HOST") {
            p.muted { (sentence("Put the receiver's public address in place of `YOUR-HOST`")) }
        }
        @if let Some(secret) = &source.secret { (to_copy("Secret", secret)) }
        @if let Some(token) = &source.verify_token { (to_copy("Verify token", token)) }
        @if source.secret.is_some() || source.verify_token.is_some() {
            p.notice.warn { "Give these to the provider now. They are not shown again." }
        }
        @if source.secrets > 1 { p { (counted(source.secrets, "secret")) " work until you finish the rotation." } }
    };
    done(visit, title, &source.rollout, body, (Link::source(&source.name), "Open the source"))
}

/// A page that says what has been done, and which nodes have the change.
pub(super) fn done(
    visit: &Visit,
    title: &str,
    rollout: &Rollout,
    body: Markup,
    (next, words): (Link, &str),
) -> Response {
    let content = html! {
        .card.form {
            .body.stack {
                h1 { (title) }
                @match rollout.warning() {
                    Some(warning) => p.notice.warn role="status" { (sentence(&warning)) },
                    None => p.notice.good role="status" { "Every node has the change." },
                }
                (body)
            }
            .foot.row { a.button.primary href=(next) { (words) } }
        }
    };
    visit.page(title, Width::Narrow, content)
}
