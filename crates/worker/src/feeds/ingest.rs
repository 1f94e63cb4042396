//! Stores events that the operator vouches for, from JSON lines.

use std::io::{BufRead, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use switchboard_api::config::{ConfigError, decode};
use switchboard_api::inbox::{Envelope, Source, SourceName};
use switchboard_api::verify::{Event, Payload, parse_time};
use switchboard_ledger::{BATCH_BYTES, BATCH_MESSAGES, Ledger, NewMessage};
use uuid::Uuid;

use super::pipeline::{self, Step, Storing};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::state_dir::StateDir;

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
    // A machine that only serves the API may have no state directory, and then knows no source by it.
    let is_set_up = || {
        Ok::<_, Error>(
            config.state_dir.exists()
                && Source::load(&StateDir::open(&config.state_dir)?, source)?.is_some(),
        )
    };
    if !handled && !is_set_up()? {
        let name = &**source;
        return Err(Error::Refused(format!(
            "unknown source `{name}`: no handler names it, and it is not in `switchboard source list`"
        )));
    }
    let plan = Plan::new(config.clone())?;
    let limit = config.settings.max_body_bytes()?;
    let mut total = Ingested::default();
    let mut batch = Batch::default();
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let read = (&mut lines).take(limit as u64 + 1).read_until(b'\n', &mut line);
        let is_end =
            read.map_err(|error| Error::File("cannot read the events".into(), error))? == 0;
        let parsed = match line.len() > limit {
            true => Err(format!("is longer than {limit} bytes")),
            false => parse(&line, source, &plan),
        };
        let problem = parsed.map(|messages| batch.add(number, messages)).err();
        if is_end || problem.is_some() || batch.is_full() {
            std::mem::take(&mut batch).store(ledger, &mut total).await?;
            progress(total);
        }
        if let Some(problem) = problem {
            return Err(bad_line(number, &problem));
        } else if is_end {
            break;
        }
    }
    Ok(total)
}

#[derive(Default)]
struct Batch {
    messages: Vec<NewMessage>,
    /// The line that each came from.
    line_numbers: Vec<usize>,
    bytes: usize,
}

impl Batch {
    fn add(&mut self, line_number: usize, messages: Vec<NewMessage>) {
        for message in messages {
            self.bytes += message.body.len();
            self.line_numbers.push(line_number);
            self.messages.push(message);
        }
    }

    fn is_full(&self) -> bool {
        self.messages.len() >= BATCH_MESSAGES || self.bytes >= BATCH_BYTES
    }

    async fn store(self, ledger: &Ledger, total: &mut Ingested) -> Result<()> {
        let (mut storing, mut stored) = (Storing::new(&self.messages), 0);
        while let Some(step) = storing.next(ledger, Timestamp::now()).await? {
            match step {
                Step::Committed(accepted) => stored += accepted.stored,
                Step::Refused { position, why } => {
                    return Err(bad_line(self.line_numbers[position], &why));
                }
            }
        }
        total.stored += stored;
        total.duplicates += self.messages.len() - stored;
        Ok(())
    }
}

fn bad_line(number: usize, problem: &str) -> Error {
    let problem =
        format!("{problem}. The lines before it are stored; correct it and ingest them all again");
    ConfigError::new(format!("line {number}"), problem).into()
}

/// A blank line gives no message.
fn parse(line: &[u8], source: &SourceName, plan: &Plan) -> Result<Vec<NewMessage>, String> {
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
        return Ok(Vec::new());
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
    Ok(pipeline::from_delivery(plan, &envelope, &event.payload))
}
