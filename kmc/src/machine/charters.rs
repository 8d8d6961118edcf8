//! Topics' charters, and the epochs of their keys.

use std::time::Duration;

use tidings_filter::Routing;
use tidings_trust::{Outcome, Root, check_name, random};
use tidings_wire::admin::{Charter, Mode, Protection};
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Limits, Refusal, build, check_path};

use super::check_text;
use super::draft::{Draft, Note};
use super::escrow::Epochs;
use super::grants::misfit;
use crate::limits;

impl Draft<'_> {
    pub(super) fn charter(&mut self, topic: &str, protection: &Protection) -> Result<Outcome, Refusal> {
        self.asker.must_be_top_admin("create a topic")?;
        check_topic(topic)?;
        let mut charter = open_charter();
        charter.mode = protection.mode.unwrap_or_default();
        charter.key_depth = protection.key_depth.unwrap_or(1);
        if !protection.route_on.is_empty() {
            (charter.route_on, charter.namespaces) = (protection.route_on.clone(), protection.namespaces.clone());
        }
        amend(&mut charter, protection)?;
        check_keying(&charter)?;

        let is_retired = self.ledger.retired.remove(topic);
        if let Some(old) = self.policy.charters.get(topic).filter(|old| old.mode != Mode::Open) {
            let fate = if old.mode == Mode::Sealed { "read" } else { "verified" };
            // That the name is free is only a broker's word.
            if !is_retired && !protection.replace {
                let cause = format_args!(
                    "`{topic}` is {}, and no admin has told the KMC that it is deleted; if you know that it is, give \
                     `tidings topic create` the flag --replace, after which its messages can never be {fate} again",
                    old.mode
                );
                return Err(Refusal::new(Code::Conflict, cause));
            }
            let warning = format!("`{topic}` was {} before; what was published then can no longer be {fate}", old.mode);
            self.warn(warning);
        }
        self.destroy_roots(topic);
        if charter.mode == Mode::Sealed {
            charter.epoch = 1;
            self.keep_roots(topic, Epochs { first: 1, since: self.now, prefixes: 0 }, &[&Root::generate()]);
        }
        let misfits: Vec<_> = self.policy.grants.iter().filter_map(|grant| misfit(grant, topic, &charter)).collect();
        misfits.into_iter().for_each(|misfit| self.warn(misfit.warning));
        Ok(self.file("charter", topic, charter))
    }

    /// The id keeps an order that is held back from retiring a later topic of the same name.
    pub(super) fn retire(&mut self, topic: &str, id: u64) -> Result<Outcome, Refusal> {
        self.asker.must_be_top_admin("delete a topic")?;
        check_topic(topic)?;
        if self.policy.charters.get(topic).is_some_and(|charter| charter.id == id && charter.mode != Mode::Open) {
            self.ledger.retired.insert(topic.to_owned());
            self.note(Note::new("retire").within(topic).saying("the topic is deleted"));
        }
        self.is_revocation = true;
        Ok(Outcome::Done)
    }

    pub(super) fn amend_charter(&mut self, topic: &str, protection: &Protection) -> Result<Outcome, Refusal> {
        self.must_administer_topic(topic)?;
        let present = self.policy.charters.get(topic).cloned().unwrap_or_else(open_charter);
        let is_refitted = protection.mode.is_some_and(|mode| mode != present.mode)
            || protection.key_depth.is_some_and(|depth| depth != present.key_depth)
            || (!protection.route_on.is_empty()
                && (&protection.route_on, &protection.namespaces) != (&present.route_on, &present.namespaces));
        if is_refitted {
            let cause = format_args!(
                "the mode, key depth and routing fields of `{topic}` are fixed (it is {}); create another topic",
                present.mode
            );
            return Err(Refusal::new(Code::Conflict, cause));
        }
        let mut charter = present.clone();
        amend(&mut charter, protection)?;
        if charter.session != present.session {
            self.asker.must_be_top_admin("change a topic's session")?;
        }
        self.is_revocation =
            (charter.session.is_none() || charter.session == present.session) && (present.vouch || !charter.vouch);
        Ok(self.file("amend-charter", topic, charter))
    }

    fn file(&mut self, action: &str, topic: &str, charter: Charter) -> Outcome {
        self.note(Note::new(action).within(topic).saying(describe(&charter)));
        if charter.mode == Mode::Open && charter.session.is_none() {
            self.is_revocation = true;
            self.policy.charters.remove(topic);
        } else {
            self.policy.charters.insert(topic.to_owned(), charter);
        }
        self.charter_of(topic)
    }

    fn charter_of(&self, topic: &str) -> Outcome {
        Outcome::Charter(self.policy.charters.get(topic).cloned())
    }

    pub(super) fn rotate_on_demand(&mut self, topic: &str) -> Result<Outcome, Refusal> {
        self.must_administer_topic(topic)?;
        self.epochs(topic)?.check_room(topic, &self.policy.charters[topic])?;
        self.rotate(topic, "on demand")?;
        Ok(self.charter_of(topic))
    }

    pub(super) fn rotate(&mut self, topic: &str, reason: &str) -> Result<(), Refusal> {
        let (epochs, roots, fresh) = (self.epochs(topic)?, self.roots(topic)?, Root::generate());
        let epoch = self.policy.charters[topic].epoch + 1;
        self.policy.charters.entry(topic.to_owned()).and_modify(|charter| charter.epoch = epoch);
        self.keep_roots(topic, Epochs { since: self.now, ..epochs }, &roots.iter().chain([&fresh]).collect::<Vec<_>>());
        let has_room = epochs.check_room(topic, &self.policy.charters[topic]).is_ok();
        let rest = if has_room { "" } else { "; no more until some are forgotten" };
        self.note(Note::new("rotate").within(topic).saying(format_args!("epoch {epoch}, {reason}{rest}")));
        Ok(())
    }

    pub(super) fn forget(&mut self, topic: &str, before: u32) -> Result<Outcome, Refusal> {
        self.must_administer_topic(topic)?;
        let (epochs, latest) = (self.epochs(topic)?, self.policy.charters[topic].epoch);
        if before > latest {
            let cause =
                format_args!("`{topic}` is published under epoch {latest}, which must be kept; rotate it first");
            return Err(Refusal::new(Code::Conflict, cause));
        } else if before > epochs.first {
            let roots = self.roots(topic)?;
            let kept: Vec<_> = roots.iter().skip((before - epochs.first) as usize).collect();
            self.keep_roots(topic, Epochs { first: before, ..epochs }, &kept);
            self.note(Note::new("forget").within(topic).saying(format_args!(
                "epochs {} to {}",
                epochs.first,
                before - 1
            )));
        }
        self.is_revocation = true;
        Ok(Outcome::Done)
    }

    pub(super) fn epochs(&self, topic: &str) -> Result<Epochs, Refusal> {
        self.ledger.topics.get(topic).copied().ok_or_else(|| not_sealed(topic))
    }

    fn must_administer_topic(&self, topic: &str) -> Result<(), Refusal> {
        check_topic(topic)?;
        self.asker.must_administer(&format!("{topic}/**"))
    }
}

pub(super) fn not_sealed(topic: &str) -> Refusal {
    Refusal::new(Code::NotFound, format_args!("there is no sealed topic `{topic}`; see `tidings key list`"))
}

fn check_topic(topic: &str) -> Result<(), Refusal> {
    check_text("the topic's name", topic)?;
    check_path(topic)?;
    if topic.contains('/') {
        return Err(Refusal::bad_request(format_args!("`{topic}` is a path; a topic is a path's first segment")));
    }
    Ok(())
}

fn open_charter() -> Charter {
    build!(Charter { id: u64::from_le_bytes(random()).max(1), key_depth: 1 })
}

/// Applies the settings that are not fixed.
fn amend(charter: &mut Charter, protection: &Protection) -> Result<(), Refusal> {
    if let Some(session) = &protection.session {
        charter.session = Some(session.clone()).filter(|session| !session.is_empty());
        charter.session.as_deref().map(check_name).transpose()?;
    }
    charter.rotate_ms = protection.rotate_ms.unwrap_or(charter.rotate_ms);
    charter.vouch = protection.vouch.unwrap_or(charter.vouch);
    if charter.vouch && charter.mode == Mode::Open {
        return Err(Refusal::bad_request(
            "--vouch is for signed and sealed topics; a gateway can publish to an open one as it is",
        ));
    } else if charter.rotate_ms > 0 && charter.mode != Mode::Sealed {
        return Err(Refusal::bad_request("--rotate-every is for sealed topics; others have no keys"));
    } else if charter.rotate_ms > 0 && Duration::from_millis(charter.rotate_ms) < limits::SHORTEST_ROTATION {
        return Err(Refusal::bad_request(format_args!(
            "keys rotate at most every {}",
            show_duration(limits::SHORTEST_ROTATION)
        )));
    }
    Ok(())
}

fn check_keying(charter: &Charter) -> Result<(), Refusal> {
    if charter.mode != Mode::Sealed && (charter.key_depth != 1 || !charter.route_on.is_empty()) {
        return Err(Refusal::bad_request("--key-depth and --route-on are for sealed topics; add --mode sealed"));
    } else if !(1..=limits::KEY_DEPTH).contains(&charter.key_depth) {
        return Err(Refusal::bad_request(format_args!("the key depth is from 1 to {}", limits::KEY_DEPTH)));
    }
    charter.route_on.iter().try_for_each(|field| check_text("a routing field", field))?;
    let bindings = charter.namespaces.iter().flat_map(|(prefix, uri)| [prefix.as_str(), uri]);
    check_text("the routing fields' namespaces", &bindings.collect::<String>())?;
    Routing::compile(&charter.route_on, &charter.namespaces, &Limits::default())?;
    Ok(())
}

fn describe(charter: &Charter) -> String {
    let period = show_duration(Duration::from_millis(charter.rotate_ms));
    let settings = [
        Some(charter.mode.to_string()),
        (charter.mode == Mode::Sealed).then(|| format!("key depth {}", charter.key_depth)),
        (!charter.route_on.is_empty()).then(|| format!("routed on {:?}", charter.route_on)),
        charter.session.as_ref().map(|session| format!("in the session {session}")),
        (charter.rotate_ms > 0).then(|| format!("rotated every {period}")),
        charter.vouch.then(|| "brokers may vouch".to_owned()),
    ];
    settings.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
