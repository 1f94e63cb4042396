//! What the console and the portal share: serving HTTP within bounds, the parts of pages, and the styles.
//!
//! The portal faces the internet, so nothing here knows of the ledger or the configuration.
#![forbid(unsafe_code)]

pub mod assets;
pub mod body;
pub mod budget;
pub mod connections;
pub mod escaping;
pub mod field;
pub mod json;
pub mod origin;
pub mod parts;
pub mod words;
