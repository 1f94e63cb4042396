//! Signals, and restarts that refuse nobody. `make soak` runs a hundred, and times them.

use std::io::Read;
use std::net::TcpStream;

use rustix::process::Signal;
use switchboard_host_tests::deployed::{Nginx, Route, deliver_during, restart_under_load};
use switchboard_host_tests::rig::{Server, Site, built, free_addr, wait_until};
use switchboard_host_tests::wire::{Reply, Request};

use crate::support::{assert_has, job};

#[test]
fn restarts_behind_a_passed_socket_refuse_nobody() {
    // A stalled sender would otherwise be given thirty seconds.
    assert!(restart_under_load(Route::Direct, 3).longest_wait.as_secs() < 20);
}

#[test]
#[cfg_attr(not(has = "nginx"), ignore = "needs nginx")]
fn nor_do_they_through_nginx() {
    assert!(restart_under_load(Route::ThroughNginx, 3).longest_wait.as_secs() < 20);
}

#[test]
#[cfg_attr(not(has = "nginx"), ignore = "needs nginx")]
fn two_receivers_share_a_state_directory_and_are_restarted_in_turn() {
    let (site, addrs) = (Site::sqlite(), [free_addr(), free_addr()]);
    let start =
        |addr: &String| Server::start(&mut site.command(&["serve", "--addr", addr], ""), addr);
    let mut receivers = addrs.each_ref().map(start);
    let both = format!("server {} max_fails=0; keepalive 64;", addrs[1]);
    let nginx = Nginx::before_receiver(&addrs[0], &[("keepalive 64;", &both)]);

    let repeated = job();
    assert_eq!(receivers.each_ref().map(|receiver| receiver.send(&repeated).status), [202, 200]);
    let answers = deliver_during(&nginx.peer, || {
        for (receiver, addr) in receivers.iter_mut().zip(&addrs) {
            let before = site.files("queue").len();
            wait_until("deliveries flow", || site.files("queue").len() > before + 12);
            assert!(receiver.process.stop().success());
            *receiver = start(addr);
        }
    });
    assert_eq!(site.files("queue").len(), answers.count + 1);
}

#[test]
fn a_connection_that_was_idle_at_sigterm_gets_one_more_answer() {
    let site = Site::sqlite();
    let mut server = site.serve(&[]);
    let (mut stream, last) = (server.peer.start(&job()).unwrap(), job());
    assert_eq!(Reply::read(&mut stream).unwrap().header("connection"), "");
    server.process.signal(Signal::TERM);
    wait_until("it stops listening", || TcpStream::connect(server.peer.addr()).is_err());
    server.peer.write(&last, &mut stream).unwrap();
    let reply = Reply::read(&mut stream).unwrap();
    assert_eq!((reply.status, reply.header("connection")), (202, "close"));
    assert!(server.process.wait().success());
}

#[test]
fn a_stalled_sender_is_cut_off_with_no_acknowledgement() {
    let site = Site::sqlite();
    let mut server = site.serve(&[]);
    let mut stalled = server.peer.start(&job().with("Content-Length", 100_000)).unwrap();
    assert!(server.process.stop().success());
    assert!(!server.process.log().contains("unanswered"));
    assert_eq!(stalled.read(&mut [0]).unwrap_or(0), 0);
}

#[test]
fn a_second_signal_ends_a_process_that_is_still_finishing() {
    let site = Site::sqlite();
    site.configure(
        "shutdown_grace = '10m'\n[[handler]]\nname = 'slow'\nsource = 'previews'\ntimeout = '10m'
         command = ['sh', '-c', 'echo > started; sleep 600']",
    );
    site.serve(&[]).send(&job());
    let mut worker = site.work();
    wait_until("the handler runs", || site.path("started").exists());
    wait_until("it has ended", || {
        worker.signal(Signal::TERM);
        !worker.is_running()
    });
    assert_eq!(worker.wait().code(), Some(1));
    assert_has(worker.log(), "on a second signal");
}

#[test]
fn sighup_does_not_kill_the_receiver() {
    let site = Site::sqlite();
    let mut server = site.serve(&[]);
    server.process.signal(Signal::HUP);
    assert_eq!(server.send(&Request::get("/healthz")).status, 200);
    assert!(server.process.stop().success());
}

#[test]
fn sighup_reloads_the_worker_and_a_bad_file_changes_nothing() {
    let site = Site::sqlite();
    let handler = |word: &str| {
        format!(
            "[[handler]]\nname = 'a'\nsource = 'previews'\ncommand = ['sh', '-c', 'echo {word} >> ran']"
        )
    };
    site.configure(&handler("old"));
    let (server, mut worker) = (site.serve(&[]), site.work());
    let mut reload = |config: &str, said: &str| {
        site.configure(config);
        worker.signal(Signal::HUP);
        worker.wait_for(said);
        let before = site.count("processed");
        server.send(&job());
        wait_until("the job has run", || site.count("processed") > before);
    };
    reload(&(handler("bad") + "\ntries = 0"), "cannot reload");
    reload(&handler("new"), "reloaded");
    assert_eq!(site.read("ran"), "old\nnew\n");
    assert_has(worker.log(), "switchboard.toml, line");
}

#[test]
fn sockets_that_cannot_be_served_are_an_error_that_says_why() {
    let site = Site::sqlite();
    for (count, why) in [("1", "is not TCP"), ("2", "only one can be served")] {
        let mut command = site.program("sh", &["-c", r#"exec "$0" serve 3</dev/null 4</dev/null"#]);
        let ran = command.arg(built("switchboard")).env("LISTEN_FDS", count).output().unwrap();
        assert_eq!(ran.status.code(), Some(1));
        assert_has(String::from_utf8_lossy(&ran.stderr), why);
    }
}
