//! Headers that an operator or a customer adds to our requests.

use reqwest::header::{HeaderName, HeaderValue};
use switchboard_api::config::ConfigError;
use switchboard_api::http::FRAMING_HEADERS;

/// A header's name and value.
pub type Header = (String, String);

const MAX_NAME_BYTES: usize = 255;
const MAX_VALUE_BYTES: usize = 8192;
/// What we set ourselves, besides what frames the request.
const OURS: [&str; 4] = ["user-agent", "webhook-id", "webhook-signature", "webhook-timestamp"];

/// Says what is wrong with a header, without repeating its value, which may be a secret.
pub fn check_header(name: &str, value: &str) -> Result<(), String> {
    let Some(name) = name.parse::<HeaderName>().ok().filter(|_| name.len() <= MAX_NAME_BYTES)
    else {
        return Err(format!(
            "a header's name is 1 to {MAX_NAME_BYTES} letters, digits and hyphens, with no space or line break"
        ));
    };
    if OURS.contains(&name.as_str()) || FRAMING_HEADERS.contains(&name.as_str()) {
        Err(format!("the header {name} is set by Switchboard, and cannot be replaced"))
    } else if value.contains(char::is_control) {
        Err(format!("the header {name} cannot hold a line break or another control character"))
    } else if HeaderValue::from_str(value).is_err() {
        Err(format!("the header {name} can hold only ASCII characters"))
    } else if value.len() > MAX_VALUE_BYTES {
        Err(format!("the header {name} is longer than {MAX_VALUE_BYTES} bytes"))
    } else {
        Ok(())
    }
}

/// Reads `Name: value` lines. Blank lines, and those that start with `#`, are passed over.
pub(crate) fn parse_headers(text: &str) -> Result<Vec<Header>, ConfigError> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let header = |(number, line): (usize, &str)| {
        let problem = |why: String| ConfigError::new(format!("line {number}"), why);
        let (name, value) =
            line.split_once(':').ok_or_else(|| problem("write it as `Name: value`".into()))?;
        let (name, value) = (name.trim(), value.trim());
        check_header(name, value).map_err(problem).map(|()| (name.into(), value.into()))
    };
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(header).collect()
}
