//! What is kept of a verified body.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Rejection;
use super::scheme::BodyRule;
use crate::http::Headers;
use crate::json::{self, Found};

/// A form with more fields than this is kept as bytes.
const MAX_FORM_FIELDS: usize = 1000;

/// An event's content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Payload<'a> {
    /// JSON exactly as it was sent, or a form's fields as an object.
    Json(Cow<'a, str>),
    /// Anything else.
    Bytes(Cow<'a, [u8]>),
}

/// The payload, and the scalar at each pointer into it.
pub(super) fn read<'a>(
    rule: BodyRule,
    headers: &Headers,
    body: Cow<'a, [u8]>,
    pointers: &[&str],
) -> Result<(Payload<'a>, Vec<Option<String>>), Rejection> {
    let pick = |text: &str| -> Result<Vec<_>, String> {
        Ok(json::pick(text, pointers)?.into_iter().map(Found::scalar).collect())
    };
    let text = match &body {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::Borrowed),
        Cow::Owned(bytes) => str::from_utf8(bytes).map(|text| Cow::Owned(text.to_owned())),
    };
    let as_json = text.map_err(|error| error.to_string()).and_then(|text| {
        // `123` sent as plain text is text; an object is JSON whatever it is labelled.
        let labelled = rule == BodyRule::Any && headers.media_type().ends_with("json");
        match json::starts_object(&text) || labelled {
            true => pick(&text).map(|found| (Payload::Json(text), found)),
            false => Err("it does not start with {".into()),
        }
    });
    let problem = match as_json {
        Ok(read) => return Ok(read),
        Err(problem) => problem,
    };
    if rule != BodyRule::Json && is_form(headers) {
        let inner = form_field(&body).filter(|text| json::starts_object(text)).map(Cow::into_owned);
        let found =
            |text: String| pick(&text).ok().map(|found| (Payload::Json(text.into()), found));
        let fields = || (rule == BodyRule::Any).then(|| form_as_json(&body)).flatten();
        if let Some(read) = inner.and_then(found).or_else(|| found(fields()?)) {
            return Ok(read);
        }
    }
    match rule {
        BodyRule::Any => Ok((Payload::Bytes(body), vec![None; pointers.len()])),
        _ => Err(Rejection::NotAnObject(problem)),
    }
}

pub(super) fn is_form(headers: &Headers) -> bool {
    headers.media_type() == "application/x-www-form-urlencoded"
}

/// The form's `payload` field.
pub(super) fn form_field(body: &[u8]) -> Option<Cow<'_, str>> {
    fields(body)?.find(|(name, _)| name == "payload").map(|(_, value)| value)
}

/// Each field as a string, or as a list of them if it is repeated.
fn form_as_json(body: &[u8]) -> Option<String> {
    #[derive(serde::Serialize)]
    #[serde(untagged)]
    enum Values<'a> {
        One(&'a str),
        Many(&'a [Cow<'a, str>]),
    }

    let mut all = BTreeMap::<_, Vec<_>>::new();
    fields(body)?.for_each(|(name, value)| all.entry(name).or_default().push(value));
    let object = all.iter().fold(json::Object::default(), |object, (name, values)| {
        object.with(
            name,
            if let [one] = &values[..] { Values::One(one) } else { Values::Many(values) },
        )
    });
    Some(object.finish())
}

/// The fields, unless decoding them would lose bytes or multiply their size.
fn fields(body: &[u8]) -> Option<form_urlencoded::Parse<'_>> {
    let fits = body.iter().filter(|&&byte| byte == b'&').count() < MAX_FORM_FIELDS
        && !body.trim_ascii_end().iter().any(u8::is_ascii_control)
        && body.len() - body.trim_ascii_end().len() <= 2
        && percent_encoding::percent_decode(body).decode_utf8().is_ok();
    fits.then(|| form_urlencoded::parse(body))
}
