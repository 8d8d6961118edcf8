//! Writes what was received to files: each whole or absent, inside its folder, and never over another.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tidings_client::services::Bundling;
use tidings_client::{Attachments, Message, Value};

use crate::console::printable;

/// Bytes kept of an attachment's name, of the 255 that file systems allow.
const LONGEST_NAME: usize = 200;

pub(super) fn save_message(folder: &Path, message: &Message) -> anyhow::Result<()> {
    let file = make_place(folder, message)?;
    match message.headers().get(Bundling::COUNT_HEADER) {
        // A bundle has its last event's position, and an earlier run may have ended another one there.
        Some(Value::Integer(count)) if fs::read(&file).is_ok_and(|earlier| earlier != message.body()) => {
            save(&file.with_added_extension(count.to_string()), message.body())
        }
        _ => save(&file, message.body()),
    }
}

/// Saves the attachments, and says where the body belongs. That goes last, so that whoever sees it finds them.
pub(super) fn make_place(folder: &Path, message: &Message) -> anyhow::Result<PathBuf> {
    let name = format!("{}-{}", message.topic(), message.position());
    if !message.attachments().is_empty() {
        let beside = folder.join(format!("{name}.attachments"));
        make_folder(&beside)?;
        save_attachments(&beside, message.attachments())?;
        sync_folder(&beside)?;
    }
    Ok(folder.join(name))
}

pub(crate) fn save_attachments(folder: &Path, attachments: Attachments<'_>) -> anyhow::Result<()> {
    let mut taken = HashSet::new();
    for (number, attachment) in (1..).zip(attachments) {
        let mut name = harmless(attachment.name);
        // Some file systems ignore case.
        while !taken.insert(name.to_lowercase()) {
            name = format!("{number}-{name}");
        }
        save(&folder.join(name), attachment.bytes)?;
    }
    Ok(())
}

/// A publisher's name for a file, without folders or control characters, and neither hidden nor like a flag.
fn harmless(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default().replace(char::is_control, "_");
    // The end is what says the file's type.
    let end = &last[last.ceil_char_boundary(last.len().saturating_sub(LONGEST_NAME))..];
    if end.is_empty() || end.starts_with(['.', '-']) { format!("_{end}") } else { end.to_owned() }
}

pub(crate) fn make_folder(folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", shown(folder)))
}

/// Makes the names in a folder survive a loss of power.
pub(super) fn sync_folder(folder: &Path) -> anyhow::Result<()> {
    File::open(folder).and_then(|it| it.sync_all()).with_context(|| format!("cannot sync {}", shown(folder)))
}

/// Makes `file` whole or not at all. One that exists stays, and must hold the same.
pub(crate) fn save(file: &Path, content: &[u8]) -> anyhow::Result<()> {
    let failed = || format!("cannot write {}", shown(file));
    if !create(file, content).with_context(failed)? {
        bail!(
            "{}: it exists with other content, as when a topic was deleted and made again; \
             move the old files away or give another --out folder",
            failed()
        );
    }
    Ok(())
}

/// Returns whether the file now holds `content`.
fn create(file: &Path, content: &[u8]) -> io::Result<bool> {
    let folder = file.parent().unwrap_or(Path::new("."));
    let mut part = tempfile::Builder::new().prefix(".part-").make_in(folder, |path| File::create_new(path))?;
    part.write_all(content)?;
    part.as_file().sync_data()?;
    match part.persist_noclobber(file).map_err(|failure| failure.error) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) => Ok(fs::metadata(file)?.len() == content.len() as u64 && fs::read(file)? == content),
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
