//! Keeps a few refused requests while the operator asks for them, so that they can be explained.
//!
//! `captures/<source>/until` holds the Unix time at which that stops. Without it nothing is written.
//! A capture is the request as `switchboard verify` reads one, with headers of ours added.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use crate::config::Secrets;
use crate::http::Request;
use crate::json::escape_controls;
use crate::receiver::{Answer, Receiver};
use crate::store::{self, CAPTURES, Dir, Files};
use crate::verify::Scheme;

/// How many requests are kept.
pub const MAX_REQUESTS: usize = 20;
/// The largest file.
pub const MAX_BYTES: usize = 1_000_000;
/// How long capturing stays on, and how long the sweep leaves a capture alone.
pub const SECONDS: i64 = 3600;

/// The header that says when the request arrived.
pub const RECEIVED_AT: &str = "Switchboard-Received-At";
/// The header that says which status it got.
pub const STATUS: &str = "Switchboard-Status";
/// The header that says why.
pub const REASON: &str = "Switchboard-Reason";
/// The header that is there if the body was not text, and so is kept in base64.
pub const BASE64: &str = "Switchboard-Base64";
/// The header that is there if credentials were masked, or a part of the request was left out.
pub const CHANGED: &str = "Switchboard-Changed";

const MASK: &str = "[masked]";
const MAX_HEAD_BYTES: usize = 60_000;
const MAX_HEADERS: usize = 150;
/// Room for the head and our own headers.
const MAX_BODY_BYTES: usize = MAX_BYTES - MAX_HEAD_BYTES - 4000;
/// A name with one of these in it is taken to hold credentials, unless the scheme knows better.
const SECRET_WORDS: [&str; 8] =
    ["auth", "cookie", "credential", "jwt", "key", "pass", "secret", "token"];

/// Where a source's captures are.
pub fn directory(source: &str) -> String {
    format!("{CAPTURES}/{source}")
}

/// The file that turns capturing on.
pub fn switch_file(source: &str) -> String {
    format!("{CAPTURES}/{source}/until")
}

/// Where a source's captures go, in order.
pub fn request_files(source: &str) -> impl DoubleEndedIterator<Item = String> {
    (1..=MAX_REQUESTS).map(move |number| format!("{CAPTURES}/{source}/{number:02}.http"))
}

/// Whether the operator wants this source's refused requests now.
pub fn is_on(files: &dyn Files, source: &str, now: Timestamp) -> bool {
    let text =
        files.read(&switch_file(source), 32).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let until = text.and_then(|text| text.trim().parse::<i64>().ok());
    // The minute allows for two machines' clocks.
    until.is_some_and(|until| (1..=SECONDS + 60).contains(&until.saturating_sub(now.as_second())))
}

/// Keeps the request if it was refused, capturing is on and there is room. A failure changes
/// nothing for the sender, so it is not reported.
pub(crate) fn offer(
    receiver: &Receiver<'_, impl Dir>,
    source: &str,
    request: &Request<'_>,
    body: &[u8],
    answer: &Answer,
    masks: impl FnOnce() -> Masks,
) {
    let dir = receiver.dir;
    if answer.response.status < 400
        || !is_on(dir, source, receiver.now)
        || request_files(source).next_back().is_some_and(|last| dir.stat(&last).is_ok())
    {
        return;
    }
    let text = render(request, body, answer, &masks(), receiver.now);
    // A link claims a name for one request only, and shows a reader the whole file or none.
    let staged = store::staged_path(receiver.receipt) + ".capture";
    if store::with_parents(dir, &staged, || dir.create(&staged, &[&text])).is_ok() {
        let _ = request_files(source).find(|path| dir.link(&staged, path).is_ok());
    }
    let _ = dir.remove(&staged);
}

/// What must not be written down.
pub(crate) struct Masks {
    scheme: Scheme,
    secrets: Vec<String>,
}

impl Masks {
    pub(crate) fn new(scheme: &Scheme, secrets: impl IntoIterator<Item = Secrets>) -> Self {
        let secrets = secrets.into_iter().flat_map(|secrets| secrets.values);
        let spellings = secrets.flat_map(|secret| {
            let escaped = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            [BASE64_STANDARD.encode(&secret), escaped, secret]
        });
        Self { scheme: scheme.clone(), secrets: spellings.collect() }
    }

    /// The value of a header or a query parameter.
    fn value<'a>(&self, name: &str, value: &'a str) -> &'a str {
        let name =
            percent_encoding::percent_decode_str(name).decode_utf8_lossy().to_ascii_lowercase();
        let sounds_secret = || SECRET_WORDS.iter().any(|word| name.contains(word));
        if self.scheme.holds_secret(&name).unwrap_or_else(sounds_secret) { MASK } else { value }
    }

    /// The source's own secrets go wherever they are.
    fn text(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }
}

fn render(
    request: &Request<'_>,
    body: &[u8],
    answer: &Answer,
    masks: &Masks,
    now: Timestamp,
) -> String {
    let (head, is_head_whole) = render_head(request, masks);
    let kept = &body[..body.len().min(MAX_BODY_BYTES)];
    let masked = masks.text(&String::from_utf8_lossy(kept));
    let is_masked = masked != String::from_utf8_lossy(kept);
    let is_binary = !is_masked && str::from_utf8(kept).is_err();
    let mut text = if is_binary { BASE64_STANDARD.encode(kept) } else { masked };
    let is_cut =
        kept.len() < body.len() || text.len() > MAX_BODY_BYTES || answer.response.status == 413;
    text.truncate(text.floor_char_boundary(MAX_BODY_BYTES));

    let reason = escape_controls(answer.reason.as_deref().unwrap_or_default());
    let mut ours = vec![
        format!("{RECEIVED_AT}: {}", store::format_time(now)),
        format!("{STATUS}: {}", answer.response.status),
        format!("{REASON}: {reason:.500}"),
        format!("Content-Length: {}", text.len()),
    ];
    ours.extend(is_binary.then(|| format!("{BASE64}: yes")));
    ours.extend(
        (is_masked || head.contains(MASK)).then(|| format!("{CHANGED}: credentials are masked")),
    );
    ours.extend((is_cut || !is_head_whole).then(|| format!("{CHANGED}: it is cut short")));
    format!("{head}{}\r\n\r\n{text}", ours.join("\r\n"))
}

/// The request's line and headers, and whether all of them fit.
fn render_head(request: &Request<'_>, masks: &Masks) -> (String, bool) {
    let (path, query) = request.path_and_query();
    let pair = |pair: &str| match pair.split_once('=') {
        Some((name, value)) => format!("{name}={}", masks.value(name, value)),
        None => pair.to_owned(),
    };
    let query: Vec<_> = query.split('&').map(pair).collect();
    let mark = if request.target.contains('?') { "?" } else { "" };
    let target = masks.text(&format!("{path}{mark}{}", query.join("&")));
    let mut head = format!("{} {:.8000} HTTP/1.1\r\n", request.method, escape_controls(&target));

    for (count, (name, value)) in request.headers.iter().enumerate() {
        let lower = name.to_ascii_lowercase();
        // The body is kept decoded, and a sender must not speak in our name.
        if matches!(&*lower, "content-length" | "transfer-encoding")
            || lower.starts_with("switchboard-")
        {
            continue;
        }
        let line =
            format!("{name}: {}\r\n", escape_controls(&masks.text(masks.value(name, value))));
        if count >= MAX_HEADERS || head.len() + line.len() > MAX_HEAD_BYTES {
            return (head, false);
        }
        head.push_str(&line);
    }
    (head, true)
}
