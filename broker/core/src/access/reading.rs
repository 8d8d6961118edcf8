//! What an identity may read, and which durables are its own.

use tidings_wire::{DEAD_LETTERS, Filters, INBOX, Pattern, Priority, Record, Refusal, Scope, Value, topic_of};

use super::{Standing, denied};
use crate::catalog::DurableDefinition;
use crate::directory::check_durable_name;
use crate::durable::Durable;

/// The `OWNER` and `NAME` of a durable that is stored as `@OWNER/NAME`. Any other is shared.
pub(crate) fn owner_of(stored: &str) -> Option<(&str, &str)> {
    stored.strip_prefix('@')?.split_once('/')
}

impl Standing {
    /// What must be added to a subscription's filters, unless its grants cover all that the pattern selects.
    ///
    /// The answer is the same whether or not the topic exists.
    pub(crate) fn scope(&self, pattern: &Pattern) -> Result<Option<Box<Scope>>, Refusal> {
        let (name, rights) = (&self.name, &self.rights);
        if pattern.topic() == Some(INBOX) {
            let inbox = pattern.as_str().split('/').nth(1).and_then(|inbox| inbox.split_once(':'));
            let is_own = self.kind.is_some() && inbox.is_some_and(|(owner, _)| owner == name);
            let cause = format_args!("the inboxes of `{name}` are those that begin with `{INBOX}/{name}:`");
            return if is_own { Ok(None) } else { Err(denied(cause)) };
        }
        let has_dead_letters = pattern.reaches(DEAD_LETTERS);
        if rights.may_read_all(&if has_dead_letters { Pattern::everything() } else { pattern.clone() }) {
            return Ok(None);
        }
        let own = self.own_dead_letters().filter(|_| pattern.topic() == Some(DEAD_LETTERS));
        let readable = || rights.reading().iter().chain(&own);
        let paths = sorted(readable().filter(|granted| granted.overlaps(pattern)));
        match paths.is_empty() {
            true => Err(self.lacks("subscribe", pattern.as_str())),
            false => Ok(Some(Box::new(Scope { paths, origins: has_dead_letters.then(|| sorted(readable())) }))),
        }
    }

    /// Puts the scope in place of any that the client has sent.
    pub(crate) fn confine(&self, pattern: &str, filters: &mut Filters) -> Result<(), Refusal> {
        filters.scope = self.scope(&pattern.parse()?)?;
        Ok(())
    }

    /// The same for one message.
    pub(crate) fn may_see(&self, record: &Record<'_>) -> bool {
        let own = self.own_dead_letters();
        let may_read = |path| self.rights.may_read(path) || own.as_ref().is_some_and(|own| own.matches(path));
        let is_letter = topic_of(record.path()) == DEAD_LETTERS;
        let mut origins = record.headers().filter(|(name, _)| is_letter && *name == "dead-path");
        may_read(record.path()) && origins.all(|(_, origin)| matches!(origin, Value::String(path) if may_read(path)))
    }

    /// Whether it may be told more of a topic than that it exists.
    pub(crate) fn reaches(&self, topic: &str) -> bool {
        self.rights.reaches(topic) || (topic == DEAD_LETTERS && self.kind.is_some())
    }

    /// The highest priority with which its durables' dead letters may go to this path, if they may at all.
    pub(crate) fn may_bury_at(&self, path: &str) -> Option<Priority> {
        let is_own = self.own_dead_letters().is_some_and(|own| own.matches(path));
        if is_own || self.rights.is_top_admin() { Some(Priority::HIGHEST) } else { self.rights.may_publish(path) }
    }

    /// Whether its own durable holds what it may not read, since a grant has ended.
    pub(super) fn has_outlived(&self, stored: &str, durable: &Durable) -> bool {
        self.owns(stored) && self.scope(durable.filter.pattern()).as_ref() != Ok(&durable.definition.filters.scope)
    }

    fn own_dead_letters(&self) -> Option<Pattern> {
        self.kind.and_then(|_| format!("{DEAD_LETTERS}/{}/**", self.name).parse().ok())
    }

    /// The stored name of the durable that it calls `NAME`, `@OWNER/NAME` or, if that is shared, `@/NAME`.
    pub(crate) fn qualify(&self, name: &str) -> Result<String, Refusal> {
        match owner_of(name) {
            Some(("", shared)) if !shared.starts_with('@') => Ok(shared.to_owned()),
            Some((owner, own)) if !owner.is_empty() => check_durable_name(own).map(|()| name.to_owned()),
            _ if name.starts_with('@') => Err(Refusal::bad_request(format_args!(
                "`{name}` will not do: a durable is called NAME, @OWNER/NAME or, if it is shared, @/NAME"
            ))),
            _ if name.starts_with('$') => Ok(name.to_owned()),
            _ => check_durable_name(name).map(|()| format!("@{}/{name}", self.name)),
        }
    }

    /// The reverse of [`Standing::qualify`].
    pub(crate) fn shorten(&self, stored: &str) -> String {
        match owner_of(stored) {
            Some((owner, own)) if owner == self.name && !own.starts_with('@') => own.to_owned(),
            None if !stored.starts_with('$') => format!("@/{stored}"),
            _ => stored.to_owned(),
        }
    }

    pub(crate) fn owns(&self, stored: &str) -> bool {
        self.kind.is_some() && owner_of(stored).is_some_and(|(owner, _)| owner == self.name)
    }

    /// Whether it may change, move and delete a durable.
    pub(crate) fn controls(&self, stored: &str, durable: &DurableDefinition) -> bool {
        self.owns(stored) || durable.pattern.parse().is_ok_and(|pattern| self.rights.administers(&pattern))
    }

    /// The scope of a durable from which it may consume. A shared one has none, so all of it must be granted.
    pub(crate) fn consuming(&self, stored: &str, pattern: &Pattern) -> Result<Option<Box<Scope>>, Refusal> {
        if owner_of(stored).is_some() && !self.owns(stored) {
            return Err(denied(format_args!("`{}` may not consume from another's durable", self.name)));
        }
        match self.scope(pattern)? {
            Some(_) if !self.owns(stored) => Err(denied(format_args!(
                "the durable `{stored}` is shared, and `{}` is not granted all that it holds",
                self.name
            ))),
            scope => Ok(scope),
        }
    }
}

fn sorted<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> Vec<String> {
    let mut texts: Vec<_> = patterns.map(Pattern::to_string).collect();
    texts.sort_unstable();
    texts.dedup();
    texts
}

#[cfg(test)]
mod tests {
    use tidings_trust::{Enrolment, Grant, Policy, Quota};
    use tidings_wire::{Code, Timestamp};

    use super::*;

    fn reader_of(patterns: &[&str]) -> Standing {
        let mut policy = Policy::default();
        policy.identities.insert("ada".into(), Enrolment::default());
        policy.grants = patterns.iter().map(|&pattern| Grant::new("ada", pattern).subscribe()).collect();
        Standing::new("ada", Default::default(), &policy, Timestamp::default(), Quota::default())
    }

    fn paths(standing: &Standing, pattern: &str) -> Result<Option<Vec<String>>, Code> {
        standing.scope(&pattern.parse().unwrap()).map(|scope| scope.map(|it| it.paths)).map_err(|refusal| refusal.code)
    }

    #[test]
    fn a_wildcard_is_narrowed_to_the_grants_that_it_overlaps() {
        let ada = reader_of(&["pay/acme/**", "news/*"]);
        assert_eq!(paths(&ada, "pay/acme/gb"), Ok(None));
        assert_eq!(paths(&ada, "pay/**"), Ok(Some(vec!["pay/acme/**".into()])));
        assert_eq!(paths(&ada, "**"), Ok(Some(vec!["news/*".into(), "pay/acme/**".into()])));
        assert_eq!(paths(&ada, "pay/zenith/**"), Err(Code::Denied));
        assert_eq!(paths(&reader_of(&[]), "**"), Err(Code::Denied));
    }

    #[test]
    fn dead_letters_and_inboxes_are_their_owners() {
        let ada = reader_of(&["pay/acme/**"]);
        assert_eq!(paths(&ada, "dead-letters/**"), Ok(Some(vec!["dead-letters/ada/**".into()])));
        assert_eq!(paths(&ada, "dead-letters/bob/feed"), Err(Code::Denied));
        assert_eq!(paths(&ada, "$inbox/ada:17/**"), Ok(None));
        assert_eq!(paths(&ada, "$inbox/bob:17/**"), Err(Code::Denied));
    }

    #[test]
    fn no_name_leads_to_anothers_durable_but_the_one_that_says_so() {
        let ada = reader_of(&[]);
        for (name, stored) in
            [("feed", "@ada/feed"), ("@bob/feed", "@bob/feed"), ("@/jobs", "jobs"), ("a/b", "@ada/a/b")]
        {
            assert_eq!(ada.qualify(name).unwrap(), stored);
            assert_eq!(ada.shorten(stored), name);
        }
        assert!(ada.qualify("@/@bob/feed").is_err() && ada.qualify("@bob").is_err() && ada.qualify("7").is_err());
    }
}
