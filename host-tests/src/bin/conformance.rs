//! Runs the conformance suite against a host that you started.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use switchboard_host_tests::conformance::{self, Target};
use switchboard_host_tests::wire::Peer;

/// Checks a Switchboard receiver against its contract.
///
/// Use a host with default settings that takes no real traffic and has no consumer: while the suite
/// runs, it replaces the secret and the allowlist and queues jobs of its own.
#[derive(Parser)]
struct Args {
    /// The host, such as <http://127.0.0.1:8080>
    url: String,
    /// Its state directory
    state_dir: PathBuf,
    /// A certificate to trust, for https
    #[arg(long)]
    ca_file: Option<PathBuf>,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let target =
        Target { peer: Peer::new(&args.url, args.ca_file.as_deref())?, state_dir: args.state_dir };
    let mut total = 0;
    let failed = conformance::run(&target, |name, result| {
        total += 1;
        match result {
            Ok(()) => println!("ok    {name}"),
            Err(error) => println!("FAIL  {name}: {}", format!("{error:#}").escape_debug()),
        }
    })?;
    println!("{} passed, {failed} failed", total - failed);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
