//! Makes some of the mirror's files say what the ledger says. It all blocks.

use std::collections::BTreeSet;
use std::io;

use switchboard_api::config::MAX_FILE_BYTES;
use switchboard_api::inbox::SourceName;
use switchboard_api::inbox::mirror::{MirroredSource, lost_file, owner_tag};
use switchboard_api::store::{MIRROR, if_exists};
use switchboard_api::verify::Scheme;
use switchboard_ledger::StoredSource;

use crate::outbox::Key;
use crate::state_dir::StateDir;

/// Up to this many files are synced one by one. For more, one sync of the filesystem is faster.
const SYNCED_SINGLY: usize = 50;

/// A file's name in the mirror, and the source that should be in it. With `None`, the file should not exist.
pub(super) type Wanted = (String, Option<StoredSource>);

/// Why a file does not say what the ledger says.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Failure {
    /// This node does not have the key that encrypted the source.
    Key,
    Disk(String),
}

/// The name of a source's file.
pub(super) fn file_of(source: &str) -> String {
    format!("{source}.json")
}

/// The source that a file would belong to.
pub(super) fn source_of(file: &str) -> Option<&str> {
    file.strip_suffix(".json")
}

/// Returns each file's name, and whether it is right now. `is_repair` says that the files should have
/// been right already, so that a missing one makes the mirror stale.
pub(super) fn write(
    dir: &StateDir,
    key: Option<&Key>,
    wanted: Vec<Wanted>,
    is_repair: bool,
) -> io::Result<Vec<(String, Option<Failure>)>> {
    let (mut results, mut changes) = (Vec::new(), Vec::new());
    for (file, source) in wanted {
        let path = format!("{MIRROR}/{file}");
        let found = if_exists(dir.read_whole(&path, MAX_FILE_BYTES));
        let is_unknown = source.is_none();
        match source.and_then(|source| {
            Some((source.version, owner_tag(source.tenant.as_deref()), source.content?))
        }) {
            None if matches!(found, Ok(None)) => results.push((file, None)),
            None if is_unknown && let Some(name) = lost_source(&file, &found) => {
                let failure =
                    set_aside(dir, name).err().map(|error| Failure::Disk(error.to_string()));
                results.push((file, failure));
            }
            None => changes.push((file, None, None)),
            Some((version, owner, content)) => {
                let found =
                    found.ok().flatten().and_then(|bytes| serde_json::from_slice(&bytes).ok());
                match key.and_then(|key| key.open_source(&content)) {
                    Some(source) => match (MirroredSource { version, owner, ..source }, found) {
                        (source, Some(found)) if source == found => results.push((file, None)),
                        (source, _) => changes.push((file, Some(source), None)),
                    },
                    // A key that is missing for a moment must not stop a source that has not changed.
                    None if found.is_some_and(|found| found.version == version) => {
                        results.push((file, Some(Failure::Key)));
                    }
                    None if !dir.mirrors(source_of(&file).unwrap_or_default()) => {
                        results.push((file, Some(Failure::Key)));
                    }
                    None => changes.push((file, None, Some(Failure::Key))),
                }
            }
        }
    }
    if changes.is_empty() {
        return Ok(results);
    }
    if is_repair || changes.iter().any(|(.., failure)| failure.is_some()) {
        dir.mark_mirror_stale()?;
    }
    let names = BTreeSet::from_iter(changes.iter().filter_map(|(file, ..)| source_of(file)));
    dir.remove_matched_files(|source| names.contains(source))?;
    let (is_bulk, mut with_keys) = (changes.len() > SYNCED_SINGLY, Vec::new());
    for (file, source, failure) in changes {
        let path = format!("{MIRROR}/{file}");
        let owner = source.as_ref().map(|source| source.owner.clone());
        if let Some((name, Ok(scheme))) =
            source_of(&file).zip(source.as_ref().map(|source| Scheme::parse(&source.scheme)))
            && scheme.fetches_keys()
        {
            with_keys.push((name.to_owned(), scheme));
        }
        let done = match source.map(|source| serde_json::json!(source).to_string()) {
            Some(text) if is_bulk => dir.write_unsynced(&path, &text),
            Some(text) => dir.write(&path, &text),
            None => if_exists(dir.remove(&path)).map(drop),
        };
        if let (Ok(()), Some(name), Some(owner)) = (&done, source_of(&file), owner) {
            remove_set_aside(dir, name, &owner);
        }
        results.push((file, done.err().map(|error| Failure::Disk(error.to_string())).or(failure)));
    }
    with_keys.iter().for_each(|(name, scheme)| dir.ask_for_key_set(name, scheme));
    if is_bulk { dir.sync_filesystem() } else { dir.sync_mirror() }.map(|()| results)
}

/// The source that a file holds, if it looks like one that a worker wrote.
fn lost_source<'a>(file: &'a str, found: &io::Result<Option<Vec<u8>>>) -> Option<&'a str> {
    serde_json::from_slice::<MirroredSource>(found.as_ref().ok()?.as_ref()?).ok()?;
    source_of(file).filter(|name| SourceName::is_well_formed(name))
}

/// The ledger keeps a row even for a source that was removed. So a source with no row has been lost, as
/// by restoring an older backup, and this file may be the last copy of its secrets.
fn set_aside(dir: &StateDir, name: &str) -> io::Result<()> {
    let file = lost_file(name);
    tracing::error!(
        source = name,
        file,
        "the ledger does not have this stored source, so it is set aside: add it again, or delete the file"
    );
    dir.create_rejected().and_then(|()| dir.rename(&MirroredSource::path(name), &file))
}

/// Removes the copy of a lost source that has been added again. Another owner's copy stays, since it may
/// still be the last one of that owner's secrets.
fn remove_set_aside(dir: &StateDir, name: &str, owner: &str) {
    if dir.owner_of_lost_source(name).is_some_and(|lost| lost == owner) {
        let _ = dir.remove(&lost_file(name));
    }
}

/// Empties and removes the mirror, for a ledger that has no stored sources.
pub(super) fn remove_all(dir: &StateDir) -> io::Result<()> {
    write(dir, None, dir.list(MIRROR, "")?.into_iter().map(|file| (file, None)).collect(), true)?;
    dir.remove_mirror()
}
