//! Real parts for tests to use: the binary, hosts, PostgreSQL, loopback servers and small disks.
//! Everything listens on loopback and stops when it is dropped. A part that fails to start panics.

mod clock;
mod disk;
mod libraries;
mod load;
mod portal;
mod postgres;
mod process;
mod sink;
mod site;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use clock::Clock;
pub use disk::Disk;
pub use load::{Load, Measured};
pub use portal::PortalTab;
pub use postgres::Postgres;
pub use process::{Process, Server, output};
pub use sink::{Received, Respond, Sink};
pub use site::Site;

/// The checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("inside the workspace")
}

/// A program that this build made, such as `switchboard` or `examples/embed`.
pub fn built(name: &str) -> PathBuf {
    let ours = std::env::current_exe().expect("our own path");
    let found = ours
        .ancestors()
        .skip(1)
        .take(4)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; use `make test`, or --workspace"))
}

/// A loopback address that was free a moment ago, and that this process has not handed out before.
pub fn free_addr() -> String {
    use std::sync::atomic::{AtomicU32, Ordering};
    static NEXT: AtomicU32 = AtomicU32::new(0);
    // Below the range that the kernel picks from, so that no outgoing connection takes it first.
    let next = || {
        format!(
            "127.0.0.1:{}",
            12_000 + (std::process::id() * 61 + NEXT.fetch_add(1, Ordering::Relaxed)) % 18_000
        )
    };
    std::iter::repeat_with(next)
        .find(|addr| std::net::TcpListener::bind(addr).is_ok())
        .expect("a free port")
}

/// Waits for `what`. The limit is generous, since it only ends a test that has failed.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(
            (start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(200)),
        );
    }
}

/// Runs asynchronous code from a plain thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    runtime().block_on(work)
}

/// The runtime that loopback servers run on.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: std::sync::OnceLock<tokio::runtime::Runtime> = std::sync::OnceLock::new();
    RUNTIME.get_or_init(|| {
        let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        files.current = files.maximum.map(|most| most.min(65_536));
        let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, files);
        tokio::runtime::Runtime::new().expect("a runtime")
    })
}
