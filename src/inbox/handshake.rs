//! The challenges with which three providers check a URL. None is stored.

use super::Source;
use super::route::refuse;
use crate::config::ConfigError;
use crate::http::Response;
use crate::json::{self, Object};
use crate::receiver::Answer;
use crate::store::Files;
use crate::verify::{self, Handshake, Scheme, Verified};

/// Answers Slack's or Zoom's challenge, if this is one. Zoom's answer is a MAC of the sender's
/// text, so it must never be given for a request that was not verified.
pub(super) fn after_verifying(
    scheme: &Scheme,
    verified: &Verified<'_>,
    secret: &str,
) -> Option<Answer> {
    let challenge = |kind: &str, pointers: [&str; 2]| {
        let text = str::from_utf8(verified.body()).ok().filter(|text| text.contains(kind))?;
        let found = json::pick(text, &pointers).ok()?;
        found[1].string().filter(|_| found[0].string().as_deref() == Some(kind))
    };
    let response = match scheme.handshake()? {
        Handshake::Slack => Response::text(challenge("url_verification", ["/type", "/challenge"])?),
        Handshake::Zoom => {
            let token = challenge("endpoint.url_validation", ["/event", "/payload/plainToken"])?;
            // A verified challenge can be replayed but not changed, and Zoom's tokens have no colon;
            // refusing one keeps the answer from ever being a valid `v0:time:body` signature.
            if token.contains(':') {
                return Some(refuse(400, "the handshake's token looks like signed text"));
            }
            let mac = verify::hmac_sha256(secret.as_bytes(), &[token.as_bytes()]);
            let body = Object::default().with("plainToken", &token);
            Response::json(200, body.with("encryptedToken", hex::encode(mac)))
        }
        Handshake::Meta => return None,
    };
    Some(Answer::unstored(response, "handshake"))
}

/// Answers Meta's GET, which carries a token of its own and no signature.
pub(super) fn meta(files: &dyn Files, source: &Source, query: &str) -> Result<Answer, ConfigError> {
    let tokens = source.verify_tokens(files)?;
    let field = |name: &str| {
        let mut fields = form_urlencoded::parse(query.as_bytes());
        fields.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    let offered = field("hub.verify_token").unwrap_or_default();
    if !tokens.values.iter().any(|token| verify::same_secret(token.as_bytes(), offered.as_bytes()))
    {
        return Ok(refuse(400, format!("hub.verify_token is not in {}", tokens.place)));
    }
    Ok(match (field("hub.mode").as_deref(), field("hub.challenge")) {
        (Some("subscribe"), Some(challenge)) => {
            Answer::unstored(Response::text(challenge), "handshake")
        }
        _ => refuse(400, "a handshake needs hub.mode=subscribe and hub.challenge"),
    })
}
