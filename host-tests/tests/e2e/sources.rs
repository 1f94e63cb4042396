//! `source`, `send` and `verify`, while a server runs.

use serde_json::json;
use switchboard_host_tests::rig::Site;
use switchboard_host_tests::signer::{self, PROVIDERS, now};
use switchboard_host_tests::wire::Request;

use crate::support::{assert_has, official, text};

#[test]
fn every_preset_can_be_added_and_sent_to_and_removed() {
    let site = Site::sqlite();
    let server = site.serve(&[]);
    for (preset, status, _) in PROVIDERS {
        assert_has(
            site.run(
                &["source", "add", preset, "--preset", preset],
                &format!("{}\r\n", Site::SECRET),
            ),
            &format!("/webhooks/{preset}"),
        );
        assert_eq!(
            site.json(&["send", "--source", preset, "--url", &server.url()], "")[0]["status"],
            status
        );
    }
    assert_eq!((site.files("inbox").len(), site.files("queue").len()), (13, 0));
    assert!(
        site.json(&["source", "list"], "")
            .iter()
            .all(|source| source["secrets"] == 1 && source["problem"].is_null())
    );

    site.run(&["source", "remove", "meta"], "");
    assert_eq!(server.send(&Request::post("/webhooks/meta", "{}")).status, 404);
    assert_eq!(site.files("sources").len(), 24);
    assert_has(site.fail(&["source", "remove", "meta"], ""), "there is no source `meta`");
}

#[test]
fn a_secret_is_generated_only_where_the_receiver_chooses_it() {
    let site = Site::sqlite();
    let secret = text(&site.json(&["source", "add", "hub", "--preset", "GitHub"], "")[0]["secret"]);
    assert_eq!(
        (secret.len(), site.read(".switchboard/sources/hub.secret")),
        (64, format!("{secret}\n"))
    );
    assert_has(site.fail(&["source", "add", "hub", "--preset", "github"], ""), "source rotate hub");
    assert_has(
        site.fail(&["source", "add", "a", "--preset", "stripe"], "\n"),
        "give it on standard input",
    );
    assert_has(
        site.fail(&["source", "add", "a", "--preset", "standard-webhooks"], "whsec_not base64!"),
        "is not base64",
    );
    for name in ["../x", "previews", "Shop"] {
        assert_eq!(
            site.command(&["source", "add", name, "--preset", "github"], "")
                .output()
                .unwrap()
                .status
                .code(),
            Some(2)
        );
    }
    assert_eq!(site.files("sources").len(), 2);
}

#[test]
fn rotation_has_no_gap() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    let server = site.serve(&[]);
    let statuses = || {
        [Site::SECRET, "whsec_new"].map(|secret| {
            server
                .send(&signer::sign(Site::stripe("evt_1", "c"), "stripe", secret, "", now()))
                .status
        })
    };
    assert_eq!(statuses(), [200, 400]);
    site.run(&["source", "rotate", "shop"], "whsec_new\n");
    assert_eq!(statuses(), [200, 200]);
    assert_has(server.process.log(), r#""secret":2"#);
    site.run(&["source", "rotate", "shop", "--finish"], "");
    assert_eq!(statuses(), [400, 200]);

    site.write(".switchboard/sources/shop.secret", "");
    site.run(&["source", "rotate", "shop"], Site::SECRET);
    assert_eq!(statuses(), [200, 400], "rotating repairs a broken file");
}

#[test]
fn verify_says_exactly_why_and_shows_no_secret() {
    let site = Site::sqlite();
    site.source("shop", "standard-webhooks");
    let at = |secret, time| {
        signer::sign(
            Request::post("/webhooks/shop", "{}"),
            "standard-webhooks",
            secret,
            "msg_1",
            time,
        )
    };
    let capture =
        |request: Request| request.head("example.com") + str::from_utf8(&request.body).unwrap();
    let good = at(Site::SECRET, now());
    let undecoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, Site::SECRET);
    for (request, reason) in [
        (
            good.clone().without("webhook-signature"),
            "header webhook-signature or svix-signature is missing",
        ),
        (good.clone().without("webhook-id"), "header webhook-id is missing"),
        (good.clone().with("webhook-signature", "v1,short"), "is malformed"),
        (at(Site::SECRET, now() - 1000), "clock skew: signed 10"),
        (at(&undecoded, now()), "the key is read the wrong way"),
        (Request { body: "{}\n".into(), ..good.clone() }, "gained a trailing newline"),
        (at("b3RoZXI=", now()), "no secret matches"),
    ] {
        let said = site.fail(&["verify", "--source", "shop"], &capture(request));
        assert_has(&said, reason);
        assert!(!said.contains(&Site::SECRET[6..]));
    }
    let as_typed = format!("\u{feff}{}\n", capture(at(Site::SECRET, 1000)).replace("\r\n", "\n"));
    assert_has(
        site.run(&["verify", "--source", "shop", "--at", "1001"], &as_typed),
        "Valid under secret 1: event msg_1",
    );
}

#[test]
#[cfg_attr(not(has = "python"), ignore = "needs the Python packages")]
fn the_official_libraries_deliveries_are_accepted() {
    let site = Site::sqlite();
    let (server, body) = (site.serve(&[]), r#"{"id":"evt_1","type":"é"}"#);
    for (preset, status) in [("standard-webhooks", 204), ("stripe", 200)] {
        site.source(preset, preset);
        let headers = official(preset, &json!({ "secret": Site::SECRET, "body": body }));
        let request = Request::post(&format!("/webhooks/{preset}"), body);
        let request = headers
            .as_object()
            .unwrap()
            .iter()
            .fold(request, |request, (name, value)| request.with(name, text(value)));
        assert_eq!(server.send(&request).status, status);
    }
    assert_eq!(site.files("inbox").len(), 2);
}
