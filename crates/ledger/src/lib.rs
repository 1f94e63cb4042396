//! The ledger: every message, delivery and attempt, in SQLite or PostgreSQL.
//!
//! A **message** has a **delivery** for each target, and a delivery keeps every **attempt**. One
//! body of logic serves both databases, and `migrations/` describes the tables. Messages come here
//! already routed: this crate knows nothing of configuration files, HTTP or the command line.
#![forbid(unsafe_code)]

mod database;
mod error;
mod migrate;
mod opened;

pub use crate::database::options::{Access, Database, Options};
pub use crate::error::{Error, Result};
