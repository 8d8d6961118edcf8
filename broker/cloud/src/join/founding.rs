//! Which of several new brokers, all told to join each other, begins the cloud.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::protocol::Reply;

/// A broker that has not called for this long no longer waits.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
const MOST_CALLERS: usize = 1024;

/// Why a broker should be the founder, from the best reason to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Claim {
    /// It has topics, and so cannot join any other.
    HasData,
    /// The first URL of its list is its own.
    NamedFirst,
    Ordinary,
    /// It keeps no topics, or is a member already.
    Never,
}

/// The least founds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub(crate) claim: Claim,
    pub(crate) token: u64,
}

/// A broker that has found no cloud yet.
pub(crate) struct Lobby {
    pub(crate) rank: Rank,
    callers: BTreeMap<u64, (Rank, Instant)>,
}

impl Lobby {
    pub(crate) fn new(rank: Rank) -> Self {
        Self { rank, callers: BTreeMap::new() }
    }

    pub(crate) fn note_caller(&mut self, caller: Rank, now: Instant) {
        self.forget(now);
        if self.callers.len() < MOST_CALLERS {
            self.callers.insert(caller.token, (caller, now));
        }
    }

    /// Whether to found, given what each seed has replied to a probe with the present rank, if anything.
    ///
    /// Of two rivals, each listens before it calls, so one at least knows of the other when it decides.
    pub(crate) fn should_found(&mut self, replies: &[Option<Reply>], now: Instant) -> bool {
        self.forget(now);
        let yields_to_none = replies.iter().flatten().all(|reply| match reply {
            Reply::Myself => true,
            Reply::Waiting(rival) => self.rank < *rival,
            _ => false,
        });
        let is_outbid = self.callers.values().any(|(caller, _)| caller.claim < Claim::Ordinary && *caller < self.rank);
        // A seed that does not call back waits for some other broker, which may be a cloud that is down.
        let waits_for_me = |reply: &Option<Reply>| match reply {
            Some(Reply::Waiting(rival)) => self.callers.contains_key(&rival.token),
            other => other.is_some(),
        };
        let may = match self.rank.claim {
            Claim::HasData | Claim::NamedFirst => true,
            Claim::Ordinary => replies.iter().all(waits_for_me),
            Claim::Never => false,
        };
        may && yields_to_none && !is_outbid
    }

    fn forget(&mut self, now: Instant) {
        self.callers.retain(|_, (_, called)| now - *called < REMEMBERED_FOR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(claim: Claim, token: u64) -> Rank {
        Rank { claim, token }
    }

    #[test]
    fn the_first_of_the_list_founds_unless_a_cloud_or_a_better_rival_shows() {
        let (mut lobby, now) = (Lobby::new(rank(Claim::NamedFirst, 5)), Instant::now());
        let waiting = |claim, token| Some(Reply::Waiting(rank(claim, token)));
        assert!(lobby.should_found(&[Some(Reply::Myself), None, waiting(Claim::Ordinary, 1)], now));
        assert!(!lobby.should_found(&[Some(Reply::Myself), waiting(Claim::HasData, 9)], now));
        assert!(!lobby.should_found(&[Some(Reply::Myself), Some(Reply::Cloud { id: "c".into(), members: 2 })], now));

        lobby.note_caller(rank(Claim::NamedFirst, 4), now);
        assert!(!lobby.should_found(&[Some(Reply::Myself), None], now));
        assert!(lobby.should_found(&[Some(Reply::Myself), None], now + REMEMBERED_FOR));
    }

    #[test]
    fn brokers_that_name_only_each_other_agree_on_one() {
        let (ranks, now) = ([rank(Claim::Ordinary, 1), rank(Claim::Ordinary, 2)], Instant::now());
        let founds = |me: usize, is_called_back| {
            let mut lobby = Lobby::new(ranks[me]);
            if is_called_back {
                lobby.note_caller(ranks[1 - me], now);
            }
            lobby.should_found(&[Some(Reply::Waiting(ranks[1 - me]))], now)
        };
        assert_eq!([founds(0, true), founds(1, true), founds(0, false)], [true, false, false]);
        assert!(!Lobby::new(ranks[0]).should_found(&[None], now));
    }
}
