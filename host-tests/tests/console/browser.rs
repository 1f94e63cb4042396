//! Runs the tests in `host-tests/browser`, which drive Chromium with Playwright.

use std::process::Command;

use switchboard_host_tests::deployed::Nginx;
use switchboard_host_tests::rig::{Postgres, built, free_addr, output, repository};

fn pytest(arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command
        .args(["-B", "-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider"])
        .args(["-o", "tmp_path_retention_policy=failed"])
        .args(arguments)
        .current_dir(repository().join("host-tests/browser"))
        .env("SWITCHBOARD", built("switchboard"));
    command
}

#[test]
#[cfg_attr(not(has = "chromium"), ignore = "needs chromium")]
fn each_screen_action_and_role_works() {
    let mut command = pytest(&[
        "--ignore=test_portal.py",
        "--ignore=test_proxy.py",
        "--ignore=test_access.py",
        "--ignore=test_three_nodes.py",
    ]);
    output(
        command
            .envs(cfg!(has = "postgres").then(|| ("POSTGRES_URL", Postgres::shared().database()))),
    );
}

#[test]
#[cfg_attr(not(all(has = "chromium", has = "postgres")), ignore = "needs chromium and PostgreSQL")]
fn the_overview_follows_three_nodes() {
    output(pytest(&["test_three_nodes.py"]).env("POSTGRES_URL", Postgres::shared().database()));
}

#[test]
#[cfg_attr(not(all(has = "chromium", has = "node")), ignore = "needs chromium and axe-core")]
fn it_is_accessible() {
    output(&mut pytest(&["test_access.py"]));
}

#[test]
#[cfg_attr(not(all(has = "chromium", has = "nginx")), ignore = "needs chromium and nginx")]
fn it_works_behind_a_proxy_with_tls_and_a_prefix() {
    let admin = free_addr();
    let config = format!(
        "server {{
           listen 443 ssl;
           ssl_certificate /etc/ssl/ops.example.com/fullchain.pem;
           ssl_certificate_key /etc/ssl/ops.example.com/privkey.pem;
           location /tools/hooks/ {{ proxy_pass http://{admin}/; proxy_redirect off; }}
         }}"
    );
    let nginx = Nginx::start(&config, "ops.example.com");
    let url = format!("https://{}/tools/hooks/", nginx.peer.addr());
    output(pytest(&["test_proxy.py"]).env("PROXY_URL", url).env("PROXIED_ADDR", admin));
}

#[test]
#[cfg_attr(not(all(has = "chromium", has = "node")), ignore = "needs chromium and axe-core")]
fn the_portal_works_for_a_customer() {
    output(&mut pytest(&["test_portal.py"]));
}
