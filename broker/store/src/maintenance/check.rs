//! Verifying a data folder or a backup, without changing it.

use super::{CATALOG, Effect, Fault, Report, manifest};
use crate::document::{DOCUMENT, DRAFT};
use crate::error::{Result, StoreError};
use crate::memory;
use crate::names::{FORMAT, INCOMPLETE, LOCK, LOGS, LogId, MANIFEST, RESERVE, Root};
use crate::segmented::Pinned;

/// What a file system keeps at its top, which a data folder may be.
pub(super) const LOST_AND_FOUND: &str = "lost+found";

/// Refuses a folder that no broker or backup has finished making.
pub(super) fn recognise(root: &Root) -> Result<()> {
    root.check_complete()?;
    if root.holds(FORMAT)? || root.holds(LOGS)? && root.holds(LOCK)? {
        return Ok(());
    }
    Err(StoreError::unsuitable(&root.path, "is neither a data folder nor a backup; check the path"))
}

pub(super) fn check(root: &Root) -> Result<Report> {
    let mut report = Report { foreign: foreign_names(root)?, ..Report::default() };
    let format = root.format();
    match format.examine()? {
        Some(copies) => report.note_copies(&format.path, &copies, Effect::Fatal),
        None => report.faults.push(Fault::new(&format.path, "it is missing", Effect::Repaired)),
    }
    let is_backup = manifest::check(root, &mut report)?;
    let (logs, documents) = (root.logs()?, root.documents()?);
    let has_catalog = logs.contains(&LogId::CLOUD_CATALOG) || documents.iter().any(|name| name == CATALOG);
    if logs.iter().any(|log| log.is_topic()) && !has_catalog {
        report.faults.push(Fault::new(&root.document(CATALOG).path, "it is missing", Effect::Fatal));
    }
    for document in documents.iter().map(|name| root.document(name)) {
        if let Some(copies) = document.examine()? {
            report.note_copies(&document.path, &copies, Effect::Fatal);
        }
    }
    for id in logs {
        let earlier = report.faults.len();
        match check_log(root, id, is_backup, &mut report) {
            Err(StoreError::Damaged { file, cause }) => report.faults.push(Fault::new(&file, cause, Effect::Fatal)),
            outcome => outcome?,
        }
        for fault in &mut report.faults[earlier..] {
            fault.log = Some(id);
            // The journal holds each change twice.
            if id == LogId::CATALOG && fault.lost_entries == 1 {
                fault.effect = Effect::Harmless;
            }
            fault.lost_positions.take_if(|_| !id.is_topic());
        }
        report.logs += 1;
    }
    Ok(report)
}

fn check_log(root: &Root, id: LogId, is_backup: bool, report: &mut Report) -> Result<()> {
    let folder = root.log_folder(id);
    let reservation = memory::reservation(root.disk.clone(), &folder);
    if let Some(copies) = reservation.examine()? {
        report.note_copies(&reservation.path, &copies, Effect::Fatal);
    }
    Pinned::open(root.disk.clone(), folder)?.map_or(Ok(()), |log| log.audit(is_backup, report))
}

pub(super) fn foreign_names(root: &Root) -> Result<Vec<String>> {
    let mut names = root.list(&root.path)?;
    names.retain(|name| {
        let name = name.strip_suffix(&format!(".{DRAFT}")).unwrap_or(name);
        ![FORMAT, INCOMPLETE, LOCK, LOGS, LOST_AND_FOUND, MANIFEST, RESERVE].contains(&name)
            && !name.ends_with(&format!(".{DOCUMENT}"))
    });
    Ok(names)
}
