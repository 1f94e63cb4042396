//! Keeps what the worker trusts out of the directory that the receiver can write.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Refuses any of `trusted` that the component could read or replace.
pub(super) fn check(state_dir: &Path, trusted: &[PathBuf]) -> Result<()> {
    let Ok(state_dir) = state_dir.canonicalize() else { return Ok(()) };
    let is_within =
        |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&state_dir));
    // Every name on the way counts: a link in there could be pointed anywhere.
    let is_named_within = |step: &Path| step.file_name().and(step.parent()).is_some_and(is_within);
    let is_exposed = |path: &&PathBuf| is_within(path) || path.ancestors().any(is_named_within);
    match trusted.iter().find(is_exposed) {
        Some(path) => Err(Error::Refused(format!(
            "{} is inside the state directory, which the receiver can write: move it out",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// Whatever in a command could be a path: an interpreter's script is trusted as much as the
/// interpreter, and so is one in an `--option=value` or in a line for a shell.
pub(super) fn paths_in(command: &[String], directory: &Path) -> Vec<PathBuf> {
    let separates = |letter: char| letter.is_whitespace() || "=:,;&|<>()'\"`".contains(letter);
    let pieces = command.iter().flat_map(|word| word.split(separates).chain([word.as_str()]));
    let mut paths: Vec<_> =
        pieces.filter(|piece| !piece.is_empty()).map(|piece| directory.join(piece)).collect();
    // A bare name is looked for in each directory on PATH.
    if let Some(name) = command.first().filter(|name| !name.contains('/')) {
        let search = std::env::var_os("PATH").unwrap_or_default();
        paths.extend(
            std::env::split_paths(&search).map(|searched| directory.join(searched).join(name)),
        );
    }
    paths
}
