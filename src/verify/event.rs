//! Finds an event's id, type, subject and time in a verified delivery.

use std::borrow::Cow;

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::answer::Handshake;
use super::payload::{Content, pointers};
use super::place::Place;
use super::scheme::EventPlaces;
use super::values::Values;
use super::{Error, Incoming, Payload, PayloadWas, Rejection, Scheme, Split, Verified, form};
use crate::config::ConfigError;
use crate::http::Headers;
use crate::inbox::{Envelope, SourceName};

/// The longest id, type or subject that is kept as it is.
const MAX_TAG_BYTES: usize = 512;

/// A verified event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event<'a> {
    /// The same in every retry.
    pub id: String,
    /// What happened.
    pub event_type: Option<String>,
    /// What it happened to.
    pub subject: Option<String>,
    /// When it happened, which is not when it was signed.
    pub occurred_at: Option<Timestamp>,
    /// The content.
    pub payload: Payload<'a>,
}

/// A verified delivery whose body has been read, once.
pub(crate) struct Reading<'a> {
    pub(super) scheme: &'a Scheme,
    request: Incoming<'a>,
    body: &'a [u8],
    content: Content<'a>,
}

impl<'a> Verified<'a> {
    /// Reads the event. A batch is one event, whose id is the hash of its body.
    pub fn event(self) -> Result<Event<'a>, Error> {
        let Cow::Borrowed(body) = self.body else {
            let Event { id, event_type, subject, occurred_at, payload } = self.read()?.event()?;
            return Ok(Event {
                id,
                event_type,
                subject,
                occurred_at,
                payload: payload.into_owned(),
            });
        };
        Reading::new(self.scheme, self.request, body)?.event()
    }

    /// The message that `source` would store for it; `None` for a batch with nothing in it.
    pub fn message(
        &self,
        source: &SourceName,
        receipt: Uuid,
    ) -> Result<Option<(Envelope, Payload<'_>)>, Error> {
        self.read()?.message(source, receipt)
    }

    pub(crate) fn read(&self) -> Result<Reading<'_>, Rejection> {
        Reading::new(self.scheme, self.request, &self.body)
    }
}

impl<'a> Reading<'a> {
    fn new(scheme: &'a Scheme, request: Incoming<'a>, body: &'a [u8]) -> Result<Self, Rejection> {
        let places =
            scheme.places.all().chain(scheme.handshakes.iter().flat_map(Handshake::places));
        let content = scheme.content(request.headers, body, &pointers(places))?;
        Ok(Self { scheme, request, body, content })
    }

    pub(super) fn values(&self) -> Values<'_> {
        self.scheme.values(&self.request, self.body, Some(&self.content))
    }

    fn event(self) -> Result<Event<'a>, Error> {
        let is_batch = self.batch()?.is_some();
        self.into_event(is_batch)
    }

    /// The message to store; `None` for a batch with nothing in it.
    pub(crate) fn message(
        self,
        source: &SourceName,
        receipt: Uuid,
    ) -> Result<Option<(Envelope, Payload<'a>)>, Error> {
        let (scheme, request) = (self.scheme, self.request);
        let split = match self.batch()? {
            Some((_, 0)) => return Ok(None),
            batch => batch.map(|(split, _)| Box::new(split)),
        };
        let is_surprising =
            form::is_form(request.headers) || (scheme.split.is_some() && split.is_none());
        let payload_was = self.content.was.filter(|_| is_surprising);
        // Where only the `payload` field is signed, it has been standing in for the body.
        let is_field = payload_was.is_some()
            && scheme.signed_body(&request, request.body.into()).len() != request.body.len();
        let payload_was = if is_field { Some(PayloadWas::Field) } else { payload_was };

        let event = self.into_event(split.is_some())?;
        let content_type = request.headers.get("content-type");
        let envelope = Envelope::new(source, &event, content_type.as_deref(), receipt, request.now);
        let headers = scheme.kept_headers(request.headers).collect();
        Ok(Some((Envelope { headers, split, payload_was, ..envelope }, event.payload)))
    }

    /// If the delivery is a batch, the rule that splits it and how many items it has.
    fn batch(&self) -> Result<Option<(Split, usize)>, Rejection> {
        let Some(split) = Split::of(self.scheme) else { return Ok(None) };
        let kept = self.scheme.kept_headers(self.request.headers);
        let header_bytes = kept.map(|(name, value)| name.len() + value.len()).sum();
        let count = split.items(&self.content.payload, header_bytes)?.map(|items| items.len());
        Ok(count.map(|count| (split, count)))
    }

    fn into_event(self, is_batch: bool) -> Result<Event<'a>, Error> {
        let places = if is_batch { &EventPlaces::default() } else { &self.scheme.places };
        let values = self.values();
        let id = match values.first_tag(&places.id) {
            None if self.scheme.split.is_some() => values.get(&Place::BodyHash),
            found => found,
        };
        let id = id.ok_or_else(|| {
            let place = &self.scheme.places.id[0];
            let problem = format!(
                "a verified event has no id at {place}; name another place, or \"body-hash\""
            );
            ConfigError::new("`id`", problem)
        })?;
        let event = places.describe(id, values);
        Ok(Event { payload: self.content.payload, ..event })
    }
}

impl EventPlaces {
    /// The event with this id, less its payload.
    pub(super) fn describe(&self, id: String, values: Values<'_>) -> Event<'static> {
        // A time with no zone is in UTC.
        let time = |text: String| parse_time(&text).or_else(|| parse_time(&(text + "Z")));
        Event {
            id,
            event_type: values.first_tag(&self.event_type),
            subject: values.first_tag(&self.subject),
            occurred_at: values.first_tag(&self.occurred_at).and_then(time),
            payload: Payload::Bytes(Cow::default()),
        }
    }
}

impl Scheme {
    fn kept_headers(&self, headers: &Headers) -> impl Iterator<Item = (String, String)> {
        self.keep_headers.iter().filter_map(|name| Some((name.clone(), tag(&headers.get(name)?)?)))
    }
}

/// Reads RFC 3339, or a Unix time in seconds or (from the year 5138 on) milliseconds.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    match text.split('.').next()?.parse::<i64>() {
        Ok(number @ 100_000_000_000..) => Timestamp::from_millisecond(number).ok(),
        Ok(number) => Timestamp::from_second(number).ok(),
        Err(_) => text.parse().ok(),
    }
}

/// Makes a sender's text fit for an index, a header or a variable. Text that is too long or holds
/// control characters is replaced by its hash, which still tells events apart. Blank is `None`.
pub(crate) fn tag(text: &str) -> Option<String> {
    if text.trim().is_empty() {
        None
    } else if text.len() > MAX_TAG_BYTES || text.contains(char::is_control) {
        Some(format!("sha256:{}", hex::encode(Sha256::digest(text))))
    } else {
        Some(text.to_owned())
    }
}
