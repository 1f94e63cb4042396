//! The file as it is written, with its defaults, before it is checked.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::github::GitHubTable;
use super::keys::KeysConfig;
use super::sections::{LifecycleConfig, OutboxConfig, PortalConfig};
use super::values::{lease, node_name, optional_url, positive};

/// `Handlers` is what the `[[handler]]` tables are read as, so that they can be passed over.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, bound = "Handlers: Deserialize<'de> + Default")]
pub(super) struct File<Handlers> {
    pub(super) state_dir: PathBuf,
    pub(super) database: Spanned<String>,
    pub(super) key_file: PathBuf,
    pub(super) ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "positive")]
    pub(super) retention: Duration,
    #[serde(deserialize_with = "lease")]
    pub(super) lease: Duration,
    #[serde(deserialize_with = "positive")]
    pub(super) shutdown_grace: Duration,
    #[serde(deserialize_with = "node_name")]
    pub(super) node: Option<String>,
    #[serde(deserialize_with = "optional_url")]
    pub(super) heartbeat_url: Option<Url>,
    #[serde(deserialize_with = "positive")]
    pub(super) audit_retention: Duration,
    pub(super) max_refused_bytes: usize,
    pub(super) handler: Handlers,
    pub(super) outbox: OutboxConfig,
    pub(super) portal: PortalConfig,
    pub(super) keys: KeysConfig,
    pub(super) lifecycle: Option<LifecycleConfig>,
    pub(super) github: Option<Spanned<GitHubTable>>,
}

pub(super) const DEFAULT_STATE_DIR: &str = ".switchboard";

impl<Handlers: Default> Default for File<Handlers> {
    fn default() -> Self {
        Self {
            state_dir: DEFAULT_STATE_DIR.into(),
            database: Spanned::new(0..0, "sqlite://switchboard.db".into()),
            key_file: "switchboard.key".into(),
            ca_file: None,
            retention: Duration::from_hours(100 * 24),
            lease: Duration::from_secs(30),
            shutdown_grace: Duration::from_secs(10),
            node: None,
            heartbeat_url: None,
            audit_retention: Duration::from_hours(400 * 24),
            max_refused_bytes: 64_000_000,
            handler: Handlers::default(),
            outbox: OutboxConfig::default(),
            portal: PortalConfig::default(),
            keys: KeysConfig::default(),
            lifecycle: None,
            github: None,
        }
    }
}
