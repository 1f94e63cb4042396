//! A load generator on one thread: keep-alive connections that each wait for an answer.

use std::cell::RefCell;
use std::io::IoSlice;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Buf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::wire::{Reply, Request};

/// Stands in a request's headers for an id that is fresh each time.
const PLACEHOLDER: &str = "00000000-0000-4000-8000-000000000000";

/// A bounded load.
#[derive(Clone)]
pub struct Load {
    /// Each request, and where in its head the delivery id is. They are sent in turn.
    requests: Arc<[(String, usize, Vec<u8>)]>,
    /// How many connections.
    pub connections: usize,
    /// No request starts after this.
    pub time: Duration,
    /// Nor after this many.
    pub most: usize,
    /// How long each connection rests between requests.
    pub pause: Duration,
}

/// What came back.
#[derive(Debug, Default)]
pub struct Measured {
    /// The delivery ids that got a 2xx.
    pub acknowledged: Vec<uuid::Uuid>,
    /// Answers that were not 2xx.
    pub refused: usize,
    /// Requests that got no answer. Each ends its connection's part in the load.
    pub broken: usize,
    /// From the first request to the last answer.
    pub elapsed: Duration,
    latencies: Vec<Duration>,
    started: usize,
}

impl Load {
    /// Four seconds on 64 connections, with a fresh `X-GitHub-Delivery` each time.
    pub fn new(requests: impl IntoIterator<Item = Request>) -> Self {
        let prepare = |request: Request| {
            let head = request.clone().with("X-GitHub-Delivery", PLACEHOLDER).head("localhost");
            (head.clone(), head.find(PLACEHOLDER).expect("just set"), request.body)
        };
        let requests = requests.into_iter().map(prepare).collect();
        Self {
            requests,
            connections: 64,
            time: Duration::from_secs(4),
            most: usize::MAX,
            pause: Duration::ZERO,
        }
    }

    /// The same load on another number of connections.
    pub fn on(&self, connections: usize) -> Self {
        Self { connections, ..self.clone() }
    }

    /// The same load for another length of time.
    pub fn lasting(&self, seconds: f64) -> Self {
        Self { time: Duration::from_secs_f64(seconds), ..self.clone() }
    }

    /// The same load, until this many requests have been sent.
    pub fn counting(&self, most: usize) -> Self {
        Self { most, ..self.lasting(1800.0) }
    }

    /// Runs it against a loopback address.
    pub fn run(&self, addr: &str) -> Measured {
        assert!(addr.starts_with("127.0.0.1:"), "loads stay on loopback");
        super::runtime();
        let (measured, start) = (Rc::new(RefCell::new(Measured::default())), Instant::now());
        let connections = tokio::task::LocalSet::new();
        for _ in 0..self.connections {
            let (load, addr, measured) = (self.clone(), addr.to_owned(), measured.clone());
            connections.spawn_local(async move {
                let done = tokio::time::timeout(
                    load.time + Duration::from_secs(90),
                    load.connection(&addr, start, &measured),
                );
                if !matches!(done.await, Ok(Ok(()))) {
                    measured.borrow_mut().broken += 1;
                }
            });
        }
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime")
            .block_on(connections);
        let mut measured = measured.take();
        measured.latencies.sort_unstable();
        Measured { elapsed: start.elapsed(), ..measured }
    }

    async fn connection(
        &self,
        addr: &str,
        start: Instant,
        measured: &RefCell<Measured>,
    ) -> anyhow::Result<()> {
        let mut stream = TcpStream::connect(addr).await?;
        stream.set_nodelay(true)?;
        let mut answer = Vec::with_capacity(1024);
        while start.elapsed() < self.time && measured.borrow().started < self.most {
            let (head, id_at, body) =
                &self.requests[measured.borrow().started % self.requests.len()];
            measured.borrow_mut().started += 1;
            let (id, mut head) = (
                uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid(),
                head.clone(),
            );
            head.replace_range(*id_at..id_at + PLACEHOLDER.len(), &id.to_string());

            let sent = Instant::now();
            let written =
                stream.write_vectored(&[IoSlice::new(head.as_bytes()), IoSlice::new(body)]).await?;
            let mut rest = Buf::chain(head.as_bytes(), &body[..]);
            rest.advance(written);
            stream.write_all_buf(&mut rest).await?;
            answer.clear();
            let reply = loop {
                anyhow::ensure!(stream.read_buf(&mut answer).await? > 0, "closed");
                if let Some(reply) = Reply::parse(&answer)? {
                    break reply;
                }
            };
            measured.borrow_mut().latencies.push(sent.elapsed());
            match reply.status {
                200..300 => measured.borrow_mut().acknowledged.push(id),
                _ => measured.borrow_mut().refused += 1,
            }
            if !self.pause.is_zero() {
                tokio::time::sleep(self.pause).await;
            }
        }
        Ok(())
    }
}

impl Measured {
    /// Answers a second.
    pub fn rate(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }

    /// The latency, in milliseconds, that this fraction of the answers kept within.
    pub fn percentile(&self, fraction: f64) -> f64 {
        let index = (self.latencies.len().saturating_sub(1) as f64 * fraction) as usize;
        self.latencies.get(index).map_or(f64::NAN, |latency| latency.as_secs_f64() * 1000.0)
    }
}
