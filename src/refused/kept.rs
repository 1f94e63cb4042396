//! A kept request as text: the request as `switchboard verify` reads one, with headers of ours added.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use uuid::Uuid;

use crate::config::DEFAULT_MAX_BODY_BYTES;
use crate::http::Headers;
use crate::json::escape_controls;
use crate::store::format_time;
use crate::verify::gzip;

/// The header that says when the request arrived.
pub const RECEIVED_AT: &str = "Switchboard-Received-At";
/// The header that is there if the body was not text, and so is kept in base64.
pub const BASE64: &str = "Switchboard-Base64";
/// The header that is there if credentials were masked, or a part of the request was left out.
pub const CHANGED: &str = "Switchboard-Changed";
/// What stands in place of a credential.
pub const MASK: &str = "[masked]";

const RECEIPT: &str = "Switchboard-Receipt";
const OWNER: &str = "Switchboard-Owner";
const STATUS: &str = "Switchboard-Status";
const REASON: &str = "Switchboard-Reason";
const SENT_SECRET: &str = "Switchboard-Sent-Secret";
const MASKED_COPIES: &str = "Switchboard-Masked-Copies";
const NOT_A_DELIVERY: &str = "Switchboard-Not-A-Delivery";
const CUT_SHORT: &str = "it is cut short";
const COMPRESSED: &str = "[a compressed body is not shown, because secrets in it cannot be masked]";

/// More hashes than a receiver writes. Each marker costs a pass over the request.
const MAX_HASHES: usize = 256;

/// A name with one of these in it is taken to hold credentials, unless the scheme knows better.
const SECRET_WORDS: [&str; 8] =
    ["auth", "cookie", "credential", "jwt", "key", "pass", "secret", "token"];

/// A request that the receiver refused. Nothing in it has been verified.
#[derive(Clone)]
pub struct KeptRequest {
    /// The id that its message would have had as its receipt.
    pub receipt: Uuid,
    /// When it arrived.
    pub received_at: Timestamp,
    /// The [owner's tag](crate::inbox::mirror::owner_tag), if a stored source refused it.
    pub owner: Option<String>,
    /// The status that it got.
    pub status: u16,
    /// Why, in the receiver's words.
    pub reason: String,
    /// Whether it is whole and shaped like the provider's. Others are kept only for `source capture`.
    pub may_be_a_delivery: bool,
    /// Whether a part of it was left out.
    pub is_cut_short: bool,
    /// As it was sent.
    pub method: String,
    /// The path, with its query if there is one.
    pub target: String,
    /// Its own headers, less those that frame the body.
    pub headers: Headers,
    /// The raw bytes.
    pub body: Vec<u8>,
    /// Where a provider sends the secret itself, a salted hash of each secret that the request offered.
    pub sent_secrets: Vec<String>,
    /// The markers that stand for copies of secrets, in the order in which they were made.
    pub(crate) masked_copies: Vec<String>,
}

impl KeptRequest {
    /// Reads what [`to_text`](Self::to_text) wrote. `None` for anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let (head, body) = text.split_once("\r\n\r\n").filter(|_| !text.contains('\0'))?;
        let mut lines = head.split("\r\n");
        let (method, rest) = lines.next()?.split_once(' ')?;
        let fields: Vec<_> = lines.map(|line| line.split_once(": ")).collect::<Option<_>>()?;
        let (ours, theirs): (Vec<_>, Vec<_>) =
            fields.into_iter().partition(|(name, _)| is_ours(name));
        let ours = Headers::from_iter(ours);
        let words = |name| {
            let all = ours.get(name).unwrap_or_default();
            all.split_whitespace().take(MAX_HASHES).map(String::from).collect()
        };
        Some(Self {
            receipt: ours.get(RECEIPT)?.parse().ok()?,
            received_at: ours.get(RECEIVED_AT)?.parse().ok()?,
            owner: ours.get(OWNER).map(String::from),
            status: ours.get(STATUS)?.parse().ok()?,
            reason: ours.get(REASON)?.chars().take(500).collect(),
            may_be_a_delivery: ours.get(NOT_A_DELIVERY).is_none(),
            is_cut_short: ours.get(CHANGED).is_some_and(|changes| changes.contains(CUT_SHORT)),
            method: method.into(),
            target: rest.strip_suffix(" HTTP/1.1")?.into(),
            headers: Headers::from_iter(theirs),
            body: match ours.get(BASE64) {
                Some(_) => BASE64_STANDARD.decode(body).ok()?,
                None => body.into(),
            },
            sent_secrets: words(SENT_SECRET),
            masked_copies: words(MASKED_COPIES),
        })
    }

    /// The request as a file. It holds no NUL, so any database can store it.
    pub fn to_text(&self) -> String {
        let plain = str::from_utf8(&self.body).ok().filter(|text| !text.contains('\0'));
        let body = plain.map_or_else(|| BASE64_STANDARD.encode(&self.body), String::from);
        let mut lines = vec![format!("{} {} HTTP/1.1", self.method, self.target)];
        lines.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}")));
        let is_masked = !self.masked_copies.is_empty()
            || body.contains(MASK)
            || lines.iter().any(|line| line.contains(MASK));
        lines.extend([
            format!("{RECEIPT}: {}", self.receipt),
            format!("{RECEIVED_AT}: {}", format_time(self.received_at)),
            format!("{STATUS}: {}", self.status),
            format!("{REASON}: {:.500}", self.reason),
            format!("Content-Length: {}", body.len()),
        ]);
        let flags = [
            (self.owner.is_some(), OWNER, self.owner.as_deref().unwrap_or_default()),
            (plain.is_none(), BASE64, "yes"),
            (is_masked, CHANGED, "credentials are masked"),
            (self.is_cut_short, CHANGED, CUT_SHORT),
            (!self.may_be_a_delivery, NOT_A_DELIVERY, "yes"),
            (!self.sent_secrets.is_empty(), SENT_SECRET, &self.sent_secrets.join(" ")),
            (!self.masked_copies.is_empty(), MASKED_COPIES, &self.masked_copies.join(" ")),
        ];
        lines.extend(
            flags
                .iter()
                .filter(|(is_set, ..)| *is_set)
                .map(|(_, name, value)| format!("{name}: {value}")),
        );
        let head: String =
            lines.iter().map(|line| escape_controls(line).into_owned() + "\r\n").collect();
        format!("{head}\r\n{body}")
    }

    /// Its body without the compression, if it was compressed and can be read.
    pub fn inflated_body(&self) -> Option<Vec<u8>> {
        let is_gzip = gzip::is_gzip(&self.headers, &self.body);
        is_gzip.then(|| gzip::inflate(&self.body, DEFAULT_MAX_BODY_BYTES).ok())?
    }

    /// What follows the `?` in its target.
    pub fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }

    /// The request as it may be shown: without the hashes of secrets or a compressed body, and with every
    /// header and query parameter masked whose name suggests a credential, even one that the scheme
    /// verifies.
    pub fn for_display(mut self) -> Self {
        self.hide_markers();
        if gzip::is_gzip(&self.headers, &self.body) {
            self.body = COMPRESSED.into();
        }
        Self { sent_secrets: Vec::new(), ..self }
            .with_values(|name, value| if sounds_secret(name) { MASK.into() } else { value.into() })
    }

    /// Replaces the value of each header and query parameter. `replace` is given names in lower case.
    pub(crate) fn with_values(mut self, replace: impl Fn(&str, &str) -> String) -> Self {
        self.map_headers(&replace);
        if let Some((path, query)) = self.target.split_once('?') {
            let pair = |pair: &str| match pair.split_once('=') {
                Some((name, value)) => {
                    let decoded = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
                    format!("{name}={}", replace(&decoded.to_ascii_lowercase(), value))
                }
                None => pair.to_owned(),
            };
            self.target =
                format!("{path}?{}", Vec::from_iter(query.split('&').map(pair)).join("&"));
        }
        self
    }

    /// The same for the headers alone.
    pub(super) fn map_headers(&mut self, replace: &dyn Fn(&str, &str) -> String) {
        let header = |(name, value): (&str, &str)| {
            (name.to_owned(), replace(&name.to_ascii_lowercase(), value))
        };
        self.headers = self.headers.iter().map(header).collect();
    }
}

/// What the sender chose in the head of a kept request: its query, and its headers' values.
pub fn senders_part(head: &str) -> String {
    let (first, headers) = head.split_once("\r\n").unwrap_or((head, ""));
    let query = first.trim_end_matches(" HTTP/1.1").split_once('?').map(|(_, query)| query);
    let headers = headers.lines().filter_map(|line| line.split_once(": "));
    let values = headers.filter(|(name, _)| !is_ours(name)).map(|(_, value)| value);
    Vec::from_iter(query.into_iter().chain(values)).join("\n")
}

/// Whether a header of this name is written by [`KeptRequest::to_text`], or frames the body.
pub(super) fn is_ours(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("switchboard-") || matches!(&*name, "content-length" | "transfer-encoding")
}

/// Whether the name of a header or a parameter, in lower case, suggests that it holds a credential.
pub fn sounds_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.contains(word))
}
