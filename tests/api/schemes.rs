//! The verifier as a library, and the scheme syntax.

use switchboard_api::http::Headers;
use switchboard_api::verify::{Error, Payload, Rejection, Scheme};

use crate::{NOW, SECRET};

fn signed(scheme: &Scheme, content_type: &str, body: &[u8]) -> Headers {
    let (mut headers, _) = scheme.sample("evt_1", None, NOW);
    headers.set("content-type", content_type);
    scheme.sign(&[SECRET], &mut headers, body, NOW).unwrap();
    headers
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
        ("preset = 'stripe'\nevents = []", "line 2: `events` is empty"),
        ("preset = 'twilio'\nurl = 'example.com/x'", "line 2: `url` must be the whole URL"),
        ("preset = 'twilio'\nurl = 'https://a:b@example.com/'", "line 2: `url` must not hold"),
        ("preset = 'twilio'\nbody_hash = 'header:H'", "line 2: `body_hash` must be a signed"),
        ("preset = 'mailgun'\nid = '/event-data/id'", "line 2: `id` must be made of signed"),
        ("preset = 'mailgun'\nid = 'body-hash'", "line 2: `id` must be made of signed"),
        ("preset = 'mailgun'\nid = 'field:token'", "line 2: `id` must be made of signed"),
        ("preset = 'mailgun'\nsplit = '/all'", "line 2: `split` needs a body that is signed"),
        ("preset = 'adyen'\ntimestamp = '/at'", "line 2: `timestamp` is not signed"),
        ("signature = '/sig'\nsigned = '{/id}'\nid = '/id'", "line 2: `signed` must hold {body}"),
        ("\nsignature = '/sig'", "line 2: `signature` cannot be inside a body"),
        ("algorithm = 'token'\nsignature = '/token'", "line 2: `signature` cannot be in the body"),
        (
            "preset = 'query-token'\nid = 'a{query:token}'",
            "line 2: `id` names the place of a secret",
        ),
        ("preset = 'gitlab'\nkeep_headers = 'x-gitlab-TOKEN'", "line 2: `keep_headers` takes"),
        ("preset = 'stripe'\nkeep_headers = ['Cookie']", "line 2: `keep_headers` takes"),
        ("preset = 'github'\nsplit = '/commits'", "line 2: `split` makes `id`"),
        ("preset = 'github'\nanswer = 'ok'", "line 2: `answer` needs status = 200"),
        ("preset = 'github'\nrefusal_status = 200", "line 2: `refusal_status` must be from 400"),
        ("preset = 'github'\nanswer_type = \"a/b\\nc\"", "line 2: `answer_type` must be"),
        ("preset = 'sendgrid'\nkey = 'text'", "line 2: `key` must be hex or base64"),
        ("preset = 'github'\n[[handshake]]\nstatus = 200", "line 2: `handshake` needs `when`"),
        ("preset = 'github'\n[[handshake]]\nid = '/a'", "line 2: `handshake` 1: `id` is not a key"),
        (
            "preset = 'github'\n[[handshake]]\nwhen = { '/a' = '*' }\nsigned = false\nanswer = '{mac:/a}'",
            "line 2: `handshake` can answer with a {mac:",
        ),
        (
            "preset = 'github'\n[[handshake]]\nwhen = { '/a' = '*' }\nsigned = false\nstore = true",
            "line 2: `handshake` cannot `store`",
        ),
        (
            "preset = 'github'\n[[handshake]]\nwhen = { '/a' = '*' }\nanswer = '{/a}'\nanswer_type = 'text/html'",
            "line 2: `handshake` can repeat",
        ),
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
