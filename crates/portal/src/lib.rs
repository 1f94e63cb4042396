//! The portal: public pages on which a product's customers manage their own webhooks.
//!
//! It faces the internet, so it has almost no power. It has no ledger, no key and no token, and this crate
//! links no code that could use them. Each page calls the API with the visitor's own session, and the API
//! decides what that session may do.
#![forbid(unsafe_code)]

mod api;
mod brand;
mod fields;
mod lanes;
mod layout;
mod pages;
mod sign_in;
mod site;
mod state;
mod trouble;
mod visit;

pub use crate::brand::{Brand, Colour, FrameOrigin, Logo};
pub use crate::site::serve;
pub use crate::state::Options;
