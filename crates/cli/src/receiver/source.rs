//! `source` and its commands. Each takes effect while the server runs.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use switchboard_api::config::read_text;
use switchboard_api::inbox::SourceName;
use switchboard_api::store::if_exists;
use switchboard_operations::Operations;
use switchboard_worker::StateDir;

use super::{add, capture, confirm, list, presets, refused, rotation, stored};
use crate::locations::Locations;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a source; its secret is read from standard input, or generated if we may choose it
    Add(add::Args),
    /// List the providers that have a preset, or say how to set one up
    Presets(presets::Args),
    /// List the deliveries that a source refused in the last 7 days, and explain each
    Refused(refused::List),
    /// Verify the refused deliveries again with today's secrets, and store those that pass
    Recover(refused::Recover),
    /// Watch the next 20 requests that a source refuses, for up to an hour, and explain each
    Capture(capture::Args),
    /// Confirm the subscription of an sns source to a topic, once SNS has asked for that
    Confirm(confirm::Args),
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
    /// Turn a file source into a stored one, which every node gets; no delivery is refused meanwhile
    Store {
        /// The source
        name: SourceName,
        /// Whose it is; handlers are told
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Remove a source and its secrets; its stored messages stay
    Remove {
        /// The source
        name: SourceName,
    },
}

impl Command {
    pub async fn run(self, locations: &Locations, out: Output) -> Result<()> {
        match self {
            Self::Presets(presets) => presets.run(out),
            Self::Capture(capture) => capture.run(&locations.state_dir()?, out).await,
            Self::Confirm(confirm) => confirm.run(locations, out).await,
            Self::List => list::run(locations, out).await,
            Self::Refused(args) => {
                locations.operate(async |ledger| args.run(ledger, out).await).await
            }
            Self::Recover(args) => {
                locations.operate(async |ledger| args.run(ledger, out).await).await
            }
            Self::Store { name, tenant } => {
                locations
                    .operate(async |ledger| {
                        stored::store(ledger, &name, tenant.as_deref(), out).await
                    })
                    .await
            }
            Self::Add(add) if add.stored => {
                locations.operate(async |ledger| add.store(ledger, out).await).await
            }
            Self::Rotate { name, finish } if is_stored(locations, &name).await? => {
                let dir = locations.state_dir().ok();
                locations
                    .operate(async |ledger| stored::rotate(ledger, dir, &name, finish, out).await)
                    .await
            }
            Self::Remove { name } if is_stored(locations, &name).await? => {
                locations.operate(async |ledger| stored::remove(ledger, &name, out).await).await
            }
            Self::Add(add) => {
                // File sources must work while the database is away.
                ensure!(
                    !is_reserved(locations, &add.name).await.unwrap_or(false),
                    "`{}` is or was the name of a stored source: choose another name",
                    &*add.name
                );
                audited(locations, "add", &add.name.clone(), |dir| add.run(dir, out)).await
            }
            Self::Rotate { name, finish } => {
                let action = if finish { "finish_rotation" } else { "rotate" };
                audited(locations, action, &name, |dir| rotation::rotate(dir, &name, finish, out))
                    .await?;
                require_no_stored_twin(
                    locations,
                    &name,
                    "its secrets have not changed: to use it here too, delete the files",
                )
                .await
            }
            Self::Remove { name } => {
                audited(locations, "remove", &name, |dir| remove(dir, &name, out)).await?;
                require_no_stored_twin(
                    locations,
                    &name,
                    "it goes on accepting on every node: to remove it too, run this again",
                )
                .await
            }
        }
    }
}

/// Whether a command about this name means a stored source. A file source of the same name comes first.
async fn is_stored(locations: &Locations, name: &str) -> Result<bool> {
    let (Ok(name), dir) = (name.parse::<SourceName>(), locations.state_dir().ok()) else {
        return Ok(false);
    };
    let has_file = |dir: &StateDir| {
        [name.scheme_file(), name.secret_file()].iter().any(|file| read_text(dir, file) != Ok(None))
    };
    if dir.as_ref().is_some_and(has_file) {
        return Ok(false);
    }
    is_reserved(locations, &name)
        .await
        .context("it is no file source here, and the ledger cannot be asked")
}

/// Fails if a command has changed a file source, and a stored source of the same name is left as it was.
async fn require_no_stored_twin(
    locations: &Locations,
    name: &str,
    consequence: &str,
) -> Result<()> {
    let ask = async |operations: &Operations| Ok(operations.has_stored_source(name).await?);
    let has_twin = matches!(locations.ask_any_ledger(ask).await, Some(Ok(true)));
    ensure!(
        !has_twin,
        "that changed only this machine's files. There is also a stored source `{name}`, and {consequence}"
    );
    Ok(())
}

/// Whether the ledger keeps this name for a stored source.
async fn is_reserved(locations: &Locations, name: &str) -> Result<bool> {
    let ask = async |operations: &Operations| Ok(operations.is_name_of_stored_source(name).await?);
    locations.ask_any_ledger(ask).await.unwrap_or(Ok(false))
}

/// Changes a source's files, and records the old and new values in the audit trail.
async fn audited(
    locations: &Locations,
    action: &str,
    name: &str,
    change: impl FnOnce(&StateDir) -> Result<()>,
) -> Result<()> {
    let dir = locations.state_dir()?;
    let old = dir.outline_source(name);
    change(&dir)?;
    let new = dir.outline_source(name);
    // A rotation can replace a secret and leave the count as it was, so the count is always recorded.
    let fields = old.into_iter().zip(new).filter(|(old, new)| old != new || old.0 == "secrets");
    let details = fields.map(|((field, old), (_, new))| (field, json!({ "old": old, "new": new })));
    locations.note_in_audit(action, &format!("source:{name}"), Some(details.collect())).await;
    Ok(())
}

fn remove(dir: &StateDir, name: &SourceName, out: Output) -> Result<()> {
    capture::clear(dir, name)?;
    dir.remove_refused(name).context("cannot remove what it has refused")?;
    dir.remove_matched_files(|source| source == &**name)
        .context("cannot tidy the state directory")?;
    let mut removed = false;
    for file in [name.scheme_file(), name.secret_file(), name.token_file()] {
        removed |= if_exists(dir.remove(&file))
            .with_context(|| format!("cannot remove {file}"))?
            .is_some();
    }
    ensure!(removed, "there is no source `{}`: see `switchboard source list`", &**name);
    out.record(&json!({ "name": name, "removed": true }), || vec![format!("Removed {}.", &**name)])
}
