//! What `serve` and `work` share: logs, signals, listeners and the metrics page.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit, setrlimit};
use switchboard_api::Timestamp;
use switchboard_api::json::escape_controls;
use switchboard_api::store::{INBOX, QUEUE};
use switchboard_worker::ledger::State;
use switchboard_worker::{Ledger, StateDir};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// One JSON object a line, on standard error.
pub fn start_logging() {
    struct Escaped;

    impl Write for Escaped {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            let text = String::from_utf8_lossy(line);
            let _ = io::stderr()
                .write_all([&escape_controls(text.trim_end()), "\n"].concat().as_bytes());
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_writer(|| Escaped);
    let ours = Targets::new().with_target("switchboard", Level::INFO).with_default(Level::ERROR);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Readies a long-running process, and returns what completes at SIGTERM or SIGINT.
pub fn start() -> Result<impl Future<Output = ()>> {
    // The usual soft limit of 1024 is below our own limits on connections.
    let mut files = getrlimit(Resource::Nofile);
    files.current =
        files.current.map(|current| current.max(files.maximum.unwrap_or(u64::MAX).min(65_536)));
    let _ = setrlimit(Resource::Nofile, files);

    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}

/// `flag` is the option that chose `addr`.
pub async fn listen(addr: &str, flag: &str) -> Result<TcpListener> {
    let found = tokio::net::lookup_host(addr).await.ok().and_then(|mut all| all.next());
    let address = found
        .with_context(|| format!("{flag} takes HOST:PORT, such as 127.0.0.1:8080, not `{addr}`"))?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    let listener = socket.bind(address).and_then(|()| socket.listen(4096));
    listener.map_err(|error| {
        anyhow!(
            "cannot listen on {addr}: {error}; stop what is using it, or choose another with {flag}"
        )
    })
}

#[derive(clap::Args)]
pub struct MetricsArgs {
    /// Serve Prometheus metrics at /metrics on this address [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics_addr: Option<String>,
}

/// Serves `registry`, and the backlog as it is at each scrape.
pub async fn serve_metrics(
    addr: &str,
    mut registry: Registry,
    dir: StateDir,
    ledger: Option<Ledger>,
) -> Result<()> {
    let listener = listen(addr, "--metrics-addr").await?;
    tracing::info!(addr = %listener.local_addr()?, "serving metrics");
    let backlog =
        Backlog { count: Family::default(), age: Family::default(), dir: Arc::new(dir), ledger };
    registry.register("switchboard_backlog", "Work that waits, by place", backlog.count.clone());
    registry.register(
        "switchboard_backlog_age_seconds",
        "How long the oldest has waited",
        backlog.age.clone(),
    );
    tokio::spawn(async move {
        let page = async |path: String| {
            let mut page = String::new();
            let status = match path == "/metrics" {
                false => StatusCode::NOT_FOUND,
                true if backlog.measure().await.is_err() => StatusCode::INTERNAL_SERVER_ERROR,
                true => prometheus_client::encoding::text::encode(&mut page, &registry)
                    .map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK),
            };
            let mut response = Response::new(Full::new(Bytes::from(page)));
            *response.status_mut() = status;
            let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(format));
            Ok::<_, Infallible>(response)
        };
        // One scrape at a time, so that scraping can cost only so much.
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(SCRAPE_TIMEOUT).await;
                continue;
            };
            let service = service_fn(|request| page(request.uri().path().into()));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(SCRAPE_TIMEOUT, connection).await;
        }
    });
    Ok(())
}

struct Backlog {
    count: Family<[(&'static str, &'static str); 1], Gauge>,
    age: Family<[(&'static str, &'static str); 1], Gauge>,
    dir: Arc<StateDir>,
    ledger: Option<Ledger>,
}

impl Backlog {
    async fn measure(&self) -> Result<()> {
        let now = Timestamp::now();
        let set = |place, count, since: Option<Timestamp>| {
            self.count.get_or_create(&[("place", place)]).set(count);
            self.age
                .get_or_create(&[("place", place)])
                .set(since.map_or(0, |since| now.duration_since(since).as_secs().max(0)));
        };
        for place in [QUEUE, INBOX] {
            let dir = self.dir.clone();
            let files = tokio::task::spawn_blocking(move || dir.backlog(place)).await??;
            set(place, files.count as i64, files.oldest);
        }
        if let Some(ledger) = &self.ledger {
            let status = ledger.status(now).await?;
            let pending = status.counts.iter().filter(|count| count.state == State::Pending);
            set(
                "ledger",
                pending.map(|count| count.count).sum::<i64>() + status.staged,
                status.due_since,
            );
        }
        Ok(())
    }
}
