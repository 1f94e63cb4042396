//! The admin server's API, through the binary.

#[macro_use]
#[path = "../common/both_databases.rs"]
mod both_databases;

mod clients;
mod customers;
mod describing;
mod emitting;
mod idempotency;
mod inputs;
mod jobs;
mod memory;
mod portal;
mod running;
mod secrets;
mod sources;
mod steering;
mod support;
mod svix;
mod tenants;
mod walls;
