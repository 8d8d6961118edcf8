//! Tokens, of which the KMC sees only digests.

use tidings_trust::{Outcome, TokenInfo, check_name};
use tidings_wire::{Code, Octets, Refusal, Timestamp, build};

use super::check_future;
use super::draft::{Draft, Note};
use super::identities::no_identity;
use crate::limits;

impl Draft<'_> {
    pub(super) fn new_token(
        &mut self,
        identity: Option<&str>,
        digest: Octets<32>,
        until: Option<Timestamp>,
    ) -> Result<Outcome, Refusal> {
        let name = identity.unwrap_or(&self.asker.name);
        if name != self.asker.name {
            self.asker.must_be_top_admin("make a token for another")?;
        }
        check_name(name)?;
        check_future(until, self.now)?;
        if !self.is_active(name) {
            return Err(no_identity(name));
        } else if self.policy.tokens.contains_key(&digest) {
            return Err(Refusal::new(Code::Exists, "this token is in use; generate another"));
        } else if self.policy.tokens.values().filter(|token| token.identity == name).count() >= limits::TOKENS_EACH {
            let remedy = "end some with `tidings token revoke`";
            return Err(limits::passed(format_args!("the tokens of `{name}`"), limits::TOKENS_EACH, remedy));
        }
        let id = self.next_id();
        let token = build!(TokenInfo { id: id, identity: name.to_owned(), since: self.now, until: until });
        self.policy.tokens.insert(digest, token);
        let end = until.map(|until| format!(", until {until}")).unwrap_or_default();
        self.note(Note::new("new-token").about(name).saying(format_args!("token {id}{end}")));
        Ok(Outcome::Id(id))
    }

    pub(super) fn revoke_token(&mut self, id: u64) -> Result<Outcome, Refusal> {
        let (is_top_admin, own) = (self.asker.rights.is_top_admin(), &self.asker.name);
        let found = self
            .policy
            .tokens
            .extract_if(.., |_, token| token.id == id && (is_top_admin || token.identity == *own))
            .next();
        match found {
            Some((_, token)) => {
                self.note(Note::new("revoke-token").about(&token.identity).saying(format_args!("token {id}")))
            }
            None if is_top_admin => {
                return Err(Refusal::new(
                    Code::NotFound,
                    format_args!("there is no token {id}; see `tidings token list`"),
                ));
            }
            None => return Err(self.asker.denied(format_args!("it has no token {id}; see `tidings token list`"))),
        }
        self.is_revocation = true;
        Ok(Outcome::Done)
    }
}
