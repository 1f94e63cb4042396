//! Stores events that the operator vouches for, from JSON lines.

use std::io::{BufRead, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use switchboard_api::config::{ConfigError, decode};
use switchboard_api::inbox::{Envelope, Source, SourceName};
use switchboard_api::verify::{Event, Payload, parse_time};
use uuid::Uuid;

use crate::ledger::{BATCH_BYTES, BATCH_MESSAGES, NewMessage};
use crate::{Config, Error, Ledger, Result, StateDir};

/// What [`ingest`] did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Ingested {
    /// New messages.
    pub stored: usize,
    /// Events that the ledger already had.
    pub duplicates: usize,
}

/// Stores each line's event, calling `progress` after each batch. It stops at a bad line, with the
/// lines before it stored; running it again adds only what is missing.
pub async fn ingest(
    ledger: &Ledger,
    config: &Config,
    source: &SourceName,
    mut lines: impl BufRead,
    mut progress: impl FnMut(Ingested),
) -> Result<Ingested> {
    let handled = config.handlers.iter().any(|handler| handler.source == **source);
    if !handled && Source::load(&StateDir::open(&config.state_dir)?, source)?.is_none() {
        let name = &**source;
        return Err(Error::Refused(format!(
            "unknown source `{name}`: no handler names it, and it is not in `switchboard source list`"
        )));
    }
    let limit = config.settings.max_body_bytes()?;
    let (mut total, mut batch, mut bytes, mut line) =
        (Ingested::default(), Vec::new(), 0, Vec::new());
    for number in 1.. {
        line.clear();
        let read = (&mut lines).take(limit as u64 + 1).read_until(b'\n', &mut line);
        read.map_err(|error| Error::File("cannot read the events".into(), error))?;
        let parsed = match line.len() > limit {
            true => Err(format!("is longer than {limit} bytes")),
            false => parse(&line, source, config),
        };
        let problem = parsed.map(|message| batch.extend(message)).err();
        bytes += line.len();
        if line.is_empty()
            || problem.is_some()
            || batch.len() == BATCH_MESSAGES
            || bytes >= BATCH_BYTES
        {
            let offered = batch.len();
            let stored =
                ledger.accept(std::mem::take(&mut batch), Timestamp::now()).await?.events.len();
            (total.stored, total.duplicates, bytes) =
                (total.stored + stored, total.duplicates + offered - stored, 0);
            progress(total);
        }
        if let Some(problem) = problem {
            let problem = format!(
                "{problem}. The lines before it are stored; correct it and ingest them all again"
            );
            return Err(ConfigError::new(format!("line {number}"), problem).into());
        }
        if line.is_empty() {
            break;
        }
    }
    Ok(total)
}

/// `None` for a blank line.
fn parse(line: &[u8], source: &SourceName, config: &Config) -> Result<Option<NewMessage>, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Line<'a> {
        event_id: String,
        event_type: String,
        #[serde(borrow)]
        payload: &'a RawValue,
        subject: Option<String>,
        #[serde(borrow)]
        occurred_at: Option<&'a RawValue>,
    }

    let text = decode("", line).map_err(|error| error.problem)?.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let line: Line<'_> = serde_json::from_str(text).map_err(|error| {
        format!(
            "{} (each line must be one JSON object)",
            error.to_string().replace(" at line 1 ", " at ")
        )
    })?;
    if line.event_id.trim().is_empty() {
        return Err("`event_id` is blank".into());
    }
    let time = |raw: &RawValue| {
        parse_time(raw.get().trim_matches('"'))
            .ok_or("`occurred_at` is neither RFC 3339 nor a Unix time")
    };
    let event = Event {
        id: line.event_id,
        event_type: Some(line.event_type),
        subject: line.subject,
        occurred_at: line.occurred_at.map(time).transpose()?,
        payload: Payload::Json(line.payload.get().into()),
    };
    let envelope =
        Envelope::new(source, &event, Some("application/json"), Uuid::new_v4(), Timestamp::now());
    Ok(Some(NewMessage::from_inbox(&envelope, &event.payload, config)))
}
