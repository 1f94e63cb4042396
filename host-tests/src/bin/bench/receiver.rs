//! Deliveries acknowledged a second, each on disk before its answer.

use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use switchboard_host_tests::rig::{Load, Measured, Server, Site};
use switchboard_host_tests::signer::sha256;

use crate::report::Table;
use crate::{Bench, peers};

const PREVIEWS: &str = "/webhook";
pub const INBOX: &str = "/webhooks/hub";
pub const COLUMNS: [&str; 4] = ["accepted/s", "p50 ms", "p99 ms", "peak MB"];

type Start = fn(&Site) -> Server;
type Stored = Option<fn(&Site) -> usize>;

pub fn beside_peers(bench: &Bench) -> io::Result<()> {
    let ours: Stored = Some(stored);
    let servers: [(&str, &str, Start, Stored); 8] = [
        ("`serve`, `/webhook`", PREVIEWS, |site| site.serve(&[]), ours),
        (
            "`serve --reuse-instances`, `/webhook`",
            PREVIEWS,
            |site| site.serve(&["--reuse-instances"]),
            ours,
        ),
        ("`serve`, `/webhooks/{source}`", INBOX, serve_with_log, ours),
        (
            "`serve`, `/webhooks/{source}`, files for another consumer",
            INBOX,
            |site| site.serve(&[]),
            ours,
        ),
        ("`wasmtime serve`, `/webhooks/{source}`", INBOX, wasmtime_with_log, ours),
        ("`wasmtime serve`, `/webhook`", PREVIEWS, Site::serve_with_wasmtime, ours),
        ("qhook", INBOX, |site| peers::qhook(site, None), Some(peers::qhook_stored)),
        ("`webhook` (stores nothing)", INBOX, peers::webhook, None),
    ];
    let [rate, p50, p99, peak] = COLUMNS;
    let mut table = Table::new(
        "24 kB on 64 connections",
        [rate, p50, p99, peak, "one connection/s", "forged/s"],
    );
    for _ in 0..bench.args.rounds {
        for (name, path, start, stored) in servers {
            let site = bench.site(false);
            let (server, request) = (start(&site), Site::delivery(path, 24_000));
            let load = Load::new([request.clone()]);
            let forged = Load::new([
                request.with("X-Hub-Signature-256", format!("sha256={}", "0".repeat(64)))
            ]);
            let (one, many) =
                (accepted(&load.on(1).lasting(2.0), &server), accepted(&load, &server));
            let [rate, p50, p99, peak] = figures(&many, &server);
            let forged = forged.lasting(2.0).run(&server.peer.addr());
            assert!(forged.acknowledged.is_empty(), "{name} accepted a forgery");
            stored.iter().for_each(|stored| {
                assert_eq!(
                    stored(&site),
                    one.acknowledged.len() + many.acknowledged.len(),
                    "{name}"
                )
            });
            table.add(name, [rate, p50, p99, peak, one.rate(), forged.rate()]);
        }
    }
    table.print();
    bench.args.chart.iter().try_for_each(|path| fs::write(path, table.chart()))
}

pub fn wide(bench: &Bench) {
    let cases = [
        (PREVIEWS, 1_000, 64, 1),
        (PREVIEWS, 24_000, 8, 1),
        (PREVIEWS, 24_000, 64, 1),
        (PREVIEWS, 24_000, 1000, 1),
        (PREVIEWS, 1_000_000, 64, 1),
        (PREVIEWS, 25_000_000, 8, 1),
        (INBOX, 1_000, 64, 1),
        (INBOX, 1_000, 64, 1000),
        (INBOX, 24_000, 64, 1),
        (INBOX, 24_000, 64, 1000),
        (INBOX, 1_000_000, 64, 1),
        (INBOX, 10_000_000, 8, 1),
        (INBOX, 10_000_000, 8, 1000),
        (INBOX, 25_000_000, 8, 1),
    ];
    let mut table = Table::new("route, body, connections, sources", COLUMNS);
    for _ in 0..bench.args.rounds {
        for (path, bytes, connections, sources) in cases {
            let site = bench.site(false);
            for n in 1..sources {
                site.write(&format!(".switchboard/sources/hub{n}.toml"), "preset = 'github'");
                site.write(&format!(".switchboard/sources/hub{n}.secret"), Site::SECRET);
            }
            // Every source is used, as far as the requests fit in memory.
            let paths =
                [path.to_owned()].into_iter().chain((1..sources).map(|n| format!("{path}{n}")));
            let load =
                Load::new(paths.take(100_000_000 / bytes).map(|path| Site::delivery(&path, bytes)));
            let server = serve_with_log(&site);
            let measured = accepted(&load.on(connections).lasting(2.0), &server);
            assert_eq!(stored(&site), measured.acknowledged.len());
            let route = if path == INBOX { "inbox" } else { "`/webhook`" };
            table.add(
                &format!("{route}, {} kB, {connections}, {sources}", bytes / 1000),
                figures(&measured, &server),
            );
        }
    }
    table.print();
}

pub fn crowded(bench: &Bench) -> io::Result<()> {
    let (full, markers) = (bench.site(false), 1_000_000 / bench.args.shrink);
    full.start_log();
    for n in 0..markers {
        let hash = sha256(n.to_string());
        let shard = full.path(&format!(".switchboard/deliveries/{}", &hash[..2]));
        fs::create_dir_all(&shard)?;
        File::create(shard.join(&hash))?.set_len(1)?;
        if n % 10 == 0 {
            fs::hard_link(
                shard.join(&hash),
                full.path(&format!(".switchboard/inbox/{n:013}-{}.json", &hash[..16])),
            )?;
        }
    }
    let (load, mut table) =
        (Load::new([Site::delivery(INBOX, 24_000)]), Table::new("the inbox, 24 kB", COLUMNS));
    let with_log = || {
        let site = bench.site(false);
        site.start_log();
        site
    };
    for _ in 0..bench.args.rounds {
        // A server sweeps as it starts, which here outlasts the load.
        for (name, site) in [
            ("empty".into(), with_log()),
            (format!("{markers} markers, {} waiting, sweep running", markers / 10), full.clone()),
        ] {
            let server = site.serve(&[]);
            table.add(&name, figures(&accepted(&load, &server), &server));
        }
        let (site, done) = (with_log(), AtomicBool::new(false));
        let (server, mut file) = (site.serve(&[]), File::create(site.path("large"))?);
        let measured = std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..8000)
                    .take_while(|_| !done.load(Relaxed))
                    .try_for_each(|_| file.write_all(&[1; 1 << 20]))
            });
            let measured = accepted(&load.lasting(8.0), &server);
            done.store(true, Relaxed);
            measured
        });
        eprintln!("the other writer wrote {} MB", file.metadata()?.len() >> 20);
        fs::remove_file(site.path("large"))?;
        table.add("while gigabytes are written to the same disk", figures(&measured, &server));
    }
    table.print();
    Ok(())
}

pub fn footprint(bench: &Bench) {
    let mut table = Table::new(
        &format!("with a component of {} kB", switchboard_host::COMPONENT.len() / 1000),
        ["ready ms", "idle MB"],
    );
    for _ in 0..bench.args.rounds {
        let site = bench.site(false);
        site.run(&["migrate"], "");
        for (name, command) in [
            ("`serve`, first start", "serve"),
            ("`serve`, compiled code cached", "serve"),
            ("`admin`", "admin"),
        ] {
            let (addr, start) = (switchboard_host_tests::rig::free_addr(), Instant::now());
            let server = Server::start(
                site.command(&[command, "--addr", &addr], "")
                    .env("XDG_CACHE_HOME", site.path("cache")),
                &addr,
            );
            let ready = start.elapsed();
            std::thread::sleep(Duration::from_secs(1));
            table.add(name, [ready.as_secs_f64() * 1000.0, server.process.megabytes("VmRSS")]);
        }
    }
    table.print();
}

/// As it is by default: a worker has been here, so messages go into the log.
pub fn serve_with_log(site: &Site) -> Server {
    site.start_log();
    site.serve(&[])
}

fn wasmtime_with_log(site: &Site) -> Server {
    site.start_log();
    site.serve_with_wasmtime()
}

/// Runs a load whose every request must be acknowledged.
pub fn accepted(load: &Load, server: &Server) -> Measured {
    let measured = load.run(&server.peer.addr());
    assert_eq!((measured.refused, measured.broken), (0, 0), "refused and broken");
    measured
}

pub fn figures(measured: &Measured, server: &Server) -> [f64; 4] {
    [
        measured.rate(),
        measured.percentile(0.5),
        measured.percentile(0.99),
        server.process.megabytes("VmHWM"),
    ]
}

fn stored(site: &Site) -> usize {
    site.files("queue").len() + site.waiting()
}
