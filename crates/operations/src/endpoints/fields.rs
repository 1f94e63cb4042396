//! What can be said about an endpoint, and the rules for each field.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer};
use switchboard_ledger::{EndpointEdit, Format};
use switchboard_worker::outbox::OAuth2;
use switchboard_worker::send::{Mtls, UrlOwner, parse_url};
use switchboard_worker::{Config, Rate};
use utoipa::ToSchema;

use super::headers::{HeaderChanges, Headers};
use crate::error::{Error, Result};
use crate::labels::{check_channels, check_metadata, check_text, check_uid};
use crate::scope::check_name;

const MAX_URL_BYTES: usize = 2048;
const MAX_EVENTS: usize = 500;
const MAX_DESCRIPTION: usize = 1000;

/// An endpoint to add.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEndpoint {
    /// Where its webhooks go.
    pub url: String,
    /// 1 to 500 patterns for the types that it wants; `*` stands for any run of characters.
    pub events: Vec<String>,
    /// What it is for.
    pub description: Option<String>,
    /// Sent with each request. They are encrypted, and never shown again.
    #[serde(default, deserialize_with = "null_as_default")]
    pub headers: Headers,
    /// Its secret: 24 to 64 bytes in base64, with or without `whsec_`. One is made if it is left out.
    pub secret: Option<String>,
    /// The most that each worker sends it, such as `10/s`.
    pub rate: Option<String>,
    /// Your own name for it, which no other endpoint of its tenant has.
    pub uid: Option<String>,
    /// Up to 10. If it has any, it gets only the events that have one of them.
    #[serde(default, deserialize_with = "null_as_default")]
    pub channels: Vec<String>,
    /// The shape of its webhooks.
    #[serde(default)]
    pub format: Format,
    /// Your own notes.
    #[serde(default, deserialize_with = "null_as_default")]
    pub metadata: BTreeMap<String, String>,
    /// False to add it disabled.
    pub active: Option<bool>,
    /// How to get the OAuth2 token that it wants. It is encrypted, and never shown again.
    pub oauth2: Option<OAuth2>,
    /// The client certificate that it wants. It is encrypted, and never shown again.
    pub mtls: Option<Mtls>,
    /// Its public id, if it is not to get a random one.
    #[serde(skip)]
    pub public_id: Option<String>,
    /// Whether the values of its headers may be shown again, apart from those with sensitive names.
    #[serde(skip)]
    pub shows_headers: bool,
}

/// What to change about an endpoint. What is left out stays.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EndpointChange {
    /// Where its webhooks go, retries included.
    pub url: Option<String>,
    /// Replaces its types.
    pub events: Option<Vec<String>>,
    /// What it is for; empty or null for nothing.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub description: Option<String>,
    /// Replaces all its headers; empty or null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub headers: Option<Headers>,
    /// The most that each worker sends it; empty or null for no limit.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub rate: Option<String>,
    /// Enables or disables it.
    pub active: Option<bool>,
    /// Sets some headers and keeps the others. A null value removes that header.
    #[schema(value_type = Option<BTreeMap<String, Option<String>>>)]
    pub header_changes: Option<HeaderChanges>,
    /// Your own name for it; empty or null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub uid: Option<String>,
    /// Replaces its channels; empty or null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub channels: Option<Vec<String>>,
    /// The shape of its webhooks, retries included.
    pub format: Option<Format>,
    /// Replaces your own notes; empty or null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub metadata: Option<BTreeMap<String, String>>,
    /// Replaces its OAuth2 credentials; null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[schema(value_type = Option<OAuth2>)]
    pub oauth2: Option<Option<OAuth2>>,
    /// Replaces its client certificate; null for none.
    #[serde(default, deserialize_with = "null_as_empty")]
    #[schema(value_type = Option<Mtls>)]
    pub mtls: Option<Option<Mtls>>,
    /// Whether the values of the headers that this sets may be shown again, apart from those with sensitive names.
    #[serde(skip)]
    pub shows_headers: bool,
}

impl NewEndpoint {
    /// The change that gives an endpoint these fields. It keeps any headers or credentials that this lacks.
    pub(super) fn as_change(&self) -> EndpointChange {
        EndpointChange {
            url: Some(self.url.clone()),
            events: Some(self.events.clone()),
            description: Some(self.description.clone().unwrap_or_default()),
            headers: Some(self.headers.clone()).filter(|headers| !headers.0.is_empty()),
            rate: Some(self.rate.clone().unwrap_or_default()),
            active: self.active,
            header_changes: None,
            uid: Some(self.uid.clone().unwrap_or_default()),
            channels: Some(self.channels.clone()),
            format: Some(self.format),
            metadata: Some(self.metadata.clone()),
            oauth2: self.oauth2.clone().map(Some),
            mtls: self.mtls.clone().map(Some),
            shows_headers: self.shows_headers,
        }
    }
}

impl EndpointChange {
    /// Everything but the headers and the credentials, which need the key.
    pub(super) fn checked(&self, config: &Config, owner: &UrlOwner) -> Result<EndpointEdit> {
        self.uid.iter().filter(|uid| !uid.is_empty()).try_for_each(|uid| check_uid("uid", uid))?;
        Ok(EndpointEdit {
            url: self.url.as_ref().map(|url| check_url("url", url, config, owner)).transpose()?,
            events: self.events.as_deref().map(check_events).transpose()?,
            description: self
                .description
                .as_ref()
                .map(|text| check_text("description", text, MAX_DESCRIPTION))
                .transpose()?,
            rate: self.rate.as_deref().map(check_rate).transpose()?,
            active: self.active,
            uid: self.uid.clone(),
            channels: self.channels.as_deref().map(check_channels).transpose()?,
            format: self.format,
            metadata: self.metadata.as_ref().map(check_metadata).transpose()?,
            is_customers: owner.is_customer,
            ..EndpointEdit::default()
        })
    }

    pub(super) fn has_anything_to_encrypt(&self) -> bool {
        self.headers.as_ref().is_some_and(|headers| !headers.0.is_empty())
            || self.header_changes.is_some()
            || matches!(self.oauth2, Some(Some(_)))
            || matches!(self.mtls, Some(Some(_)))
    }
}

/// Checks the URL in `field`, which is an endpoint's own or its token URL.
pub(super) fn check_url(
    field: &str,
    text: &str,
    config: &Config,
    owner: &UrlOwner,
) -> Result<String> {
    let is_own = field == "url";
    let wrong = |why: &str| {
        Error::invalid(
            field,
            format!("{} {why}", if is_own { "an endpoint's URL" } else { "a token URL" }),
        )
    };
    let url = parse_url(text).map_err(|why| wrong(&why))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(wrong(match is_own {
            true => "must hold no credentials, since it is stored unencrypted; use a header",
            false => "must hold no credentials; give them as the client's id and secret",
        }));
    }
    if url.as_str().len() > MAX_URL_BYTES {
        return Err(wrong(&format!("must be at most {MAX_URL_BYTES} bytes")));
    }
    // A name can resolve differently tomorrow, so it is judged at each attempt.
    match config.outbox.allowed_hosts.check_written_address(owner, &url) {
        Ok(_) => Ok(url.into()),
        Err(_) if owner.is_customer => Err(not_public(field)),
        Err(refusal) => Err(Error::invalid(field, format!("every delivery would be {refusal}"))),
    }
}

/// Tells a customer that a URL is private, without naming a setting.
pub(crate) fn not_public(field: &str) -> Error {
    Error::invalid(field, "this address cannot be reached from the internet: give a public one")
}

fn check_events(events: &[String]) -> Result<BTreeSet<String>> {
    if !(1..=MAX_EVENTS).contains(&events.len()) {
        return Err(Error::invalid("events", format!("give 1 to {MAX_EVENTS} types or patterns")));
    }
    events
        .iter()
        .map(|name| check_name("events", name.trim()).map(|()| name.trim().into()))
        .collect()
}

fn check_rate(text: &str) -> Result<String> {
    match text.trim() {
        "" => Ok(String::new()),
        text => text
            .parse::<Rate>()
            .map(|rate| rate.to_string())
            .map_err(|why| Error::invalid("rate", why)),
    }
}

fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// Reads a field that is there. Null is read as the type's empty value.
pub fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<Option<T>, D::Error> {
    null_as_default(value).map(Some)
}
