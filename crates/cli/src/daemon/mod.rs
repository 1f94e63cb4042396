//! What the long-running commands share: the log, signals, listeners and the metrics page.

pub mod listen;
pub mod log;
pub mod monitor;
mod readings;
mod signals;

use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};

pub use self::log::start as start_logging;
pub use self::signals::Signals;

/// Runs a command that lasts until it is told to stop. No signal can kill it unprepared, and a log
/// that nobody reads can hold up neither its work nor its exit.
pub async fn run(command: impl AsyncFnOnce(Signals) -> Result<()>) -> Result<()> {
    let signals = Signals::install()?;
    log::stop_waiting_for_the_reader()?;
    raise_descriptor_limit();
    let result = command(signals).await;
    log::flush();
    if result.is_err() {
        // The caller now prints the error, which may block on the same log.
        std::thread::spawn(|| {
            std::thread::sleep(log::FLUSH_TIME);
            std::process::exit(1);
        });
    }
    result
}

/// The usual soft limit of 1,024 is below our own limits on connections.
fn raise_descriptor_limit() {
    let mut files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(65_536);
    files.current = files.current.map(|current| current.max(wanted));
    let _ = setrlimit(Resource::Nofile, files);
}
