//! The end of an episode: repairs what was broken on purpose, and waits for the work to finish.
//!
//! It does only what an operator would do after an incident. It restarts nothing, because the manual
//! promises recovery without a restart.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::event::{Event, Filter, Kind, Origin, SOURCE, SUBJECTS};
use super::history::{Deed, Outcome};
use super::installation::Installation;
use super::operations::actions::replay_matching;
use super::operations::steering::{backfill_matching, resume_all};
use crate::rig::wait_until;

/// Work counts as stuck when nothing at all has moved for this long, which is twenty leases. A slow
/// machine only has to make some progress in that time.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn settle(installation: &Installation) {
    installation.history.note(Deed::Settle, || repair(installation));
    if wait_for_work(installation).is_none() {
        return;
    }
    backfill_matching(installation, Filter::Inbound);
    // An attempt that began before the repairs can still fail after the first replay.
    for _ in 0..3 {
        if wait_for_work(installation).is_none_or(|status| count(&status, "failed") == 0) {
            return;
        }
        replay_matching(installation, "failed", Filter::Inbound);
        replay_matching(installation, "failed", Filter::Emitted);
    }
    wait_for_work(installation);
}

fn repair(installation: &Installation) {
    installation.targets.mend();
    assert!(installation.configure(8), "cannot write the configuration");
    installation.reload();
    installation.command("checker", &format!("source refused {SOURCE} --discard --yes"));
    // `source store` leaves the files in place if no worker has mirrored the source in time.
    let has = |file: String| installation.site.path(&format!(".switchboard/{file}")).exists();
    let is_listed = || matches!(installation.api("GET", &format!("/sources/{SOURCE}"), Value::Null), Outcome::Done(source) if source["stored"] == true);
    wait_until("the source is of one kind", || {
        let is_both = has(format!("sources/{SOURCE}.toml")) && is_listed();
        if is_both {
            installation.command("checker", &format!("source store {SOURCE}"));
        }
        !is_both
    });
    // If the receiver's last answer was a 500, as on a full disk, only an accepted request closes that incident.
    let origin = Origin::Inbound { subject: SUBJECTS[0] };
    let event = Event { id: installation.history.new_name("e"), kind: Kind::Quick, origin };
    wait_until("a delivery is accepted", || {
        installation
            .history
            .record(Deed::Send(vec![event.clone()]), |_| installation.deliver(&event))
    });
    resume_all(installation);
    for endpoint in &installation.endpoints {
        let path = format!("/endpoints/{}", endpoint.id);
        installation.insist("PATCH", &path, json!({ "rate": null }));
        installation.history.note(Deed::Enable(endpoint.target()), || {
            installation.insist("POST", &format!("{path}/enable"), Value::Null);
        });
    }
}

/// Returns the status once no work waits, or `None` if work is stuck.
fn wait_for_work(installation: &Installation) -> Option<Value> {
    let (mut last_seen, mut last_change, mut idle_looks) = (Value::Null, Instant::now(), 0);
    while last_change.elapsed() < PATIENCE {
        let status = installation.insist("GET", "/status", Value::Null);
        let (inbox, staged) = (&status["inbox"]["count"], &status["staged"]);
        let is_idle = *inbox == 0 && *staged == 0 && count(&status, "pending") == 0;
        let seen = json!([inbox, staged, status["counts"]]);
        // One status is not one moment: work can move from a place that it has yet to count into a
        // place that it has counted. So it must say the same several times.
        idle_looks = if is_idle && seen == last_seen { idle_looks + 1 } else { 0 };
        if idle_looks == 3 {
            return Some(status);
        }
        if seen != last_seen {
            (last_seen, last_change) = (seen, Instant::now());
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    None
}

/// How many messages a status has in `state`.
pub fn count(status: &Value, state: &str) -> u64 {
    let counts = status["counts"].as_array().expect("counts").iter();
    counts.filter(|row| row["state"] == state).filter_map(|row| row["count"].as_u64()).sum()
}
