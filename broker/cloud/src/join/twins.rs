//! Keeps a copy of a member's data folder from running beside the original, as both would give the same positions.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tidings_wire::{Code, Refusal};

use super::protocol::{Ask, Reply};
use super::seed::MOST_URLS;
use super::{LONGEST_CHECK, LONGEST_PROBE};
use crate::node::Shared;

impl Shared {
    /// Refuses the start of a member that answers already: where its folder says it was, or where the voters say,
    /// since the copy may have started first and moved it.
    pub(crate) async fn check_for_twin(&self) -> Result<(), Refusal> {
        let (state, me) = (self.files.current(), self.id());
        let voters = state.members.iter().filter(|(id, member)| **id != me && member.votes);
        let witnesses = voters.flat_map(|(_, member)| member.urls.clone()).collect();
        let mut own = self.look_for_twin(&witnesses, LONGEST_CHECK).await?;
        own.extend(self.own_entry().unwrap_or_default().urls);
        self.look_for_twin(&own, LONGEST_PROBE).await.map(drop)
    }

    /// Returns where the brokers at those URLs take this member to be.
    async fn look_for_twin(&self, urls: &BTreeSet<String>, allowed: Duration) -> Result<BTreeSet<String>, Refusal> {
        let ask = Ask::Locate { token: self.files.identity().token, run: self.files.run };
        let replies = join_all(urls.iter().map(|url| self.call(url, &ask, allowed))).await;
        let mut told = BTreeSet::new();
        for (url, reply) in urls.iter().zip(replies) {
            match reply {
                Ok(Reply::Twin) => return Err(self.is_running_at(url)),
                Ok(Reply::Located(urls)) => told.extend(urls.into_iter().take(MOST_URLS)),
                _ => {}
            }
        }
        Ok(told)
    }

    pub(super) fn locate(&self, token: u64, run: u64) -> Reply {
        if token == self.files.identity().token && run != self.files.run {
            return Reply::Twin;
        }
        let state = self.files.current();
        let member = state.members.values().find(|member| member.token == token);
        Reply::Located(member.map(|member| member.urls.clone()).unwrap_or_default())
    }

    fn is_running_at(&self, url: &str) -> Refusal {
        let cause = format_args!(
            "this data folder is that of `{}`, which is running at {url} on another copy of it; to add a broker, give \
             it an empty folder with --data, and --join",
            self.own_entry().unwrap_or_default().name
        );
        Refusal::new(Code::Conflict, cause)
    }
}
