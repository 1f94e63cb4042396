//! Names that become git arguments and directories, valid by construction.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Declares a string type that only `$check` can make, in code and in serde alike.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $rule:literal, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                let check: fn(String) -> Option<String> = $check;
                check(text).map(Self).ok_or($rule)
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_string!(
    /// `owner/name`.
    FullName,
    "must be owner/name, each 1 to 100 of A-Za-z0-9._- and not . or ..",
    |text| {
        let (owner, name) = text.split_once('/')?;
        (is_name(owner) && is_name(name)).then_some(text)
    }
);

checked_string!(
    /// A commit id, in lower case.
    Sha,
    "must be 40 or 64 hex digits",
    |text| {
        let valid = matches!(text.len(), 40 | 64) && text.bytes().all(|b| b.is_ascii_hexdigit());
        valid.then(|| text.to_ascii_lowercase())
    }
);

checked_string!(
    /// A branch name that git accepts and cannot take for an option.
    Branch,
    "must be a valid git branch name of at most 255 bytes that does not start with -",
    |text| is_branch(&text).then_some(text)
);

checked_string!(
    /// A preview's name, fit for a DNS label or a directory.
    Label,
    "must be 1 to 63 of a-z0-9-",
    |text| (matches!(text.len(), 1..=63) && slug(&text) == text).then_some(text)
);

impl Label {
    /// The label of a pull request. A hash is added wherever tidying lost information.
    pub fn new(owner: &str, name: &str, number: u32) -> Self {
        let plain = format!("{owner}-{name}-pr-{number}");
        let slug = slug(&plain);
        if slug == plain && slug.len() <= 63 {
            return Self(slug);
        }
        let hash = Sha256::digest(format!("{owner}/{name}#{number}"));
        let kept = slug[..slug.len().min(56)].trim_end_matches('-');
        Self(format!("{kept}-{}", hex::encode(&hash[..3])))
    }
}

impl Branch {
    /// Whether it keeps to the characters that consumers were promised in `head.ref`.
    pub(super) fn is_plain(&self) -> bool {
        self.bytes().all(|b| b.is_ascii_alphanumeric() || b"._/+-".contains(&b))
    }
}

/// An owner's or a repository's name.
pub(super) fn is_name(text: &str) -> bool {
    matches!(text.len(), 1..=100)
        && !matches!(text, "." | "..")
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

fn is_branch(text: &str) -> bool {
    let bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    text.len() <= 255
        && !text.starts_with('-')
        && !text.ends_with('.')
        && !text.contains("..")
        && !text.contains("@{")
        && !text.bytes().any(|b| b.is_ascii_control() || b" ~^:?*[\\".contains(&b))
        && !text.split('/').any(bad_part)
}

fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}
