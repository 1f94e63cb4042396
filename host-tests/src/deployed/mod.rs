//! The files in `deploy/`, run as they are shipped but for their addresses and paths.

mod nginx;
mod restarts;

pub use nginx::Nginx;
pub use restarts::{Answers, Route, deliver_during, restart_under_load};

use crate::rig::repository;

/// The text of a file in `deploy/`.
pub fn deploy_file(name: &str) -> String {
    std::fs::read_to_string(repository().join("deploy").join(name)).expect("a shipped file")
}
