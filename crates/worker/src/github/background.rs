//! Catching up as part of a running worker.

use std::sync::Arc;

use super::catch_up::CatchUp;
use crate::context::Context;

/// Catches up as the plan says, and starts afresh when a reload changes `[github]`.
pub(crate) async fn keep_catching_up(context: Arc<Context>) {
    let mut plans = context.plans.clone();
    loop {
        let plan = plans.borrow_and_update().clone();
        let config = plan.config();
        let catch_up = async {
            if let Some(interval) = config.github.as_ref().and_then(|github| github.catch_up) {
                match CatchUp::new(config, context.ledger.clone()) {
                    Ok(catch_up) => catch_up.run_every(interval).await,
                    Err(error) => tracing::error!(%error, "cannot catch up with GitHub"),
                }
            }
            std::future::pending().await
        };
        let changed =
            async { plans.wait_for(|new| new.config().github != config.github).await.is_ok() };
        let is_running: bool = tokio::select! {
            never = catch_up => never,
            is_running = changed => is_running,
        };
        if !is_running {
            return;
        }
    }
}
