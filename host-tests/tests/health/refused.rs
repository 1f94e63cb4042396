//! A wrong secret loses nothing.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use switchboard_api::store::matched_file;
use switchboard_host_tests::rig::{Server, Sink, Site, free_addr, wait_until};
use switchboard_host_tests::signer;
use switchboard_host_tests::wire::Request;

use crate::support::{
    PROVIDERS_SECRET, assert_has, closes, from_provider, got, handler, opens, run, work,
};

on_both_databases!(a_wrong_secret_loses_nothing, erasing_reaches_refused_requests);

fn a_wrong_secret_loses_nothing(site: Site) {
    refuse_and_recover(&site, &site.serve(&[]));
}

#[test]
#[cfg_attr(not(has = "wasmtime"), ignore = "needs wasmtime")]
fn wasmtime_serve_keeps_them_too() {
    let site = Site::sqlite();
    refuse_and_recover(&site, &site.serve_with_wasmtime());
}

fn refuse_and_recover(site: &Site, server: &Server) {
    let sink = Sink::ok();
    site.configure(&format!("node = 'web'\n{}", handler("app", "shop", &sink, "concurrency = 1")));
    site.source("shop", "stripe");
    let _worker = work(site);
    for id in ["evt_1", "evt_2", "evt_2", "evt_3"] {
        assert_eq!(server.send(&from_provider(id)).status, 400);
    }
    let forged = from_provider("evt_forged");
    server.send(&Request { body: [&forged.body[..], b" "].concat(), ..forged });
    server.send(&Request::post("/webhooks/shop", "a scanner's request"));

    assert_eq!(opens(site, "source_refusing")["about"], "shop");
    assert_has(site.fail(&["status"], ""), "switchboard source recover shop");
    assert_eq!(run(site, "source refused shop").len(), 5);
    assert_has(site.fail(&["show", "evt_3"], ""), "unverified");

    // `send` signs with our own secret, so it proves nothing about the provider's.
    site.run(&["send", "--source", "shop", "--url", &server.url()], "");
    wait_until("the sample is handled", || sink.count() == 1);
    let sample = got(&sink, "app").remove(0);
    assert_eq!(run(site, "source recover shop --dry-run")[0]["count"], 0);
    site.fail(&["status"], "");

    site.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    wait_until("`status` says what can be recovered", || {
        let status = site.command(&["status"], "").output().unwrap().stdout;
        String::from_utf8_lossy(&status).contains("would verify now (3)")
    });
    let expected =
        json!({ "count": 3, "duplicates": 1, "ignored": 0, "still_refused": 1, "node": "web" });
    assert_eq!(run(site, "source recover shop --dry-run")[0], expected);
    assert_eq!(run(site, "list").len(), 1);
    assert_eq!(run(site, "source recover shop")[0], expected);
    closes(site, "source_refusing");
    wait_until("a note names the request that is still refused", || {
        site.run(&["status"], "").contains("has kept 1 refused request shaped like")
    });

    // The provider's own retry is a duplicate of what was recovered.
    for id in ["evt_1", "evt_4"] {
        assert_eq!(server.send(&from_provider(id)).status, 200);
    }
    wait_until("all are handled", || sink.count() >= 5);
    assert_eq!(got(&sink, "app"), [&sample, "evt_1", "evt_2", "evt_3", "evt_4"]);
    assert_has(
        site.fail(&["source", "refused", "shop", "--discard"], ""),
        "Discard 1 refused request",
    );
    assert_eq!(run(site, "source refused shop --discard --yes")[0]["count"], 1);
    site.run(&["status"], "");
}

fn erasing_reaches_refused_requests(site: Site) {
    site.source("shop", "stripe");
    let (server, _worker) = (site.serve(&[]), work(&site));
    for id in ["evt_PRIVATE", "evt_public"] {
        server.send(&from_provider(id));
    }
    let compressed = gzip(&site, r#"{"id":"PRIVATE"}"#);
    server.send(
        &Request { body: compressed, ..from_provider("zipped") }.with("Content-Encoding", "gzip"),
    );
    assert_eq!(run(&site, "source refused shop").len(), 3);
    // None of these is in a body. They are in the path, in a header, or in what the receiver adds.
    for text in ["shop", "400", "Stripe-Signature", "signature"] {
        site.run(&["erase", "--search", text, "--yes"], "");
    }
    site.run(&["erase", "--event", "evt_pub", "--yes"], "");
    site.run(&["erase", "--search", "PRIVATE", "--yes"], "");
    let [left] = &run(&site, "source refused shop")[..] else { panic!("one should be left") };
    let shown = run(&site, &format!("source refused shop --show {}", left["id"].as_str().unwrap()));
    assert_has(&shown[0]["request"], "evt_public");
}

#[test]
fn nothing_is_kept_until_a_worker_asks_or_if_the_source_says_not_to() {
    let site = Site::sqlite();
    site.write("scheme.toml", "preset = 'stripe'\nkeep_refused = false\n");
    site.run(&["source", "add", "shop", "--scheme", "scheme.toml"], Site::SECRET);
    let server = site.serve(&[]);
    server.send(&from_provider("evt_0"));
    assert!(site.files("refused").is_empty());

    let _worker = work(&site);
    (1..=3).for_each(|number| drop(server.send(&from_provider(&format!("evt_{number}")))));
    assert_has(&opens(&site, "source_refusing")["summary"], "refused 3 deliveries");
    assert!(run(&site, "source refused shop").is_empty());
}

#[test]
fn a_secret_that_is_sent_is_kept_as_a_hash_and_still_recovers() {
    let site = Site::sqlite();
    site.source("shop", "gitlab");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let request = Request::post("/webhooks/shop?api_key=hush&page=2", "{}")
        .with("X-Gitlab-Token", "the-providers-token")
        .with("X-Copied", "/?t=the-providers-token")
        .with("Cookie", "c=crumb")
        .with("X-Note", Site::SECRET)
        .with("Idempotency-Key", "id-1")
        .with("Switchboard-Reason", "forged");
    assert_eq!(server.send(&request).status, 400);
    let hidden = [Site::SECRET, "the-providers-token", "crumb", "hush", "forged"];
    assert_has(shown_without(&site, &hidden), "page=2");
    site.run(&["source", "rotate", "shop"], "the-providers-token");
    assert_eq!(run(&site, "source recover shop")[0]["count"], 1);
    assert_eq!(run(&site, "list")[0]["event_id"], "id-1");
}

/// Checks that neither the ledger nor `--show` has any of `secrets`, and returns what `--show` prints
/// for the one kept request.
#[track_caller]
fn shown_without(site: &Site, secrets: &[&str]) -> String {
    let [kept] = &run(site, "source refused shop")[..] else { panic!("one should be kept") };
    let shown =
        site.run(&["source", "refused", "shop", "--show", kept["id"].as_str().unwrap()], "");
    let files = ["switchboard.db", "switchboard.db-wal"]
        .map(|name| std::fs::read(site.path(name)).unwrap_or_default());
    let stored = String::from_utf8_lossy(&files.concat()).into_owned();
    assert!(stored.contains("Switchboard-Receipt"));
    for secret in secrets {
        assert!(!stored.contains(secret) && !shown.contains(secret), "{secret} in {shown}");
    }
    shown
}

/// Recovers the one kept request, and checks that its handler gets exactly `body`.
#[track_caller]
fn recovers_exactly(site: &Site, sink: &Sink, body: &str) {
    assert_eq!(run(site, "source recover shop")[0]["count"], 1);
    wait_until("it is handled", || sink.count() == 1);
    assert_has(String::from_utf8_lossy(&sink.received()[0].body), body);
}

#[test]
fn copies_of_a_sent_secret_are_never_shown_and_are_put_back_at_recovery() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(&handler("app", "shop", &sink, ""));
    // Our secret is wrong because its end was lost in pasting it.
    site.run(&["source", "add", "shop", "--preset", "gitlab"], "the-providers");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let token = r#"the-providers"real/token"#;
    let body = json!({
        "json": token, "url": "the-providers%22real%2Ftoken", "was sent so": "[masked]",
    });
    let request = Request::post("/webhooks/shop", body.to_string())
        .with("X-Gitlab-Token", token)
        .with("X-Gitlab-Event-UUID", token);
    assert_eq!(server.send(&request).status, 400);

    let shown = shown_without(&site, &["the-providers", "real/token", "real%2Ftoken"]);
    assert_has(&shown, r#""json":"[masked]","url":"[masked]""#);
    assert!(!shown.contains("Switchboard-Masked-Copies"), "{shown}");
    assert_has(&run(&site, "source refused shop")[0]["reason"], "no secret matches");

    site.run(&["source", "rotate", "shop"], token);
    site.run(&["source", "rotate", "shop", "--finish"], "");
    recovers_exactly(&site, &sink, &body.to_string());
    assert_has(run(&site, "list")[0]["event_id"].as_str().unwrap(), token);
}

#[test]
fn a_token_in_the_query_is_masked_however_it_is_encoded() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(&handler("app", "shop", &sink, ""));
    site.run(&["source", "add", "shop", "--preset", "query-token"], "the-wrong-one");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let (target, body) = (
        "/webhooks/shop?token=%52EAL%2bto/ken%3D",
        r#"{"a":"REAL%2bto%2fken%3d","b":"REAL%2Bto/ken%3D"}"#,
    );
    server.send(&Request::post(target, body).with("X-Original-URI", target));
    shown_without(&site, &["EAL%2"]);
    site.run(&["source", "rotate", "shop"], "REAL+to/ken=");
    recovers_exactly(&site, &sink, body);
}

#[test]
fn a_secret_is_masked_as_other_languages_write_it_in_json() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(&handler("app", "shop", &sink, ""));
    site.run(&["source", "add", "shop", "--preset", "query-token"], "PRIVATE/+&é");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let body = r#"["PRIVATE/+&\u00e9","PRIVATE\/+&\u00e9","PRIVATE/+\u0026é","PRIVATE/\u002B\u0026\u00E9"]"#;
    server.send(&Request::post("/webhooks/shop?token=the-newer-one", body));
    shown_without(&site, &["PRIVATE"]);
    site.run(&["source", "rotate", "shop"], "the-newer-one");
    recovers_exactly(&site, &sink, body);
}

#[test]
fn recovering_nothing_does_not_close_the_incident_until_the_source_has_changed() {
    let site = Site::sqlite();
    site.write("shop.toml", "preset = 'stripe'\nkeep_refused = false");
    site.run(&["source", "add", "shop", "--scheme", "shop.toml"], Site::SECRET);
    let (server, _worker) = (site.serve(&[]), work(&site));
    (0..3).for_each(|id| drop(server.send(&from_provider(&format!("evt_{id}")))));
    opens(&site, "source_refusing");
    run(&site, "source recover shop");
    assert_has(site.fail(&["status"], ""), "refused 3 deliveries");
    site.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    run(&site, "source recover shop");
    closes(&site, "source_refusing");
}

#[test]
fn a_password_in_the_body_is_masked_without_its_user_name() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(&handler("app", "shop", &sink, ""));
    site.run(&["source", "add", "shop", "--preset", "basic-auth"], "ada:wrong");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let body = r#"{"note":"open-sesame"}"#;
    let basic = format!("Basic {}", BASE64_STANDARD.encode("ada:open-sesame"));
    server.send(&Request::post("/webhooks/shop", body).with("Authorization", basic));
    shown_without(&site, &["open-sesame"]);
    assert_has(&run(&site, "source refused shop")[0]["reason"], "no secret matches");
    site.run(&["source", "rotate", "shop"], "ada:open-sesame");
    recovers_exactly(&site, &sink, body);
}

#[test]
fn a_signed_body_with_our_secret_in_it_recovers_while_the_source_has_that_secret() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(&handler("app", "shop", &sink, ""));
    site.source("shop", "github");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let body = json!({ "old secret": Site::SECRET }).to_string();
    let request = signer::github(PROVIDERS_SECRET, "push", body.clone());
    server.send(&Request { path: "/webhooks/shop".into(), ..request });
    shown_without(&site, &[Site::SECRET]);

    site.write(".switchboard/sources/shop.secret", PROVIDERS_SECRET);
    assert_has(&run(&site, "source refused shop")[0]["reason"], "the source no longer has");
    assert_eq!(run(&site, "source recover shop")[0]["still_refused"], 1);
    site.run(&["source", "rotate", "shop"], Site::SECRET);
    recovers_exactly(&site, &sink, &body);
}

#[test]
fn a_right_token_does_not_recover_a_body_that_cannot_be_restored() {
    let site = Site::sqlite();
    site.source("shop", "gitlab");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let body = json!({ "old secret": Site::SECRET }).to_string();
    server.send(&Request::post("/webhooks/shop", body).with("X-Gitlab-Token", "right-token"));
    site.write(".switchboard/sources/shop.secret", "right-token");
    assert_has(&run(&site, "source refused shop")[0]["reason"], "the source no longer has");
    assert_eq!(run(&site, "source recover shop")[0]["still_refused"], 1);
}

#[test]
fn a_compressed_body_is_recovered_but_not_shown() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(&handler("app", "shop", &sink, ""));
    site.source("shop", "gitlab");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let body =
        r#"{"token":"right-token","padding":"so that gzip finds it worth it, worth it, worth it"}"#;
    let request = Request::post("/webhooks/shop", gzip(&site, body));
    server.send(&request.with("X-Gitlab-Token", "right-token").with("Content-Encoding", "gzip"));
    assert_has(shown_without(&site, &["right-token"]), "a compressed body is not shown");
    site.run(&["source", "rotate", "shop"], "right-token");
    recovers_exactly(&site, &sink, body);
}

fn gzip(site: &Site, body: &str) -> Vec<u8> {
    site.write("body", body);
    site.program("gzip", &["--stdout", "body"]).output().unwrap().stdout
}

#[test]
fn a_recovery_shows_that_the_provider_has_the_new_secret() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let finishing_warns = || {
        let ran = site.command(&["source", "rotate", "shop", "--finish"], "").output().unwrap();
        assert!(ran.status.success());
        String::from_utf8_lossy(&ran.stderr).contains("Warning")
    };
    server.send(&from_provider("evt_1"));
    site.run(&["source", "rotate", "shop"], "whsec_wrong_again");
    assert_eq!(run(&site, "source recover shop")[0]["count"], 0);
    assert!(finishing_warns());

    site.run(&["source", "rotate", "shop"], PROVIDERS_SECRET);
    assert_eq!(run(&site, "source recover shop")[0]["count"], 1);
    assert!(!finishing_warns());
}

#[test]
fn a_flood_fills_no_more_than_the_limit_and_leaves_room_for_another_source() {
    let site = Site::sqlite();
    site.configure("max_refused_bytes = 2000000");
    site.source("flooded", "stripe");
    site.source("shop", "stripe");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let junk = Request { body: vec![b'x'; 100_000], ..from_provider("junk") };
    let junk = Request { path: "/webhooks/flooded".into(), ..junk };
    let listing = || {
        let ran = site.command(&["source", "refused", "flooded"], "").output().unwrap();
        String::from_utf8(ran.stderr).unwrap()
    };
    for round in 1..=4 {
        (0..30).for_each(|_| assert_eq!(server.send(&junk).status, 400));
        wait_until("they are counted", || listing().contains(&format!("7 days: {} ", round * 30)));
    }
    let kept = run(&site, "source refused flooded --limit 0").len();
    assert!((1..=20).contains(&kept), "{kept}");

    server.send(&from_provider("evt_1"));
    assert_eq!(run(&site, "source refused shop").len(), 1);
}

#[test]
fn what_got_a_500_from_a_source_that_was_added_late_is_offered_for_recovery() {
    let site = Site::sqlite();
    let (server, _worker) = (site.serve(&[]), site.work());
    site.source("shop", "stripe");
    wait_until("refusals are kept", || site.path(".switchboard/refused/shop/tally").exists());
    let (secret, away) = (site.path(".switchboard/sources/shop.secret"), site.path("away"));
    std::fs::rename(&secret, &away).unwrap();
    assert_eq!(server.send(&Site::stripe("evt_1", "cus_1")).status, 500);
    opens(&site, "source_broken");
    std::fs::rename(&away, &secret).unwrap();
    closes(&site, "source_broken");
    assert_has(site.run(&["status"], ""), "would verify now (1)");
    assert_eq!(run(&site, "source recover shop")[0]["count"], 1);
}

#[test]
fn an_api_key_is_refused_as_a_signing_secret() {
    let site = Site::sqlite();
    let refusal =
        site.fail(&["source", "add", "shop", "--preset", "stripe"], "sk_live_abcdefghijklmnop");
    assert_has(refusal, "API key");
    assert!(site.files("sources").is_empty());
}

#[test]
fn removing_a_source_removes_its_matched_file_and_no_other() {
    let site = Site::sqlite();
    let server = site.serve(&[]);
    let [shop, other] = ["shop", "shop-eu"].map(|name| {
        site.source(name, "stripe");
        site.run(&["source", "rotate", name], PROVIDERS_SECRET);
        server.send(&Request { path: format!("/webhooks/{name}"), ..from_provider("evt_1") });
        site.path(".switchboard").join(matched_file(name, PROVIDERS_SECRET))
    });
    assert!(shop.exists());
    site.run(&["source", "remove", "shop"], "");
    assert!(!shop.exists() && other.exists());
}

#[test]
fn kept_requests_are_named_when_only_the_receiver_has_the_secret() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    std::fs::remove_file(site.path(".switchboard/sources/shop.secret")).unwrap();
    let serve = |secret| {
        let addr = free_addr();
        let mut command = site.command(&["serve", "--addr", &addr], "");
        Server::start(command.env("SWITCHBOARD_SECRET_SHOP", secret), &addr)
    };
    let (mut server, _worker) = (serve(Site::SECRET), work(&site));
    (0..3).for_each(|id| drop(server.send(&from_provider(&format!("evt_{id}")))));
    opens(&site, "source_refusing");
    server.process.stop();
    let server = serve(PROVIDERS_SECRET);
    assert_eq!(server.send(&from_provider("evt_4")).status, 200);
    closes(&site, "source_refusing");
    assert_has(
        site.run(&["status"], ""),
        "kept refused requests (3) that no worker has the secret",
    );
}

#[test]
fn refusals_that_are_not_kept_are_a_note() {
    let mut site = Site::sqlite();
    site.environment.push(("SWITCHBOARD_MAX_BODY_BYTES", "10000".into()));
    site.source("shop", "stripe");
    site.source("hub", "github");
    let (server, _worker) = (site.serve(&[]), work(&site));
    let notes = |text: &str| {
        wait_until("`status` has the note", || site.run(&["status"], "").contains(text));
    };
    assert_eq!(server.send(&Site::stripe("large", &"x".repeat(20_000))).status, 413);
    assert_eq!(server.send(&Site::stripe("small", "cus_1")).status, 200);
    notes("`shop` refused and did not keep 1 request");
    let unsigned = Request::post("/webhooks/hub", "{}").with("Content-Type", "application/json");
    (0..3).for_each(|_| drop(server.send(&unsigned)));
    notes("`hub` accepted nothing, and refused 3 requests");
}

#[test]
fn with_the_worker_down_a_search_finds_a_refused_request_and_erasing_one_is_audited() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    let (server, mut worker) = (site.serve(&[]), work(&site));
    assert!(worker.stop().success());
    for id in ["evt_private", "evt_sought"] {
        assert_eq!(server.send(&from_provider(id)).status, 400);
    }
    assert_eq!(run(&site, "erase --search evt_private --yes")[0]["files"], 1);
    let erasures = run(&site, "audit").into_iter().filter(|entry| entry["action"] == "erase");
    assert_eq!(Vec::from_iter(erasures.map(|entry| entry["details"]["files"].clone())), [1]);
    assert_has(site.fail(&["show", "evt_sought"], ""), "1 refused request holds that text");
    assert!(!site.fail(&["show", "shop"], "").contains("refused request holds"));
    site.sql("DELETE FROM switchboard_nodes");
    assert_has(site.run(&["status"], ""), "no worker is running to check them");
}
