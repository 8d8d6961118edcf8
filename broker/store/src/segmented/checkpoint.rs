//! A log's checkpoint: what its owner made of the entries up to some index, so that it need not read them again.

use super::files::Files;
use crate::document::{DRAFT, Document};
use crate::error::{Context, Result, StoreError, if_found};

/// The ending of a checkpoint that could not be read.
const SET_ASIDE: &str = "damaged";

pub(super) fn document(files: &Files) -> Document {
    Document { disk: files.disk.clone(), path: files.folder.join("checkpoint"), magic: b"TIDCHECK" }
}

pub(super) fn read(files: &Files) -> Result<Option<Vec<u8>>> {
    let document = document(files);
    let outcome = document.read();
    if let Err(StoreError::Damaged { .. }) = outcome {
        let aside = document.path.with_added_extension(SET_ASIDE);
        files.disk.rename(&document.path, &aside).during("rename", &document.path)?;
        files.sync_folder()?;
    }
    outcome
}

pub(super) fn remove(files: &Files) -> Result<()> {
    let path = document(files).path;
    if_found(files.disk.remove(&path)).during("remove", &path)?.map_or(Ok(()), |()| files.sync_folder())
}

/// Frees the space of a checkpoint that a crash interrupted.
pub(super) fn remove_draft(files: &Files) -> Result<()> {
    let draft = document(files).path.with_added_extension(DRAFT);
    if_found(files.disk.remove(&draft)).during("remove", &draft).map(drop)
}
