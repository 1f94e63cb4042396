//! The pieces of which `signed` is made.

use super::place::{Place, template};

/// One piece of the signed text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    Body,
    /// A form's decoded `payload` field, or else the body.
    Payload,
    /// A form's sorted fields. Any other body must have its hash at the scheme's `body_hash`.
    Fields,
    Id,
    Timestamp,
    Method,
    Url,
    /// The URL with the escapes of its delimiters decoded.
    UnescapedUrl,
    /// The first of these places that has a value.
    Value(Vec<Place>),
}

impl Part {
    pub(super) fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        template(text, Self::Text, |name| {
            Ok(match name {
                "body" => Self::Body,
                "payload" => Self::Payload,
                "fields" => Self::Fields,
                "id" => Self::Id,
                "timestamp" => Self::Timestamp,
                "method" => Self::Method,
                "url" => Self::Url,
                "url:unescaped" => Self::UnescapedUrl,
                _ => {
                    let place = |text| Place::parse_single(text).ok().filter(Place::is_written);
                    let places: Option<_> = name.split('|').map(place).collect();
                    Self::Value(places.ok_or_else(|| {
                        format!(
                            "cannot hold {{{name}}}; it takes {{body}}, {{payload}}, {{fields}}, \
                             {{id}}, {{timestamp}}, {{method}}, {{url}}, {{url:unescaped}}, \
                             {{header:Name}}, {{query:name}}, {{field:name}} and {{/json/pointer}}"
                        )
                    })?)
                }
            })
        })
    }
}
