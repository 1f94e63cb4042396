//! `switchboard demo`.

use std::path::Path;

use serde_json::Value;
use switchboard_host_tests::rig::{PortalTab, Process, Site, wait_until};
use switchboard_host_tests::wire::{Peer, Request};

#[test]
fn it_shows_traffic_and_touches_no_real_installation() {
    let real = Site::sqlite();
    let mut command = real.command(&["demo", "--json"], "");
    command
        .env("SWITCHBOARD_CONFIG", real.path("switchboard.toml"))
        .env("SWITCHBOARD_STATE_DIR", real.path(".switchboard"))
        .env("SWITCHBOARD_DATABASE_URL", &real.database);
    let state_before = real.files("");
    let mut demo = Process::start(&mut command);
    demo.wait_for("}\n");
    let printed: Value = serde_json::from_str(demo.log().lines().last().unwrap()).unwrap();
    let text = |field: &str| printed[field].as_str().unwrap();

    let admin = Peer::new(text("url"), None).unwrap();
    let form = Request::post("/sign-in", text("link").split_once('?').unwrap().1)
        .with("Content-Type", "application/x-www-form-urlencoded")
        .with("Origin", text("url"));
    let signed_in = admin.send(&form).unwrap();
    assert!(signed_in.header("set-cookie").starts_with("switchboard_session"));
    let get = |path: &str| {
        let request = Request::get(path).with("Authorization", format!("Bearer {}", text("token")));
        admin.send(&request).unwrap().json()
    };
    let week = get("/v1/stats?period=week");
    for state in ["processed", "failed", "pending", "filtered", "unhandled"] {
        assert!(week["total"][state].as_u64() > Some(0), "{state}: {}", week["total"]);
    }
    assert!(week["steps"][8]["received"].as_u64() > Some(0));
    let newest = || get("/v1/messages?limit=1")["data"][0]["id"].as_i64();
    let at_first = newest();
    wait_until("more arrives", || newest() > at_first);

    let portal = Peer::new(text("portal").split_once("/login").unwrap().0, None).unwrap();
    let endpoints = PortalTab::open(&portal, text("portal")).get("").body;
    assert!(
        endpoints.contains("Globex Corporation") && endpoints.contains("See why"),
        "{endpoints}"
    );

    assert!(demo.stop().success());
    assert!(!Path::new(text("config")).parent().unwrap().exists());
    assert!(!real.path("switchboard.db").exists());
    assert_eq!(real.files(""), state_before);
}
