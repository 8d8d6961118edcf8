//! What a consumer holds of one log: enough to hand each message over once, and to say its verdicts again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use rangemap::RangeSet;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::{Acknowledgement, Consumer, LogName, Verdict};

use crate::message::Claim;

/// Bytes of a reason that are sent.
const LONGEST_REASON: usize = 1024;
/// Messages from earlier links that are remembered. A group may have given them to others, and then they never return.
const MOST_ADRIFT: usize = 2 * Consumer::MOST_IN_FLIGHT as usize;

pub(super) struct Holding {
    pub(super) claim: Arc<Claim>,
    /// Whether the present link knows the grasp.
    is_attached: bool,
    /// The consumer was confirmed without it: its topic is gone, or has no leader yet. Acknowledgements are written all
    /// the same, since a sync fails if the broker could not pass them on.
    is_absent: bool,
    /// Whether it is on the list of those with something to write.
    is_listed: bool,
    stages: HashMap<u64, Stage>,
    /// Acknowledged and not known to be stored: not yet written, written, and covered by the sync under way.
    unsent: RangeSet<u64>,
    sent: RangeSet<u64>,
    syncing: RangeSet<u64>,
    /// Likewise those that were rejected.
    rejected: HashMap<u64, (String, Rejection)>,
    /// Gaps and unevaluated messages that were handed over, until that is known to be stored.
    told: RangeSet<u64>,
    /// Other verdicts that are not yet written.
    queued: Vec<(Queued, Vec<Range<u64>>)>,
    /// Releases that are not yet answered. What arrives meanwhile has been taken back, and will come again.
    releases: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Buffered,
    InHand,
    /// Handed over on an earlier link, and not yet sent on this one.
    Adrift,
}

#[derive(Clone, Copy, PartialEq)]
enum Rejection {
    /// It can be said only once the message has come again.
    Adrift,
    Sent,
    Syncing,
}

enum Queued {
    Retry(String),
    Reject(String),
    Extend(Duration),
    Release,
    Leave,
}

/// Which buffered items a verdict has made void.
pub(super) enum Void {
    None,
    ThatOne,
    All,
}

impl Holding {
    pub(super) fn new(claim: Claim) -> Self {
        let (stages, unsent, sent, syncing, rejected, told, queued) = Default::default();
        let (claim, is_attached, is_listed) = (Arc::new(claim), true, false);
        Self {
            claim,
            is_attached,
            is_listed,
            stages,
            unsent,
            sent,
            syncing,
            rejected,
            told,
            queued,
            is_absent: false,
            releases: 0,
        }
    }

    /// Whether a message that has arrived is to be handed over.
    pub(super) fn admit(&mut self, position: u64) -> bool {
        if self.is_acknowledged(position) {
            self.unsent.insert(only(position));
            return false;
        } else if let Some((reason, progress)) = self.rejected.get_mut(&position) {
            *progress = Rejection::Sent;
            self.queued.push((Queued::Reject(reason.clone()), vec![only(position)]));
            return false;
        }
        match self.stages.get_mut(&position) {
            Some(stage @ Stage::Adrift) => *stage = Stage::InHand,
            Some(Stage::Buffered) => {}
            _ if self.releases > 0 => {}
            // One that is in hand comes again on the same link only because its deadline has passed.
            Some(Stage::InHand) | None => {
                self.stages.insert(position, Stage::Buffered);
                return true;
            }
        }
        false
    }

    /// Whether a notice about these positions is to be handed over.
    pub(super) fn admit_notice(&mut self, first: u64, last: u64) -> bool {
        let was_told = self.told.get(&last).is_some_and(|told| told.start <= first);
        if was_told {
            self.unsent.insert(only(last));
        }
        !was_told && self.releases == 0
    }

    pub(super) fn hand_over(&mut self, position: u64) {
        self.stages.insert(position, Stage::InHand);
    }

    pub(super) fn tell(&mut self, first: u64, last: u64) {
        self.told.insert(first.min(only(last).start)..only(last).end);
    }

    /// With `keeps_order`, a failure also gives back all that is not in hand, so that it comes after the retry.
    pub(super) fn judge(&mut self, position: u64, verdict: Verdict<'_>, keeps_order: bool) -> Void {
        let shortened = |reason: &str| reason[..reason.floor_char_boundary(LONGEST_REASON)].to_owned();
        if let Verdict::Extend(time) = verdict {
            if self.stages.get(&position).is_some_and(|&stage| stage != Stage::Adrift) {
                self.queued.push((Queued::Extend(time), vec![only(position)]));
            }
            return Void::None;
        }
        let stage = self.stages.remove(&position);
        match (verdict, stage) {
            (Verdict::Done, _) if !self.rejected.contains_key(&position) => self.unsent.insert(only(position)),
            (Verdict::Reject(reason), Some(Stage::Adrift)) => {
                self.rejected.insert(position, (shortened(reason), Rejection::Adrift));
            }
            (Verdict::Reject(reason), Some(_)) => {
                self.rejected.insert(position, (shortened(reason), Rejection::Sent));
                self.queued.push((Queued::Reject(shortened(reason)), vec![only(position)]));
            }
            (Verdict::Retry(reason), Some(_)) if self.is_attached => {
                self.queued.push((Queued::Retry(shortened(reason)), vec![only(position)]));
                if keeps_order {
                    self.give_back(Queued::Release);
                    return Void::All;
                }
            }
            _ => {}
        }
        if stage == Some(Stage::Buffered) { Void::ThatOne } else { Void::None }
    }

    /// Extends every lease that the consumer has in this log, which it returns.
    pub(super) fn renew(&mut self) -> LogName {
        if self.is_attached && !self.is_listed {
            self.queued.push((Queued::Extend(Duration::ZERO), std::iter::once(0..u64::MAX).collect()));
        }
        self.claim.grasp.log
    }

    /// Gives back all that is not in hand, for good.
    pub(super) fn leave(&mut self) {
        if self.is_attached {
            self.give_back(Queued::Leave);
        }
    }

    fn give_back(&mut self, verdict: Queued) {
        self.stages.retain(|_, stage| *stage != Stage::Buffered);
        let kept: RangeSet<u64> = self.stages.keys().chain(self.rejected.keys()).map(|&it| only(it)).collect();
        self.queued.push((verdict, kept.gaps(&(0..u64::MAX)).collect()));
        self.releases += 1;
    }

    pub(super) fn released(&mut self) {
        self.releases = self.releases.saturating_sub(1);
    }

    /// Whether it has something to write, and is not yet on the list of those that have.
    pub(super) fn enlist(&mut self) -> bool {
        let is_new = !self.is_listed && self.may_write() && !(self.unsent.is_empty() && self.queued.is_empty());
        self.is_listed |= is_new;
        is_new
    }

    /// `key` is the one by which the broker knows the consumer. Returns how many ranges and verdicts it wrote.
    pub(super) fn write(&mut self, key: u64, out: &mut FrameBuffer) -> usize {
        self.is_listed = false;
        if !self.may_write() {
            return 0;
        }
        let (grasp, count) = (self.claim.grasp, self.unsent.len() + self.queued.len());
        if !self.unsent.is_empty() {
            let positions: Vec<_> = std::mem::take(&mut self.unsent).into_iter().collect();
            self.sent.extend(positions.iter().cloned());
            out.acknowledge(&Acknowledgement { key, grasp, verdict: Verdict::Done, positions });
        }
        for (queued, positions) in self.queued.drain(..) {
            let verdict = match &queued {
                Queued::Retry(reason) => Verdict::Retry(reason),
                Queued::Reject(reason) => Verdict::Reject(reason),
                Queued::Extend(time) => Verdict::Extend(*time),
                Queued::Release => Verdict::Release,
                Queued::Leave => Verdict::Leave,
            };
            out.acknowledge(&Acknowledgement { key, grasp, verdict, positions });
        }
        count
    }

    pub(super) fn begin_sync(&mut self) {
        self.syncing = std::mem::take(&mut self.sent);
        for (_, progress) in self.rejected.values_mut().filter(|(_, progress)| *progress == Rejection::Sent) {
            *progress = Rejection::Syncing;
        }
    }

    pub(super) fn end_sync(&mut self, is_stored: bool) {
        let synced = std::mem::take(&mut self.syncing);
        if is_stored {
            self.rejected.retain(|_, (_, progress)| *progress != Rejection::Syncing);
            self.told = self.told.iter().filter(|told| !synced.contains(&(told.end - 1))).cloned().collect();
        } else {
            self.unsent.extend(synced);
        }
    }

    pub(super) fn has_unconfirmed(&self) -> bool {
        !(self.unsent.is_empty() && self.sent.is_empty() && self.syncing.is_empty())
    }

    fn may_write(&self) -> bool {
        self.is_attached || self.is_absent
    }

    /// The consumer is confirmed. Says whether this is worth keeping.
    pub(super) fn confirm(&mut self) -> bool {
        self.is_absent = !self.is_attached;
        self.is_attached || self.has_unconfirmed() || !self.stages.is_empty() || !self.rejected.is_empty()
    }

    pub(super) fn attach(&mut self) {
        (self.is_attached, self.is_absent) = (true, false);
    }

    pub(super) fn write_off(&mut self) {
        (self.unsent, self.sent, self.syncing) = Default::default();
    }

    pub(super) fn link_broke(&mut self) {
        (self.is_attached, self.is_absent, self.is_listed, self.releases, self.queued) = Default::default();
        self.unsent.extend(std::mem::take(&mut self.sent).into_iter().chain(std::mem::take(&mut self.syncing)));
        let is_crowded = self.stages.len() + self.rejected.len() > MOST_ADRIFT;
        self.stages.retain(|_, stage| match std::mem::replace(stage, Stage::Adrift) {
            Stage::Buffered => false,
            Stage::InHand => true,
            Stage::Adrift => !is_crowded,
        });
        self.rejected.retain(|_, (_, progress)| {
            std::mem::replace(progress, Rejection::Adrift) != Rejection::Adrift || !is_crowded
        });
    }

    fn is_acknowledged(&self, position: u64) -> bool {
        [&self.unsent, &self.sent, &self.syncing].iter().any(|positions| positions.contains(&position))
    }
}

/// Never empty, whatever position a broker names.
fn only(position: u64) -> Range<u64> {
    let position = position.min(u64::MAX - 1);
    position..position + 1
}
