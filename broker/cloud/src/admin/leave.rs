//! Takes a broker out of the cloud.
//!
//! The request only marks it as leaving. The warden then moves its vote and its replicas, and the broker removes itself
//! once it holds nothing, so a leave outlives the request and any restart.

use std::time::Duration;

use tidings_core::cloud::{Change, Member};
use tidings_wire::{Code, Refusal};

use crate::member::{Membership, until};
use crate::node::Shared;

const LONGEST_WAIT: Duration = Duration::from_secs(5);

impl Membership {
    pub(crate) async fn leave(&self, node: &Shared, name: Option<&str>, force: bool) -> Result<(), Refusal> {
        let has_gone = |id| !self.files.current().members.contains_key(&id) || (id == self.me && node.has_ended());
        let _answering = node.answering_leaves.read().await;
        if !node.has_ended() {
            self.refresh().await.or_else(|refusal| if node.has_ended() { Ok(()) } else { Err(refusal) })?;
        }
        let found = name.map_or(Some(self.me), |name| self.with_roster(&self.files.current(), |it| it.find(name)));
        let missing = format!("no broker is named `{}`; see `tidings cloud status`", name.unwrap_or_default());
        let id = found.ok_or_else(|| Refusal::new(Code::NotFound, missing))?;
        let name = self.with_roster(&self.files.current(), |roster| roster.name(id));

        let marked = self.change(|state| match state.members.get(&id) {
            None => Ok(Vec::new()),
            Some(_) if force && self.reaches(id) => {
                let cause = format_args!("`{name}` is up, and --force is for a broker that is gone; leave out --force");
                Err(Refusal::new(Code::Conflict, cause))
            }
            Some(_) if force => Ok(vec![Change::RemoveMember(id)]),
            Some(member) if member.is_leaving && self.reaches(id) => Ok(Vec::new()),
            Some(member) => {
                self.with_roster(state, |roster| roster.check_leave(id, state.placements()))?;
                Ok(vec![Change::SetMember(id, Member { is_leaving: true, ..member.clone() })])
            }
        });
        marked.await?;
        if until(LONGEST_WAIT, || has_gone(id)).await {
            return Ok(());
        }
        let cause = format_args!("`{name}` is still handing over its topics, and leaves once that is done");
        Err(Refusal::new(Code::Unavailable, cause))
    }
}
