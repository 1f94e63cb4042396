//! A source as the receiver would read it now, and advice on why a request fails against it.

use jiff::Timestamp;
use serde_json::{Value, json};
use switchboard_api::config::{ConfigError, DEFAULT_MAX_BODY_BYTES, Secrets, Settings, read_text};
use switchboard_api::inbox::mirror::MirroredSource;
use switchboard_api::inbox::{Source, SourceName};
use switchboard_api::refused::KeptRequest;
use switchboard_api::store::SOURCES;
use switchboard_api::verify::{Error as VerifyError, Incoming, Rejection, Scheme};
use switchboard_api::{RecheckDir, previews, recheck};

use crate::error::{Error, Result};
use crate::state_dir::StateDir;

/// A way in: `/webhook`, which commands call `previews`, or a source.
pub struct Route {
    /// The path of its URL.
    pub path: String,
    /// How its deliveries are verified.
    pub scheme: Scheme,
    /// What may sign them.
    pub secrets: Secrets,
}

/// The part of a [`Route`] that needs no secret.
pub struct RouteFiles {
    /// `None` for `/webhook`.
    pub source: Option<Source>,
    /// How its deliveries are verified.
    pub scheme: Scheme,
    /// Where its secrets are, in the state directory.
    pub secret_file: String,
}

impl RouteFiles {
    /// Fails if there is no such source, or its file has a mistake.
    pub fn load(dir: &StateDir, name: &str) -> Result<Self> {
        if name == previews::SOURCE {
            let (scheme, secret_file) = (Scheme::preset("github")?, previews::SECRET_FILE.into());
            return Ok(Self { source: None, scheme, secret_file });
        }
        let parsed = name.parse().map_err(|why| Error::Refused(format!("`{name}`: {why}")))?;
        let source = Source::load(dir, &parsed)?.ok_or_else(|| {
            Error::Refused(format!("there is no source `{name}`: see `switchboard source list`"))
        })?;
        Ok(Self {
            scheme: source.scheme.clone(),
            secret_file: match source.mirrored {
                Some(_) => MirroredSource::path(name),
                None => parsed.secret_file(),
            },
            source: Some(source),
        })
    }

    /// Whether it is the mirror's copy of a stored source.
    pub(crate) fn is_stored(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.mirrored.is_some())
    }

    /// The path of its URL.
    pub fn path(&self) -> String {
        self.source.as_ref().map_or("/webhook".into(), |source| source.name.url_path())
    }

    /// Reads the secrets, and fails for whatever would make the receiver answer 500.
    pub(crate) fn with_secrets(
        &self,
        dir: &StateDir,
        settings: &Settings,
    ) -> Result<Route, ConfigError> {
        let secrets = match &self.source {
            Some(source) => source.secrets(dir, settings)?,
            None => previews::secrets(dir, settings)?,
        };
        if let Some(source) = self.source.as_ref().filter(|_| self.scheme.needs_verify_token()) {
            source.verify_tokens(dir)?;
        }
        self.scheme.check_secrets(&secrets.values).map_err(|error| secrets.locate(error))?;
        Ok(Route { path: self.path(), scheme: self.scheme.clone(), secrets })
    }
}

impl Route {
    /// Fails for whatever would make the receiver answer 500 or 404.
    pub fn load(dir: &StateDir, name: &str) -> Result<Self> {
        Ok(RouteFiles::load(dir, name)?.with_secrets(dir, &Settings::from_env())?)
    }

    /// What may mend an error in verifying a request. It holds no secret.
    pub fn advice(
        &self,
        request: Incoming<'_>,
        error: &VerifyError,
        knows_arrival: bool,
    ) -> Option<String> {
        let Self { scheme, secrets, .. } = self;
        let VerifyError::Rejected(rejection) = error else { return None };
        match rejection {
            Rejection::NoMatch if scheme.fetches_keys() => Some(format!(
                "either it is for an account that is not in {}, or it was changed or forged", secrets.place
            )),
            Rejection::NoKey(_) => Some("a running worker fetches it, and `switchboard status` says if that fails".into()),
            Rejection::NoMatch => scheme.explain_request(&secrets.values, request).or_else(|| {
                let (count, place) = (secrets.values.len(), &secrets.place);
                let url = scheme.url().filter(|_| scheme.signs_url());
                let url = url.map(|url| format!(", or it calls a URL other than {}", url.split('?').next().unwrap_or(url)));
                Some(format!(
                    "{count} tried from {place}; either the provider has another, or the body was changed{}",
                    url.unwrap_or_default()
                ))
            }),
            Rejection::Malformed(..) => scheme.explain_request(&secrets.values, request),
            Rejection::Skew { .. } if knows_arrival => Some(
                "the signature itself is right; check this machine's clock, or raise `tolerance` if this is a retry".into(),
            ),
            Rejection::Skew { .. } => Some(
                "the signature itself is right; for an old capture, say when it arrived with --at".into(),
            ),
            _ => None,
        }
    }
}

impl RecheckDir for StateDir {
    fn create_matched_file(&self, path: &str) {
        if self.describe(path).is_err() {
            // Without the file, `source rotate --finish` only gives a needless warning.
            let _ = self.write(path, "");
        }
    }
}

impl StateDir {
    /// The name of each file in `sources/`, usable or not.
    pub fn source_names(&self) -> Result<Vec<String>> {
        let files = self
            .list(SOURCES, ".toml")
            .map_err(|error| Error::File("cannot list the sources".into(), error))?;
        Ok(files.iter().filter_map(|file| file.strip_suffix(".toml")).map(String::from).collect())
    }

    /// What the audit trail may say of a source: its preset, the other keys in its file, and how many
    /// secrets its secret file has. The keys' values are left out, because a URL can hold a secret.
    pub fn outline_source(&self, name: &str) -> [(&'static str, Value); 3] {
        let text = |path: Option<String>| read_text(self, &path?).ok()?;
        let source = name.parse::<SourceName>().ok();
        let table = text(source.as_ref().map(SourceName::scheme_file));
        let mut table: toml::Table = table.and_then(|text| text.parse().ok()).unwrap_or_default();
        let preset = table.remove("preset");
        let secret_file = match name {
            previews::SOURCE => Some(previews::SECRET_FILE.into()),
            _ => source.as_ref().map(SourceName::secret_file),
        };
        let secrets = text(secret_file).and_then(|text| Secrets::parse(name, &text).ok());
        [
            ("preset", json!(preset)),
            ("scheme_keys", json!(Vec::from_iter(table.keys()))),
            ("secrets", json!(secrets.map_or(0, |secrets| secrets.values.len()))),
        ]
    }

    /// When a source's scheme or secrets last changed here.
    pub fn source_changed_at(&self, name: &str) -> Timestamp {
        let secret_file = RouteFiles::load(self, name).ok().map(|files| files.secret_file);
        let files = secret_file.into_iter().chain([format!("{SOURCES}/{name}.toml")]);
        files.filter_map(|file| Some(self.describe(&file).ok()?.modified)).max().unwrap_or_default()
    }

    /// Why a kept request is refused with today's secrets, and what may mend that. `None` if it passes.
    /// If this process cannot read the secrets, it is the reason that the receiver gave.
    pub fn explain_refused(
        &self,
        settings: &Settings,
        source: &str,
        kept: &KeptRequest,
    ) -> Option<String> {
        let route = RouteFiles::load(self, source)
            .ok()
            .and_then(|files| files.with_secrets(self, settings).ok());
        let Some(route) =
            route.filter(|route| route.scheme.verifier_name().is_none() && !kept.is_cut_short)
        else {
            return Some(kept.reason.clone());
        };
        let reason = recheck(self, settings, source, kept).err()?;
        let request = Incoming {
            query: kept.query(),
            max_body_bytes: settings.max_body_bytes().unwrap_or(DEFAULT_MAX_BODY_BYTES),
            ..Incoming::post(&kept.headers, &kept.body, kept.received_at)
        };
        let error =
            route.scheme.authenticate_with_keys(&route.secrets.values, request, Some(self)).err();
        // The secret that the request sent is masked, and the mask is no mistake of the sender's.
        if !kept.sent_secrets.is_empty()
            && matches!(&error, Some(error @ VerifyError::Rejected(Rejection::Malformed(..))) if reason.ends_with(&error.to_string()))
        {
            return Some(kept.reason.clone());
        }
        let error = error.filter(|error| reason.ends_with(&error.to_string()));
        Some(match error.and_then(|error| route.advice(request, &error, true)) {
            Some(advice) => {
                format!("{}: {advice}", reason.trim_start_matches("invalid signature: "))
            }
            None => reason,
        })
    }
}
