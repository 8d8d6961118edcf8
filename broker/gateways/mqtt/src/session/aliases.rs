//! Topic aliases, which each side gives for what it sends, and which end with the connection.

use hashbrown::HashMap;

use crate::codec::{Fault, Reason};

/// How many aliases each side may give.
pub(crate) const MOST_ALIASES: u16 = 256;

pub(super) struct Aliases {
    /// How many the client takes.
    allowed: u16,
    tables: Option<Box<Tables>>,
}

#[derive(Default)]
struct Tables {
    theirs: HashMap<u16, Box<str>>,
    ours: HashMap<Box<str>, u16>,
}

/// How a name can be sent.
#[derive(Clone, Copy)]
pub(super) enum Alias {
    None,
    /// With this alias, which must then be [given](Aliases::give).
    New(u16),
    /// By this alias alone.
    Known(u16),
}

impl Aliases {
    pub(super) fn new(allowed: u16) -> Self {
        Self { allowed: allowed.min(MOST_ALIASES), tables: None }
    }

    /// The topic name of a client's PUBLISH that has an alias.
    pub(super) fn resolve<'a>(&'a mut self, alias: u16, name: &'a str, longest: usize) -> Result<&'a str, Fault> {
        if !(1..=MOST_ALIASES).contains(&alias) {
            let cause = format_args!("the topic alias {alias} is not from 1 to {MOST_ALIASES}");
            return Err(Fault::new(Reason::TOPIC_ALIAS, cause));
        } else if name.len() > longest {
            let cause = "a topic alias is given to a name that passes the broker's limits.path_size";
            return Err(Fault::new(Reason::TOPIC_NAME, cause));
        }
        let theirs = &mut self.tables.get_or_insert_default().theirs;
        if !name.is_empty() && theirs.get(&alias).is_none_or(|known| **known != *name) {
            theirs.insert(alias, name.into());
        }
        let unknown = || Fault::protocol(format_args!("the topic alias {alias} has no name yet on this connection"));
        theirs.get(&alias).map(|name| &**name).ok_or_else(unknown)
    }

    /// The first names that are sent keep the aliases.
    #[inline]
    pub(super) fn offer(&self, name: &str) -> Alias {
        let ours = self.tables.as_ref().map(|tables| &tables.ours).filter(|ours| !ours.is_empty());
        let given = ours.map_or(0, HashMap::len) as u16;
        match ours.and_then(|ours| ours.get(name)) {
            Some(&alias) => Alias::Known(alias),
            None if given < self.allowed => Alias::New(given + 1),
            None => Alias::None,
        }
    }

    pub(super) fn give(&mut self, name: &str, alias: u16) {
        self.tables.get_or_insert_default().ours.insert(name.into(), alias);
    }
}
