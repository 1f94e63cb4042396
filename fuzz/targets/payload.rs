//! Whatever signed body the receiver stores, the worker accepts, and reads back the same.
#![no_main]

mod common;

use switchboard_api::inbox::Envelope;
use switchboard_api::previews::{Job, Policy};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [high, low, cut, patch @ ..] = data else { return };
    // A patch to a valid payload reaches much further than random bytes would.
    let (before, after) = common::PULL_REQUEST
        .as_bytes()
        .split_at(usize::from(u16::from_be_bytes([*high, *low])) % common::PULL_REQUEST.len());
    let body = [before, patch, &after[after.len().min(usize::from(*cut))..]].concat();
    if let Some(text) = common::deliver("/webhook", "application/json", &body, None) {
        assert_eq!(
            Job::parse(&text, &Policy::from_settings(&Default::default()).unwrap())
                .unwrap()
                .to_json(),
            text
        );
    }

    let content_type = ["application/json", "application/x-www-form-urlencoded", "text/plain"]
        [usize::from(*cut) % 3];
    let text =
        common::deliver("/webhooks/any", content_type, patch, None).expect("any body is stored");
    let (envelope, payload) = Envelope::parse(&text).unwrap();
    assert_eq!(envelope.render(&payload, |parts| parts.concat()), text);
});
