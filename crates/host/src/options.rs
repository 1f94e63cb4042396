//! How a host is set up.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use switchboard_api::config::Settings;

use crate::log::Log;
use crate::metrics::Metrics;

/// The stock component: it imports only WASI, and runs under `wasmtime serve` and Spin too.
pub const COMPONENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/switchboard_api.wasm"));

/// The same source, built to hash and append through this host, which is faster.
pub const HOSTED_COMPONENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hosted.wasm"));

/// What [`Host::new`](crate::Host::new) takes. Start from [`Options::new`].
#[non_exhaustive]
pub struct Options {
    /// The component's only capability. Each request uses the directory that is at this path then.
    pub state_dir: PathBuf,
    /// The component's whole environment.
    pub settings: Settings,
    /// A component of the same world; [`HOSTED_COMPONENT`] by default.
    pub component: Cow<'static, [u8]>,
    /// Lets one instance serve many requests. Faster, but a request that took an instance over
    /// would see later ones.
    pub reuse_instances: bool,
    /// Whether compiled code is kept in wasmtime's per-user cache.
    pub cache: bool,
    /// How the component sees the state directory.
    pub mount: Mount,
    /// Bounds on time and connections.
    pub limits: Limits,
    /// Where the component's log goes; standard error by default.
    pub log: Log,
    /// Where to count requests.
    pub metrics: Option<Metrics>,
}

impl Options {
    /// The defaults, with the receiver's settings taken from this process's environment.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            settings: Settings::from_env(),
            component: HOSTED_COMPONENT.into(),
            reuse_instances: false,
            cache: true,
            mount: Mount { name: "/state".into(), writable: true },
            limits: Limits {
                connections: 2048,
                header_timeout: Duration::from_secs(10),
                body_timeout: Duration::from_secs(30),
                cpu_time: Duration::from_secs(10),
                last_call: Duration::from_secs(1),
                drain_timeout: Duration::from_secs(30),
            },
            log: Log::standard_error(),
            metrics: None,
        }
    }
}

/// A preopened directory. Anything but the default imitates another host's mistake.
#[derive(Debug, Clone)]
pub struct Mount {
    /// Its name inside the component.
    pub name: String,
    /// Whether the component may change it.
    pub writable: bool,
}

/// Bounds on time and connections. Those on memory follow from the largest body allowed.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections, if the process has the file descriptors for them. At the limit, the one
    /// that has kept us waiting longest makes room.
    pub connections: usize,
    /// For a request's headers, and for an idle connection.
    pub header_timeout: Duration,
    /// For a body to arrive, and again for a large one to wait its turn.
    pub body_timeout: Duration,
    /// For the component to compute one answer. Waiting for the disk does not count.
    pub cpu_time: Duration,
    /// At shutdown, for senders to finish sending.
    pub last_call: Duration,
    /// At shutdown, for the requests that were received to be answered.
    pub drain_timeout: Duration,
}
