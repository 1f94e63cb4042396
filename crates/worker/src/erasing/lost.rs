//! A tenant's stored sources that the ledger has lost, as by a restore, and that a worker has set aside.
//!
//! The ledger no longer says whose they are. Only the owner's tag in each source's file does.

use std::path::Path;
use std::sync::Arc;

use switchboard_api::inbox::mirror::lost_file;
use switchboard_api::store::{MIRROR, if_exists};
use switchboard_ledger::{Counted, Ledger, Selection};

use crate::error::{Error, Result};
use crate::state_dir::{REJECTED, StateDir};

/// The lost sources, in this machine's state directory, of the tenant that a selection names.
#[derive(Default)]
pub struct LostSources {
    dir: Option<StateDir>,
    names: Vec<String>,
}

impl LostSources {
    /// Finds those that the selection reaches, and makes it mean their messages too.
    pub async fn find(
        ledger: &Ledger,
        state_dir: &Path,
        selection: &mut Selection,
    ) -> Result<Self> {
        let tenant = selection.tenant.clone().filter(|tenant| !tenant.is_empty());
        let (Some(tenant), Ok(dir)) = (tenant, StateDir::open(state_dir)) else {
            return Ok(Self::default());
        };
        // The search for payloads reports a directory that cannot be read.
        let files = dir.list(REJECTED, "").unwrap_or_default();
        // The restored ledger may have no stored source at all, while this machine has their events.
        selection.may_reach_a_stored_source |= !files.is_empty() || dir.describe(MIRROR).is_ok();
        let is_theirs =
            |name: &&str| selection.includes_owned(name, dir.owner_of_lost_source(name).as_deref());
        let names = files.iter().filter_map(|file| file.strip_suffix(".source"));
        let names = Vec::from_iter(names.filter(is_theirs).map(String::from));
        // Someone else may have the name by now, and the messages under it are then theirs.
        let taken = ledger.stored_sources_named(&names).await?;
        let free = names.iter().filter(|name| taken.iter().all(|source| source.name != **name));
        let known = selection.source_names.get_or_insert_default();
        Arc::make_mut(known).extend(free.map(|name| (name.clone(), Some(tenant.clone()))));
        Ok(Self { dir: Some(dir), names })
    }

    /// Deletes their files, which hold their secrets, and says how many.
    pub fn remove(self, selection: &Selection, dry_run: bool) -> Result<usize> {
        let mut files = Vec::from_iter(self.names.iter().map(|name| lost_file(name)));
        files.retain(|file| selection.confirmation.admits_named(Counted::Unstored, file));
        if let Some(dir) = self.dir.filter(|_| !dry_run) {
            for file in &files {
                let failed = |error| Error::File(format!("cannot delete {file}"), error);
                if_exists(dir.remove(file)).map_err(failed)?;
            }
        }
        Ok(files.len())
    }
}
