//! Restarts of the receiver under load, from senders that never retry.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::Nginx;
use crate::rig::{Site, built, wait_until};
use crate::wire::{Peer, Reply, Request};

/// How senders reach the receiver.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Route {
    /// At its own port.
    Direct,
    /// Through `deploy/nginx.conf`.
    ThroughNginx,
}

/// What the senders saw. Every delivery was accepted.
#[derive(Debug, Default)]
pub struct Answers {
    /// How many deliveries there were.
    pub count: usize,
    /// From connecting or sending to the answer.
    pub longest_wait: Duration,
}

/// Holds a port as systemd does, and restarts the receiver behind it, each time with a sender that
/// has stalled. Panics unless every delivery is accepted, and stored once.
pub fn restart_under_load(route: Route, restarts: usize) -> Answers {
    let site = Site::sqlite();
    let socket = TcpListener::bind("127.0.0.1:0").expect("a port");
    let addr = socket.local_addr().expect("its address").to_string();
    let direct = Peer::new(&format!("http://{addr}"), None).expect("an address");
    let nginx = (route == Route::ThroughNginx).then(|| Nginx::before_receiver(&addr, &[]));
    let start = || {
        let receiver = Activated::start(&site, &socket);
        direct.send(&Request::get("/healthz")).expect("the receiver starts");
        receiver
    };

    let mut receiver = start();
    let answers = deliver_during(nginx.as_ref().map_or(&direct, |nginx| &nginx.peer), || {
        for _ in 0..restarts {
            let _stalled = direct
                .start(&Request::post("/webhook", "{").with("Content-Length", 1000))
                .expect("a connection");
            std::thread::sleep(Duration::from_millis(fastrand::u64(50..250)));
            receiver.stop();
            receiver = start();
        }
    });
    assert_eq!(site.files("queue").len(), answers.count);
    answers
}

/// Sends jobs to `/webhook` until `disturb` returns, and panics if one is not accepted. Half of the
/// senders connect for each delivery, and half keep their connection until it is closed properly.
pub fn deliver_during(peer: &Peer, disturb: impl FnOnce()) -> Answers {
    /// Stops the senders, even if `disturb` panics.
    struct Stop<'a>(&'a AtomicBool);

    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let stop = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let senders = [true, false]
            .repeat(3)
            .into_iter()
            .map(|keep_alive| scope.spawn(move || deliver_until(stop, peer, keep_alive)));
        let senders: Vec<_> = senders.collect();
        let stop = Stop(stop);
        disturb();
        drop(stop);
        let waits: Vec<_> =
            senders.into_iter().flat_map(|sender| sender.join().expect("no refusal")).collect();
        Answers { count: waits.len(), longest_wait: waits.into_iter().max().unwrap_or_default() }
    })
}

/// How long each delivery took.
fn deliver_until(stop: &AtomicBool, peer: &Peer, keep_alive: bool) -> Vec<Duration> {
    let mut waits = Vec::new();
    let mut kept = None;
    while !stop.load(Relaxed) {
        let (request, started) = (Site::delivery("/webhook", 2000), Instant::now());
        let sent = match kept.take() {
            Some(mut stream) => peer.write(&request, &mut stream).map(|()| stream),
            None => peer.start(&request),
        };
        let mut stream = sent.expect("the delivery is taken");
        let reply = Reply::read(&mut stream).expect("the delivery is answered");
        assert!((200..300).contains(&reply.status), "{reply:?}");
        waits.push(started.elapsed());
        kept = (keep_alive && reply.header("connection") != "close").then_some(stream);
        // Together they stay under the rate that nginx allows one address.
        std::thread::sleep(Duration::from_millis(30));
    }
    waits
}

/// `switchboard serve`, started as socket activation starts it.
struct Activated(Child);

impl Activated {
    fn start(site: &Site, socket: &TcpListener) -> Self {
        // A shell moves the socket from standard input to where the protocol has it.
        let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve 3<&0 </dev/null"#;
        let mut command = site.program("sh", &["-c", script]);
        command.arg(built("switchboard")).stderr(Stdio::null());
        command.stdin(OwnedFd::from(socket.try_clone().expect("a descriptor")));
        Self(command.spawn().expect("it starts"))
    }

    fn stop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).expect("our own child");
        wait_until("it exits", || self.0.try_wait().is_ok_and(|status| status.is_some()));
        assert!(self.0.wait().expect("it has exited").success());
    }
}

impl Drop for Activated {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}
