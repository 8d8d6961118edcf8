//! One schema document, and the others that it asks for.

use percent_encoding::percent_decode_str;
use tidings_filter::{Content, Document, NodeKind};
use tidings_wire::Limits;

use crate::SchemaError;

pub(crate) const XSD_NAMESPACE: &str = "http://www.w3.org/2001/XMLSchema";

/// Elements within elements. The compiler recurses along them.
const MAX_DEPTH: usize = 100;
/// The files of a set.
pub(crate) const MAX_FILES: usize = 1000;
/// Bytes of a set's files together.
pub(crate) const MAX_BYTES: usize = 8 << 20;

/// Refuses a set that has grown to this many files and bytes, if that is too many.
pub(crate) fn check_size(files: usize, bytes: usize) -> Result<(), SchemaError> {
    if files > MAX_FILES || bytes > MAX_BYTES {
        return Err(SchemaError::new(format_args!(
            "a schema may have {MAX_FILES} files and {} MiB in all; give only the XSD that declares the messages",
            MAX_BYTES >> 20
        )));
    }
    Ok(())
}

/// A well-formed document whose outermost element is `xs:schema`.
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) document: Document,
    /// The `xs:schema` element.
    pub(crate) root: u32,
}

/// An `xs:import`, `xs:include` or `xs:redefine`.
pub(crate) struct Directive<'a> {
    pub(crate) node: u32,
    pub(crate) location: Option<&'a str>,
    /// The namespace that an import asks for, which may be empty. The others have none.
    pub(crate) imports: Option<&'a str>,
}

/// Where a directive points.
pub(crate) enum Location {
    /// A path from the folder of the file that has the directive, with `/`.
    Relative(String),
    /// A URL or an absolute path, of which only the last segment is heeded.
    Elsewhere(String),
}

impl Source {
    /// Reads a file's bytes in whichever encoding they declare.
    pub(crate) fn decode(name: &str, bytes: &[u8]) -> Result<Self, SchemaError> {
        let mut limits = Limits::default();
        (limits.message_size, limits.xml_depth) = (MAX_BYTES, MAX_DEPTH);
        let mut content = Content::default();
        let document = content.xml(bytes, &limits).map_err(|error| SchemaError::in_file(name, error))?.clone();
        let source = Self { name: name.to_owned(), root: outermost(&document), document };
        if source.keyword(source.root) != "schema" {
            let problem = format_args!("this is not an XSD, which starts with <schema> in {XSD_NAMESPACE}");
            return Err(source.error(source.root, problem));
        }
        Ok(source)
    }

    /// Reads text that has been decoded already.
    pub(crate) fn parse(name: &str, text: &str) -> Result<Self, SchemaError> {
        // The mark overrules the encoding that the text may still declare.
        Self::decode(name, format!("\u{FEFF}{}", text.trim_start_matches('\u{FEFF}')).as_bytes())
    }

    /// The target namespace, or empty.
    pub(crate) fn namespace(&self) -> &str {
        self.attribute(self.root, "targetNamespace").unwrap_or_default().trim()
    }

    pub(crate) fn directives(&self) -> impl Iterator<Item = Directive<'_>> {
        self.document.children(self.root).filter_map(|node| {
            let imports = match self.keyword(node) {
                "import" => Some(self.attribute(node, "namespace").unwrap_or_default().trim()),
                "include" | "redefine" => None,
                _ => return None,
            };
            Some(Directive { node, location: self.attribute(node, "schemaLocation").map(str::trim), imports })
        })
    }

    /// The local name of an element of XML Schema's own; empty for any other node.
    pub(crate) fn keyword(&self, node: u32) -> &str {
        let document = &self.document;
        let is_own = document.kind(node) == NodeKind::Element && document.namespace(node) == XSD_NAMESPACE;
        if is_own { document.local_name(node) } else { "" }
    }

    pub(crate) fn attribute(&self, element: u32, name: &str) -> Option<&str> {
        let document = &self.document;
        document.value(document.attributes(element).find(|&attribute| document.name(attribute) == name)?)
    }

    pub(crate) fn error(&self, node: u32, problem: impl std::fmt::Display) -> SchemaError {
        SchemaError::at(&self.name, self.document.locate(node), problem)
    }
}

impl Location {
    pub(crate) fn new(written: &str) -> Self {
        let path = written.split(['?', '#']).next().unwrap_or_default();
        let path = percent_decode_str(path).decode_utf8_lossy().replace('\\', "/");
        match path.split('/').next() {
            Some(first) if first.is_empty() || first.contains(':') => Self::Elsewhere(base_name(&path).to_owned()),
            _ => Self::Relative(path),
        }
    }
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The document element.
pub(crate) fn outermost(document: &Document) -> u32 {
    let mut children = document.children(Document::ROOT);
    children.find(|&child| document.kind(child) == NodeKind::Element).unwrap_or(Document::ROOT)
}
