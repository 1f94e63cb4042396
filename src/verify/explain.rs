//! Why a signature does not match, found by trying the usual mistakes. For operators only.

use super::encoding::Encoding;
use super::{Incoming, Scheme};
use crate::http::Headers;

impl Scheme {
    /// The one change that would make this delivery's signature match, if a usual mistake is the
    /// cause. The text holds no secret.
    pub fn explain(
        &self,
        secrets: &[impl AsRef<str>],
        headers: &Headers,
        body: &[u8],
    ) -> Option<String> {
        let request = Incoming::post(headers, body, Default::default());
        self.explain_request(secrets, Incoming { query: self.url_query(), ..request })
    }

    /// The same for any request.
    pub fn explain_request(
        &self,
        secrets: &[impl AsRef<str>],
        request: Incoming<'_>,
    ) -> Option<String> {
        let body = request.body;
        let timeless = Self { tolerance: 0, ..self.clone() };
        let passes = |scheme: &Self, suffix: &str, body: &[u8]| {
            // One at a time, so that a secret which cannot be read this way hides no other.
            secrets.iter().any(|secret| {
                let secret = [secret.as_ref(), suffix].concat();
                scheme.authenticate_request(&[secret], Incoming { body, ..request }).is_ok()
            })
        };

        for (name, encoding) in Encoding::NAMES {
            for prefix in [self.key_prefix.as_str(), "whsec_"] {
                let scheme = Self { key: encoding, key_prefix: prefix.into(), ..timeless.clone() };
                if passes(&scheme, "", body) {
                    let also =
                        if prefix == self.key_prefix { "" } else { " and key_prefix = \"whsec_\"" };
                    return Some(format!(
                        "the key is read the wrong way: it matches with key = \"{name}\"{also} in the source"
                    ));
                }
            }
            if passes(&Self { encoding, ..timeless.clone() }, "", body) {
                return Some(format!("it matches with encoding = \"{name}\" in the source"));
            }
        }
        for url in self.url().filter(|_| self.signs_url()).into_iter().flat_map(near_misses) {
            if passes(&Self { url: Some(url.clone()), ..timeless.clone() }, "", body) {
                return Some(format!(
                    "the provider has another URL: it matches with url = \"{url}\" in the source"
                ));
            }
        }
        if ["\n", "\r\n"].iter().any(|newline| passes(&timeless, newline, body)) {
            return Some(
                "the provider's copy of the secret has a trailing newline: enter it there again"
                    .into(),
            );
        }

        let text = String::from_utf8_lossy(body);
        let one_less = text.strip_suffix('\n').map(|text| text.strip_suffix('\r').unwrap_or(text));
        let bodies = [
            (one_less.unwrap_or(&text).to_owned(), "gained a trailing newline"),
            (text.trim_end().to_owned(), "gained trailing newlines or spaces"),
            (format!("{text}\n"), "lost a trailing newline"),
            (format!("{text}\r\n"), "lost a trailing newline (CRLF)"),
            (text.replace("\r\n", "\n"), "had its line endings changed to CRLF"),
            (
                text.replace("\r\n", "\n").trim_end().to_owned(),
                "gained CRLF line endings and a trailing newline",
            ),
        ];
        let (_, change) = bodies.iter().find(|(body, _)| passes(&timeless, "", body.as_bytes()))?;
        Some(format!("the body {change} after it was signed: it matches with that undone"))
    }
}

/// The URL with its trailing slash, or its `s` in `https`, added or taken away.
fn near_misses(url: &str) -> [String; 2] {
    let url = url.split(['?', '#']).next().unwrap_or(url);
    let slash = url.strip_suffix('/').map_or(format!("{url}/"), str::to_owned);
    match url.starts_with("https") {
        true => [slash, url.replacen("https", "http", 1)],
        false => [slash, url.replacen("http", "https", 1)],
    }
}
