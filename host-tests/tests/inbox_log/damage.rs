//! Torn records are skipped, and anything else that is wrong is set aside.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use switchboard_host_tests::rig::{Sink, output};

use crate::support::{CURRENT, append, handled, once, record, send, site};

#[test]
fn a_torn_record_is_skipped_and_hides_none_after_it() {
    let sink = Sink::ok();
    let site = site(&sink);
    let server = site.serve(&[]);
    send(&server, 0, 10);
    let whole = site.read(CURRENT).into_bytes();
    let headless = [&[0; 4096][..], &whole[100..]].concat();
    for (n, torn) in [&whole[..5], &whole[..100], &headless].into_iter().enumerate() {
        append(&site, torn);
        send(&server, n + 1, 10);
    }
    append(&site, &whole[..whole.len() - 1]);
    assert_eq!(site.waiting(), 4);
    let log = once(&site);
    assert_eq!(log.matches("never finished").count(), 4, "{log}");
    assert_eq!((handled(&sink), site.files("rejected").len()), (vec![0, 1, 2, 3], 0));
    assert_eq!(site.read(CURRENT), "");
}

#[test]
fn hostile_contents_are_set_aside_and_block_nothing() {
    let sink = Sink::ok();
    let site = site(&sink);
    let server = site.serve(&[]);
    send(&server, 0, 10);
    let whole = site.read(CURRENT);
    let from_the_future = whole[19..].replace(r#""schema":1"#, r#""schema":2"#);
    append(&site, b"no record");
    append(&site, whole.replace("acme", "emca").as_bytes());
    append(&site, &record(from_the_future.as_bytes()));
    append(&site, &record(b"\xff\xfe"));
    send(&server, 1, 10);

    site.write("outside.log", &whole);
    let at = |n: usize| site.path(&format!(".switchboard/inbox/log/{n:020}-hostile.log"));
    symlink(site.path("outside.log"), at(2)).unwrap();
    output(site.program("mkfifo", &[]).arg(at(3)));
    fs::create_dir(at(4)).unwrap();
    File::create(at(5)).unwrap().set_len(1 << 40).unwrap();
    site.write(".switchboard/inbox/log/notes.txt", "hello");

    let log = once(&site);
    assert_eq!(log.matches("set aside").count(), 8, "{log}");
    assert_eq!((handled(&sink), site.read("outside.log")), (vec![0, 1], whole));
    assert!(site.fail(&["status", "--json"], "").contains(r#""set_aside":8"#));
    let is_copy = |file: &std::path::PathBuf| {
        file.is_file() && fs::read(file).unwrap() == from_the_future.as_bytes()
    };
    assert!(site.files("rejected").iter().any(is_copy));
    assert_eq!(site.files("inbox").len(), 2, "only a new segment is left");
}

#[test]
fn a_record_that_the_database_refuses_is_set_aside_as_a_message_file() {
    let sink = Sink::ok();
    let site = site(&sink);
    site.sql(
        "CREATE TRIGGER refuse BEFORE INSERT ON switchboard_bodies WHEN NEW.body LIKE '%\"n\":1,%'
         BEGIN SELECT RAISE(ABORT, 'not this one'); END",
    );
    let server = site.serve(&[]);
    (0..3).for_each(|n| send(&server, n, 10));
    assert!(once(&site).contains("not this one"));
    assert_eq!((handled(&sink), site.waiting()), (vec![0, 2], 0));

    site.sql("DROP TRIGGER refuse");
    fs::rename(&site.files("rejected")[0], site.path(".switchboard/inbox/again.json")).unwrap();
    once(&site);
    assert_eq!(handled(&sink), [0, 2, 1]);
}
