//! The pages that pause and resume a handler or an endpoint.

use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Form, Router};
use maud::{Markup, html};
use serde::Deserialize;
use switchboard_operations::{Error, Pause, PauseChange, PauseStatus, Permission, Resume, Target};
use switchboard_web::field::Field;
use switchboard_web::parts::{Tone, badge, question, sentence};

use super::layout::Width;
use super::link::Link;
use super::notice::Done;
use super::parts::mistake_in;
use super::problem::{Answer, Problem, Segments};
use super::visit::{Visit, Visiting};
use crate::Admin;

pub(super) fn router() -> Router<Admin> {
    let mut router = Router::new();
    for verb in [Verb::Pause, Verb::Resume] {
        let handler =
            get(async move |Extension(visit): Visiting, Segments(name): Segments<String>| {
                verb.ask(&visit, &Target::handler(&name), "", None).await
            })
            .post(
                async move |Extension(visit): Visiting,
                            Segments(name): Segments<String>,
                            Form(typed)| {
                    verb.run(&visit, &Target::handler(&name), typed).await
                },
            );
        let endpoint = get(async move |Extension(visit): Visiting, Segments(id): Segments<i64>| {
            verb.ask(&visit, &Target::endpoint(id), "", None).await
        })
        .post(
            async move |Extension(visit): Visiting, Segments(id): Segments<i64>, Form(typed)| {
                verb.run(&visit, &Target::endpoint(id), typed).await
            },
        );
        router = router.route(&format!("/handlers/{{name}}/{verb}"), handler);
        router = router.route(&format!("/endpoints/{{id}}/{verb}"), endpoint);
    }
    router
}

/// A badge for a target that is being held back.
pub(super) fn pause_badge(status: &PauseStatus) -> Markup {
    match status {
        PauseStatus { paused: true, .. } => badge(Tone::Warn, "Paused"),
        PauseStatus { retry_after: Some(_), .. } => badge(Tone::Warn, "Asked to wait"),
        PauseStatus { catch_up_rate: Some(_), .. } => badge(Tone::Plain, "Catching up"),
        _ => html! {},
    }
}

/// A sentence that says how a target is being held back, if it is.
pub(super) fn pause_notice(status: &PauseStatus) -> Markup {
    html! { @if let Some(state) = status.describe() { p.notice.warn { "It is " (state) "." } } }
}

/// The buttons that suit how a target stands.
pub(super) fn pause_buttons(target: &Target, status: &PauseStatus) -> Markup {
    let button = |verb: Verb, words: &str| {
        let label = format!("{words}: {}", name_of(target));
        html! { a.button.small href=(verb.page(target)) aria-label=(label) { (words) "…" } }
    };
    html! {
        @if status.paused { (button(Verb::Resume, "Resume")) } @else { (button(Verb::Pause, "Pause")) }
        @if status.catch_up_rate.is_some() { (button(Verb::Resume, "Change the rate")) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Verb {
    Pause,
    Resume,
}

/// The one field of each form.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Typed {
    #[serde(rename = "for", alias = "rate")]
    value: String,
}

impl Verb {
    fn page(self, target: &Target) -> Link {
        match target {
            Target::Handler(name) => Link::handler(name).join(self),
            Target::Endpoint(id) => Link::endpoint(id).join(self),
        }
    }

    async fn ask(
        self,
        visit: &Visit,
        target: &Target,
        value: &str,
        error: Option<&Error>,
    ) -> Answer {
        let status = status_of(visit, target).await?;
        let (label, consequence, field) = match self {
            Self::Pause => (
                "Pause",
                "Its deliveries wait, and use up no tries. New ones join them, and attempts that have begun finish",
                Field {
                    name: "for",
                    label: "For how long (optional)",
                    help: Some("Such as `2h`. Leave it empty to pause until someone resumes it"),
                    ..Field::default()
                },
            ),
            Self::Resume => (
                "Resume",
                "The deliveries that have waited are sent, the oldest first",
                Field {
                    name: "rate",
                    label: "Rate (optional)",
                    help: Some(
                        "Such as `5/s`, for all workers together until the backlog is gone. Leave it empty for full speed",
                    ),
                    ..Field::default()
                },
            ),
        };
        let body = html! {
            (pause_notice(&status))
            p.muted { (sentence(consequence)) }
            (Field { value, error: error.map(mistake_in), ..field })
        };
        let buttons = html! {
            button.button.primary { (label) }
            a.button href=(home(target)) { "Go back" }
        };
        let title = format!("{label} {}?", name_of(target));
        Ok(visit.page(label, Width::Narrow, question(&title, &self.page(target), body, buttons)))
    }

    async fn run(
        self,
        visit: &Visit,
        target: &Target,
        Typed { value }: Typed,
    ) -> Result<Response, Problem> {
        let given = Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        let (change, done) = match self {
            Self::Pause => (PauseChange::Pause(Pause { length: given }), Done::Paused),
            Self::Resume => (PauseChange::Resume(Resume { rate: given }), Done::Resumed),
        };
        let (operations, scope) = (visit.operations(), visit.scope(permission(target))?);
        let changed = match target {
            Target::Handler(name) => {
                operations.pause_or_resume_handler(&scope, name, &change).await.map(drop)
            }
            Target::Endpoint(id) => operations
                .pause_or_resume_endpoint(&scope, id.parse().unwrap_or_default(), &change)
                .await
                .map(drop),
        };
        match changed {
            Ok(()) => Ok(visit.done(done.once(), &home(target))),
            Err(error) if error.field.is_some() => {
                self.ask(visit, target, &value, Some(&error)).await
            }
            Err(error) => Err(error.into()),
        }
    }
}

async fn status_of(visit: &Visit, target: &Target) -> Result<PauseStatus, Problem> {
    let (operations, scope) = (visit.operations(), visit.scope(permission(target))?);
    Ok(match target {
        Target::Handler(name) => visit.read(operations.handler(&scope, name)).await?.pause,
        Target::Endpoint(id) => {
            visit.read(operations.endpoint(&scope, id.parse().unwrap_or_default())).await?.pause
        }
    })
}

fn permission(target: &Target) -> Permission {
    if target.handler_name().is_some() { Permission::Operate } else { Permission::Change }
}

fn name_of(target: &Target) -> String {
    match target {
        Target::Handler(name) => format!("the handler {name}"),
        Target::Endpoint(id) => format!("endpoint {id}"),
    }
}

/// The page that shows a target.
pub(super) fn home(target: &Target) -> Link {
    target.endpoint_id().map_or(Link::to("sources"), Link::endpoint)
}
