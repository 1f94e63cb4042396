//! Finding messages, and reading all that is known of them. Nothing here writes.

mod confirmation;
mod detail;
mod failures;
mod follow;
mod handler_trouble;
mod indexes;
mod of_endpoint;
mod order;
mod reader;
mod selection;
mod sent;
pub(crate) mod slowly;
mod summaries;
mod walk;

pub(crate) use self::confirmation::event_key;
pub use self::confirmation::{Confirmation, Counted};
pub use self::detail::{Delivery, Detail, Intervention, StoppedEndpoint};
pub use self::follow::{Bookmark, Followed};
pub(crate) use self::handler_trouble::handlers_with;
pub use self::handler_trouble::{HandlerTrouble, MAX_COUNTED_FAILURES, failed_program};
pub use self::of_endpoint::{DeliveryList, MAX_FAILED_COUNT};
pub(crate) use self::order::Order;
pub use self::reader::Reader;
pub use self::selection::{PayloadTest, Selection};
pub use self::sent::{Progress, SentAttempt, SentDelivery, SentSelection};
pub use self::slowly::OfMessage;
pub use self::summaries::{Activity, ErrorCount, TargetBacklog};
pub(crate) use self::walk::{Found, Walk, fitting};
use crate::database::sql::sql;
use crate::error::Result;
use crate::handle::Ledger;
use crate::records::Record;

impl Ledger {
    /// Up to `limit` of the selected messages, newest first.
    pub async fn list(&self, selection: &Selection, limit: usize) -> Result<Vec<Record>> {
        let mut walk = Walk::start(self, selection, Order::NewestFirst).await?;
        let mut records = Vec::new();
        while records.len() < limit
            && let Some(found) = walk.next(limit - records.len()).await?
        {
            records.extend(found.into_iter().map(|one| one.record));
        }
        records.truncate(limit);
        Ok(records)
    }

    /// How many messages are selected. It stops looking once it has found `enough`, so a number
    /// that large may be short of the whole.
    pub async fn count(&self, selection: &Selection, enough: usize) -> Result<usize> {
        if selection.is_by_source_and_state_alone() {
            let sum =
                sql!("SELECT CAST(sum(messages) AS BIGINT) FROM switchboard_counts WHERE TRUE")
                    .and("source = ?", selection.source.as_ref())
                    .and("state = ?", selection.state);
            return Ok(self.read(sum).await?.value()?.unwrap_or_default());
        }
        let mut walk = Walk::start(self, selection, Order::NewestFirst).await?;
        let mut count = 0;
        while count < enough
            && let Some(found) = walk.next(enough - count).await?
        {
            count += found.len();
        }
        Ok(count)
    }
}
