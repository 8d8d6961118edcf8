//! The schemas in `xsd/`.

use std::fs;
use std::path::{Path, PathBuf};

use tidings_schemas::{Schema, read_files};

use crate::validate;

fn here(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub(crate) fn shipped(name: &str) -> (Schema, String) {
    let files = read_files(&here(&format!("xsd/{name}.xsd"))).expect("the schema ships");
    let sample = fs::read_to_string(here(&format!("xsd/{name}.xml"))).expect("its sample ships");
    (Schema::compile(&files).expect("it compiles"), sample)
}

/// Each edit is what it replaces, with what, and the line and rule that it then breaks.
fn check(name: &str, edits: &[(&str, &str, usize, &str)]) {
    let (schema, sample) = shipped(name);
    assert_eq!(validate(&schema, &sample), Ok(()));
    for &(old, new, line, rule) in edits {
        let invalid = validate(&schema, sample.replace(old, new)).expect_err(new);
        assert_eq!((invalid.line(), invalid.rule()), (line, rule), "{invalid}");
    }
}

#[test]
fn alarm() {
    check(
        "alarm",
        &[
            (" id=\"1045\"", "", 2, "cvc-complex-type.4"),
            ("ne-9", "ne 9", 3, "cvc-pattern-valid"),
            ("2026-03-01", "2026-02-30", 4, "cvc-datatype-valid"),
            ("MAJOR", "Awful", 5, "cvc-enumeration-valid"),
            ("<cause>temperatureUnacceptable</cause>", "", 7, "cvc-complex-type.2.4"),
        ],
    );
}

#[test]
fn post() {
    check(
        "post",
        &[
            ("campus-news", "Campus News", 2, "cvc-pattern-valid"),
            ("Noor Haddad", " ", 4, "cvc-minLength-valid"),
            ("Bring", "<b/>", 9, "cvc-complex-type.2.4"),
            ("https:", "javascript:", 12, "cvc-pattern-valid"),
        ],
    );
}

#[test]
fn registration() {
    check(
        "registration",
        &[
            ("S0412977", "412977", 3, "cvc-pattern-valid"),
            ("\"15\"", "\"31\"", 8, "cvc-maxInclusive-valid"),
            ("audit", "skip", 9, "cvc-enumeration-valid"),
            ("MATH-210", "CS-340", 9, "cvc-identity-constraint.4.2.2"),
        ],
    );
}

#[test]
fn the_command_lines_sample_alarms_are_valid() {
    let (schema, _) = shipped("alarm");
    let samples = fs::read_dir(here("../cli/samples")).unwrap().map(|entry| entry.unwrap().path());
    let alarms: Vec<_> =
        samples.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("alarm-")).collect();
    assert!(!alarms.is_empty());
    for path in alarms {
        assert_eq!(validate(&schema, fs::read(&path).unwrap()), Ok(()), "{}", path.display());
    }
}
