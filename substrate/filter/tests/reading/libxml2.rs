//! The reader against libxml2: the same documents are accepted, and give the same trees.

use std::env;
use std::io::{BufWriter, Seek, Write};
use std::process::Command;

use serde_json::Value;
use tidings_filter::XmlError;
use tidings_wire::Limits;

use crate::generate::{Generator, documents_and_edits};
use crate::support::{outline, read_within, real_documents};

pub(crate) fn ask_libxml2(bodies: &[Vec<u8>]) -> Option<Vec<Value>> {
    let python = || Command::new(env::var_os("TIDINGS_TEST_PYTHON").unwrap_or("python3".into()));
    if !python().args(["-c", "import lxml.etree"]).output().is_ok_and(|output| output.status.success()) {
        assert!(env::var("TIDINGS_TEST_TOOLS").as_deref() != Ok("required"), "Python with lxml is required");
        crate::skip::say("Python with lxml is missing");
        return None;
    }
    let mut input = BufWriter::new(tempfile::tempfile().expect("a temporary file"));
    for body in bodies {
        body.iter().try_for_each(|byte| write!(input, "{byte:02x}")).and_then(|()| writeln!(input)).expect("room");
    }
    input.rewind().expect("a seekable file");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reading/libxml2.py");
    let output = python().arg(script).stdin(input.into_inner().expect("room")).output().expect("Python starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Some(answers.map(|answer| answer.expect("a JSON line")).collect())
}

/// Whether this is one of the known cases in which libxml2 departs from the Recommendations.
fn libxml2_departs(body: &[u8], ours: Option<&XmlError>, answer: &Value) -> bool {
    // A `#` in a system identifier is an error, but not one of well-formedness.
    let Some(error) = ours else { return answer["refused"] == "Fragment not allowed" };
    let body = String::from_utf8_lossy(body).replace("\r\n", "\n").replace('\r', "\n");
    let place = body.trim_start_matches('\u{FEFF}').lines().nth(error.line() - 1).unwrap_or_default();
    let (before, message) = (place.chars().take(error.column() - 1).collect::<String>(), error.to_string());
    let is_in = |markup| before.rsplit('<').next().is_some_and(|open| open.starts_with(markup));
    // The grammar asks for a digit after `1.`, a name after NDATA, and qualified names in an attribute list.
    is_in("?xml") && (place.contains("'1.'") || place.contains("\"1.\""))
        || before.trim_end().ends_with("NDATA")
        || message.contains("is neither a name") && (is_in("!ATTLIST") || message.contains("in entity `list`"))
}

/// Returns how many of the bodies are well-formed.
fn compare(bodies: &[Vec<u8>]) -> Option<usize> {
    let answers = ask_libxml2(bodies)?;
    assert_eq!(answers.len(), bodies.len());
    let mut differences = Vec::new();
    for (body, answer) in bodies.iter().zip(&answers) {
        let ours = read_within(body, &Limits::default()).map(|document| outline(&document));
        if ours.as_deref().ok() != answer["tree"].as_str() && !libxml2_departs(body, ours.as_ref().err(), answer) {
            differences.push(format!("{:?}\n  ours: {ours:?}\n  libxml2: {answer}", String::from_utf8_lossy(body)));
        }
    }
    differences.sort_by_key(String::len);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(10)].join("\n")
    );
    Some(answers.iter().filter(|answer| answer["tree"].is_string()).count())
}

#[test]
fn generated_documents_and_edits_of_them() {
    let bodies = documents_and_edits(1, 2000);
    let Some(accepted) = compare(&bodies) else { return };
    assert!((bodies.len() / 5..bodies.len() * 4 / 5).contains(&accepted), "a lopsided sample: {accepted} accepted");
}

#[test]
fn real_documents_are_all_accepted() {
    let bodies = real_documents();
    assert!(compare(&bodies).is_none_or(|accepted| accepted == bodies.len()));
}

#[test]
fn edits_of_real_documents() {
    let mut generator = Generator::new(2);
    let small = real_documents().into_iter().filter(|body| body.len() < 4096);
    compare(&small.flat_map(|body| [(); 10].map(|()| generator.mutate(&body))).collect::<Vec<_>>());
}
