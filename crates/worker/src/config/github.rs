//! `[github]`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use url::Url;

use super::values::parse_duration;
use crate::send::parse_url;

/// How to act on GitHub. It has an App, or hooks, or both.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct GitHubConfig {
    /// The REST API.
    pub api_url: Url,
    /// How often a worker asks for missed deliveries; never if `None`.
    pub catch_up: Option<Duration>,
    /// The GitHub App.
    pub app: Option<AppConfig>,
    /// Repositories' and organisations' own hooks.
    pub hooks: Option<HooksConfig>,
}

/// A GitHub App.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct AppConfig {
    /// Its id, which is a number, or its client id, which is a string.
    pub id: Value,
    /// Holds its private key.
    pub key_file: PathBuf,
}

/// Hooks that are reached with a person's token.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HooksConfig {
    /// Holds the token.
    pub token_file: PathBuf,
    /// Each `owner/name` or organisation.
    pub owners: Vec<String>,
    /// Only hooks that send to this URL, or below it, are ours.
    pub receiver_url: Url,
}

impl GitHubConfig {
    /// The default of `catch_up`.
    pub const INTERVAL: Duration = Duration::from_mins(5);

    /// The files that hold its secrets.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let key = self.app.iter().map(|app| app.key_file.clone());
        key.chain(self.hooks.iter().map(|hooks| hooks.token_file.clone()))
    }
}

/// The table as it is written.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GitHubTable {
    app_id: Option<Value>,
    key_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    hooks: Vec<String>,
    receiver_url: Option<String>,
    api_url: String,
    #[serde(deserialize_with = "interval_or_off")]
    catch_up: Option<Duration>,
}

impl Default for GitHubTable {
    fn default() -> Self {
        Self {
            app_id: None,
            key_file: None,
            token_file: None,
            hooks: Vec::new(),
            receiver_url: None,
            api_url: "https://api.github.com".into(),
            catch_up: Some(GitHubConfig::INTERVAL),
        }
    }
}

impl GitHubTable {
    /// Relative paths start at `base`.
    pub(super) fn check(self, base: &Path) -> Result<GitHubConfig, String> {
        let url = |key: &str, text: &str| parse_url(text).map_err(|why| format!("`{key}` {why}"));
        let app = match (self.app_id, self.key_file) {
            (None, None) => None,
            (Some(id), Some(file)) if id.is_u64() || id.as_str().is_some_and(is_name) => {
                Some(AppConfig { id, key_file: base.join(file) })
            }
            (Some(_), Some(_)) => return Err("`app_id` is the App's id or its client id".into()),
            _ => return Err("`app_id` and `key_file` go together".into()),
        };
        if let Some(wrong) = self.hooks.iter().find(|owner| !owner.splitn(2, '/').all(is_name)) {
            return Err(format!("in `hooks`, `{wrong}` is neither owner/name nor an organisation"));
        }
        let hooks = match (self.token_file, self.hooks.is_empty(), self.receiver_url) {
            (None, true, _) => None,
            (Some(file), false, Some(receiver_url)) => Some(HooksConfig {
                token_file: base.join(file),
                owners: self.hooks,
                receiver_url: url("receiver_url", &receiver_url)?,
            }),
            _ => return Err("`token_file`, `hooks` and `receiver_url` go together".into()),
        };
        if app.is_none() && hooks.is_none() {
            return Err(
                "give `app_id` and `key_file`, or `token_file`, `hooks` and `receiver_url`".into(),
            );
        }
        Ok(GitHubConfig {
            api_url: url("api_url", &self.api_url)?,
            catch_up: self.catch_up,
            app,
            hooks,
        })
    }
}

/// Whether it is safe as one step of a path in the API.
fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !matches!(text, "" | "." | "..") && text.bytes().all(is_allowed)
}

fn interval_or_off<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(value).unwrap_or_default();
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    let interval = parse_duration(&text).filter(|interval| !interval.is_zero());
    interval
        .map(Some)
        .ok_or_else(|| D::Error::custom(r#"expected a duration such as "5m", or "off""#))
}
