//! Public schemas and messages, with xmllint's verdicts.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use tidings_schemas::{Schema, read_files};

use crate::{skip, validate};

struct Case {
    schema: PathBuf,
    file: PathBuf,
    valid: bool,
}

fn cases() -> Option<Vec<Case>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/cases");
    let Ok(lines) = fs::read_to_string(folder.join("validation.jsonl")) else {
        skip::say("../shared/cases/validation.jsonl is absent");
        return None;
    };
    let case = |line| {
        let case: serde_json::Value = serde_json::from_str(line).expect("each line is JSON");
        let path = |key: &str| folder.join(case[key].as_str().expect("a path is a string"));
        Case { schema: path("schema"), file: path("file"), valid: case["valid"] == true }
    };
    Some(lines.lines().map(case).collect())
}

fn load(path: &Path) -> Schema {
    read_files(path).and_then(|files| Schema::compile(&files)).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn every_verdict_is_xmllints_from_the_file_and_from_its_folder() {
    let Some(cases) = cases() else { return };
    assert!(!cases.is_empty());
    let mut schemas = HashMap::new();
    for case in &cases {
        for path in [&case.schema, case.schema.parent().unwrap()] {
            let schema = schemas.entry(path).or_insert_with(|| load(path));
            let verdict = validate(schema, fs::read(&case.file).unwrap());
            assert_eq!(verdict.is_ok(), case.valid, "{} by {}: {verdict:?}", case.file.display(), path.display());
        }
    }
}

fn lines(file: &Path) -> Vec<String> {
    String::from_utf8_lossy(&fs::read(file).expect("the case exists")).lines().map(str::to_owned).collect()
}

/// Each file in `invalid/` is a valid one with one edit, which lies between the lines that the two have in common.
#[test]
fn each_fault_is_placed_at_its_edit() {
    let Some(cases) = cases() else { return };
    let mut schemas = HashMap::new();
    let edited: Vec<_> = cases.iter().filter(|case| case.file.parent().unwrap().ends_with("invalid")).collect();
    assert!(!edited.is_empty());
    for case in edited {
        let text = lines(&case.file);
        let originals = cases.iter().filter(|other| other.valid && other.schema == case.schema);
        let edits = originals.map(|original| {
            let original = lines(&original.file);
            let before = text.iter().zip(&original).take_while(|(a, b)| a == b).count();
            let after = text.iter().rev().zip(original.iter().rev()).take_while(|(a, b)| a == b).count();
            (before + after, before + 1..=(text.len() - after).max(before + 1))
        });
        let (_, edit) = edits.max_by_key(|(common, _)| *common).unwrap();

        let schema = schemas.entry(&case.schema).or_insert_with(|| load(&case.schema));
        let invalid = validate(schema, fs::read(&case.file).unwrap()).unwrap_err();
        let name = case.file.display();
        assert!(invalid.rule().starts_with("cvc-"), "{name}: {invalid}");
        // An element is missed at the next one.
        let slack = usize::from(name.to_string().contains("missing-element"));
        assert!(edit.contains(&(invalid.line() - slack)), "{name} is edited in lines {edit:?}: {invalid}");
        let there: String = text[invalid.line() - 1].chars().skip(invalid.column() - 1).collect();
        let attribute = format!("attribute {}:", there.split('=').next().unwrap());
        let is_tag = there.starts_with(&format!("<{}", invalid.element()));
        assert!(is_tag || invalid.to_string().contains(&attribute), "{name}: {invalid}");
    }
}
