//! The HTTP server: accepts connections, keeps their number bounded, and drains.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinSet};

use crate::Host;
use crate::threads::Threads;

/// A connection's buffer, and so the limit on a request's headers.
const BUFFER_BYTES: usize = 32 << 10;
/// How long a connection may keep us waiting before a newcomer can take its place.
const GRACE: Duration = Duration::from_millis(250);

impl Host {
    /// Serves and sweeps until `shutdown`, then finishes the requests under way.
    pub async fn serve(&self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let graceful = GracefulShutdown::new();
        let (mut connections, mut threads) = (Connections::default(), Threads::start());
        tokio::select! {
            () = shutdown => {}
            () = self.sweep_hourly() => {}
            () = self.accept(listener, &mut connections, &mut threads, &graceful) => {}
        }
        let drain = async {
            graceful.shutdown().await;
            self.0.guest.drained().await;
        };
        if tokio::time::timeout(self.0.limits.drain_timeout, drain).await.is_err() {
            tracing::warn!("stopping with requests unanswered");
        }
    }

    async fn accept(
        &self,
        listener: TcpListener,
        connections: &mut Connections,
        threads: &mut Threads,
        graceful: &GracefulShutdown,
    ) {
        loop {
            let stream = tokio::select! {
                () = connections.reap() => continue,
                accepted = listener.accept() => accepted,
            };
            match stream.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => {
                    connections.make_room(self.0.limits.connections).await;
                    let waiting = Arc::new(Waiting::default());
                    waiting.start();
                    let task = self.clone().connection(stream, waiting.clone(), graceful.watcher());
                    let task = connections.tasks.spawn_on(task, &threads.next());
                    connections.open.insert(task.id(), (task, waiting));
                }
                Err(error) => {
                    // Usually the limit on open files, which closing a connection relieves.
                    tracing::error!(%error, "cannot accept a connection");
                    connections.make_room(connections.open.len().max(1)).await;
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }

    async fn connection(
        self,
        stream: std::net::TcpStream,
        waiting: Arc<Waiting>,
        watcher: Watcher,
    ) {
        let Ok(stream) = stream.set_nodelay(true).and_then(|()| TcpStream::from_std(stream)) else {
            return;
        };
        let header_timeout = self.0.limits.header_timeout;
        let service = service_fn(move |request| {
            let (host, waiting) = (self.clone(), waiting.clone());
            async move {
                waiting.start();
                let response = host.handle_then(request, || waiting.stop()).await;
                waiting.start();
                Ok::<_, Infallible>(response)
            }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .max_buf_size(BUFFER_BYTES)
            .max_header_size(BUFFER_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        // What is left is the client's own trouble: a reset, a timeout, or bytes that are not HTTP.
        let _ = watcher.watch(connection).await;
    }
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<Id, (AbortHandle, Arc<Waiting>)>,
}

impl Connections {
    /// Waits for one connection to end.
    async fn reap(&mut self) {
        match self.tasks.join_next_with_id().await {
            Some(Ok((id, ()))) => self.open.remove(&id),
            Some(Err(error)) => self.open.remove(&error.id()),
            None => std::future::pending().await,
        };
    }

    /// Closes the connection that has kept us waiting longest, so idlers cannot lock anyone out.
    async fn make_room(&mut self, limit: usize) {
        while self.open.len() >= limit {
            let oldest = self.open.values().min_by_key(|(_, waiting)| waiting.0.load(Relaxed));
            if let Some((task, _)) = oldest.filter(|(_, waiting)| waiting.elapsed() >= GRACE) {
                task.abort();
                let id = task.id();
                self.open.remove(&id);
            } else {
                let _ = tokio::time::timeout(GRACE / 10, self.reap()).await;
            }
        }
    }
}

/// Since when we have waited for the client, in milliseconds; the maximum while it waits for us.
#[derive(Default)]
struct Waiting(AtomicU64);

impl Waiting {
    fn start(&self) {
        self.0.store(Self::now(), Relaxed);
    }

    fn stop(&self) {
        self.0.store(u64::MAX, Relaxed);
    }

    fn elapsed(&self) -> Duration {
        Duration::from_millis(Self::now().saturating_sub(self.0.load(Relaxed)))
    }

    fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_millis() as u64
    }
}
