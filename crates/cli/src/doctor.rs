//! `doctor`: every finding names its fix.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use serde::Serialize;
use switchboard_api::config::Settings;
use switchboard_api::previews::{self, Policy};
use switchboard_api::store::{DELIVERIES, INBOX, QUEUE, TMP};
use switchboard_worker::ledger::State;
use switchboard_worker::outbox::{Key, Stored};
use switchboard_worker::send::Client;
use switchboard_worker::{Action, Config, Database, Ledger, REJECTED, StateDir};

use crate::output::Output;
use crate::place::Place;
use crate::receiver::{Route, source_names};
use crate::worker::status::Report;

pub async fn run(place: &Place, out: Output) -> Result<()> {
    let mut doctor = Doctor::default();
    let dir = doctor.require("state directory", place.state_dir(), "");
    if let Some(dir) = &dir {
        doctor.receiver(dir);
        doctor.filesystem(dir);
    }
    let config = place.config().and_then(|config| Ok(config.check_trust().map(|()| config)?));
    if dir.is_some() && !place.config_path().exists() {
        doctor.warn(
            "configuration",
            "there is no switchboard.toml, so no worker can run",
            "run `switchboard init`, unless you have your own consumer",
        );
    } else if let Some((config, dir)) = doctor.require("configuration", config, "").zip(dir) {
        doctor.handlers(&config, &dir);
        doctor.ledger(&config).await;
    }

    for finding in &doctor.0 {
        out.record(finding, || {
            let Finding { level, check, problem, fix } = finding;
            let problem =
                problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
            [format!("{level:4}  {check}{problem}")]
                .into_iter()
                .chain(fix.iter().map(|fix| format!("      fix: {fix}")))
                .collect()
        })?;
    }
    let failed = doctor.0.iter().filter(|finding| finding.level == "fail").count();
    ensure!(failed == 0, "{failed} of the checks failed");
    Ok(())
}

#[derive(Default)]
struct Doctor(Vec<Finding>);

#[derive(Serialize)]
struct Finding {
    level: &'static str,
    check: String,
    problem: Option<String>,
    /// `None` where the problem's own words say it.
    fix: Option<String>,
}

impl Doctor {
    fn receiver(&mut self, dir: &StateDir) {
        let settings = Settings::from_env();
        self.require("settings", settings.check(), "correct or unset the variable");
        let policy = Policy::load(dir, &settings).map_err(|error| error.to_string());
        let listed = |policy: Policy| {
            if policy.allows_nothing() {
                Err("it is empty, so every pull request is ignored".into())
            } else {
                Ok(())
            }
        };
        self.require(
            "allowlist",
            policy.and_then(listed),
            "list owner/repo, owner/* or *, or remove the list",
        );
        let names = self
            .require("sources", source_names(dir), "make sources/ a real directory")
            .unwrap_or_default();
        for name in [previews::SOURCE.to_owned()].into_iter().chain(names) {
            let (check, fix) = (
                format!("source {name}"),
                "correct the file; until then this source refuses every delivery",
            );
            let route = self.require(&check, Route::load(dir, &name), fix);
            if let Some(verifier) = route.as_ref().and_then(|route| route.scheme.verifier_name()) {
                self.warn(
                    &check,
                    format!("the stock component has no verifier `{verifier}`"),
                    "run `serve` with --component",
                );
            }
        }
        self.private("state directory permissions", dir.path());
    }

    fn filesystem(&mut self, dir: &StateDir) {
        let fix =
            "use a local, writable ext4, XFS or Btrfs filesystem, and give this user the directory";
        self.require("create, sync, link and rename", rehearse(dir), fix);
        let Some(space) = self.require("filesystem", rustix::fs::statvfs(dir.path()), fix) else {
            return;
        };
        let (bytes, inodes) = (
            space.f_bavail.saturating_mul(space.f_frsize),
            (space.f_files > 0).then_some(space.f_favail),
        );
        let needed = Settings::from_env().max_body_bytes().unwrap_or_default() as u64;
        for (check, free, unit, least, comfortable) in [
            ("free space", Some(bytes >> 20), "MiB", (needed >> 20) + 1, 1024),
            ("free inodes", inodes, "inodes", 100, 50_000),
        ] {
            let (problem, fix) = (
                format!("only {} {unit} left", free.unwrap_or_default()),
                "free some, or lower SWITCHBOARD_DEDUP_DAYS and run `switchboard sweep`",
            );
            match free {
                Some(free) if free < least => self.note("fail", check, Some(problem), fix),
                Some(free) if free < comfortable => self.warn(check, problem, fix),
                _ => self.note("ok", check, None, ""),
            }
        }
        #[cfg(target_os = "linux")]
        match rustix::fs::statfs(dir.path()).map(|fs| fs.f_type as u32) {
            Ok(0xEF53 | 0x5846_5342 | 0x9123_683E) => self.note("ok", "filesystem type", None, ""),
            Ok(0x0102_1994 | 0x8584_58F6) => self.note("fail", "filesystem type", Some("it is in memory, so a restart loses what was acknowledged".into()), fix),
            _ => self.warn("filesystem type", "the promise has not been tested on it, and in a container it may not outlive the container", fix),
        }
    }

    fn handlers(&mut self, config: &Config, dir: &StateDir) {
        let sources = source_names(dir).unwrap_or_default();
        for handler in &config.handlers {
            let check = format!("handler {}", handler.name);
            match &handler.action {
                Action::Command(words) => _ = self.require(&check, runnable(config, &words[0]), ""),
                _ => drop(self.require(
                    &check,
                    handler.secrets(),
                    "put a Standard Webhooks secret in its secret_file",
                )),
            }
            if handler.source != previews::SOURCE && !sources.contains(&handler.source) {
                let fix = format!(
                    "run `switchboard source add {} --preset …`, or correct `source`",
                    handler.source
                );
                self.warn(&check, format!("there is no source `{}` here", handler.source), &fix);
            }
        }
        if let Some(hook) = &config.lifecycle {
            self.require("lifecycle command", runnable(config, &hook.command[0]), "");
        }
        self.require(
            "HTTPS client",
            Client::trusting(config.ca_file.as_deref()),
            "install the system's CA certificates, or correct ca_file",
        );
    }

    async fn ledger(&mut self, config: &Config) {
        let fix = "start the database, or correct `database` or SWITCHBOARD_DATABASE_URL";
        // Creating the file here could leave it owned by the wrong user.
        if let Database::Sqlite(file) = &config.database
            && !file.exists()
        {
            let writable = rustix::fs::access(file.parent().unwrap_or(file), Access::WRITE_OK);
            self.require(
                "database",
                writable.with_context(|| format!("cannot create {}", file.display())),
                "make its directory, writable by the worker",
            );
            self.require("key", Key::load(&config.key_file), "");
            self.private("key permissions", &config.key_file);
            return;
        }
        let Some(ledger) = self.require("database", Ledger::open(config).await, fix) else {
            return;
        };
        self.require(
            "key",
            async { Stored::open(&ledger, Key::load(&config.key_file)?).await }.await,
            "",
        );
        self.private("key permissions", &config.key_file);

        let Some(report) = self.require("backlog", Report::new(config, &ledger).await, "") else {
            return;
        };
        report.problems.iter().for_each(|problem| self.warn("backlog", problem, ""));
        for count in report
            .ledger
            .counts
            .iter()
            .filter(|count| matches!(count.state, State::Failed | State::Unhandled))
        {
            let (state, source) = (count.state.as_str(), &count.source);
            let fix = format!(
                "see `switchboard list --state {state}`, then `switchboard replay --source {source} --state {state}`"
            );
            self.warn("backlog", format!("{} {state} messages from {source}", count.count), &fix);
        }
        if report.set_aside > 0 {
            self.warn(
                "backlog",
                format!("{} files are set aside in {REJECTED}/", report.set_aside),
                "the worker's log says why; move back or delete each",
            );
        }
    }

    fn private(&mut self, check: &str, path: &Path) {
        match path.metadata().map(|meta| meta.mode() & 0o007) {
            Ok(0) => self.note("ok", check, None, ""),
            Ok(open) => {
                let level = if open & 0o002 == 0 { "warn" } else { "fail" };
                self.note(
                    level,
                    check,
                    Some("it is open to other users".into()),
                    &format!("chmod o= {}", path.display()),
                );
            }
            Err(error) => {
                self.warn(check, format!("{}: {error}", path.display()), "run `switchboard init`")
            }
        }
    }

    fn require<T>(&mut self, check: &str, result: Result<T, impl Display>, fix: &str) -> Option<T> {
        match &result {
            Ok(_) => self.note("ok", check, None, ""),
            Err(error) => self.note("fail", check, Some(format!("{error:#}")), fix),
        }
        result.ok()
    }

    fn warn(&mut self, check: &str, problem: impl ToString, fix: &str) {
        self.note("warn", check, Some(problem.to_string()), fix);
    }

    fn note(&mut self, level: &'static str, check: &str, problem: Option<String>, fix: &str) {
        self.0.push(Finding {
            level,
            check: check.into(),
            problem,
            fix: (!fix.is_empty()).then(|| fix.into()),
        });
    }
}

/// The commit protocol's steps, under a name that no consumer takes.
fn rehearse(dir: &StateDir) -> Result<()> {
    let [staged, marker, queued, received] =
        [TMP, DELIVERIES, QUEUE, INBOX].map(|name| format!("{name}/doctor-{}", std::process::id()));
    let steps = || {
        for name in [TMP, DELIVERIES, QUEUE, INBOX] {
            dir.create_dir(name).with_context(|| format!("cannot use {name}/"))?;
        }
        dir.write(&staged, "probe").context("cannot write and sync a file in tmp/")?;
        dir.link(&staged, &marker).context("cannot link into deliveries/")?;
        dir.rename(&staged, &queued).context("cannot rename into queue/")?;
        dir.rename(&queued, &received).context("cannot rename into inbox/")
    };
    let result = steps();
    [staged, marker, queued, received].iter().for_each(|path| drop(dir.remove(path)));
    result
}

fn runnable(config: &Config, name: &str) -> Result<()> {
    let (program, search) = (config.program(name), std::env::var_os("PATH").unwrap_or_default());
    // Joining an absolute path replaces the directory, so this covers both kinds.
    let found =
        std::env::split_paths(&search).map(|dir| dir.join(&program)).find(|path| path.is_file());
    let path = found.with_context(|| {
        format!("there is no {}: correct `command`, or install it", program.display())
    })?;
    ensure!(
        rustix::fs::access(&path, Access::EXEC_OK).is_ok(),
        "{0} is not executable: chmod +x {0}",
        path.display()
    );
    let mut start = Vec::new();
    if let Ok(file) = std::fs::File::open(&path) {
        std::io::Read::read_to_end(&mut std::io::Read::take(file, 256), &mut start)?;
    }
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let from_windows = first_line.starts_with("\u{feff}#!".as_bytes())
        || (first_line.starts_with(b"#!") && first_line.ends_with(b"\r"));
    ensure!(
        !from_windows,
        "{} was saved on Windows: save it with LF line endings and no byte-order mark",
        path.display()
    );
    Ok(())
}
