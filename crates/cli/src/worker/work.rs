//! `work`.

use anyhow::Result;
use prometheus_client::registry::Registry;
use switchboard_worker::{Metrics, Worker};

use crate::daemon::monitor::{self, MetricsArgs};
use crate::daemon::{self, Signals};
use crate::place::Place;

#[derive(clap::Args)]
pub struct Args {
    /// Do what is due, then exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    metrics: MetricsArgs,
}

impl Args {
    pub async fn run(self, place: &Place) -> Result<()> {
        daemon::run(async |signals| self.work(place, signals).await).await
    }

    async fn work(self, place: &Place, signals: Signals) -> Result<()> {
        let Signals { shutdown, hangups: _hangups } = signals;
        let config = place.config()?;
        let state_dir = config.state_dir.clone();
        let mut worker = Worker::new(config).await?;
        if let Some(addr) = &self.metrics.metrics_addr {
            let mut registry = Registry::default();
            worker = worker.metrics(Metrics::register(&mut registry));
            monitor::serve(addr, registry, &state_dir, Some(worker.ledger().clone())).await?;
        }
        // On a worker thread, so that starting an attempt needs no hand-off.
        let work = tokio::spawn(async move {
            let result = if self.once {
                worker.run_once_or(shutdown).await
            } else {
                worker.run(shutdown).await
            };
            worker.ledger().close().await;
            result
        });
        Ok(work.await??)
    }
}
