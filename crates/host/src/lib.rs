//! Runs the Switchboard component in wasmtime, with limits, pooling and shared syncs.
//!
//! [`Host::serve`] is a whole server. [`Host::handle`] answers one request in a server of your own;
//! see `examples/embed.rs`. The host never verifies or parses a delivery: the component does.
#![forbid(unsafe_code)]

mod admission;
mod disk;
mod engine;
mod guest;
mod log;
mod metrics;
mod options;
mod server;
mod syncer;
mod threads;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Body;
use hyper::{Request, Response, StatusCode, header};
use switchboard_api::config::ConfigError;
pub use switchboard_api::config::Settings;
pub use switchboard_api::store::Report;

use crate::admission::Admission;
use crate::guest::Guest;
pub use crate::metrics::Metrics;
pub use crate::options::{Limits, Mount, Options};

/// The stock component: the same bytes that run under `wasmtime serve` and Spin.
pub const COMPONENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/switchboard_api.wasm"));

/// Why a host cannot start or sweep. A bad request is never an error: it gets a response.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A variable cannot be understood.
    #[error(transparent)]
    Setting(#[from] ConfigError),
    /// The state directory cannot be opened.
    #[error("cannot open the state directory {}: {}", .0.display(), .1)]
    StateDir(PathBuf, std::io::Error),
    /// The component could not be compiled, linked or run.
    #[error("the component failed: {0:#}")]
    Component(wasmtime::Error),
}

/// A compiled component and its state directory. Cheap to clone.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    guest: Guest,
    admission: Admission,
    limits: Limits,
    metrics: Option<Metrics>,
}

impl Host {
    /// Compiles the component, or loads it from the cache. This blocks.
    pub fn new(options: Options) -> Result<Self, Error> {
        options.settings.check()?;
        let max_body = options.settings.max_body_bytes()?;
        Ok(Self(Arc::new(Shared {
            guest: Guest::new(&options, max_body)?,
            admission: Admission::new(max_body, options.limits.body_timeout),
            limits: options.limits,
            metrics: options.metrics,
        })))
    }

    /// Answers one request. Dropping the future does not stop a commit that has begun.
    pub async fn handle<B>(&self, request: Request<B>) -> Response<Full<Bytes>>
    where
        B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
    {
        self.handle_then(request, || ()).await
    }

    /// Finishes what crashes left and forgets old deliveries. [`Host::serve`] does this by itself;
    /// in a server of your own, run [`Host::sweep_hourly`] beside it.
    pub async fn sweep(&self) -> Result<Report, Error> {
        let (host, runtime) = (self.clone(), tokio::runtime::Handle::current());
        let (done, result) = tokio::sync::oneshot::channel();
        // A thread of its own, because the guest's file operations block and there can be millions.
        std::thread::spawn(move || {
            // On Linux this lowers the one thread; elsewhere it would lower the whole process.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(19);
            done.send(runtime.block_on(host.0.guest.sweep())).ok();
        });
        result.await.unwrap_or_else(|gone| Err(gone.into())).map_err(Error::Component)
    }

    /// Sweeps now and every hour, logging what it finds. Never returns.
    pub async fn sweep_hourly(&self) {
        loop {
            match self.sweep().await {
                Ok(report) if report == Report::default() => {}
                Ok(Report { finished, deleted, pruned, problems }) => {
                    tracing::info!(finished, deleted, pruned, "swept");
                    problems.iter().for_each(|problem| tracing::error!(problem, "sweep"));
                }
                Err(error) => tracing::error!(%error, "sweep"),
            }
            tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
        }
    }

    /// Calls `received` once the client has nothing more to send.
    async fn handle_then<B>(
        &self,
        request: Request<B>,
        received: impl FnOnce(),
    ) -> Response<Full<Bytes>>
    where
        B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static,
    {
        let started = Instant::now();
        let admitted = self.0.admission.admit(request).await;
        received();
        let host = self.clone();
        // Its own task, so that a client that hangs up cannot stop the guest in mid-commit.
        let run = tokio::spawn(async move {
            let (result, log) = match admitted {
                Ok(request) => host.0.guest.handle(request).await,
                Err(refusal) => (Err(refusal), Bytes::new()),
            };
            let response = result.unwrap_or_else(Failure::respond);
            log::forward(&log);
            if let Some(metrics) = &host.0.metrics {
                metrics.answered(response.status(), &log, started.elapsed());
            }
            response
        });
        run.await.unwrap_or_else(|panic| Failure::Guest(panic.into()).respond())
    }
}

/// Why the host answered in the component's place.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("body took too long")]
    SlowBody,
    #[error("too many large bodies at once")]
    Busy,
    #[error("internal error")]
    Guest(wasmtime::Error),
}

impl Failure {
    fn respond(self) -> Response<Full<Bytes>> {
        let status = match &self {
            Self::SlowBody => StatusCode::REQUEST_TIMEOUT,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Guest(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        match &self {
            Self::Guest(error) => tracing::error!(status = 500, "the component failed: {error:#}"),
            other => tracing::warn!(status = status.as_u16(), "{other}"),
        }
        let body = serde_json::json!({ "ok": false, "error": self.to_string() });
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = status;
        let json = header::HeaderValue::from_static("application/json");
        response.headers_mut().insert(header::CONTENT_TYPE, json);
        response
    }
}
