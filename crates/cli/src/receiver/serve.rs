//! `serve` and `sweep`. Neither reads the key or opens the ledger.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use prometheus_client::registry::Registry;
use serde_json::json;
use switchboard_api::previews;
use switchboard_host::{Host, Metrics, Options, Report};

use crate::daemon::{self, MetricsArgs};
use crate::output::Output;
use crate::place::Place;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    addr: String,
    /// Let one sandbox serve many requests: faster, but they are no longer isolated from each other
    #[arg(long)]
    reuse_instances: bool,
    /// Run your own build of the component
    #[arg(long, value_name = "FILE")]
    component: Option<PathBuf>,
    #[command(flatten)]
    metrics: MetricsArgs,
}

impl Args {
    pub async fn run(self, place: &Place) -> Result<()> {
        let (shutdown, dir) = (daemon::start()?, place.state_dir()?);
        let mut options = Options::new(dir.path());
        options.settings.check()?;
        options.reuse_instances = self.reuse_instances;
        if let Some(file) = &self.component {
            options.component = std::fs::read(file)
                .with_context(|| format!("cannot read {}", file.display()))?
                .into();
        }
        if let Err(error) = previews::secrets(&dir, &options.settings) {
            tracing::warn!(%error, "/webhook will answer 500");
        }
        let state_dir = dir.path().display().to_string();
        // Bound first: a port in use is then reported at once, and early senders wait their turn.
        let listener = daemon::listen(&self.addr, "--addr").await?;
        if let Some(addr) = &self.metrics.metrics_addr {
            let mut registry = Registry::default();
            options.metrics = Some(Metrics::register(&mut registry));
            daemon::serve_metrics(addr, registry, dir, None).await?;
        }
        let host = Host::new(options)?;
        tracing::info!(url = format!("http://{}", listener.local_addr()?), state_dir, "listening");
        host.serve(listener, shutdown).await;
        Ok(())
    }
}

pub async fn sweep(place: &Place, out: Output) -> Result<()> {
    let host = Host::new(Options::new(place.state_dir()?.path()))?;
    let Report { finished, deleted, pruned, problems } = host.sweep().await?;
    out.record(&json!({ "finished": finished, "deleted": deleted, "pruned": pruned }), || {
        vec![format!("Finished {finished} commits, deleted {deleted} unclaimed files and pruned {pruned} markers.")]
    })?;
    if !problems.is_empty() {
        bail!(problems.join("; "));
    }
    Ok(())
}
