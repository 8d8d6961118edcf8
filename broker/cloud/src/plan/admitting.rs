//! What a broker that asks to join changes in the catalog.

use tidings_core::cloud::{Change, Member, Placed, Placement};
use tidings_wire::admin::{BrokerId, Storage};
use tidings_wire::{Code, Refusal};

use super::Roster;
use crate::DEFAULT_NAME;

impl Roster<'_> {
    /// The changes that make `applicant` a member under an `id` that no broker has had.
    ///
    /// One that comes with the name and a URL of a member that is gone takes that one's seat and its replicas. The id
    /// must be new even so, or it would be trusted to remember what the other stored and voted for.
    pub fn admit<'a>(
        &self,
        id: BrokerId,
        mut applicant: Member,
        logs: impl IntoIterator<Item = Placed<'a>>,
    ) -> Result<Vec<Change>, Refusal> {
        let Some((&former, was)) = self.members.iter().find(|(_, member)| is_same_broker(&applicant, member)) else {
            if applicant.name == DEFAULT_NAME && self.find(DEFAULT_NAME).is_some() {
                applicant.name = format!("{DEFAULT_NAME}-{id}");
            }
            return match self.find(&applicant.name) {
                None => Ok(vec![Change::SetMember(id, applicant)]),
                Some(holder) => Err(self.name_is_taken(holder)),
            };
        };
        if self.present.contains_key(&former) {
            let cause = format_args!("`{}` is still up under the same name and URL; stop it, or give --name", was.name);
            return Err(Refusal::new(Code::Unavailable, cause));
        }
        // It may only have been given the wrong folder, and the right one could never be started again.
        let logs: Vec<_> = logs.into_iter().collect();
        let needs_it = |log: &&Placed<'_>| {
            let brokers = &log.placement.brokers;
            log.log.is_topic() && log.storage == Storage::Disk && brokers.len() <= 2 && brokers.contains(&former)
        };
        if let Some(log) = logs.iter().find(needs_it) {
            let cause = format_args!(
                "the data folder is empty, and the topic `{}` needs what `{name}` had; start it with its own --data, or if \
                 that is lost, first run `tidings cloud leave {name} --force`",
                log.name,
                name = was.name
            );
            return Err(Refusal::new(Code::Conflict, cause));
        }
        let inherits = !applicant.is_discovery_only;
        let heir = Member { name: was.name.clone(), votes: was.votes && inherits, ..applicant };
        let replace = |log: Placed<'_>| {
            let brokers = log.placement.brokers.iter().map(|&it| if it == former { id } else { it }).collect();
            (log.log.topic, Placement { brokers, ..log.placement.clone() })
        };
        let held =
            |log: &Placed<'_>| inherits && log.placement.is_replicated && log.placement.brokers.contains(&former);
        let moves = logs.into_iter().filter(held).map(replace).collect();
        Ok(vec![Change::RemoveMember(former), Change::SetMember(id, heir), Change::Place(moves)])
    }

    /// The member of that name.
    pub fn find(&self, name: &str) -> Option<BrokerId> {
        self.members.iter().find(|(_, member)| member.name == name).map(|(&id, _)| id)
    }

    fn name_is_taken(&self, holder: BrokerId) -> Refusal {
        let name = self.name(holder);
        let mut cause = format!("the cloud has a broker named `{name}` already; give this one another --name");
        if !self.present.contains_key(&holder) {
            cause += &format!(", or if that one is gone for good, first run `tidings cloud leave {name} --force`");
        }
        Refusal::new(Code::Exists, cause)
    }
}

fn is_same_broker(applicant: &Member, member: &Member) -> bool {
    let shares_url = applicant.urls.iter().any(|url| member.urls.contains(url));
    if applicant.name == DEFAULT_NAME {
        shares_url && member.name.split('-').next() == Some(DEFAULT_NAME)
    } else {
        member.name == applicant.name && (shares_url || member.urls == applicant.urls)
    }
}
