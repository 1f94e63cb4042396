//! How a customer's server checks that a request is ours.

use maud::html;
use switchboard_web::parts::copy_button;

use crate::layout::{Content, Section};
use crate::visit::Visit;

/// Each language, the command that installs its library, and a function that verifies.
const SAMPLES: [(&str, &str, &str); 2] = [
    (
        "Python",
        "pip install standardwebhooks",
        r#"from standardwebhooks import Webhook

def read_event(secret, raw_body, headers):
    # Raises an error unless the request is ours.
    return Webhook(secret).verify(raw_body, headers)"#,
    ),
    (
        "Node.js",
        "npm install standardwebhooks",
        r#"import { Webhook } from "standardwebhooks";

export function readEvent(secret, rawBody, headers) {
  // Throws unless the request is ours.
  return new Webhook(secret).verify(rawBody, headers);
}"#,
    ),
];

pub(super) fn page(visit: &Visit<'_>) -> Content {
    let markup = html! {
        .stack.tight {
            h1 { "Verifying a signature" }
            p.muted {
                "Anyone can send a request to your URL, so check each one with the endpoint's signing secret. We sign as the "
                "Standard Webhooks specification says, and most languages have a library for it. Give the library the body "
                "exactly as it came, before anything parses it."
            }
        }
        .halves { @for (language, install, code) in SAMPLES {
            section.card aria-label=(language) {
                .head { h2 { (language) } (copy_button(code, "Copy")) }
                .body.stack.tight { p { code { (install) } } pre.block { (code) } }
            }
        } }
        .halves {
            section.card aria-labelledby="by-hand" {
                .head { h2 #by-hand { "Without a library" } }
                .body { ol.steps.roomy {
                    li { "Take " code { "whsec_" } " off the secret, and decode the rest from Base64. That is the key." }
                    li { "Join the header " code { "webhook-id" } ", the header " code { "webhook-timestamp" } " and the raw body, with a full stop between them." }
                    li { "Compute the HMAC-SHA256 of that text with the key, and encode it in Base64." }
                    li {
                        "The header " code { "webhook-signature" } " has one or more signatures with spaces between them, each after "
                        code { "v1," } ". Accept the request if any of them equals yours. Compare in constant time."
                    }
                    li { "Refuse a request whose timestamp, in seconds since 1970, is more than five minutes from your clock." }
                } }
            }
            section.card aria-labelledby="answering" {
                .head { h2 #answering { "Answering" } }
                .body { ul.steps.roomy {
                    li {
                        "Each request is a POST with a JSON body. "
                        @if !visit.session.svix_format { "The body has the event's " code { "type" } ", " code { "timestamp" } " and " code { "data" } "." }
                    }
                    li { "Answer with a status from 200 to 299, within a few seconds. After any other answer, or none, we try again later." }
                    li { "An event can arrive twice, and events can arrive out of order. An event always has the same " code { "webhook-id" } ", so use that to skip a repeat." }
                    li { "We do not follow redirects. If you answer 410, we disable the endpoint." }
                } }
            }
        }
    };
    Content { section: Section::VERIFYING, ..Content::new("Verifying a signature", markup) }
}
