//! Bodies as they really come: marked, compressed or in a form; and the same bodies sent on.

use proptest::prelude::*;
use switchboard_api::Outcome;
use switchboard_api::verify::{Outgoing, Payload};

use crate::receiving::{FORM, Inbox, MAX_BODY_BYTES};

const SCHEME: &str = "signature_header = 'S'\ntype = '/type'";
const GZIP: (&str, &str) = ("Content-Encoding", "GZip");

/// One member, with a file name.
fn gzip(plain: &[u8]) -> Vec<u8> {
    let trailer = [crc32fast::hash(plain), plain.len() as u32].map(u32::to_le_bytes);
    let deflated = miniz_oxide::deflate::compress_to_vec(plain, 1);
    [&b"\x1f\x8b\x08\x08\0\0\0\0\0\x03name\0"[..], &deflated, trailer.as_flattened()].concat()
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn gzip_is_read_whether_it_was_signed_before_or_after(words in prop::collection::vec("[a-z ]{0,40}", 0..4), repeats in 0..3000_usize, cut: prop::sample::Index) {
        let inbox = Inbox::new(SCHEME);
        let json = format!(r#"{{"type":"t","text":"{}"}}"#, words.concat().repeat(repeats));
        let (first, second) = json.as_bytes().split_at(cut.index(json.len()));
        let body = [gzip(first), gzip(second)].concat();
        let before = Outgoing { body: gzip(json.as_bytes()), ..inbox.signed(&[GZIP], json.clone()) };
        prop_assert_eq!(inbox.post(&before).outcome, Some(Outcome::Stored));
        prop_assert_eq!(inbox.post(&inbox.signed(&[GZIP], body.clone())).outcome, Some(Outcome::Duplicate));
        prop_assert_eq!(inbox.post(&inbox.signed(&[GZIP], json.clone())).outcome, Some(Outcome::Duplicate));
        prop_assert_eq!(&inbox.messages()[0].1, &Payload::Json(json.into()));
        prop_assert_eq!(inbox.post(&inbox.signed(&[GZIP], &body[..body.len() - 1])).response.status, 400);
    }
}

#[test]
fn the_limit_is_on_what_a_body_inflates_to() {
    let inbox = Inbox::new(SCHEME);
    let status =
        |length| inbox.post(&inbox.signed(&[GZIP], gzip(&vec![b'a'; length]))).response.status;
    assert_eq!([status(MAX_BODY_BYTES), status(MAX_BODY_BYTES + 1)], [204, 413]);
}

#[test]
fn empty_blocks_and_members_are_limited() {
    let inbox = Inbox::new(SCHEME);
    // Four empty blocks, and then the last one with the trailer for no bytes.
    let blocks = |count: usize| {
        let empty = b"\x02\x08\x20\x80\x00".repeat(count / 4);
        [&b"\x1f\x8b\x08\0\0\0\0\0\0\x03"[..], &empty, b"\x03\0", &[0; 8]].concat()
    };
    let status = |body| inbox.post(&inbox.signed(&[GZIP], body)).response.status;
    assert_eq!(
        [blocks(400), blocks(12_000), blocks(0).repeat(12_000)].map(status),
        [204, 400, 400]
    );
}

#[test]
fn a_byte_order_mark_is_signed_but_not_stored() {
    for (scheme, json) in [
        (SCHEME, r#"{"type":"t"}"#),
        ("preset = 'linear'", r#"{"type":"t","\ud83d":1,"webhookTimestamp":1800000000000}"#),
    ] {
        let inbox = Inbox::new(scheme);
        inbox.post(&inbox.signed(&[], format!("\u{feff}{json}")));
        let (envelope, payload) = &inbox.messages()[0];
        assert_eq!(
            (envelope.event_type.as_deref(), payload),
            (Some("t"), &Payload::Json(json.into()))
        );
    }
}

#[test]
fn a_stored_body_goes_on_as_it_came() {
    let gitea = "preset = 'gitea'\nid = 'body-hash'";
    for (scheme, content_type, body) in [
        (SCHEME, "text/xml", &b"<a>\xff</a>"[..]),
        (SCHEME, "application/json; charset=utf-8", br#"{ "n": 1.10 }"#),
        (SCHEME, FORM, b"a=1&a=%C3%A9&b=x+y"),
        (SCHEME, FORM, b"payload=hello"),
        (SCHEME, FORM, b"payload=%7B%22a%22%3A%22b%22%7D"),
        (gitea, FORM, b"payload=%7B%22a%22%3A%22b%22%7D"),
        (SCHEME, FORM, br#"{"a":"b"}"#),
    ] {
        let inbox = Inbox::new(scheme);
        inbox.post(&inbox.signed(&[("Content-Type", content_type)], body));
        let (envelope, payload) = &inbox.messages()[0];
        assert_eq!(envelope.original_body(payload), (content_type.into(), body.into()));
    }
}
