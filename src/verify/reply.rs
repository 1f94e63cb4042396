//! Answers and handshakes, as a scheme describes them. `answer` chooses among them.

use super::place::{Condition, Place, template};
use crate::http::Response;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// An answer, which may be made from the request's own values.
#[derive(Debug, Clone)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) content_type: Option<String>,
    pub(super) body: Vec<Said>,
}

/// A piece of an answer's body.
#[derive(Debug, Clone)]
pub(super) enum Said {
    Text(String),
    Value(Place),
    /// The scheme's MAC of a value, which proves that we hold the secret.
    Mac(Place),
}

/// A request that gets an answer of its own, such as the challenge with which a URL is checked.
#[derive(Debug, Clone)]
pub(super) struct Handshake {
    pub(super) method: &'static str,
    pub(super) when: Vec<Condition>,
    /// Whether it is answered only after its signature has been verified.
    pub(super) signed: bool,
    /// Where it carries a verify token.
    pub(super) token: Option<Place>,
    /// Whether it is an event too.
    pub(super) store: bool,
    pub(super) reply: Reply,
}

impl Said {
    pub(super) fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        template(text, Self::Text, |name| match name.strip_prefix("mac:") {
            Some(place) => Place::parse_single(place).map(Self::Mac),
            None => Place::parse_single(name).map(Self::Value),
        })
    }

    pub(super) fn place(&self) -> Option<&Place> {
        match self {
            Self::Text(_) => None,
            Self::Value(place) | Self::Mac(place) => Some(place),
        }
    }
}

impl Reply {
    pub(super) fn empty(status: u16) -> Self {
        Self { status, content_type: None, body: Vec::new() }
    }

    pub(super) fn media_type(&self) -> &str {
        self.content_type.as_deref().unwrap_or(PLAIN_TEXT).split(';').next().unwrap_or_default()
    }

    pub(super) fn response(&self, body: String) -> Response {
        let content_type = match &self.content_type {
            None if body.is_empty() => return Response::empty(self.status),
            named => named.clone().unwrap_or(PLAIN_TEXT.into()),
        };
        // The body may be the sender's own text, which a browser must not take for a page.
        let response = Response { body, ..Response::empty(self.status) };
        response.with("content-type", content_type).with("x-content-type-options", "nosniff")
    }
}

impl Handshake {
    pub(super) fn new() -> Self {
        let reply = Reply::empty(200);
        Self { method: "POST", when: Vec::new(), signed: true, token: None, store: false, reply }
    }

    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        let conditions = self.when.iter().map(|condition| &condition.place);
        conditions.chain(&self.token).chain(self.reply.body.iter().filter_map(Said::place))
    }
}
