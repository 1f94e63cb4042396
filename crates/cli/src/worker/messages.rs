//! `list`, `show`, `replay`, `ingest`, `tail`, `emit` and `migrate`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use switchboard_api::inbox::SourceName;
use switchboard_worker::ledger::{self, Filter, Record, Replayed, State};
use switchboard_worker::{Ingested, Ledger, Timestamp, outbox};

use crate::input;
use crate::output::{self, Output, or_dash, time};
use crate::place::Place;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    narrow: Narrow,
    /// Only pending, processed, failed, superseded or unhandled ones
    #[arg(long)]
    state: Option<State>,
    /// How many; 0 for all
    #[arg(long, default_value_t = 100)]
    limit: usize,
}

#[derive(clap::Args)]
struct Narrow {
    /// Only this source's: a name, previews or outbox
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only with this event id
    #[arg(long, value_name = "EVENT_ID")]
    event: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
}

impl Narrow {
    fn filter(self, state: Option<State>) -> Filter {
        let source = self.source.map(|source| source.to_lowercase());
        Filter { source, event_id: self.event, tenant: self.tenant, state, ..Filter::default() }
    }
}

impl List {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        const PAGE: usize = 10_000;
        let (_, ledger) = place.ledger().await?;
        let mut filter = self.narrow.filter(self.state);
        let mut left = if self.limit == 0 { usize::MAX } else { self.limit };
        loop {
            let size = left.min(PAGE);
            let mut page = ledger.list(&filter, size + 1).await?;
            let more = page.len() > size;
            page.truncate(size);
            out.table(&page, ["ID", "SOURCE", "TYPE", "STATE", "RECEIVED", "EVENT"], |record| {
                let Record { id, source, event_type, state, received_at, event_id, .. } = record;
                [
                    id.to_string(),
                    source.clone(),
                    or_dash(event_type.as_ref()),
                    state.as_str().into(),
                    time(*received_at),
                    event_id.clone(),
                ]
            })?;
            (left, filter.before) = (left - size, page.last().map(|record| record.id));
            if more && left == 0 {
                output::note(format!(
                    "These are the newest {}; --limit 0 lists them all.",
                    self.limit
                ));
            }
            if !more || left == 0 || output::is_closed() {
                return Ok(());
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Show {
    /// The message's id, from `list`
    id: i64,
    /// Only if it is this tenant's
    #[arg(long)]
    tenant: Option<String>,
}

impl Show {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        let detail = place.ledger().await?.1.show(self.id, self.tenant.as_deref()).await?;
        out.record(&detail, || {
            let record = detail.record.clone();
            let fields = [
                ("id", Some(record.id.to_string())),
                ("source", Some(record.source)),
                ("tenant", record.tenant),
                ("event", Some(record.event_id)),
                ("type", record.event_type),
                ("subject", record.subject),
                ("label", record.label),
                ("state", Some(record.state.as_str().into())),
                ("occurred", record.occurred_at.map(time)),
                ("received", Some(time(record.received_at))),
            ];
            let mut lines: Vec<_> = fields
                .into_iter()
                .filter_map(|(name, value)| Some(format!("{name:10}{}", value?)))
                .collect();
            lines.extend(
                detail.deliveries.iter().flat_map(|delivery| {
                    [String::new()].into_iter().chain(super::describe(delivery))
                }),
            );
            lines.push(String::new());
            lines.extend(detail.payload.get().lines().map(|line| line.replace('\t', "  ")));
            lines
        })
    }
}

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    narrow: Narrow,
    /// Only this message
    #[arg(long)]
    id: Option<i64>,
    /// failed, or unhandled to look for a handler again
    #[arg(long, default_value = "failed")]
    state: State,
    /// Emitted messages, in place of inbound ones
    #[arg(long)]
    outbox: bool,
    /// Only deliveries to this endpoint
    #[arg(long, value_name = "ID", requires = "outbox")]
    endpoint: Option<String>,
}

impl Replay {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        let (config, ledger) = place.ledger().await?;
        let filter = Filter { id: self.id, ..self.narrow.filter(Some(self.state)) };
        let outbox = self.outbox || filter.source.as_deref() == Some(ledger::OUTBOX);
        let replay = ledger::Replay { outbox, endpoint: self.endpoint, filter };
        let bar = output::progress("replayed");
        let done = ledger
            .replay(&config, &replay, Timestamp::now(), move |so_far| {
                bar.set_position(so_far.replayed as u64)
            })
            .await?;
        out.record(&done, || {
            let Replayed { replayed, superseded, unhandled } = done;
            let mut lines = vec![format!("Due again: {replayed}.")];
            lines.extend(
                (superseded > 0).then(|| format!("Superseded by a newer job: {superseded}.")),
            );
            lines.extend((unhandled > 0).then(|| format!("Still with no handler: {unhandled}.")));
            lines
        })
    }
}

#[derive(clap::Args)]
pub struct Ingest {
    /// Lines with event_id, event_type, payload, and optionally subject and occurred_at [default: standard input]
    file: Option<PathBuf>,
    /// The source that they belong to
    #[arg(long, value_name = "NAME")]
    source: SourceName,
}

impl Ingest {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        let ((config, ledger), bar) = (place.ledger().await?, output::progress("events read"));
        let progress =
            move |so_far: Ingested| bar.set_position((so_far.stored + so_far.duplicates) as u64);
        let done = switchboard_worker::ingest(
            &ledger,
            &config,
            &self.source,
            input::open(self.file.as_deref())?,
            progress,
        )
        .await?;
        out.record(&done, || {
            vec![format!("Stored {}; already there: {}.", done.stored, done.duplicates)]
        })
    }
}

#[derive(clap::Args)]
pub struct Tail {
    /// Start with this many recent events
    #[arg(long, short = 'n', default_value_t = 10)]
    recent: usize,
}

impl Tail {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        let mut tail = place.ledger().await?.1.tail(self.recent).await?;
        while !output::is_closed() {
            let events = tail.poll().await?;
            for event in &events {
                out.record(event, || {
                    let kind = json!(event.kind).as_str().unwrap_or_default().replace('_', " ");
                    let to = event
                        .handler
                        .clone()
                        .or(event.endpoint.as_ref().map(|id| format!("endpoint {id}")));
                    let head = format!(
                        "{}  {kind:9}  {}  {}  {}",
                        time(event.time),
                        event.id,
                        event.source,
                        or_dash(event.event_type.as_ref())
                    );
                    vec![
                        [Some(head), to, event.error.clone()]
                            .into_iter()
                            .flatten()
                            .collect::<Vec<_>>()
                            .join("  "),
                    ]
                })?;
            }
            if events.is_empty() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Emit {
    /// The event's type
    #[arg(value_name = "TYPE")]
    event_type: String,
    /// Makes a repeat with the same content harmless
    #[arg(long)]
    key: Option<String>,
    /// Send only to this tenant's endpoints
    #[arg(long)]
    tenant: Option<String>,
}

impl Emit {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        let (_, ledger) = place.ledger().await?;
        // Room for a byte-order mark and a line ending; the database applies the limit itself.
        let payload = input::text(None, outbox::MAX_PAYLOAD_BYTES + 5)?;
        let (idempotency_key, tenant) = (self.key.as_deref(), self.tenant.as_deref());
        let id = ledger
            .emit(outbox::Emit {
                event_type: &self.event_type,
                payload: payload.trim(),
                idempotency_key,
                tenant,
            })
            .await?;
        out.record(&json!({ "event_id": id }), || vec![id.clone()])
    }
}

pub async fn migrate(place: &Place, out: Output) -> Result<()> {
    place.ledger().await?.1.close().await;
    out.record(&json!({ "version": Ledger::VERSION }), || {
        vec![format!("The ledger is at version {}.", Ledger::VERSION)]
    })
}
