//! Finds the configuration and the state directory, the same way for every command.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use switchboard_api::config::Settings;
use switchboard_worker::{Config, Ledger, StateDir};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Place {
    /// The worker's configuration [default: switchboard.toml]
    #[arg(long, global = true, value_name = "FILE", env = "SWITCHBOARD_CONFIG")]
    config: Option<std::ffi::OsString>,
    /// The state directory [default: SWITCHBOARD_STATE_DIR, state_dir in the configuration, or .switchboard]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Place {
    pub fn config_path(&self) -> PathBuf {
        self.config
            .clone()
            .filter(|path| !path.is_empty())
            .map_or(Config::FILE.into(), PathBuf::from)
    }

    pub fn state_path(&self) -> Result<PathBuf> {
        match self
            .state_dir
            .clone()
            .or(Settings::from_env().get(Settings::STATE_DIR).map(PathBuf::from))
        {
            Some(path) => Ok(path),
            None => Ok(Config::load_state_dir(&self.config_path())?),
        }
    }

    pub fn state_dir(&self) -> Result<StateDir> {
        Ok(StateDir::open(&self.state_path()?)?)
    }

    pub fn config(&self) -> Result<Config> {
        let path = self.config_path();
        ensure!(
            path.try_exists().unwrap_or(true),
            "there is no {}: run `switchboard init`, go to where you ran it, or pass --config",
            path.display()
        );
        let mut config = Config::load(&path)?;
        config.state_dir = std::path::absolute(self.state_path()?)?;
        Ok(config)
    }

    pub async fn ledger(&self) -> Result<(Config, Ledger)> {
        let config = self.config()?;
        let ledger = Ledger::open(&config).await?;
        Ok((config, ledger))
    }
}
