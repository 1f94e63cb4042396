//! Reads the receiver's files in order of arrival, trusting nothing in them.

use std::io::{self, ErrorKind};
use std::time::Duration;

use jiff::Timestamp;
use switchboard_api::config::Settings;
use switchboard_api::inbox::{Envelope, max_document_bytes};
use switchboard_api::previews::{Job, Policy};
use switchboard_api::store::{INBOX, Key, QUEUE, if_exists};
use switchboard_ledger::NewMessage;
use uuid::Uuid;

use super::pipeline;
use crate::plan::Plan;
use crate::state_dir::{StateDir, WORKER_CLAIMED};

/// The most that any receiver can be set to accept. This worker's own limit is for the plan to apply.
const LARGEST_BODY: usize = 256 << 20;
const LARGEST_JOB: usize = 4 << 20;

/// A file that waits. They sort by the millisecond in which they arrived.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Waiting {
    name: String,
    directory: &'static str,
}

impl Waiting {
    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.directory, self.name)
    }

    pub(super) fn millisecond(&self) -> Option<i64> {
        self.name.split_once('-')?.0.parse().ok()
    }
}

/// What a file holds.
pub(super) struct Document {
    pub(super) messages: Vec<NewMessage>,
    /// The marker to empty when the file goes.
    pub(super) marker: Option<Key>,
    /// Receipts made in one millisecond sort in the order in which they were made.
    pub(super) receipt: Option<Uuid>,
}

/// The directories that are this plan's to take from.
pub(super) fn directories(plan: &Plan) -> &'static [&'static str] {
    if plan.config().handles_previews() { &[WORKER_CLAIMED, QUEUE, INBOX] } else { &[INBOX] }
}

/// What [`list`] found.
#[derive(Default)]
pub(super) struct Listing {
    /// With the first to take at the end.
    pub(super) files: Vec<Waiting>,
    /// Whether some were left for the next listing.
    pub(super) has_more: bool,
    /// The directories that could not be read.
    pub(super) failures: Vec<(&'static str, io::Error)>,
}

/// The files that wait, such that none comes before one that was acknowledged before it arrived.
///
/// A listing can miss a file that appears while it is being made, and still see a later one. But if
/// a file arrived before the listing began, whatever was acknowledged before that was already there.
pub(super) fn list(dir: &StateDir, plan: &Plan) -> Listing {
    let listing = list_settled(dir, plan);
    if !listing.has_more || !listing.files.is_empty() {
        return listing;
    }
    // All that there is arrived within this millisecond, so wait for the next.
    let into_millisecond = Timestamp::now().subsec_nanosecond().unsigned_abs() % 1_000_000;
    std::thread::sleep(Duration::from_millis(1) - Duration::from_nanos(into_millisecond.into()));
    list_settled(dir, plan)
}

fn list_settled(dir: &StateDir, plan: &Plan) -> Listing {
    let (began, mut listing) = (Timestamp::now().as_millisecond(), Listing::default());
    for &directory in directories(plan) {
        match dir.list(directory, ".json") {
            Ok(names) => {
                listing.files.extend(names.into_iter().map(|name| Waiting { name, directory }))
            }
            Err(error) => listing.failures.push((directory, error)),
        }
    }
    // A time later still comes of a clock that was set back, and is not waited for.
    let during = began..=Timestamp::now().as_millisecond();
    let found = listing.files.len();
    listing
        .files
        .retain(|file| !file.millisecond().is_some_and(|arrived| during.contains(&arrived)));
    listing.has_more = listing.files.len() < found;
    listing.files.sort_unstable_by(|a, b| b.cmp(a));
    listing
}

/// Reads a file. A job is claimed first, which moves `file`, since another kind of consumer may be
/// watching `queue/`. `InvalidData` and `FileTooLarge` mean that the file is wrong in itself.
pub(super) fn read(dir: &StateDir, plan: &Plan, file: &mut Waiting) -> io::Result<Document> {
    if file.directory == INBOX {
        let text = read_text(dir, file, max_document_bytes(LARGEST_BODY))?;
        let (envelope, payload) = Envelope::parse(&text).map_err(invalid)?;
        let messages = pipeline::from_delivery(plan, &envelope, &payload);
        return Ok(Document {
            messages,
            marker: Some(envelope.key()),
            receipt: Some(envelope.receipt_id),
        });
    }
    if file.directory == QUEUE {
        claim(dir, file)?;
    }
    let job = parse_job(&read_text(dir, file, LARGEST_JOB)?).map_err(invalid)?;
    Ok(Document {
        messages: vec![pipeline::from_job(plan, &job)],
        marker: None,
        receipt: job.receipt_id,
    })
}

fn claim(dir: &StateDir, file: &mut Waiting) -> io::Result<()> {
    let published = file.path();
    dir.create_dir(WORKER_CLAIMED).map_err(io::Error::other)?;
    // By rename: a power cut could keep the unlink of a link-and-unlink and lose the link.
    dir.rename(&published, &format!("{WORKER_CLAIMED}/{}", file.name))?;
    file.directory = WORKER_CLAIMED;
    // Renaming onto another link to the same file does nothing, which leaves this name.
    if_exists(dir.remove(&published)).map(drop)
}

/// Checks a job against the host that it names itself. Whether that is this worker's host is one of
/// the plan's rules, which fail a job where it can be seen and replayed.
fn parse_job(text: &str) -> Result<Job, String> {
    let clone_url =
        switchboard_api::json::values_at(text, &["/repository/clone_url"]).pop().flatten();
    let host =
        clone_url.as_deref().and_then(|url| Some(url.strip_prefix("https://")?.split_once('/')?.0));
    let settings = Settings::from_iter(host.map(|host| ("SWITCHBOARD_GITHUB_HOST", host)));
    let policy = Policy::from_settings(&settings).or(Err("repository.clone_url names no host"))?;
    Job::parse(text, &policy)
}

fn read_text(dir: &StateDir, file: &Waiting, limit: usize) -> io::Result<String> {
    String::from_utf8(dir.read_whole(&file.path(), limit)?)
        .map_err(|error| invalid(error.to_string()))
}

pub(super) fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
