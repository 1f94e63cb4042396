//! The fields of a query string or a form, and the addresses of pages.

use url::form_urlencoded;

/// Names and values, in the order in which they came.
#[derive(Debug, Clone, Default, Hash)]
pub(crate) struct Fields(pub(crate) Vec<(String, String)>);

impl Fields {
    /// No form of ours has more, and each costs memory beyond its bytes.
    const MAX: usize = 1100;

    pub(crate) fn read(encoded: &[u8]) -> Self {
        Self(
            form_urlencoded::parse(encoded)
                .take(Self::MAX)
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    /// Every value with this name.
    pub(crate) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// The first value with this name, without white space around it. It is empty if there is none.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default().trim()
    }

    /// The same, unless it is empty.
    pub(crate) fn optional(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.optional(name).is_some()
    }
}

/// The address of a page, with those of the parameters that are not empty. All of a session's pages are in one
/// directory, so the address is right on each of them, under any prefix.
pub(crate) fn link(page: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => format!("./{page}"),
        query => format!("./{page}?{query}"),
    }
}
