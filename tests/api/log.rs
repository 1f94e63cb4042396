//! The inbox log, through every interleaving of writers with a worker that reads and seals, with an
//! I/O error at any step, and then a crash or a power cut in every state that is reached.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::ErrorKind;

use proptest::prelude::*;
use switchboard_api::store::log::{CURRENT, LOG, start_segment};
use switchboard_api::store::record::{Header, MAX_RECORD_BYTES, Piece};

use crate::disk::{Disk, Op, Reply, Scripted};
use crate::explore::Race;
use crate::{SECRET, deliver, seeded, settings};

const FIRST: &str = "inbox/log/1.log";
const SECOND: &str = "inbox/log/2.log";
const LOST: Result<(), &str> = Err("an acknowledged message was lost");

#[test]
fn two_writers_a_worker_that_seals_and_an_error_lose_nothing() {
    assert_eq!(Model { writers: 2, ..Model::sealing() }.check(), Ok(()));
}

#[test]
fn a_writer_a_worker_that_seals_and_two_errors_lose_nothing() {
    assert_eq!(Model { errors: 2, ..Model::sealing() }.check(), Ok(()));
}

#[test]
fn a_short_append_or_a_failed_sync_costs_no_other_writer_its_record() {
    let worker = Some(Worker::Reads);
    assert_eq!(Model { writers: 2, worker, ..Model::sealing() }.check(), Ok(()));
    assert_eq!(Model { writers: 3, worker: None, ..Model::sealing() }.check(), Ok(()));
}

#[test]
fn the_first_segment_is_durable_before_a_writer_can_use_it() {
    assert_eq!(Model::starting().check(), Ok(()));
    let skipped = |op: &Op| matches!(op, Op::SyncDir(_));
    assert_eq!(Model { skipped, ..Model::starting() }.check(), LOST);
}

#[test]
fn without_the_sync_a_message_is_lost() {
    let skipped = |op: &Op| matches!(op, Op::SyncSegment(_));
    assert_eq!(Model { skipped, errors: 0, ..Model::sealing() }.check(), LOST);
}

#[test]
fn without_the_check_after_the_sync_a_message_is_lost() {
    let skipped = |op: &Op| matches!(op, Op::IsAt(..));
    assert_eq!(Model { skipped, errors: 0, ..Model::sealing() }.check(), LOST);
}

#[test]
fn without_the_directory_sync_a_sealed_segment_comes_back_into_use() {
    let skipped = |op: &Op| matches!(op, Op::SyncDir(path) if path == LOG);
    let model = Model { skipped, errors: 0, ..Model::sealing() };
    assert_eq!(model.check(), Err("later records would go before earlier ones"));
}

#[derive(Clone, Copy, PartialEq)]
enum Worker {
    Reads,
    SealsAndReads,
}

struct Model {
    disk: Disk,
    writers: usize,
    worker: Option<Worker>,
    errors: usize,
    skipped: fn(&Op) -> bool,
}

impl Model {
    /// One writer, and a worker that seals the segment.
    fn sealing() -> Self {
        let paths = ["tmp/", "deliveries/", "inbox/claimed/", FIRST];
        let mut disk = Disk::with(&paths.map(|path| (path, "")));
        disk.apply(&Op::Link(FIRST.into(), CURRENT.into())).unwrap();
        disk.apply(&Op::SyncDir(LOG.into())).unwrap();
        let worker = Some(Worker::SealsAndReads);
        Self { disk, writers: 1, worker, errors: 1, skipped: |_| false }
    }

    /// There is no segment yet, and nobody has synced the directories.
    fn starting() -> Self {
        let mut disk = Disk::with(&[("tmp/", ""), ("deliveries/", "")]);
        for directory in ["inbox", LOG] {
            disk.apply(&Op::CreateDir(directory.into())).unwrap();
        }
        Self { disk, ..Self::sealing() }
    }

    fn check(&self) -> Result<(), &'static str> {
        let act = |actor: usize, disk: &mut dyn FnMut(Op) -> Reply| match self.worker {
            Some(worker) if actor == self.writers => {
                let _ = work(worker, disk);
                false
            }
            _ => write(actor, self.writers == 1, disk),
        };
        let actors = self.writers + usize::from(self.worker.is_some());
        let race = Race { actors, act: &act, errors: self.errors, skipped: self.skipped };
        let mut survivors = HashSet::new();
        for (disk, acknowledged) in race.states(self.disk.clone()) {
            survivors.extend(disk.after_power_cuts().map(|disk| (disk, acknowledged.clone())));
            survivors.insert((disk, acknowledged));
        }
        let problems =
            survivors.into_iter().filter_map(|(disk, writers)| recovers(disk, writers).err());
        problems.min().map_or(Ok(()), Err)
    }
}

/// Each writer has a source of its own, so that no other's message can stand in for its.
fn source(writer: usize) -> String {
    format!("hub{writer}")
}

/// The steps of writing a file would multiply the states, so of several writers none `may_write_file`,
/// and one that has to gives up. `commit.rs` races those steps.
fn write(writer: usize, may_write_file: bool, disk: &mut dyn FnMut(Op) -> Reply) -> bool {
    let dir = Scripted(RefCell::new(|op| match &op {
        Op::Read(path) if path.ends_with(".toml") => Ok("preset = 'github'".into()),
        Op::Read(path) if path.ends_with(".secret") => Ok(SECRET.into()),
        Op::Read(path) if !path.starts_with("deliveries/") => Err(ErrorKind::NotFound),
        Op::Read(_) if !may_write_file => Err(ErrorKind::NotFound),
        Op::Create(..) | Op::Remove(_) if !may_write_file => Err(ErrorKind::Other),
        _ => disk(op),
    }));
    let target = format!("/webhooks/{}", source(writer));
    deliver(&dir, &settings(&[]), &target, "{}", writer).response.status < 300
}

/// The worker's steps, with the product's own code for sealing and for reading records.
fn work(worker: Worker, disk: &mut dyn FnMut(Op) -> Reply) -> Result<(), ErrorKind> {
    let mut is_sealed = false;
    if worker == Worker::SealsAndReads {
        // Whether or not this fails, the worker goes by what it then finds.
        let _ = start_segment(&Scripted(RefCell::new(&mut *disk)), SECOND);
        is_sealed = match disk(Op::Open(CURRENT.into())) {
            Err(ErrorKind::NotFound) => true,
            handle => !handle?.starts_with(FIRST),
        };
    }
    let text = disk(Op::Read(FIRST.into()))?;
    let (pieces, length) = pieces(text.as_bytes(), is_sealed);
    disk(Op::Commit(sources(&pieces)))?;
    disk(if is_sealed { Op::Remove(FIRST.into()) } else { Op::Blank(FIRST.into(), length) })
        .map(drop)
}

/// What was acknowledged is there, and so is what is sent next, whatever it lands behind.
fn recovers(mut disk: Disk, mut acknowledged: Vec<usize>) -> Result<(), &'static str> {
    let is_first_in_use = disk.apply(&Op::Open(CURRENT.into())).is_ok_and(|h| h.starts_with(FIRST));
    if is_first_in_use && disk.apply(&Op::Read(SECOND.into())).is_ok_and(|text| !text.is_empty()) {
        return Err("later records would go before earlier ones");
    }
    if let Ok(handle) = disk.apply(&Op::Open(CURRENT.into())) {
        let next = record(format!(r#"{{"source":"{}"}}"#, source(9)).as_bytes());
        disk.apply(&Op::Append(handle, str::from_utf8(&next).unwrap().into())).unwrap();
        acknowledged.push(9);
    }

    let mut kept = disk.ledger.clone();
    kept.extend(disk.files("inbox").iter().map(|file| source_of(file.as_bytes())));
    for segment in disk.files(LOG) {
        let (pieces, _) = pieces(segment.as_bytes(), true);
        if pieces.iter().any(|piece| matches!(piece, Piece::Foreign(_))) {
            return Err("a torn record was taken for a hostile one");
        }
        kept.extend(sources(&pieces));
    }
    if acknowledged.iter().all(|&writer| kept.contains(&source(writer))) { Ok(()) } else { LOST }
}

/// The pieces of a segment, and how many bytes they cover.
fn pieces(bytes: &[u8], all: bool) -> (Vec<Piece<'_>>, usize) {
    let (mut pieces, mut offset) = (Vec::new(), 0);
    while let Some((piece, length)) = Piece::first(&bytes[offset..], all) {
        pieces.push(piece);
        offset += length;
    }
    (pieces, offset)
}

fn documents<'a>(pieces: &[Piece<'a>]) -> Vec<&'a [u8]> {
    let document = |piece: &Piece<'a>| match piece {
        Piece::Document(document) => Some(*document),
        _ => None,
    };
    pieces.iter().filter_map(document).collect()
}

fn sources(pieces: &[Piece<'_>]) -> Vec<String> {
    documents(pieces).into_iter().map(source_of).collect()
}

fn source_of(document: &[u8]) -> String {
    let document: serde_json::Value = serde_json::from_slice(document).unwrap();
    document["source"].as_str().unwrap().into()
}

fn record(document: &[u8]) -> Vec<u8> {
    [&Header::of(&[document]).unwrap().to_bytes(), document].concat()
}

#[test]
fn a_record_is_a_separator_a_length_a_checksum_and_the_document() {
    // The check value that the CRC-32 of IEEE 802.3 is known by.
    assert_eq!(record(b"123456789"), b"\x1e00000009 cbf43926 123456789");
}

#[test]
fn a_document_that_could_imitate_a_record_or_is_too_long_is_not_appended() {
    assert_eq!(Header::of(&[b"{}", &record(b"{}")]), None);
    assert_eq!(Header::of(&[&vec![b' '; MAX_RECORD_BYTES]]), None);
}

#[test]
fn a_damaged_record_is_not_taken_for_a_torn_one() {
    let mut damaged = record(b"{\"n\":1}");
    damaged[24] = b'2';
    assert_eq!(Piece::first(&damaged, true), Some((Piece::Foreign(&damaged), damaged.len())));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn whatever_lies_between_records_hides_none(
        junk in prop::collection::vec(prop::sample::select(&b"\x1e\0\0 0f{"[..]), 0..40),
        cut in 0..26usize,
        seen in 0..130usize,
    ) {
        let whole = record(b"{\"n\":1}");
        let segment = [&whole[..cut], &whole, &junk, &whole, &whole[..cut]].concat();
        // A reader may look while only part of it has been written, and then go on from there.
        let (mut found, offset) = pieces(&segment[..seen.min(segment.len())], false);
        found.extend(pieces(&segment[offset..], true).0);
        prop_assert_eq!(documents(&found), [b"{\"n\":1}"; 2]);
    }
}
