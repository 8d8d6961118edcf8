//! Any URL and column are accepted or refused without a panic, and in one line. No database is reached.
//!
//! The input is a URL, a column's name and its XPath, on a line each.

#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use tidings_archive::SqlArchives;
use tidings_core::archive::{Archives, Source};
use tidings_wire::admin::ArchiveOptions;
use tidings_wire::{Limits, LogName};

fuzz_target!(|input: &str| {
    let mut lines = input.splitn(3, '\n');
    let mut options = ArchiveOptions::new(lines.next().unwrap_or_default());
    if let Some(name) = lines.next() {
        options = options.column(name, lines.next().unwrap_or("/a"));
    }
    let source = Source { cloud: "cloud".into(), log: LogName::default(), topic: "topic".into() };
    if let Err(refusal) = SqlArchives::new(Path::new("/data"), &Limits::default()).open(&source, &options) {
        assert!(!refusal.message.contains(char::is_control));
    }
});
