//! Swapping a running worker's plan.

use std::sync::Arc;

use tokio::sync::watch;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::send::Client;

/// Gives a [`Worker`](crate::Worker) a new configuration while it runs.
#[derive(Clone)]
pub struct Reloader(pub(crate) watch::Sender<Arc<Plan>>);

impl Reloader {
    /// Swaps the plan whole. What is running finishes under the old one, and nothing is dropped. If
    /// the configuration or a file that it names is bad, nothing changes.
    pub fn reload(&self, config: Config) -> Result<()> {
        let old = self.0.borrow().clone();
        if config.database != old.config().database || config.state_dir != old.config().state_dir {
            return Err(Error::Refused(
                "`database` and `state_dir` change only with a restart".into(),
            ));
        }
        config.check_trust()?;
        Client::trusting(config.ca_file.as_deref())?;
        for handler in &config.handlers {
            handler.secrets()?;
            handler.headers()?;
        }
        self.0.send_replace(Arc::new(Plan::new(config)?));
        Ok(())
    }
}
