//! Writes the tape for both readers, and checks what concerns the tree: depth, namespaces and repeated attributes.

use super::document::{Binding, Document, Node, NodeKind, Span};
use super::error::{Brief, Checked, Fault};
use super::namespaces::Namespaces;

/// Up to this many attributes, comparing each pair is quicker than sorting.
const FEW_ATTRIBUTES: u32 = 12;

/// Where the name of an element or an attribute stands in the tape's text.
#[derive(Clone, Copy, Debug)]
pub(super) struct Name {
    start: u32,
    pub(super) local: Span,
}

impl Name {
    #[inline]
    pub(super) fn new(start: usize, local: usize, end: usize) -> Self {
        Self { start: start as u32, local: Span::new(local, end) }
    }

    #[inline]
    pub(super) fn span(self) -> Span {
        Span { start: self.start, end: self.local.end }
    }

    #[inline]
    fn prefix(self) -> Option<Span> {
        (self.start != self.local.start).then(|| Span { start: self.start, end: self.local.start - 1 })
    }
}

/// An element whose end tag is still to come.
#[derive(Clone, Copy, Debug)]
struct Open {
    name: Name,
    first_child: u32,
    /// The declarations in scope outside it.
    outer_scope: u32,
}

/// How long the tape was at some moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    text: usize,
    pub(super) nodes: u32,
    bindings: u32,
}

#[derive(Debug, Default)]
pub(super) struct Builder {
    pub(super) document: Document,
    namespaces: Namespaces,
    open: Vec<Open>,
    /// The innermost open element, or the root.
    parent: u32,
    /// The attributes of the current tag whose prefixes a later attribute may yet declare.
    prefixed: Vec<(u32, Span)>,
    sorted: Vec<u32>,
    depth_limit: usize,
}

impl Builder {
    /// Starts a document. Offsets into `source` are offsets into the tape's text.
    #[inline]
    pub(super) fn begin(&mut self, source: &str, depth_limit: usize) {
        self.document.text.clear();
        self.document.text.push_str(source);
        self.document.source_length = source.len();
        self.document.nodes.clear();
        self.document.ids.clear();
        self.namespaces.begin(&mut self.document);
        self.open.clear();
        self.prefixed.clear();
        self.parent = Document::ROOT;
        self.depth_limit = depth_limit;
        self.push(NodeKind::Root, Span::default(), Span::default());
    }

    #[inline]
    pub(super) fn finish(&mut self) {
        let end = self.document.len();
        let root = &mut self.document.nodes[0];
        (root.end, root.whole) = (end, false);
        if self.document.ids.len() > 1 {
            let mut ids = std::mem::take(&mut self.document.ids);
            ids.sort_unstable_by_key(|&attribute| (self.document.value(attribute), attribute));
            self.document.ids = ids;
        }
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { text: self.document.text.len(), nodes: self.document.len(), bindings: self.document.binding_count() }
    }

    /// Forgets what came after the mark, none of which may be open, and all IDs.
    pub(super) fn rewind(&mut self, mark: Mark) {
        self.document.text.truncate(mark.text);
        self.document.nodes.truncate(mark.nodes as usize);
        self.document.ids.clear();
        self.namespaces.forget(&mut self.document, mark.bindings as usize);
    }

    /// Lets the element that has just started be read, as if it were empty, before it ends.
    pub(super) fn expose(&mut self) {
        let end = self.document.len();
        self.document.nodes[self.parent as usize].end = end;
    }

    /// Adds to the tape's text. What is added without a break stays in one piece.
    pub(super) fn store(&mut self, text: &str) -> Span {
        let start = self.document.text.len();
        self.document.text.push_str(text);
        Span::new(start, self.document.text.len())
    }

    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.open.len()
    }

    /// The name of the innermost open element.
    #[inline]
    pub(super) fn open_name(&self) -> Option<Span> {
        self.open.last().map(|open| open.name.span())
    }

    /// Starts an element. Its attributes follow, and then [`end_attributes`](Self::end_attributes).
    #[inline(always)]
    pub(super) fn start(&mut self, name: Name) -> Checked {
        self.check_depth(name)?;
        self.parent = self.push(NodeKind::Element, name.local, Span::default());
        self.open.push(Open { name, first_child: 0, outer_scope: self.namespaces.depth() as u32 });
        Ok(())
    }

    /// Adds an attribute or a namespace declaration.
    #[inline(always)]
    pub(super) fn attribute(&mut self, name: Name, value: Span, is_id: bool) -> Checked {
        let prefix = name.prefix();
        if self.document.bytes(prefix.unwrap_or(name.local)) == b"xmlns" {
            let prefix = if prefix.is_some() { name.local } else { Span::default() };
            let binding = Binding { prefix, uri: value, element: self.parent };
            return self.namespaces.declare(&mut self.document, binding, name.start as usize);
        }
        let attribute = self.push(NodeKind::Attribute, name.local, value);
        if let Some(prefix) = prefix {
            self.prefixed.push((attribute, prefix));
        }
        if is_id || self.document.bytes(name.span()) == b"xml:id" {
            self.document.ids.push(attribute);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn end_attributes(&mut self) -> Checked {
        let Some(open) = self.open.last_mut() else { return Ok(()) };
        open.first_child = self.document.len();
        let Open { name, first_child, .. } = *open;
        self.document.nodes[self.parent as usize].binding = self.binding_of(name)?;
        if first_child > self.parent + 1 { self.check_attributes(self.parent + 1, first_child) } else { Ok(()) }
    }

    /// Ends the innermost open element.
    #[inline]
    pub(super) fn end(&mut self) {
        let Some(open) = self.open.pop() else { return };
        let end = self.document.len();
        let value = match &self.document.nodes[open.first_child as usize..] {
            [] => Some(Span::default()),
            [only] if only.kind == NodeKind::Text => Some(only.value),
            _ => None,
        };
        let element = &mut self.document.nodes[self.parent as usize];
        (element.end, element.whole, element.value) = (end, value.is_some(), value.unwrap_or_default());
        self.parent = element.parent;
        if self.namespaces.depth() > open.outer_scope as usize {
            self.namespaces.leave(&self.document, open.outer_scope as usize);
        }
    }

    /// Adds, in one step, an element that has no attributes and holds only this text.
    #[inline(always)]
    pub(super) fn leaf(&mut self, name: Name, value: Span) -> Checked {
        self.check_depth(name)?;
        let (binding, number) = (self.binding_of(name)?, self.document.len());
        let end = number + 1 + u32::from(!value.is_empty());
        let (kind, parent, local) = (NodeKind::Element, self.parent, name.local);
        self.document.nodes.push(Node { kind, whole: true, parent, end, binding, local, value });
        if !value.is_empty() {
            let (kind, binding, local) = (NodeKind::Text, Document::UNBOUND, Span::default());
            self.document.nodes.push(Node { kind, whole: true, parent: number, end, binding, local, value });
        }
        Ok(())
    }

    /// Adds character data, which joins any that came just before it.
    #[inline(always)]
    pub(super) fn text(&mut self, text: Span) {
        if text.is_empty() {
        } else if self.ends_in_text() {
            self.extend_text(|out| out.extend_from_within(text.range()));
        } else {
            self.push(NodeKind::Text, Span::default(), text);
        }
    }

    /// Adds character data that the source gave as a reference.
    pub(super) fn character(&mut self, c: char) {
        if !self.ends_in_text() {
            self.push(NodeKind::Text, Span::default(), Span::default());
        }
        self.extend_text(|out| out.push(c));
    }

    pub(super) fn comment(&mut self, text: Span) {
        self.push(NodeKind::Comment, Span::default(), text);
    }

    pub(super) fn instruction(&mut self, (target, data): (Span, Span)) {
        self.push(NodeKind::Instruction, target, data);
    }

    pub(super) fn heap_size(&self) -> usize {
        self.document.heap_size()
            + self.namespaces.heap_size()
            + self.open.capacity() * size_of::<Open>()
            + self.prefixed.capacity() * size_of::<(u32, Span)>()
            + self.sorted.capacity() * size_of::<u32>()
    }

    #[inline(always)]
    fn push(&mut self, kind: NodeKind, local: Span, value: Span) -> u32 {
        let (number, parent, binding) = (self.document.len(), self.parent, Document::UNBOUND);
        self.document.nodes.push(Node { kind, whole: true, parent, end: number + 1, binding, local, value });
        number
    }

    #[inline(always)]
    fn binding_of(&self, element: Name) -> Checked<u32> {
        match element.prefix() {
            None => Ok(self.namespaces.default),
            Some(prefix) => self.namespaces.resolve(&self.document, prefix),
        }
    }

    #[inline]
    fn check_depth(&self, name: Name) -> Checked {
        if self.open.len() < self.depth_limit { Ok(()) } else { Err(too_deep(name, self.depth_limit)) }
    }

    #[inline]
    fn ends_in_text(&self) -> bool {
        self.document.nodes.last().is_some_and(|last| last.kind == NodeKind::Text && last.parent == self.parent)
    }

    /// Lets the last node's value grow at the end of the tape's text, to which it moves at most once.
    fn extend_text(&mut self, append: impl FnOnce(&mut String)) {
        let Document { text, nodes, .. } = &mut self.document;
        let Some(Node { value, .. }) = nodes.last_mut() else { return };
        if value.end as usize != text.len() {
            let start = text.len() as u32;
            text.extend_from_within(value.range());
            value.start = start;
        }
        append(text);
        value.end = text.len() as u32;
    }

    fn check_attributes(&mut self, first: u32, end: u32) -> Checked {
        while let Some((attribute, prefix)) = self.prefixed.pop() {
            self.document.nodes[attribute as usize].binding = self.namespaces.resolve(&self.document, prefix)?;
        }
        let document = &self.document;
        let key = |node| (document.local_name_bytes(node), self.namespaces.uri_hash(document.binding(node)));
        let same = |&(a, b): &(u32, u32)| key(a) == key(b) && document.namespace(a) == document.namespace(b);
        let repeated = if end - first <= FEW_ATTRIBUTES {
            (first + 1..end).find_map(|later| (first..later).map(|earlier| (earlier, later)).find(same))
        } else {
            self.sorted.clear();
            self.sorted.extend(first..end);
            self.sorted.sort_unstable_by_key(|&node| (key(node), node));
            self.sorted.windows(2).map(|pair| (pair[0], pair[1])).find(same)
        };
        repeated.map_or(Ok(()), |(earlier, later)| Err(repeats(document, earlier, later)))
    }
}

#[cold]
fn too_deep(name: Name, limit: usize) -> Box<Fault> {
    let message = format_args!("elements nest more than {limit} deep; flatten them, or raise `limits.xml_depth`");
    Fault::limit(name.start as usize, message)
}

#[cold]
fn repeats(document: &Document, earlier: u32, later: u32) -> Box<Fault> {
    let (first, second) = (Brief(document.name(earlier)), Brief(document.name(later)));
    let at = document.nodes[later as usize].local.end as usize - second.0.len();
    if first.0 == second.0 {
        Fault::new(at, format_args!("attribute `{second}` appears twice"))
    } else {
        Fault::new(at, format_args!("attributes `{first}` and `{second}` have the same name and namespace"))
    }
}
