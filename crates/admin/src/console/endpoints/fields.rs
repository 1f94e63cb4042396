//! The form that adds or edits an endpoint.

use axum::{Extension, Form};
use maud::html;
use serde::Deserialize;
use switchboard_operations::{
    Endpoint, EndpointChange, Error, Format, Headers, NewEndpoint, Permission, Result,
};
use switchboard_web::field::Field;
use switchboard_web::parts::{question, sentence};

use super::shared::open;
use crate::console::layout::Width;
use crate::console::link::Link;
use crate::console::notice::Done;
use crate::console::parts::mistake_in;
use crate::console::problem::{Answer, Problem, Segments};
use crate::console::visit::{Visit, Visiting};

/// The form's fields. Each has the name that an error about it gives.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct EndpointForm {
    url: String,
    events: String,
    description: String,
    tenant: String,
    rate: String,
    headers: String,
    secret: String,
    channels: String,
    uid: String,
    is_svix: bool,
    remove_headers: bool,
    // What the fields held when the form was opened. Only those that differ are saved, so that
    // saving does not undo a change that someone else has made since.
    old_url: String,
    old_events: String,
    old_description: String,
    old_rate: String,
    old_channels: String,
    old_uid: String,
    old_is_svix: bool,
}

impl EndpointForm {
    fn of(endpoint: &Endpoint) -> Self {
        let events = endpoint.events.join("\n");
        let description = endpoint.description.clone().unwrap_or_default();
        let rate = endpoint.rate.clone().unwrap_or_default();
        let (channels, uid) =
            (endpoint.channels.join(" "), endpoint.uid.clone().unwrap_or_default());
        let is_svix = endpoint.format == Format::Svix;
        Self {
            channels: channels.clone(),
            uid: uid.clone(),
            is_svix,
            old_channels: channels,
            old_uid: uid,
            old_is_svix: is_svix,
            url: endpoint.url.clone(),
            events: events.clone(),
            description: description.clone(),
            rate: rate.clone(),
            old_url: endpoint.url.clone(),
            old_events: events,
            old_description: description,
            old_rate: rate,
            ..Self::default()
        }
    }

    /// Commas and white space separate types. An existing type with a space in it stays whole.
    fn events(&self) -> Vec<String> {
        let mut events = Vec::new();
        for piece in self.events.split([',', '\n']).map(str::trim) {
            match self.old_events.lines().any(|old| old == piece) {
                true => events.push(piece.into()),
                false => events.extend(piece.split_whitespace().map(String::from)),
            }
        }
        events
    }

    fn channels(&self) -> Vec<String> {
        self.channels.replace(',', " ").split_whitespace().map(String::from).collect()
    }

    fn format(&self) -> Format {
        if self.is_svix { Format::Svix } else { Format::Standard }
    }

    fn new_endpoint(&self) -> Result<NewEndpoint> {
        Ok(NewEndpoint {
            url: self.url.trim().into(),
            events: self.events(),
            description: given(&self.description),
            headers: Headers::from_lines(self.headers.lines())?,
            secret: given(&self.secret),
            rate: given(&self.rate),
            uid: given(&self.uid),
            channels: self.channels(),
            format: self.format(),
            ..NewEndpoint::default()
        })
    }

    /// The fields that were changed. Headers are never shown, so an empty field keeps them.
    fn change(&self, current: &Endpoint) -> Result<EndpointChange> {
        let changed = |new: &str, old: &str| Some(tidy(new)).filter(|new| *new != tidy(old));
        let (url, headers) =
            (changed(&self.url, &self.old_url), Headers::from_lines(self.headers.lines())?);
        if !headers.0.is_empty() && url.is_none() && current.url != self.old_url {
            let why = format!(
                "someone has changed the URL to {} since you opened this form: \
                 open it again before you enter headers",
                current.url
            );
            return Err(Error::conflict(why).in_field("headers"));
        }
        Ok(EndpointChange {
            url,
            events: changed(&self.events, &self.old_events).map(|_| self.events()),
            description: changed(&self.description, &self.old_description),
            headers: Some(headers).filter(|headers| self.remove_headers || !headers.0.is_empty()),
            rate: changed(&self.rate, &self.old_rate),
            uid: changed(&self.uid, &self.old_uid),
            channels: changed(&self.channels, &self.old_channels).map(|_| self.channels()),
            format: (self.is_svix != self.old_is_svix).then(|| self.format()),
            ..EndpointChange::default()
        })
    }
}

/// Trims a field, and undoes the browser's change of each line break to CRLF.
fn tidy(text: &str) -> String {
    text.trim().replace("\r\n", "\n")
}

fn given(text: &str) -> Option<String> {
    Some(tidy(text)).filter(|text| !text.is_empty())
}

pub(super) async fn ask_to_add(Extension(visit): Visiting) -> Answer {
    visit.scope(Permission::Change)?;
    form(&visit, None, &EndpointForm::default(), None)
}

pub(super) async fn add(Extension(visit): Visiting, Form(typed): Form<EndpointForm>) -> Answer {
    let mut scope = visit.scope(Permission::Change)?;
    if let Some(tenant) = given(&typed.tenant) {
        scope = match visit.caller.scope(Permission::Change, Some(&tenant)) {
            Ok(scope) => scope,
            Err(error) => return form(&visit, None, &typed, Some(error.in_field("tenant"))),
        };
    }
    match async { visit.operations().add_endpoint(&scope, &typed.new_endpoint()?, None).await }
        .await
    {
        Ok(added) => {
            Ok(visit.done(Done::Added.once(), &Link::endpoint(added.endpoint.id).join("secret")))
        }
        Err(error) => form(&visit, None, &typed, Some(error)),
    }
}

pub(super) async fn ask_to_edit(Extension(visit): Visiting, Segments(id): Segments<i64>) -> Answer {
    let (_, endpoint) = open(&visit, Permission::Change, id).await?;
    form(&visit, Some(&endpoint), &EndpointForm::of(&endpoint), None)
}

pub(super) async fn edit(
    Extension(visit): Visiting,
    Segments(id): Segments<i64>,
    Form(typed): Form<EndpointForm>,
) -> Answer {
    let (scope, endpoint) = open(&visit, Permission::Change, id).await?;
    match async { visit.operations().update_endpoint(&scope, id, &typed.change(&endpoint)?).await }
        .await
    {
        Ok(_) => Ok(visit.done(Done::Saved.once(), &Link::endpoint(id))),
        Err(error) => form(&visit, Some(&endpoint), &typed, Some(error)),
    }
}

/// With an error, it keeps what was typed and says what is wrong beside the field.
fn form(
    visit: &Visit,
    editing: Option<&Endpoint>,
    typed: &EndpointForm,
    error: Option<Error>,
) -> Answer {
    let field = |name, label, value, example, help| Field {
        name,
        label,
        value,
        example,
        help,
        error: error.as_ref().map(mistake_in),
        ..Field::default()
    };
    let headers_help = match editing {
        Some(Endpoint { has_headers: true, .. }) => {
            "The stored headers are never shown. Leave this empty to keep them, or enter them all again. \
             If the URL moves to another host, enter them again or remove them"
        }
        _ => "One `Name: value` on each line. They are encrypted, and never shown again",
    };
    let has_input = |field: &str| match field {
        "tenant" | "secret" => editing.is_none(),
        _ => {
            ["url", "events", "description", "channels", "uid", "rate", "headers"].contains(&field)
        }
    };
    let body = html! {
        @if let Some(error) = error.as_ref().filter(|error| !error.field.as_deref().is_some_and(has_input)) {
            p.notice.bad role="alert" { (sentence(&error.message)) }
        }
        (Field {
            is_required: true,
            ..field("url", "URL", &typed.url, Some("https://example.com/webhooks"), None)
        })
        (Field {
            is_required: true,
            has_lines: true,
            ..field("events", "Types", &typed.events, Some("order.placed\ninvoice.*"),
                Some("Separate them with commas, spaces or new lines. `*` stands for any run of characters"))
        })
        (Field { has_lines: true, ..field("description", "Description (optional)", &typed.description, None, None) })
        @if editing.is_some() {
            input type="hidden" name="old_url" value=(typed.old_url);
            input type="hidden" name="old_events" value=(typed.old_events);
            input type="hidden" name="old_description" value=(typed.old_description);
            input type="hidden" name="old_rate" value=(typed.old_rate);
            input type="hidden" name="old_channels" value=(typed.old_channels);
            input type="hidden" name="old_uid" value=(typed.old_uid);
            input type="hidden" name="old_is_svix" value=(typed.old_is_svix);
        } @else {
            (field("tenant", "Tenant (optional)", &typed.tenant, None,
                Some("It then gets only that tenant's events. This cannot be changed later")))
        }
        (field("channels", "Channels (optional)", &typed.channels, None, Some("It then gets only the events that have one of them")))
        (field("uid", "Uid (optional)", &typed.uid, None, Some("Your application's own name for it")))
        label.choice {
            input type="checkbox" name="is_svix" value="true" checked[typed.is_svix];
            "Send the payload alone, as Svix does"
        }
        (field("rate", "Rate limit (optional)", &typed.rate, Some("10/s"), Some("The most that each worker sends it")))
        (Field { has_lines: true, ..field("headers", "Headers (optional)", &typed.headers, None, Some(headers_help)) })
        @match editing {
            Some(Endpoint { has_headers: true, .. }) => label.choice {
                input type="checkbox" name="remove_headers" value="true" checked[typed.remove_headers];
                "Remove its headers"
            },
            Some(_) => {}
            None => (field("secret", "Secret (optional)", &typed.secret, None,
                Some("Leave this empty to have one made, or give 24 to 64 bytes in base64"))),
        }
    };
    let (title, deed, back) = match editing {
        Some(endpoint) => {
            (format!("Edit endpoint {}", endpoint.id), "Save", Link::endpoint(endpoint.id))
        }
        None => ("Add an endpoint".into(), "Add the endpoint", Link::to("endpoints")),
    };
    let buttons = html! { button.button.primary { (deed) } a.button href=(back) { "Go back" } };
    let mut response =
        visit.page(&title, Width::Narrow, question(&title, visit.here(), body, buttons));
    if let Some(error) = error {
        *response.status_mut() = Problem::from(error).status;
    }
    Ok(response)
}
