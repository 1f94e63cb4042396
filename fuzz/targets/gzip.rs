//! Any gzip body is refused or inflated within the limit, and what was deflated comes back whole.
#![no_main]

use std::sync::LazyLock;

use switchboard_api::Timestamp;
use switchboard_api::http::Headers;
use switchboard_api::verify::{Incoming, Scheme};

const LIMIT: usize = 100_000;

/// It signs nothing, so every body gets as far as being inflated.
static SCHEME: LazyLock<Scheme> = LazyLock::new(|| Scheme::preset("gitlab").unwrap());

fn inflate(body: &[u8]) -> Option<Vec<u8>> {
    let headers = Headers::from_iter([("Content-Encoding", "gzip"), ("X-Gitlab-Token", "secret")]);
    let request = Incoming::post(&headers, body, Timestamp::UNIX_EPOCH);
    let request = Incoming { max_body_bytes: LIMIT, ..request };
    Some(SCHEME.authenticate_request(&["secret"], request).ok()?.body().to_vec())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert!(inflate(&[b"\x1f\x8b\x08", data].concat()).is_none_or(|plain| plain.len() <= LIMIT));

    let plain = data.repeat(data.first().map_or(0, |times| usize::from(*times) / 8));
    let trailer = [crc32fast::hash(&plain), plain.len() as u32].map(u32::to_le_bytes);
    let deflated = miniz_oxide::deflate::compress_to_vec(&plain, 1);
    let body = [&b"\x1f\x8b\x08\0\0\0\0\0\0\x03"[..], &deflated, trailer.as_flattened()].concat();
    assert_eq!(inflate(&body), (plain.len() <= LIMIT).then_some(plain));
});
