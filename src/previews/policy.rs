//! Which pull requests may run code. The receiver and the worker each apply it.

use super::names::is_name;
use crate::config::{self, ConfigError, Settings};
use crate::store::Files;

const ALLOWLIST_FILE: &str = "allowed_repos";

/// The GitHub host, the fork rule and the allowlist.
#[derive(Debug, Clone)]
pub struct Policy {
    host: String,
    pub(super) allow_forks: bool,
    pub(super) allowlist: Option<Vec<String>>,
}

impl Policy {
    /// From the environment alone, which a component that was taken over cannot change.
    pub fn from_settings(settings: &Settings) -> Result<Self, ConfigError> {
        Self::new(settings, None)
    }

    /// As the receiver sees it: the allowlist file wins over its variable.
    pub fn load(files: &dyn Files, settings: &Settings) -> Result<Self, ConfigError> {
        Self::new(settings, config::read_text(files, ALLOWLIST_FILE)?.as_deref())
    }

    fn new(settings: &Settings, file: Option<&str>) -> Result<Self, ConfigError> {
        let host = settings.get(Settings::GITHUB_HOST).unwrap_or("github.com");
        if !host.bytes().all(|b| b.is_ascii_alphanumeric() || b".-:".contains(&b)) {
            let problem = format!("`{host}` is not a host name, such as github.example.com");
            return Err(ConfigError::new(Settings::GITHUB_HOST, problem));
        }
        let allowlist = match (file, settings.get(Settings::ALLOWED_REPOS)) {
            (Some(text), _) => Some(
                config::entries(text)
                    .map(|(line, entry)| {
                        pattern(entry, || format!("{ALLOWLIST_FILE}, line {line}"))
                    })
                    .collect::<Result<_, _>>()?,
            ),
            (None, Some(list)) => Some(
                (list.split(',').map(str::trim).filter(|entry| !entry.is_empty()))
                    .map(|entry| pattern(entry, || Settings::ALLOWED_REPOS.into()))
                    .collect::<Result<_, _>>()?,
            ),
            (None, None) => None,
        };
        Ok(Self {
            host: host.into(),
            allow_forks: settings.flag(Settings::ALLOW_FORKS)?,
            allowlist,
        })
    }

    /// Whether a list is set, even an empty one.
    pub fn has_allowlist(&self) -> bool {
        self.allowlist.is_some()
    }

    /// Whether a list is set and is empty.
    pub fn allows_nothing(&self) -> bool {
        self.allowlist.as_ref().is_some_and(Vec::is_empty)
    }

    /// The host that clone URLs must name.
    pub fn host(&self) -> &str {
        &self.host
    }
}

fn pattern(entry: &str, place: impl Fn() -> String) -> Result<String, ConfigError> {
    let valid = match entry.split_once('/') {
        Some((owner, name)) => is_name(owner) && (name == "*" || is_name(name)),
        None => entry == "*",
    };
    match valid {
        true => Ok(entry.to_ascii_lowercase()),
        false => {
            Err(ConfigError::new(place(), format!("`{entry}` is not owner/repo, owner/* or *")))
        }
    }
}
