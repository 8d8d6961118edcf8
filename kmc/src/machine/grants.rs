//! Granting and revoking.

use tidings_trust::{Grant, Outcome, Release, Rights, SESSION, check_name};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Code, INBOX, Pattern, Priority, Refusal, Timestamp};

use super::draft::{Draft, Note};
use super::{check_future, check_text};

impl Draft<'_> {
    pub(super) fn grant(&mut self, added: &Grant) -> Result<Outcome, Refusal> {
        let mut grant = added.clone();
        if let Some(present) = self.authorise(added)?.cloned() {
            let cap = |grant: &Grant| grant.max_priority.and_then(Priority::new).unwrap_or(Priority::HIGHEST);
            let is_raised = present.publish && !added.publish && cap(added) > cap(&present);
            if is_raised || (has_other_rights(&present, added) && end(added) > end(&present)) {
                self.warn(format_args!(
                    "`{}` had {}; one pattern has one end and one cap, so this grant's now hold for that too",
                    present.holder,
                    describe(&present)
                ));
            }
            grant.publish |= present.publish;
            grant.subscribe |= present.subscribe;
            grant.admin |= present.admin;
        }
        if !gives_anything(added) {
            return Err(Refusal::bad_request("the grant gives nothing; add --publish, --subscribe or --admin"));
        }
        self.put(grant)
    }

    /// Like [`Self::grant`], but the holder chose the end and the cap, so they must not reach its other rights.
    pub(super) fn grant_wish(&mut self, wish: &Grant) -> Result<Outcome, Refusal> {
        let mut added = wish.clone();
        if let Some(present) = self.authorise(wish)?.filter(|present| has_other_rights(present, wish)).cloned() {
            let had = format!("`{}` has {}, and one pattern has one end", present.holder, describe(&present));
            if end(wish) < end(&present) {
                let remedy = "reject the request, and grant a narrower pattern or give both rights one end";
                let cause = format_args!("{had}, which would be later than was asked; {remedy}");
                return Err(Refusal::new(Code::Conflict, cause));
            } else if end(wish) > end(&present) {
                self.warn(format_args!("{had}, so what is approved ends then too"));
            }
            added.until = present.until;
            if !wish.publish {
                added.max_priority = present.max_priority;
            }
        }
        self.grant(&added)
    }

    pub(super) fn set_grant(&mut self, grant: &Grant) -> Result<Outcome, Refusal> {
        self.authorise(grant)?;
        if gives_anything(grant) {
            return self.put(grant.clone());
        }
        self.end_grants("revoke", |other| place(other) == place(grant));
        Ok(Outcome::Done)
    }

    /// Gives the grant that this one would change.
    fn authorise(&self, grant: &Grant) -> Result<Option<&Grant>, Refusal> {
        check_grant(grant, self.now)?;
        self.asker.must_administer(&grant.pattern)?;
        let present = self.find(grant).ok().map(|at| &self.policy.grants[at]);
        if grant.admin || present.is_some_and(|present| present.admin) {
            self.asker.must_be_top_admin("make or change an admin")?;
        }
        Ok(present)
    }

    /// Grants are kept in order of holder and pattern.
    fn find(&self, grant: &Grant) -> Result<usize, usize> {
        self.policy.grants.binary_search_by_key(&place(grant), place)
    }

    fn put(&mut self, grant: Grant) -> Result<Outcome, Refusal> {
        if !self.is_active_or_invited(&grant.holder) && !self.policy.teams.contains_key(&grant.holder) {
            let cause = format_args!("no identity or team `{}` is in force; see `tidings identity list`", grant.holder);
            return Err(Refusal::new(Code::NotFound, cause));
        }
        let misfits: Vec<_> =
            self.policy.charters.iter().filter_map(|(topic, its)| misfit(&grant, topic, its)).collect();
        for misfit in misfits {
            if misfit.is_useless {
                return Err(Refusal::new(Code::Conflict, misfit.warning));
            }
            self.warn(misfit.warning);
        }
        if let Some(session) = grant.pattern.strip_prefix(SESSION).filter(|_| self.policy.expand(&grant).is_empty()) {
            self.warn(format_args!("no topic is in the session `{session}` yet"));
        }
        self.note(Note::new("grant").about(&grant.holder).within(&grant.pattern).saying(describe(&grant)));
        match self.find(&grant) {
            Ok(at) => {
                let present = &mut self.policy.grants[at];
                self.is_revocation = rights(&grant).iter().zip(rights(present)).all(|(will, had)| had.1 || !will.1);
                *present = grant;
            }
            Err(at) => self.policy.grants.insert(at, grant),
        }
        Ok(Outcome::Done)
    }

    pub(super) fn revoke(&mut self, holder: &str, pattern: &str) -> Result<Outcome, Refusal> {
        check_grant(&Grant::new(holder, pattern), self.now)?;
        self.asker.must_administer(pattern)?;
        let is_ended = |grant: &Grant| grant.holder == holder && lies_within(&grant.pattern, pattern);
        if self.policy.grants.iter().any(|grant| is_ended(grant) && grant.admin) {
            self.asker.must_be_top_admin("end an admin's grant")?;
        }
        let is_any_ended = self.end_grants("revoke", is_ended);
        let left = self.still_overlapping(holder, pattern);
        if !is_any_ended {
            let hint = left.first().map_or("see `tidings grants`", String::as_str);
            return Err(Refusal::new(
                Code::NotFound,
                format_args!("`{holder}` has no grant within `{pattern}`; {hint}"),
            ));
        }
        left.into_iter().for_each(|warning| self.warn(warning));
        Ok(Outcome::Done)
    }

    fn still_overlapping(&self, holder: &str, pattern: &str) -> Vec<String> {
        let reach = |grant: &Grant| -> Vec<Pattern> {
            let patterns = self.policy.expand(grant).into_iter().filter_map(|each| each.pattern.parse().ok());
            patterns.map(|pattern| if grant.admin { Rights::realm(&pattern) } else { pattern }).collect()
        };
        let revoked = reach(&Grant::new(holder, pattern));
        let is_in = |team: &str| self.policy.teams.get(team).is_some_and(|members| members.contains(holder));
        let held = self.policy.grants.iter().filter(|grant| grant.holder == holder || is_in(&grant.holder));
        held.filter(|grant| {
            grant.pattern == pattern || reach(grant).iter().any(|left| revoked.iter().any(|gone| gone.overlaps(left)))
        })
        .map(|grant| {
            let through =
                if grant.holder == holder { String::new() } else { format!(" in the team `{}`", grant.holder) };
            format!("`{holder}` still has{through} a grant that overlaps it: {}", describe(grant))
        })
        .collect()
    }

    /// Says whether there were any.
    pub(super) fn end_grants(&mut self, action: &str, is_ended: impl Fn(&Grant) -> bool) -> bool {
        let ended: Vec<_> = self.policy.grants.extract_if(.., |grant| is_ended(grant)).collect();
        for grant in &ended {
            self.note(Note::new(action).about(&grant.holder).within(&grant.pattern).saying(describe(grant)));
        }
        self.is_revocation = true;
        !ended.is_empty()
    }
}

/// Checks what does not depend on the state, and so tells nothing of it.
pub(super) fn check_grant(grant: &Grant, now: Timestamp) -> Result<(), Refusal> {
    check_name(&grant.holder)?;
    check_text("the pattern", &grant.pattern)?;
    match grant.pattern.strip_prefix(SESSION) {
        Some(session) => check_name(session)?,
        None if grant.pattern.parse::<Pattern>()?.topic() == Some(INBOX) => {
            return Err(Refusal::bad_request(
                "an inbox takes no grant: it is its owner's, and a request lets others answer it",
            ));
        }
        None => {}
    }
    if grant.max_priority.is_some_and(|level| Priority::new(level).is_none()) {
        return Err(Refusal::bad_request("a priority is from 0 to 9"));
    }
    check_future(grant.until, now)
}

/// A grant that does not fit the keys of a sealed topic.
pub(super) struct Misfit {
    pub(super) warning: String,
    /// It is for this topic alone, and releases no key.
    is_useless: bool,
}

pub(super) fn misfit(grant: &Grant, topic: &str, charter: &Charter) -> Option<Misfit> {
    let needs_keys = charter.mode == Mode::Sealed && (grant.publish || grant.subscribe);
    let pattern =
        needs_keys.then(|| grant.pattern.parse::<Pattern>().ok())?.filter(|pattern| pattern.reaches(topic))?;
    let (holder, depth) = (&grant.holder, charter.key_depth);
    let (warning, is_useless) = match Release::of(&pattern, topic, depth) {
        Release::Exact(_) => return None,
        Release::Wider(node) => {
            let warning = format!(
                "the grant of `{pattern}` to `{holder}` is narrower than its key, which opens all of `{node}`; only \
                 the brokers keep the rest from it (the key depth of `{topic}` is {depth})"
            );
            (warning, false)
        }
        Release::Nothing => {
            let warning = format!(
                "the grant of `{pattern}` to `{holder}` releases no key of `{topic}`, since a wildcard comes before a \
                 name within the key depth of {depth}; grant each prefix by name"
            );
            (warning, pattern.topic().is_some())
        }
    };
    Some(Misfit { warning, is_useless })
}

pub(super) fn describe(grant: &Grant) -> String {
    let given: Vec<_> = rights(grant).into_iter().filter(|(_, is_given)| *is_given).map(|(name, _)| name).collect();
    let cap = grant.max_priority.map(|level| format!(", up to priority {level}")).unwrap_or_default();
    let end = grant.until.map(|until| format!(", until {until}")).unwrap_or_default();
    format!("{} on {}{cap}{end}", given.join(" and "), grant.pattern)
}

fn rights(grant: &Grant) -> [(&'static str, bool); 3] {
    [("publish", grant.publish), ("subscribe", grant.subscribe), ("admin", grant.admin)]
}

fn has_other_rights(present: &Grant, added: &Grant) -> bool {
    rights(present).iter().zip(rights(added)).any(|(had, named)| had.1 && !named.1)
}

fn end(grant: &Grant) -> Timestamp {
    grant.until.unwrap_or(Timestamp::from_micros(i64::MAX))
}

fn gives_anything(grant: &Grant) -> bool {
    grant.publish || grant.subscribe || grant.admin
}

pub(super) fn place(grant: &Grant) -> (&str, &str) {
    (&grant.holder, &grant.pattern)
}

fn lies_within(inner: &str, outer: &str) -> bool {
    // A session may come to hold any topic.
    let paths = inner.parse().unwrap_or_else(|_| Pattern::everything());
    inner == outer || outer.parse::<Pattern>().is_ok_and(|outer| outer.covers(&paths))
}
