//! A replica's record: who it is and who the others are, in its owner's encoding.

use super::files::Files;
use crate::document::Document;

pub(super) fn document(files: &Files) -> Document {
    Document { disk: files.disk.clone(), path: files.folder.join("replica"), magic: b"TIDREPLC" }
}
