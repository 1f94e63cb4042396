//! The routes that the portal calls, under `/v1/portal`. They take only a customer's session, and a
//! session is good for no other route.

mod access;
mod deliveries;
mod endpoints;
mod session;

use super::Routes;

pub(super) fn routes() -> Routes {
    session::routes().merge(endpoints::routes()).merge(deliveries::routes())
}
