//! The reader of an outbox's files never panics, and finds a sound entry whatever comes before it.
//!
//! The input is tried as a whole file, as the payload of an entry with the right checksums, and as damage before a
//! sound entry.

#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;
use tidings_client::Publication;
use tidings_client::outbox::refused;
use tidings_wire::Draft;

fuzz_target!(|input: &[u8]| {
    let mut header = b"TIDINGSO\x01\0\0\0".to_vec();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    let mut sound = Vec::new();
    Draft::new("sound", b"").encode(&mut sound);

    read(input);
    read(&with_entry(header.clone(), input));
    let paths = read(&with_entry([&header, input].concat(), &sound));
    assert_eq!(paths.last().map(String::as_str), Some("sound"));
});

fn with_entry(mut file: Vec<u8>, payload: &[u8]) -> Vec<u8> {
    let head = [payload.len() as u32, crc32fast::hash(payload)].map(u32::to_le_bytes).concat();
    let seal = crc32fast::hash(&[&(file.len() as u64).to_le_bytes()[..], &head].concat());
    file.extend([&head[..], &seal.to_le_bytes(), payload].concat());
    file
}

/// The paths of the messages in a file.
fn read(file: &[u8]) -> Vec<String> {
    let outbox = tempfile::tempdir().expect("a temporary folder");
    fs::create_dir(outbox.path().join("refused")).expect("a folder in it");
    fs::write(outbox.path().join("refused/1.outbox"), file).expect("a file in that");
    let messages = refused(outbox.path()).flatten().map(|it| it.message);
    messages.inspect(|message| drop(Publication::from(message))).map(|message| message.path().to_owned()).collect()
}
