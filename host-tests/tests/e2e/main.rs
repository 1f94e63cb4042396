//! End-to-end tests: the built `.wasm` and binary, real runtimes and real databases.

/// Runs each function, which takes a `Site`, once on SQLite and once on PostgreSQL.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(super::Site::sqlite()) })*
        }
        mod postgres {
            $(#[test] #[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
            fn $test() { super::$test(crate::support::postgres_site()) })*
        }
    };
}

mod arrival;
mod commands;
mod confinement;
mod corpus;
mod crashes;
mod databases;
mod docs;
mod emitting;
mod endpoints;
mod examples;
mod formats;
mod guard;
mod handlers;
mod health;
mod hosts;
mod intake;
mod messages;
mod operations;
mod ordering;
mod recovery;
mod refusing;
mod replacing;
mod routing;
mod sources;
mod support;
