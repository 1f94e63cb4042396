//! `status`.

use anyhow::{Result, bail};
use serde::Serialize;
use switchboard_api::store::{INBOX, QUEUE};
use switchboard_worker::ledger::{ENDPOINT, Status};
use switchboard_worker::{Action, Backlog, Config, Ledger, REJECTED, StateDir, Timestamp};

use crate::output::{self, Output, time};
use crate::place::Place;

/// A running consumer takes a file within a moment, so one that is older than this is stuck.
const STUCK_SECONDS: i64 = 60;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub ledger: Status,
    inbox: Backlog,
    queue: Backlog,
    pub set_aside: usize,
    worker_running: bool,
    /// Each way in which work waits with nothing to consume it.
    pub problems: Vec<String>,
}

pub async fn run(place: &Place, out: Output) -> Result<()> {
    let (config, ledger) = place.ledger().await?;
    let report = Report::new(&config, &ledger).await?;
    out.record(&report, || report.lines())?;
    if !report.problems.is_empty() {
        bail!(report.problems.join("; "));
    }
    Ok(())
}

impl Report {
    pub async fn new(config: &Config, ledger: &Ledger) -> Result<Self> {
        let (dir, now) = (StateDir::open(&config.state_dir)?, Timestamp::now());
        let (status, inbox, queue) =
            (ledger.status(now).await?, dir.backlog(INBOX)?, dir.backlog(QUEUE)?);
        let (local, mut problems) = (dir.has_worker(), Vec::new());
        let worker_running = local || status.has_remote_worker;

        let stuck = |files: &Backlog| {
            files.oldest.is_some_and(|oldest| now.duration_since(oldest).as_secs() > STUCK_SECONDS)
        };
        for (name, files, ours) in
            [(INBOX, &inbox, true), (QUEUE, &queue, config.handles_previews())]
        {
            let why = match (ours, local) {
                (true, false) if files.count > 0 => {
                    "no worker is running here: start `switchboard work`"
                }
                (true, true) if stuck(files) => {
                    "the worker is behind or cannot take them: see its log"
                }
                (false, _) if stuck(files) => {
                    "nothing takes them: add a handler for previews, or start your own consumer"
                }
                _ => continue,
            };
            problems.push(format!("{} files wait in {name}/ and {why}", files.count));
        }
        if status.due_since.is_some() && !worker_running {
            problems.push("work is due and no worker is running: start `switchboard work`".into());
        }
        let overdue = status
            .due_since
            .is_some_and(|since| now.duration_since(since).as_secs() > STUCK_SECONDS);
        for target in status.due_targets.iter().filter(|target| !target.starts_with(ENDPOINT)) {
            let fix = match config.handlers.iter().find(|handler| handler.name == *target) {
                None => format!("put it back in {}", config.path.display()),
                Some(handler) if overdue && matches!(handler.action, Action::Rust) => {
                    "the program that has its Rust code is behind or not running".into()
                }
                Some(_) => continue,
            };
            problems.push(format!("work is due for the handler `{target}`: {fix}"));
        }
        let set_aside = dir.list(REJECTED, "").map_or(0, |names| names.len());
        Ok(Self { ledger: status, inbox, queue, set_aside, worker_running, problems })
    }

    fn lines(&self) -> Vec<String> {
        let rows = self
            .ledger
            .counts
            .iter()
            .map(|row| [row.source.clone(), row.state.as_str().into(), row.count.to_string()]);
        let mut lines = output::table(["SOURCE", "STATE", "MESSAGES"], rows);
        lines.push(String::new());
        lines.push(format!(
            "Worker: {}",
            if self.worker_running { "running" } else { "not running" }
        ));
        for (name, files) in [(INBOX, &self.inbox), (QUEUE, &self.queue)] {
            let since = files
                .oldest
                .map(|oldest| format!(", the oldest since {}", time(oldest)))
                .unwrap_or_default();
            lines.push(format!("Waiting in {name}/: {}{since}", files.count));
        }
        lines.push(format!("Emitted and not yet picked up: {}", self.ledger.staged));
        lines.extend(self.ledger.oldest_pending.iter().map(|record| {
            format!(
                "Oldest pending: message {} from {}, received {}",
                record.id,
                record.source,
                time(record.received_at)
            )
        }));
        lines.extend(
            (self.set_aside > 0).then(|| format!("Set aside in {REJECTED}/: {}", self.set_aside)),
        );
        lines
    }
}
