//! The console and the demo. `host-tests/browser` has the tests that run in Chromium.

mod browser;
mod demo;
mod requests;
