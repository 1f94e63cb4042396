//! Prints a long list a page at a time.

use anyhow::Result;
use switchboard_operations::{self as operations, Page, Paging};

use crate::output;

/// The most rows in one table. Its columns are as wide as its widest cells, so it is held whole.
const TABLE_ROWS: usize = 10_000;

#[derive(clap::Args)]
pub struct Pages {
    /// How many; 0 for all
    #[arg(long, default_value_t = Paging::DEFAULT_LIMIT)]
    limit: usize,
    /// Go on from where an earlier list stopped
    #[arg(long)]
    cursor: Option<String>,
}

impl Pages {
    pub const ALL: Self = Self { limit: 0, cursor: None };

    pub async fn print<T>(
        self,
        read: impl AsyncFn(&Paging) -> operations::Result<Page<T>>,
        print: impl Fn(&[T]) -> Result<()>,
    ) -> Result<()> {
        let mut left = if self.limit == 0 { usize::MAX } else { self.limit };
        let (mut rows, mut cursor) = (Vec::new(), self.cursor);
        loop {
            let page = read(&Paging { limit: Some(left.min(Paging::MAX_LIMIT)), cursor }).await?;
            left -= page.data.len();
            rows.extend(page.data);
            cursor = page.next;
            let is_last = cursor.is_none() || left == 0;
            if is_last || rows.len() >= TABLE_ROWS {
                print(&std::mem::take(&mut rows))?;
            }
            if output::is_closed() {
                return Ok(());
            } else if is_last {
                break;
            }
        }
        if let Some(cursor) = cursor {
            output::note(format!(
                "There are more: --cursor {cursor} goes on, and --limit 0 lists them all."
            ));
        }
        Ok(())
    }
}
