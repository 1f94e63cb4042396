//! The Rust and Python examples, run as their comments say.

use switchboard_host_tests::rig::{Server, Sink, Site, built, free_addr, output, repository};
use switchboard_host_tests::signer;
use switchboard_host_tests::wire::Request;

use crate::support::{LOOPBACK, assert_has, once, pull_request, text};

#[test]
fn the_host_mounts_in_someone_elses_server() {
    let (site, addr) = (Site::sqlite(), free_addr());
    let server =
        Server::start(&mut site.program(built("examples/embed"), &[".switchboard", &addr]), &addr);
    assert_has(server.send(&Request::get("/")).body, "your application");
    assert_eq!(
        server
            .send(&Request {
                path: "/hooks/webhook".into(),
                ..pull_request("acme/site", 1, "opened", 0)
            })
            .status,
        202
    );
    assert_eq!(site.files("queue").len(), 1);
}

#[test]
fn a_custom_verifier_runs_in_a_component_of_ones_own() {
    let site = Site::sqlite();
    site.write("sorted.toml", "verifier = 'sorted-form'\nid = '/id'");
    site.run(&["source", "add", "sorted", "--scheme", "sorted.toml"], "secret");
    let request = |body| {
        let signature = hex::encode(signer::mac(b"secret", &[b"a=2&id=1"]));
        Request::post("/webhooks/sorted", body)
            .with("Content-Type", "application/x-www-form-urlencoded")
            .with("X-Signature", signature)
    };
    let custom = site.serve(&["--component", concat!(env!("OUT_DIR"), "/custom_verifier.wasm")]);
    assert_eq!(
        [custom.send(&request("id=1&a=2")).status, custom.send(&request("id=1&a=3")).status],
        [204, 400]
    );
    assert_eq!(
        site.serve(&[]).send(&request("id=1&a=2")).status,
        500,
        "the stock component does not have it"
    );
}

#[test]
fn python_and_rust_emit_with_an_order() {
    let (site, sink) = (Site::sqlite(), Sink::ok());
    site.configure(LOOPBACK);
    site.run(&["endpoint", "add", &sink.url("/"), "--event", "order.placed"], "");
    for _ in 0..2 {
        output(&mut site.program(repository().join("examples/emit.py"), &["switchboard.db", "1"]));
        output(&mut site.program(built("examples/emit"), &["sqlite://switchboard.db", "2"]));
        once(&site);
    }
    let mut orders: Vec<_> =
        sink.received().iter().map(|one| text(&one.json()["data"]["order"])).collect();
    orders.sort();
    assert_eq!(orders, ["1", "2"]);
}
