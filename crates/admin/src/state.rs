//! What every request shares, and the bounds that keep the server from crowding out the worker.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use switchboard_operations::{Emitter, Error, Filter, Operations, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::public_url::PublicUrl;
use crate::quotas::Quotas;

/// How long a request waits for a [`Turn`] before it is refused.
const TURN_TIME: Duration = Duration::from_secs(10);

/// The server's state. Cheap to clone.
#[derive(Clone)]
pub struct Admin(Arc<Shared>);

struct Shared {
    operations: RwLock<Operations>,
    emitter: Emitter,
    memory: Memory,
    metrics: Metrics,
    public_url: Option<PublicUrl>,
    quotas: Quotas,
    turns: [Arc<Semaphore>; Load::ALL.len()],
    stopping: watch::Sender<bool>,
}

/// A kind of work of which only so much goes on at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Load {
    /// A read by an index.
    Read,
    /// A read that may go through every payload or attempt.
    Scan,
    /// A write whose length depends on what it finds or is given.
    Action,
    /// A test, which waits for an endpoint's answer.
    Test,
    /// An answer that goes on until its reader leaves.
    Stream,
    /// A request whose body is large.
    Upload,
    /// An export, which lasts as long as its reader takes.
    Export,
    /// A short request from the portal. Customers never take the turns of the application or the operator.
    Portal,
    /// A test that a customer has asked for.
    PortalTest,
    /// A customer's count or recovery of what an endpoint has missed.
    PortalRecovery,
}

impl Load {
    const ALL: [Self; 10] = [
        Self::Read,
        Self::Scan,
        Self::Action,
        Self::Test,
        Self::Stream,
        Self::Upload,
        Self::Export,
        Self::Portal,
        Self::PortalTest,
        Self::PortalRecovery,
    ];

    /// What it takes to find the messages that match.
    pub fn of_finding(filter: &Filter) -> Self {
        let scans = [&filter.search, &filter.error, &filter.when].iter().any(|text| text.is_some())
            || !filter.conditions.is_empty();
        if scans { Self::Scan } else { Self::Read }
    }

    /// How many can go on at once.
    pub const fn limit(self) -> usize {
        match self {
            Self::Scan => 1,
            Self::Action | Self::Export | Self::PortalRecovery => 2,
            Self::Read | Self::Portal => 3,
            Self::Upload => 8,
            Self::Test => 32,
            Self::Stream | Self::PortalTest => 64,
        }
    }
}

/// Leave to do one piece of work. Dropping it lets the next begin.
pub struct Turn {
    _permit: OwnedSemaphorePermit,
}

impl Admin {
    /// `public_url` is where people reach the server, if that is not its own address. Call it within
    /// a Tokio runtime.
    pub fn new(operations: Operations, public_url: Option<PublicUrl>) -> Self {
        let operations = operations.following_workers();
        let turns = Load::ALL.map(|load| Arc::new(Semaphore::new(load.limit())));
        let metrics = Metrics::default();
        let emitter = Emitter::start(operations.clone(), metrics.commit_counter());
        Self(Arc::new(Shared {
            operations: operations.into(),
            emitter,
            memory: Memory::default(),
            metrics,
            public_url,
            quotas: Quotas::default(),
            turns,
            stopping: watch::Sender::new(false),
        }))
    }

    /// What the server is a layer over.
    pub fn operations(&self) -> Operations {
        self.0.operations.read().clone()
    }

    /// Goes over to another configuration, on the same ledger.
    pub fn reload(&self, operations: Operations) {
        *self.0.operations.write() = operations.following_workers();
    }

    /// What it counts.
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.0.memory
    }

    pub(crate) fn quotas(&self) -> &Quotas {
        &self.0.quotas
    }

    pub(crate) fn emitter(&self) -> &Emitter {
        &self.0.emitter
    }

    /// Where people reach the server, if it has been told.
    pub fn public_url(&self) -> Option<&PublicUrl> {
        self.0.public_url.as_ref()
    }

    /// Waits for a turn, in order of arrival. A stream does not wait, since streams do not end.
    pub async fn turn(&self, load: Load) -> Result<Turn> {
        let patience = if load == Load::Stream { Duration::ZERO } else { TURN_TIME };
        let turn = self.0.turns[load as usize].clone().acquire_owned();
        match tokio::time::timeout(patience, turn).await {
            Ok(Ok(permit)) => Ok(Turn { _permit: permit }),
            _ => Err(Error::unavailable(format!(
                "the server is busy: it takes {} of this kind of request at a time; try again",
                load.limit()
            ))),
        }
    }

    /// Does some work in its turn.
    pub async fn in_turn<T>(&self, load: Load, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.turn(load).await?;
        work.await
    }

    /// Does some work in its turn, and to its end even if whoever asked goes away. An erasure that
    /// stopped half-way would leave bytes behind, and a test that did would go unrecorded.
    pub async fn to_the_end<T: Send + 'static>(
        &self,
        load: Load,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let turn = self.turn(load).await?;
        let task = tokio::spawn(async move {
            let _turn = turn;
            work.await
        });
        task.await.unwrap_or_else(|error| Err(Error::internal(error)))
    }

    /// Completes once the server has been told to stop. Every stream must end then.
    pub async fn stopping(&self) {
        let _ = self.0.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }

    /// Completes once no action or test is under way, even for a caller that has gone.
    pub(crate) async fn idle(&self) {
        for load in [Load::Action, Load::Test, Load::PortalTest, Load::PortalRecovery] {
            let _ = self.0.turns[load as usize].acquire_many(load.limit() as u32).await;
        }
    }

    pub(crate) fn stop(&self) {
        self.0.stopping.send_replace(true);
    }
}
