//! Standard error: unread, slow, and what is let into it.

use std::io::{PipeReader, Read, Write};
use std::process::{Child, Stdio};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process};
use switchboard_host_tests::rig::{Postgres, Site, free_addr, wait_until};
use switchboard_host_tests::wire::Request;

use crate::support::{assert_has, job, metric, peer};

/// A process whose output goes to a pipe that was full before it started.
struct Unread {
    child: Child,
    pipe: Option<PipeReader>,
}

impl Unread {
    fn start(site: &Site, args: &[&str]) -> Self {
        let (pipe, mut writer) = std::io::pipe().unwrap();
        fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
        while writer.write(&[b'\n'; 4096]).is_ok() {}
        fcntl_setfl(&writer, OFlags::empty()).unwrap();
        let mut command = site.command(args, "");
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Self { child, pipe: Some(pipe) }
    }

    fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        wait_until("it exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}

fn wait_for_answer(addr: &str) {
    wait_until("it answers", || peer(addr).send(&Request::get("/healthz")).is_ok());
}

const DROPPED: &str = "switchboard_log_lines_dropped_total";

#[test]
fn with_nobody_reading_both_processes_work_and_stop() {
    let (site, addr, monitor) = (Site::sqlite(), free_addr(), free_addr());
    site.configure(
        "[[handler]]\nname = 'broken'\nsource = 'previews'\ncommand = ['false']\ntries = 1",
    );
    let mut receiver = Unread::start(&site, &["serve", "--addr", &addr]);
    let mut worker = Unread::start(&site, &["work", "--metrics-addr", &monitor]);
    wait_for_answer(&addr);
    wait_for_answer(&monitor);
    assert_eq!(peer(&addr).send(&job()).unwrap().status, 202);
    wait_until("the job has run", || site.count("failed") == 1);

    // A reader that has gone is no different, but that its lines are lost at once.
    worker.pipe = None;
    wait_until("the lost lines are counted", || metric(&monitor, DROPPED) > Some(0));
    for process in [&mut receiver, &mut worker] {
        process.terminate();
        assert_eq!(process.exit_code(), Some(0));
    }
}

#[test]
fn with_nobody_reading_a_failure_still_ends_the_process() {
    let (site, taken) = (Site::sqlite(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let addr = taken.local_addr().unwrap().to_string();
    assert_eq!(Unread::start(&site, &["serve", "--addr", &addr]).exit_code(), Some(1));
}

#[test]
fn each_line_is_either_written_whole_or_counted_and_the_last_ones_are_flushed() {
    let (site, addr, monitor) = (Site::sqlite(), free_addr(), free_addr());
    // The error quotes this key, which makes long lines and so fills the queue in few requests.
    site.source("shop", "stripe");
    site.write(".switchboard/sources/shop.toml", &format!("{} = 1", "x".repeat(30_000)));
    let mut receiver =
        Unread::start(&site, &["serve", "--addr", &addr, "--metrics-addr", &monitor]);
    wait_for_answer(&addr);
    let mut sent = 0;
    while metric(&monitor, DROPPED) == Some(0) {
        for _ in 0..50 {
            assert_eq!(peer(&addr).send(&Site::stripe("evt_1", "cus_1")).unwrap().status, 500);
        }
        sent += 50;
        assert!(sent < 30_000, "the queue has no bound");
    }
    let dropped = metric(&monitor, DROPPED).unwrap();

    let mut pipe = receiver.pipe.take().unwrap();
    let mut log = vec![0; 1 << 20];
    pipe.read_exact(&mut log).unwrap();
    receiver.terminate();
    pipe.read_to_end(&mut log).unwrap();
    let log = String::from_utf8(log).unwrap();
    let lines: Vec<serde_json::Value> =
        log.trim_start().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let written = lines.iter().filter(|line| line["outcome"] == "failed").count();
    assert_eq!(written as u64 + dropped, sent);
    assert_eq!(lines.last().unwrap()["message"], "stopping");
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn an_ignored_url_parameter_is_named_once_and_its_value_is_not() {
    let url = Postgres::shared().database() + "?sslpassword=hunter2";
    let site = Site::new(Some(url), &std::env::temp_dir());
    for args in [&["migrate"][..], &["work", "--once"]] {
        let ran = site.command(args, "").stdout(Stdio::null()).output().unwrap();
        let log = String::from_utf8(ran.stderr).unwrap();
        assert!(ran.status.success() && !log.contains("hunter2"), "{log}");
        assert_has(&log, "`sslpassword` is not known");
        assert_eq!(log.matches("WARN").count(), 1, "{log}");
    }
}
