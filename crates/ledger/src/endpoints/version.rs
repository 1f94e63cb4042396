//! An endpoint's `updated_at` serves as its version, so that a change can refuse to undo a later one.

use jiff::Timestamp;

use crate::database::sql::{Sql, sql};
use crate::error::Result;
use crate::handle::Tx;

/// The start of an `UPDATE` of endpoints. `updated_at` always moves on, even if the clock has not.
pub(super) fn touch() -> Sql {
    let update = "UPDATE switchboard_endpoints
        SET updated_at = CASE WHEN updated_at < ? THEN ? ELSE updated_at + 1 END";
    let now = Timestamp::now();
    sql!(update, now, now)
}

impl Tx {
    /// Whether `based_on` is given, and is not the endpoint's `updated_at`.
    pub(super) async fn has_changed_since(
        &mut self,
        id: i64,
        based_on: Option<Timestamp>,
    ) -> Result<bool> {
        let Some(based_on) = based_on else { return Ok(false) };
        let query = "SELECT 1 FROM switchboard_endpoints WHERE id = ? AND updated_at = ?";
        Ok(self.fetch(sql!(query, id, based_on)).await?.is_empty())
    }
}
