//! `verify`: senders are never told why they failed, so this is where an operator learns it.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use switchboard_api::Timestamp;
use switchboard_api::http::Headers;
use switchboard_api::verify::{Error, Rejection, parse_time};

use super::Route;
use crate::input;
use crate::output::{self, Output, or_dash};
use crate::place::Place;

#[derive(clap::Args)]
pub struct Args {
    /// The request as it was sent: headers, an empty line, the body [default: standard input]
    file: Option<PathBuf>,
    /// The source that it was sent to; previews is /webhook
    #[arg(long, value_name = "NAME")]
    source: String,
    /// When it arrived, in RFC 3339 or Unix seconds [default: now]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text).ok_or("neither RFC 3339 nor Unix seconds"))]
    at: Option<Timestamp>,
}

impl Args {
    pub fn run(self, place: &Place, out: Output) -> Result<()> {
        let Route { scheme, secrets, .. } = Route::load(&place.state_dir()?, &self.source)?;
        let capture = input::bytes(self.file.as_deref(), 256 << 20)?;
        let (headers, body) = parse(&capture)?;
        let checked = scheme.authenticate(
            &secrets.values,
            &headers,
            body,
            self.at.unwrap_or_else(Timestamp::now),
        );
        let error = match checked
            .and_then(|verified| Ok((verified.secret_position(), verified.event()?)))
        {
            Ok((position, event)) => {
                let record = json!({ "valid": true, "secret": position, "event_id": event.id, "event_type": event.event_type });
                return out.record(&record, || {
                    vec![format!(
                        "Valid under secret {position}: event {}, type {}.",
                        event.id,
                        or_dash(event.event_type.as_ref())
                    )]
                });
            }
            Err(error) => error,
        };
        let advice = match &error {
            Error::Rejected(Rejection::NoMatch | Rejection::Malformed(..)) => {
                scheme.explain(&secrets.values, &headers, body)
            }
            Error::Rejected(Rejection::Skew { .. }) => Some(
                "the signature itself is right; for an old capture, say when it arrived with --at"
                    .into(),
            ),
            _ => None,
        };
        let advice = advice.or((error == Rejection::NoMatch.into()).then(|| {
            format!(
                "{} tried from {}; either the provider has another, or the body was changed",
                secrets.values.len(),
                secrets.place
            )
        }));
        let reason = advice.map_or(error.to_string(), |advice| format!("{error}: {advice}"));
        out.record(&json!({ "valid": false, "reason": reason }), || {
            vec![format!("Invalid: {reason}.")]
        })?;
        bail!("the request does not verify")
    }
}

fn parse(capture: &[u8]) -> Result<(Headers, &[u8])> {
    let mut text =
        capture.strip_prefix("\u{feff}".as_bytes()).unwrap_or(capture).trim_ascii_start();
    if text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"POST ")) {
        text = text.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
    }
    let layout = "a capture is UTF-8: `Name: value` lines, an empty line, then the body";
    let mut fields = [httparse::EMPTY_HEADER; 200];
    let parsed =
        httparse::parse_headers(text, &mut fields).map_err(|error| anyhow!("{error}; {layout}"))?;
    let httparse::Status::Complete((start, fields)) = parsed else {
        bail!("the headers never end; {layout}")
    };
    let headers: Headers = fields.iter().map(|field| (field.name, field.value)).collect();

    let mut body = &text[start..];
    if let Some(length) = headers.get("content-length") {
        let length: usize = length.parse().context("Content-Length is not a number")?;
        match body.split_at_checked(length) {
            Some((declared, extra)) if extra.trim_ascii().is_empty() => {
                if !extra.is_empty() {
                    output::note("Ignoring a trailing newline that Content-Length does not cover.");
                }
                body = declared;
            }
            _ => output::note(format!(
                "Content-Length is {length}, but the captured body is {} bytes.",
                body.len()
            )),
        }
    }
    let chunked =
        headers.get("transfer-encoding").is_some() && body.trim_ascii_end().ends_with(b"\n0");
    ensure!(!chunked, "the body is still chunked; capture it decoded");
    Ok((headers, body))
}
