//! Pages of a list that is short enough to be read whole.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::error::{Error, Result};
use crate::page::{Page, Paging};

impl<T> Page<T> {
    /// The page of `all` that is wanted. Each item must have a name of its own.
    pub fn of_named(all: Vec<T>, paging: &Paging, name: fn(&T) -> &str) -> Result<Self> {
        let cursor_after = |item: &T| BASE64_URL_SAFE_NO_PAD.encode(name(item));
        let limit = paging.limit()?;
        let start = match &paging.cursor {
            None => 0,
            Some(cursor) => {
                let last = all.iter().position(|item| cursor_after(item) == *cursor);
                let wrong = || Error::invalid("cursor", "is not the `next` of a page of this list");
                last.ok_or_else(wrong)? + 1
            }
        };
        let has_more = all.len() > start + limit;
        let data: Vec<_> = all.into_iter().skip(start).take(limit).collect();
        Ok(Self { next: data.last().filter(|_| has_more).map(cursor_after), data })
    }
}
