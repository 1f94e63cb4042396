//! Adding a stored source. The first page asks for the provider, and the second has that provider's steps.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Extension, Form};
use maud::html;
use serde::Deserialize;
use serde_json::{Map, json};
use switchboard_api::verify::{PRESETS, Scheme};
use switchboard_operations::{Error, ErrorKind, Permission};
use switchboard_web::field::Field;
use switchboard_web::parts::{question, sentence};

use super::saved;
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::parts::mistake_in;
use crate::console::problem::Answer;
use crate::console::setup::provider_steps;
use crate::console::visit::{Visit, Visiting};

const TITLE: &str = "Add a source";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Typed {
    name: String,
    tenant: String,
    url: String,
    secret: String,
    events: String,
}

pub(super) async fn ask(Extension(visit): Visiting) -> Answer {
    // The pages about sources are for those who oversee everything. An application has the API.
    visit.scope(Permission::Operate)?;
    if visit.here().get("preset").is_some() {
        return form(&visit, &Typed::default(), None);
    }
    let setups =
        PRESETS.iter().filter_map(|(name, _)| Some((*name, Scheme::preset(name).ok()?.setup())));
    let content = html! {
        form.card.form action="add-source" {
            .body.stack {
                h1 { (TITLE) }
                p.muted { "The source is stored in the ledger, and every node starts to accept its deliveries." }
                .field {
                    label for="field-preset" { "Provider" }
                    select #field-preset name="preset" required {
                        option value="" { "Choose one" }
                        @for (name, setup) in setups { option value=(name) { (setup.provider.unwrap_or(name)) " (" (name) ")" } }
                    }
                }
            }
            .foot.row { button.button.primary { "Next" } a.button href="./sources" { "Go back" } }
        }
    };
    Ok(visit.page(TITLE, Width::Narrow, content))
}

pub(super) async fn add(Extension(visit): Visiting, Form(typed): Form<Typed>) -> Answer {
    visit.scope(Permission::Operate)?;
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let events = Vec::from_iter(typed.events.split([',', '\n']).filter_map(given));
    let keys = Map::from_iter([
        ("preset".into(), json!(visit.here().get("preset"))),
        ("url".into(), json!(given(&typed.url))),
        ("secret".into(), json!(given(&typed.secret))),
        ("events".into(), json!((!events.is_empty()).then_some(events))),
    ]);
    let add = async {
        let scope =
            visit.caller.scope(Permission::ManageSources, given(&typed.tenant).as_deref())?;
        visit.operations().add_source(&scope, typed.name.trim(), &keys.into()).await
    };
    match add.await {
        Ok(source) => {
            Ok(saved::page(&visit, &format!("Added the source {}", source.name), &source))
        }
        Err(error) if error.kind == ErrorKind::Unavailable => Err(error.into()),
        Err(error) => {
            Ok((StatusCode::BAD_REQUEST, form(&visit, &typed, Some(&error))?).into_response())
        }
    }
}

fn form(visit: &Visit, typed: &Typed, error: Option<&Error>) -> Answer {
    let preset = visit.here().get("preset").unwrap_or_default();
    let scheme = Scheme::preset(preset).map_err(|error| Error::invalid("preset", error.problem))?;
    let setup = scheme.setup();
    let field = |name, label, value| Field {
        name,
        label,
        value,
        error: error.map(mistake_in),
        ..Field::default()
    };
    let has_no_field = |error: &&Error| {
        !matches!(error.field.as_deref(), Some("name" | "tenant" | "url" | "secret" | "events"))
    };
    let body = html! {
        @if let Some(error) = error.filter(has_no_field) { p.notice.bad role="alert" { (sentence(&error.message)) } }
        ol.steps { @for step in provider_steps(&scheme) { li { (sentence(&step)) } } }
        (Field {
            example: Some("billing"),
            help: Some("Up to 64 of a-z, 0-9, _ and -. The source's URL ends in `/webhooks/` and this name"),
            is_required: true,
            ..field("name", "Name", &typed.name)
        })
        (Field { help: Some("Handlers are told it with each message"), ..field("tenant", "Tenant (optional)", &typed.tenant) })
        (Field {
            example: Some("https://hooks.example.com"),
            help: Some("The source's path is added unless the address has a path"),
            is_required: setup.needs_url,
            ..field("url", if setup.needs_url { "The receiver's public address" } else { "The receiver's public address (optional)" }, &typed.url)
        })
        (saved::secret_field(&scheme, error))
        (Field {
            example: Some("invoice.*, customer.deleted"),
            help: Some("Other types are acknowledged and dropped. Leave it empty to store all"),
            ..field("events", "Types to store (optional)", &typed.events)
        })
    };
    let buttons = html! {
        button.button.primary { "Add the source" }
        a.button href=(Link::to("add-source")) { "Go back" }
    };
    let title = format!("Add a source for {}", setup.provider.unwrap_or(preset));
    Ok(visit.page(TITLE, Width::Narrow, question(&title, visit.here(), body, buttons)))
}
