//! Finds an event's id, type, subject and time in a verified delivery.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::scheme::Place;
use super::{Error, Payload, Verified, payload};
use crate::config::ConfigError;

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

impl<'a> Verified<'a> {
    /// Reads the event.
    pub fn event(self) -> Result<Event<'a>, Error> {
        let Self { scheme, headers, body, .. } = self;
        let lists = [&scheme.id, &scheme.event_type, &scheme.subject, &scheme.occurred_at];
        let places = || lists.into_iter().flatten();
        let pointers: Vec<&str> = places()
            .filter_map(
                |place| if let Place::Pointer(pointer) = place { Some(&**pointer) } else { None },
            )
            .collect();
        let (payload, found) = payload::read(scheme.body, headers, body.clone(), &pointers)?;

        let find = |place: &Place| match place {
            Place::Pointer(pointer) => found[pointers.iter().position(|p| p == pointer)?].clone(),
            Place::BodyHash => Some(hex::encode(Sha256::digest(&body))),
            _ => scheme.find_in_headers(place, headers),
        };
        let [id, event_type, subject, occurred_at] =
            lists.map(|places| places.iter().find_map(|place| tag(&find(place)?)));
        let id = id.ok_or_else(|| {
            let place = &scheme.id[0];
            ConfigError::new(
                "`id`",
                format!(
                    "a verified event has no id at {place}; name another place, or \"body-hash\""
                ),
            )
        })?;
        let occurred_at = occurred_at.as_deref().and_then(parse_time);
        Ok(Event { id, event_type, subject, occurred_at, payload })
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
