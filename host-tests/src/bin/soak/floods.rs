//! Forged bodies and slow clients, with honest deliveries among them.

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use switchboard_host_tests::rig::{Load, Site, output};
use switchboard_host_tests::signer;
use switchboard_host_tests::wire::Request;

const TIME: Duration = Duration::from_secs(25);

pub fn run() {
    let body = vec![b' '; 25_000_000];
    let forge = |body| signer::github("not the secret", "pull_request", body);
    flood("25 MB", forge(body.clone()));

    let scratch = Site::sqlite();
    std::fs::write(scratch.path("body"), body).expect("a file");
    output(&mut scratch.program("gzip", &["body"]));
    let compressed = std::fs::read(scratch.path("body.gz")).expect("its output");
    flood("gzip that inflates to 25 MB", forge(compressed).with("Content-Encoding", "gzip"));
}

fn flood(what: &str, forgery: Request) {
    let site = Site::sqlite();
    let server = site.serve(&[]);
    let (addr, start) = (server.peer.addr(), Instant::now());
    let forged = Load::new([forgery]);

    let (forged, worst, honest) = std::thread::scope(|scope| {
        let flood = scope.spawn(|| forged.on(500).lasting(TIME.as_secs_f64()).run(&addr));
        // The forgers get a few seconds alone, before newcomers start to take their places.
        scope.spawn(|| {
            std::thread::sleep(Duration::from_secs(8));
            slow_clients(&addr, start);
        });
        let (mut worst, mut honest) = (Duration::ZERO, 0);
        while start.elapsed() < TIME {
            let (request, sent) = (
                Site::delivery("/webhook", if honest % 5 == 0 { 200_000 } else { 24_000 }),
                Instant::now(),
            );
            assert_eq!(server.send(&request).status, 202);
            (worst, honest) = (worst.max(sent.elapsed()), honest + 1);
            std::thread::sleep(Duration::from_millis(50));
        }
        (flood.join().expect("the flood"), worst, honest)
    });
    let peak = server.process.megabytes("VmHWM");
    println!(
        "500 forgers of {what} ({} refused, {} dropped) and 5000 slow clients: peak {peak:.0} MB; the slowest of {honest} honest deliveries took {} ms",
        forged.refused,
        forged.broken,
        worst.as_millis()
    );
    assert!(forged.acknowledged.is_empty() && site.files("queue").len() == honest);
    assert!(peak < 512.0 && worst < Duration::from_secs(1));
}

/// A third stay silent, a third drip headers, and a third drip a body after most of its allowance.
fn slow_clients(addr: &str, start: Instant) {
    let head = "POST /webhook HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 900000\r\n";
    let openings = [
        String::new(),
        format!("{head}X-Slow: {}", "x".repeat(20_000)),
        format!("{head}\r\n{}", " ".repeat(60_000)),
    ];
    let connect = |n: usize| {
        let mut stream = TcpStream::connect(addr).expect("a connection");
        stream.set_nonblocking(true).expect("a socket");
        let _ = stream.write(openings[n % 3].as_bytes());
        stream
    };
    let mut streams: Vec<_> = (0..5000).map(connect).collect();
    while start.elapsed() < TIME {
        for (n, stream) in streams.iter_mut().enumerate().filter(|(n, _)| n % 3 != 0) {
            if stream.write(b"x").is_err_and(|error| error.kind() != std::io::ErrorKind::WouldBlock)
            {
                *stream = connect(n);
            }
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
