//! Declared entities, the bounds on expanding them, and attribute values, in which they are expanded as text.

use foldhash::HashMap;
use tidings_wire::units::show_size;

use super::cursor::{Cursor, Reference};
use super::error::{Brief, Checked, Fault};

/// Entities within entities. Expansion recurses, so this bounds the stack.
const MAX_NESTING: usize = 40;

pub(super) enum Entity {
    Internal(Replacement),
    /// In another file, which is never read.
    External,
    /// In another file and not XML.
    Unparsed,
}

/// The text of an internal entity, and where the tape's text has a copy of it.
#[derive(Clone)]
pub(super) struct Replacement {
    pub(super) text: std::rc::Rc<str>,
    pub(super) at: usize,
}

impl Replacement {
    pub(super) fn cursor(&self) -> Cursor<'_> {
        Cursor { rest: &self.text, at: self.at }
    }
}

#[derive(Default)]
pub(super) struct Entities {
    pub(super) general: HashMap<String, Entity>,
    pub(super) parameter: HashMap<String, Entity>,
    /// Whether the DTD may have parts that were not read, so that an undeclared entity is no error.
    pub(super) incomplete: bool,
    /// The entities being expanded, by their place in the tape's text.
    active: Vec<usize>,
    spent: usize,
    budget: usize,
}

impl Entities {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    /// Accounts for `bytes` that the document gains at `at`.
    pub(super) fn spend(&mut self, bytes: usize, at: usize) -> Checked {
        self.spent += bytes;
        if self.spent <= self.budget {
            return Ok(());
        }
        let (size, remedy) = (show_size(self.budget as u64), "use fewer, or raise `limits.entity_expansion`");
        Err(Fault::limit(at, format_args!("entities and attribute defaults add more than {size}; {remedy}")))
    }

    /// Grants the whole budget again.
    pub(super) fn renew(&mut self) {
        self.spent = 0;
    }

    /// Starts to expand an entity that is referred to at `at`. [`leave`](Self::leave) ends that.
    pub(super) fn enter(&mut self, name: &str, replacement: &Replacement, at: usize) -> Checked {
        if self.active.contains(&replacement.at) {
            return Err(Fault::new(at, format_args!("entity `{}` refers to itself", Brief(name))));
        } else if self.active.len() == MAX_NESTING {
            return Err(Fault::limit(at, format_args!("entities nest more than {MAX_NESTING} deep; flatten them")));
        }
        self.active.push(replacement.at);
        self.spend(replacement.text.len(), at)
    }

    pub(super) fn leave(&mut self) {
        self.active.pop();
    }

    /// What a reference to a general entity stands for; `None` if that is nothing, or cannot be known.
    pub(super) fn resolve(&self, name: &str, at: usize, in_attribute: bool) -> Checked<Option<Replacement>> {
        let problem = match self.general.get(name) {
            Some(Entity::Internal(replacement)) => {
                return Ok((!replacement.text.is_empty()).then(|| replacement.clone()));
            }
            Some(Entity::External) if !in_attribute => return Ok(None),
            None if self.incomplete => return Ok(None),
            Some(Entity::External) => "is external, so an attribute may not refer to it",
            Some(Entity::Unparsed) => "is not XML (it has NDATA), so nothing may refer to it",
            None => "is not declared; write the character itself, or its number as in `&#160;`",
        };
        Err(Fault::new(at, format_args!("entity `{}` {problem}", Brief(name))))
    }

    /// Appends an attribute's value, with references expanded and white space turned into spaces.
    pub(super) fn expand_value(&mut self, mut value: Cursor<'_>, out: &mut String) -> Checked {
        loop {
            out.push_str(value.take_until(|byte| byte < b' ' || byte == b'&' || byte == b'<').rest);
            let at = value.at;
            match value.peek() {
                None => return Ok(()),
                Some(b'<') => return Err(Fault::new(at, "an attribute's value may not hold `<`; write `&lt;`")),
                Some(b'&') => match value.reference()? {
                    Reference::Character(c) | Reference::Predefined(c) => out.push(c),
                    Reference::Entity(name) => {
                        let Some(replacement) = self.resolve(name, at, true)? else { continue };
                        self.enter(name, &replacement, at)?;
                        self.expand_value(replacement.cursor(), out).map_err(|fault| fault.through(name, at))?;
                        self.leave();
                    }
                },
                Some(_) => {
                    value.take(1);
                    out.push(' ');
                }
            }
        }
    }
}

/// Trims spaces and joins runs of them, as is done for attributes of every type but CDATA.
pub(super) fn collapse_spaces(value: &mut String) {
    let mut previous = ' ';
    value.retain(|c| (std::mem::replace(&mut previous, c), c) != (' ', ' '));
    value.truncate(value.trim_end_matches(' ').len());
}
