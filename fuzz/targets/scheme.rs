//! Any source file is refused or works, without a panic.
#![no_main]

use switchboard_api::Timestamp;
use switchboard_api::verify::{Sample, Scheme};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(scheme) = Scheme::parse(text) else { return };
    let now = Timestamp::UNIX_EPOCH;
    let (mut headers, body) = scheme.sample("id", None, now);
    let _ = scheme.sign(&["abcd"], &mut headers, &body, now);
    let _ = scheme.verify(&["abcd"], &headers, &body, now);
    let sample = Sample { id: "id", event_type: None, occurred_at: now, body: None };
    let _ = scheme.signed_sample(&["abcd"], "https://example.com/?a=b", sample, now);
    let _ = scheme.url_to_paste("/webhooks/any", None);
    assert!(scheme.authenticate(&["12345678"], &headers, &body, now).is_err());
});
