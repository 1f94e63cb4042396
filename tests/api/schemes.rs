//! The verifier as a library, and the scheme syntax.

use proptest::prelude::*;
use switchboard_api::http::Headers;
use switchboard_api::verify::{Error, PRESETS, Payload, Rejection, Scheme};

use crate::{NOW, SECRET};

fn signed(scheme: &Scheme, content_type: &str, body: &[u8]) -> Headers {
    let (mut headers, _) = scheme.sample("evt_1", None, NOW);
    headers.set("content-type", content_type);
    scheme.sign(&[SECRET], &mut headers, body, NOW).unwrap();
    headers
}

fn timeless(preset: usize) -> Scheme {
    Scheme::parse(&format!("preset = '{}'\ntolerance = 0", PRESETS[preset].0)).unwrap()
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn what_is_signed_verifies_and_no_changed_byte_does(preset in 0..PRESETS.len(), body in prop::collection::vec(any::<u8>(), 1..200), at: prop::sample::Index, flip in 1..=255u8) {
        let scheme = timeless(preset);
        let headers = signed(&scheme, "application/json", &body);
        prop_assert_eq!(scheme.authenticate(&["b3RoZXI", SECRET], &headers, &body, NOW).map(|ok| ok.secret_position()), Ok(2));
        prop_assert!(scheme.authenticate(&["b3RoZXI"], &headers, &body, NOW).is_err());

        let mut changed = body.clone();
        changed[at.index(body.len())] ^= flip;
        // GitLab sends its secret and signs nothing.
        prop_assert_eq!(scheme.authenticate(&[SECRET], &headers, &changed, NOW).is_ok(), PRESETS[preset].0 == "gitlab");
    }

    #[test]
    fn no_header_text_panics_or_passes(preset in 0..PRESETS.len(), text in r"(t=|ts=|v1=|v1,|v1a,|v0=|h1=|sha256=|[,; =]|-?[0-9]{1,25}|[a-f0-9]{64}|\PC){0,8}") {
        let scheme = Scheme::preset(PRESETS[preset].0).unwrap();
        let headers: Headers = signed(&scheme, "application/json", b"{}").iter().map(|(name, _)| (name, &text)).collect();
        let result = scheme.verify(&[SECRET], &headers, b"{}", NOW);
 prop_assert!(matches!(result, Err(Error::Rejected(_))));
    }
}

#[test]
fn every_presets_sample_verifies_with_its_id_and_type() {
    for (name, _) in PRESETS {
        let scheme = Scheme::preset(name).unwrap();
        let (mut headers, body) = scheme.sample("evt_1", Some("thing.made"), NOW);
        scheme.sign(&[SECRET], &mut headers, &body, NOW).unwrap();
        let event = scheme.verify(&[SECRET], &headers, &body, NOW).unwrap();
        assert_eq!(event.event_type.as_deref(), Some("thing.made"), "{name}");
        assert_eq!(event.id == "evt_1", !matches!(*name, "zoom" | "meta"), "{name}");
    }
}

#[test]
fn the_tolerance_is_inclusive_and_the_skew_is_given() {
    let scheme = Scheme::preset("stripe").unwrap();
    let headers = signed(&scheme, "application/json", b"{}");
    let at = |seconds| {
        scheme
            .authenticate(
                &[SECRET],
                &headers,
                b"{}",
                NOW + jiff::SignedDuration::from_secs(seconds),
            )
            .err()
    };
    assert_eq!([at(300), at(-300)], [None, None]);
    assert_eq!(at(301), Some(Rejection::Skew { age: 301, tolerance: 300 }.into()));
    assert_eq!(at(-301), Some(Rejection::Skew { age: -301, tolerance: 300 }.into()));
}

#[test]
fn thousands_of_macs_are_fine_and_ed25519_signatures_are_limited() {
    let scheme = Scheme::preset("standard-webhooks").unwrap();
    let mut headers = signed(&scheme, "application/json", b"{}");
    let real = headers.get("webhook-signature").unwrap().into_owned();
    headers.set("webhook-signature", format!("v1,{}= ", "A".repeat(43)).repeat(5000) + &real);
    assert!(scheme.verify(&[SECRET], &headers, b"{}", NOW).is_ok());
    headers.set("webhook-signature", format!("v1a,{}== ", "A".repeat(86)).repeat(5) + &real);
    assert!(
        scheme
            .verify(&[SECRET], &headers, b"{}", NOW)
            .unwrap_err()
            .to_string()
            .contains("more than 4")
    );
}

#[test]
fn signed_text_cannot_be_cut_in_another_place() {
    let (scheme, time) = (Scheme::preset("standard-webhooks").unwrap(), NOW.as_second());
    let mut headers =
        signed(&scheme, "application/json", format!(r#"{{"text":"a.{time}.tail"}}"#).as_bytes());
    headers.set("webhook-id", format!(r#"evt_1.{time}.{{"text":"a"#));
    assert!(matches!(
        scheme.verify(&[SECRET], &headers, br#"tail"}"#, NOW),
        Err(Error::Rejected(_))
    ));

    headers.set("webhook-id", format!("order.{time}.1"));
    scheme.sign(&[SECRET, "b3RoZXI"], &mut headers, b"{}", NOW).unwrap();
    assert_eq!(
        scheme.authenticate(&[SECRET, "b3RoZXI"], &headers, b"{}", NOW).unwrap().secret_position(),
        2
    );
}

#[test]
fn a_bad_key_is_our_fault_and_real_ones_are_read() {
    let scheme = Scheme::preset("standard-webhooks").unwrap();
    for secret in ["whsec_", "whsec_not base64!", "whpk_c2hvcnQ=", "whsk_c2VjcmV0"] {
        assert!(
            matches!(
                scheme.verify(&[secret], &Headers::default(), b"", NOW),
                Err(Error::Config(_))
            ),
            "{secret}"
        );
    }
    assert_eq!(
        scheme.check_secrets(&["whsec_c2VjcmV0IQ", "c2VjcmV0IR", "whsec_c2VjcmV0IQ=="]),
        Ok(())
    );
}

#[test]
fn bodies_are_kept_as_json_fields_or_bytes() {
    const FORM: &str = "application/x-www-form-urlencoded";
    let scheme = Scheme::parse("signature_header = 'X-Sig'").unwrap();
    let many = "a=1&".repeat(1000);
    for (content_type, body, json) in [
        ("application/json", "[1, 1e999]", Some("[1, 1e999]")),
        ("text/plain", "123", None),
        ("application/json", "{broken", None),
        (FORM, "b=x+y&a=1&a=%C3%A9", Some(r#"{"a":["1","é"],"b":"x y"}"#)),
        (FORM, "payload=%7B%22n%22%3A1%7D", Some(r#"{"n":1}"#)),
        (FORM, "payload=hello", Some(r#"{"payload":"hello"}"#)),
        (FORM, "latin1=%E9", None),
        (FORM, &many, None),
    ] {
        let headers = signed(&scheme, content_type, body.as_bytes());
        let expected =
            json.map_or(Payload::Bytes(body.as_bytes().into()), |json| Payload::Json(json.into()));
        assert_eq!(
            scheme.verify(&[SECRET], &headers, body.as_bytes(), NOW).unwrap().payload,
            expected
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, expected) in [
        ("preset = 'stripe'\r\n\r\ntolerence = 5", "line 3: `tolerence` is not a key"),
        ("\npreset = 'strip'", "line 2: `preset` cannot be `strip`"),
        ("preset = 'stripe'\nstatus = 404", "line 2: `status` must be"),
        ("preset = 'stripe'\nevents = ['invoice.*']", "line 2: `events` takes exact types"),
        ("preset = 'stripe'\nsigned = '{timestamp}'", "line 2: `signed` must hold {body}"),
        ("signature_header = 'S'\ntimestamp = 'header:T'", "line 2: `timestamp` is not signed"),
        ("signature_header = 'S'\nid = 'event_id'", "line 2: `id` cannot be `event_id`"),
        ("\n\npreset = stripe", "line 3: "),
        ("", "line 1: `signature_header` is needed"),
    ] {
        let error = Scheme::parse(text).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn the_usual_mistakes_are_explained() {
    let ours = Scheme::preset("standard-webhooks").unwrap();
    let undecoded = Scheme::parse("preset = 'standard-webhooks'\nkey = 'text'").unwrap();
    let explain = |headers, body: &str| {
        ours.explain(&[SECRET], &headers, body.as_bytes()).unwrap_or_default()
    };
    assert!(explain(signed(&undecoded, "", b"{}"), "{}").contains(r#"key = "text""#));
    assert!(explain(signed(&ours, "", b"{}"), "{}\n").contains("gained a trailing newline"));
    assert!(explain(signed(&ours, "", b"{}\n"), "{}").contains("lost a trailing newline"));
    assert_eq!(explain(signed(&ours, "", b"{}"), "[]"), "");
}
