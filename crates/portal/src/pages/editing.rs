//! Adding an endpoint, and changing its URL, description and event types.

use axum::http::Method;
use maud::{Markup, html};
use serde_json::{Value, json};
use switchboard_portal_api::{PortalEndpoint, PortalEventType};
use switchboard_web::field::Field;
use switchboard_web::parts::{Tone, badge};
use switchboard_web::words::shortened;

use super::catalogue::all_types;
use super::parts::{Form, checkbox};
use crate::api::Page;
use crate::layout::Content;
use crate::trouble::{Result, Trouble};
use crate::visit::{Answer, Visit, go_to};

const EVERY_TYPE: &str = "*";
/// The fields that the API names if a new URL would take stored credentials to another host.
const CREDENTIALS: [&str; 3] = ["headers", "oauth2", "mtls"];
const WOULD_MOVE: &str = "The stored headers and credentials are only ever sent to the present host. To use another host, \
    tick the box that removes them. You can enter them again afterwards";

/// What the form holds.
struct Values<'a> {
    url: &'a str,
    description: &'a str,
    wants_all: bool,
    types: Vec<&'a str>,
}

impl<'a> Values<'a> {
    fn typed(visit: &'a Visit<'_>) -> Self {
        let form = visit.form;
        let others = form
            .get("other_types")
            .split([',', '\n'])
            .map(str::trim)
            .filter(|name| !name.is_empty());
        let mut types = Vec::from_iter(form.all("type").chain(others));
        types.sort_unstable();
        types.dedup();
        Self {
            url: form.get("url"),
            description: form.get("description"),
            wants_all: form.get("which") != "some",
            types,
        }
    }

    fn of(endpoint: &'a PortalEndpoint) -> Self {
        let wants_all = endpoint.events == [EVERY_TYPE];
        Self {
            url: &endpoint.url,
            description: endpoint.description.as_deref().unwrap_or_default(),
            wants_all,
            types: endpoint.events.iter().filter(|_| !wants_all).map(String::as_str).collect(),
        }
    }

    fn to_json(&self) -> Result<Value> {
        let events = match &self.types[..] {
            _ if self.wants_all => &[EVERY_TYPE],
            [] => return Err(Trouble::in_field("which", "Choose at least one event type")),
            types => types,
        };
        Ok(json!({ "url": self.url, "description": self.description, "events": events }))
    }
}

pub(super) async fn new_form(visit: &Visit<'_>, trouble: Option<&Trouble>) -> Result<Content> {
    let fields = fields(&Values::typed(visit), &all_types(visit).await?, trouble);
    let buttons = html! { button.button.primary { "Add the endpoint" } };
    Ok(Form { title: "Add an endpoint", page: "add", endpoint: None, trouble, fields, buttons }
        .content(visit))
}

pub(super) async fn add(visit: &Visit<'_>) -> Result<Answer> {
    let add = async {
        visit
            .send::<PortalEndpoint>(Method::POST, &["endpoints"], Values::typed(visit).to_json()?)
            .await
    };
    match add.await {
        Ok(added) => go_to("secret", &[("id", &added.id)], "added"),
        Err(trouble) if trouble.is_in_the_form() => {
            new_form(visit, Some(&trouble)).await.map(Answer::Page)
        }
        Err(trouble) => Err(trouble),
    }
}

pub(super) async fn edit_form(visit: &Visit<'_>, trouble: Option<&Trouble>) -> Result<Content> {
    let endpoint = visit.endpoint().await?.endpoint;
    let values = if trouble.is_some() { Values::typed(visit) } else { Values::of(&endpoint) };
    let has_credentials =
        endpoint.has_headers || endpoint.has_oauth2 || endpoint.certificate_expires_at.is_some();
    let fields = html! {
        (fields(&values, &all_types(visit).await?, trouble))
        @if has_credentials {
            (checkbox("remove_credentials", "true", visit.form.has("remove_credentials"), html! {
                "Remove its headers, OAuth2 credentials and client certificate. "
                span.muted { "A URL with another scheme, host or port needs this." }
            }))
        }
    };
    let buttons = html! { button.button.primary { "Save" } };
    Ok(Form {
        title: "Edit the endpoint",
        page: "edit",
        endpoint: Some(&endpoint),
        trouble,
        fields,
        buttons,
    }
    .content(visit))
}

pub(super) async fn save(visit: &Visit<'_>) -> Result<Answer> {
    let save = async {
        let mut change = Values::typed(visit).to_json()?;
        change["remove_credentials"] = visit.form.has("remove_credentials").into();
        change_endpoint(visit, change).await
    };
    match save.await {
        Err(trouble) if trouble.is_in_the_form() => {
            let would_move =
                trouble.field.as_deref().is_some_and(|field| CREDENTIALS.contains(&field));
            let trouble = if would_move { Trouble::in_field("url", WOULD_MOVE) } else { trouble };
            edit_form(visit, Some(&trouble)).await.map(Answer::Page)
        }
        answer => answer,
    }
}

/// Sends a change that is based on the form's version, and leads back to the endpoint.
pub(super) async fn change_endpoint(visit: &Visit<'_>, mut change: Value) -> Result<Answer> {
    change["version"] = visit.hidden::<i64>("version")?.into();
    visit.send::<PortalEndpoint>(Method::PATCH, &["endpoints", visit.id()], change).await?;
    go_to("endpoint", &[("id", visit.id())], "saved")
}

fn fields(
    values: &Values<'_>,
    catalogue: &Page<PortalEventType>,
    trouble: Option<&Trouble>,
) -> Markup {
    let error = trouble.map(Trouble::as_mistake);
    let field = |name, label, value| Field { name, label, value, error, ..Field::default() };
    let is_listed = |name: &&&str| catalogue.data.iter().any(|one| one.name == ***name);
    let radio = |value: &str, is_checked: bool, label: &str| {
        html! {
            label.choice { input type="radio" name="which" value=(value) checked[is_checked]; span { (label) } }
        }
    };
    html! {
        (Field {
            example: Some("https://example.com/webhooks"),
            help: Some("It must be reachable from the internet, and answer a POST with a status from 200 to 299"),
            is_required: true,
            ..field("url", "URL", values.url)
        })
        (field("description", "Description (optional)", values.description))
        fieldset.stack.tight {
            legend { "Event types" }
            (radio("all", values.wants_all, "All event types, and any that are added later"))
            (radio("some", !values.wants_all, "Only the types that I choose"))
            .types.stack.tight {
                // A pattern, or a type that has left the catalogue, stays until the customer unticks it.
                @for name in values.types.iter().filter(|name| !is_listed(name)) {
                    (checkbox("type", name, true, html! { span.mono { (name) } }))
                }
                @for one in &catalogue.data {
                    (checkbox("type", &one.name, values.types.contains(&one.name.as_str()), html! {
                        span.mono { (one.name) } " "
                        @if one.deprecated { (badge(Tone::Warn, "Deprecated")) " " }
                        span.muted { (shortened(&one.description, 120)) }
                    }))
                }
                @if catalogue.data.is_empty() || catalogue.next.is_some() {
                    (Field {
                        help: Some("Put commas between them. A `*` stands for any text, as in `order.*`"),
                        ..field("other_types", "Names of event types", "")
                    })
                }
            }
        }
    }
}
