//! The private HTTP API and the console.
#![forbid(unsafe_code)]
