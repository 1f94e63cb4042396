//! The admin server: the private HTTP API, and the console.
//!
//! Both are thin layers over [`switchboard_operations`], and know nothing of SQL. What a token may
//! do is decided there too.
#![forbid(unsafe_code)]

mod api;
pub mod console;
mod export;
mod log;
mod memory;
mod metrics;
mod public_url;
mod quotas;
mod server;
mod state;

pub use crate::metrics::Metrics;
pub use crate::public_url::PublicUrl;
pub use crate::server::serve;
pub use crate::state::{Admin, Load, Turn};
