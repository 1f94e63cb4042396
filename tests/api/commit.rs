//! Runs the real pipeline through every interleaving of racing requests, with an I/O error at any
//! step, and then crashes the process or cuts the power in every state that it reaches.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::time::Duration;

use switchboard_api::store::{self, Dir};

use crate::disk::{Disk, Op, Reply, Scripted};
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

#[derive(Clone, PartialEq, Eq, Hash)]
struct World {
    disk: Disk,
    /// For each actor, the replies that it has had so far.
    histories: Vec<Vec<Reply>>,
    errors: usize,
}

#[derive(Clone)]
enum Next {
    Op(Op),
    Done { acknowledged: bool },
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
        let histories = vec![Vec::new(); self.copies + usize::from(self.sweep)];
        let mut todo = vec![World { disk: self.disk.clone(), histories, errors: self.errors }];
        let (mut seen, mut steps, mut disks) = (HashSet::new(), HashMap::new(), HashSet::new());
        while let Some(world) = todo.pop() {
            let mut acknowledged = false;
            for (actor, history) in world.histories.iter().enumerate() {
                match steps
                    .entry((actor, history.clone()))
                    .or_insert_with(|| self.next(actor, history))
                {
                    Next::Done { acknowledged: this } => acknowledged |= *this,
                    Next::Op(op) => todo.extend(
                        self.outcomes(&world, actor, op).filter(|next| seen.insert(next.clone())),
                    ),
                }
            }
            disks.insert((world.disk, acknowledged));
        }
        assert!(
            disks.iter().any(|(_, acknowledged)| *acknowledged),
            "nothing was ever acknowledged"
        );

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

    /// The step as it should go, and failing both before and after it takes effect.
    fn outcomes(&self, world: &World, actor: usize, op: &Op) -> impl Iterator<Item = World> {
        let ways = [(true, false), (false, true), (true, true)]
            .into_iter()
            .take(1 + 2 * world.errors.min(1));
        ways.map(move |(effect, fails)| {
            let mut next = world.clone();
            let reply =
                if effect && !(self.skipped)(op) { next.disk.apply(op) } else { Ok("".into()) };
            next.histories[actor].push(if fails { Err(ErrorKind::Other) } else { reply });
            next.errors -= usize::from(fails);
            next
        })
    }

    /// Runs an actor from its start, replaying its history, to learn what it does next.
    fn next(&self, actor: usize, history: &[Reply]) -> Next {
        let (mut replies, mut next) = (history.iter().cloned(), None);
        let acknowledged = self.act(actor, |op| {
            replies.next().unwrap_or_else(|| {
                next.get_or_insert(op);
                Err(ErrorKind::Other)
            })
        });
        next.map_or(Next::Done { acknowledged }, Next::Op)
    }

    fn act(&self, actor: usize, mut disk: impl FnMut(Op) -> Reply) -> bool {
        let dir = Scripted(RefCell::new(|op| match &op {
            Op::Read(path) if path == "sources/hub.toml" => Ok("preset = 'github'".into()),
            Op::Read(path) if !path.starts_with("tmp/") && !path.starts_with("deliveries/") => {
                Err(ErrorKind::NotFound)
            }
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
