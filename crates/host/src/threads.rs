//! The threads that serve connections, each with a scheduler of its own.
//!
//! A connection stays on one thread. A shared scheduler would move a request between cores at each
//! sync, and its instance's memory would never be in the right cache.

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Lets the thread's other requests catch up, so that they all go through the next stage together.
///
/// One request runs more code than a core's caches hold, so a thread that takes each from start to
/// end finds everything cold every time. When they take turns at each stage, only the first does.
pub(crate) async fn end_stage() {
    tokio::task::yield_now().await;
}

/// The threads end when this is dropped.
pub(crate) struct Threads {
    all: Vec<(Handle, oneshot::Sender<()>)>,
    turn: usize,
}

impl Threads {
    pub(crate) fn start(count: usize) -> Self {
        let start = |_| {
            let runtime = Builder::new_current_thread().enable_all().build().ok()?;
            let (handle, (running, stopped)) = (runtime.handle().clone(), oneshot::channel());
            std::thread::Builder::new()
                .name("serve".into())
                .spawn(move || runtime.block_on(stopped))
                .ok()?;
            Some((handle, running))
        };
        Self { all: (0..count).filter_map(start).collect(), turn: 0 }
    }

    /// Each in turn, or the caller's own runtime if none could be started.
    pub(crate) fn next(&mut self) -> Handle {
        self.turn = (self.turn + 1) % self.all.len().max(1);
        self.all.get(self.turn).map_or_else(Handle::current, |(handle, _)| handle.clone())
    }
}
