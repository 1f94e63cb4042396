//! From the state directory to the ledger, trusting nothing.

use std::fs;
use std::os::unix::fs::symlink;

use switchboard_host_tests::conformance::files_under;
use switchboard_host_tests::rig::{Sink, Site, output, wait_until};

use crate::support::{assert_has, handler, once, pull_request, states, url_handler};

on_both_databases!(
    a_message_reaches_its_handler_and_leaves_no_marker,
    a_second_copy_of_a_file_is_dropped
);

fn a_message_reaches_its_handler_and_leaves_no_marker(site: Site) {
    let sink = Sink::ok();
    site.source("shop", "stripe");
    site.configure(&url_handler("shop", &sink, ""));
    let (server, mut worker) = (site.serve(&[]), site.work());
    server.send(&pull_request("acme/site", 1, "opened", 0));
    server.send(&Site::stripe("evt_1", "cus_1"));
    wait_until("it is handled", || site.count("processed") == 1 && site.waiting() == 0);
    assert_eq!(sink.received()[0].json()["payload"]["id"], "evt_1");

    assert_eq!(site.files("deliveries").len(), 1, "only the job has a marker");
    assert_eq!(server.send(&Site::stripe("evt_1", "cus_1")).status, 200);
    wait_until("the copy is dropped", || site.waiting() == 0);
    assert!(worker.stop().success());
    assert_eq!((site.waiting(), sink.count()), (0, 1));
    assert_eq!(
        site.files("queue")[0].parent().unwrap(),
        site.path(".switchboard/queue"),
        "no handler names previews"
    );
}

fn a_second_copy_of_a_file_is_dropped(site: Site) {
    site.configure(&handler("log", "previews", "command = ['tee', '-a', 'jobs']"));
    site.serve(&[]).send(&pull_request("acme/site", 1, "opened", 0));
    let job = site.files("queue").remove(0);
    let text = fs::read_to_string(&job).unwrap();
    // As a worker that died after claiming would leave it.
    let claimed = site.path(".switchboard/queue/worker");
    fs::create_dir(&claimed).unwrap();
    fs::rename(&job, claimed.join(job.file_name().unwrap())).unwrap();
    once(&site);
    fs::write(&job, &text).unwrap();
    once(&site);
    assert_eq!(
        (site.read("jobs"), states(&site), site.files("queue").len()),
        (text, vec!["processed".into()], 0)
    );
}

#[test]
fn hostile_files_are_set_aside_and_block_nothing() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    site.configure(
        &["previews", "shop"]
            .map(|source| handler(source, source, "command = ['tee', '-a', 'ran']"))
            .concat(),
    );
    let server = site.serve(&[]);
    server.send(&Site::stripe("evt_outside", "c"));
    fs::rename(&site.files("inbox")[0], site.path("outside.json")).unwrap();
    server.send(&Site::stripe("evt_good", "c"));
    server.send(&pull_request("acme/site", 1, "opened", 0));
    let [message, job] =
        ["inbox", "queue"].map(|name| fs::read_to_string(&site.files(name)[0]).unwrap());

    for (directory, good) in [("inbox", &message), ("queue", &job)] {
        let at = |name: &str| site.path(&format!(".switchboard/{directory}/0-{name}.json"));
        symlink(site.path("outside.json"), at("link")).unwrap();
        output(site.program("mkfifo", &[]).arg(at("fifo")));
        fs::create_dir(at("directory")).unwrap();
        fs::File::create(at("huge")).unwrap().set_len(1 << 40).unwrap();
        fs::write(at("broken"), &good[..50]).unwrap();
        fs::write(at("binary"), b"\xff\xfe").unwrap();
        fs::write(at("schema"), good.replace(r#""schema":1"#, r#""schema":2"#)).unwrap();
    }
    let forged = [
        ("queue", job.replace("acme-site-pr-1", "other")),
        ("queue", job.replacen("github.com", "example.org", 1)),
        ("queue", job.replace("fix/header", "--upload-pack=x")),
        ("queue", job.replace(r#""repo_full_name":"acme/site""#, r#""repo_full_name":null"#)),
        ("inbox", message.replace(r#""source":"shop""#, r#""source":"previews""#)),
        ("inbox", message.replace(r#""event_id":"evt_good""#, r#""event_id":"other""#)),
    ];
    forged.iter().enumerate().for_each(|(n, (directory, text))| {
        site.write(&format!(".switchboard/{directory}/1-{n}.json"), text)
    });

    let log =
        String::from_utf8(site.command(&["work", "--once"], "").output().unwrap().stderr).unwrap();
    assert_eq!(log.matches("set aside").count(), 20, "{log}");
    assert_has(&log, "unknown schema 2");
    assert_eq!(site.read("ran").len(), message.len() + job.len());
    assert_has(site.fail(&["status", "--json"], ""), r#""set_aside":20"#);
    assert!(site.path("outside.json").exists());
}

#[test]
fn links_in_place_of_directories_are_not_followed() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    site.configure(
        &["previews", "shop"].map(|source| handler(source, source, "command = ['true']")).concat(),
    );
    let (server, state) = (site.serve(&[]), site.path(".switchboard"));
    server.send(&Site::stripe("evt_1", "c"));
    server.send(&pull_request("acme/site", 1, "opened", 0));
    fs::rename(state.join("inbox"), site.path("outside")).unwrap();
    ["inbox", "queue/worker", "rejected"]
        .iter()
        .for_each(|name| symlink(site.path("outside"), state.join(name)).unwrap());
    once(&site);
    assert_eq!(
        site.json(&["list"], "").iter().map(|record| &record["source"]).collect::<Vec<_>>(),
        ["previews"]
    );

    server.send(&Site::stripe("evt_2", "c"));
    fs::rename(state.join("deliveries"), site.path("markers")).unwrap();
    symlink(site.path("markers"), state.join("deliveries")).unwrap();
    once(&site);
    assert_eq!(states(&site), ["processed"; 2]);
    assert_eq!(files_under(&site.path("outside")).len(), 1);
    assert_eq!(files_under(&site.path("markers")).len(), 3, "none was deleted through the link");
}
