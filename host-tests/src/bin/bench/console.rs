//! The console's screens on a ledger of a million messages, and what open consoles cost the worker.

use std::fmt::Write as _;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use switchboard_host_tests::rig::{Process, Respond, Server, Sink, Site, free_addr, wait_until};
use switchboard_host_tests::wire::Request;

use crate::Bench;
use crate::commands::fill;
use crate::report::Table;
use crate::worker::arrive;

/// The rare type and subject are the oldest message's, so that no search can stop early.
const SCREENS: &[&str] = &[
    "/",
    "/?period=hour",
    "/?period=week",
    "/messages",
    "/messages?state=failed",
    "/messages?since=1d",
    "/messages?handler=post",
    "/messages?q=evt_0",
    "/messages?q=customer/0",
    "/messages?q=rare",
    "/messages?q=nowhere",
    "/messages/1",
    "/actions/replay?state=failed",
    "/actions/erase?source=hub",
    "/endpoints",
    "/endpoints/1",
    "/sources",
];

/// What ten people have open.
const OPEN: [&str; 10] = [
    "/",
    "/",
    "/",
    "/?period=week",
    "/messages",
    "/messages",
    "/messages?state=failed",
    "/messages?state=pending",
    "/endpoints",
    "/endpoints/1",
];

pub fn screens(bench: &Bench) {
    let count = 1_000_000 / bench.args.shrink;
    for (database, postgres) in [("SQLite", false), ("PostgreSQL", true)] {
        let (site, _) = fill(bench, postgres, count);
        let console = Console::start(&site);
        let title = format!("The console on {database}, with {count} messages");
        let mut table = Table::new(&title, ["first answer, ms", "with every count, ms"]);
        for path in (0..bench.args.rounds).flat_map(|_| SCREENS) {
            let times = [console.milliseconds(path), console.milliseconds(&whole(path))];
            table.add(&format!("`{path}`"), times);
        }
        table.print();

        let mut table = Table::new(
            &format!("The worker on {database}"),
            ["alone, a second", "with ten consoles, a second", "% kept"],
        );
        for round in 0..bench.args.rounds {
            // The ledger grows with each drain, so neither always goes first.
            let mut rates = [0.0; 2];
            for which in [round % 2, 1 - round % 2] {
                let open = if which == 0 { &[][..] } else { &OPEN };
                rates[which] = drain(&site, &console, open, count / 10);
            }
            let [alone, watched] = rates;
            table.add("a backlog to a URL", [alone, watched, 100.0 * watched / alone]);
        }
        table.print();
    }
}

/// The address at which a page leaves nothing out, as its script asks for it.
fn whole(path: &str) -> String {
    format!("{path}{}wait=1", if path.contains('?') { '&' } else { '?' })
}

struct Console {
    server: Server,
    cookie: String,
}

impl Console {
    fn start(site: &Site) -> Self {
        let addr = free_addr();
        let server = Server::start(&mut site.command(&["admin", "--addr", &addr], ""), &addr);
        let link = site.run(&["admin", "--link", "--addr", &addr], "");
        let reply = server.send(&Request::get(&link.trim()[server.url().len()..]));
        let cookie = reply.header("set-cookie").split(';').next().expect("a cookie").into();
        Self { server, cookie }
    }

    fn page(&self, path: &str) -> String {
        let reply = self.server.send(&Request::get(path).with("Cookie", &self.cookie));
        assert_eq!(reply.status, 200, "{path}: {}", reply.body);
        reply.body
    }

    fn milliseconds(&self, path: &str) -> f64 {
        let start = Instant::now();
        self.page(path);
        start.elapsed().as_secs_f64() * 1000.0
    }

    /// Does what the script does: fetches the page, and rests for as long as it says.
    fn keep_open(&self, path: &str, is_over: &AtomicBool) {
        while !is_over.load(Ordering::Relaxed) {
            let page = self.page(&whole(path));
            let rest =
                page.split_once("data-refresh=\"").and_then(|(_, rest)| rest.split_once('"'));
            let rest = rest.and_then(|(rest, _)| rest.parse().ok()).expect("a live page");
            let until = Instant::now() + Duration::from_millis(rest);
            while Instant::now() < until && !is_over.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }
}

/// How many messages a second a worker takes from a backlog while these pages are open.
fn drain(site: &Site, console: &Console, open: &[&str], count: usize) -> f64 {
    let sink = Sink::counting(Respond::Status(200));
    site.configure(&format!(
        "[[handler]]\nname = 'post'\nsource = 'hub'\nurl = '{}'\nsecret_file = 'handler.secret'",
        sink.url("/")
    ));
    let (batch, mut lines) = (uuid::Uuid::new_v4(), String::new());
    for n in 0..count {
        let _ =
            writeln!(lines, r#"{{"event_id":"{batch}-{n}","event_type":"thing","payload":{n}}}"#);
    }

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // They are open before the backlog comes, and so are not all fetched at one moment.
        for path in open {
            scope.spawn(|| console.keep_open(path, &is_over));
            std::thread::sleep(Duration::from_millis(300));
        }
        let measured = scope.spawn(|| {
            site.run(&["ingest", "--source", "hub"], &lines);
            rustix::fs::sync();
            let (mut worker, start) =
                (Process::start(&mut site.command(&["work"], "")), Instant::now());
            let rate = arrive(&sink, count, start);
            wait_until("every outcome is stored", || site.count("pending") == 0);
            assert!(worker.stop().success());
            rate
        });
        let rate = measured.join();
        is_over.store(true, Ordering::Relaxed);
        rate.expect("the backlog is drained")
    })
}
