//! The files, folders and standard input that a command is given.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tidings_wire::Refusal;
use tidings_wire::units::show_size;
use walkdir::{DirEntry, WalkDir};

use crate::console::printable;

/// A file, or standard input as `-`.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    pub(crate) path: PathBuf,
    /// Why the walk of a folder could not enter it. It is reported in its turn, when it is opened.
    obstacle: Option<String>,
}

/// The paths name only folders, and those hold nothing to read.
#[derive(Debug, thiserror::Error)]
#[error("there are no files in {0}, hidden ones aside")]
pub(crate) struct NoFiles(String);

/// The inputs that `paths` name. A folder stands for the files below it, by name, without the hidden ones and
/// those in the folder `except`.
pub(crate) fn expand(paths: &[PathBuf], except: Option<&Path>) -> Result<Vec<Input>, NoFiles> {
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let except = except.and_then(|folder| folder.canonicalize().ok());
    let is_excepted = |path: &Path| except.as_ref().is_some_and(|it| path.canonicalize().is_ok_and(|path| path == *it));
    let is_skipped =
        |entry: &DirEntry| is_hidden(entry.path()) || (entry.file_type().is_dir() && is_excepted(entry.path()));
    let mut inputs = Vec::new();
    for path in paths {
        if !path.is_dir() {
            inputs.push(Input::new(path.clone()));
            continue;
        }
        let walk = WalkDir::new(path).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !is_skipped(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_file() => inputs.push(Input::new(entry.into_path())),
                Ok(_) => {}
                Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => {}
                Err(error) => {
                    inputs.push(Input { path: error.path().unwrap_or(path).to_owned(), obstacle: Some(cause(&error)) });
                }
            }
        }
    }
    if inputs.is_empty() {
        let folders: Vec<_> = paths.iter().map(|path| printable(&path.to_string_lossy())).collect();
        return Err(NoFiles(folders.join(" or ")));
    }
    Ok(inputs)
}

fn cause(error: &walkdir::Error) -> String {
    match (error.loop_ancestor(), error.io_error()) {
        (Some(folder), _) => format!("the link leads back to {}, which holds it; remove the link", folder.display()),
        (_, Some(cause)) => cause.to_string(),
        _ => error.to_string(),
    }
}

impl Input {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, obstacle: None }
    }

    pub(crate) fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// The whole content, byte for byte.
    pub(crate) fn read(&self, largest: usize) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.open()?.take(largest as u64 + 1).read_to_end(&mut content)?;
        if content.len() > largest { Err(too_large(largest)) } else { Ok(content) }
    }

    /// The whole content as text, however its editor has saved it. `largest` is whole mebibytes.
    pub(crate) fn text(&self, largest: usize) -> Result<String, String> {
        let bytes = self.read(largest).map_err(|cause| match cause.kind() {
            io::ErrorKind::FileTooLarge => format!("the file is larger than {} MiB", largest >> 20),
            _ => cause.to_string(),
        })?;
        let mut text = String::new();
        let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes.as_slice());
        if decoder.read_to_string(&mut text).is_err() || text.contains('\0') {
            return Err("this is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8".to_owned());
        }
        // Or a string of several lines would change with the editor that saved it.
        Ok(text.replace("\r\n", "\n"))
    }

    /// Its lines. A byte order mark is dropped, and UTF-16 becomes UTF-8.
    pub(crate) fn lines(&self, longest: usize) -> io::Result<Lines> {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self.open()?);
        Ok(Lines { reader: BufReader::with_capacity(64 << 10, Box::new(decoded)), number: 0, longest })
    }

    pub(crate) fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        if let Some(obstacle) = &self.obstacle {
            return Err(io::Error::other(obstacle.clone()));
        }
        Ok(if self.is_stdin() { Box::new(io::stdin()) } else { Box::new(File::open(&self.path)?) })
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_stdin() {
            "standard input".to_owned()
        } else {
            printable(&self.path.to_string_lossy())
        })
    }
}

/// The lines that are not blank, each with its number and without its line end.
pub(crate) struct Lines {
    reader: BufReader<Box<dyn Read>>,
    number: usize,
    longest: usize,
}

impl Iterator for Lines {
    type Item = (usize, io::Result<Vec<u8>>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.number += 1;
            match self.read_line().transpose()? {
                Ok(line) if line.trim_ascii().is_empty() => {}
                line => return Some((self.number, line)),
            }
        }
    }
}

impl Lines {
    fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        if (&mut self.reader).take(self.longest as u64 + 2).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let is_whole = line.pop_if(|byte| *byte == b'\n').is_some();
        line.pop_if(|byte| *byte == b'\r');
        if line.len() <= self.longest {
            return Ok(Some(line));
        } else if !is_whole {
            self.reader.skip_until(b'\n')?;
        }
        Err(too_large(self.longest))
    }
}

pub(crate) fn too_large(largest: usize) -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        Refusal::limit("the body", show_size(largest as u64), "limits.message_size"),
    )
}
