//! Lets a thread's requests go through each stage of their work together.
//!
//! One request runs more code than a core's caches hold, so a thread that takes each from start to
//! end finds everything cold every time. When they take turns at each stage, only the first does.

use std::time::{Duration, Instant};

/// A turn that is longer in coming means a flood or some large bodies, which leave nothing warm.
const LONGEST_WAIT: Duration = Duration::from_millis(5);

/// One request's part in that.
pub(crate) struct Stages {
    is_worth_waiting: bool,
}

impl Stages {
    pub(crate) fn new() -> Self {
        Self { is_worth_waiting: true }
    }

    /// Lets the thread's other requests catch up, unless that has once taken too long.
    pub(crate) async fn end_one(&mut self) {
        if self.is_worth_waiting {
            let began = Instant::now();
            tokio::task::yield_now().await;
            self.is_worth_waiting = began.elapsed() <= LONGEST_WAIT;
        }
    }
}

#[tokio::test]
async fn a_request_that_was_kept_waiting_gives_way_no_more() {
    let mut stages = Stages::new();
    let slow = tokio::spawn(async { std::thread::sleep(2 * LONGEST_WAIT) });
    stages.end_one().await;
    let next = tokio::spawn(async {});
    stages.end_one().await;
    assert!(slow.is_finished() && !next.is_finished());
}
