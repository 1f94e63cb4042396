//! The whole configuration, and how it is read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use switchboard_api::config::{ConfigError, Settings};
use switchboard_api::previews;
use switchboard_ledger::{Access, Database, Ledger, Options};
use toml::Spanned;
use url::Url;

use super::file::{DEFAULT_STATE_DIR, File};
use super::first_use::LedgerMarks;
use super::github::GitHubConfig;
use super::handler::HandlerConfig;
use super::handler_table::HandlerTable;
use super::keys::KeysConfig;
use super::sections::{LifecycleConfig, OutboxConfig, PortalConfig};
use super::trust;
use super::values::{NODE_RULE, is_node_name};
use crate::error::{Error, Result};
use crate::send::{Client, command};
use crate::system::{host_name, read_text};

/// The worker's configuration, checked, with every path absolute.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The file that it came from.
    pub path: PathBuf,
    /// The receiver's directory.
    pub state_dir: PathBuf,
    /// Where the ledger is.
    pub database: Database,
    /// Holds the key that encrypts endpoint secrets.
    pub key_file: PathBuf,
    /// Certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// How long finished messages are kept.
    pub retention: Duration,
    /// How long a dead worker's handlers wait to be run by another.
    pub lease: Duration,
    /// How long running work gets to finish at shutdown.
    pub shutdown_grace: Duration,
    /// What this node is called, if that is not its host's name.
    pub node: Option<String>,
    /// What to call every minute while the ledger can be written.
    pub heartbeat_url: Option<Url>,
    /// How long the audit trail is kept.
    pub audit_retention: Duration,
    /// The most that the kept requests of all sources may hold together.
    pub max_refused_bytes: usize,
    /// Each `[[handler]]`.
    pub handlers: Vec<HandlerConfig>,
    /// `[outbox]`.
    pub outbox: OutboxConfig,
    /// `[portal]`.
    pub portal: PortalConfig,
    /// `[keys]`.
    pub keys: KeysConfig,
    /// `[lifecycle]`.
    pub lifecycle: Option<LifecycleConfig>,
    /// `[github]`.
    pub github: Option<GitHubConfig>,
    /// The receiver's rules, which the worker applies again.
    pub settings: Settings,
}

impl Config {
    /// The usual name of the file.
    pub const FILE: &str = "switchboard.toml";
    /// The variable that overrides `database`.
    pub const DATABASE_URL: &str = "SWITCHBOARD_DATABASE_URL";
    /// The variable that overrides `node`.
    pub const NODE: &str = "SWITCHBOARD_NODE";

    /// Reads the file, and this process's environment.
    pub fn load(path: &Path) -> Result<Self> {
        let config = Self::parse(&read_text(path)?, path)?.with_environment()?;
        config.settings.check()?;
        Ok(config)
    }

    /// The same with no handlers, for whatever does not use them and so must outlast a mistake in one.
    pub fn load_without_handlers(path: &Path) -> Result<Self> {
        Self::load_text_without_handlers(&read_text(path)?, path)
    }

    /// The same for `text`, as if it were the file at `path`.
    pub fn load_text_without_handlers(text: &str, path: &Path) -> Result<Self> {
        Self::from_file(from_toml::<File<IgnoredAny>>(text, path)?, text, path)?.with_environment()
    }

    /// Only `state_dir`, so that no other mistake can stop the receiver.
    pub fn load_state_dir(path: &Path) -> Result<PathBuf> {
        #[derive(Deserialize)]
        struct Only {
            state_dir: Option<PathBuf>,
        }

        let written = match path.exists() {
            true => from_toml::<Only>(&read_text(path)?, path)?.state_dir,
            false => None,
        };
        Ok(path.with_file_name("").join(written.unwrap_or(DEFAULT_STATE_DIR.into())))
    }

    /// Reads `text` as if it were the file at `path`, with no regard to the environment.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let mut file: File<Vec<Spanned<HandlerTable>>> = from_toml(text, path)?;
        let tables = std::mem::take(&mut file.handler);
        let mut config = Self::from_file(file, text, path)?;
        for table in tables {
            let start = table.span().start;
            let problem = |why: String| located(text, path, start, &why);
            let handler = table.into_inner().check(config.directory()).map_err(problem)?;
            if config.handlers.iter().any(|earlier| earlier.name == handler.name) {
                return Err(problem(format!("two handlers are called `{}`", handler.name)));
            }
            config.handlers.push(handler);
        }
        Ok(config)
    }

    fn from_file<Handlers>(file: File<Handlers>, text: &str, path: &Path) -> Result<Self> {
        let absolute = absolute(path)?;
        let base = absolute.parent().unwrap_or(&absolute);
        let database = parse_database(file.database.get_ref(), base)
            .map_err(|why| located(text, path, file.database.span().start, &why))?;
        let github = file.github.map(|table| {
            let start = table.span().start;
            let checked = table.into_inner().check(base);
            checked.map_err(|why| located(text, path, start, &format!("[github]: {why}")))
        });
        Ok(Self {
            state_dir: base.join(file.state_dir),
            database,
            key_file: base.join(file.key_file),
            ca_file: file.ca_file.map(|file| base.join(file)),
            retention: file.retention,
            lease: file.lease,
            shutdown_grace: file.shutdown_grace,
            node: file.node,
            heartbeat_url: file.heartbeat_url,
            audit_retention: file.audit_retention,
            max_refused_bytes: file.max_refused_bytes,
            handlers: Vec::new(),
            outbox: file.outbox,
            portal: file.portal,
            keys: file.keys,
            lifecycle: file.lifecycle,
            github: github.transpose()?,
            settings: Settings::default(),
            path: absolute,
        })
    }

    fn with_environment(mut self) -> Result<Self> {
        self.settings = Settings::from_env();
        if let Some(dir) = self.settings.get(Settings::STATE_DIR) {
            self.state_dir = absolute(Path::new(dir))?;
        }
        if let Some(url) =
            std::env::var(Self::DATABASE_URL).ok().filter(|url| !url.trim().is_empty())
        {
            let database = parse_database(url.trim(), self.directory());
            self.database = database.map_err(|why| ConfigError::new(Self::DATABASE_URL, why))?;
        }
        if let Some(name) = std::env::var(Self::NODE).ok().filter(|name| !name.trim().is_empty()) {
            let name = Some(name.trim().to_owned()).filter(|name| is_node_name(name));
            self.node = Some(name.ok_or_else(|| ConfigError::new(Self::NODE, NODE_RULE))?);
        }
        Ok(self)
    }

    /// What this node is called.
    pub fn node_name(&self) -> String {
        self.node.clone().unwrap_or_else(host_name)
    }

    /// Where relative paths start, and where commands run.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The path of a command's program, or its bare name if it is looked up on `PATH`.
    pub fn program(&self, name: &str) -> PathBuf {
        command::program(self.directory(), name)
    }

    /// Whether `queue/` is ours to take from.
    pub fn handles_previews(&self) -> bool {
        self.handlers.iter().any(|handler| handler.sources.names(previews::SOURCE))
    }

    /// How to open its ledger.
    pub fn ledger_options(&self, access: Access) -> Options {
        Options {
            database: self.database.clone(),
            ca_file: self.ca_file.clone(),
            access,
            idempotency_window: self.outbox.idempotency_window,
            lease: self.lease.min(self.outbox.lease),
        }
    }

    /// Opens its ledger, after [`check_trust`](Self::check_trust). A ledger that is missing is created
    /// at an installation's first use, and after that only for [`Access::Migrate`].
    pub async fn open_ledger(&self, access: Access) -> Result<Ledger> {
        self.check_trust()?;
        let options = self.ledger_options(access);
        let ledger = match access != Access::Migrate && self.has_had_ledger() {
            true => Ledger::open_existing(options).await?,
            false => Ledger::open(options).await?,
        };
        LedgerMarks::new(&self.key_file, &self.state_dir).write();
        Ok(ledger)
    }

    /// Whether this installation has ever opened a ledger, in any database.
    pub fn has_had_ledger(&self) -> bool {
        LedgerMarks::new(&self.key_file, &self.state_dir).exist()
    }

    /// Refuses anything trusted that the component could read or replace.
    pub fn check_trust(&self) -> Result<()> {
        let mut trusted = vec![self.path.clone(), self.key_file.clone()];
        trusted.extend(self.ca_file.clone());
        trusted.extend(self.github.iter().flat_map(GitHubConfig::files));
        trusted.extend(self.database.files());
        if let Some(hook) = &self.lifecycle {
            trusted.extend(trust::paths_in(&hook.command, self.directory()));
        }
        for handler in &self.handlers {
            trusted.extend(handler.trusted_files(self.directory()));
        }
        trust::check(&self.state_dir, &trusted)
    }

    /// Compiles the handlers' jq programs, and fails at the first mistake. If there is no program, the
    /// sandbox is not started.
    pub fn check_programs(&self) -> Result<()> {
        self.handlers.iter().try_for_each(|handler| handler.check_programs(&self.path))
    }

    /// Fails if no HTTPS request could succeed: `ca_file` is bad, or there is no certificate at all.
    pub fn check_https(&self) -> Result<()> {
        Client::trusting(self.ca_file.as_deref())?.check_https()
    }
}

/// Reads a `database` value. A relative path to a SQLite file starts at `base`.
pub fn parse_database(url: &str, base: &Path) -> Result<Database, String> {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    match scheme {
        "sqlite" if !rest.is_empty() && !rest.contains('?') && rest != ":memory:" => {
            Ok(Database::Sqlite(base.join(rest)))
        }
        "postgres" | "postgresql" => Ok(Database::Postgres(url.into())),
        _ => Err("the database must be sqlite://FILE or postgres://USER@HOST/NAME".into()),
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| Error::File(path.display().to_string(), error))
}

fn from_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    // Only the message: the full error quotes the line, which may hold a password.
    toml::from_str(text).map_err(|error| {
        located(text, path, error.span().map_or(0, |span| span.start), error.message())
    })
}

fn located(text: &str, path: &Path, offset: usize, why: &str) -> Error {
    ConfigError::at_offset(text, offset, why).in_file(&path.display().to_string()).into()
}
