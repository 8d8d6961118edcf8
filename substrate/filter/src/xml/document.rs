//! The tape: a document as a flat list of nodes in document order, following the XPath 1.0 data model.
//!
//! ```text
//! <a x="1"><b>hi</b><!--c--></a>
//!
//! node   0     1  2   3  4     5
//!        root  a  @x  b  "hi"  comment
//! end    6     6  3   5  5     6
//! ```

use std::borrow::Cow;
use std::ops::Range;

/// The URI that the prefix `xml` always has.
pub(crate) const XML_NAMESPACE: &str = "http://www.w3.org/XML/1998/namespace";

/// What a node of a [`Document`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// The document itself, node 0.
    Root,
    /// An element.
    Element,
    /// An attribute. Namespace declarations are not attributes.
    Attribute,
    /// Character data; never empty, and never next to more of it.
    Text,
    /// A comment.
    Comment,
    /// A processing instruction, whose target is its local name.
    Instruction,
}

/// A piece of [`Document::text`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    /// The reader keeps a document's text below 4 GiB.
    #[inline]
    pub(super) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.start == self.end
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) kind: NodeKind,
    /// Whether `value` is the whole string value. If not, that is spread over several text nodes.
    pub(super) whole: bool,
    pub(super) parent: u32,
    pub(super) end: u32,
    pub(super) binding: u32,
    pub(super) local: Span,
    pub(super) value: Span,
}

/// One namespace declaration.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Binding {
    pub(super) prefix: Span,
    pub(super) uri: Span,
    /// The element that declares it; the root for the two that every document has.
    pub(super) element: u32,
}

/// A well-formed XML document. Nodes are numbered in document order, an element's attributes directly after it.
///
/// A method that is given a number that is not below [`len`](Self::len) panics.
#[derive(Clone, Debug, Default)]
pub struct Document {
    /// The source, followed by the values that had to be rewritten.
    pub(super) text: String,
    pub(super) source_length: usize,
    pub(super) nodes: Vec<Node>,
    /// In document order.
    pub(super) bindings: Vec<Binding>,
    /// The attributes of type ID, ordered by value and then by position.
    pub(super) ids: Vec<u32>,
}

impl Document {
    /// The root node.
    pub const ROOT: u32 = 0;
    /// The [binding](Self::binding) of names without a prefix and outside any default namespace.
    pub const UNBOUND: u32 = 0;

    /// The number of nodes, the root included.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a document always has a root")]
    pub fn len(&self) -> u32 {
        self.nodes.len() as u32
    }

    /// What the node is.
    #[inline]
    pub fn kind(&self, node: u32) -> NodeKind {
        self.node(node).kind
    }

    /// The node's parent, which for an attribute is its element. Only the root has none.
    #[inline]
    pub fn parent(&self, node: u32) -> Option<u32> {
        (node != Self::ROOT).then(|| self.node(node).parent)
    }

    /// The first number after the node, its attributes and its descendants.
    #[inline]
    pub fn end(&self, node: u32) -> u32 {
        self.node(node).end
    }

    /// The node's attributes. Its children, if it has any, start where these end; finding that takes a step for each.
    #[inline]
    pub fn attributes(&self, node: u32) -> Range<u32> {
        let inside = &self.nodes[node as usize + 1..self.end(node) as usize];
        let count = inside.iter().take_while(|inner| inner.kind == NodeKind::Attribute).count();
        node + 1..node + 1 + count as u32
    }

    /// The node's children, without its attributes.
    #[inline]
    pub fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        let (mut next, end) = (self.attributes(node).end, self.end(node));
        std::iter::from_fn(move || (next < end).then(|| (next, next = self.end(next)).0))
    }

    /// The name without its prefix; an instruction's target; empty for other nodes.
    #[inline]
    pub fn local_name(&self, node: u32) -> &str {
        self.slice(self.node(node).local)
    }

    /// [`local_name`](Self::local_name) as bytes, which is a little quicker.
    #[inline]
    pub fn local_name_bytes(&self, node: u32) -> &[u8] {
        self.bytes(self.node(node).local)
    }

    /// The prefix as written, or empty.
    #[inline]
    pub fn prefix(&self, node: u32) -> &str {
        self.slice(self.bindings[self.binding(node) as usize].prefix)
    }

    /// The name as written, with its prefix.
    pub fn name(&self, node: u32) -> &str {
        let local = self.node(node).local;
        match self.prefix(node).len() as u32 {
            0 => self.slice(local),
            length => self.slice(Span { start: local.start - length - 1, end: local.end }),
        }
    }

    /// The namespace URI of the node's name, or empty.
    #[inline]
    pub fn namespace(&self, node: u32) -> &str {
        self.binding_uri(self.binding(node))
    }

    /// The declaration that gives the node's name its namespace, as a number below
    /// [`binding_count`](Self::binding_count). What is learnt about a URI can be kept under this number for the rest
    /// of the document. Several bindings may have one URI, and that may be empty.
    #[inline]
    pub fn binding(&self, node: u32) -> u32 {
        self.node(node).binding
    }

    /// The number of bindings.
    #[inline]
    pub fn binding_count(&self) -> u32 {
        self.bindings.len() as u32
    }

    /// The URI of a binding.
    #[inline]
    pub fn binding_uri(&self, binding: u32) -> &str {
        self.slice(self.bindings[binding as usize].uri)
    }

    /// The prefix of a binding; empty for a default namespace.
    #[inline]
    pub fn binding_prefix(&self, binding: u32) -> &str {
        self.slice(self.bindings[binding as usize].prefix)
    }

    /// The bindings that this node itself declares. The root declares `xml`, and `xmlns=""` has an empty URI.
    pub fn declarations(&self, node: u32) -> Range<u32> {
        let start = self.bindings.partition_point(|binding| binding.element < node).max(1);
        let end = self.bindings.partition_point(|binding| binding.element <= node);
        start as u32..end as u32
    }

    /// The node's string value if that is in one piece, as it is for every node but the root and an element
    /// that holds anything other than one text node.
    #[inline]
    pub fn value(&self, node: u32) -> Option<&str> {
        let node = self.node(node);
        node.whole.then(|| self.slice(node.value))
    }

    /// The pieces of the node's string value. Where there are several, this visits each node up to [`end`](Self::end).
    pub fn pieces(&self, node: u32) -> impl Iterator<Item = &str> {
        let whole = self.value(node);
        let inside = if whole.is_some() { &[] } else { &self.nodes[node as usize..self.end(node) as usize] };
        let texts = inside.iter().filter(|inner| inner.kind == NodeKind::Text);
        whole.into_iter().chain(texts.map(|text| self.slice(text.value)))
    }

    /// The node's string value.
    pub fn string_value(&self, node: u32) -> Cow<'_, str> {
        self.value(node).map_or_else(|| Cow::Owned(self.pieces(node).collect()), Cow::Borrowed)
    }

    /// The first element that has this value in an attribute that is `xml:id` or that the DTD declares as an ID.
    pub fn element_with_id(&self, id: &str) -> Option<u32> {
        let value = |attribute: u32| self.slice(self.node(attribute).value);
        let attribute = *self.ids.get(self.ids.partition_point(|&attribute| value(attribute) < id))?;
        (value(attribute) == id).then(|| self.node(attribute).parent)
    }

    /// The text that was read: inflated and decoded, without a byte order mark, and with a line feed ending each line.
    pub fn source(&self) -> &str {
        &self.text[..self.source_length]
    }

    /// The line and column, from 1, of an element's `<` or an attribute's name. Any other node, and one that an entity
    /// or a default supplied, has those of the element around it. This reads the source up to there.
    pub fn locate(&self, node: u32) -> (usize, usize) {
        let start = |node: u32| self.node(node).local.end as usize - self.name(node).len();
        let outermost = self.children(Self::ROOT).find(|&child| self.kind(child) == NodeKind::Element);
        let written = outermost.map_or(0, start)..self.source_length;
        let offset = std::iter::successors(Some(node), |&node| self.parent(node)).find_map(|node| {
            let is_element = self.kind(node) == NodeKind::Element;
            let is_named = is_element || self.kind(node) == NodeKind::Attribute;
            (is_named && written.contains(&start(node))).then(|| start(node) - usize::from(is_element))
        });
        let before = &self.text[..offset.unwrap_or(0)];
        (1 + before.matches('\n').count(), 1 + before.chars().rev().take_while(|&c| c != '\n').count())
    }

    pub(crate) fn heap_size(&self) -> usize {
        self.text.capacity()
            + self.nodes.capacity() * size_of::<Node>()
            + self.bindings.capacity() * size_of::<Binding>()
            + self.ids.capacity() * size_of::<u32>()
    }

    #[inline]
    fn node(&self, node: u32) -> &Node {
        &self.nodes[node as usize]
    }

    #[inline]
    pub(super) fn slice(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    #[inline]
    pub(super) fn bytes(&self, span: Span) -> &[u8] {
        &self.text.as_bytes()[span.range()]
    }
}
