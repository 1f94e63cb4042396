//! The port of `--metrics-addr`, when things go wrong around it.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use switchboard_host_tests::rig::{Postgres, Process, Site, free_addr, wait_until};

use crate::support::{get, metric};

const DATABASE_UP: &str = "switchboard_database_up";

fn monitored_worker(site: &Site) -> (Process, String) {
    let addr = free_addr();
    let mut worker = Process::start(&mut site.command(&["work", "--metrics-addr", &addr], ""));
    worker.wait_for("working");
    wait_until("it is ready", || get(&addr, "/readyz").status == 200);
    (worker, addr)
}

#[test]
fn idle_connections_block_no_scrape() {
    let site = Site::sqlite();
    let (_worker, addr) = monitored_worker(&site);
    let idle: Vec<_> = (0..100).map(|_| TcpStream::connect(&addr).unwrap()).collect();
    assert_eq!(metric(&addr, "switchboard_log_lines_dropped_total"), Some(0));
    let mut newest = idle.last().unwrap();
    newest.set_nonblocking(true).unwrap();
    assert!(newest.read(&mut [0]).is_err(), "the scrape waited for it to be closed");
}

#[test]
fn what_was_set_aside_or_not_wanted_is_counted() {
    let site = Site::sqlite();
    site.source("shop", "stripe");
    let (_worker, addr) = monitored_worker(&site);
    let counts =
        || ["switchboard_rejected_files", "switchboard_unhandled"].map(|name| metric(&addr, name));
    assert_eq!(counts(), [Some(0), Some(0)]);
    site.write(".switchboard/inbox/1700000000000-0123456789abcdef.json", "not JSON");
    site.run(&["ingest", "--source", "shop"], r#"{"event_id":"a","event_type":"t","payload":{}}"#);
    wait_until("both are counted", || counts() == [Some(1), Some(1)]);
}

#[test]
fn a_worker_with_no_state_directory_is_alive_but_not_ready() {
    let site = Site::sqlite();
    let (_worker, addr) = monitored_worker(&site);
    std::fs::rename(site.path(".switchboard"), site.path("away")).unwrap();
    let readiness = get(&addr, "/readyz");
    assert_eq!((readiness.status, &readiness.json()["state_directory"]), (503, &json!(false)));
    assert_eq!(get(&addr, "/healthz").json(), json!({ "ok": true }));
    std::fs::rename(site.path("away"), site.path(".switchboard")).unwrap();
    wait_until("it is ready again", || get(&addr, "/readyz").status == 200);
}

/// Forwards connections to `target`, and passes nothing on while `silent` is set.
fn relay(target: String, silent: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap().to_string();
    let pass_on = move |mut from: TcpStream, mut to: TcpStream| {
        let silent = silent.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(read @ 1..) = from.read(&mut buffer) {
                while silent.load(Relaxed) {
                    std::thread::sleep(Duration::from_millis(10));
                }
                let _ = std::io::Write::write_all(&mut to, &buffer[..read]);
            }
            let _ = to.shutdown(std::net::Shutdown::Both);
        });
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&target) else { continue };
            pass_on(client.try_clone().unwrap(), server.try_clone().unwrap());
            pass_on(server, client);
        }
    });
    addr
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn the_page_answers_and_says_so_when_the_database_is_silent_or_down() {
    let (postgres, silent) = (Postgres::start(), Arc::new(AtomicBool::new(false)));
    let url = postgres.database();
    let real = url.split(['@', '/']).nth(3).unwrap();
    let relayed = url.replace(real, &relay(real.into(), silent.clone()));
    let site = Site::new(Some(relayed), &std::env::temp_dir());
    let (_worker, addr) = monitored_worker(&site);
    // Each of these requests would be cut off unanswered if it waited for the database.
    let assert_down = || {
        assert_eq!(metric(&addr, DATABASE_UP), Some(0));
        assert_eq!(metric(&addr, "switchboard_backlog{place=\"inbox\"}"), Some(0));
        let readiness = get(&addr, "/readyz");
        assert_eq!(
            readiness.json(),
            json!({ "ok": false, "database": false, "state_directory": true })
        );
        assert_eq!((readiness.status, get(&addr, "/healthz").status), (503, 200));
    };

    silent.store(true, Relaxed);
    assert_down();
    silent.store(false, Relaxed);
    wait_until("it is back", || metric(&addr, DATABASE_UP) == Some(1));
    postgres.crash();
    assert_down();
}
