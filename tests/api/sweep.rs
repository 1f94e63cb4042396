//! What the sweep keeps and forgets, and markers that the PHP receiver left.

use std::time::Duration;

use switchboard_api::store::{Key, Report, elect, sweep};

use crate::disk::{Disk, Op, plain};
use crate::{NOW, deliver, pull_request, settings};

fn send(disk: &mut Disk, copy: usize) -> u16 {
    deliver(&plain(disk), &settings(&[]), "/webhook", &pull_request("github.com", false), copy)
        .response
        .status
}

fn sweep_after(disk: &mut Disk, hours: u64, more: &[(&str, &str)]) -> Report {
    sweep(&plain(disk), &settings(more), NOW + Duration::from_hours(hours))
}

fn consume(disk: &mut Disk, directory: &str) {
    let names = disk.apply(&Op::List(directory.into())).unwrap();
    let name = names.split(' ').find(|name| name.ends_with(".json")).unwrap();
    disk.apply(&Op::Remove(format!("{directory}/{name}"))).unwrap();
}

fn marker() -> String {
    Key::for_delivery("6f1e0c1a-0000-4000-8000-000000000001".parse().unwrap()).marker()
}

#[test]
fn a_marker_lasts_35_days_and_as_long_as_its_job_waits() {
    let mut disk = Disk::default();
    assert_eq!(send(&mut disk, 1), 202);
    assert_eq!(sweep_after(&mut disk, 99 * 24, &[]).pruned, 0);
    consume(&mut disk, "queue");
    assert_eq!(sweep_after(&mut disk, 35 * 24, &[]).pruned, 0);
    assert_eq!(send(&mut disk, 2), 200);
    assert_eq!(sweep_after(&mut disk, 35 * 24 + 1, &[]).pruned, 1);
    assert_eq!(send(&mut disk, 3), 202);
}

#[test]
fn inbox_markers_are_pruned_after_the_days_that_are_set() {
    let mut disk = Disk::with(&[("sources/hub.toml", "preset = 'github'")]);
    assert_eq!(
        deliver(&plain(&mut disk), &settings(&[]), "/webhooks/hub", "{}", 1).response.status,
        204
    );
    consume(&mut disk, "inbox");
    let wrong = sweep_after(&mut disk, 99 * 24, &[("SWITCHBOARD_DEDUP_DAYS", "2d")]);
    assert!(wrong.pruned == 0 && wrong.problems[0].contains("SWITCHBOARD_DEDUP_DAYS"), "{wrong:?}");
    assert_eq!(sweep_after(&mut disk, 49, &[("SWITCHBOARD_DEDUP_DAYS", "2")]).pruned, 1);
}

#[test]
fn an_unclaimed_file_gets_an_hour() {
    let mut disk = Disk::with(&[("tmp/half", "{\"sch")]);
    assert_eq!(sweep_after(&mut disk, 1, &[]), Report::default());
    assert_eq!(sweep_after(&mut disk, 2, &[]), Report { deleted: 1, ..Report::default() });
    assert!(disk.files("tmp").is_empty());
}

#[test]
fn one_request_an_hour_is_elected() {
    let mut disk = Disk::default();
    let mut at = |hours| elect(&plain(&mut disk), NOW + Duration::from_hours(hours));
    assert_eq!([at(0), at(0), at(1), at(1)], [true, false, true, false]);
    sweep_after(&mut disk, 1, &[]);
    assert_eq!(disk.files(".").len(), 1);
}

#[test]
fn php_markers_mean_what_they_meant() {
    for (text, first) in [
        (r#"{"delivery":"x","state":"queued"}"#, 200),
        (r#"{"state": "claimed"}"#, 202),
        ("", 202),
        ("\0", 200),
    ] {
        let mut disk = Disk::with(&[(&marker(), text)]);
        assert_eq!([send(&mut disk, 1), send(&mut disk, 2)], [first, 200], "{text}");
        assert_eq!(disk.files("queue").len(), usize::from(first == 202));
        assert_eq!(&*disk.apply(&Op::Read(marker())).unwrap(), text, "it is never replaced");
        sweep_after(&mut disk, 99 * 24, &[]);
        assert_eq!(disk.files("deliveries").len(), if first == 202 { 2 } else { 0 });
    }
}
