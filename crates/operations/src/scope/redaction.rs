//! What is left out of an endpoint, a delivery or a message for those who may not see all of it.

use std::borrow::Cow;

use switchboard_api::inbox::Envelope;
use switchboard_api::refused::sounds_secret;
use switchboard_ledger::{Attempt, Delivery, Endpoint, Intervention};

/// The actor of whatever is done in the portal. No token's name can have a space.
pub(crate) const CUSTOMER: &str = "portal user";
/// Stands for anyone else who acted on a message.
const OPERATOR: &str = "operator";
/// Stands for a URL's query.
const HIDDEN_QUERY: &str = "?…";

/// What to leave out. The default leaves out nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Redaction {
    /// The queries of endpoints' URLs and of providers' requests, where people often put a token.
    pub(crate) queries: bool,
    /// The names of the operator's users and tokens.
    pub(crate) actors: bool,
}

impl Redaction {
    pub(crate) fn endpoint(self, endpoint: &mut Endpoint) {
        self.url(&mut endpoint.url);
        if let Some(actor) =
            endpoint.pause.paused_by.as_mut().filter(|by| self.actors && *by != CUSTOMER)
        {
            *actor = OPERATOR.into();
        }
    }

    pub(crate) fn delivery(self, delivery: &mut Delivery) {
        delivery.url.iter_mut().for_each(|url| _ = self.url(url));
        delivery.attempts.iter_mut().for_each(|attempt| self.attempt(attempt));
    }

    pub(crate) fn attempt(self, attempt: &mut Attempt) {
        // An error page or a redirect often repeats the URL, perhaps with `&` escaped.
        let query = attempt.url.as_mut().and_then(|url| self.url(url)).unwrap_or_default();
        for pair in query.split(['&', '#']).filter(|pair| !pair.is_empty()) {
            attempt.output = attempt.output.replace(pair, "…");
        }
    }

    /// For the query of a provider's request.
    pub(crate) fn query(self, query: String) -> String {
        if self.queries { "…".into() } else { query }
    }

    /// For a message's stored body, before a jq program reads it.
    pub(crate) fn body(self, body: &str) -> Cow<'_, str> {
        self.changing_query(body, |query| self.query(query))
    }

    /// For a stored body that a listener sends on. An application may need the query, so only the
    /// parameters whose names suggest a credential are left out.
    pub(crate) fn body_to_forward(self, body: &str) -> Cow<'_, str> {
        let is_plain = |pair: &&str| {
            form_urlencoded::parse(pair.as_bytes())
                .all(|(name, _)| !sounds_secret(&name.to_lowercase()))
        };
        self.changing_query(body, |query| {
            Vec::from_iter(query.split('&').filter(is_plain)).join("&")
        })
    }

    /// Changes the query in a stored body, if it has one and queries must be hidden.
    fn changing_query(self, body: &str, change: impl FnOnce(String) -> String) -> Cow<'_, str> {
        let may_have_query = self.queries && body.contains(r#""query":"#);
        match may_have_query.then(|| Envelope::parse(body)) {
            Some(Ok((mut envelope, payload))) if envelope.query.is_some() => {
                envelope.query = envelope.query.map(change);
                envelope.render(&payload, |parts| parts.concat()).into()
            }
            _ => body.into(),
        }
    }

    /// For the URL that a stored source's provider calls.
    pub(crate) fn source_url(self, mut url: String) -> String {
        self.url(&mut url);
        url
    }

    /// `reader` still sees its own name.
    pub(crate) fn action(self, action: &mut Intervention, reader: &str) {
        if self.actors && action.actor != reader && action.actor != CUSTOMER {
            action.actor = OPERATOR.into();
        }
    }

    /// Hides a URL's query if it must be hidden, and returns what was taken out.
    fn url(self, url: &mut String) -> Option<String> {
        let start = url.find('?').filter(|_| self.queries)?;
        let query = url[start + 1..].to_owned();
        url.replace_range(start.., HIDDEN_QUERY);
        Some(query)
    }
}
