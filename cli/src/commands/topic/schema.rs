//! `tidings topic schema`

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use anyhow::ensure;
use regex::Regex;
use tidings_client::admin::SchemaFile;

use crate::console::{counted, printable, say};
use crate::listing::{Format, write_json};
use crate::receiving::files::{make_folder, save};

pub(super) fn give(files: &[SchemaFile], folder: Option<PathBuf>, format: Format) -> anyhow::Result<()> {
    if let Some(folder) = &folder {
        write_into(folder, files)?;
        say(format_args!("wrote {} into {}", counted(files.len() as u64, "file"), folder.display()));
    }
    let mut out = io::stdout().lock();
    for file in files {
        if format.json {
            write_json(&mut out, file)?;
        } else if folder.is_none() {
            if files.len() > 1 {
                writeln!(out, "==> {} <==", printable(&file.name))?;
            }
            writeln!(out, "{}", as_utf8(&file.text).trim_end_matches('\n'))?;
        }
    }
    Ok(())
}

fn write_into(folder: &Path, files: &[SchemaFile]) -> anyhow::Result<()> {
    for file in files {
        let stays_inside = Path::new(&file.name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(stays_inside, "the name `{}` would leave the folder; use --json", printable(&file.name));
    }
    for file in files {
        let path = folder.join(&file.name);
        make_folder(path.parent().unwrap_or(folder))?;
        save(&path, as_utf8(&file.text).as_bytes())?;
    }
    Ok(())
}

/// The broker keeps decoded text, whose declaration may still name the encoding that the file had.
fn as_utf8(text: &str) -> Cow<'_, str> {
    static DECLARED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\A(<\?xml\s[^>]*?encoding\s*=\s*["'])([\w.-]+)"#).expect("the expression is constant")
    });
    match DECLARED.captures(text) {
        Some(found) if !found[2].eq_ignore_ascii_case("utf-8") => DECLARED.replace(text, "${1}UTF-8"),
        _ => text.into(),
    }
}
