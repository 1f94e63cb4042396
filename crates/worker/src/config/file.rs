//! The file as it is written, with its defaults, before it is checked.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use switchboard_api::inbox::SourceName;
use switchboard_api::previews;
use toml::Spanned;

use super::values::{command, count, lease, positive, waits};
use super::{Action, HandlerConfig, LifecycleConfig, OutboxConfig};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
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
    pub(super) handler: Vec<Spanned<HandlerTable>>,
    pub(super) outbox: OutboxConfig,
    pub(super) lifecycle: Option<LifecycleConfig>,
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

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HandlerTable {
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
    pub(super) fn check(self, base: &Path) -> Result<HandlerConfig, String> {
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
