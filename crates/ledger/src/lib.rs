//! Every message, delivery and attempt, in SQLite or PostgreSQL.
#![forbid(unsafe_code)]
