//! `endpoint …`.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;
use switchboard_worker::outbox::{self, Change, Endpoint, Endpoints, Key, Stored};
use switchboard_worker::send::{Client, Post, SystemResolver, parse_url};
use switchboard_worker::{Config, Timestamp};

use crate::input;
use crate::output::{self, Output, or_dash, time};
use crate::place::Place;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The tenant that the endpoint belongs to; another tenant's is treated as missing
    #[arg(long, global = true)]
    tenant: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add an endpoint, and print its id and secret; the secret is never shown again
    Add {
        /// Where its webhooks go
        url: String,
        /// The exact types that it wants
        #[arg(long = "event", value_name = "TYPE", required = true, num_args = 1.., value_delimiter = ',')]
        events: Vec<String>,
        #[command(flatten)]
        secret: Import,
    },
    /// List the endpoints
    List,
    /// Change an endpoint's URL or replace its types
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Update {
        #[command(flatten)]
        which: Which,
        /// The new URL, for deliveries made from now on
        #[arg(long, group = "change")]
        url: Option<String>,
        /// The new types
        #[arg(long = "event", value_name = "TYPE", group = "change", num_args = 1.., value_delimiter = ',')]
        events: Option<Vec<String>>,
    },
    /// List an endpoint's deliveries, newest first
    Deliveries {
        #[command(flatten)]
        which: Which,
        /// How many; 0 for all
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Send a signed sample event now, and print the answer
    Test(Which),
    /// Give an endpoint a new secret; the old one signs too for 24 hours
    Rotate {
        #[command(flatten)]
        which: Which,
        /// Stop signing with the old secret at once
        #[arg(long)]
        leaked: bool,
        #[command(flatten)]
        secret: Import,
    },
    /// Stop sending to an endpoint
    Disable(Which),
    /// Start sending to it again
    Enable(Which),
    /// Remove an endpoint and its secrets
    Remove(Which),
}

#[derive(clap::Args)]
struct Which {
    /// The endpoint's id, from `endpoint list`
    id: i64,
}

#[derive(clap::Args)]
struct Import {
    /// Read the secret from standard input, in place of generating one
    #[arg(long)]
    import_secret: bool,
}

impl Import {
    fn read(&self) -> Result<Option<String>> {
        self.import_secret.then(|| input::secret("Paste the secret:")).transpose()
    }
}

impl Args {
    pub async fn run(self, place: &Place, out: Output) -> Result<()> {
        let (config, ledger) = place.ledger().await?;
        let (tenant, stored) = (self.tenant.as_deref(), Stored::without_key(&ledger));
        let with_key = async || Stored::open(&ledger, Key::load(&config.key_file)?).await;
        let find = async |which: Which| stored.get(which.id, tenant).await;
        let change = async |which, change: Change| {
            print(out, &[stored.update(find(which).await?.id, &change).await?])
        };
        match self.command {
            Command::Add { url, events, secret } => {
                let (endpoint, secret) =
                    with_key().await?.add(&url, &events, tenant, secret.read()?.as_deref()).await?;
                warn_if_private(&config, &url);
                print_secret(out, &endpoint, &secret)
            }
            Command::List => print(out, &stored.list(tenant).await?),
            Command::Update { which, url, events } => {
                url.iter().for_each(|url| warn_if_private(&config, url));
                change(which, Change { url, events, active: None }).await
            }
            Command::Deliveries { which, limit } => {
                let (id, limit) = (
                    find(which).await?.id.to_string(),
                    if limit == 0 { usize::MAX } else { limit },
                );
                let header = ["MESSAGE", "EVENT", "STATE", "ATTEMPTS", "DUE", "ERROR"];
                out.table(&ledger.endpoint_deliveries(&id, limit).await?, header, |d| {
                    let (attempts, due) =
                        (d.attempts.len().to_string(), or_dash(d.due_at.map(time)));
                    [
                        d.message.to_string(),
                        d.event_id.clone(),
                        d.state.clone(),
                        attempts,
                        due,
                        or_dash(d.error.as_ref()),
                    ]
                })
            }
            Command::Test(which) => {
                test(&config, &with_key().await?, &find(which).await?, out).await
            }
            Command::Rotate { which, leaked, secret } => {
                let endpoint = find(which).await?;
                let secret = with_key()
                    .await?
                    .rotate(endpoint.id, secret.read()?.as_deref(), leaked, Timestamp::now())
                    .await?;
                print_secret(out, &endpoint, &secret)
            }
            Command::Disable(which) => {
                change(which, Change { active: Some(false), ..Change::default() }).await
            }
            Command::Enable(which) => {
                change(which, Change { active: Some(true), ..Change::default() }).await
            }
            Command::Remove(which) => {
                let id = find(which).await?.id;
                stored.remove(id).await?;
                out.record(&json!({ "id": id, "removed": true }), || {
                    vec![format!("Removed endpoint {id}.")]
                })
            }
        }
    }
}

async fn test(config: &Config, stored: &Stored, endpoint: &Endpoint, out: Output) -> Result<()> {
    let (id, now) = (endpoint.id.to_string(), Timestamp::now());
    let signer = stored.find(&[&id], now).await.map_err(|error| anyhow!(error))?.pop();
    let signer = signer.with_context(|| {
        format!("endpoint {id} is disabled: run `switchboard endpoint enable {id}`")
    })?;
    let post = Post {
        url: &endpoint.url,
        id: &uuid::Uuid::now_v7().to_string(),
        secrets: Some(&signer.secrets),
        body: outbox::render("switchboard.test", now, r#"{"test":true}"#).into(),
        now,
        timeout: config.outbox.timeout,
    };
    let reply = Client::guarded(config, Arc::new(SystemResolver))?.post(post).await;
    out.record(&reply, || {
        reply
            .status
            .iter()
            .map(|status| format!("Answered {status}."))
            .chain(reply.output.lines().map(String::from))
            .collect()
    })?;
    if let Some(error) = reply.error {
        bail!("endpoint {id}: {error}");
    }
    Ok(())
}

/// Only a warning, and only for a literal: the guard decides at each attempt.
fn warn_if_private(config: &Config, url: &str) {
    let literal =
        parse_url(url).ok().and_then(|url| url.host_str()?.trim_matches(['[', ']']).parse().ok());
    if let Some(Err(refusal)) =
        literal.map(|address| config.outbox.allowed_hosts.check_address(address))
    {
        output::note(format!("warning: its deliveries will be {refusal}"));
    }
}

fn print(out: Output, endpoints: &[Endpoint]) -> Result<()> {
    out.table(endpoints, ["ID", "STATE", "TENANT", "EVENTS", "URL"], |endpoint| {
        let state = if endpoint.active { "active" } else { "disabled" };
        [
            endpoint.id.to_string(),
            state.into(),
            or_dash(endpoint.tenant.as_ref()),
            endpoint.events.join(","),
            endpoint.url.clone(),
        ]
    })
}

fn print_secret(out: Output, endpoint: &Endpoint, secret: &str) -> Result<()> {
    let mut record = json!(endpoint);
    record["secret"] = secret.into();
    out.record(&record, || vec![format!("id      {}", endpoint.id), format!("secret  {secret}")])
}
