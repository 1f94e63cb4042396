//! What an endpoint's server may want besides the signature: headers, OAuth2 and a client certificate.
//!
//! The stored values are never shown again. A form that has a mistake comes back with what was typed,
//! apart from a private key or a client secret.

use maud::{Markup, html};
use serde_json::{Map, Value, json};
use switchboard_web::field::Field;
use switchboard_web::parts::time;

use super::editing::change_endpoint;
use super::parts::{Form, checkbox};
use crate::layout::Content;
use crate::trouble::{Result, Trouble};
use crate::visit::{Answer, Visit};

/// The fields have the names that the API gives in its errors.
fn field<'a>(
    visit: &'a Visit<'_>,
    trouble: Option<&'a Trouble>,
    name: &'a str,
    label: &'a str,
) -> Field<'a> {
    Field {
        name,
        label,
        value: if matches!(name, "mtls.key" | "oauth2.client_secret") {
            ""
        } else {
            visit.form.get(name)
        },
        error: trouble.map(Trouble::as_mistake),
        ..Field::default()
    }
}

fn buttons(can_be_removed: bool, what: &str) -> Markup {
    html! {
        button.button.primary { "Save" }
        @if can_be_removed { button.button.risky name="remove" value="ask" formnovalidate { "Remove " (what) } }
    }
}

/// Saves a change, or shows `form` again with what was wrong.
async fn save(
    visit: &Visit<'_>,
    change: Result<Value>,
    form: impl AsyncFnOnce(&Trouble) -> Result<Content>,
) -> Result<Answer> {
    match async { change_endpoint(visit, change?).await }.await {
        Err(trouble) if trouble.is_in_the_form() => form(&trouble).await.map(Answer::Page),
        answer => answer,
    }
}

/// Removed credentials cannot be got back, so it asks first.
async fn ask_to_remove(visit: &Visit<'_>, page: &str, title: &str) -> Result<Answer> {
    let endpoint = visit.endpoint().await?.endpoint;
    let fields = html! { p { "We then send requests without them. You cannot get the stored values back." } };
    let buttons = html! { button.button.primary.risky name="remove" value="yes" { "Remove" } };
    Ok(Form { title, page, endpoint: Some(&endpoint), trouble: None, fields, buttons }
        .content(visit)
        .into())
}

pub(super) async fn headers_form(visit: &Visit<'_>, trouble: Option<&Trouble>) -> Result<Content> {
    let detail = visit.endpoint().await?;
    let fields = html! {
        p.muted { "We send these with every request. Their values are encrypted, and are never shown again." }
        @if !detail.header_names.is_empty() {
            fieldset.stack.tight {
                legend { "Present headers" }
                @for name in &detail.header_names {
                    (checkbox("drop", name, visit.form.all("drop").any(|other| other == name), html! { "Remove " span.mono { (name) } }))
                }
            }
        }
        (Field {
            example: Some("Authorization: Bearer …"),
            help: Some("Write one on each line, as `Name: value`. A header with the same name is replaced"),
            has_lines: true,
            ..field(visit, trouble, "headers", "Headers to add")
        })
    };
    let (endpoint, buttons) = (Some(&detail.endpoint), buttons(false, ""));
    Ok(Form { title: "Headers", page: "headers", endpoint, trouble, fields, buttons }
        .content(visit))
}

pub(super) async fn save_headers(visit: &Visit<'_>) -> Result<Answer> {
    let read = || {
        let mut changes = Map::new();
        let has = |changes: &Map<_, _>, name: &str| {
            changes.keys().any(|other: &String| other.eq_ignore_ascii_case(name))
        };
        for line in visit.form.get("headers").lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) = line
                .split_once(':')
                .ok_or_else(|| Trouble::in_field("headers", "Write each as `Name: value`"))?;
            if has(&changes, name.trim()) {
                return Err(Trouble::in_field("headers", "Two lines have the same name"));
            }
            changes.insert(name.trim().into(), value.trim().into());
        }
        for name in visit.form.all("drop") {
            if !has(&changes, name) {
                changes.insert(name.into(), Value::Null);
            }
        }
        Ok(json!({ "header_changes": changes }))
    };
    save(visit, read(), async |trouble| headers_form(visit, Some(trouble)).await).await
}

pub(super) async fn oauth2_form(visit: &Visit<'_>, trouble: Option<&Trouble>) -> Result<Content> {
    let endpoint = visit.endpoint().await?.endpoint;
    let required = |name, label| Field { is_required: true, ..field(visit, trouble, name, label) };
    let fields = html! {
        p.muted { "We get a token from your server with the client-credentials grant, and send it as a bearer token with each request." }
        @if endpoint.has_oauth2 { p.notice.plain { "OAuth2 is set. Its values are never shown again. Saving replaces all of them." } }
        (Field { example: Some("https://login.example.com/token"), ..required("oauth2.token_url", "Token URL") })
        (required("oauth2.client_id", "Client id"))
        (required("oauth2.client_secret", "Client secret"))
        (Field { help: Some("Put spaces between them"), ..field(visit, trouble, "oauth2.scopes", "Scopes (optional)") })
        (checkbox("in_body", "true", visit.form.has("in_body"), html! {
            "Send the id and the secret in the form, and not with HTTP Basic authentication"
        }))
    };
    let buttons = buttons(endpoint.has_oauth2, "OAuth2");
    Ok(Form {
        title: "OAuth2",
        page: "oauth2",
        endpoint: Some(&endpoint),
        trouble,
        fields,
        buttons,
    }
    .content(visit))
}

pub(super) async fn save_oauth2(visit: &Visit<'_>) -> Result<Answer> {
    let form = visit.form;
    let oauth2 = match form.get("remove") {
        "ask" => return ask_to_remove(visit, "oauth2", "Remove the OAuth2 credentials?").await,
        "yes" => Value::Null,
        _ => json!({
            "token_url": form.get("oauth2.token_url"),
            "client_id": form.get("oauth2.client_id"),
            "client_secret": form.get("oauth2.client_secret"),
            "scopes": Vec::from_iter(form.get("oauth2.scopes").split_whitespace()),
            "credentials_in_body": form.has("in_body"),
        }),
    };
    save(visit, Ok(json!({ "oauth2": oauth2 })), async |trouble| {
        oauth2_form(visit, Some(trouble)).await
    })
    .await
}

pub(super) async fn certificate_form(
    visit: &Visit<'_>,
    trouble: Option<&Trouble>,
) -> Result<Content> {
    let endpoint = visit.endpoint().await?.endpoint;
    let pem = |name, label, example, help| Field {
        example: Some(example),
        help: Some(help),
        has_lines: true,
        is_required: name != "mtls.ca",
        ..field(visit, trouble, name, label)
    };
    let certificate = "-----BEGIN CERTIFICATE-----";
    let fields = html! {
        p.muted { "We show this certificate when we connect to your server, for mutual TLS. It is encrypted, and never shown again." }
        @if !endpoint.url.starts_with("https:") { p.notice.warn { "This endpoint's URL does not use HTTPS, so it is shown no certificate." } }
        @if let Some(end) = endpoint.certificate_expires_at {
            p.notice.plain { "The present certificate is valid until " (time(end)) ". Saving replaces it." }
        }
        (pem("mtls.certificate", "Certificate", certificate, "In PEM. Put any intermediate certificates after it"))
        (pem("mtls.key", "Private key", "-----BEGIN PRIVATE KEY-----", "In PEM, with no passphrase"))
        (pem("mtls.ca", "Your server's CA (optional)", certificate, "We then trust only this CA for your server. If you leave it empty, any stored CA stays"))
    };
    let buttons = buttons(endpoint.certificate_expires_at.is_some(), "the certificate");
    let (title, endpoint) = ("Client certificate", Some(&endpoint));
    Ok(Form { title, page: "certificate", endpoint, trouble, fields, buttons }.content(visit))
}

pub(super) async fn save_certificate(visit: &Visit<'_>) -> Result<Answer> {
    let form = visit.form;
    let mtls = match form.get("remove") {
        "ask" => {
            return ask_to_remove(visit, "certificate", "Remove the certificate and its key?")
                .await;
        }
        "yes" => Value::Null,
        _ => {
            json!({ "certificate": form.get("mtls.certificate"), "key": form.get("mtls.key"), "ca": form.optional("mtls.ca") })
        }
    };
    save(visit, Ok(json!({ "mtls": mtls })), async |trouble| {
        certificate_form(visit, Some(trouble)).await
    })
    .await
}
