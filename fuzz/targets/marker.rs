//! No marker causes a failure, or a rename to a path of its choosing.
#![no_main]

mod common;

libfuzzer_sys::fuzz_target!(|marker: &[u8]| {
    for target in ["/webhook", "/webhooks/any"] {
        common::deliver(target, "application/json", common::PULL_REQUEST.as_bytes(), Some(marker));
    }
});
