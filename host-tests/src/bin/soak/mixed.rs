//! A long, mixed load, under which nothing may creep up.

use std::time::Duration;

use switchboard_host_tests::rig::{Load, Process, Respond, Sink, Site, wait_until};
use switchboard_host_tests::signer::github;
use switchboard_host_tests::wire::Request;

use crate::{INBOX, configure};

const SAMPLES: usize = 40;

pub fn run(seconds: usize) {
    let (site, sink, failing) = (
        Site::sqlite(),
        Sink::counting(Respond::Status(200)),
        Sink::counting(Respond::Status(500)),
    );
    configure(&site, &sink);
    for (sink, event) in [(&sink, "thing"), (&failing, "doomed")] {
        site.run(&["endpoint", "add", &sink.url("/"), "--event", event], "");
    }
    let (server, worker) = (site.serve(&[]), site.work());
    let stored = [(INBOX, 1000), (INBOX, 24_000), ("/webhook", 24_000)]
        .map(|(path, bytes)| Site::delivery(path, bytes));
    let refused = [
        github("forged", "pull_request", "{}"),
        github(Site::SECRET, "pull_request", "[]"),
        Request::get("/missing"),
    ];
    let mut load = Load::new(stored.into_iter().chain(refused))
        .on(16)
        .lasting(seconds as f64 / SAMPLES as f64);
    load.pause = Duration::from_millis(50);

    let descriptors = |process: &Process| {
        std::fs::read_dir(format!("/proc/{}/fd", process.id())).expect("it runs").count() as f64
    };
    let (mut samples, mut total) = (Vec::new(), 0);
    for _ in 0..SAMPLES {
        site.emit_many("thing", 500, "{}");
        site.emit_many("doomed", 5, "{}");
        assert_eq!(server.send(&Site::delivery(INBOX, 3_000_000)).status, 204);
        drop(server.peer.start(&Site::delivery(INBOX, 1000).with("Content-Length", 5000)));
        let measured = load.run(&server.peer.addr());
        assert_eq!(measured.broken, 0);
        total += measured.acknowledged.len() + 501;
        let (serve, staged) = (&server.process, site.files("tmp").len() as f64);
        samples.push([
            serve.megabytes("VmRSS"),
            worker.megabytes("VmRSS"),
            descriptors(serve),
            descriptors(&worker),
            staged,
        ]);
    }
    wait_until("the worker catches up", || {
        site.count("processed") + site.count("superseded") == total
    });

    println!(
        "{seconds} s of mixed load, {total} messages. The highest in the second quarter and in the last:"
    );
    for (index, (name, slack)) in [
        ("serve MB", 10.0),
        ("work MB", 15.0),
        ("serve descriptors", 20.0),
        ("work descriptors", 20.0),
        ("staged files", 0.0),
    ]
    .iter()
    .enumerate()
    {
        let highest = |quarter| {
            samples
                .chunks(SAMPLES / 4)
                .nth(quarter)
                .into_iter()
                .flatten()
                .map(|sample| sample[index])
                .fold(0.0, f64::max)
        };
        println!("  {name}: {:.0} and {:.0}", highest(1), highest(3));
        assert!(highest(3) <= highest(1) + slack, "{name} grew");
    }
}
