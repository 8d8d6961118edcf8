//! Teams.

use tidings_trust::{Outcome, check_name};
use tidings_wire::{Code, Refusal};

use super::draft::{Draft, Note};
use super::identities::no_identity;
use crate::limits;

impl Draft<'_> {
    pub(super) fn add_to_team(&mut self, team: &str, members: &[String]) -> Result<Outcome, Refusal> {
        self.check_team_order(team, members)?;
        if !self.policy.teams.contains_key(team) {
            self.check_unused(team)?;
            if self.policy.invitations.contains_key(team) {
                return Err(Refusal::new(
                    Code::Exists,
                    format_args!("`{team}` is invited already; choose another name"),
                ));
            }
        }
        if let Some(unknown) = members.iter().find(|name| !self.is_active_or_invited(name)) {
            return Err(no_identity(unknown));
        }
        self.policy.teams.entry(team.to_owned()).or_default().extend(members.iter().cloned());
        self.note(Note::new("team-add").about(team).saying(members.join(", ")));
        Ok(Outcome::Done)
    }

    pub(super) fn remove_from_team(&mut self, team: &str, members: &[String]) -> Result<Outcome, Refusal> {
        self.check_team_order(team, members)?;
        let missing = |cause| Refusal::new(Code::NotFound, format!("{cause}; see `tidings team list`"));
        let present = self.policy.teams.get_mut(team).ok_or_else(|| missing(format!("there is no team `{team}`")))?;
        if let Some(outsider) = members.iter().find(|&name| !present.contains(name)) {
            return Err(missing(format!("`{outsider}` is not in `{team}`, so nobody was removed")));
        }
        present.retain(|name| !members.contains(name));
        let detail = if members.is_empty() { "the whole team".to_owned() } else { members.join(", ") };
        self.note(Note::new("team-remove").about(team).saying(detail));
        if members.is_empty() {
            self.policy.teams.remove(team);
            self.remove_traces(team);
        }
        self.is_revocation = true;
        Ok(Outcome::Done)
    }

    fn check_team_order(&self, team: &str, members: &[String]) -> Result<(), Refusal> {
        self.asker.must_be_top_admin("change a team")?;
        if members.len() > limits::MEMBERS {
            return Err(limits::passed("the members named at once", limits::MEMBERS, "name them in parts"));
        }
        members.iter().try_for_each(|name| check_name(name)).and(check_name(team))
    }
}
