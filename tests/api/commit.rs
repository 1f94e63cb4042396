//! Runs the real pipeline through every interleaving of racing requests, with an I/O error at any
//! step, and then crashes the process or cuts the power in every state that it reaches.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::Duration;

use switchboard_api::store::{self, Dir};

use crate::disk::{Disk, Op, Reply, Scripted};
use crate::explore::Race;
use crate::{NOW, deliver, pull_request, settings};

#[test]
fn two_copies_and_an_error_lose_nothing_in_a_directory_that_starts_empty() {
    assert_eq!(Model { disk: Disk::default(), ..Model::previews(2) }.check(), Ok(()));
}

#[test]
fn three_copies_and_an_error_lose_nothing() {
    assert_eq!(Model::previews(3).check(), Ok(()));
}

#[test]
fn a_sweep_that_takes_live_files_for_old_ones_loses_nothing() {
    assert_eq!(Model { sweep: true, errors: 0, ..Model::previews(2) }.check(), Ok(()));
    assert_eq!(Model { sweep: true, ..Model::previews(1) }.check(), Ok(()));
}

#[test]
fn the_inbox_keeps_the_same_promise() {
    assert_eq!(
        Model { target: "/webhooks/hub", destination: "inbox", ..Model::previews(2) }.check(),
        Ok(())
    );
}

#[test]
fn without_the_file_sync_a_job_is_torn() {
    let model = Model { skipped: |op| matches!(op, Op::Sync(_)), ..Model::previews(1) };
    assert_eq!(model.check(), Err("a torn job was published"));
}

#[test]
fn without_the_directory_sync_a_job_is_lost() {
    let model = Model { skipped: |op| matches!(op, Op::SyncDir(_)), ..Model::previews(1) };
    assert_eq!(model.check(), Err("an acknowledged job was lost"));
}

struct Model {
    target: &'static str,
    destination: &'static str,
    disk: Disk,
    copies: usize,
    errors: usize,
    sweep: bool,
    /// Operations that report success and do nothing.
    skipped: fn(&Op) -> bool,
}

impl Model {
    fn previews(copies: usize) -> Self {
        let disk = Disk::with(&[("tmp/", ""), ("deliveries/", ""), ("queue/claimed/", "")]);
        Self {
            target: "/webhook",
            destination: "queue",
            disk,
            copies,
            errors: 1,
            sweep: false,
            skipped: |_| false,
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        let race = Race {
            actors: self.copies + usize::from(self.sweep),
            act: &|actor, disk| self.act(actor, disk),
            errors: self.errors,
            skipped: self.skipped,
        };
        let states = race.states(self.disk.clone()).into_iter();
        let disks: HashSet<_> = states.map(|(disk, actors)| (disk, !actors.is_empty())).collect();

        let mut after_cuts = HashSet::new();
        for (disk, acknowledged) in disks {
            after_cuts.extend(disk.after_power_cuts().map(|disk| (disk, acknowledged)));
            self.recovers(disk, acknowledged, 1)?;
        }
        let problems = after_cuts
            .into_iter()
            .filter_map(|(disk, acknowledged)| self.recovers(disk, acknowledged, 2).err());
        problems.min().map_or(Ok(()), Err)
    }

    fn act(&self, actor: usize, mut disk: impl FnMut(Op) -> Reply) -> bool {
        let dir = Scripted(RefCell::new(|op| match &op {
            Op::Read(path) if path == "sources/hub.toml" => Ok("preset = 'github'".into()),
            Op::Read(path) if !path.starts_with("tmp/") && !path.starts_with("deliveries/") => {
                Err(ErrorKind::NotFound)
            }
            Op::Open(_) => Err(ErrorKind::NotFound),
            Op::List(path) if path != "tmp" => Ok("".into()),
            _ => disk(op),
        }));
        if self.sweep && actor == self.copies {
            return sweep_two_hours_on(&dir);
        }
        deliver(&dir, &settings(&[]), self.target, &pull_request("github.com", false), actor)
            .response
            .status
            < 300
    }

    /// What was acknowledged is there, and a redelivery and a sweep finish the rest.
    fn recovers(
        &self,
        mut disk: Disk,
        acknowledged: bool,
        most_jobs: usize,
    ) -> Result<(), &'static str> {
        let jobs = disk.files(self.destination);
        if jobs.iter().any(|job| serde_json::from_str::<serde_json::Value>(job).is_err()) {
            return Err("a torn job was published");
        }
        if acknowledged && jobs.is_empty() {
            return Err("an acknowledged job was lost");
        }
        if !self.act(9, |op| disk.apply(&op)) || disk.files(self.destination).is_empty() {
            return Err("redelivery did not finish it");
        }
        sweep_two_hours_on(&crate::disk::plain(&mut disk));
        if disk.files(self.destination).len() > most_jobs {
            return Err("too many jobs");
        }
        if disk.files("tmp").is_empty() { Ok(()) } else { Err("the sweep left a staged file") }
    }
}

fn sweep_two_hours_on(dir: &impl Dir) -> bool {
    store::sweep(dir, &settings(&[]), NOW + Duration::from_hours(2));
    false
}
