//! A real nginx on loopback, with a certificate of its own.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::deploy_file;
use crate::rig::{Process, free_addr, wait_until};
use crate::wire::Peer;

/// It stops when this is dropped.
pub struct Nginx {
    /// Where it listens, with TLS.
    pub peer: Peer,
    process: Process,
    dir: TempDir,
}

impl Nginx {
    /// `deploy/nginx.conf` in front of the receiver at `addr`, with each of `changes` made to it.
    pub fn before_receiver(addr: &str, changes: &[(&str, &str)]) -> Self {
        let mut config = deploy_file("nginx.conf").replace("127.0.0.1:8080", addr);
        for (from, to) in changes {
            assert!(config.contains(from), "nginx.conf has no `{from}`");
            config = config.replace(from, to);
        }
        Self::start(&config, "hooks.example.com")
    }

    /// Runs a file for `conf.d/` whose certificate is in `/etc/ssl/DOMAIN/`.
    pub fn start(config: &str, domain: &str) -> Self {
        let (dir, addr) =
            (TempDir::with_prefix("switchboard-nginx-").expect("a directory"), free_addr());
        let here = format!("{}/", dir.path().display());
        let write = |name, text: String| fs::write(dir.path().join(name), text).expect("a file");

        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).expect("a certificate");
        write("fullchain.pem", made.cert.pem());
        write("privkey.pem", made.signing_key.serialize_pem());
        let config = config
            .replace("listen 443", &format!("listen {addr}"))
            .replace(&format!("/etc/ssl/{domain}/"), &here)
            .replace("/var/log/nginx/", &here);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        write(
            "nginx.conf",
            format!(
                "daemon off; master_process off; pid pid; error_log stderr; events {{}}
                 http {{ access_log off; {temporary} {config} }}"
            ),
        );

        let args = ["-p", &here, "-e", "stderr", "-c", "nginx.conf"];
        let mut process = Process::start(Command::new("nginx").args(args));
        wait_until("nginx listens", || {
            assert!(process.is_running(), "nginx exited");
            std::net::TcpStream::connect(&addr).is_ok()
        });
        let certificate = dir.path().join("fullchain.pem");
        let peer = Peer::new(&format!("https://{addr}"), Some(&certificate)).expect("an address");
        Self { peer, process, dir }
    }

    /// The main error log, and then the access log of `deploy/nginx.conf`.
    pub fn logs(&self) -> String {
        let access = fs::read_to_string(self.dir.path().join("switchboard.log"));
        self.process.log() + &access.expect("an access log")
    }
}
