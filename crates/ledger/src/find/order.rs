//! Which way a walk goes through the ids.

use std::ops::RangeInclusive;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    NewestFirst,
    OldestFirst,
}

impl Order {
    pub(super) fn keyword(self) -> &'static str {
        if self == Self::NewestFirst { "DESC" } else { "ASC" }
    }

    /// Compares an id with one that it does not come before.
    pub(super) fn onward(self) -> &'static str {
        if self == Self::NewestFirst { "<=" } else { ">=" }
    }

    /// What is added to an id to get the one after it.
    pub(super) fn step(self) -> i64 {
        if self == Self::NewestFirst { -1 } else { 1 }
    }

    pub(super) fn start_of(self, ids: &RangeInclusive<i64>) -> i64 {
        if self == Self::NewestFirst { *ids.end() } else { *ids.start() }
    }

    pub(super) fn reversed(self) -> Self {
        if self == Self::NewestFirst { Self::OldestFirst } else { Self::NewestFirst }
    }
}
