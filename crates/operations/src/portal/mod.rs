//! All that a customer can ask for in the portal.
//!
//! Each call takes a [`Visitor`](crate::Visitor), and is limited to that visitor's tenant. The calls here add
//! the rules that only customers have, and then use the same operations as the application's API.

mod catalogue;
mod changes;
mod deliveries;
mod endpoints;
mod explain;
mod sending;

pub use self::changes::{PortalEndpointChange, PortalNewEndpoint, PortalPause};
pub use self::deliveries::PortalList;
pub use self::sending::PortalRecovery;
