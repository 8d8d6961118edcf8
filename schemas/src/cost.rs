//! Refusing a schema that would take too long to compile, before the compiler starts on it.
//!
//! The compiler copies a group wherever it is used and writes out small repetitions, so a few lines can describe a model
//! of any size. Patterns cannot backtrack, but each may compile to megabytes.

use std::collections::HashMap;

use regex_automata::nfa::thompson::{self, NFA};
use xsd_schema::regex_convert::{ConvertOptions, convert_xml_pattern, validate_xml_pattern_syntax};

use crate::SchemaError;
use crate::error::brief;
use crate::source::Source;

/// Parts of one type or group, with everything that it refers to written out.
const MAX_PARTS: u64 = 2_000;
/// The squares of the parts of every type, added up: checking that a model is unambiguous compares its parts in pairs.
const MAX_PAIRS: u64 = 8_000_000;
/// Steps from a component through those that it holds or refers to.
const MAX_DEPTH: usize = 256;
/// The compiler counts repetitions above this number, and writes out the others.
const WRITTEN_OUT: u64 = 16;
/// Bytes of one pattern as written.
const MAX_PATTERN: usize = 4 << 10;
/// Bytes of a schema's patterns together, as automata.
const MAX_AUTOMATA: usize = 32 << 20;

pub(crate) fn check(sources: &[Source]) -> Result<(), SchemaError> {
    let mut scale = Scale::new(sources);
    let (mut pairs, mut automata) = (0, 0);
    for source in sources {
        for node in source.root..source.document.end(source.root) {
            match source.keyword(node) {
                "complexType" | "simpleType" | "group" | "attributeGroup" => {
                    let parts = scale.parts(source, node, 0)?;
                    pairs += if source.keyword(node) == "complexType" { parts * parts } else { 0 };
                    if pairs > MAX_PAIRS {
                        return Err(source.error(node, "the schema has too many large types; give only those in use"));
                    }
                }
                "pattern" => {
                    let pattern = source.attribute(node, "value").unwrap_or_default();
                    automata += automaton_size(pattern, MAX_AUTOMATA.saturating_sub(automata)).map_err(|problem| {
                        source.error(node, format_args!("the pattern \"{}\" {problem}", brief(pattern)))
                    })?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn automaton_size(pattern: &str, room: usize) -> Result<usize, String> {
    if pattern.len() > MAX_PATTERN {
        return Err(format!("is longer than {MAX_PATTERN} bytes; split it into several"));
    }
    validate_xml_pattern_syntax(pattern).map_err(|problem| format!("is malformed: {problem}"))?;
    let converted = convert_xml_pattern(pattern, ConvertOptions::xsd_v1_0());
    match NFA::compiler().configure(thompson::Config::new().nfa_size_limit(Some(room))).build(&converted) {
        Ok(automaton) => Ok(automaton.memory_usage() + converted.len()),
        Err(error) if error.size_limit().is_some() => Err(format!(
            "takes the schema's patterns past {} MiB when compiled; use maxLength in place of a large count",
            MAX_AUTOMATA >> 20
        )),
        Err(_) => Err("is malformed, or nested too deeply".to_owned()),
    }
}

/// A component's kind, namespace and name.
type Name<'a> = (&'a str, &'a str, &'a str);

/// The kind under which an element's name leads to the elements that may stand in for it.
const SUBSTITUTES: &str = "substitutes";

/// Counts the parts of components.
struct Scale<'a> {
    /// A name has several definitions if it is redefined.
    definitions: HashMap<Name<'a>, Vec<(&'a Source, u32)>>,
    known: HashMap<Name<'a>, u64>,
}

impl<'a> Scale<'a> {
    fn new(sources: &'a [Source]) -> Self {
        let mut definitions: HashMap<_, Vec<_>> = HashMap::new();
        for source in sources {
            for node in source.root..source.document.end(source.root) {
                let kind = match source.keyword(node) {
                    "complexType" | "simpleType" => "type",
                    kind @ ("group" | "attributeGroup") => kind,
                    "element" => {
                        if let Some(head) = source.attribute(node, "substitutionGroup") {
                            let head = resolve(source, node, SUBSTITUTES, head.trim());
                            definitions.entry(head).or_default().push((source, node));
                        }
                        continue;
                    }
                    _ => continue,
                };
                if let Some(name) = source.attribute(node, "name") {
                    definitions.entry((kind, source.namespace(), name.trim())).or_default().push((source, node));
                }
            }
        }
        Self { definitions, known: HashMap::new() }
    }

    fn parts(&mut self, source: &'a Source, node: u32, depth: usize) -> Result<u64, SchemaError> {
        if depth > MAX_DEPTH {
            return Err(source.error(node, "types and groups are nested too deeply here; shorten the chain"));
        }
        let keyword = source.keyword(node);
        let (kind, references) = match keyword {
            "any" | "attribute" => return Ok(copies(source, node)),
            "element" => (SUBSTITUTES, source.attribute(node, "ref")),
            "group" | "attributeGroup" => (keyword, source.attribute(node, "ref")),
            "extension" | "restriction" => ("type", source.attribute(node, "base")),
            "union" => ("type", source.attribute(node, "memberTypes")),
            "list" => ("type", source.attribute(node, "itemType")),
            "complexType" | "simpleType" | "complexContent" | "simpleContent" | "sequence" | "choice" | "all" => {
                ("", None)
            }
            _ => return Ok(0),
        };
        let mut parts = 1;
        for reference in references.unwrap_or_default().split_whitespace() {
            // A file without a namespace takes that of the file that includes it, so its components are tried too.
            let name = resolve(source, node, kind, reference);
            parts += self.parts_of(name, depth)?.max(self.parts_of((kind, "", name.2), depth)?);
        }
        if keyword != "element" {
            for child in source.document.children(node) {
                parts += self.parts(source, child, depth + 1)?;
            }
        } else if let Some(name) =
            source.attribute(node, "name").filter(|_| source.document.parent(node) == Some(source.root))
        {
            // An element's type is a model of its own, but a substitute brings its own substitutes.
            parts += self.parts_of((SUBSTITUTES, source.namespace(), name.trim()), depth)?;
        }
        parts *= copies(source, node);
        if parts > MAX_PARTS {
            let problem = format_args!(
                "this has more than {MAX_PARTS} parts once its groups, base types, substitutes and counts are written out; \
                 move some into an element of their own, or use maxOccurs=\"unbounded\""
            );
            return Err(source.error(node, problem));
        }
        Ok(parts)
    }

    fn parts_of(&mut self, name: Name<'a>, depth: usize) -> Result<u64, SchemaError> {
        // A reference back to a name that is being counted finds neither: it is a redefinition's, or an error.
        let Some(definitions) = self.definitions.remove(&name) else {
            return Ok(self.known.get(&name).copied().unwrap_or(0));
        };
        let mut parts = 0;
        for (source, node) in definitions {
            parts += self.parts(source, node, depth + 1)?;
        }
        self.known.insert(name, parts);
        Ok(parts)
    }
}

/// How many times a particle is written out.
fn copies(source: &Source, node: u32) -> u64 {
    let bound = |name| source.attribute(node, name).and_then(|text| text.trim().parse::<u64>().ok()).unwrap_or(1);
    let written = |count| if count > WRITTEN_OUT { 2 } else { count };
    written(bound("minOccurs")).max(written(bound("maxOccurs"))).max(1)
}

fn resolve<'a>(source: &'a Source, node: u32, kind: &'a str, reference: &'a str) -> Name<'a> {
    let (document, (prefix, local)) = (&source.document, reference.split_once(':').unwrap_or(("", reference)));
    let namespace = std::iter::successors(Some(node), |&node| document.parent(node))
        .flat_map(|node| document.declarations(node))
        .find(|&binding| document.binding_prefix(binding) == prefix)
        .map_or("", |binding| document.binding_uri(binding));
    (kind, namespace, local)
}
