//! The URL that some providers sign. It is the operator's word, and never a request's `Host`.

/// A URL's parts, exactly as they were written.
#[derive(Clone, Copy)]
pub(super) struct Url<'a> {
    scheme: &'a str,
    credentials: Option<&'a str>,
    host: &'a str,
    port: Option<&'a str>,
    path: &'a str,
    pub(super) query: &'a str,
}

impl<'a> Url<'a> {
    /// Drops the fragment, which is never sent.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let text = text.split('#').next()?;
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, rest) = text.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (credentials, address) = match authority.rsplit_once('@') {
            Some((credentials, address)) => (Some(credentials), address),
            None => (None, authority),
        };
        let (host, port) = match address.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => (host, Some(port)),
            None => (address, None),
        };
        let is_valid = matches!(scheme, "http" | "https")
            && !host.is_empty()
            && port.is_none_or(|port| port.parse::<u16>().is_ok())
            && !text.contains(|c: char| c.is_whitespace() || c.is_control());
        is_valid.then_some(Self { scheme, credentials, host, port, path, query })
    }

    /// Checks the text of a source's `url`.
    pub(super) fn check(text: &str) -> Result<String, &'static str> {
        match Url::parse(text) {
            None => Err("must be the whole URL that the provider calls, from https:// on"),
            Some(Url { credentials: Some(_), .. }) => Err("must not hold a user or a password"),
            Some(_) => Ok(text.to_owned()),
        }
    }

    pub(super) fn with_query(self, query: &'a str) -> Self {
        Self { query, ..self }
    }

    pub(super) fn with_credentials(self, credentials: &'a str) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// The URL as it is written, then the other ways in which a provider may have signed it:
    /// without its port, or with the default one.
    pub(super) fn spellings(self) -> [String; 2] {
        let default = if self.scheme == "https" { "443" } else { "80" };
        let other = if self.port.is_some() { None } else { Some(default) };
        [self.port, other].map(|port| Self { port, credentials: None, ..self }.text())
    }

    pub(super) fn text(self) -> String {
        let Self { scheme, credentials, host, port, path, query } = self;
        let credentials = credentials.map(|text| format!("{text}@")).unwrap_or_default();
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let mark = if query.is_empty() { "" } else { "?" };
        format!("{scheme}://{credentials}{host}{port}{path}{mark}{query}")
    }
}

/// Decodes the escapes of `:/?@!$'()*,;`, and no others.
pub(super) fn unescape_delimiters(url: &str) -> String {
    let mut pieces = url.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let byte = piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|byte| b":/?@!$'()*,;".contains(byte)) {
            Some(byte) => {
                plain.push(byte.into());
                plain.push_str(&piece[2..]);
            }
            None => plain.extend(["%", piece]),
        }
    }
    plain
}
