use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::listing::Line;
use super::*;

/// The bytes of a listing, from each entry's depth, name and, if it is a file, size.
pub(crate) fn listed(entries: &[(usize, &[u8], Option<u64>)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(depth, name, size) in entries {
        let kind = if size.is_some() { Kind::File } else { Kind::Folder };
        Line { depth, kind, mode: 0o755, size: size.unwrap_or(0), modified: (1, 0), name }.put(&mut bytes);
    }
    bytes
}

fn scanned(files: &[(&str, &[u8])]) -> (TempDir, Listing) {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), content).unwrap();
    }
    let listing = Listing::scan(folder.path(), "item".as_ref(), |_| panic!("nothing is to be skipped")).unwrap();
    (folder, listing)
}

#[test]
fn no_listing_passes_that_could_lead_elsewhere_or_name_a_file_twice() {
    let fault = |entries: &[(usize, &[u8], Option<u64>)]| Listing::decode(listed(entries)).unwrap_err().0;
    for name in [&b".."[..], b".", b"", b"/etc/passwd", b"a/../../b", b"a\0b"] {
        assert!(fault(&[(0, name, Some(1))]).contains("no plain name"));
        assert!(fault(&[(0, b"a", None), (1, name, None)]).contains("no plain name"));
    }
    assert!(fault(&[(0, b"a", None), (1, b"b", None), (2, b"c", Some(1)), (1, b"b", Some(1))]).contains("twice"));
    assert!(fault(&[(0, b"a", None), (0, b"b", None)]).contains("in no folder"));
    assert!(fault(&[(0, b"a", None), (2, b"b", None)]).contains("in no folder"));
    assert!(fault(&[(0, b"a", Some(1)), (1, b"b", None)]).contains("in no folder"));
    assert!(fault(&[(1, b"a", None)]).contains("does not begin"));
    assert!(fault(&[(0, b"a", None), (1, b"b", Some(u64::MAX)), (1, b"c", Some(1))]).contains("size"));
    assert!(fault(&(0..200).map(|depth| (depth, &b"a"[..], None)).collect::<Vec<_>>()).contains("depth"));
}

#[test]
fn the_contents_are_the_files_in_order_from_any_offset() {
    let (folder, listing) = scanned(&[("b/c/d", b"345"), ("a", b"012"), ("b/e", b""), ("f", b"6789")]);
    assert_eq!((listing.size, listing.files, listing.name()), (10, 4, "item".as_ref()));
    for offset in 0..10 {
        let (mut contents, mut read) = (Contents::new(&listing, folder.path(), offset as u64), vec![0; 10 - offset]);
        read.chunks_mut(4).for_each(|part| contents.read(part).unwrap());
        assert_eq!(read, b"0123456789"[offset..]);
    }
}

#[test]
fn a_file_that_changes_while_it_is_read_is_noticed() {
    for changed in ["01", "0123456"] {
        let (folder, listing) = scanned(&[("a", b"0123")]);
        let mut contents = Contents::new(&listing, folder.path(), 0).watched();
        contents.read(&mut [0; 2]).unwrap();
        fs::write(folder.path().join("a"), changed).unwrap();
        assert!(contents.read(&mut [0; 2]).unwrap_err().to_string().contains("changed"));
    }
}

#[test]
fn marks_find_the_beginning_that_two_copies_share() {
    let marks = |content: &[u8]| {
        let (folder, listing) = scanned(&[("a", content)]);
        Marks::measure(Contents::new(&listing, folder.path(), 0), 160, || true).unwrap().unwrap()
    };
    for (differs_at, shared) in [(0, 0), (9, 0), (10, 10), (159, 150), (160, 160)] {
        let mut other = [7; 200];
        other[differs_at] = 8;
        let hasher = marks(&[7; 200]).longest_shared(&marks(&other).encode());
        assert_eq!(hasher.finalize(), blake3::hash(&other[..shared]));
    }
}

proptest! {
    #[test]
    fn whatever_listing_passes_stays_within_its_item(
        entries in prop::collection::vec(
            (1..4_usize, prop::sample::select(vec!["a", "b", "c", "d", "..", "a/b"]), prop::option::of(0..9_u64)),
            0..5,
        ),
    ) {
        let entries = entries.into_iter().map(|(depth, name, size)| (depth, name.as_bytes(), size));
        reread(&listed(&[(0, &b"item"[..], None)].into_iter().chain(entries).collect::<Vec<_>>()));
    }
}
