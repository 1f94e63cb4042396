//! The benchmarks. `make bench` installs the peers and runs this in a network namespace.

mod api;
mod commands;
mod console;
mod health;
mod kinds;
mod neighbours;
mod peers;
mod portal;
mod receiver;
mod report;
mod sources;
mod svix;
mod taking;
mod worker;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use clap::{Parser, ValueEnum};
use switchboard_host_tests::rig::{Postgres, Site, repository};

/// Prints Markdown tables of medians, each with its lowest and highest run.
#[derive(Parser)]
struct Args {
    /// Which to run [default: all]
    suites: Vec<Suite>,
    /// How many times to take each measurement, interleaved
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Divides the sizes of backlogs and stores, for a quick look
    #[arg(long, default_value_t = 1)]
    shrink: usize,
    /// Draw the headline comparison into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// The receiver beside qhook, webhook and wasmtime serve
    Peers,
    /// Body sizes, connections and sources
    Wide,
    /// Each kind of signature, batches and gzip
    Kinds,
    /// A full state directory, and a busy disk
    Crowded,
    /// Size, memory and start-up
    Footprint,
    /// Refusing beside a worker, and an idle node
    Health,
    /// One stored source, and 50,000
    Sources,
    /// Handlers and the outbox on SQLite, beside qhook
    Worker,
    /// The same on PostgreSQL
    Postgres,
    /// Emitting over HTTP on both databases, beside qhook
    Emitting,
    /// Emitting through Svix's API, and importing from Svix
    Svix,
    /// Filters, forwarding, order and commands
    Handlers,
    /// The SQL inbox beside a URL handler, and `listen`, on both databases
    Taking,
    /// Rehearsing and exporting past messages
    History,
    /// Healthy targets beside bad ones, and an application beside a busy worker
    Neighbours,
    /// Healthy targets beside bad ones, on PostgreSQL
    PostgresNeighbours,
    /// Commands on an empty and a large ledger, on both databases
    Commands,
    /// The console's screens on a large ledger, and what ten open ones cost the worker
    Console,
    /// The portal's pages with a million messages and 50,000 tenants, on both databases
    Portal,
}

/// What every suite uses.
struct Bench {
    args: Args,
    /// Kept to the end of a suite: deleting many files slows the next run's creating them.
    sites: RefCell<Vec<Rc<Site>>>,
}

impl Bench {
    /// A site with the source `hub`, on the checkout's disk, since /tmp may be in memory.
    fn site(&self, postgres: bool) -> Rc<Site> {
        let parent = repository().join("target/bench");
        std::fs::create_dir_all(&parent).expect("a directory");
        let site = Rc::new(Site::new(postgres.then(|| Postgres::shared().database()), &parent));
        site.source("hub", "github");
        self.sites.borrow_mut().push(site.clone());
        rustix::fs::sync();
        site
    }
}

fn main() -> std::io::Result<()> {
    let bench = Bench { args: Args::parse(), sites: RefCell::default() };
    let chosen = |suite: &&Suite| bench.args.suites.is_empty() || bench.args.suites.contains(suite);
    for suite in Suite::value_variants().iter().filter(chosen) {
        match suite {
            Suite::Peers => receiver::beside_peers(&bench)?,
            Suite::Wide => receiver::wide(&bench),
            Suite::Kinds => kinds::kinds(&bench)?,
            Suite::Crowded => receiver::crowded(&bench)?,
            Suite::Footprint => receiver::footprint(&bench),
            Suite::Health => health::cost(&bench),
            Suite::Sources => sources::stored(&bench),
            Suite::Worker => worker::deliveries(&bench, false),
            Suite::Postgres => worker::deliveries(&bench, true),
            Suite::Emitting => api::emitting(&bench),
            Suite::Svix => svix::svix(&bench),
            Suite::Handlers => worker::handlers(&bench),
            Suite::Taking => taking::taking(&bench),
            Suite::History => worker::history(&bench),
            Suite::Neighbours => {
                neighbours::beside_bad_ones(&bench, false);
                neighbours::sharing_a_file(&bench);
            }
            Suite::PostgresNeighbours => neighbours::beside_bad_ones(&bench, true),
            Suite::Commands => commands::commands(&bench),
            Suite::Console => console::screens(&bench),
            Suite::Portal => portal::pages(&bench),
        }
        bench.sites.take();
    }
    Ok(())
}
