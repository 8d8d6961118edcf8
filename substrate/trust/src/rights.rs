//! What a set of grants allows.

use tidings_wire::{Pattern, Priority, Timestamp};

use crate::Grant;

/// What some grants allow at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    publish: Vec<(Pattern, Priority)>,
    subscribe: Vec<Pattern>,
    admin: Vec<Pattern>,
    lapse: Option<Timestamp>,
}

impl Rights {
    /// The end of the name of an inbox that takes messages from publishers too, and not only from readers of requests.
    pub const DROP_BOX: &str = "+drop";

    /// The grants must have their sessions expanded.
    pub fn new(grants: &[Grant], now: Timestamp) -> Self {
        let mut rights = Self::default();
        for grant in grants.iter().filter(|grant| grant.until.is_none_or(|until| now < until)) {
            let Ok(pattern) = grant.pattern.parse::<Pattern>() else { continue };
            rights.lapse = rights.lapse.into_iter().chain(grant.until).min();
            if grant.publish {
                let highest = grant.max_priority.and_then(Priority::new).unwrap_or(Priority::HIGHEST);
                rights.publish.push((pattern.clone(), highest));
            }
            if grant.admin {
                rights.admin.push(Self::realm(&pattern));
            }
            rights.subscribe.extend(grant.subscribe.then_some(pattern));
        }
        rights
    }

    /// What an admin of this pattern is in charge of: a topic's bare name means the whole topic.
    pub fn realm(pattern: &Pattern) -> Pattern {
        let whole = pattern.topic().filter(|topic| *topic == pattern.as_str()).and_then(whole_topic);
        whole.unwrap_or_else(|| pattern.clone())
    }

    /// When the first of the grants lapses, so that these rights must be worked out again.
    pub fn lapse(&self) -> Option<Timestamp> {
        self.lapse
    }

    /// The highest priority with which `path` may be published to, if it may at all.
    #[inline]
    pub fn may_publish(&self, path: &str) -> Option<Priority> {
        self.publish.iter().filter(|(pattern, _)| pattern.matches(path)).map(|&(_, highest)| highest).max()
    }

    /// Whether messages at `path` may be read.
    pub fn may_read(&self, path: &str) -> bool {
        self.subscribe.iter().any(|pattern| pattern.matches(path))
    }

    /// Whether all that `pattern` selects may be read, under one grant.
    pub fn may_read_all(&self, pattern: &Pattern) -> bool {
        self.subscribe.iter().any(|granted| granted.covers(pattern))
    }

    /// Whether it may write to this path in an inbox. That is unguessable, so whoever has it was given it: a reader in
    /// a request or, if the owner has made a [drop box](Self::DROP_BOX), a publisher in a reply.
    pub fn may_write_to_inbox(&self, path: &str) -> bool {
        let is_drop_box = || path.split('/').nth(1).is_some_and(|name| name.ends_with(Self::DROP_BOX));
        !self.subscribe.is_empty() || (!self.publish.is_empty() && is_drop_box())
    }

    /// Where it may publish.
    pub fn publishing(&self) -> impl Iterator<Item = &Pattern> {
        self.publish.iter().map(|(pattern, _)| pattern)
    }

    /// Where it may read.
    pub fn reading(&self) -> &[Pattern] {
        &self.subscribe
    }

    /// Whether it is an admin of all that `pattern` selects.
    pub fn administers(&self, pattern: &Pattern) -> bool {
        self.admin.iter().any(|realm| realm.covers(pattern))
    }

    /// Whether it is an admin of a whole topic.
    pub fn administers_topic(&self, topic: &str) -> bool {
        whole_topic(topic).map_or(self.is_top_admin(), |whole| self.administers(&whole))
    }

    /// Whether it is an admin of everything.
    pub fn is_top_admin(&self) -> bool {
        self.administers(&Pattern::everything())
    }

    /// Whether it has any right to anything in the topic.
    pub fn reaches(&self, topic: &str) -> bool {
        self.publishing().chain(&self.subscribe).chain(&self.admin).any(|pattern| pattern.reaches(topic))
    }
}

fn whole_topic(topic: &str) -> Option<Pattern> {
    format!("{topic}/**").parse().ok()
}
