//! The presets, as `build.rs` parsed them, and one view of a value from a preset or from a file.

use toml::de::DeValue;

/// Each preset's name and text.
pub const PRESETS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/texts.rs"));
/// Each preset less its guide.
pub(super) static SCHEMES: &[(&str, Constant)] = include!(concat!(env!("OUT_DIR"), "/schemes.rs"));
/// What people are told of each preset.
pub(super) static GUIDES: &[(&str, Constant)] = include!(concat!(env!("OUT_DIR"), "/guides.rs"));

/// A TOML value that was parsed at build time.
pub(super) enum Constant {
    Text(&'static str),
    Number(u32),
    Flag(bool),
    List(&'static [Constant]),
    Table(&'static [(&'static str, Constant)]),
}

/// A TOML value. Each method's error completes a sentence that starts with the key's name.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Preset(&'static Constant),
    File(&'a DeValue<'a>),
}

impl<'a> Value<'a> {
    pub(super) fn text(self) -> Result<&'a str, &'static str> {
        match self {
            Self::Preset(Constant::Text(text)) => Ok(text),
            Self::File(DeValue::String(text)) => Ok(text),
            _ => Err("must be a string in quotes"),
        }
    }

    pub(super) fn flag(self) -> Result<bool, &'static str> {
        match self {
            Self::Preset(Constant::Flag(flag)) | Self::File(DeValue::Boolean(flag)) => Ok(*flag),
            _ => Err("must be true or false"),
        }
    }

    pub(super) fn number(self) -> Option<u32> {
        match self {
            Self::Preset(Constant::Number(number)) => Some(*number),
            Self::File(DeValue::Integer(number)) => {
                u32::from_str_radix(number.as_str(), number.radix()).ok()
            }
            _ => None,
        }
    }

    /// A list's items, or else the value alone.
    pub(super) fn items(self) -> Vec<Self> {
        match self {
            Self::Preset(Constant::List(items)) => items.iter().map(Self::Preset).collect(),
            Self::File(DeValue::Array(items)) => {
                items.iter().map(|item| Self::File(item.get_ref())).collect()
            }
            _ => vec![self],
        }
    }

    /// One string, or a list of them.
    pub(super) fn texts(self) -> Result<Vec<&'a str>, &'static str> {
        let texts: Result<_, _> = self.items().into_iter().map(Self::text).collect();
        texts.or(Err("must be a string in quotes, or a list of them"))
    }

    pub(super) fn entries(self) -> Result<Vec<(&'a str, Self)>, &'static str> {
        match self {
            Self::Preset(Constant::Table(entries)) => {
                Ok(entries.iter().map(|(key, value)| (*key, Self::Preset(value))).collect())
            }
            Self::File(DeValue::Table(entries)) => Ok(entries
                .iter()
                .map(|(key, value)| (&**key.get_ref(), Self::File(value.get_ref())))
                .collect()),
            _ => Err("must be a table"),
        }
    }

    /// The value of a table's key.
    pub(super) fn get(self, key: &str) -> Option<Self> {
        self.entries().ok()?.into_iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }
}
