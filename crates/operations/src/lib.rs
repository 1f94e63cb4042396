//! Everything that a person or an application asks of Switchboard.
#![forbid(unsafe_code)]
