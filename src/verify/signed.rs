//! The text that a provider signs, put together from a request.

use std::borrow::Cow;

use super::part::Part;
use super::place::Place;
use super::url::{Url, unescape_delimiters};
use super::values::Values;
use super::{Incoming, Rejection, Scheme, form};

impl Scheme {
    pub(super) fn signs(&self, part: &Part) -> bool {
        self.signed.contains(part)
    }

    pub(super) fn signs_whole_body(&self) -> bool {
        [Part::Body, Part::Payload, Part::Fields].iter().any(|part| self.signs(part))
    }

    /// Every place from which a value is signed.
    pub(super) fn signed_places(&self) -> impl Iterator<Item = &Place> {
        self.signed.iter().flat_map(|part| match part {
            Part::Value(places) => &places[..],
            Part::Timestamp => &self.timestamp,
            _ => &[],
        })
    }

    /// Where only a form's `payload` is signed, it alone is the body from here on.
    pub(super) fn signed_body<'a>(
        &self,
        request: &Incoming<'_>,
        body: Cow<'a, [u8]>,
    ) -> Cow<'a, [u8]> {
        let wrapped = self.signs(&Part::Payload) && form::is_form(request.headers);
        match wrapped.then(|| form::payload_field(&body)).flatten() {
            Some(text) => text.into_bytes().into(),
            None => body,
        }
    }

    /// Each way in which the provider may have written `url`, the likeliest first. There is always
    /// one, which is empty if no URL is signed.
    pub(super) fn url_spellings(&self, url: Option<Url<'_>>) -> Vec<String> {
        let Some(url) = url.filter(|_| self.signs_url()) else { return vec![String::new()] };
        let mut spellings = Vec::new();
        for spelling in url.spellings() {
            if self.signs(&Part::UnescapedUrl) {
                spellings.push(unescape_delimiters(&spelling));
            }
            spellings.push(spelling);
        }
        spellings.dedup();
        spellings
    }

    pub(super) fn signed_text<'a>(
        &'a self,
        request: &Incoming<'a>,
        values: Values<'a>,
        url: &'a str,
    ) -> Result<Vec<Cow<'a, [u8]>>, Rejection> {
        let required = |places: &[Place]| {
            let found = values.first(places).map(|text| text.into_bytes().into());
            found.ok_or_else(|| Rejection::Missing(places[0].to_string()))
        };
        let bytes = |part: &'a Part| match part {
            Part::Text(text) => Ok(text.as_bytes().into()),
            Part::Body | Part::Payload => Ok(values.body.into()),
            Part::Fields => {
                self.signed_fields(request, values).map(|text| text.into_bytes().into())
            }
            Part::Id => {
                required(&self.places.id).and_then(|id: Cow<'_, [u8]>| match swallows_a_body(&id) {
                    true => Err(Rejection::Malformed(
                        self.places.id[0].to_string(),
                        "it holds a time and the start of a body".into(),
                    )),
                    false => Ok(id),
                })
            }
            Part::Timestamp => required(&self.timestamp),
            Part::Method => Ok(request.method.as_bytes().into()),
            Part::Url | Part::UnescapedUrl => Ok(url.as_bytes().into()),
            // A value that the body lacks is signed as empty text.
            Part::Value(places) if places[0].is_in_body() => {
                Ok(required(places).unwrap_or_default())
            }
            Part::Value(places) => required(places),
        };
        self.signed.iter().map(bytes).collect()
    }

    fn signed_fields(
        &self,
        request: &Incoming<'_>,
        values: Values<'_>,
    ) -> Result<String, Rejection> {
        let stated = self.body_hash.as_ref().and_then(|place| Some((place, values.get(place)?)));
        match (stated, &self.body_hash) {
            (Some((place, hash)), _) => match values.get(&Place::BodyHash) {
                Some(ours) if ours.eq_ignore_ascii_case(&hash) => Ok(String::new()),
                _ => {
                    Err(Rejection::Malformed(place.to_string(), "it is not the body's hash".into()))
                }
            },
            _ if values.body.is_empty() || form::is_form(request.headers) => {
                form::sorted(values.body).ok_or_else(|| {
                    let problem = format!("it has over {} fields", form::MAX_FIELDS);
                    Rejection::Malformed("the form".into(), problem)
                })
            }
            (None, Some(place)) => Err(Rejection::Missing(place.to_string())),
            (None, None) => Err(Rejection::Malformed("the body".into(), "it is not a form".into())),
        }
    }
}

/// `id.time.body` can be cut in another place if the body holds a time too, and the same signature
/// would then pass for a new event. Such an id has the real time and the body's first byte in it.
fn swallows_a_body(id: &[u8]) -> bool {
    id.windows(11).any(|text| text[..9].iter().all(u8::is_ascii_digit) && b"{[".contains(&text[10]))
}
