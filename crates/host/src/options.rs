//! How a host is set up.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use crate::{COMPONENT, Metrics, Settings};

/// What [`Host::new`](crate::Host::new) takes. Start from [`Options::new`].
#[non_exhaustive]
pub struct Options {
    /// The component's only capability.
    pub state_dir: PathBuf,
    /// The component's whole environment.
    pub settings: Settings,
    /// A component of the same world; [`COMPONENT`] by default.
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
    /// Where to count requests.
    pub metrics: Option<Metrics>,
}

impl Options {
    /// The defaults, with the receiver's settings taken from this process's environment.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            settings: Settings::from_env(),
            component: COMPONENT.into(),
            reuse_instances: false,
            cache: true,
            mount: Mount { name: "/state".into(), writable: true },
            limits: Limits {
                connections: 2048,
                header_timeout: Duration::from_secs(10),
                body_timeout: Duration::from_secs(30),
                cpu_time: Duration::from_secs(10),
                drain_timeout: Duration::from_secs(30),
            },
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
    /// Open connections. At the limit, the one that has kept us waiting longest makes room.
    pub connections: usize,
    /// For a request's headers, and for an idle connection.
    pub header_timeout: Duration,
    /// For a body to arrive, and again for a large one to wait its turn.
    pub body_timeout: Duration,
    /// For the component to compute one answer. Waiting for the disk does not count.
    pub cpu_time: Duration,
    /// For requests under way at shutdown.
    pub drain_timeout: Duration,
}
