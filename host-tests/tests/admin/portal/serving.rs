//! The portal as a public server: limits, slow clients, outages, its proxy, and the code that it shows.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::json;
use switchboard_host_tests::deployed::{Nginx, deploy_file};
use switchboard_host_tests::rig::{PortalTab, Server, Site, output, repository};
use switchboard_host_tests::wire::Request;

use super::{Shop, text};

#[test]
fn a_tenant_past_its_limits_leaves_the_others_served() {
    let shop = Shop::start(Site::sqlite(), "tests = '2/h'\nrequests = '40/h'");
    let (greedy, other) = (shop.tab("acme"), shop.tab("globex"));
    let test = |tab: &PortalTab, tenant| {
        let page = format!("test?id={}", shop.endpoint(tenant, &shop.running.sink.url("/")).id);
        tab.post(&page, &[]).status
    };
    assert_eq!([(); 3].map(|()| test(&greedy, "acme")), [303, 303, 429]);
    assert!((0..40).any(|_| greedy.get("").status == 429));
    assert_eq!(shop.tab("acme").get("").status, 429);
    assert_eq!((other.get("").status, test(&other, "globex")), (200, 303));
    shop.endpoint("acme", "https://hooks.example.com/");
}

#[test]
fn slow_clients_that_take_every_connection_leave_a_customer_served() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum.map(|most| most.min(65_536));
    setrlimit(Resource::Nofile, files).unwrap();
    let shop = Shop::start(Site::sqlite(), "");
    let tab = shop.tab("acme");
    let slow = Vec::from_iter((0..2100).map(|number| {
        let mut stream = TcpStream::connect(shop.portal.peer.addr()).unwrap();
        let rest =
            ["", "Sec-Fetch-Site: same-origin\r\nContent-Length: 9000\r\n\r\nurl="][number % 2];
        write!(stream, "POST /s/a/add HTTP/1.1\r\nHost: a\r\n{rest}").unwrap();
        stream
    }));
    assert_eq!(tab.get("").status, 200);
    // The portal made room: it did not wait for the slow clients' time to run out.
    let newest = &slow[slow.len() - 2];
    newest.set_nonblocking(true).unwrap();
    assert_eq!(newest.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn it_says_when_the_api_is_down_and_recovers() {
    let mut shop = Shop::start(Site::sqlite(), "");
    let (tab, addr) = (shop.tab("acme"), shop.running.server.peer.addr());
    assert!(tab.get("").body.contains("Sending is delayed"));
    assert!(shop.running.server.process.stop().success());
    let form = [("url", "https://hooks.example.com/typed"), ("once", "1")];
    for reply in [tab.get(""), tab.post("add", &form)] {
        assert!(reply.status == 503 && reply.body.contains("cannot reach"), "{}", reply.body);
        assert!(!reply.body.contains("127.0.0.1"));
    }
    assert!(tab.post("add", &form).body.contains(form[0].1));
    shop.running.server =
        Server::start(&mut shop.running.site.command(&["admin", "--addr", &addr], ""), &addr);
    shop.wait_for_portal(&tab);
    assert_eq!(tab.post("add", &form).status, 303);
}

#[test]
fn a_request_from_elsewhere_or_for_another_route_changes_nothing() {
    let shop = Shop::start(Site::sqlite(), "");
    let tab = shop.tab("acme");
    let add = Request::post(&format!("{}add", tab.directory), "url=https://hooks.example.com/")
        .with("Cookie", &tab.cookie);
    for (name, value) in
        [("Sec-Fetch-Site", "cross-site"), ("Origin", "https://elsewhere.example"), ("A", "b")]
    {
        assert_eq!(shop.portal.send(&add.clone().with(name, value)).status, 403);
    }
    for id in ["..", "../session", "..%2F..%2Fstatus", "a?b", "%00"] {
        assert_eq!(tab.get(&format!("endpoint?id={id}")).status, 404, "{id}");
    }
    assert_eq!(shop.portal.send(&Request::get("/v1/portal/session")).status, 404);
    assert_eq!(tab.post("add", &[("url", &"a".repeat(200_000))]).status, 413);
    assert_eq!(shop.app.get("/v1/endpoints")["data"], json!([]));
    assert!(tab.get("").header("content-security-policy").ends_with("frame-ancestors 'none'"));
}

#[test]
#[cfg_attr(not(has = "nginx"), ignore = "needs nginx")]
fn its_nginx_configuration_logs_no_secret() {
    let shop = Shop::start(Site::sqlite(), "");
    let config =
        deploy_file("nginx-portal.conf").replace("127.0.0.1:8082", &shop.portal.peer.addr());
    let nginx = Nginx::start(
        &config.replace("switchboard-portal.log", "switchboard.log"),
        "webhooks.example.com",
    );
    let link = shop.link("acme", json!({}));
    let page = Request::get(&text(&link["url"])["http://127.0.0.1:8082".len()..]);
    assert_eq!(nginx.peer.send(&page).unwrap().status, 200);
    let tab = PortalTab::open(&nginx.peer, text(&link["url"]));
    let in_the_path = Request::get(&format!("/s/{}/events", tab.cookie.split_once('=').unwrap().1));
    assert_eq!([nginx.peer.send(&in_the_path).unwrap().status, tab.get("").status], [200; 2]);
    let logs = nginx.logs();
    assert!(
        logs.contains("GET /s/-/events 200") && !logs.contains("sbv_") && !logs.contains("sbp_"),
        "{logs}"
    );
}

#[test]
#[cfg_attr(not(has = "python"), ignore = "needs Python")]
fn the_manuals_link_and_the_pages_verifying_code_work() {
    let shop = Shop::start(Site::sqlite(), "");
    let python = |code: String, arguments: &[&str]| {
        output(
            shop.running
                .site
                .program("python3", &["-c", &code])
                .args(arguments)
                .env("NO_PROXY", "*"),
        )
    };
    let manual = std::fs::read_to_string(repository().join("docs/portal.md")).unwrap();
    let function = manual.split("```python").nth(1).unwrap().split("```").next().unwrap();
    let code = format!(
        "import httpx, sys\nfrom urllib.parse import quote\n{function}\nprint(portal_link(*sys.argv[1:]))"
    );
    let link = python(code, &[&shop.running.server.url(), &shop.app.token, "acme"]);
    let page = PortalTab::open(&shop.portal.peer, &link).get("verify").body;

    let endpoint = shop.endpoint("acme", &shop.running.sink.url("/"));
    shop.emit("acme");
    let request = shop.running.sink.received()[0].for_library("", &endpoint.secret).to_string();
    let sample =
        page.split("<pre class=\"block\">").nth(1).unwrap().split("</pre>").next().unwrap();
    let code = format!(
        "import json, sys\n{sample}\nit = json.loads(sys.argv[1])\nprint(read_event(it['secret'], it['body'], it['headers'])['type'])"
    );
    assert_eq!(python(code, &[&request]).trim(), "order.placed");
}
