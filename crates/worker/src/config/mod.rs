//! `switchboard.toml`.

mod file;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use switchboard_api::config::{ConfigError, Secrets, Settings, decode};
use switchboard_api::previews;
use url::Url;

use self::file::File;
use self::values::{command, count, lease, positive, waits};
use crate::send::Guard;
use crate::{Error, EventKind, Result};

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
    /// Each `[[handler]]`.
    pub handlers: Vec<HandlerConfig>,
    /// `[outbox]`.
    pub outbox: OutboxConfig,
    /// `[lifecycle]`.
    pub lifecycle: Option<LifecycleConfig>,
    /// The receiver's rules, which the worker applies again.
    pub settings: Settings,
}

/// Where the ledger is.
#[derive(Clone)]
pub enum Database {
    /// A file.
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
    Postgres(String),
}

/// One `[[handler]]`. `docs/worker.md` describes each key.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the file's keys, which are documented once")]
pub struct HandlerConfig {
    pub name: String,
    pub source: String,
    pub events: Option<Vec<String>>,
    pub action: Action,
    pub tries: u32,
    pub backoff: Vec<Duration>,
    pub timeout: Duration,
    pub concurrency: usize,
    pub ordered: bool,
}

/// What a handler does with a message.
#[derive(Debug, Clone)]
pub enum Action {
    /// Runs a program with its arguments.
    Command(Vec<String>),
    /// Posts to a URL, signed with the secrets in a file if there is one.
    Url(Url, Option<PathBuf>),
    /// Calls the [`Handler`](crate::Handler) registered under the handler's name.
    Rust,
}

/// `[outbox]`. `docs/outbox.md` describes each key.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the file's keys, which are documented once")]
pub struct OutboxConfig {
    #[serde(deserialize_with = "positive")]
    pub timeout: Duration,
    #[serde(deserialize_with = "lease")]
    pub lease: Duration,
    #[serde(deserialize_with = "positive")]
    pub idempotency_window: Duration,
    #[serde(deserialize_with = "count")]
    pub concurrency: usize,
    pub allowed_hosts: Guard,
    #[serde(deserialize_with = "waits")]
    pub retry_schedule: Vec<Duration>,
}

/// `[lifecycle]`: a command that is told of events.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LifecycleConfig {
    /// The program and its arguments.
    #[serde(deserialize_with = "command")]
    pub command: Vec<String>,
    /// The kinds that it wants; all if `None`.
    pub events: Option<Vec<EventKind>>,
}

impl Config {
    /// The usual name of the file.
    pub const FILE: &str = "switchboard.toml";
    /// The variable that overrides `database`.
    pub const DATABASE_URL: &str = "SWITCHBOARD_DATABASE_URL";

    /// Reads the file, and this process's environment.
    pub fn load(path: &Path) -> Result<Self> {
        let mut config = Self::parse(&read(path)?, path)?;
        config.settings = Settings::from_env();
        config.settings.check()?;
        if let Some(dir) = config.settings.get(Settings::STATE_DIR) {
            config.state_dir = absolute(Path::new(dir))?;
        }
        if let Some(url) =
            std::env::var(Self::DATABASE_URL).ok().filter(|url| !url.trim().is_empty())
        {
            let database = Database::parse(url.trim(), config.directory());
            config.database = database.map_err(|why| ConfigError::new(Self::DATABASE_URL, why))?;
        }
        Ok(config)
    }

    /// Reads `text` as if it were the file at `path`, with no regard to the environment.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let at = |offset, why: String| located(text, path, offset, &why);
        let (file, path): (File, _) = (from_toml(text, path)?, absolute(path)?);
        let base = path.parent().unwrap_or(&path);
        let database = Database::parse(file.database.get_ref(), base)
            .map_err(|why| at(file.database.span().start, why))?;
        let mut handlers = Vec::<HandlerConfig>::new();
        for table in file.handler {
            let start = table.span().start;
            let handler = table.into_inner().check(base).map_err(|why| at(start, why))?;
            if handlers.iter().any(|earlier| earlier.name == handler.name) {
                return Err(at(start, format!("two handlers are called `{}`", handler.name)));
            }
            handlers.push(handler);
        }
        Ok(Self {
            state_dir: base.join(file.state_dir),
            database,
            key_file: base.join(file.key_file),
            ca_file: file.ca_file.map(|file| base.join(file)),
            retention: file.retention,
            lease: file.lease,
            shutdown_grace: file.shutdown_grace,
            handlers,
            outbox: file.outbox,
            lifecycle: file.lifecycle,
            settings: Settings::default(),
            path,
        })
    }

    /// Only `state_dir`, so that a mistake in a handler cannot stop the receiver.
    pub fn load_state_dir(path: &Path) -> Result<PathBuf> {
        #[derive(Deserialize)]
        struct Only {
            state_dir: Option<PathBuf>,
        }

        let written = match path.exists() {
            true => from_toml::<Only>(&read(path)?, path)?.state_dir,
            false => None,
        };
        Ok(path.with_file_name("").join(written.unwrap_or(File::default().state_dir)))
    }

    /// Where relative paths start, and where commands run.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The path of a command's program, or its bare name if it is looked up on `PATH`.
    pub fn program(&self, name: &str) -> PathBuf {
        if name.contains('/') { self.directory().join(name) } else { name.into() }
    }

    /// Refuses anything trusted that the component could read or replace.
    pub fn check_trust(&self) -> Result<()> {
        let Ok(state_dir) = self.state_dir.canonicalize() else { return Ok(()) };
        let mut trusted = vec![self.path.clone(), self.key_file.clone()];
        trusted.extend(self.ca_file.clone());
        trusted.extend(self.lifecycle.iter().map(|hook| self.program(&hook.command[0])));
        if let Database::Sqlite(file) = &self.database {
            trusted.push(file.clone());
        }
        trusted.extend(self.handlers.iter().filter_map(|handler| match &handler.action {
            Action::Command(command) => Some(self.program(&command[0])),
            Action::Url(_, secret_file) => secret_file.clone(),
            Action::Rust => None,
        }));
        let within =
            |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&state_dir));
        // Every name on the way counts: a link in there could be pointed anywhere.
        let named_within = |step: &Path| step.file_name().and(step.parent()).is_some_and(within);
        let exposed = |path: &&PathBuf| within(path) || path.ancestors().any(named_within);
        match trusted.iter().filter(|path| path.is_absolute()).find(exposed) {
            Some(path) => Err(Error::Refused(format!(
                "{} is inside the state directory, which the receiver can write: move it out",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Whether `queue/` is ours to take from.
    pub fn handles_previews(&self) -> bool {
        self.handlers.iter().any(|handler| handler.source == previews::SOURCE)
    }
}

impl HandlerConfig {
    /// The secrets that sign its requests, read afresh; none if it is unsigned or not a URL.
    pub fn secrets(&self) -> Result<Vec<String>> {
        let Action::Url(_, Some(file)) = &self.action else { return Ok(Vec::new()) };
        let place = file.display().to_string();
        let secrets = Secrets::parse(&place, &read(file)?)?.values;
        crate::send::check_secrets(&secrets).map_err(|error| error.in_file(&place))?;
        Ok(secrets)
    }
}

impl Database {
    fn parse(url: &str, base: &Path) -> Result<Self, String> {
        match url
            .split_once(':')
            .map(|(scheme, rest)| (scheme, rest.strip_prefix("//").unwrap_or(rest)))
        {
            Some(("sqlite", file))
                if !file.is_empty() && !file.contains('?') && file != ":memory:" =>
            {
                Ok(Self::Sqlite(base.join(file)))
            }
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.into())),
            _ => Err("the database must be sqlite://FILE or postgres://USER@HOST/NAME".into()),
        }
    }
}

impl Default for OutboxConfig {
    fn default() -> Self {
        let early = [Duration::from_secs(5), Duration::from_mins(5), Duration::from_mins(30)];
        Self {
            timeout: Duration::from_secs(15),
            lease: Duration::from_secs(30),
            idempotency_window: Duration::from_hours(24),
            concurrency: 8,
            allowed_hosts: Guard::default(),
            retry_schedule: early
                .into_iter()
                .chain([2, 5, 10, 14, 20, 24].map(Duration::from_hours))
                .collect(),
        }
    }
}

/// A small text file, less any byte-order mark.
pub(crate) fn read(path: &Path) -> Result<String> {
    let place = path.display().to_string();
    let bytes =
        std::fs::read(path).map_err(|error| Error::File(format!("cannot read {place}"), error))?;
    Ok(decode(&place, &bytes)?.to_owned())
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
