//! Adding, replacing and removing stored sources.
//!
//! Each change reads the source, decides, and then writes only if the source is still as it was read.
//! If another caller came between, it starts again.

use switchboard_api::config::{Secrets, read_text};
use switchboard_api::inbox::SourceName;
use switchboard_api::inbox::mirror::{MirroredSource, owner_tag};
use switchboard_api::store::if_exists;
use switchboard_ledger::{Confirmation, Counted, RefusedSelection, SourceSelection, StoredSource};
use switchboard_worker::Route;
use switchboard_worker::health::{self, NodeState};

use super::definition::{SourceDefinition, has_admin_keys, new_secrets, secrets_text};
use super::saving::{Draft, Rollout, SavedSource};
use crate::Operations;
use crate::error::{Error, Result};
use crate::scope::{Permission, Scope};

impl Operations {
    /// Adds a stored source for the scope's tenant, or replaces it. If no secret is given, a source keeps
    /// its secrets for as long as its preset stays the same.
    pub async fn put_source(
        &self,
        scope: &Scope,
        name: &str,
        definition: &SourceDefinition,
    ) -> Result<SavedSource> {
        self.write_source(scope, name, definition, true).await
    }

    /// The same, but it is a conflict if the source exists.
    pub async fn add_source(
        &self,
        scope: &Scope,
        name: &str,
        definition: &SourceDefinition,
    ) -> Result<SavedSource> {
        self.write_source(scope, name, definition, false).await
    }

    async fn write_source(
        &self,
        scope: &Scope,
        name: &str,
        definition: &SourceDefinition,
        may_replace: bool,
    ) -> Result<SavedSource> {
        scope.require(Permission::ManageSources)?;
        let name: SourceName = name.parse().map_err(|why| Error::invalid("name", why))?;
        if !scope.allows_source_name(&name) {
            return Err(Error::forbidden(format!(
                "this token may not manage a source named `{}`",
                &*name
            )));
        }
        let (scheme_text, scheme) = definition.scheme(scope, &name)?;
        let given =
            definition.secret()?.map(|given| new_secrets(&scheme, Some(given))).transpose()?;
        let key = self.key()?;
        loop {
            let old = self.row_named(&name).await?;
            let tenant = self.owner(scope, &name, old.as_ref()).await?;
            let old_content = old.as_ref().and_then(|old| old.content.as_ref());
            if old_content.is_some() && !may_replace {
                return Err(Error::conflict(format!(
                    "the source `{}` exists; to give it a new secret, rotate it",
                    &*name
                ))
                .in_field("name"));
            } else if old_content.is_none() {
                self.require_no_file_source(&name).await?;
            }
            let old_text = old_content.and_then(|old| key.open_source(old));
            if !scope.writes_schemes && old_text.is_some_and(|old| has_admin_keys(&old.scheme)) {
                return Err(Error::forbidden(
                    "this source has settings that only an `admin` token may replace; you can still rotate its secret",
                ));
            }
            let same_preset =
                old_content.filter(|old| old.preset.as_deref() == scheme.preset_name());
            let kept = same_preset.map(|old| key.open_source(old));
            let (secrets, secret) = match (given.clone(), &kept) {
                (Some(given), _) => given,
                (None, Some(Some(kept))) => (secrets_in(kept), None),
                (None, Some(None)) => {
                    return Err(
                        self.sources_have_another_key(&format!("the source `{}` was", &*name))
                    );
                }
                (None, None) => new_secrets(&scheme, None)?,
            };
            scheme
                .check_secrets(&secrets)
                .map_err(|error| Error::invalid("secret", error.problem))?;
            let tokens = kept.flatten().map(|kept| kept.tokens).unwrap_or_default();
            let token = (scheme.needs_verify_token() && tokens.is_empty())
                .then(|| uuid::Uuid::new_v4().simple().to_string());
            let text = MirroredSource {
                version: 0,
                owner: String::new(),
                scheme: scheme_text.clone(),
                secrets: secrets_text(&secrets)?,
                tokens: token.clone().unwrap_or(tokens),
            };
            let draft = Draft {
                name: name.clone(),
                tenant,
                scheme: scheme.clone(),
                text,
                generated: (secret, token),
            };
            let action = if old_content.is_some() { "update" } else { "add" };
            if let Some(saved) = self.save(scope, action, &key, old.as_ref(), draft).await? {
                return Ok(saved);
            }
        }
    }

    /// Turns a file source of this machine into a stored source, and removes its files once the mirror has
    /// it. If another machine has stored the same source already, it only removes the files.
    pub async fn store_source(&self, scope: &Scope, name: &SourceName) -> Result<SavedSource> {
        scope.require(Permission::ManageSources)?;
        let no_file =
            || Error::not_found(format!("file source `{}` in this state directory", &**name));
        let dir = self.state_dir()?.filter(|_| !self.follows_workers).ok_or_else(no_file)?;
        let read = |path: String| read_text(&dir, &path).map_err(Error::conflict);
        let scheme_text = read(name.scheme_file())?.ok_or_else(no_file)?;
        let Route { scheme, secrets, .. } = Route::load(&dir, name).map_err(Error::conflict)?;
        let tokens = read(name.token_file())?.unwrap_or_default();
        let text = MirroredSource {
            version: 0,
            owner: String::new(),
            scheme: scheme_text,
            secrets: secrets_text(&secrets.values)?,
            tokens,
        };
        let key = self.key()?;
        let mut saved = loop {
            let old = self.row_named(name).await?;
            let tenant = self.owner(scope, name, old.as_ref()).await?;
            let is_removed_since = |old: &StoredSource| {
                // No new file source can have a name that was a tenant's.
                old.content.is_none()
                    && (old.tenant.is_some() || old.changed_at > dir.source_changed_at(name))
            };
            if old.as_ref().is_some_and(is_removed_since) {
                return Err(Error::conflict(format!(
                    "the stored source `{0}` was removed after these files were written, and storing them would bring it back: \
                     run `switchboard source remove {0}` here",
                    &**name
                )));
            }
            let stored =
                old.as_ref().and_then(|old| old.content.as_ref()).map(|old| key.open_source(old));
            let text = match stored {
                None => text.clone(),
                Some(Some(stored))
                    if stored.scheme == text.scheme
                        && secrets.values.iter().all(|one| secrets_in(&stored).contains(one)) =>
                {
                    stored
                }
                Some(_) => {
                    return Err(Error::conflict(format!(
                        "a stored source `{0}` exists, with another scheme or secret; if that one is right, delete sources/{0}.* here",
                        &**name
                    )));
                }
            };
            let draft = Draft {
                name: name.clone(),
                tenant,
                scheme: scheme.clone(),
                text,
                generated: (None, None),
            };
            if let Some(saved) = self.save(scope, "store", &key, old.as_ref(), draft).await? {
                break saved;
            }
        };
        if !MirroredSource::load(&dir, name)
            .is_ok_and(|found| found.is_some_and(|found| found.version >= saved.version))
        {
            return Err(Error::unavailable(format!(
                "`{}` is stored, but this machine's worker has not mirrored it, so its files are still in use: \
                 see that `switchboard work` is running here, and run this again",
                &**name
            )));
        }
        // The scheme goes first: without it the mirror is used, and with it the secret must be there.
        for file in [name.scheme_file(), name.secret_file(), name.token_file()] {
            if_exists(dir.remove(&file)).map_err(|error| {
                Error::conflict(format!(
                    "`{}` is stored, but {file} cannot be removed: {error}",
                    &**name
                ))
            })?;
        }
        // This node's report still names the file source.
        let (nodes, id) = (health::nodes(&self.ledger).await?, dir.node_id());
        let own = nodes.iter().find(|node| Some(&node.id) == id.as_ref());
        if let Some(position) = saved
            .rollout
            .lagging
            .iter()
            .position(|node| own.is_some_and(|own| own.report.name == *node))
        {
            saved.rollout.lagging.remove(position);
            saved.rollout.nodes += 1;
        }
        Ok(saved)
    }

    /// Removes a stored source and its secrets. Its messages stay.
    pub async fn remove_source(&self, scope: &Scope, name: &str) -> Result<Rollout> {
        scope.require(Permission::ManageSources)?;
        loop {
            if let Some(version) =
                self.save_removal(scope, &self.require_stored(scope, name).await?).await?
            {
                return self.rollout(&[name], version, None, true).await;
            }
        }
    }

    /// Removes those of a tenant's sources that the scope reaches. Returns how many it removed, and how
    /// many nodes still have them.
    pub(crate) async fn remove_sources_of(
        &self,
        scope: &Scope,
        tenant: &str,
        dry_run: bool,
        confirmation: &Confirmation,
    ) -> Result<(usize, usize)> {
        let theirs = SourceSelection { tenant: Some(tenant), ..scope.stored_sources() };
        let mut names = self.ledger.stored_source_names(theirs).await?;
        names.retain(|name| confirmation.admits_named(Counted::Source, name));
        for name in names.iter().filter(|_| !dry_run) {
            while let Some(source) = self.find_stored(scope, name).await? {
                self.save_removal(scope, &source).await?;
            }
        }
        // A node can also still have a source that was removed earlier.
        let Some(version) = self.ledger.last_removal(theirs).await? else {
            return Ok((names.len(), 0));
        };
        // So that no node goes on accepting while the tenant's messages are erased.
        let ever = self
            .ledger
            .stored_source_names(SourceSelection { with_removed: true, ..theirs })
            .await?;
        let ever = Vec::from_iter(ever.iter().map(String::as_str));
        Ok((names.len(), self.rollout(&ever, version, None, true).await?.lagging.len()))
    }

    /// Whether there is a stored source with this name now.
    pub async fn has_stored_source(&self, name: &str) -> Result<bool> {
        Ok(self.row_named(name).await?.is_some_and(|source| source.content.is_some()))
    }

    /// Whether this name is a stored source's, or was a tenant's. No file source may then have it.
    pub async fn is_name_of_stored_source(&self, name: &str) -> Result<bool> {
        Ok(self
            .row_named(name)
            .await?
            .is_some_and(|source| source.content.is_some() || source.tenant.is_some()))
    }

    /// The stored source that is to be changed. A file source is a conflict.
    pub(super) async fn require_stored(&self, scope: &Scope, name: &str) -> Result<StoredSource> {
        if let Some(source) = self.find_stored(scope, name).await? {
            return Ok(source);
        }
        if scope.sees_inbound()
            && let Ok(name) = name.parse()
        {
            self.require_no_file_source(&name).await?;
        }
        Err(Error::not_found(format!("stored source `{name:.100}`")))
    }

    /// The tenant that a source is to have. It fails if the name belongs to someone else.
    async fn owner(
        &self,
        scope: &Scope,
        name: &str,
        old: Option<&StoredSource>,
    ) -> Result<Option<String>> {
        let taken = || {
            Error::conflict(format!("the name `{name}` is taken: choose another")).in_field("name")
        };
        match old {
            // Outside a tenant's path, a caller who reaches a tenant's source may replace it.
            Some(old) if old.content.is_some() && scope.reaches(old) => Ok(old.tenant.clone()),
            Some(old) if old.tenant.as_deref() != scope.tenant_name() => Err(taken()),
            // An application would be able to read the messages of the file source that had the name.
            None if !scope.writes_schemes && self.has_foreign_history(scope, name).await? => {
                Err(taken())
            }
            _ => Ok(scope.tenant_name().map(String::from)),
        }
    }

    /// Whether the ledger has messages of a source with this name, or requests that it refused while it
    /// was not a stored source of the scope's tenant.
    async fn has_foreign_history(&self, scope: &Scope, name: &str) -> Result<bool> {
        let own = owner_tag(scope.tenant_name());
        let kept =
            RefusedSelection { source: Some(name), except_owner: Some(&own), ..Default::default() };
        Ok(!self.ledger.counts_of(&[name.into()]).await?.is_empty()
            || !self.ledger.refused_requests(&kept, 1).await?.is_empty())
    }

    async fn require_no_file_source(&self, name: &SourceName) -> Result<()> {
        let is_here =
            self.state_dir()?.is_some_and(|dir| read_text(&dir, &name.scheme_file()) != Ok(None));
        let nodes = health::nodes(&self.ledger).await?;
        let mut reported = nodes
            .iter()
            .filter(|node| node.state != NodeState::Stopped)
            .filter_map(|node| node.report.source(name));
        if is_here || reported.any(|source| !source.is_stored) {
            let problem = format!(
                "`{}` is a file source, which only `switchboard source` on its machine can change",
                &**name
            );
            return Err(Error::conflict(problem).in_field("name"));
        }
        Ok(())
    }
}

pub(super) fn secrets_in(source: &MirroredSource) -> Vec<String> {
    Secrets::parse("", &source.secrets).map(|secrets| secrets.values).unwrap_or_default()
}
