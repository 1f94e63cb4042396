//! Every place where a payload is kept, in the ledger and in the state directory. A new place belongs here.

use std::fs;

use serde_json::json;
use switchboard_host_tests::rig::{Server, Sink, Site, output};
use switchboard_host_tests::wire::Request;
use switchboard_host_tests::{fixtures, signer};

use crate::support::{act, assert_has, handler, once, run, stored_bytes, url_handler};

on_both_databases!(
    erase_reaches_every_place_that_keeps_a_payload,
    a_file_that_holds_more_than_what_matches_stays_and_is_counted,
    erasing_a_waiting_redelivery_leaves_its_original_to_run,
);

const STATE: &str = ".switchboard";

/// The files in the state directory that hold some text, with no names below its top two levels.
fn holders(site: &Site, text: &str) -> Vec<String> {
    let found = site.program("grep", &["-rla", text, STATE]).output().unwrap().stdout;
    let directory = |path: &str| path[STATE.len() + 1..path.rfind('/').unwrap()].to_owned();
    let mut places = Vec::from_iter(str::from_utf8(&found).unwrap().lines().map(directory));
    places
        .iter_mut()
        .filter(|place| place.starts_with("deliveries"))
        .for_each(|place| place.truncate(10));
    places.sort();
    places.dedup();
    places
}

fn job(number: u64, title: &str) -> Request {
    let payload = fixtures::pull_request("acme/site", number, "opened");
    let payload = fixtures::with(payload, "/pull_request/title", title);
    signer::github(Site::SECRET, "pull_request", payload.to_string())
}

#[track_caller]
fn deliver(server: &Server, request: &Request) {
    assert!(server.send(request).status < 300);
}

/// Moves the one file in `inbox/` to another place, and returns its text.
fn move_from_inbox(site: &Site, to: &str) -> String {
    let file =
        site.files("inbox").into_iter().find(|file| file.parent().unwrap().ends_with("inbox"));
    let to = site.path(STATE).join(to);
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::rename(file.unwrap(), &to).unwrap();
    fs::read_to_string(to).unwrap()
}

fn erase_reaches_every_place_that_keeps_a_payload(site: Site) {
    let sink = Sink::ok();
    let echo = handler("echo", "command = ['sh', '-c', 'cat; exit 1']\ntries = 1");
    let deploy = handler("deploy", "command = ['true']").replace("'shop'", "'previews'");
    site.configure(&(echo + &deploy + &url_handler("app", &sink, "")));
    site.source("shop", "stripe");
    let server = site.serve(&[]);

    // In the ledger: a body, a subject, an attempt's output, a job, an emitted event and a staged one.
    deliver(&server, &Site::stripe("stored", "PRIVATE"));
    deliver(&server, &job(1, "PRIVATE"));
    site.run(&["emit", "thing", "--key", "taken"], "\"PRIVATE\"");
    once(&site);
    site.start_log();
    site.run(&["emit", "thing", "--key", "staged"], "\"PRIVATE\"");

    // Without `current`, the receiver writes files.
    let (current, away) = (site.path(".switchboard/inbox/log/current"), site.path("current"));
    fs::rename(&current, &away).unwrap();

    // Set aside: a whole document, the start of one, and one that a crash left in tmp/.
    deliver(&server, &Site::stripe("rejected", "PRIVATE"));
    let document = move_from_inbox(&site, "rejected/whole.json");
    site.write(
        ".switchboard/rejected/cut.unfinished",
        &format!("\x1e00000400 00000000 {}", &document[..document.len() - 5]),
    );
    site.write(".switchboard/tmp/left", &document);

    // Waiting: a job, a file with its marker, and a record in the log between two others.
    deliver(&server, &job(2, "PRIVATE"));
    deliver(&server, &Site::stripe("file", "PRIVATE"));
    fs::rename(&away, &current).unwrap();
    for (id, who) in [("before", "PUBLIC"), ("record", "PRIVATE"), ("after", "PUBLIC")] {
        deliver(&server, &Site::stripe(id, who));
    }

    // Refused requests, captured.
    fs::create_dir_all(site.path(".switchboard/refused/shop")).unwrap();
    site.write(".switchboard/refused/shop/tally", "");
    site.write(".switchboard/refused/shop/capture", &(signer::now() + 600).to_string());
    for body in ["PRIVATE", "name=PRIV%41TE", "PUBLIC"] {
        assert!(server.send(&Request::post("/webhooks/shop", body)).status >= 400);
    }

    let places = ["deliveries", "inbox", "inbox/log", "queue", "refused/shop", "rejected", "tmp"];
    assert_eq!(holders(&site, "PRIVATE"), places);
    assert_has(
        site.fail(&["erase", "--search", "PRIVATE"], ""),
        "7 messages and 5 refused or set-aside requests",
    );
    assert_eq!(holders(&site, "PRIVATE"), places, "nothing goes without consent");
    assert_eq!(act(&site, "erase --search PRIVATE --yes"), 7);
    assert_eq!(holders(&site, "PRIV"), [""; 0]);
    assert!(!stored_bytes(&site).contains("PRIVATE"));
    assert_eq!(holders(&site, "PUBLIC"), ["inbox/log", "refused/shop"]);

    // What was erased while it waited never runs, even if it comes again. Its neighbours do.
    deliver(&server, &Site::stripe("record", "again"));
    deliver(&server, &Site::stripe("file", "again"));
    once(&site);
    let mut handled =
        Vec::from_iter(sink.received().iter().map(|one| one.json()["event_id"].to_string()));
    handled.sort();
    assert_eq!(handled, ["\"after\"", "\"before\"", "\"stored\""]);
    assert_eq!(site.files("rejected").len(), 0);
}

fn a_file_that_holds_more_than_what_matches_stays_and_is_counted(site: Site) {
    let sink = Sink::ok();
    site.configure(&url_handler("app", &sink, ""));
    site.write("scheme.toml", "preset = 'query-token'\nsplit = '/items'\nid = '/id'\n");
    site.run(&["source", "add", "shop", "--scheme", "scheme.toml"], Site::SECRET);
    let server = site.serve(&[]);
    let send = |items| {
        let path = format!("/webhooks/shop?token={}", Site::SECRET);
        deliver(&server, &Request::post(&path, json!({ "items": items }).to_string()));
    };
    send(json!([{ "id": "claimed", "who": "PRIVATE" }]));
    move_from_inbox(&site, "inbox/claimed/theirs.json");
    send(json!([{ "id": "a", "who": "PRIVATE" }, { "id": "b", "who": "PUBLIC" }]));

    // The batch, its marker and the claimed file.
    let erased = run(&site, "erase --search PRIVATE --yes");
    assert_eq!(erased, [json!({ "count": 1, "endpoints": 0, "unreached": 3 })]);
    once(&site);
    assert!(sink.count() == 1 && sink.received()[0].json()["event_id"] == "b");
    assert_eq!(holders(&site, "PRIVATE"), ["inbox/claimed"]);

    // A filter that needs the ledger finds a message's other copies by its id.
    send(json!([{ "id": "b", "who": "PUBLIC" }]));
    output(&mut site.command(&["erase", "--state", "processed", "--yes"], ""));
    assert_eq!(holders(&site, "PUBLIC"), [""; 0]);
}

fn erasing_a_waiting_redelivery_leaves_its_original_to_run(site: Site) {
    let sink = Sink::ok();
    site.configure(&url_handler("app", &sink, ""));
    site.source("shop", "stripe");
    site.start_log();
    let server = site.serve(&[]);
    for (id, who) in
        [("runs", "PUBLIC"), ("goes", "PRIVATE"), ("runs", "PRIVATE"), ("goes", "OTHER")]
    {
        deliver(&server, &Site::stripe(id, who));
    }
    assert_eq!(act(&site, "erase --search PRIVATE --yes"), 1);
    assert!(holders(&site, "PRIVATE").is_empty() && holders(&site, "OTHER").is_empty());

    std::thread::sleep(std::time::Duration::from_millis(5));
    let since = output(&mut site.program("date", &["-u", "+%FT%T.%3NZ"])).trim().to_owned();
    std::thread::sleep(std::time::Duration::from_millis(5));
    deliver(&server, &Site::stripe("runs", "LATER"));
    assert_eq!(act(&site, &format!("erase --source shop --since {since} --yes")), 0);
    assert!(holders(&site, "LATER").is_empty());

    once(&site);
    assert_eq!(sink.count(), 1);
    assert_has(sink.received()[0].json(), "PUBLIC");
}
