//! `demo`: a receiver, a worker, the console and the portal in one process, on a directory that is thrown away.
//!
//! It reads no configuration file and none of the `SWITCHBOARD_*` variables, and talks only to itself.

mod application;
mod history;
mod installation;
mod traffic;

use std::fs::File;
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde_json::json;
use switchboard_admin::Admin;
use switchboard_admin::console::link_path;
use switchboard_api::config::Settings;
use switchboard_host::{Host, Log, Options};
use switchboard_operations::{Role, Scope, TokenLimits};
use switchboard_portal::Brand;
use switchboard_worker::Worker;
use switchboard_worker::health::announce_receiver;
use switchboard_worker::send::Client;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::history::Calendar;
use self::installation::{Installation, PORTAL_TENANT};
use crate::daemon::{self, Signals, listen};
use crate::output::{self, Output};

const ANY_PORT: &str = "127.0.0.1:0";
const TOKEN_NAME: &str = "demo";

#[derive(clap::Args)]
pub struct Args {
    /// Where the console listens [default: a free port on 127.0.0.1]
    #[arg(long, value_name = "HOST:PORT", default_value = ANY_PORT, hide_default_value = true)]
    addr: String,
}

impl Args {
    pub async fn run(self, out: Output) -> Result<()> {
        daemon::run(async |signals| self.show(signals, out).await).await
    }

    async fn show(self, Signals { mut shutdown, mut hangups }: Signals, out: Output) -> Result<()> {
        // With its terminal gone, nobody would be left to stop it.
        let mut told_to_stop = async || {
            tokio::select! {
                () = &mut shutdown => {}
                _ = hangups.recv() => {}
            }
        };
        let console = listen::bind(&self.addr, "--addr").await?;
        let directory = tempfile::Builder::new().prefix("switchboard-demo-").tempdir();
        let directory = directory.context("cannot make a temporary directory")?;
        // The failures that it makes up would bury the link in a terminal.
        let log = Mutex::new(File::create(directory.path().join("demo.log"))?);
        tracing_subscriber::fmt()
            .json()
            .with_max_level(tracing::Level::WARN)
            .with_writer(log)
            .init();

        output::note("Making up a week of traffic...");
        let calendar = Calendar::default();
        let application = application::start(TcpListener::bind(ANY_PORT).await?, calendar.clone())?;
        let portal = TcpListener::bind(ANY_PORT).await?;
        let portal_url = format!("http://{}", portal.local_addr()?);
        let installation =
            Installation::create(directory.path(), &application, &portal_url).await?;
        tokio::select! {
            made = history::make_up(&installation, &calendar) => made?,
            () = told_to_stop() => return Ok(()),
        }

        installation.keep_refused()?;
        let config = installation.operations.config();
        let (host, receiver) = (receiver(&installation)?, TcpListener::bind(ANY_PORT).await?);
        let receiver_url = format!("http://{}", receiver.local_addr()?);
        let worker = Worker::new(config.clone()).await?;
        announce(&installation, &console, &receiver_url, out).await?;

        let (stop, stopping) = watch::channel(());
        let stopped = || {
            let mut stopping = stopping.clone();
            async move { drop(stopping.changed().await) }
        };
        let admin = Admin::new(installation.operations.clone(), None);
        let portal_options = portal_options(&console)?;
        let send = async {
            let sent = tokio::select! {
                sent = traffic::send_for_ever(&installation, &receiver_url) => sent,
                () = told_to_stop() => Ok(()),
            };
            drop(stop);
            sent
        };
        let (sent, worked, (), (), ()) = tokio::join!(
            send,
            worker.run(stopped()),
            announce_receiver(
                config.state_dir.clone(),
                Settings::default(),
                watch::channel(false).1,
                host.serve(receiver, stopped())
            ),
            switchboard_admin::serve(console, admin, stopped()),
            switchboard_portal::serve(portal, portal_options, stopped()),
        );
        sent.and(worked.map_err(Into::into))
    }
}

fn receiver(installation: &Installation) -> Result<Host> {
    let mut options = Options::new(&installation.operations.config().state_dir);
    options.settings = Settings::default();
    options.log = Log::new(|line| tracing::warn!(receiver = line.trim_end()));
    Ok(Host::new(options)?)
}

fn portal_options(admin: &TcpListener) -> Result<switchboard_portal::Options> {
    let colour = "#0f766e".parse().map_err(anyhow::Error::msg)?;
    Ok(switchboard_portal::Options {
        api: format!("http://{}", admin.local_addr()?).parse()?,
        client: Client::trusting(None)?.http().clone(),
        brand: Brand { name: Some("Example Shop".into()), logo: None, colour: Some(colour) },
        frame_origins: Vec::new(),
    })
}

async fn announce(
    installation: &Installation,
    console: &TcpListener,
    receiver: &str,
    out: Output,
) -> Result<()> {
    let operations = &installation.operations;
    let scope = Scope::everyone(TOKEN_NAME);
    let token =
        operations.add_token(&scope, TOKEN_NAME, Role::Admin, TokenLimits::default()).await?.token;
    let url = format!("http://{}", console.local_addr()?);
    let link = format!("{url}{}", link_path(&operations.new_link(&scope, Some(TOKEN_NAME)).await?));
    let customer = Scope::tenant(TOKEN_NAME, PORTAL_TENANT)?;
    let portal = operations.new_portal_link(&customer, None, &Default::default()).await?.url;
    let config = &operations.config().path;
    let record = json!({ "link": link, "portal": portal, "url": url, "token": token, "receiver": receiver, "config": config });
    out.record(&record, || {
        vec![
            "The demo is running. This link signs you in to its console, once:".into(),
            String::new(),
            format!("  {link}"),
            String::new(),
            "This link opens the portal as a customer whose endpoint is failing, once:".into(),
            String::new(),
            format!("  {portal}"),
            String::new(),
            format!("  Token      {token}"),
            format!("  Receiver   {receiver}"),
            format!("  Commands   switchboard --config {} list", config.display()),
            String::new(),
            "Everything in it is made up. Ctrl-C stops it and deletes it.".into(),
        ]
    })
}
