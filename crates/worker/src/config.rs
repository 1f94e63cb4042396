//! `switchboard.toml`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use switchboard_api::config::{ConfigError, Secrets, Settings, decode};
use switchboard_api::inbox::SourceName;
use switchboard_api::previews;
use toml::Spanned;
use url::Url;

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

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    state_dir: PathBuf,
    database: Spanned<String>,
    key_file: PathBuf,
    ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "positive")]
    retention: Duration,
    #[serde(deserialize_with = "lease")]
    lease: Duration,
    #[serde(deserialize_with = "positive")]
    shutdown_grace: Duration,
    handler: Vec<Spanned<HandlerTable>>,
    outbox: OutboxConfig,
    lifecycle: Option<LifecycleConfig>,
}

impl Default for File {
    fn default() -> Self {
        Self {
            state_dir: ".switchboard".into(),
            database: Spanned::new(0..0, "sqlite://switchboard.db".into()),
            key_file: "switchboard.key".into(),
            ca_file: None,
            retention: Duration::from_hours(100 * 24),
            lease: Duration::from_secs(30),
            shutdown_grace: Duration::from_secs(10),
            handler: Vec::new(),
            outbox: OutboxConfig::default(),
            lifecycle: None,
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

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HandlerTable {
    name: String,
    source: String,
    events: Option<Vec<String>>,
    #[serde(deserialize_with = "command")]
    command: Vec<String>,
    url: Option<String>,
    rust: bool,
    secret_file: Option<PathBuf>,
    unsigned: bool,
    #[serde(deserialize_with = "count")]
    tries: usize,
    #[serde(deserialize_with = "waits")]
    backoff: Vec<Duration>,
    #[serde(deserialize_with = "positive")]
    timeout: Duration,
    #[serde(deserialize_with = "count")]
    concurrency: usize,
    ordered: bool,
}

impl Default for HandlerTable {
    fn default() -> Self {
        Self {
            name: String::new(),
            source: String::new(),
            events: None,
            command: Vec::new(),
            url: None,
            rust: false,
            secret_file: None,
            unsigned: false,
            tries: 5,
            backoff: [10, 60, 300, 1800].map(Duration::from_secs).into(),
            timeout: Duration::from_secs(30),
            concurrency: 8,
            ordered: false,
        }
    }
}

impl HandlerTable {
    fn check(self, base: &Path) -> Result<HandlerConfig, String> {
        let Self { name, source, events, command, url, rust, secret_file, unsigned, .. } = self;
        if !SourceName::is_well_formed(&name) {
            return Err("a handler needs a `name`, 1 to 64 of a-z, 0-9, _ and -".into());
        }
        let problem = |why: &str| format!("handler `{name}`: {why}");
        let is_previews = source == previews::SOURCE;
        if !is_previews {
            source.parse::<SourceName>().map_err(|why| problem(&format!("`source`: {why}")))?;
        }
        let impossible = |event: &String| {
            event.contains('*') || (is_previews && event != "deploy" && event != "teardown")
        };
        if events.as_ref().is_some_and(|events| events.is_empty() || events.iter().any(impossible))
        {
            return Err(problem(
                "`events` lists exact types (for previews, deploy and teardown); leave it out for all",
            ));
        }
        if self.backoff.is_empty() && self.tries > 1 {
            return Err(problem("`backoff` needs at least one wait"));
        }
        let action = match (command.is_empty(), url, rust) {
            (true, Some(_), false) if secret_file.is_some() == unsigned => {
                return Err(problem("a URL needs either `secret_file` or `unsigned = true`"));
            }
            (true, Some(url), false) => {
                let url =
                    crate::send::parse_url(&url).map_err(|why| problem(&format!("`url` {why}")))?;
                Action::Url(url, secret_file.map(|file| base.join(file)))
            }
            (_, None, _) if secret_file.is_some() || unsigned => {
                return Err(problem("`secret_file` and `unsigned` go with `url`"));
            }
            (false, None, false) => Action::Command(command),
            (true, None, true) => Action::Rust,
            _ => return Err(problem("give exactly one of `command`, `url` and `rust = true`")),
        };
        let Self { tries, backoff, timeout, concurrency, ordered, .. } = self;
        let (tries, ordered) = (tries as u32, ordered || is_previews);
        Ok(HandlerConfig {
            name,
            source,
            events,
            action,
            tries,
            backoff,
            timeout,
            concurrency,
            ordered,
        })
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

/// A duration such as `"90s"`, `"1h 30m"` or `"100d"`.
struct Wait(Duration);

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let read = |text: String| {
            let duration = text
                .to_lowercase()
                .parse::<Span>()
                .ok()?
                .to_duration(SpanRelativeTo::days_are_24_hours());
            Duration::try_from(duration.ok()?)
                .ok()
                .filter(|wait| *wait <= Duration::from_hours(100 * 366 * 24))
        };
        let wait = String::deserialize(value).ok().and_then(read);
        wait.map(Self).ok_or_else(|| {
            D::Error::custom(r#"expected a duration in quotes, such as "30s", "5m" or "100d""#)
        })
    }
}

fn waits<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Duration>, D::Error> {
    Ok(Vec::deserialize(value)?.into_iter().map(|Wait(wait)| wait).collect())
}

fn positive<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    require(Wait::deserialize(value)?.0, |wait| !wait.is_zero(), "this duration cannot be zero")
}

fn lease<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    require(Wait::deserialize(value)?.0, |wait| wait.as_secs() >= 1, "a lease is at least a second")
}

fn count<'de, D: Deserializer<'de>>(value: D) -> Result<usize, D::Error> {
    require(
        usize::deserialize(value)?,
        |count| (1..=1000).contains(count),
        "expected a number from 1 to 1000",
    )
}

fn command<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    let rule = r#"a command is a list, since no shell reads it: ["./program", "argument"]"#;
    require(Vec::deserialize(value).unwrap_or_default(), |words| !words.is_empty(), rule)
}

fn require<T, E: serde::de::Error>(value: T, test: fn(&T) -> bool, rule: &str) -> Result<T, E> {
    if test(&value) { Ok(value) } else { Err(E::custom(rule)) }
}
