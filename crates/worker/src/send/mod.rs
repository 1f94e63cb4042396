//! The ways out: a command, or an HTTP request. Nothing here knows of messages or the configuration.

mod client;
pub(crate) mod command;
mod connector;
mod guard;
mod headers;
mod hiding;
mod proxy;
mod reply;
mod resolver;
mod signing;
mod spelling;
mod tail;
mod tls;

pub(crate) use self::client::Sending;
pub use self::client::{Client, Request, parse_url, retry_after};
pub use self::guard::{Guard, GuardError, PrivateHost, UrlOwner};
pub(crate) use self::headers::parse_headers;
pub use self::headers::{Header, check_header};
pub use self::proxy::Proxy;
pub use self::reply::Reply;
pub use self::resolver::{Resolver, SystemResolver};
pub use self::signing::check_secrets;
pub(crate) use self::signing::{add_kept_headers, sign};
pub use self::tls::{Mtls, MtlsMistake};
