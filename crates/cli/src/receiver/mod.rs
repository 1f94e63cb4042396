//! The commands that need only the state directory.

pub mod send;
pub mod serve;
pub mod source;
pub mod verify;

use anyhow::{Context, Result, anyhow};
use switchboard_api::config::{Secrets, Settings};
use switchboard_api::inbox::{Source, SourceName};
use switchboard_api::previews;
use switchboard_api::store::SOURCES;
use switchboard_api::verify::{Handshake, Scheme};
use switchboard_worker::StateDir;

/// A way in: `/webhook`, which commands call `previews`, or a source.
pub struct Route {
    pub path: String,
    pub scheme: Scheme,
    pub secrets: Secrets,
    pub secret_file: String,
}

impl Route {
    /// Fails for whatever would make the receiver answer 500 or 404.
    pub fn load(dir: &StateDir, name: &str) -> Result<Self> {
        let settings = Settings::from_env();
        if name == previews::SOURCE {
            let (secrets, secret_file) =
                (previews::secrets(dir, &settings)?, previews::SECRET_FILE.into());
            return Ok(Self {
                path: "/webhook".into(),
                scheme: Scheme::preset("github")?,
                secrets,
                secret_file,
            });
        }
        let source = Source::load(dir, &name.parse().map_err(|why| anyhow!("`{name}`: {why}"))?)?;
        let source = source.with_context(|| {
            format!("there is no source `{name}`: see `switchboard source list`")
        })?;
        let secrets = source.secrets(dir, &settings)?;
        source
            .scheme
            .check_secrets(&secrets.values)
            .map_err(|error| error.in_file(&secrets.place))?;
        if source.scheme.handshake() == Some(Handshake::Meta) {
            source.verify_tokens(dir)?;
        }
        Ok(Self {
            path: path(&source.name),
            secret_file: source.name.secret_file(),
            scheme: source.scheme,
            secrets,
        })
    }
}

fn path(name: &SourceName) -> String {
    format!("/webhooks/{}", &**name)
}

/// The name of each file in `sources/`, usable or not.
pub fn source_names(dir: &StateDir) -> Result<Vec<String>> {
    let files = dir.list(SOURCES, ".toml").context("cannot list the sources")?;
    Ok(files.iter().filter_map(|file| file.strip_suffix(".toml")).map(String::from).collect())
}
