//! Says why an attempt failed, in words for the customer.
//!
//! The ledger has the operator's wording, which can name a setting or a proxy. So none of that text is passed
//! on, apart from where the customer's own server redirected to. An error that is not known here is shown as ours.

use hyper::StatusCode;
use switchboard_ledger::Attempt;
use switchboard_portal_api::{PortalAttempt, PortalFailure};

/// Starts the error of an attempt that could not get its OAuth2 token.
const OF_TOKEN_URL: &str = "cannot get an OAuth2 token from its token URL: ";

/// The start of an error, some words further on in it, the problem, and the advice. The first row that fits counts.
const KNOWN: [(&str, &str, &str, &str); 15] = [
    (
        "timed out",
        "",
        "Your server did not answer in time",
        "Answer at once, and do slow work afterwards. Also check that no firewall drops our requests.",
    ),
    // The same words for both, so that nobody can find out which names exist on our network.
    ("refused:", "", NO_ADDRESS.0, NO_ADDRESS.1),
    ("cannot resolve", "", NO_ADDRESS.0, NO_ADDRESS.1),
    (
        "its TLS certificate",
        "xpired",
        "Your server's TLS certificate has expired",
        "Renew the certificate.",
    ),
    (
        "its TLS certificate",
        "not valid for name",
        "Your server's TLS certificate is for another host name",
        "Use a certificate for the host in the URL, or correct the URL.",
    ),
    (
        "its TLS certificate",
        "",
        "Your server's TLS certificate is not trusted",
        "Use a certificate from a public authority, and send its whole chain.",
    ),
    (
        "it wants a client certificate",
        "",
        "Your server wants a client certificate that it trusts",
        "Give this endpoint a client certificate that your server accepts.",
    ),
    (
        "its mTLS",
        "",
        "The endpoint's client certificate cannot be used",
        "Enter the client certificate and its key again.",
    ),
    (
        "cannot connect",
        "refused",
        "Your server refused the connection",
        "Check that it is running, and that the URL has the right port.",
    ),
    (
        "cannot connect",
        "corrupt message",
        "Your server does not speak HTTPS on that port",
        "Check the URL's scheme and port.",
    ),
    ("cannot connect", "", NO_CONNECTION.0, NO_CONNECTION.1),
    ("the outgoing proxy could not connect", "", NO_CONNECTION.0, NO_CONNECTION.1),
    (
        "no answer",
        "",
        "Your server closed the connection without an HTTP answer",
        "Look for a crash in its log, and check the URL's scheme and port.",
    ),
    ("the answer has no access_token", "", "Its answer has no access_token", ""),
    ("the token_type", "", "Its token is not a Bearer token", ""),
];
const NO_ADDRESS: (&str, &str) = (
    "The host name does not lead to a public address",
    "Check the URL for a typing mistake. Your server must be reachable from the internet.",
);
const NO_CONNECTION: (&str, &str) = (
    "We could not connect to your server",
    "Check that it is running, and that no firewall blocks our requests.",
);

pub(super) fn shown_attempt(event_id: &str, attempt: Attempt) -> PortalAttempt {
    let Attempt { started_at, duration_ms, url, status, error, output: answer } = attempt;
    let failure = error.map(|error| explain(&error, status));
    PortalAttempt {
        event_id: event_id.into(),
        started_at,
        duration_ms,
        url,
        status,
        failure,
        answer,
    }
}

fn explain(error: &str, status: Option<u16>) -> PortalFailure {
    if let Some(cause) = error.strip_prefix(OF_TOKEN_URL) {
        let status = cause.strip_prefix("answered ").and_then(|rest| rest.get(..3)?.parse().ok());
        return PortalFailure {
            problem: format!(
                "We could not get an OAuth2 token from your token URL. {}",
                explain(cause, status).problem
            ),
            advice: "Check the token URL, the client id and the client secret.".into(),
        };
    }
    if let Some(status) = status.filter(|status| !(200..300).contains(status)) {
        return of_status(status, error);
    }
    let known =
        KNOWN.iter().find(|(start, words, ..)| error.starts_with(start) && error.contains(words));
    let (problem, advice) = match known {
        Some((_, _, problem, advice)) => (*problem, *advice),
        None if error == "erased" => ("This attempt failed, and its details have been erased", ""),
        None => ("The attempt was cut short on our side", "You need not change anything."),
    };
    PortalFailure { problem: problem.into(), advice: advice.into() }
}

fn of_status(status: u16, error: &str) -> PortalFailure {
    let location =
        error.split_once("Location: ").and_then(|(_, rest)| rest.rsplit_once(", and redirects"));
    let advice = match status {
        300..400 => "We do not follow redirects. Change the endpoint's URL to the final address.",
        400 | 422 => {
            "Its answer may say why. A common cause is verifying the signature with the wrong secret, or on a body that has been parsed."
        }
        401 | 403 => {
            "Check that it has this endpoint's signing secret, and that the endpoint has any header or credentials that it needs."
        }
        404 => "Check the path in the endpoint's URL.",
        405 => "Make this URL accept POST requests.",
        410 => {
            "That answer tells us to stop sending. Correct the URL or your server, and then enable the endpoint."
        }
        413 => "Raise your server's limit on the size of a request.",
        429 => "Raise your server's rate limit for this URL.",
        502..=504 => "Your application may be down or overloaded. Check that it is running.",
        500.. => "Look in your server's log at the time of this attempt.",
        _ => "We count only a status from 200 to 299 as success.",
    };
    let to = location
        .map(|(location, _)| format!(", with a redirect to {location}"))
        .unwrap_or_default();
    let name = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    let problem = format!("Your server answered {status} {}", name.unwrap_or_default());
    PortalFailure { problem: format!("{}{to}", problem.trim_end()), advice: advice.into() }
}

#[test]
fn no_wording_for_the_operator_reaches_a_customer() {
    let private =
        "refused: db.internal is not a public address; to allow it, list it in allowed_hosts";
    assert_eq!(explain(private, None), explain("cannot resolve nowhere.internal: no record", None));
    for error in [private, "the outgoing proxy cannot be reached: 10.0.0.1", "see /etc/ca_file"] {
        for error in [error.into(), format!("{OF_TOKEN_URL}{error}")] {
            let shown = format!("{:?}", explain(&error, None));
            assert!(
                ["internal", "allowed_hosts", "proxy", "10.0", "ca_file"]
                    .iter()
                    .all(|word| !shown.contains(word))
            );
        }
    }
    let moved = "answered 301 with Location: https://b.example/x, and redirects are not followed";
    assert_eq!(
        explain(moved, Some(301)).problem,
        "Your server answered 301 Moved Permanently, with a redirect to https://b.example/x"
    );
}
