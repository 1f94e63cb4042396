//! Puts the parts together: intake, the outbox, the dispatcher and retention.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::dispatch::{Dispatcher, Runner};
use crate::intake::Intake;
use crate::ledger::{Accepted, NewMessage};
use crate::outbox::{self, Endpoints, Key, Stored};
use crate::send::{Resolver, SystemResolver};
use crate::{
    Action, Config, Error, Event, EventKind, Handler, Ledger, Listener, Metrics, Result, StateDir,
    lifecycle,
};

/// Tells the time. Schedules and leases follow it, so a test can run three days in a moment.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// How often the outbox looks for what applications have emitted.
const EMIT_POLL: Duration = Duration::from_millis(50);

/// A worker, ready to run.
pub struct Worker {
    config: Arc<Config>,
    ledger: Ledger,
    clock: Clock,
    handlers: HashMap<String, Arc<dyn Handler>>,
    listeners: Vec<Arc<dyn Listener>>,
    endpoints: Option<Arc<dyn Endpoints>>,
    resolver: Arc<dyn Resolver>,
    metrics: Option<Metrics>,
}

impl Worker {
    /// Opens the ledger.
    pub async fn new(config: Config) -> Result<Self> {
        Ok(Self {
            ledger: Ledger::open_as_worker(&config).await?,
            config: Arc::new(config),
            clock: Arc::new(Timestamp::now),
            handlers: HashMap::new(),
            listeners: Vec::new(),
            endpoints: None,
            resolver: Arc::new(SystemResolver),
            metrics: None,
        })
    }

    /// Supplies the code for the handler that the configuration calls `name`.
    pub fn handler(mut self, name: &str, handler: impl Handler + 'static) -> Self {
        self.handlers.insert(name.into(), Arc::new(handler));
        self
    }

    /// Adds a listener for lifecycle events.
    pub fn listener(mut self, listener: impl Listener + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Takes endpoints from the application's own storage, in place of the ledger.
    pub fn endpoints(self, endpoints: impl Endpoints + 'static) -> Self {
        Self { endpoints: Some(Arc::new(endpoints)), ..self }
    }

    /// Looks up endpoints' hosts with this, in place of the system's resolver.
    pub fn resolver(self, resolver: impl Resolver + 'static) -> Self {
        Self { resolver: Arc::new(resolver), ..self }
    }

    /// Tells the time with this, in place of the system's clock.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Counts attempts and failures.
    pub fn metrics(self, metrics: Metrics) -> Self {
        Self { metrics: Some(metrics), ..self }
    }

    /// The ledger that it works on.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Works until `shutdown`, then finishes or hands back what it holds. Once started it outlasts
    /// any failure of the database.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<()> {
        self.session(async |context, intake, dispatcher| {
            tracing::info!(handlers = context.config.handlers.len(), "working");
            let mut tasks = tokio::task::JoinSet::new();
            tasks.spawn(intake.watch());
            tasks.spawn(context.clone().repeat("take emitted events in", EMIT_POLL, outbox::stage_all));
            tasks.spawn(context.repeat("prune", Duration::from_hours(1), Context::prune));
            let mut broken = None;
            let stop = async {
                tokio::select! {
                    () = shutdown => {}
                    Some(Err(panic)) = tasks.join_next() => broken = Some(Error::Refused(panic.to_string())),
                }
                tasks.shutdown().await;
            };
            dispatcher.run(stop, false).await?;
            broken.map_or(Ok(()), Err)
        })
        .await
    }

    /// Does what is due, and returns.
    pub async fn run_once(&self) -> Result<()> {
        self.run_once_or(std::future::pending()).await
    }

    /// As [`run_once`](Self::run_once), but stops early at `shutdown`.
    pub async fn run_once_or(&self, shutdown: impl Future<Output = ()>) -> Result<()> {
        self.session(async |context, intake, dispatcher| {
            let mut shutdown = std::pin::pin!(shutdown);
            let take_in = async {
                intake.take_all().await?;
                outbox::stage_all(context.clone()).await?;
                context.prune().await
            };
            tokio::select! {
                () = &mut shutdown => return Ok(()),
                taken = take_in => taken?,
            }
            dispatcher.run(shutdown, true).await
        })
        .await
    }

    async fn session<F>(
        &self,
        work: impl FnOnce(Arc<Context>, Arc<Intake>, Dispatcher) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let config = &self.config;
        let declared = |name: &String| {
            config.handlers.iter().any(|h| h.name == *name && matches!(h.action, Action::Rust))
        };
        if let Some(name) = self.handlers.keys().find(|name| !declared(name)) {
            return Err(Error::Refused(format!(
                "{} has no handler `{name}` with rust = true",
                config.path.display()
            )));
        }
        let endpoints = match &self.endpoints {
            Some(endpoints) => endpoints.clone(),
            None => Arc::new(Stored::open(&self.ledger, Key::load(&config.key_file)?).await?),
        };
        let dir = StateDir::open(&config.state_dir)?;
        let _present = dir
            .announce_worker()
            .map_err(|error| Error::File("cannot lock the state directory".into(), error))?;

        let (hook, run_hook) = lifecycle::command(config.clone());
        let hook_task = tokio::spawn(run_hook);
        let context = Arc::new(Context {
            config: config.clone(),
            ledger: self.ledger.clone(),
            clock: self.clock.clone(),
            endpoints,
            metrics: self.metrics.clone(),
            listeners: self.listeners.iter().cloned().chain([Arc::new(hook) as _]).collect(),
            new_work: Mutex::default(),
            wake: Notify::new(),
        });
        let runner = Runner::new(context.clone(), &self.handlers, self.resolver.clone())?;
        let (intake, dispatcher) =
            (Intake::new(context.clone(), dir)?, Dispatcher::new(context.clone(), runner));
        let result = work(context, intake, dispatcher).await;

        let abort = hook_task.abort_handle();
        if tokio::time::timeout(config.shutdown_grace, hook_task).await.is_err() {
            tracing::warn!("stopping before the lifecycle command has heard of everything");
            abort.abort();
        }
        result
    }
}

/// What the parts of a running worker share.
pub(crate) struct Context {
    pub(crate) config: Arc<Config>,
    pub(crate) ledger: Ledger,
    pub(crate) clock: Clock,
    pub(crate) endpoints: Arc<dyn Endpoints>,
    pub(crate) metrics: Option<Metrics>,
    listeners: Vec<Arc<dyn Listener>>,
    new_work: Mutex<BTreeSet<String>>,
    wake: Notify,
}

impl Context {
    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub(crate) async fn accept(&self, messages: Vec<NewMessage>) -> Result<()> {
        self.ledger.accept(messages, self.now()).await.map(|accepted| self.accepted(accepted))
    }

    /// Tells the listeners, and the dispatcher, which then need not wait for its next look.
    pub(crate) fn accepted(&self, Accepted { events, targets }: Accepted) {
        self.publish(&events);
        if let Ok(mut new_work) = self.new_work.lock() {
            new_work.extend(targets);
        }
        self.wake.notify_one();
    }

    /// Waits for targets that this process has given new work.
    pub(crate) async fn new_work(&self) -> BTreeSet<String> {
        self.wake.notified().await;
        self.new_work.lock().map(|mut targets| std::mem::take(&mut *targets)).unwrap_or_default()
    }

    pub(crate) fn publish(&self, events: &[Event]) {
        for event in events {
            let Event { id, source, event_id, handler, endpoint, error, .. } = event;
            match event.kind {
                EventKind::Processed | EventKind::Delivered => {
                    tracing::info!(id, source, event_id, handler, endpoint, "succeeded")
                }
                EventKind::Failed | EventKind::DeliveryFailed => {
                    tracing::error!(id, source, event_id, handler, endpoint, error, "gave up")
                }
                EventKind::EndpointDisabled => tracing::warn!(endpoint, "disabled the endpoint"),
                EventKind::Received | EventKind::Emitted => {}
            }
            self.metrics.iter().for_each(|metrics| metrics.committed(event));
            self.listeners.iter().for_each(|listener| listener.hear(event));
        }
    }

    async fn prune(self: Arc<Self>) -> Result<()> {
        self.ledger.prune(&self.config, self.now()).await.map(drop)
    }

    async fn repeat<F: Future<Output = Result<()>>>(
        self: Arc<Self>,
        what: &str,
        pause: Duration,
        step: fn(Arc<Self>) -> F,
    ) {
        loop {
            if let Err(error) = step(self.clone()).await {
                tracing::error!(%error, "cannot {what}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            tokio::time::sleep(pause).await;
        }
    }
}
