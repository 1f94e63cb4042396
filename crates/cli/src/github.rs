//! `github`, and its part of `status`.

use anyhow::Result;
use switchboard_ledger::{GitHubStatus, MissedDelivery};
use switchboard_operations::{Error, Operations, Scope};

use crate::output::{self, Output, time};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask GitHub to send again each delivery that never succeeded; `work` does this by itself
    CatchUp {
        /// Ask for all that was missed since then, even what waits or was given up on: RFC 3339, a
        /// date (UTC), or an age such as 3d [default: go on from the last check]
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        /// Only say what would be asked for
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    pub async fn run(self, operations: &Operations, scope: &Scope, out: Output) -> Result<()> {
        let Self::CatchUp { since, dry_run } = self;
        let caught_up = operations.catch_up(scope, since.as_deref(), dry_run).await?;
        out.record(&caught_up, || {
            let mut lines = table(&caught_up.asked);
            let verb = if dry_run { "Would ask" } else { "Asked" };
            lines.push(format!("{verb} GitHub for {}.", deliveries(caught_up.count)));
            if caught_up.passed_over > 0 {
                let others = deliveries(caught_up.passed_over);
                lines.push(format!(
                    "Passed over {others} asked for earlier; `--since 7d` asks for those too."
                ));
            }
            lines
        })?;
        if caught_up.problems.is_empty() {
            Ok(())
        } else {
            Err(Error::unavailable(caught_up.problems.join("; ")).into())
        }
    }
}

/// The lines that `status` prints.
pub fn describe(status: &GitHubStatus) -> Vec<String> {
    let checked =
        status.checked_at.map_or("not checked yet".into(), |at| format!("checked {}", time(at)));
    let mut lines =
        vec![format!("GitHub: {checked}; still asking for {}", deliveries(status.waiting))];
    lines.extend(status.error.iter().map(|error| format!("The last check failed: {error}")));
    if status.given_up > 0 {
        lines.push(format!(
            "Gave up on {}; mend the cause, then run `switchboard github catch-up --since 7d`:",
            deliveries(status.given_up)
        ));
        lines.extend(table(&status.newest_given_up));
    }
    lines
}

fn table(missed: &[MissedDelivery]) -> Vec<String> {
    if missed.is_empty() {
        return Vec::new();
    }
    let row = |one: &MissedDelivery| {
        [one.guid.clone(), time(one.delivered_at), one.event.clone(), one.status.clone()]
    };
    output::table(["DELIVERY", "SENT", "EVENT", "STATUS"], missed.iter().map(row))
}

fn deliveries(count: usize) -> String {
    format!("{count} missed {}", if count == 1 { "delivery" } else { "deliveries" })
}
