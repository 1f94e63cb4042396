//! Runs the component: one instance for each request, or for the sweep.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response};
use tokio::sync::{Semaphore, oneshot};
use wasmtime::component::{ComponentType, Lift, ResourceTable};
use wasmtime::{Store, UpdateDeadline, bail, format_err};
use wasmtime_wasi::filesystem::{FsPerms, WasiFilesystemCtx};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::p2::bindings::{Proxy, ProxyPre};
use wasmtime_wasi_http::{
    RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use crate::admission::{Admitted, Buffered};
use crate::engine::{self, INSTANCES, TICK};
use crate::syncer::{Session, Syncer};
use crate::{Error, Failure, Options, Report, Settings};

const MAX_LOG_BYTES: usize = 64 << 10;
const MAX_RESPONSE_BYTES: usize = 64 << 10;
/// Bounds the descriptors and host memory that one instance can hold.
const MAX_RESOURCES: usize = 64;
/// Stops a guest that sleeps or waits on itself. Far below the hour that the sweep allows a writer.
const REQUEST_TIME: Duration = Duration::from_secs(60);
const SWEEP_TIME: Duration = Duration::from_secs(1800);
/// While requests are under way, the sweep rests this long after each tick. A low priority alone
/// still costs them a quarter of their rate.
const SWEEP_REST: Duration = TICK.saturating_mul(9);

type Instance = (Store<State>, Proxy);

pub(crate) struct Guest {
    pre: ProxyPre<State>,
    filesystem: WasiFilesystemCtx,
    env: Vec<(String, String)>,
    syncer: Syncer,
    cpu_time: Duration,
    slots: Arc<Semaphore>,
    sweeping: tokio::sync::Mutex<()>,
    /// `None` unless instances are reused.
    idle: Option<Mutex<Vec<Instance>>>,
}

impl Guest {
    pub(crate) fn new(options: &Options, max_body: usize) -> Result<Self, Error> {
        let syncer = Syncer::start(&options.state_dir, options.metrics.clone())
            .map_err(|error| Error::StateDir(options.state_dir.clone(), error))?;
        let perms = if options.mount.writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        let mut wasi = WasiCtx::builder();
        // A hand-off to another thread costs more than these calls do. Syncs are handed off.
        wasi.allow_blocking_current_thread(true);
        wasi.preopened_dir(&options.state_dir, &options.mount.name, perms)
            .map_err(Error::Component)?;

        // Out here the state directory's variable is a path on the host, which means nothing inside.
        let env = options.settings.iter().filter(|(name, _)| *name != Settings::STATE_DIR);
        let env = env.chain([(Settings::HOST_SWEEPS, "1")]);
        Ok(Self {
            pre: engine::link(options, max_body)
                .and_then(ProxyPre::new)
                .map_err(Error::Component)?,
            filesystem: wasi.build().filesystem().clone(),
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
            syncer,
            cpu_time: options.limits.cpu_time,
            slots: Semaphore::new(INSTANCES as usize).into(),
            sweeping: Default::default(),
            idle: options.reuse_instances.then(Default::default),
        })
    }

    /// The response, and what the guest logged.
    pub(crate) async fn handle(
        &self,
        admitted: Admitted,
    ) -> (Result<Response<Full<Bytes>>, Failure>, Bytes) {
        let Admitted { mut request, share } = admitted;
        // WASI requires a host, which the component never reads and a health check may not send.
        request.headers_mut().insert(HOST, HeaderValue::from_static("switchboard"));
        let _slot = self.slots.acquire().await;
        let log = MemoryOutputPipe::new(MAX_LOG_BYTES);
        // Memory never shrinks, so an instance that has held a large body is not kept.
        let run = self.run(request, self.state(&log, self.cpu_time), share.is_none());
        let result = tokio::time::timeout(REQUEST_TIME, run).await;
        (result.unwrap_or_else(|late| Err(late.into())).map_err(Failure::Guest), log.contents())
    }

    async fn run(
        &self,
        request: Request<Buffered>,
        state: State,
        keep: bool,
    ) -> wasmtime::Result<Response<Full<Bytes>>> {
        let (mut store, proxy) = match self.idle.as_ref().and_then(|idle| idle.lock().ok()?.pop()) {
            Some((mut store, proxy)) => {
                *store.data_mut() = state;
                store.set_epoch_deadline(1);
                (store, proxy)
            }
            None => {
                let mut store = self.store(state, || ());
                let proxy = self.pre.instantiate_async(&mut store).await?;
                (store, proxy)
            }
        };
        let (sender, mut receiver) = oneshot::channel();
        let request = store.data_mut().http().new_incoming_request(Scheme::Http, request)?;
        let out = store.data_mut().http().new_response_outparam(sender)?;
        // After a trap this returns early, so such an instance is never reused.
        proxy.wasi_http_incoming_handler().call_handle(&mut store, request, out).await?;

        store.data_mut().syncs = None;
        match self.idle.as_ref().filter(|_| keep && store.data().table.is_empty()) {
            Some(idle) => drop(idle.lock().map(|mut idle| idle.push((store, proxy)))),
            None => drop(store),
        }
        let (head, body) =
            receiver.try_recv().map_err(|_| format_err!("it gave no response"))??.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        Ok(Response::from_parts(head, body.map_err(wasmtime::Error::from_boxed)?.to_bytes().into()))
    }

    /// Blocks, so it needs a thread of its own.
    pub(crate) async fn sweep(&self) -> wasmtime::Result<Report> {
        #[derive(ComponentType, Lift)]
        #[component(record)]
        struct Swept {
            finished: u64,
            deleted: u64,
            pruned: u64,
            problems: Vec<String>,
        }

        let _only_one = self.sweeping.lock().await;
        let log = MemoryOutputPipe::new(MAX_LOG_BYTES);
        let slots = self.slots.clone();
        let mut store = self.store(self.state(&log, SWEEP_TIME), move || {
            if slots.available_permits() < INSTANCES as usize {
                std::thread::sleep(SWEEP_REST);
            }
        });
        let instance = self.pre.instance_pre().instantiate_async(&mut store).await?;
        let interface =
            instance.get_export_index(&mut store, None, "switchboard:receiver/maintenance@0.1.0");
        let Some(index) = instance.get_export_index(&mut store, interface.as_ref(), "sweep") else {
            bail!("it exports no sweep");
        };
        let sweep = instance.get_typed_func::<(), (Swept,)>(&mut store, index)?;
        let result = sweep.call_async(&mut store, ()).await;
        crate::log::forward(&log.contents());
        let (Swept { finished, deleted, pruned, problems },) = result?;
        Ok(Report { finished, deleted, pruned, problems })
    }

    /// Waits until no request is inside the component.
    pub(crate) async fn drained(&self) {
        drop(self.slots.acquire_many(INSTANCES).await);
    }

    fn state(&self, log: &MemoryOutputPipe, cpu_time: Duration) -> State {
        let mut wasi = WasiCtx::builder().envs(&self.env).stderr(log.clone()).build();
        *wasi.filesystem() = self.filesystem.clone();
        let mut table = ResourceTable::with_capacity(16);
        table.set_max_capacity(MAX_RESOURCES);
        State {
            wasi,
            table,
            http: WasiHttpCtx::new(),
            hooks: Hooks,
            syncs: Some(self.syncer.session().into()),
            cpu_left: cpu_time,
        }
    }

    fn store(&self, state: State, each_tick: impl Fn() + Send + Sync + 'static) -> Store<State> {
        let mut store = Store::new(self.pre.engine(), state);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |mut store| {
            let left = &mut store.data_mut().cpu_left;
            *left = left.checked_sub(TICK).ok_or_else(|| format_err!("it used up its CPU time"))?;
            each_tick();
            // Tokio's own yield, which lets other tasks and the network go first.
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store
    }
}

/// What the host keeps for one request.
pub(crate) struct State {
    pub(crate) table: ResourceTable,
    /// `None` while the instance is idle.
    pub(crate) syncs: Option<Arc<Session>>,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    hooks: Hooks,
    cpu_left: Duration,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.hooks }
    }
}

struct Hooks;

type Pending<T> = Box<dyn Future<Output = Result<T, wasmtime_wasi_http::Error>> + Send>;

impl WasiHttpHooks for Hooks {
    fn send_request(
        &mut self,
        _: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        Box::new(async { Err(wasmtime_wasi_http::Error::HttpRequestDenied) })
    }

    /// Room for a whole response, since nothing reads it until the guest returns.
    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        MAX_RESPONSE_BYTES / self.p2_outgoing_body_chunk_size() + 1
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        4096
    }
}
