//! Housekeeping: finishes what crashes left, and forgets old deliveries.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::commit::publish;
use super::layout::DEAD;
use super::marker::{Claim, Marker};
use super::{CAPTURES, DELIVERIES, Dir, StoreError, TMP, failed, if_exists};
use crate::config::Settings;

/// Longer than any request lives.
const HOUR: i64 = 3600;
const STAMP: &str = ".sweep-";
const MAX_PROBLEMS: usize = 20;

/// What one sweep did.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Report {
    /// Claimed documents that it published.
    pub finished: u64,
    /// Unclaimed files that it deleted.
    pub deleted: u64,
    /// Markers that it removed.
    pub pruned: u64,
    /// The first few things that went wrong. None of them stops the rest.
    pub problems: Vec<String>,
}

/// Sweeps the state directory. Safe beside requests and other sweeps.
pub fn sweep(dir: &impl Dir, settings: &Settings, now: Timestamp) -> Report {
    let mut sweep = Sweep { dir, now, report: Report::default() };
    sweep.each(TMP, &mut |sweep, name, _| sweep.staged(&format!("{TMP}/{name}")));
    match settings.dedup_days() {
        Ok(days) => sweep.prune(DELIVERIES, i64::from(days) * 24 * HOUR),
        Err(error) => sweep.report.problems.push(error.to_string()),
    }
    sweep.each(CAPTURES, &mut |sweep, source, _| {
        sweep.expire(&format!("{CAPTURES}/{source}"));
        Ok(())
    });
    sweep.each(".", &mut |sweep, name, _| match name.starts_with(STAMP) && name != stamp(now) {
        true => sweep.remove(name).map(drop),
        false => Ok(()),
    });
    sweep.report
}

/// True for one caller in each hour, which should then sweep.
pub fn elect(dir: &impl Dir, now: Timestamp) -> bool {
    dir.create(&stamp(now), &[]).is_ok()
}

fn stamp(now: Timestamp) -> String {
    format!("{STAMP}{}", now.as_second() / HOUR)
}

struct Sweep<'a, D> {
    dir: &'a D,
    now: Timestamp,
    report: Report,
}

type Visit<'a, S> = dyn FnMut(&mut S, &str, &BTreeSet<String>) -> Result<(), StoreError> + 'a;

impl<D: Dir> Sweep<'_, D> {
    fn staged(&mut self, path: &str) -> Result<(), StoreError> {
        if self.finish_if_claimed(path)? || self.links_if_older(path, HOUR)?.is_none() {
            return Ok(());
        }
        // Under its new name nobody can claim it, so a second look settles the matter.
        let dead = format!("{}{DEAD}", path.trim_end_matches(DEAD));
        if_exists(self.dir.rename(path, &dead)).map_err(failed("rename", path))?;
        if !self.finish_if_claimed(&dead)? {
            self.report.deleted += self.remove(&dead)?;
        }
        Ok(())
    }

    fn finish_if_claimed(&mut self, path: &str) -> Result<bool, StoreError> {
        let Marker::Held(staged) = Marker::read(self.dir, path)? else { return Ok(false) };
        let claimed = self.is_claimed(&staged)?;
        if claimed {
            publish(self.dir, &staged)?;
            self.report.finished += 1;
        }
        Ok(claimed)
    }

    fn is_claimed(&self, staged: &Claim) -> Result<bool, StoreError> {
        for path in staged.key.markers() {
            if matches!(Marker::read(self.dir, &path)?, Marker::Held(winner) if winner == *staged) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn prune(&mut self, directory: &str, age: i64) {
        self.each(directory, &mut |sweep, name, siblings| {
            let path = format!("{directory}/{name}");
            if name.len() == 2 && directory == DELIVERIES {
                sweep.prune(&path, age);
            // A second link is a document that still waits. A `.2` is found only through this name.
            } else if sweep.links_if_older(&path, age)? == Some(1)
                && !siblings.contains(&format!("{name}.2"))
            {
                sweep.report.pruned += sweep.remove(&path)?;
            }
            Ok(())
        });
    }

    /// Deletes the captured requests that are over an hour old.
    fn expire(&mut self, directory: &str) {
        self.each(directory, &mut |sweep, name, _| {
            let path = format!("{directory}/{name}");
            if sweep.links_if_older(&path, HOUR)?.is_some() {
                sweep.report.deleted += sweep.remove(&path)?;
            }
            Ok(())
        });
    }

    fn links_if_older(&self, path: &str, age: i64) -> Result<Option<u64>, StoreError> {
        let stat = if_exists(self.dir.stat(path)).map_err(failed("inspect", path))?;
        let old = stat.filter(|stat| self.now.as_second() - stat.modified.as_second() > age);
        Ok(old.map(|stat| stat.links))
    }

    fn remove(&self, path: &str) -> Result<u64, StoreError> {
        let removed = if_exists(self.dir.remove(path)).map_err(failed("remove", path))?;
        Ok(removed.is_some().into())
    }

    fn each(&mut self, directory: &str, visit: &mut Visit<'_, Self>) {
        let mut names = BTreeSet::new();
        let listed = if_exists(self.dir.list(directory)).map_err(failed("list", directory));
        self.note(listed.map(|listed| names.extend(listed.into_iter().flatten())));
        for name in &names {
            let result = visit(self, name, &names);
            self.note(result);
        }
    }

    fn note(&mut self, result: Result<(), StoreError>) {
        if let Err(error) = result
            && self.report.problems.len() < MAX_PROBLEMS
        {
            self.report.problems.push(error.to_string());
        }
    }
}
