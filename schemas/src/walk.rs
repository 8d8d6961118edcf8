//! Taking the validator through a document's tape.

use std::cell::OnceCell;

use tidings_filter::{Document, NodeKind};
use xsd_schema::namespace::context::NamespaceContextSnapshot;
use xsd_schema::parser::location::SourceLocation;
use xsd_schema::validation::{ValidationError, ValidationRuntime, ValidationSink, ValidationWarning};
use xsd_schema::{NameId, SchemaSet, TypeKey};

use crate::Invalid;
use crate::base64::{attribute_type, is_base64, unwrapped};
use crate::compiled::Compiled;
use crate::source::outermost;

pub(crate) const XSI_NAMESPACE: &str = "http://www.w3.org/2001/XMLSchema-instance";
/// The rule that the outermost element must be declared.
pub(crate) const UNDECLARED: &str = "cvc-elt.1";

/// Namespace declarations in scope. The validator copies them for each element.
const MAX_DECLARATIONS: usize = 1024;
/// Digits in a row. Reading an integer takes time by the square of its length.
const MAX_DIGITS: usize = 100_000;

/// One thing that the validator is told, about a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Open(u32),
    Attribute(u32),
    EndAttributes(u32),
    Text(u32),
    Close(u32),
    Finish,
}

/// The first broken rule.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) step: Step,
    /// An element or an attribute. It may lie before the step: a reference is known to dangle only at the end.
    pub(crate) node: u32,
    pub(crate) rule: &'static str,
    pub(crate) message: String,
}

pub(crate) fn check(compiled: &Compiled, document: &Document) -> Result<(), Fault> {
    let (root, components) = (outermost(document), compiled.components());
    let known = |name| components.name_table.get(name);
    let namespace = Some(document.namespace(root)).filter(|uri| !uri.is_empty());
    // The validator would accept an undeclared element that names its own type with `xsi:type`.
    let declaration = match (namespace.map(known), known(document.local_name(root))) {
        (Some(None), _) | (_, None) => None,
        (namespace, Some(name)) => components.lookup_element(namespace.flatten(), name),
    };
    if declaration.is_none() {
        return Err(Fault { step: Step::Open(root), node: root, rule: UNDECLARED, message: String::new() });
    }
    let first = OnceCell::new();
    let mut walk = Walk::new(compiled, document, &first);
    steps(document).try_for_each(|step| walk.take(step))
}

/// The steps of a document, in order.
pub(crate) fn steps(document: &Document) -> impl Iterator<Item = Step> {
    let root = outermost(document);
    let mut next = root + 1;
    let mut open = root;
    std::iter::successors(Some(Step::Open(root)), move |&last| {
        match last {
            Step::Finish => return None,
            Step::Close(element) if element == root => return Some(Step::Finish),
            Step::Close(element) => open = document.parent(element)?,
            Step::Open(_) | Step::Attribute(_) => {
                if next == document.end(open) || document.kind(next) != NodeKind::Attribute {
                    return Some(Step::EndAttributes(open));
                }
            }
            Step::EndAttributes(_) | Step::Text(_) => {}
        }
        while next < document.end(open) {
            let node = next;
            next += 1;
            match document.kind(node) {
                NodeKind::Element => {
                    open = node;
                    return Some(Step::Open(node));
                }
                NodeKind::Attribute => return Some(Step::Attribute(node)),
                NodeKind::Text => return Some(Step::Text(node)),
                _ => {}
            }
        }
        Some(Step::Close(open))
    })
}

/// Keeps the first error.
pub(crate) struct First<'a>(&'a OnceCell<ValidationError>);

impl ValidationSink for First<'_> {
    fn on_error(&mut self, error: ValidationError) {
        let _ = self.0.set(error);
    }

    fn on_warning(&mut self, _: ValidationWarning) {}
}

pub(crate) struct Walk<'a> {
    pub(crate) runtime: ValidationRuntime<'a, First<'a>>,
    components: &'a SchemaSet,
    document: &'a Document,
    first: &'a OnceCell<ValidationError>,
    /// The URI of each of the document's bindings, so that a long one is looked up once.
    uris: Vec<Option<NameId>>,
    scope: NamespaceContextSnapshot,
    /// For each open element that declares namespaces: itself, and the default and the number of prefixes outside it.
    outer_scopes: Vec<(u32, Option<NameId>, usize)>,
    /// The digits with which the current value ends so far. Comments may split a value.
    digits: usize,
    mentions_base64: bool,
    /// The type of the element that was opened last, while that is open and base64 is possible.
    element_type: Option<TypeKey>,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(compiled: &'a Compiled, document: &'a Document, first: &'a OnceCell<ValidationError>) -> Self {
        let components = compiled.components();
        let uris = (0..document.binding_count()).map(|binding| document.binding_uri(binding));
        Self {
            runtime: compiled.validator().start_run(First(first)),
            components,
            document,
            first,
            uris: uris.map(|uri| (!uri.is_empty()).then(|| components.name_table.add(uri))).collect(),
            scope: NamespaceContextSnapshot::default(),
            outer_scopes: Vec::new(),
            digits: 0,
            mentions_base64: compiled.mentions_base64,
            element_type: None,
        }
    }

    pub(crate) fn take(&mut self, step: Step) -> Result<(), Fault> {
        let document = self.document;
        let node = match step {
            Step::Open(node) | Step::Attribute(node) | Step::EndAttributes(node) | Step::Close(node) => node,
            Step::Text(text) => document.parent(text).unwrap_or(text),
            Step::Finish => outermost(document),
        };
        // Errors come back with the location that was current, so the node stands in for a line until one is needed.
        self.runtime.set_location(SourceLocation { base_uri: String::new(), line: node as usize, column: 0 });
        self.tell(step).map_err(|message| Fault { step, node, rule: Invalid::LIMIT, message })?;
        let Some(error) = self.first.get() else { return Ok(()) };
        let blamed = error.location.as_ref().filter(|place| place.column == 0).map_or(node, |place| place.line as u32);
        Err(Fault { step, node: blamed, rule: error.constraint, message: error.message.clone() })
    }

    /// The error is a limit that the document passes.
    fn tell(&mut self, step: Step) -> Result<(), String> {
        if !matches!(step, Step::Text(_)) {
            self.digits = 0;
        }
        match step {
            Step::Open(element) => {
                self.enter_scope(element)?;
                let (name, namespace) = self.name(element);
                let (xsi_type, xsi_nil) = (self.xsi(element, "type"), self.xsi(element, "nil"));
                self.element_type = if self.mentions_base64 || xsi_type.is_some() {
                    self.runtime.validate_element_by_id(name, namespace, xsi_type, xsi_nil, &self.scope).schema_type
                } else {
                    self.runtime.validate_element_by_id_novalue(name, namespace, xsi_type, xsi_nil, &self.scope);
                    None
                };
            }
            Step::Attribute(attribute) => {
                let ((name, namespace), value) = (self.name(attribute), self.value(attribute)?);
                let components = self.components;
                if value.contains(' ') && is_base64(components, attribute_type(components, self.element_type, name)) {
                    self.runtime.validate_attribute_by_id(name, namespace, &unwrapped(value));
                } else {
                    self.runtime.validate_attribute_by_id(name, namespace, value);
                }
            }
            Step::EndAttributes(_) => self.runtime.validate_end_of_attributes_novalue(),
            Step::Text(text) => match self.value(text)? {
                space if space.trim_ascii_start().is_empty() => self.runtime.validate_whitespace(space),
                text if is_base64(self.components, self.element_type) => self.runtime.validate_text(&unwrapped(text)),
                text => self.runtime.validate_text(text),
            },
            Step::Close(element) => {
                self.runtime.validate_end_element_novalue();
                self.leave_scope(element);
                self.element_type = None;
            }
            Step::Finish => {
                if let Err(error) = self.runtime.end_validation() {
                    First(self.first).on_error(error);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn name(&self, node: u32) -> (NameId, Option<NameId>) {
        let local = self.components.name_table.add(self.document.local_name(node));
        (local, self.uris[self.document.binding(node) as usize])
    }

    fn value(&mut self, node: u32) -> Result<&'a str, String> {
        let value = self.document.value(node).unwrap_or_default();
        for byte in value.bytes() {
            self.digits = if byte.is_ascii_digit() { self.digits + 1 } else { 0 };
            if self.digits > MAX_DIGITS {
                return Err(format!("a value with more than {MAX_DIGITS} digits in a row cannot be checked"));
            }
        }
        Ok(value)
    }

    fn xsi(&self, element: u32, name: &str) -> Option<&'a str> {
        let document = self.document;
        let is_it = |&node: &u32| document.local_name(node) == name && document.namespace(node) == XSI_NAMESPACE;
        document.value(document.attributes(element).find(is_it)?)
    }

    fn enter_scope(&mut self, element: u32) -> Result<(), String> {
        let declarations = self.document.declarations(element);
        if declarations.is_empty() {
            return Ok(());
        } else if self.scope.bindings.len() + declarations.len() > MAX_DECLARATIONS {
            return Err(format!("more than {MAX_DECLARATIONS} namespace declarations are in scope; declare fewer"));
        }
        self.outer_scopes.push((element, self.scope.default_ns, self.scope.bindings.len()));
        for binding in declarations {
            match (self.document.binding_prefix(binding), self.uris[binding as usize]) {
                ("", uri) => self.scope.default_ns = uri,
                // The first match is the one that counts.
                (prefix, Some(uri)) => self.scope.bindings.insert(0, (self.components.name_table.add(prefix), uri)),
                (_, None) => {}
            }
        }
        Ok(())
    }

    fn leave_scope(&mut self, element: u32) {
        if let Some((_, default, prefixes)) = self.outer_scopes.pop_if(|scope| scope.0 == element) {
            self.scope.default_ns = default;
            self.scope.bindings.drain(..self.scope.bindings.len() - prefixes);
        }
    }
}
