//! Compressed bodies, linked settings and readiness, under each host.

use std::os::unix::fs::symlink;

use serde_json::json;
use switchboard_host_tests::rig::{Server, Site, output};
use switchboard_host_tests::wire::Request;
use switchboard_host_tests::{fixtures, signer};

fn gzip(site: &Site, plain: &[u8]) -> Vec<u8> {
    std::fs::write(site.path("body"), plain).unwrap();
    output(&mut site.program("gzip", &["--force", "body"]));
    std::fs::read(site.path("body.gz")).unwrap()
}

fn reads_gzip(site: &Site, server: &Server) {
    site.source("hub", "github");
    let status = |request: Request| server.send(&request.with("Content-Encoding", "gzip")).status;
    for (path, accepted) in [("/webhooks/hub", 204), ("/webhook", 202)] {
        let before = Site::delivery(path, 300_000);
        let body = gzip(site, &before.body);
        let after = Request {
            path: path.into(),
            ..signer::github(Site::SECRET, "pull_request", body.clone())
        };
        assert_eq!([status(Request { body, ..before }), status(after)], [accepted; 2]);
    }
    let bomb = gzip(site, &vec![b' '; 26 << 20]);
    assert_eq!(status(Request { body: bomb, ..Site::delivery("/webhooks/hub", 0) }), 413);
    let subject = |file: &std::path::PathBuf| {
        std::fs::read_to_string(file).unwrap().contains(r#""subject":"acme/site""#)
    };
    assert_eq!(site.files("inbox").iter().filter(|file| subject(file)).count(), 2);
}

fn follows_only_links_that_stay_inside(site: &Site, server: &Server) {
    let state = |name: &str| site.path(".switchboard").join(name);
    site.source("hub", "github");
    site.write(".switchboard/allowed_repos", "acme/site");
    std::fs::create_dir(state("..2027")).unwrap();
    symlink("..2027", state("..data")).unwrap();
    for (name, target) in [
        ("sources/hub.toml", "../..data/hub.toml"),
        ("sources/hub.secret", "../..data/hub.secret"),
        ("webhook_secret", "..data/webhook_secret"),
        ("allowed_repos", "..data/allowed_repos"),
    ] {
        std::fs::rename(state(name), state("..2027").join(name.trim_start_matches("sources/")))
            .unwrap();
        symlink(target, state(name)).unwrap();
    }
    let statuses =
        || ["/webhooks/hub", "/webhook"].map(|path| server.send(&Site::delivery(path, 0)).status);
    assert_eq!(statuses(), [204, 202]);

    // An allowlist that has gone astray must not allow everyone.
    std::fs::remove_file(state("..2027/allowed_repos")).unwrap();
    std::fs::remove_file(state("sources/hub.secret")).unwrap();
    symlink("../../handler.secret", state("sources/hub.secret")).unwrap();
    assert_eq!(statuses(), [500, 500]);
}

fn is_ready_while_it_can_store(site: &Site, server: &Server) {
    let ready = || {
        let reply = server.send(&Request::get("/readyz"));
        (reply.status, reply.json())
    };
    assert_eq!(ready(), (200, json!({ "ok": true })));
    for directory in [".switchboard/tmp", ".switchboard/inbox"] {
        std::fs::remove_dir_all(site.path(directory)).unwrap();
        site.write(directory, "a file in its way");
        assert_eq!(ready(), (503, json!({ "ok": false })), "{directory}");
        std::fs::remove_file(site.path(directory)).unwrap();
        assert_eq!(ready().0, 200);
    }
}

fn takes_a_marked_pull_request_with_half_an_emoji(_: &Site, server: &Server) {
    let payload = fixtures::with(
        fixtures::pull_request("acme/site", 1, "opened"),
        "/pull_request/title",
        "HALF",
    );
    let body = format!("\u{feff}{}", payload.to_string().replace("HALF", r"Cut \ud83d"));
    assert_eq!(server.send(&signer::github(Site::SECRET, "pull_request", body)).status, 202);
}

fn each(serve: fn(&Site) -> Server) {
    let site = Site::sqlite();
    let server = serve(&site);
    reads_gzip(&site, &server);
    takes_a_marked_pull_request_with_half_an_emoji(&site, &server);
    is_ready_while_it_can_store(&site, &server);
    site.run(&["source", "remove", "hub"], "");
    follows_only_links_that_stay_inside(&site, &server);
}

#[test]
fn under_our_host() {
    each(|site| site.serve(&[]));
}

#[test]
#[cfg_attr(not(has = "wasmtime"), ignore = "needs wasmtime")]
fn under_wasmtime_serve() {
    each(Site::serve_with_wasmtime);
}
