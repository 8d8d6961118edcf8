//! The list of a backup's files, by which one that went missing or was cut short on its travels is noticed.
//!
//! Its body is a line for each file: the length in decimal, a space, and the path within the backup.

use std::path::Path;

use super::{Effect, Fault, Report};
use crate::LogId;
use crate::error::{Context, Result, if_found};
use crate::names::{FORMAT, LOGS, Root};

pub(super) fn write(backup: &Root) -> Result<()> {
    let mut files = vec![backup.path.join(FORMAT)];
    files.extend(backup.documents()?.iter().map(|name| backup.document(name).path));
    for folder in backup.logs()?.into_iter().map(|id| backup.log_folder(id)) {
        files.extend(
            backup.list(&folder)?.iter().filter(|name| !name.ends_with(".index")).map(|name| folder.join(name)),
        );
    }
    let mut lines = String::new();
    for file in &files {
        let name = file.strip_prefix(&backup.path).unwrap_or(file).display();
        lines += &format!("{} {name}\n", length_of(backup, file)?.unwrap_or(0));
    }
    backup.manifest().replace(lines.as_bytes())
}

/// Returns whether there is a manifest.
pub(super) fn check(root: &Root, report: &mut Report) -> Result<bool> {
    let document = root.manifest();
    let Some(copies) = document.examine()? else { return Ok(false) };
    if !copies.both_intact {
        report.faults.push(Fault::new(&document.path, "it fails its checksum", Effect::Harmless));
    }
    let lines = String::from_utf8_lossy(copies.body.as_deref().unwrap_or_default());
    for (length, name) in lines.lines().filter_map(|line| line.split_once(' ')) {
        let file = root.path.join(name);
        let cause = match length_of(root, &file)? {
            Some(found) if length.parse() == Ok(found) => continue,
            Some(found) => format!("it has {found} bytes, and had {length} when the backup was made"),
            None => "it was part of the backup, and is missing".to_owned(),
        };
        let mut folders = name.split('/');
        let log = folders.next().filter(|&first| first == LOGS).and(folders.next()).and_then(LogId::from_folder_name);
        report.faults.push(Fault { log, ..Fault::new(&file, cause, Effect::Lost) });
    }
    Ok(true)
}

fn length_of(root: &Root, file: &Path) -> Result<Option<u64>> {
    if_found(root.disk.open_to_read(file).and_then(|file| file.length())).during("read", file)
}
