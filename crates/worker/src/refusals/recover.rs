//! Verifies a source's kept requests again, and makes messages of those that pass.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use switchboard_api::inbox::mirror::FRESH_FOR;
use switchboard_api::previews;
use switchboard_api::recheck;
use switchboard_api::refused::KeptRequest;
use switchboard_api::store::{Key, QUEUE};
use switchboard_ledger::{
    Author, Ledger, NewMessage, Record, Recovery, RefusedRequest, RefusedSelection, VerifiedBy,
};
use utoipa::ToSchema;

use super::store::store_kept;
use crate::error::{Error, Result};
use crate::feeds::{blocking, messages_in};
use crate::fingerprints;
use crate::plan::Plan;
use crate::sources::RouteFiles;
use crate::state_dir::StateDir;

/// How many requests are read at once. Each can be a megabyte.
const PAGE: usize = 50;

/// What recovering a source's refused deliveries did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecoveredRefusals {
    /// How many new messages the requests that verify became.
    pub count: usize,
    /// How many of their events the ledger had already, or were sent more than once.
    pub duplicates: usize,
    /// How many requests verify and are nothing to store, such as pings.
    pub ignored: usize,
    /// How many requests still do not verify. They stay where they are.
    pub still_refused: usize,
    /// The name of the node whose secrets were used.
    pub node: String,
}

impl RecoveredRefusals {
    /// How many events or pings verified.
    pub fn verified(&self) -> usize {
        self.count + self.duplicates + self.ignored
    }
}

/// Does a recovery with the secrets in `dir`. If the count is over the recovery's `at_most`, it changes
/// nothing and returns that count.
pub async fn recover(
    ledger: &Ledger,
    plan: &Arc<Plan>,
    dir: &Arc<StateDir>,
    recovery: &Recovery,
) -> Result<RecoveredRefusals> {
    store_kept(ledger, plan.config(), dir, &recovery.source).await?;
    let ledger = ledger.acting_as(Author::new(&recovery.actor));
    let mut confirmed = None;
    if let Some(at_most) = recovery.at_most {
        let dry_run = Recovery { dry_run: true, ..recovery.clone() };
        let (counted, passing) = go_through(&ledger, plan, dir, &dry_run, None).await?;
        if counted.count > at_most {
            return Ok(counted);
        }
        confirmed = Some(passing);
    }
    let (done, _) = go_through(&ledger, plan, dir, recovery, confirmed.as_ref()).await?;
    // If nothing verified, the trouble may be over only if nothing was kept and the source has been changed.
    let is_mended = async || -> Result<bool> {
        let changed_at = dir.source_changed_at(&recovery.source);
        let reports = ledger.nodes().await?;
        Ok(done.still_refused == 0
            && reports
                .iter()
                .all(|node| last_refusal(&node.report, &recovery.source) < Some(changed_at)))
    };
    if !recovery.dry_run && (done.verified() > 0 || is_mended().await?) {
        let route = RouteFiles::load(dir, &recovery.source)
            .ok()
            .and_then(|files| files.with_secrets(dir, &plan.config().settings).ok());
        let secrets = route.map(|route| route.secrets.values).unwrap_or_default();
        let secrets = fingerprints::of(&fingerprints::key(&ledger).await?, &secrets);
        ledger.note_refusals_cleared(&recovery.source, recovery.until, &secrets).await?;
    }
    Ok(done)
}

/// Whether `dir` has a copy of a stored source that the ledger has since changed or removed. Such a
/// copy may hold a secret that has been revoked, so no recovery may use it.
pub async fn has_stale_copy(ledger: &Ledger, dir: &StateDir, source: &str) -> Result<bool> {
    let copy = RouteFiles::load(dir, source).ok().and_then(|files| files.source?.mirrored);
    let Some(copy) = copy else { return Ok(false) };
    let stored = ledger.stored_sources_named(&[source]).await?.pop();
    Ok(stored.is_none_or(|stored| stored.version != copy.version))
}

/// Like [`recover`], in the worker that keeps the mirror. It gives the mirror a moment to catch up.
pub(crate) async fn recover_once_mirrored(
    ledger: &Ledger,
    plan: &Arc<Plan>,
    dir: &Arc<StateDir>,
    recovery: &Recovery,
) -> Result<RecoveredRefusals> {
    let (source, deadline) = (&recovery.source, Instant::now() + FRESH_FOR);
    while has_stale_copy(ledger, dir, source).await? {
        if Instant::now() > deadline {
            return Err(Error::Refused(format!("this node's copy of `{source}` is out of date")));
        }
        tokio::time::sleep(FRESH_FOR / 40).await;
    }
    recover(ledger, plan, dir, recovery).await
}

/// When a node's report says that the source last refused a delivery, if it is still refusing.
fn last_refusal(report: &str, source: &str) -> Option<Timestamp> {
    let report: serde_json::Value = serde_json::from_str(report).ok()?;
    let source = report["sources"].as_array()?.iter().find(|one| one["name"] == source)?;
    source["refusing"]["last_at"].as_str()?.parse().ok()
}

/// Verifies the kept requests, or `only` those with these ids. Also returns the ids of those that passed.
async fn go_through(
    ledger: &Ledger,
    plan: &Arc<Plan>,
    dir: &Arc<StateDir>,
    Recovery { source, dry_run, until, owner, .. }: &Recovery,
    only: Option<&HashSet<String>>,
) -> Result<(RecoveredRefusals, HashSet<String>)> {
    let mut done = RecoveredRefusals { node: plan.config().node_name(), ..Default::default() };
    let (mut after, mut seen, mut passing) = (None, HashSet::new(), HashSet::new());
    loop {
        let selection = RefusedSelection {
            source: Some(source),
            owner: owner.as_deref(),
            after: after.as_deref(),
            oldest_first: true,
            with_requests: true,
            ..Default::default()
        };
        let mut page = ledger.refused_requests(&selection, PAGE).await?;
        let Some(last) = page.last() else { break };
        after = Some(last.receipt.clone());
        page.retain(|request| request.received_at <= *until);

        let (requests, (plan, dir, dry_run)) = (page.len(), (plan.clone(), dir.clone(), *dry_run));
        page.retain(|request| only.is_none_or(|only| only.contains(&request.receipt)));
        let (name, needs_stored_source) = (source.clone(), owner.is_some());
        let check = move || {
            // This node can have a file source of the same name, whose secret is not the tenant's.
            if needs_stored_source
                && !RouteFiles::load(&dir, &name).is_ok_and(|files| files.is_stored())
            {
                return Ok(Vec::new());
            }
            page.iter()
                .filter_map(|request| verify(&plan, &dir, request, dry_run).transpose())
                .collect()
        };
        let passed: Vec<(String, Vec<NewMessage>)> = blocking::<Result<_>>(check).await?;
        done.still_refused += requests - passed.len();
        done.ignored += passed.iter().filter(|(_, messages)| messages.is_empty()).count();
        let (count, duplicates) = if dry_run {
            let records = Vec::from_iter(
                passed.iter().flat_map(|(_, messages)| messages).map(|message| &message.record),
            );
            let unseen: Vec<Record> = records
                .iter()
                .filter(|record| seen.insert(record.inbound_id()))
                .map(|record| (*record).clone())
                .collect();
            let count = ledger.count_new(&unseen).await?;
            (count, records.len() - count)
        } else if passed.is_empty() {
            (0, 0)
        } else {
            ledger.accept_recovered(source, &passed, Timestamp::now()).await?
        };
        done.count += count;
        done.duplicates += duplicates;
        passing.extend(passed.into_iter().map(|(receipt, _)| receipt));
    }
    Ok((done, passing))
}

/// The request's id and its messages, if it passes now.
pub(crate) fn verify(
    plan: &Plan,
    dir: &StateDir,
    request: &RefusedRequest,
    dry_run: bool,
) -> Result<Option<(String, Vec<NewMessage>)>> {
    let RefusedRequest { receipt, source, owner, status, request, .. } = request;
    // After a restore, a name can have another owner than it had when it refused the request.
    let owner_now = || Some(RouteFiles::load(dir, source).ok()?.source?.mirrored?.owner);
    if owner.as_ref().is_some_and(|then| owner_now().is_some_and(|now| now != *then)) {
        return Ok(None);
    }
    let checked = KeptRequest::parse(request)
        .map(|kept| recheck(dir, &plan.config().settings, source, &kept));
    let Some(Ok(document)) = checked else { return Ok(None) };
    let mut messages =
        document.as_ref().and_then(|text| messages_in(plan, text.as_bytes())).unwrap_or_default();
    // A file source refused it, so it has no tenant even if that source has since been stored. After a 500,
    // the owner may be missing only because the source could not be read.
    if owner.is_none() && *status != 500 {
        messages.iter_mut().for_each(|one| one.record.verified_by = VerifiedBy::FileSource);
    }
    if let Some(text) = document.as_ref().filter(|_| messages.is_empty() && !dry_run) {
        let kept = dir.keep_subscription(source, text);
        kept.map_err(|error| Error::File("cannot store a subscription".into(), error))?;
    }
    // Without a handler for previews, jobs are for a consumer of the user's own, which reads queue/.
    if let (Some(job), [message]) = (&document, &messages[..])
        && source == previews::SOURCE
        && !plan.config().handles_previews()
        && !dry_run
    {
        let key = Key::for_delivery(message.record.event_id.parse().unwrap_or_default());
        let path = format!("{QUEUE}/{}", key.document_id(message.record.received_at).file_name());
        if dir.describe(&key.marker()).is_err() {
            let queued = dir
                .restore_file(&path, &mut job.as_bytes())
                .and_then(|()| dir.link(&path, &key.marker()));
            queued.map_err(|error| Error::File(format!("cannot write {path}"), error))?;
        }
    }
    Ok(Some((receipt.clone(), messages)))
}
