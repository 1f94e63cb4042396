//! Moves kept requests from the state directory into the ledger.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use switchboard_api::inbox::SourceName;
use switchboard_api::refused::{self, KeptRequest};
use switchboard_api::store::REFUSED;
use switchboard_ledger::{Ledger, RefusedRequest};

use crate::config::Config;
use crate::error::Result;
use crate::feeds::blocking;
use crate::state_dir::StateDir;

/// Explaining one request tries many mistakes, and strangers choose how many requests there are. So only
/// this much time is spent on each batch, besides each source's newest request. The other requests keep
/// the receiver's own reason.
const EXPLAINING_TIME: Duration = Duration::from_millis(20);
/// After this long, not even a source's newest request is explained.
const LONGEST_EXPLAINING_TIME: Duration = Duration::from_millis(200);
/// How much one transaction stores.
const BATCH_BYTES: usize = 2 << 20;
/// `source capture` looks ten times a second, and must see a file before it goes.
const LEFT_FOR_CAPTURE: Duration = Duration::from_secs(2);

/// The requests of one source that have just been stored, and that were the sender's fault.
#[derive(Default)]
pub(crate) struct Kept {
    /// When each arrived.
    pub(crate) at: Vec<Timestamp>,
    /// Why the newest is refused.
    pub(crate) explanation: Option<String>,
}

/// Moves a source's kept requests from the state directory into the ledger. Any process may do that at
/// any time, since the ledger drops a second copy.
pub async fn store_kept(
    ledger: &Ledger,
    config: &Config,
    dir: &Arc<StateDir>,
    source: &str,
) -> Result<()> {
    store_files(ledger, config, dir, dir.kept_requests(source).unwrap_or_default()).await.map(drop)
}

/// The same for every source.
pub async fn store_all_kept(ledger: &Ledger, config: &Config, dir: &Arc<StateDir>) -> Result<()> {
    let tallies = dir.list(REFUSED, "").unwrap_or_default();
    let paths = tallies.iter().flat_map(|tally| dir.kept_beside_tally(tally).unwrap_or_default());
    store_files(ledger, config, dir, paths.collect()).await.map(drop)
}

/// The same for some files, of any sources. Each source's must be in order of arrival.
pub(super) async fn store_files(
    ledger: &Ledger,
    config: &Config,
    dir: &Arc<StateDir>,
    mut paths: Vec<String>,
) -> Result<HashMap<String, Kept>> {
    let mut all = HashMap::<_, Kept>::new();
    while !paths.is_empty() {
        let read = {
            let (dir, config) = (dir.clone(), config.clone());
            blocking(move || (read_batch(&dir, &config, &mut paths), paths))
        };
        let ((requests, done), rest) = read.await;
        paths = rest;
        for request in requests.iter().filter(|request| request.status < 500) {
            let kept = all.entry(request.source.clone()).or_default();
            kept.at.push(request.received_at);
            kept.explanation.get_or_insert_with(|| request.reason.clone());
        }
        if !requests.is_empty() {
            ledger.keep_refused(&requests, config.max_refused_bytes, Timestamp::now()).await?;
        }
        done.iter().for_each(|path| drop(dir.remove(path)));
    }
    Ok(all)
}

/// Reads requests from the end of `paths`, so newest first. Also returns the paths that are done with.
fn read_batch(
    dir: &StateDir,
    config: &Config,
    paths: &mut Vec<String>,
) -> (Vec<RefusedRequest>, Vec<String>) {
    let (started, now) = (Instant::now(), Timestamp::now());
    let (mut requests, mut done, mut bytes) = (Vec::<RefusedRequest>::new(), Vec::new(), 0);
    while bytes < BATCH_BYTES
        && let Some(path) = paths.pop()
    {
        let Some(source) =
            refused::source_of_kept(&path).filter(|name| SourceName::is_well_formed(name))
        else {
            done.push(path);
            continue;
        };
        if refused::is_captured(dir, source, now)
            && dir.describe(&path).is_ok_and(|entry| entry.unchanged_for < LEFT_FOR_CAPTURE)
        {
            continue;
        }
        match dir.read_kept_request(&path) {
            Ok(kept) if kept.may_be_a_delivery => {
                let is_newest = requests.last().is_none_or(|last| last.source != source);
                let time = if is_newest { LONGEST_EXPLAINING_TIME } else { EXPLAINING_TIME };
                let explanation = (requests.is_empty() || started.elapsed() < time)
                    .then(|| dir.explain_refused(&config.settings, source, &kept))
                    .flatten();
                let request = row(config, source, &kept, explanation, now);
                bytes += request.request.len();
                requests.push(request);
            }
            Err(error)
                if !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::FileTooLarge) =>
            {
                continue;
            }
            _ => {}
        }
        done.push(path);
    }
    (requests, done)
}

fn row(
    config: &Config,
    source: &str,
    kept: &KeptRequest,
    explanation: Option<String>,
    now: Timestamp,
) -> RefusedRequest {
    RefusedRequest {
        receipt: kept.receipt.to_string(),
        source: source.into(),
        owner: kept.owner.clone(),
        node: config.node_name(),
        // It must expire, whatever time the file claims.
        received_at: kept.received_at.min(now),
        status: kept.status,
        // A 500's reason can quote a value from the source's file.
        reason: match kept.status {
            500 => "the receiver could not verify or store it: `switchboard doctor` on its node says why".into(),
            _ => explanation.unwrap_or_else(|| kept.reason.clone()),
        },
        request: kept.to_text(),
    }
}
