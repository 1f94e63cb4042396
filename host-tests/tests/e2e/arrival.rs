//! A delivery that is sent after another's 2xx is handled after it, through the real files.

use std::path::Path;

use serde_json::json;
use switchboard_host_tests::rig::{Server, Sink, Site, wait_until};
use switchboard_host_tests::signer;
use switchboard_host_tests::wire::{Reply, Request};

use crate::support::url_handler;

const COUNT: usize = 200;

/// In memory, syncs are quick enough for several deliveries to share a millisecond.
fn site_in_memory(sink: &Sink) -> Site {
    let site = Site::new(None, Path::new("/dev/shm"));
    site.source("hub", "github");
    site.configure(&url_handler("hub", sink, "ordered = true"));
    site
}

/// The worker starts half-way, so that it lists a backlog while more files appear.
fn keeps_order(site: &Site, server: &Server, sink: &Sink) {
    let mut worker = None;
    let delivery = |n: usize| {
        let body = json!({ "repository": { "full_name": "acme/site" }, "n": n }).to_string();
        Request { path: "/webhooks/hub".into(), ..signer::github(Site::SECRET, "push", body) }
    };
    let mut connection = server.peer.start(&Request::get("/healthz")).unwrap();
    Reply::read(&mut connection).unwrap();
    for n in 0..COUNT {
        server.peer.write(&delivery(n), &mut connection).unwrap();
        assert_eq!(Reply::read(&mut connection).unwrap().status, 204);
        if n == COUNT / 2 {
            worker =
                Some(switchboard_host_tests::rig::Process::start(&mut site.command(&["work"], "")));
        }
    }
    wait_until("all are handled", || sink.count() == COUNT);
    drop(worker);
    let order: Vec<_> =
        sink.received().iter().map(|request| request.json()["payload"]["n"].clone()).collect();
    assert_eq!(order, Vec::from_iter(0..COUNT));
}

#[test]
fn order_holds_under_our_host() {
    let sink = Sink::ok();
    let site = site_in_memory(&sink);
    keeps_order(&site, &site.serve(&[]), &sink);
}

#[test]
#[cfg_attr(not(has = "wasmtime"), ignore = "needs wasmtime")]
fn order_holds_under_wasmtime_serve() {
    let sink = Sink::ok();
    let site = site_in_memory(&sink);
    keeps_order(&site, &site.serve_with_wasmtime(), &sink);
}

/// The same with every file in one millisecond, however fast this machine is.
#[test]
fn files_of_one_millisecond_are_handled_in_the_order_of_their_receipts() {
    let sink = Sink::ok();
    let site = site_in_memory(&sink);
    let server = site.serve(&[]);
    for n in 0..20 {
        let body = json!({ "repository": { "full_name": "acme/site" }, "n": n }).to_string();
        server.send(&Request {
            path: "/webhooks/hub".into(),
            ..signer::github(Site::SECRET, "push", body)
        });
    }
    for file in site.files("inbox") {
        let name = file.file_name().unwrap().to_str().unwrap();
        let together = |text: &str| text.replace(&name[..14], "1700000000000-");
        std::fs::write(
            file.with_file_name(together(name)),
            together(&std::fs::read_to_string(&file).unwrap()),
        )
        .unwrap();
        std::fs::remove_file(file).unwrap();
    }
    crate::support::once(&site);
    let order: Vec<_> =
        sink.received().iter().map(|request| request.json()["payload"]["n"].clone()).collect();
    assert_eq!(order, Vec::from_iter(0..20));
}
