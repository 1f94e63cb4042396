//! The commands that need only the state directory.

mod add;
mod capture;
mod presets;
mod saved;
pub mod send;
pub mod serve;
pub mod source;
pub mod verify;

use anyhow::{Context, Result, anyhow};
use switchboard_api::config::{Secrets, Settings};
use switchboard_api::inbox::Source;
use switchboard_api::previews;
use switchboard_api::store::SOURCES;
use switchboard_api::verify::Scheme;
use switchboard_worker::StateDir;

/// A way in: `/webhook`, which commands call `previews`, or a source.
pub struct Route {
    pub path: String,
    pub scheme: Scheme,
    pub secrets: Secrets,
}

impl Route {
    /// Fails for whatever would make the receiver answer 500 or 404.
    pub fn load(dir: &StateDir, name: &str) -> Result<Self> {
        let (settings, source) = (Settings::from_env(), find(dir, name)?);
        let (path, secrets) = match &source {
            Some(source) => (source.name.url_path(), source.secrets(dir, &settings)?),
            None => ("/webhook".into(), previews::secrets(dir, &settings)?),
        };
        if let Some(source) = source.as_ref().filter(|source| source.scheme.needs_verify_token()) {
            source.verify_tokens(dir)?;
        }
        let (scheme, _) = scheme_and_secret_file(source)?;
        scheme.check_secrets(&secrets.values).map_err(|error| secrets.locate(error))?;
        Ok(Self { path, scheme, secrets })
    }
}

/// `None` stands for `/webhook`.
fn find(dir: &StateDir, name: &str) -> Result<Option<Source>> {
    if name == previews::SOURCE {
        return Ok(None);
    }
    let source = Source::load(dir, &name.parse().map_err(|why| anyhow!("`{name}`: {why}"))?)?;
    source
        .with_context(|| format!("there is no source `{name}`: see `switchboard source list`"))
        .map(Some)
}

fn scheme_and_secret_file(source: Option<Source>) -> Result<(Scheme, String)> {
    Ok(match source {
        Some(source) => (source.scheme, source.name.secret_file()),
        None => (Scheme::preset("github")?, previews::SECRET_FILE.into()),
    })
}

/// The name of each file in `sources/`, usable or not.
pub fn source_names(dir: &StateDir) -> Result<Vec<String>> {
    let files = dir.list(SOURCES, ".toml").context("cannot list the sources")?;
    Ok(files.iter().filter_map(|file| file.strip_suffix(".toml")).map(String::from).collect())
}
