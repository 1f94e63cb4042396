//! Connections: how many, how slow, and how they end.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::http::Request;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::timeout;

use crate::body::Timely;

const MAX_CONNECTIONS: usize = 2048;
/// How long a client may take over a request's head, stay idle, or leave an answer unread.
const CLIENT_TIME: Duration = Duration::from_secs(30);
/// How long a refused body is read and dropped. Closing at once could destroy the refusal unread.
const LINGER: Duration = Duration::from_secs(5);
/// How long the requests that are under way get once the server is told to stop.
const GRACE: Duration = Duration::from_secs(25);

/// How a server treats its clients.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The longest request line and headers.
    pub head_bytes: usize,
    /// What happens to a new connection when 2,048 are open. If this is true, the connection that has waited
    /// longest for its client is closed to make room. Otherwise the new one waits to be accepted.
    pub makes_room: bool,
}

/// Says whether a connection waits for its client. Each request has one among its extensions.
#[derive(Clone)]
pub struct Activity {
    /// A number that is lower the earlier the connection began to wait. It is the highest while it is busy.
    waiting_since: Arc<AtomicU64>,
}

/// While this lasts, its connection is not closed to make room.
pub struct Busy(Activity);

impl Activity {
    /// Call it once the whole request has arrived.
    pub fn busy(self) -> Busy {
        self.waiting_since.store(u64::MAX, Ordering::Relaxed);
        Busy(self)
    }

    fn start_waiting(&self) {
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        self.waiting_since.store(CLOCK.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.start_waiting();
    }
}

/// Answers requests until `shutdown` completes. It then waits for the requests that are under way, and
/// for `other_work`.
pub async fn serve<Answering: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    limits: Limits,
    answer: impl Fn(Request<Timely>) -> Answering + Clone + Send + Sync + 'static,
    shutdown: impl Future<Output = ()>,
    other_work: impl Future<Output = ()>,
) {
    let (mut tasks, mut shutdown) = (JoinSet::new(), pin!(shutdown));
    let (mut open, stop) = (HashMap::<Id, (AbortHandle, Activity)>::new(), watch::Sender::new(()));
    loop {
        let has_room = tasks.len() < MAX_CONNECTIONS + usize::from(limits.makes_room);
        tokio::select! {
            () = &mut shutdown => break,
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, _)) => {
                    if open.len() >= MAX_CONNECTIONS {
                        close_longest_waiting(&open);
                    }
                    let activity = Activity { waiting_since: Arc::default() };
                    activity.start_waiting();
                    let work = connection(stream, limits, answer.clone(), activity.clone(), stop.subscribe());
                    let task = tasks.spawn(work);
                    open.insert(task.id(), (task, activity));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop((listener, stop));
    let finished = async {
        while tasks.join_next().await.is_some() {}
        other_work.await;
    };
    if timeout(GRACE, finished).await.is_err() {
        tracing::warn!("stopping with requests unanswered");
    }
}

fn close_longest_waiting(open: &HashMap<Id, (AbortHandle, Activity)>) {
    let all = open
        .values()
        .map(|(task, activity)| (activity.waiting_since.load(Ordering::Relaxed), task));
    if let Some((_, task)) =
        all.filter(|(since, _)| *since != u64::MAX).min_by_key(|(since, _)| *since)
    {
        task.abort();
    }
}

/// `stop` closes when the server is told to stop.
async fn connection<Answering: Future<Output = Response> + Send + 'static>(
    mut stream: TcpStream,
    limits: Limits,
    answer: impl Fn(Request<Timely>) -> Answering + Send + Sync + 'static,
    activity: Activity,
    mut stop: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(CLIENT_TIME));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(activity.clone());
        let answering = answer(request.map(Timely::new));
        async { Ok::<_, Infallible>(answering.await) }
    });
    {
        let mut exchange = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(CLIENT_TIME)
                .max_buf_size(limits.head_bytes)
                .serve_connection(TokioIo::new(&mut stream), service)
        );
        tokio::select! {
            _ = &mut exchange => {}
            _ = stop.changed() => {
                exchange.as_mut().graceful_shutdown();
                return drop(exchange.await);
            }
        }
    }
    let mut nowhere = tokio::io::sink();
    tokio::select! {
        _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut nowhere)) => {}
        _ = stop.changed() => {}
    }
}
