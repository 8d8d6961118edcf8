//! Saying what the schema wanted where a message broke it.
//!
//! Validation keeps nothing that only an error needs. The walk is made again up to the fault, and asked there.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use tidings_filter::Document;
use xsd_schema::{NameId, SchemaSet, TypeKey};

use crate::Invalid;
use crate::compiled::Compiled;
use crate::error::brief;
use crate::walk::{Fault, Step, UNDECLARED, Walk, steps};

/// Alternatives that an explanation lists.
const LISTED: usize = 8;

pub(crate) fn explain(compiled: &Compiled, document: &Document, fault: &Fault) -> Invalid {
    let better = match fault.rule {
        UNDECLARED if fault.message.is_empty() => Some(undeclared(compiled.components(), document, fault.node)),
        "cvc-enumeration-valid" => replay(compiled, document, fault, not_enumerated),
        rule if rule.starts_with("cvc-complex-type.2.4") => replay(compiled, document, fault, out_of_place),
        _ => None,
    };
    Invalid::at(document, fault.node, fault.rule, better.as_deref().unwrap_or(&fault.message))
}

type Question = fn(&mut Walk<'_>, &SchemaSet, &Document, Step) -> Option<String>;

fn replay(compiled: &Compiled, document: &Document, fault: &Fault, ask: Question) -> Option<String> {
    let first = OnceCell::new();
    let mut walk = Walk::new(compiled, document, &first);
    steps(document).take_while(|&step| step != fault.step).try_for_each(|step| walk.take(step)).ok()?;
    ask(&mut walk, compiled.components(), document, fault.step)
}

fn undeclared(components: &SchemaSet, document: &Document, element: u32) -> String {
    let declared = components.namespaces.iter().flat_map(|(&uri, table)| table.elements.keys().map(move |&n| (n, uri)));
    format!("the schema does not declare it{}", instead(components, document, element, declared))
}

fn out_of_place(walk: &mut Walk<'_>, components: &SchemaSet, document: &Document, step: Step) -> Option<String> {
    let expected = walk.runtime.get_expected_elements();
    let expected = expected.iter().map(|element| (element.local_name, element.namespace));
    match step {
        Step::Open(element) => {
            Some(format!("it is not allowed here{}", instead(components, document, element, expected)))
        }
        Step::Close(_) => Some(format!("it ends too soon; expected {}", tags(components, expected)?)),
        _ => None,
    }
}

/// What could stand in place of the element. If only its namespace is wrong, that is all that needs saying.
fn instead(
    components: &SchemaSet,
    document: &Document,
    element: u32,
    expected: impl Iterator<Item = (NameId, Option<NameId>)> + Clone,
) -> String {
    let text = |name| components.name_table.resolve_ref(name);
    let namespace = |uri: &str| if uri.is_empty() { "no namespace".to_owned() } else { format!("\"{}\"", brief(uri)) };
    let namesakes = expected.clone().filter(|&(name, _)| text(name) == document.local_name(element));
    match namesakes.map(|(_, uri)| uri.map_or("", text)).min() {
        Some(wanted) if wanted != document.namespace(element) => {
            format!("; it is in {} and should be in {}", namespace(document.namespace(element)), namespace(wanted))
        }
        _ => tags(components, expected).map(|tags| format!("; expected {tags}")).unwrap_or_default(),
    }
}

fn tags(components: &SchemaSet, names: impl Iterator<Item = (NameId, Option<NameId>)>) -> Option<String> {
    let tags: BTreeSet<_> = names.map(|(name, _)| format!("<{}>", components.name_table.resolve_ref(name))).collect();
    (!tags.is_empty()).then(|| one_of(&tags))
}

fn not_enumerated(walk: &mut Walk<'_>, components: &SchemaSet, document: &Document, step: Step) -> Option<String> {
    let (node, info) = match step {
        Step::Close(element) => (element, walk.runtime.validate_end_element()),
        Step::Attribute(attribute) => {
            let (name, namespace) = walk.name(attribute);
            (attribute, walk.runtime.validate_attribute_by_id(name, namespace, document.value(attribute)?))
        }
        _ => return None,
    };
    let simple = |key| match key {
        Some(TypeKey::Simple(key)) => components.arenas.get_simple_type(key),
        _ => None,
    };
    let ancestry = std::iter::successors(simple(info.schema_type), |derived| simple(derived.resolved_base_type));
    let allowed = ancestry.take(components.arenas.simple_types.len()).find_map(|it| it.facets.enumeration.as_ref())?;
    let allowed = allowed.values.iter().cloned().collect();
    Some(format!("\"{}\" is not {}", brief(&document.string_value(node)), one_of(&allowed)))
}

fn one_of(choices: &BTreeSet<String>) -> String {
    let listed = choices.iter().take(LISTED).map(|choice| brief(choice)).collect::<Vec<_>>().join(", ");
    match choices.len() {
        1 => listed,
        ..=LISTED => format!("one of {listed}"),
        _ => format!("one of {listed}, ..."),
    }
}
