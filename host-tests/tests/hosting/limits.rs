//! The receiver under a low limit on file descriptors.

use std::net::TcpStream;

use switchboard_host_tests::rig::{Load, Server, Site, built, free_addr};

use crate::support::{assert_has, job};

#[test]
fn with_1024_descriptors_a_crowd_does_not_make_storing_fail() {
    let (site, addr) = (Site::sqlite(), free_addr());
    let script = r#"ulimit -n 1024 && exec "$0" serve --addr "$1""#;
    let mut command = site.program("sh", &["-c", script]);
    let server = Server::start(command.arg(built("switchboard")).arg(&addr), &addr);
    // This also raises our own limit.
    switchboard_host_tests::rig::runtime();

    let _idle: Vec<_> = (0..1200).map(|_| TcpStream::connect(&addr).unwrap()).collect();
    let measured = Load::new([job()]).on(200).counting(600).run(&addr);
    assert_eq!((measured.acknowledged.len(), measured.refused), (600, 0));
    let log = server.process.log();
    assert_has(&log, "limits are lowered to fit the file descriptors");
    assert!(!log.contains("ERROR"), "{log}");
}
