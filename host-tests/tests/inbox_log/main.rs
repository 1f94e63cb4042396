//! The inbox log, from the receiver's append to the handler.

mod damage;
mod flow;
mod operating;
mod support;
