//! Rotating and removing a stored source, each with a page that says what will happen.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;
use switchboard_operations::{Error, ErrorKind, Permission, RotateSource, SourceSummary};
use switchboard_web::parts::{question, tags};
use switchboard_web::words::number;

use super::saved;
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::problem::{Answer, Segments};
use crate::console::visit::{Visit, Visiting};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Typed {
    secret: String,
    leaked: bool,
    secrets: usize,
}

/// What a stored source's page says of its settings.
pub(super) fn card(visit: &Visit, source: &SourceSummary) -> Markup {
    let (link, secrets) = (Link::source(&source.name), source.secrets.unwrap_or_default());
    html! {
        section.card aria-labelledby="stored" {
            .head {
                h2 #stored { "Stored source" }
                @if visit.caller.may(Permission::ManageSources) {
                    .row {
                        @if secrets > 1 { a.button.small href=(link.join("finish")) { "Finish the rotation…" } }
                        a.button.small href=(link.join("rotate")) { "Rotate…" }
                        a.button.small.risky href=(link.join("remove")) { "Remove…" }
                    }
                }
            }
            dl.body.facts {
                dt { "Preset" } dd { (source.preset.as_deref().unwrap_or("A scheme of your own")) }
                dt { "Tenant" } dd { @if let Some(tenant) = &source.tenant { (tenant) } @else { span.muted { "None" } } }
                dt { "Types" } dd { @if let Some(events) = &source.events { (tags(events)) } @else { "All" } }
                dt { "Secrets" } dd { (number(secrets)) }
            }
        }
    }
}

pub(super) async fn ask_to_rotate(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
) -> Answer {
    rotation_form(&visit, &name, None).await
}

async fn rotation_form(visit: &Visit, name: &str, error: Option<&Error>) -> Answer {
    let scope = visit.scope(Permission::ManageSources)?;
    let scheme = visit.read(visit.operations().scheme_of_stored_source(&scope, name)).await?;
    let body = html! {
        p.muted { "The old secret works beside the new one until you finish the rotation." }
        (saved::secret_field(&scheme, error))
        label.choice {
            input type="checkbox" name="leaked" value="true";
            span { "The old secret is wrong or has leaked: stop accepting it at once" }
        }
    };
    let buttons = html! { button.button.primary { "Rotate" } a.button href=(Link::source(name)) { "Go back" } };
    Ok(visit.page(
        "Rotate",
        Width::Narrow,
        question(&format!("Give {name} a new secret?"), visit.here(), body, buttons),
    ))
}

pub(super) async fn rotate(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
    Form(typed): Form<Typed>,
) -> Answer {
    let scope = visit.scope(Permission::ManageSources)?;
    let secret = Some(typed.secret).filter(|secret| !secret.trim().is_empty());
    let how = RotateSource { secret, leaked: typed.leaked, ..RotateSource::default() };
    match visit.operations().rotate_source(&scope, &name, &how).await {
        Ok(source) => Ok(saved::page(&visit, &format!("{name} has a new secret"), &source)),
        Err(error) if error.kind == ErrorKind::Invalid => {
            Ok((StatusCode::BAD_REQUEST, rotation_form(&visit, &name, Some(&error)).await?)
                .into_response())
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn ask_to_finish(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
) -> Answer {
    let consequence = "Only the newest secret works afterwards. If the provider still signs with an older one, \
        its deliveries are refused.";
    ask(&visit, &name, &format!("Finish rotating the secret of {name}?"), consequence, "Finish")
        .await
}

pub(super) async fn finish(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
    Form(typed): Form<Typed>,
) -> Answer {
    let (scope, how) = (
        visit.scope(Permission::ManageSources)?,
        RotateSource {
            finish: true,
            confirmed_secrets: Some(typed.secrets),
            ..RotateSource::default()
        },
    );
    let source = visit.operations().rotate_source(&scope, &name, &how).await?;
    Ok(saved::page(&visit, &format!("{name} has only its newest secret"), &source))
}

pub(super) async fn ask_to_remove(
    Extension(visit): Visiting,
    Segments(name): Segments<String>,
) -> Answer {
    let consequence = "Its secrets are deleted, and its provider gets 404 from now on. Its messages stay. This cannot be undone.";
    ask(&visit, &name, &format!("Remove the source {name}?"), consequence, "Remove").await
}

pub(super) async fn remove(Extension(visit): Visiting, Segments(name): Segments<String>) -> Answer {
    let rollout =
        visit.operations().remove_source(&visit.scope(Permission::ManageSources)?, &name).await?;
    let next = (Link::to("sources"), "See the sources");
    Ok(saved::done(&visit, &format!("Removed the source {name}"), &rollout, html! {}, next))
}

async fn ask(visit: &Visit, name: &str, title: &str, consequence: &str, verb: &str) -> Answer {
    let source = visit
        .read(visit.operations().source(&visit.scope(Permission::ManageSources)?, name))
        .await?;
    if !source.stored {
        return Err(Error::not_found(format!("stored source `{name}`")).into());
    }
    let body = html! {
        p.notice.bad { (consequence) }
        dl.facts.block {
            @if let Some(tenant) = &source.tenant { dt { "Tenant" } dd { (tenant) } }
            dt { "Secrets now" } dd { (number(source.secrets.unwrap_or_default())) }
        }
        input type="hidden" name="secrets" value=[source.secrets];
    };
    let buttons = html! { button.button.primary.risky { (verb) } a.button href=(Link::source(name)) { "Go back" } };
    Ok(visit.page(verb, Width::Narrow, question(title, visit.here(), body, buttons)))
}
