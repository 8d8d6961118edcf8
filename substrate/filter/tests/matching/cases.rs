//! Real documents, with the answers on which libxml2 and the JDK agree.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tidings_filter::{Filter, Routing, Verdict};
use tidings_wire::Limits;

use crate::routing::{passes, tags};
use crate::support::{Message, PLENTY, compile, index_of, xpath};

fn lines(file: &Path) -> Vec<Value> {
    fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The filters with their cases, and the documents with the ids of the cases that match them.
struct Cases {
    folder: PathBuf,
    cases: Vec<Value>,
    filters: Vec<Arc<Filter>>,
    documents: Vec<Value>,
}

fn load() -> Option<Cases> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/cases");
    if !folder.exists() {
        crate::skip::say(format_args!("{} is absent", folder.display()));
        return None;
    }
    let cases = lines(&folder.join("filters.jsonl"));
    let compile_case = |case: &Value| {
        let bindings = case["ns"].as_object().unwrap().iter();
        let filters = xpath(case["xpath"].as_str().unwrap());
        compile(&bindings.fold(filters, |filters, (prefix, uri)| filters.namespace(prefix, uri.as_str().unwrap())))
    };
    let filters = cases.iter().map(compile_case).collect();
    let documents = lines(&folder.join("expected.jsonl"));
    assert!(!documents.is_empty());
    Some(Cases { folder, cases, filters, documents })
}

/// Fields for the names that an XPath mentions, each as wide as it can be and as the XPath spells it.
fn fields_near(case: &Value) -> Vec<String> {
    let source = case["xpath"].as_str().unwrap();
    let names = source.split(|c: char| !(c.is_alphanumeric() || "@:_-".contains(c)));
    let wide = |name: &str| {
        format!("//{}*:{}", &name[..name.starts_with('@').into()], name.rsplit([':', '@']).next().unwrap())
    };
    let start = source.split(['[', '=']).next().unwrap().to_owned();
    names.flat_map(|name| [format!("//{name}"), wide(name)]).chain([start]).collect()
}

#[test]
fn routing_on_any_name_in_a_filter_loses_none_of_its_matches() {
    let Some(Cases { folder, cases, filters, documents }) = load() else { return };
    let read = |document: &Value| Message::new(fs::read(folder.join(document["file"].as_str().unwrap())).unwrap());
    let mut messages: Vec<_> = documents.iter().map(read).collect();
    let (mut routed, mut kept) = (0, 0);
    for (case, filter) in cases.iter().zip(&filters) {
        let namespaces = filter.filters().namespaces;
        let compile = |field| Routing::compile(&[field], &namespaces, &Limits::default()).ok();
        let mut routings: Vec<_> = fields_near(case).into_iter().filter_map(compile).collect();
        routings.retain(|routing| routing.needs(filter).is_some());
        routed += usize::from(!routings.is_empty());
        for (document, message) in documents.iter().zip(&mut messages) {
            if !routings.is_empty() && document["matches"].as_array().unwrap().contains(&case["id"]) {
                for routing in &routings {
                    let passes = passes(routing, filter, tags(routing, message).as_ref());
                    assert_ne!(passes, Some(false), "{case} on {}: {routing:?}", document["file"]);
                    kept += usize::from(passes.is_some());
                }
            }
        }
    }
    println!("{routed} of {} filters routed, {kept} matches kept", cases.len());
    assert!(routed > cases.len() / 10 && kept > routed, "{routed} filters routed, {kept} matches kept");
}

#[test]
fn the_evaluator_and_the_index_give_every_expected_answer() {
    let Some(Cases { folder, cases, filters, documents }) = load() else { return };
    let mut index = index_of(filters.iter().cloned());
    for document in &documents {
        let file = document["file"].as_str().unwrap();
        let matches = document["matches"].as_array().unwrap();
        let mut message = Message::new(fs::read(folder.join(file)).unwrap());
        let mut expected = Vec::new();
        for (key, (case, filter)) in (0..).zip(cases.iter().zip(&filters)) {
            let verdict = if matches.contains(&case["id"]) { Verdict::Match } else { Verdict::NoMatch };
            assert_eq!(filter.evaluate(&mut message.subject(), PLENTY), verdict, "{case} on {file}");
            expected.extend((verdict == Verdict::Match).then_some((key, verdict)));
        }
        assert_eq!(message.through(&mut index), expected, "{file}");
    }
    let scanned = (documents.len() * filters.len()) as u64;
    assert!(index.evaluations() < scanned / 4, "{} evaluations, against {scanned} for a scan", index.evaluations());
}
