//! The namespace declarations in scope. Each operation takes constant time, however many there are.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::document::{Binding, Document, Span, XML_NAMESPACE};
use super::error::{Brief, Checked, Fault};

const XMLNS_NAMESPACE: &str = "http://www.w3.org/2000/xmlns/";
/// The binding of the prefix `xml`, unless a document declares it again.
const XML: u32 = 1;

#[derive(Debug, Default)]
pub(super) struct Namespaces {
    /// The binding of elements without a prefix.
    pub(super) default: u32,
    /// The innermost binding of each declared prefix.
    prefixes: HashTable<u32>,
    /// Each declaration in scope, with the one that it hides.
    scope: Vec<(u32, u32)>,
    /// For each binding, so that long URIs are told apart without being read again.
    uri_hashes: Vec<u64>,
    hasher: RandomState,
}

impl Namespaces {
    /// Gives the document the two bindings that need no declaration.
    #[inline]
    pub(super) fn begin(&mut self, document: &mut Document) {
        let start = document.text.len();
        document.text.push_str(XML_NAMESPACE);
        document.text.push_str("xml");
        let (middle, end) = (start + XML_NAMESPACE.len(), document.text.len());
        let xml = Binding { uri: Span::new(start, middle), prefix: Span::new(middle, end), element: Document::ROOT };
        document.bindings.clear();
        document.bindings.extend([Binding::default(), xml]);
        self.default = Document::UNBOUND;
        self.prefixes.clear();
        self.scope.clear();
        self.uri_hashes.clear();
        self.uri_hashes.extend([0, 1]);
    }

    /// `at` is the place of the declaring attribute.
    pub(super) fn declare(&mut self, document: &mut Document, binding: Binding, at: usize) -> Checked {
        let (prefix, uri) = (document.slice(binding.prefix), document.slice(binding.uri));
        if prefix == "xmlns" || uri == XMLNS_NAMESPACE {
            return Err(Fault::new(at, "the prefix `xmlns` and its namespace may not be declared"));
        } else if (prefix == "xml") != (uri == XML_NAMESPACE) {
            return Err(Fault::new(at, format_args!("the prefix `xml` and {XML_NAMESPACE} go only with each other")));
        } else if uri.is_empty() && !prefix.is_empty() {
            return Err(Fault::new(at, format_args!("the prefix `{}` needs a URI that is not empty", Brief(prefix))));
        }
        let number = document.binding_count();
        let hash = |&binding: &u32| self.hasher.hash_one(prefix_of(document, binding));
        let hidden = if prefix.is_empty() {
            std::mem::replace(&mut self.default, number)
        } else {
            let same = |&other: &u32| prefix_of(document, other) == prefix.as_bytes();
            let entry = self.prefixes.entry(self.hasher.hash_one(prefix.as_bytes()), same, hash);
            std::mem::replace(entry.or_insert(Document::UNBOUND).get_mut(), number)
        };
        if document.bindings[hidden as usize].element == binding.element {
            let colon = if prefix.is_empty() { "" } else { ":" };
            return Err(Fault::new(at, format_args!("attribute `xmlns{colon}{}` appears twice", Brief(prefix))));
        }
        self.scope.push((number, hidden));
        self.uri_hashes.push(if prefix == "xml" { XML.into() } else { self.hasher.hash_one(uri) });
        document.bindings.push(binding);
        Ok(())
    }

    pub(super) fn resolve(&self, document: &Document, prefix: Span) -> Checked<u32> {
        let wanted = document.bytes(prefix);
        match self.prefixes.find(self.hasher.hash_one(wanted), |&other| prefix_of(document, other) == wanted) {
            Some(&binding) => Ok(binding),
            None if wanted == b"xml" => Ok(XML),
            None => Err(undeclared(document, prefix)),
        }
    }

    pub(super) fn uri_hash(&self, binding: u32) -> u64 {
        self.uri_hashes[binding as usize]
    }

    /// How many declarations are in scope.
    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.scope.len()
    }

    /// Ends the scope of all but the first `depth` declarations.
    pub(super) fn leave(&mut self, document: &Document, depth: usize) {
        for (binding, hidden) in self.scope.drain(depth..).rev() {
            let prefix = prefix_of(document, binding);
            if prefix.is_empty() {
                self.default = hidden;
            } else if let Ok(mut entry) = self.prefixes.find_entry(self.hasher.hash_one(prefix), |&b| b == binding) {
                if hidden == Document::UNBOUND {
                    entry.remove();
                } else {
                    *entry.get_mut() = hidden;
                }
            }
        }
    }

    /// Keeps only the first `count` bindings. The others must be out of scope.
    pub(super) fn forget(&mut self, document: &mut Document, count: usize) {
        document.bindings.truncate(count);
        self.uri_hashes.truncate(count);
    }

    pub(super) fn heap_size(&self) -> usize {
        self.prefixes.allocation_size() + (self.scope.capacity() + self.uri_hashes.capacity()) * size_of::<u64>()
    }
}

#[inline]
fn prefix_of(document: &Document, binding: u32) -> &[u8] {
    document.bytes(document.bindings[binding as usize].prefix)
}

#[cold]
fn undeclared(document: &Document, prefix: Span) -> Box<Fault> {
    let at = prefix.start as usize;
    match Brief(document.slice(prefix)) {
        Brief("xmlns") => Fault::new(at, "an element may not have the prefix `xmlns`"),
        name => Fault::new(at, format_args!("the prefix `{name}` is not declared; add xmlns:{name}=\"URI\"")),
    }
}
