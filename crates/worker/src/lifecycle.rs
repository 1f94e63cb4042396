//! Who hears of lifecycle events.

use std::sync::Arc;
use std::time::Duration;

use switchboard_ledger::Event;
use tokio::sync::{mpsc, watch};

use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::send::command::{self, Invocation};

/// Events that may wait for the configured command before newer ones are dropped.
const QUEUE: usize = 10_000;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Hears of the events that this worker commits. It must not block.
pub trait Listener: Send + Sync {
    /// Called after the commit.
    fn hear(&self, event: &Event);
}

impl<F: Fn(&Event) + Send + Sync> Listener for F {
    fn hear(&self, event: &Event) {
        self(event);
    }
}

/// The events that wait for the `[lifecycle]` command. A slow command delays nothing else.
pub(crate) struct CommandQueue {
    waiting: mpsc::Receiver<String>,
    plans: watch::Receiver<Arc<Plan>>,
    metrics: Option<Metrics>,
}

impl CommandQueue {
    /// The queue, and the listener that fills it.
    pub(crate) fn new(
        plans: watch::Receiver<Arc<Plan>>,
        metrics: Option<Metrics>,
    ) -> (Self, impl Listener) {
        let (sender, waiting) = mpsc::channel(QUEUE);
        let queue = Self { waiting, plans: plans.clone(), metrics: metrics.clone() };
        let listener = move |event: &Event| {
            let is_wanted = plans.borrow().config().lifecycle.as_ref().is_some_and(|hook| {
                hook.events.as_ref().is_none_or(|kinds| kinds.contains(&event.kind))
            });
            if is_wanted && sender.try_send(event.to_json() + "\n").is_err() {
                metrics.iter().for_each(|metrics| metrics.dropped_lifecycle_events(1));
                tracing::warn!(
                    id = event.id,
                    "the lifecycle command is too far behind to be told of this"
                );
            }
        };
        (queue, listener)
    }

    /// Runs the command for each event, until the listener has been dropped and none waits.
    pub(crate) async fn run(mut self) {
        while let Some(event) = self.waiting.recv().await {
            let plan = self.plans.borrow().clone();
            let Some(hook) = &plan.config().lifecycle else { continue };
            let reply = command::run(Invocation {
                words: &hook.command,
                directory: plan.config().directory(),
                variables: &[],
                secrets: &[],
                input: event.as_bytes(),
                timeout: COMMAND_TIMEOUT,
            })
            .await;
            if let Some(error) = reply.error {
                tracing::warn!(error, output = reply.output, "the lifecycle command failed");
            }
        }
    }
}

impl Drop for CommandQueue {
    fn drop(&mut self) {
        let dropped = self.waiting.len();
        if dropped > 0 {
            self.metrics.iter().for_each(|metrics| metrics.dropped_lifecycle_events(dropped));
            tracing::warn!(
                dropped,
                "stopping before the lifecycle command has heard of everything"
            );
        }
    }
}
