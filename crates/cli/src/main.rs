//! The `switchboard` command: arguments and output only.
#![forbid(unsafe_code)]

mod actor;
mod admin;
mod backup;
mod daemon;
mod demo;
mod doctor;
mod failure;
mod github;
mod import;
mod init;
mod input;
mod listen;
mod locations;
mod output;
mod portal;
mod receiver;
mod worker;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};

use crate::locations::Locations;
use crate::output::Output;
use crate::worker::{actions, endpoint, events, messages, status};

/// A webhook gateway: what it acknowledges is on disk.
#[derive(Parser)]
#[command(
    name = "switchboard",
    version,
    after_help = "Exit status: 0 for success, 1 for failure, 2 for wrong usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    locations: Locations,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Make the state directory, a secret, a key and switchboard.toml; overwrites nothing
    Init(init::Args),
    /// See it at work: a throwaway installation with made-up traffic, and its console
    Demo(demo::Args),
    /// Receive webhooks
    Serve(receiver::serve::Args),
    /// Run handlers and deliver the outbox
    Work(worker::work::Args),
    /// Serve the private API and the console
    Admin(admin::Args),
    /// Serve the public pages on which customers manage their own endpoints
    Portal(portal::Args),
    /// Add, list and remove the tokens that the API and the console take
    #[command(subcommand)]
    Token(admin::token::Command),
    /// Sign a sample or a file, post it, and print the answer
    Send(receiver::send::Args),
    /// Manage the providers that may send to the inbox, and recover what was refused
    #[command(subcommand)]
    Source(receiver::source::Command),
    /// Say why a captured request fails verification, offline
    Verify(receiver::verify::Args),
    /// Print the public key with which an application checks what a handler forwards
    PublicKey(worker::public_key::Args),
    /// List messages, newest first
    List(messages::List),
    /// Show a message with its payload and every attempt
    Show(messages::Show),
    /// Make failed work due again; with --state, retry now or run again what has succeeded
    Replay(actions::Args),
    /// Give up on pending, failed or unhandled work
    Cancel(actions::Args),
    /// Remove payloads, subjects and outputs for good; with --tenant alone, its endpoints too
    Erase(actions::Args),
    /// Write messages with their payloads and attempts, as JSON lines that `ingest` reads
    Export(worker::export::Args),
    /// List, pause, resume and backfill handlers
    #[command(subcommand)]
    Handler(worker::handler::Command),
    /// Store events that you vouch for, from JSON lines
    Ingest(events::Ingest),
    /// Follow lifecycle events
    Tail(events::Tail),
    /// Send a server's inbound events to an application on this machine, as their provider would
    Listen(listen::Args),
    /// Show counts and open incidents; fails if an event cannot arrive or cannot be delivered
    Status,
    /// List what is wrong, with each cause and fix; or mute an incident
    Incidents(worker::health::Incidents),
    /// List the machines that feed the ledger; or forget one that is gone
    Nodes(worker::health::Nodes),
    /// Show who changed what, and who read a secret, newest first
    Audit(worker::audit::Args),
    /// Announce an event to its endpoints; the payload is read from standard input
    Emit(events::Emit),
    /// Manage the endpoints that the outbox delivers to
    Endpoint(endpoint::Args),
    /// Give tenants names and notes, and links to the portal
    #[command(subcommand)]
    Tenant(worker::tenant::Command),
    /// Describe the types of event that you emit
    #[command(subcommand)]
    Catalogue(worker::catalogue::Command),
    /// Copy tenants, endpoints and event types from another service
    #[command(subcommand)]
    Import(import::Command),
    /// Fetch back the deliveries that GitHub could not make
    #[command(subcommand)]
    Github(github::Command),
    /// Check the set-up; fails if deliveries would be lost or refused
    Doctor,
    /// Check the configuration and the file sources, with no secrets and no database, as in CI
    Check(doctor::check::Args),
    /// Show what a new configuration would do with past messages; sends nothing
    Rehearse(worker::rehearse::Args),
    /// Create or upgrade the ledger's tables
    Migrate,
    /// Rewrite a SQLite ledger, so that no piece of anything erased is left; writers wait meanwhile
    Compact,
    /// Copy the whole ledger into an empty one, on SQLite or PostgreSQL, and check it
    Copy(worker::ledger::CopyArgs),
    /// Save the ledger, key, configuration and state directory; everything can go on running
    Backup(backup::BackupArgs),
    /// Restore a backup; stop the worker first, and let the receiver go on
    Restore(backup::RestoreArgs),
    /// Finish interrupted commits and forget old deliveries; `serve` does this hourly
    Sweep,
    /// Write the WebAssembly component to standard output
    Component,
    /// Write a shell's completions to standard output
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a directory
    Man {
        /// Where to write them
        directory: std::path::PathBuf,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return failure::report_usage(&error),
    };
    // The demo keeps its log in its own directory.
    if !matches!(cli.command, Command::Demo(_)) {
        daemon::start_logging();
    }
    let out = cli.output;
    run(cli).await.map_or_else(|error| failure::report(&error, out), |()| ExitCode::SUCCESS)
}

async fn run(Cli { command, locations, output: out }: Cli) -> Result<()> {
    match command {
        Command::Init(args) => args.run(&locations, out),
        Command::Demo(args) => args.run(out).await,
        Command::Serve(args) => args.run(&locations).await,
        Command::Work(args) => args.run(&locations).await,
        Command::Admin(args) => args.run(&locations, out).await,
        Command::Portal(args) => args.run().await,
        Command::Token(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Send(args) => args.run(&locations, out).await,
        Command::Source(command) => command.run(&locations, out).await,
        Command::Verify(args) => args.run(&locations, out),
        Command::PublicKey(args) => args.run(&locations, out),
        Command::List(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Show(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Replay(args) => {
            locations.operate(async |ledger| args.replay(ledger, out).await).await
        }
        Command::Cancel(args) => {
            locations.operate(async |ledger| args.cancel(ledger, out).await).await
        }
        Command::Erase(args) => {
            locations.operate(async |ledger| args.erase(ledger, out).await).await
        }
        Command::Export(args) => {
            locations.operate(async |ledger| args.run(ledger, out).await).await
        }
        Command::Handler(command) => {
            locations.operate(async |ledger| command.run(ledger, out).await).await
        }
        Command::Ingest(args) => {
            locations.operate(async |ledger| args.run(ledger, out).await).await
        }
        Command::Tail(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Listen(args) => args.run(out).await,
        Command::Status => locations.operate(async |ledger| status::run(ledger, out).await).await,
        Command::Incidents(args) => {
            locations.operate(async |ledger| args.run(ledger, out).await).await
        }
        Command::Nodes(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Audit(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Emit(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Endpoint(args) => {
            locations.operate(async |ledger| args.run(ledger, out).await).await
        }
        Command::Tenant(command) => {
            locations.operate(async |ledger| command.run(ledger, out).await).await
        }
        Command::Catalogue(command) => {
            locations.operate(async |ledger| command.run(ledger, out).await).await
        }
        Command::Import(command) => {
            locations.operate(async |ledger| command.run(ledger, out).await).await
        }
        Command::Github(command) => {
            locations
                .operate(async |ledger| command.run(ledger, &worker::scope(None)?, out).await)
                .await
        }
        Command::Doctor => doctor::run(&locations, out).await,
        Command::Check(args) => args.run(&locations, out),
        Command::Rehearse(args) => args.run(&locations, out).await,
        Command::Migrate => worker::ledger::migrate(&locations, out).await,
        Command::Compact => {
            locations.operate(async |ledger| worker::ledger::compact(ledger, out).await).await
        }
        Command::Copy(args) => locations.operate(async |ledger| args.run(ledger, out).await).await,
        Command::Backup(args) => args.run(&locations, out).await,
        Command::Restore(args) => args.run(&locations, out).await,
        Command::Sweep => receiver::serve::sweep(&locations, out).await,
        Command::Component => {
            ensure!(!std::io::stdout().is_terminal(), "this is binary: add `> switchboard.wasm`");
            output::write(switchboard_host::COMPONENT)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "switchboard", &mut script);
            output::write(&script)
        }
        Command::Man { directory } => {
            std::fs::create_dir_all(&directory)?;
            Ok(clap_mangen::generate_to(Cli::command(), directory)?)
        }
    }
}
