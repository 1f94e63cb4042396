//! What the receiver has refused: collecting it into the ledger, and recovering it from there.

mod collect;
mod recover;
mod store;

pub(crate) use self::collect::{Collector, Refusals};
pub use self::recover::{RecoveredRefusals, has_stale_copy, recover};
pub(crate) use self::recover::{recover_once_mirrored, verify};
pub use self::store::{store_all_kept, store_kept};
