//! The dispatcher: leases deliveries, starts their attempts and records how they ended.
//!
//! [`machine::Machine`] decides everything. Events and the time go in and actions come out, with no
//! clock, socket or database inside, so `simulation` can run it for days in a moment. `driver` does
//! the I/O.

mod capacity;
mod driver;
mod limits;
mod machine;
mod protocol;
mod queue;
mod scheduler;
#[cfg(test)]
mod simulation;

pub(crate) use self::driver::Driver;
pub(crate) use self::protocol::Until;
