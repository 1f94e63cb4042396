//! Saves a change to a stored source, and waits until the nodes have it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchboard_api::config::Secrets;
use switchboard_api::inbox::SourceName;
use switchboard_api::inbox::mirror::{FRESH_FOR, MirroredSource, owner_tag};
use switchboard_api::verify::Scheme;
use switchboard_ledger::{SourceChange, SourceContent, StoredSource};
use switchboard_worker::health::{self, NodeState};
use switchboard_worker::outbox::Key;
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::Operations;
use crate::error::{Error, Result};
use crate::scope::Scope;

/// A stored source that has just been added or changed.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct SavedSource {
    /// Its name.
    pub name: String,
    /// Whose it is.
    pub tenant: Option<String>,
    /// Its preset, if it has one.
    pub preset: Option<String>,
    /// The path that its provider posts to.
    pub path: String,
    /// The URL to give its provider. The host is `YOUR-HOST` unless the source has a `url`.
    pub url: String,
    /// How many secrets it has.
    pub secrets: usize,
    /// Present if a secret was generated. It is never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Present if a token for the provider's handshake was generated. It is never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_token: Option<String>,
    /// Which nodes have the change.
    #[serde(flatten)]
    #[schema(inline)]
    pub rollout: Rollout,
    /// Whether there was no such source before.
    #[serde(skip)]
    pub is_new: bool,
    /// The ledger's version of it.
    #[serde(skip)]
    pub(super) version: i64,
}

/// How far a change to a stored source had come when it was answered.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    /// How many nodes have the change. It is 0 if no worker is running.
    pub nodes: usize,
    /// The names of the nodes that do not have it yet.
    pub lagging: Vec<String>,
}

impl Rollout {
    /// What a person must know, unless every node has the change.
    pub fn warning(&self) -> Option<String> {
        match &self.lagging[..] {
            [] if self.nodes == 0 => {
                Some("no worker is running, so no receiver has the change until one starts".into())
            }
            [] => None,
            names => Some(format!(
                "these nodes do not have the change yet: `{}`; `switchboard nodes` says why",
                names.join("`, `")
            )),
        }
    }
}

/// A stored source as it is to be.
pub(super) struct Draft {
    pub(super) name: SourceName,
    pub(super) tenant: Option<String>,
    pub(super) scheme: Scheme,
    pub(super) text: MirroredSource,
    /// The secret and the handshake's token, if they have just been generated.
    pub(super) generated: (Option<String>, Option<String>),
}

impl Operations {
    /// The stored source with this name, if the scope reaches it and it has not been removed.
    pub(crate) async fn find_stored(
        &self,
        scope: &Scope,
        name: &str,
    ) -> Result<Option<StoredSource>> {
        Ok(self
            .row_named(name)
            .await?
            .filter(|source| source.content.is_some() && scope.reaches(source)))
    }

    /// The ledger's row for this name, whoever's it is, and even if the source has been removed.
    pub(super) async fn row_named(&self, name: &str) -> Result<Option<StoredSource>> {
        let names = Vec::from_iter(SourceName::is_well_formed(name).then_some(name));
        Ok(self.ledger.stored_sources_named(&names).await?.pop())
    }

    /// A stored source's scheme, or its preset's if this machine lacks the key.
    pub(crate) async fn stored_scheme(&self, name: &str) -> Result<Option<Scheme>> {
        let Some(content) = self.row_named(name).await?.and_then(|source| source.content) else {
            return Ok(None);
        };
        Ok(match self.key().ok().and_then(|key| key.open_source(&content)) {
            Some(source) => Scheme::parse(&source.scheme).ok(),
            None => content.preset.and_then(|preset| Scheme::preset(&preset).ok()),
        })
    }

    /// Writes `draft` over `old`, unless it says the same. Returns `None` if `old` is out of date.
    pub(super) async fn save(
        &self,
        scope: &Scope,
        action: &str,
        key: &Key,
        old: Option<&StoredSource>,
        mut draft: Draft,
    ) -> Result<Option<SavedSource>> {
        draft.text.owner = owner_tag(draft.tenant.as_deref());
        let content = SourceContent {
            sealed: key.seal_source(&draft.text),
            preset: draft.scheme.preset_name().map(String::from),
            url: draft.scheme.url_to_paste(&draft.name.url_path(), None),
            events: draft.scheme.events().map(Vec::from),
            secrets: Secrets::parse("", &draft.text.secrets)
                .map_or(0, |secrets| secrets.values.len()),
            expect_every: draft.scheme.expect_every().map(|seconds| seconds as usize),
        };
        let old_content = old.and_then(|old| old.content.as_ref());
        let old_text = old_content.and_then(|old| key.open_source(old));
        let mut version = old.map(|old| old.version);
        if old_text.as_ref() != Some(&draft.text) {
            self.require_the_nodes_key(key).await?;
            let mut details = differences(old_content, Some(&content));
            if let Some(old) = old_text {
                details["scheme_changed"] = (old.scheme != draft.text.scheme).into();
                details["secret_changed"] = (old.secrets != draft.text.secrets).into();
            }
            let (name, tenant, content) =
                (&draft.name, draft.tenant.as_deref(), Some(content.clone()));
            let change =
                SourceChange { name, tenant, read_version: version, content, action, details };
            version = self.ledger_for(scope).change_source(change).await?;
        }
        let Some(version) = version else { return Ok(None) };
        let (secret, verify_token) = draft.generated;
        Ok(Some(SavedSource {
            rollout: self
                .rollout(&[&draft.name], version, Some(key.fingerprint()), old_content.is_some())
                .await?,
            url: draft.scheme.url_to_paste(&draft.name.url_path(), secret.as_deref()),
            path: draft.name.url_path(),
            name: draft.name.to_string(),
            tenant: draft.tenant,
            preset: content.preset,
            secrets: content.secrets,
            secret,
            verify_token,
            is_new: old_content.is_none(),
            version,
        }))
    }

    /// Removes a source. Returns the version of the removal, or `None` if `old` is out of date.
    pub(super) async fn save_removal(
        &self,
        scope: &Scope,
        old: &StoredSource,
    ) -> Result<Option<i64>> {
        let change = SourceChange {
            name: &old.name,
            tenant: old.tenant.as_deref(),
            read_version: Some(old.version),
            content: None,
            action: "remove",
            details: differences(old.content.as_ref(), None),
        };
        Ok(self.ledger_for(scope).change_source(change).await?)
    }

    /// Waits until every node has a change to the source `name`, or until those that lack it have stopped
    /// answering 404. It does not wait for a node that has been silent for a while. If the change
    /// `replaces` something, a stopped node is lagging too, since its receiver may come back with the old copy.
    pub(super) async fn rollout(
        &self,
        names: &[&str],
        version: i64,
        key_fingerprint: Option<&str>,
        replaces: bool,
    ) -> Result<Rollout> {
        let deadline = Instant::now() + FRESH_FOR;
        let mut nodes = health::nodes(&self.ledger).await?;
        nodes.retain(|node| replaces || node.state != NodeState::Stopped);
        let mut pause = Duration::from_millis(4);
        loop {
            let ready = self.ledger.nodes_that_mirror(version, key_fingerprint).await?;
            let is_awaited = |node: &health::Node| node.is_live() && !ready.contains(&node.id);
            if !nodes.iter().any(is_awaited) || Instant::now() >= deadline {
                // A node goes on using a file source of the same name.
                let has_file = |node: &health::Node| {
                    node.report
                        .sources
                        .iter()
                        .any(|source| !source.is_stored && names.contains(&&*source.name))
                };
                let lagging =
                    nodes.iter().filter(|node| !ready.contains(&node.id) || has_file(node));
                let lagging = Vec::from_iter(lagging.map(|node| node.report.name.clone()));
                return Ok(Rollout { nodes: nodes.len() - lagging.len(), lagging });
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = (pause * 5 / 4).min(Duration::from_millis(50));
        }
    }

    /// A source that no node can read would never accept anything.
    async fn require_the_nodes_key(&self, key: &Key) -> Result<()> {
        let theirs = self.ledger.mirror_keys().await?;
        if theirs.is_empty() || theirs.iter().any(|one| one == key.fingerprint()) {
            return Ok(());
        }
        let detail = format!(
            "{} is not the key that the nodes have: copy theirs here",
            self.config().key_file.display()
        );
        Err(Error::unavailable("the server does not have the key that the nodes have")
            .with_detail(detail))
    }

    pub(crate) fn sources_have_another_key(&self, what_was: &str) -> Error {
        Error::conflict("the server does not have the key that encrypted the source: replace the source, with its secret")
            .with_detail(format!(
                "{what_was} encrypted with another key: copy {} from the machine or backup that has it, or if it is \
                 lost, remove and add the source again",
                self.config().key_file.display()
            ))
    }
}

/// The old and new value of each field that differs, for the audit trail. A URL's query can hold a secret.
fn differences(old: Option<&SourceContent>, new: Option<&SourceContent>) -> Value {
    let fields = |content: Option<&SourceContent>| {
        [
            ("preset", json!(content.and_then(|one| one.preset.as_ref()))),
            ("url", json!(content.and_then(|one| one.url.split('?').next()))),
            ("events", json!(content.and_then(|one| one.events.as_ref()))),
            ("secrets", json!(content.map(|one| one.secrets))),
        ]
    };
    let changed = fields(old).into_iter().zip(fields(new)).filter(|(old, new)| old != new);
    changed.map(|((field, old), (_, new))| (field, json!({ "old": old, "new": new }))).collect()
}
