//! `source capture`: asks the receiver to keep what it refuses, and explains each request as it comes.
//!
//! The receiver may have been taken over, so what it wrote is read within bounds and only printed.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use switchboard_api::Timestamp;
use switchboard_api::capture::{self, MAX_BYTES, MAX_REQUESTS, SECONDS};
use switchboard_api::store::{CAPTURES, if_exists};
use switchboard_worker::StateDir;
use tokio::signal::unix::{SignalKind, signal};

use super::Route;
use super::saved::SavedRequest;
use super::verify::refusal;
use crate::output::{self, Output, or_dash};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The source; previews is /webhook
    name: String,
    /// Turn capturing off, and delete what was kept
    #[arg(long)]
    stop: bool,
}

#[derive(Serialize)]
struct Refused {
    file: String,
    received_at: Option<Timestamp>,
    status: Option<u16>,
    reason: String,
}

impl Args {
    pub fn run(self, dir: &StateDir, out: Output) -> Result<()> {
        let name = &self.name;
        super::find(dir, name)?;
        clear(dir, name)?;
        if self.stop {
            let line = format!("{name} is not being captured, and nothing is kept.");
            return out.record(&json!({ "name": name, "capturing": false }), || vec![line]);
        }
        // Signals need a runtime, and this thread may be inside one already.
        let watched = std::thread::scope(|scope| {
            let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
            scope.spawn(move || runtime()?.block_on(until_stopped(dir, name, out))).join()
        });
        if_exists(dir.remove(&capture::switch_file(name))).context("cannot turn capturing off")?;
        watched.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Turns capturing off for a source, and deletes its captures.
pub fn clear(dir: &StateDir, name: &str) -> Result<()> {
    for file in std::iter::once(capture::switch_file(name)).chain(capture::request_files(name)) {
        if_exists(dir.remove(&file)).with_context(|| format!("cannot remove {file}"))?;
    }
    Ok(())
}

async fn until_stopped(dir: &StateDir, name: &str, out: Output) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let until = Timestamp::now().as_second() + SECONDS;
    dir.create_dir(CAPTURES)
        .and_then(|()| dir.create_dir(&capture::directory(name)))
        .and_then(|()| dir.write(&capture::switch_file(name), &format!("{until}\n")))
        .with_context(|| format!("cannot write in {}", capture::directory(name)))?;
    output::note(format!(
        "Keeping the next {MAX_REQUESTS} requests that {name} refuses, for an hour. Ctrl-C stops."
    ));
    tokio::select! {
        watched = watch(dir, name, out) => watched,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
    }
}

async fn watch(dir: &StateDir, name: &str, out: Output) -> Result<()> {
    for path in capture::request_files(name) {
        let bytes = loop {
            match if_exists(dir.read_whole(&path, MAX_BYTES)).transpose() {
                Some(read) => break read,
                None if capture::is_on(dir, name, Timestamp::now()) && !output::is_closed() => {
                    tokio::time::sleep(POLL).await;
                }
                None => return Ok(()),
            }
        };
        let file = dir.path().join(&path).display().to_string();
        let refused = match bytes.map_err(Into::into).and_then(|bytes| SavedRequest::parse(&bytes))
        {
            Ok(request) => explain(dir, name, &request, file),
            Err(error) => {
                let reason = format!("this capture cannot be read: {error}");
                Refused { file, received_at: None, status: None, reason }
            }
        };
        out.record(&refused, || {
            let (time, status) = (or_dash(refused.received_at), or_dash(refused.status));
            vec![format!("{time}  {status}  {}", refused.file), format!("  {}", refused.reason)]
        })?;
    }
    Ok(())
}

/// The receiver's own reason, with our advice if checking again finds the same fault.
fn explain(dir: &StateDir, name: &str, request: &SavedRequest, file: String) -> Refused {
    let header = |name| request.headers.get(name).unwrap_or_default();
    let recorded: String = header(capture::REASON).chars().take(1000).collect();
    let route = Route::load(dir, name).ok().filter(|_| header(capture::CHANGED).is_empty());
    // `/webhook` puts words of its own before the cause.
    let cause = recorded.trim_start_matches("invalid signature: ");
    let advised =
        route.and_then(|route| refusal(&route, request)).filter(|found| found.starts_with(cause));
    Refused {
        file,
        received_at: request.received_at(),
        status: header(capture::STATUS).parse().ok(),
        reason: advised.unwrap_or(recorded),
    }
}
