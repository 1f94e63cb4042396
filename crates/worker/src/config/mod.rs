//! `switchboard.toml`.

mod condition;
mod file;
mod first_use;
mod github;
mod handler;
mod handler_table;
mod keys;
mod load;
mod programs;
mod sections;
mod source_patterns;
mod trust;
mod values;

pub use self::condition::Condition;
pub use self::github::{AppConfig, GitHubConfig, HooksConfig};
pub use self::handler::{
    Body, HandlerConfig, SinkConfig, UrlConfig, UrlPlace, read_signing_secrets,
};
pub use self::keys::KeysConfig;
pub use self::load::{Config, parse_database};
pub use self::programs::ProgramConfig;
pub use self::sections::{LifecycleConfig, OutboxConfig, PortalConfig};
pub use self::source_patterns::SourcePatterns;
pub use self::values::parse_duration;
