//! Catching up with GitHub, and its App's tokens, against a mock of its API.

mod catch_up;
mod config;
mod mock;
mod support;
mod tokens;
