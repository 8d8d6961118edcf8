//! Gathering a schema's files from the operator's disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use crate::source::{Location, MAX_BYTES, Source, check_size};
use crate::{SchemaError, SchemaFile};

/// Reads the files of a schema, in the order of their names.
///
/// A folder gives every `.xsd` below it. A file gives itself and whatever it imports, includes or redefines by a
/// relative location, directly or not. A location that leads to no file is left for [`Schema::compile`] to resolve or
/// report; a URL is never fetched. Each text is decoded, and has a line feed at the end of each line.
///
/// [`Schema::compile`]: crate::Schema::compile
pub fn read_files(path: &Path) -> Result<Vec<SchemaFile>, SchemaError> {
    let start = fs::canonicalize(path).map_err(|error| unreadable(path, error))?;
    let mut texts = Texts::default();
    if start.is_dir() {
        texts.read_folder(&start)?;
    } else {
        texts.follow(start.clone())?;
    }
    if texts.by_path.is_empty() {
        return Err(SchemaError::in_file(&path.to_string_lossy(), "this folder holds no .xsd file"));
    }
    let holds_all = |folder: &&Path| texts.by_path.keys().all(|path| path != folder && path.starts_with(folder));
    let depth = start.ancestors().find(holds_all).map_or(0, |folder| folder.components().count());
    let name = |path: &Path| path.iter().skip(depth).map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
    Ok(texts.by_path.into_iter().map(|(path, text)| SchemaFile::new(name(&path), text)).collect())
}

#[derive(Default)]
struct Texts {
    by_path: BTreeMap<PathBuf, String>,
    bytes: usize,
}

impl Texts {
    fn read_folder(&mut self, folder: &Path) -> Result<(), SchemaError> {
        // Hidden entries are editors' copies, or the second view that a mounted Kubernetes volume has of its files.
        let is_shown = |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in WalkDir::new(folder).min_depth(1).follow_links(true).into_iter().filter_entry(is_shown) {
            let entry = entry.map_err(|error| unreadable(folder, error))?;
            let is_xsd = entry.path().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xsd"));
            if is_xsd && entry.file_type().is_file() {
                self.read(entry.path())?;
            }
        }
        Ok(())
    }

    fn follow(&mut self, first: PathBuf) -> Result<(), SchemaError> {
        let mut waiting = vec![first];
        while let Some(path) = waiting.pop() {
            if self.by_path.contains_key(&path) {
                continue;
            }
            for directive in self.read(&path)?.directives() {
                if let Some(Location::Relative(relative)) = directive.location.map(Location::new) {
                    waiting.extend(find(&path, &relative));
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, path: &Path) -> Result<Source, SchemaError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(path, error))?;
        self.bytes += bytes.len();
        check_size(self.by_path.len() + 1, self.bytes)?;
        let source = Source::decode(&path.to_string_lossy(), &bytes)?;
        self.by_path.insert(path.to_owned(), source.document.source().to_owned());
        Ok(source)
    }
}

/// The file that `relative` names from the file `from`, as the disk spells it: schemas that were written on Windows
/// are often careless of case.
fn find(from: &Path, relative: &str) -> Option<PathBuf> {
    let mut path = from.parent()?.to_owned();
    for component in Path::new(relative).components() {
        match component {
            Component::ParentDir => _ = path.pop(),
            Component::Normal(wanted) => {
                let names = fs::read_dir(&path).ok()?.flatten().map(|entry| entry.file_name());
                let alike = names.filter(|name| name.eq_ignore_ascii_case(wanted));
                path.push(alike.min_by_key(|name| (name != wanted, name.clone()))?);
            }
            _ => {}
        }
    }
    path.is_file().then_some(path)
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> SchemaError {
    SchemaError::new(format_args!("cannot read {}: {error}", path.display()))
}
