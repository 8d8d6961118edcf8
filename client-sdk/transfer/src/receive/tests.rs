//! A writer, given what an honest sender would never send, and what accidents leave on the disk.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tempfile::TempDir;
use tidings_services::compression::Format;
use tokio::sync::mpsc;

use super::partial::{ASIDE, HIDDEN, KEPT_FOR, Partial, sweep};
use super::writer::{Depot, Halt, Notes, Writer};
use super::*;
use crate::item::tests::listed;
use crate::item::{Contents, LONGEST_LISTING, Listing, Load, Marks};
use crate::machine::Stage;

const CONTENTS: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";

fn listing() -> Vec<u8> {
    listed(&[(0, b"d", None), (1, b"a", Some(10)), (1, b"b", Some(0)), (1, b"c", None), (2, b"e", Some(22))])
}

/// Gives a writer the listing and these loads. A last load that is no end is as a sender that dies.
fn write(options: Receiving, listing: &[u8], loads: &[Load<'_>]) -> (Result<PathBuf, Halt>, Stage) {
    let ((feed, fed), notes) = (mpsc::channel(64), Arc::new(Mutex::new(Notes::default())));
    for load in [Load::Listing(listing), Load::Listing(&[])].iter().chain(loads) {
        feed.try_send(load.encode()).unwrap();
    }
    let writer = Writer { depot: Arc::new(Depot::new(options)), fragment_size: 1024, loads: fed, notes: notes.clone() };
    let writing = std::thread::spawn(move || writer.run());
    while !writing.is_finished() && !matches!(notes.lock().stage, Stage::Starts(_)) {
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(feed);
    let outcome = writing.join().unwrap();
    (outcome, notes.lock().stage.clone())
}

fn into(out: &TempDir) -> Receiving {
    Receiving::new("files", out.path())
}

fn names(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn interrupted_after(bytes: usize) -> TempDir {
    let out = TempDir::new().unwrap();
    let (outcome, _) = write(into(&out), &listing(), &[Load::Fragment(&CONTENTS[..bytes])]);
    assert!(matches!(outcome, Err(Halt::Unwanted)));
    assert_eq!(names(out.path()), [HIDDEN]);
    out
}

/// As the sender would give them.
fn marks(bytes: u64) -> Vec<u8> {
    let source = TempDir::new().unwrap();
    let (path, listing) = (source.path().join("all"), Listing::decode(listed(&[(0, b"all", Some(32))])).unwrap());
    fs::write(&path, CONTENTS).unwrap();
    Marks::measure(Contents::new(&listing, &path, 0), bytes, || true).unwrap().unwrap().encode()
}

fn assert_resumes(out: &TempDir, held: u64, start: usize) {
    let hash = blake3::hash(CONTENTS);
    let loads = [Load::Marks(&marks(held)), Load::Fragment(&CONTENTS[start..]), Load::End(hash.as_bytes())];
    let (outcome, stage) = write(into(out), &listing(), &loads);
    assert_eq!((outcome.unwrap(), stage), (out.path().join("d"), Stage::Starts(start as u64)));
    let read = |name| fs::read(out.path().join(name)).unwrap();
    assert_eq!(["d/a", "d/b", "d/c/e"].map(read), [&CONTENTS[..10], &[], &CONTENTS[10..]]);
    assert_eq!(names(out.path()), ["d"]);
}

#[test]
fn an_item_goes_on_from_any_byte() {
    for bytes in [1, 9, 10, 11, 31, 32] {
        assert_resumes(&interrupted_after(bytes), bytes as u64, bytes);
    }
}

#[test]
fn what_a_loss_of_power_has_spoilt_is_fetched_again() {
    let out = interrupted_after(16);
    let item = Partial::claim(out.path(), "d".as_ref()).unwrap().unwrap().item();
    fs::write(item.join("a"), b"0123456\0\0\0").unwrap();
    assert_resumes(&out, 16, 7);
}

#[test]
fn a_partial_item_with_another_listing_is_not_built_on() {
    let (out, hash) = (interrupted_after(16), blake3::hash(b"z"));
    let other = listed(&[(0, b"d", None), (1, b"z", Some(1))]);
    write(into(&out), &other, &[Load::Fragment(b"z"), Load::End(hash.as_bytes())]).0.unwrap();
    assert_eq!(names(&out.path().join("d")), ["z"]);
}

#[test]
fn what_is_refused_leaves_nothing() {
    let (bomb, hash) = (Format::Zlib.deflate(&[0; 1 << 20]).unwrap(), blake3::hash(CONTENTS));
    let (end, file) = (Load::End(hash.as_bytes()), |name: &[u8], size| listed(&[(0, name, Some(size))]));
    for (listing, loads, reason) in [
        (listing(), &[Load::Fragment(&[0; 32]), end][..], "hash"),
        (file(b"a", 33), &[Load::Fragment(CONTENTS), end], "hash"),
        (listing(), &[Load::Fragment(&[0; 33])], "more than was listed"),
        (file(b"a", 1 << 20), &[Load::Deflated(&bomb)], "within its size"),
        (listing(), &[Load::Marks(&[])], "out of turn"),
        (file(b"../a", 1), &[], "no plain name"),
        (file(b".Tidings-Partial", 1), &[], "receiver's own"),
        (vec![0; LONGEST_LISTING + 1], &[], "too long"),
        (file(b"a", 1 << 62), &[], "--max-size"),
        (file(b"a", 1 << 60), &[], "make room"),
    ] {
        let out = TempDir::new().unwrap();
        let (outcome, _) = write(into(&out).max_size(1 << 61), &listing, loads);
        assert!(matches!(&outcome, Err(Halt::Refused(said)) if said.contains(reason)), "{reason}: {outcome:?}");
        assert_eq!(names(out.path()), [""; 0], "{reason}");
    }
}

#[test]
fn no_link_in_the_folder_is_followed() {
    let ([out, elsewhere], hash) = ([(); 2].map(|()| TempDir::new().unwrap()), blake3::hash(CONTENTS));
    let send = |options| write(options, &listing(), &[Load::Fragment(CONTENTS), Load::End(hash.as_bytes())]).0;
    symlink(elsewhere.path(), out.path().join("d")).unwrap();
    assert!(matches!(send(into(&out)), Err(Halt::Refused(_))));
    assert!(!send(into(&out).replace(true)).unwrap().is_symlink());

    symlink(elsewhere.path(), out.path().join(HIDDEN)).unwrap();
    assert!(matches!(send(into(&out)), Err(Halt::Disk(_))));
    assert_eq!(names(elsewhere.path()), [""; 0]);
}

#[test]
fn what_an_interrupted_replacement_has_put_aside_comes_back() {
    let out = interrupted_after(16);
    let item = Partial::claim(out.path(), "d".as_ref()).unwrap().unwrap().item();
    fs::write(item.with_file_name(ASIDE), "old").unwrap();
    assert!(matches!(write(into(&out), &listing(), &[]).0, Err(Halt::Refused(_))));
    assert_eq!(fs::read(out.path().join("d")).unwrap(), b"old");
}

#[test]
fn a_name_that_a_stopped_receiver_has_is_not_awaited_for_ever() {
    let out = interrupted_after(16);
    let held = Partial::claim(out.path(), "d".as_ref()).unwrap().unwrap();
    fs::File::open(held.item().with_file_name("journal")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(
        matches!(write(into(&out), &listing(), &[]).0, Err(Halt::Refused(why)) if why.contains("another receiver"))
    );
}

#[test]
fn a_partial_item_expires_unless_it_is_in_use() {
    let (out, late) = (interrupted_after(16), SystemTime::now() + KEPT_FOR + Duration::from_secs(60));
    sweep(out.path(), SystemTime::now());
    let partial = Partial::claim(out.path(), "d".as_ref()).unwrap().unwrap();
    assert!(Partial::claim(out.path(), "d".as_ref()).unwrap().is_none());
    sweep(out.path(), late);
    assert!(partial.item().exists());

    drop(partial);
    sweep(out.path(), late);
    assert_eq!(names(out.path()), [""; 0]);
}
