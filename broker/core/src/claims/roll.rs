//! The names that this broker's connections hold, and who yields to whom. Does no I/O.
//!
//! A claim is entered here first and then put to every other broker, so of two that overlap at least one meets the
//! other. Their stamps decide.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidings_wire::admin::BrokerId;

use super::IfHeld;

/// A digest of the protocol, the identity and the name.
pub(crate) type Name = [u8; 16];

/// Orders the claims of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(super) micros: i64,
    pub(super) broker: BrokerId,
}

impl Stamp {
    /// Clocks differ, so a claim that is known to be the later is made to look so.
    pub(super) fn after(self, other: Self) -> Self {
        Self { micros: self.micros.max(other.micros.saturating_add(1)), ..self }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Bid {
    pub(super) name: Name,
    pub(super) stamp: Stamp,
    pub(super) if_held: IfHeld,
}

/// How a claim stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Title {
    pub(super) stamp: Stamp,
    /// No broker has objected, and its connection has been told so.
    pub(super) is_settled: bool,
}

/// A connection, as far as the roll must know it.
pub(super) trait Holder: PartialEq {
    /// Whether it is on its way out, and so keeps nobody from its name.
    fn is_leaving(&self) -> bool;
}

/// The one that had to give way, if any; or the title of the one that did not.
pub(super) type Contest<H> = Result<Option<(H, Title)>, Title>;

pub(super) struct Roll<H>(HashMap<Name, (H, Title)>);

impl<H> Default for Roll<H> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<H: Holder> Roll<H> {
    /// Enters a claim that is made on this broker, whose stamp may have to rise.
    pub(super) fn enter(&mut self, bid: &mut Bid, holder: H) -> Contest<H> {
        if let Some((earlier, title)) = self.0.get(&bid.name) {
            if bid.if_held == IfHeld::Refuse && !earlier.is_leaving() {
                return Err(*title);
            }
            bid.stamp = bid.stamp.after(title.stamp);
        }
        Ok(self.0.insert(bid.name, (holder, Title { stamp: bid.stamp, is_settled: false })))
    }

    /// Judges a claim that is made on another.
    pub(super) fn contest(&mut self, bid: Bid) -> Contest<H> {
        let Some((holder, title)) = self.0.get(&bid.name) else { return Ok(None) };
        let yields = match bid.if_held {
            IfHeld::Displace => title.stamp < bid.stamp,
            IfHeld::Refuse => !title.is_settled && bid.stamp < title.stamp,
        };
        if yields || holder.is_leaving() { Ok(self.0.remove(&bid.name)) } else { Err(*title) }
    }

    /// Says whether it still has the name.
    pub(super) fn amend(&mut self, name: &Name, holder: &H, amended: Title) -> bool {
        self.0.get_mut(name).filter(|(present, _)| present == holder).map(|(_, title)| *title = amended).is_some()
    }

    pub(super) fn release(&mut self, name: &Name, holder: &H) {
        if self.0.get(name).is_some_and(|(present, _)| present == holder) {
            self.0.remove(name);
        }
    }

    /// What to put to a broker that has been out of reach.
    pub(super) fn bids(&self) -> Vec<Bid> {
        let held = self.0.iter().filter(|(_, (holder, _))| !holder.is_leaving());
        held.map(|(&name, (_, title))| Bid { name, stamp: title.stamp, if_held: IfHeld::Displace }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Holder for usize {
        fn is_leaving(&self) -> bool {
            false
        }
    }

    /// Each of three brokers has one claimant, whose clock is anybody's guess. Their steps come in any order.
    fn holders_after_a_race(if_held: IfHeld, random: &mut fastrand::Rng) -> usize {
        let mut rolls: [Roll<usize>; 3] = Default::default();
        let stamp = |broker: usize| Stamp { micros: random.i64(0..3), broker: BrokerId(broker as u64) };
        let mut bids = [0, 1, 2].map(stamp).map(|stamp| Bid { name: Name::default(), stamp, if_held });
        let mut steps_taken = [0; 3];
        while let Some(me) = random.choice((0..3).filter(|&it| steps_taken[it] < 4).collect::<Vec<_>>()) {
            let Bid { name, stamp, .. } = bids[me];
            let goes_on = match steps_taken[me] {
                0 => rolls[me].enter(&mut bids[me], me).is_ok(),
                3 => rolls[me].amend(&name, &me, Title { stamp, is_settled: true }),
                other => rolls[(me + other) % 3].contest(bids[me]).is_ok(),
            };
            steps_taken[me] = if goes_on { steps_taken[me] + 1 } else { 4 };
            if !goes_on {
                rolls[me].release(&name, &me);
            }
            assert!(rolls.iter().flat_map(|roll| roll.0.values()).filter(|(_, title)| title.is_settled).count() <= 1);
        }
        rolls.iter().map(|roll| roll.0.len()).sum()
    }

    #[test]
    fn of_claims_that_race_exactly_one_holds() {
        for seed in 0..2000 {
            for if_held in [IfHeld::Displace, IfHeld::Refuse] {
                assert_eq!(holders_after_a_race(if_held, &mut fastrand::Rng::with_seed(seed)), 1, "seed {seed}");
            }
        }
    }
}
