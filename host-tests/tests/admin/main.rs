//! The admin server's API, through the binary.

mod clients;
mod emitting;
mod inputs;
mod jobs;
mod running;
mod support;
mod walls;
