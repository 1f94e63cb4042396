//! `source add`, `list`, `rotate` and `remove`. Each takes effect while the server runs.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use serde::Serialize;
use serde_json::json;
use switchboard_api::config::{MAX_FILE_BYTES, Secrets, read_text};
use switchboard_api::inbox::SourceName;
use switchboard_api::store::{SOURCES, if_exists};
use switchboard_api::verify::{Handshake, PRESETS, Scheme};
use switchboard_worker::{StateDir, random_bytes};

use super::Route;
use crate::input;
use crate::output::{Output, or_dash};
use crate::place::Place;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a source; its secret is read from standard input, or generated if we may choose it
    Add(Add),
    /// List the sources, and say what is wrong with any
    List,
    /// Add a second secret, as `add` takes one; both work until you run it with --finish
    Rotate {
        /// The source; previews is /webhook
        name: String,
        /// Drop every secret but the newest
        #[arg(long)]
        finish: bool,
    },
    /// Remove a source and its secrets; its stored messages stay
    Remove {
        /// The source
        name: SourceName,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// The last part of its URL: 1 to 64 of a-z, 0-9, _ and -
    name: SourceName,
    /// The provider
    #[arg(long, ignore_case = true, required_unless_present = "scheme", value_parser = PossibleValuesParser::new(PRESETS.iter().map(|(name, _)| name)))]
    preset: Option<String>,
    /// A file that describes a provider with no preset
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    scheme: Option<PathBuf>,
}

impl Command {
    pub fn run(self, place: &Place, out: Output) -> Result<()> {
        let dir = place.state_dir()?;
        match self {
            Self::Add(add) => add.run(&dir, out),
            Self::List => list(&dir, out),
            Self::Rotate { name, finish } => rotate(&dir, &name, finish, out),
            Self::Remove { name } => {
                let mut removed = false;
                for file in [name.scheme_file(), name.secret_file(), name.token_file()] {
                    removed |= if_exists(dir.remove(&file))
                        .with_context(|| format!("cannot remove {file}"))?
                        .is_some();
                }
                ensure!(removed, "there is no source `{}`: see `switchboard source list`", &*name);
                out.record(&json!({ "name": name, "removed": true }), || {
                    vec![format!("Removed {}.", &*name)]
                })
            }
        }
    }
}

impl Add {
    fn run(self, dir: &StateDir, out: Output) -> Result<()> {
        let name = &self.name;
        ensure!(
            read_text(dir, &name.scheme_file()) == Ok(None),
            "the source `{0}` exists; to add a secret, run `switchboard source rotate {0}`",
            &**name
        );
        let text = match &self.scheme {
            Some(file) => input::text(Some(file), MAX_FILE_BYTES)?,
            None => format!("preset = {}\n", json!(self.preset.as_deref().map(str::to_lowercase))),
        };
        let place =
            self.scheme.as_ref().map_or(name.scheme_file(), |file| file.display().to_string());
        let scheme = Scheme::parse(&text).map_err(|error| error.in_file(&place))?;
        let (secrets, generated) = take_secrets(&scheme)?;
        let token = (scheme.handshake() == Some(Handshake::Meta))
            .then(|| uuid::Uuid::new_v4().simple().to_string());

        // The scheme goes last: with it the source exists, and it must not exist without its secret.
        dir.create_dir(SOURCES).context("cannot make sources/")?;
        write(dir, &name.secret_file(), &secrets)?;
        token.iter().try_for_each(|token| write(dir, &name.token_file(), token))?;
        write(dir, &name.scheme_file(), &text)?;

        let path = super::path(name);
        out.record(
            &json!({ "name": name, "path": path, "secret": generated, "verify_token": token }),
            || {
                let mut lines = vec![
                    format!("Added {}. Give the provider:", &**name),
                    format!("  URL            https://YOUR-HOST{path}"),
                ];
                lines.extend(generated.iter().map(|secret| format!("  Secret         {secret}")));
                lines.extend(token.iter().map(|token| format!("  Verify token   {token}")));
                lines
            },
        )
    }
}

fn list(dir: &StateDir, out: Output) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        name: String,
        path: Option<String>,
        preset: Option<&'static str>,
        secrets: usize,
        problem: Option<String>,
    }

    let row = |name: String| match Route::load(dir, &name) {
        Ok(Route { path, scheme, secrets, .. }) => Row {
            name,
            path: Some(path),
            preset: scheme.preset_name(),
            secrets: secrets.values.len(),
            problem: None,
        },
        Err(error) => {
            Row { name, path: None, preset: None, secrets: 0, problem: Some(error.to_string()) }
        }
    };
    let rows: Vec<_> = super::source_names(dir)?.into_iter().map(row).collect();
    out.table(&rows, ["NAME", "PATH", "PRESET", "SECRETS", "PROBLEM"], |row| {
        [
            row.name.clone(),
            or_dash(row.path.as_ref()),
            or_dash(row.preset),
            row.secrets.to_string(),
            or_dash(row.problem.as_ref()),
        ]
    })
}

fn rotate(dir: &StateDir, name: &str, finish: bool, out: Output) -> Result<()> {
    let (scheme, secret_file) = super::scheme_and_secret_file(super::find(dir, name)?)?;
    // A new file would silently win over a variable that the server has and this command may not.
    let old = read_text(dir, &secret_file)?.with_context(|| {
        format!("there is no {secret_file}: write the current secret there first, even if a variable gives it now")
    })?;
    let (text, generated) = if finish {
        (Secrets::parse(&secret_file, &old)?.values.pop().unwrap_or_default(), None)
    } else {
        let (new, generated) = take_secrets(&scheme)?;
        // Secrets that cannot be read accept nothing, so they are replaced and not kept.
        let usable = Secrets::parse(&secret_file, &old)
            .is_ok_and(|old| scheme.check_secrets(&old.values).is_ok());
        (if usable { format!("{}\n{new}", old.trim_end()) } else { new }, generated)
    };
    write(dir, &secret_file, &text)?;
    let count = Secrets::parse(&secret_file, &text)?.values.len();
    out.record(&json!({ "name": name, "secrets": count, "secret": generated }), || {
        let mut lines = vec![format!("Secrets that work for {name}: {count}.")];
        lines.extend(generated.iter().map(|secret| format!("Give the provider: {secret}")));
        lines.extend((count > 1).then(|| {
            format!("Once a delivery from the provider itself logs \"secret\":{count}, run `switchboard source rotate {name} --finish`.")
        }));
        lines
    })
}

/// The lines for a secret file, and the secret again if it was generated and so must be shown.
fn take_secrets(scheme: &Scheme) -> Result<(String, Option<String>)> {
    let generated = scheme.generate_secret(&random_bytes());
    let given = input::secret(if generated.is_some() {
        "Paste the secret, or press Enter for a new one:"
    } else {
        "Paste the provider's secret:"
    })?;
    if given.is_empty() {
        let secret =
            generated.context("this provider chooses the secret: give it on standard input")?;
        return Ok((secret.clone(), Some(secret)));
    }
    let values =
        Secrets::parse("standard input (where a line that starts with # is a comment)", &given)?
            .values;
    scheme.check_secrets(&values)?;
    Ok((values.join("\n"), None))
}

fn write(dir: &StateDir, path: &str, text: &str) -> Result<()> {
    dir.write(path, &format!("{}\n", text.trim_end()))
        .with_context(|| format!("cannot write {path}"))
}
