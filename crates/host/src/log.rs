//! Passes the guest's log on.

use std::io::Write;

use switchboard_api::json::escape_controls;

/// Writes whole lines, so that requests never interleave, and as text, whatever the guest wrote.
pub(crate) fn forward(log: &[u8]) {
    for line in String::from_utf8_lossy(log).lines() {
        // A full or closed log must not fail a delivery that is already stored.
        let _ = std::io::stderr().write_all([&escape_controls(line), "\n"].concat().as_bytes());
    }
}
