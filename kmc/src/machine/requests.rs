//! Users' requests for access. No answer here depends on which topics exist, until an admin approves.

use tidings_trust::{AccessRequest, Grant, Outcome};
use tidings_wire::{Code, Refusal, build};

use super::check_text;
use super::draft::{Draft, Note};
use super::grants::{check_grant, describe};
use crate::limits;

impl Draft<'_> {
    pub(super) fn ask_access(&mut self, wish: &Grant, why: &str) -> Result<Outcome, Refusal> {
        let name = &self.asker.name;
        if !["", name].contains(&&*wish.holder) || wish.admin {
            return Err(self.asker.denied("an identity asks only for itself, and only to publish or subscribe"));
        }
        let mut grant = wish.clone();
        grant.holder.clone_from(name);
        check_grant(&grant, self.now)?;
        check_text("the reason", why)?;
        if !grant.publish && !grant.subscribe {
            return Err(Refusal::bad_request("ask for --publish, --subscribe or both"));
        }
        if let Some(same) = self.policy.requests.iter().find(|request| request.grant == grant && request.why == why) {
            return Ok(Outcome::Id(same.id));
        }
        if self.policy.requests.iter().filter(|request| request.grant.holder == *name).count() >= limits::REQUESTS_EACH
        {
            let remedy = "wait for an admin, or withdraw some with `tidings access reject`";
            return Err(limits::passed(format_args!("the open requests of `{name}`"), limits::REQUESTS_EACH, remedy));
        }
        let request = build!(AccessRequest { id: self.next_id(), grant: grant, why: why.to_owned(), time: self.now });
        self.note(about("ask-access", &request, why));
        self.policy.requests.push(request);
        Ok(Outcome::Id(self.ledger.last_id))
    }

    pub(super) fn approve(&mut self, id: u64) -> Result<Outcome, Refusal> {
        let request = self.take_request(id, false)?;
        self.note(about("approve", &request, ""));
        self.grant_wish(&request.grant)
    }

    pub(super) fn reject(&mut self, id: u64, why: &str) -> Result<Outcome, Refusal> {
        let request = self.take_request(id, true)?;
        check_text("the reason", why)?;
        self.note(about("reject", &request, why));
        self.is_revocation = true;
        Ok(Outcome::Done)
    }

    fn take_request(&mut self, id: u64, may_be_own: bool) -> Result<AccessRequest, Refusal> {
        let asker = self.asker;
        let is_allowed = |request: &AccessRequest| {
            asker.administers(&request.grant.pattern) || (may_be_own && request.grant.holder == asker.name)
        };
        match self.policy.requests.iter().position(|request| request.id == id && is_allowed(request)) {
            Some(at) => Ok(self.policy.requests.remove(at)),
            None if asker.rights.is_top_admin() => {
                Err(Refusal::new(Code::NotFound, format_args!("no request {id} is open; see `tidings access list`")))
            }
            None => Err(asker.denied(format_args!("no open request {id} is its to decide; see `tidings access list`"))),
        }
    }
}

pub(super) fn about(action: &str, request: &AccessRequest, why: &str) -> Note {
    let why = if why.is_empty() { String::new() } else { format!(": {why:?}") };
    let detail = format_args!("request {} for {}{why}", request.id, describe(&request.grant));
    Note::new(action).about(&request.grant.holder).within(&request.grant.pattern).saying(detail)
}
