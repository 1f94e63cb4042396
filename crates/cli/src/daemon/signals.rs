//! SIGTERM and SIGINT stop the process, gently the first time. SIGHUP never does.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::log;

/// Signals this close together are one request, which a terminal and a wrapper both passed on.
const ECHO: Duration = Duration::from_millis(100);

/// What a long-running command is told.
pub struct Signals {
    /// Completes at the first SIGTERM or SIGINT. At the second, the process exits with 1.
    pub shutdown: Shutdown,
    /// Each SIGHUP. Once this is dropped, they are ignored.
    pub hangups: Signal,
}

type Shutdown = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

impl Signals {
    pub(super) fn install() -> Result<Self> {
        let hangups = signal(SignalKind::hangup())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (stop, stopped) = oneshot::channel();
        tokio::spawn(async move {
            let first = either(&mut terminate, &mut interrupt).await;
            let _ = stop.send(());
            tracing::info!("stopping");
            while either(&mut terminate, &mut interrupt).await - first < ECHO {}
            tracing::warn!("stopping at once, on a second signal");
            log::flush();
            std::process::exit(1);
        });
        Ok(Self { shutdown: Box::pin(async { drop(stopped.await) }), hangups })
    }
}

/// Waits for either signal, and says when it came.
async fn either(one: &mut Signal, other: &mut Signal) -> Instant {
    tokio::select! {
        Some(()) = one.recv() => Instant::now(),
        Some(()) = other.recv() => Instant::now(),
        // The runtime is shutting down, which is no signal.
        else => std::future::pending().await,
    }
}
