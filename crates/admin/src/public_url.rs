//! Where people reach the server, when a proxy stands in front of it.

use std::fmt;
use std::str::FromStr;

use url::Url;

/// An origin and a path prefix, such as `https://ops.example.com/switchboard`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicUrl {
    origin: String,
    prefix: String,
}

impl PublicUrl {
    /// As a browser writes it in the `Origin` header.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Empty, or a path that starts with a slash and does not end with one.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether browsers reach it over TLS.
    pub fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }
}

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.authority().find('@').is_none()
                && url.query().or(url.fragment()).is_none()
                && !url.path().contains(';')
                && !url.path().contains("//")
        };
        let url = Url::parse(text).ok().filter(is_plain).ok_or(
            "give a scheme, a host and perhaps a path, such as https://ops.example.com/switchboard",
        )?;
        let prefix = url.path().trim_end_matches('/').into();
        Ok(Self { origin: url.origin().ascii_serialization(), prefix })
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.prefix)
    }
}
