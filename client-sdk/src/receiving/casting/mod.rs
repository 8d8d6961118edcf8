//! Takes live subscriptions' messages from a multicast group, where the broker offers that.
//!
//! Both ways feed one cursor. Unicast always goes on from the cursor or from before it, the group's messages are used only
//! where they join it, and whatever lies behind it is dropped. So the two may overlap, and each message is handed over once.
//!
//! This part decides and does no I/O. `listener` hears the group, `recent` holds what it heard, and `sieve` filters that.

mod listener;
mod recent;
mod rounds;
mod sieve;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use tidings_transport::mcast::Pass;
use tidings_wire::cast::{Invitation, Tune, Wish};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::take_delivered;
use tidings_wire::{Code, INBOX, Limits, LogName, Malformed, Notice, Refusal, topic_of};
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use self::listener::listen;
use self::sieve::Wants;
use super::setbacks::Wire;
use super::{Subscribed, Subscriptions};

/// Before the group is tried again. It doubles with each failure.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// So long after a subscription has joined the group, its earlier failures are forgotten.
const PARDON: Duration = Duration::from_secs(60);

/// So many streams in a row may end unheard, as when keys change, before that is a failure.
const MOST_ENDINGS: u32 = 3;

/// A subscription does not join a group that is further behind it.
const LONGEST_LEAD: Duration = Duration::from_secs(1);

/// How a topic's messages reach a subscription of a client that is connected to an `mcast://` URL.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Way {
    /// From the group.
    Multicast,
    /// By unicast, until it has caught up with the group.
    Joining,
    /// By unicast, for this reason. The client tries the group again from time to time.
    Fallback(String),
}

/// What a client hears of the group.
#[derive(Default)]
pub(super) struct Casting {
    /// By the present link's broker.
    is_offered: bool,
    streams: HashMap<LogName, Stream>,
    /// Those that have no listener yet.
    unheard: Vec<Wanted>,
    next_retry: Option<Instant>,
    /// Signals a change of the last two.
    news: Arc<Notify>,
}

/// One topic's messages in the group, under one pass.
struct Stream {
    id: u64,
    /// The keys of those who were invited. The next round drops those who have left.
    members: BTreeSet<u64>,
    /// Signals that a member may be able to go on.
    stirred: Arc<Notify>,
}

struct Wanted {
    log: LogName,
    pass: Pass,
    limits: Limits,
    stirred: Arc<Notify>,
}

/// How one subscription stands with the group in one log.
pub(super) struct Tuning {
    /// Empty until the broker has answered.
    topic: String,
    stage: Stage,
    /// Since it was last on the group for long.
    failures: u32,
    /// When it first joined after its last failure.
    joined_at: Option<Instant>,
    /// Streams that the broker has ended since the group was last heard.
    endings: u32,
    /// Why it last failed, once the user has been warned.
    warning: Option<String>,
}

enum Stage {
    Asked,
    Member(Member),
    Away { until: Instant },
}

struct Member {
    stream: u64,
    wants: Arc<Wants>,
    is_on_group: bool,
    /// The last position on which its filters reached no answer here, which unicast must bring.
    barrier: u64,
    /// A cursor that it had ahead of the group, and when.
    lead: Option<(u64, Instant)>,
}

impl Member {
    /// Whether the group is close behind the cursor, or beyond it. Positions do not say how close, so this is timed.
    fn is_kept_up_with(&mut self, cursor: u64, group: u64, now: Instant) -> bool {
        let is_close = match self.lead {
            _ if group >= cursor => true,
            Some((goal, _)) if group < goal => return false,
            Some((_, since)) => now - since <= LONGEST_LEAD,
            None => false,
        };
        self.lead = (!is_close).then_some((cursor, now));
        is_close
    }
}

/// Takes the messages up to `through` out of a delivery's items, since they have come the other way. Returns the credit
/// that they spent.
pub(super) fn drop_seen(items: &mut Cow<'_, [u8]>, through: u64) -> Result<usize, Malformed> {
    let (mut rest, mut kept, mut dropped) = (&items[..], None::<Vec<u8>>, 0);
    while !rest.is_empty() {
        let start = items.len() - rest.len();
        let (position, notes, record) = take_delivered(&mut rest)?;
        if position <= through && !notes.resent {
            dropped += record.as_bytes().len();
            kept.get_or_insert_with(|| items[..start].to_vec());
        } else if let Some(kept) = &mut kept {
            kept.extend_from_slice(&items[start..items.len() - rest.len()]);
        }
    }
    kept.into_iter().for_each(|kept| *items = Cow::Owned(kept));
    Ok(dropped)
}

impl Subscribed {
    fn may_take_from_group(&self) -> bool {
        let selection = &self.selection;
        !selection.lossy
            && selection.consumer.is_none()
            && selection.to.is_none()
            && topic_of(&selection.pattern) != INBOX
    }

    pub(super) fn through(&self, log: LogName) -> u64 {
        self.inbox.lock().cursor.through(log).unwrap_or(0)
    }

    fn tune(&self, log: LogName, wish: Wish, out: &mut FrameBuffer) {
        out.tune(&Tune { key: self.wire.0, log, wish, through: self.through(log) });
    }

    fn member(&mut self, log: LogName, stream: u64) -> Option<&mut Member> {
        match &mut self.tunings.get_mut(&log)?.stage {
            Stage::Member(member) if member.stream == stream => Some(member),
            _ => None,
        }
    }

    /// Goes back to unicast, and returns when to ask again.
    fn fall_back(&mut self, log: LogName, cause: &Refusal, out: &mut FrameBuffer) -> Option<Instant> {
        let tuning = self.tunings.get_mut(&log)?;
        // As after a change of keys, which is nothing to warn of.
        if cause.code == Code::Unavailable && tuning.endings < MOST_ENDINGS {
            tuning.endings += 1;
            tuning.stage = Stage::Asked;
            self.tune(log, Wish::Ask, out);
            return None;
        }
        if tuning.joined_at.take().is_some_and(|joined_at| joined_at.elapsed() >= PARDON) {
            tuning.failures = 0;
        }
        tuning.failures += 1;
        let until = Instant::now() + (SHORTEST_PAUSE * (1 << tuning.failures.min(7)) / 2).min(LONGEST_PAUSE);
        let (topic, is_first) = (tuning.topic.clone(), tuning.warning.is_none());
        tuning.stage = Stage::Away { until };
        // Once, however many topics a wildcard has.
        if is_first && self.tunings.values().all(|it| it.warning.as_ref() != Some(&cause.message)) {
            tracing::warn!("{topic} comes by unicast, not multicast: {}", cause.message);
        }
        self.tunings.get_mut(&log)?.warning = Some(cause.message.clone());
        self.tune(log, Wish::Leave, out);
        Some(until)
    }
}

impl Casting {
    /// For each link. Whatever was heard through the last one has been given up.
    pub(super) fn begin(&mut self, is_offered: bool) {
        *self = Self { is_offered, news: self.news.clone(), ..Self::default() };
    }

    /// A subscription has room again, or has gone.
    pub(super) fn stir_all(&self) {
        self.streams.values().for_each(|stream| stream.stirred.notify_one());
    }

    /// Unicast has moved a cursor, perhaps to where the group is.
    pub(super) fn stir(&self, log: LogName) {
        self.streams.get(&log).inspect(|stream| stream.stirred.notify_one());
    }

    fn retry_at(&mut self, due: Option<Instant>) {
        if due.is_some_and(|due| self.next_retry.is_none_or(|next| due < next)) {
            self.next_retry = due;
            self.news.notify_one();
        }
    }

    fn join(&mut self, key: u64, invitation: &Invitation, pass: Pass) {
        let (log, id) = (invitation.log, pass.stream());
        if self.streams.get(&log).is_none_or(|stream| stream.id != id) {
            // Its members have been told that it has ended.
            self.stir(log);
            let stirred = Arc::<Notify>::default();
            self.streams.insert(log, Stream { id, members: BTreeSet::new(), stirred: stirred.clone() });
            self.unheard.retain(|wanted| wanted.log != log);
            self.unheard.push(Wanted { log, pass, limits: invitation.limits.into(), stirred });
            self.news.notify_one();
        }
        self.streams.get_mut(&log).into_iter().for_each(|stream| _ = stream.members.insert(key));
        self.stir(log);
    }
}

impl Subscriptions {
    /// For each link, before [`link_made`](Self::link_made), as its welcome says.
    pub(crate) fn offer_group(&mut self, is_offered: bool) {
        self.casting.begin(is_offered);
    }

    /// Acts on what a notice means for multicast, and returns what is left of it for the subscription.
    pub(super) fn tune_by(&mut self, wire: Wire, mut notice: Notice, out: &mut FrameBuffer) -> Option<Notice> {
        let is_meant = |it: &&mut Subscribed| self.casting.is_offered && it.wire == wire && it.is_on_link();
        let Some(subscribed) = self.all.get_mut(&wire.key()).filter(is_meant) else {
            return Some(notice);
        };
        let (log, first, last) = match &mut notice {
            Notice::Covered { log, .. } if subscribed.may_take_from_group() => {
                let tuning = Tuning {
                    topic: String::new(),
                    stage: Stage::Asked,
                    failures: 0,
                    joined_at: None,
                    endings: 0,
                    warning: None,
                };
                subscribed.tunings.insert(*log, tuning);
                subscribed.tune(*log, Wish::Ask, out);
                return Some(notice);
            }
            Notice::Invited(invitation) => {
                let tuning =
                    subscribed.tunings.get_mut(&invitation.log).filter(|it| matches!(it.stage, Stage::Asked))?;
                tuning.topic.clone_from(&invitation.topic);
                let Some(pass) = invitation.pass.read::<Pass>() else {
                    let cause =
                        Refusal::new(Code::Protocol, "the broker's pass is of a version that this client lacks");
                    self.casting.retry_at(subscribed.fall_back(invitation.log, &cause, out));
                    return None;
                };
                let wants = Arc::new(Wants::new(subscribed.selection.clone()));
                tuning.stage =
                    Stage::Member(Member { stream: pass.stream(), wants, is_on_group: false, barrier: 0, lead: None });
                self.casting.join(wire.key(), invitation, pass);
                return None;
            }
            Notice::Uninvited { log, topic, refusal } => {
                subscribed.tunings.get_mut(log)?.topic = std::mem::take(topic);
                self.casting.retry_at(subscribed.fall_back(*log, refusal, out));
                self.casting.stir(*log);
                return None;
            }
            Notice::Deleted { log, .. } => {
                subscribed.tunings.remove(log);
                self.casting.stir(*log);
                return Some(notice);
            }
            Notice::Gap { log, gap } => (*log, Some(&mut gap.from), gap.to),
            Notice::Unevaluated { log, message } => (*log, None, message.position),
            _ => return Some(notice),
        };
        if subscribed.tunings.contains_key(&log) {
            let through = subscribed.through(log);
            if last <= through {
                subscribed.allow(Notice::CREDIT as usize, out);
                return None;
            }
            first.into_iter().for_each(|first| *first = (through + 1).max(*first));
            self.casting.stir(log);
        }
        Some(notice)
    }

    /// Asks again for those whose pause is over.
    fn retry_group(&mut self, now: Instant, out: &mut FrameBuffer) {
        if self.casting.next_retry.take_if(|due| *due <= now).is_none() {
            return;
        }
        for subscribed in self.all.values_mut() {
            let mut due = Vec::new();
            for (log, tuning) in &mut subscribed.tunings {
                match tuning.stage {
                    Stage::Away { until } if until <= now => {
                        tuning.stage = Stage::Asked;
                        due.push(*log);
                    }
                    Stage::Away { until } => self.casting.retry_at(Some(until)),
                    _ => {}
                }
            }
            due.into_iter().for_each(|log| subscribed.tune(log, Wish::Ask, out));
        }
    }

    /// By the topics' names.
    pub(crate) fn ways(&self, key: u64) -> Vec<(String, Way)> {
        let tunings = self.all.get(&key).into_iter().flat_map(|subscribed| subscribed.tunings.values());
        let way = |tuning: &Tuning| match (&tuning.stage, &tuning.warning) {
            (Stage::Member(Member { is_on_group: true, .. }), _) => Way::Multicast,
            (_, Some(warning)) => Way::Fallback(warning.clone()),
            (_, None) => Way::Joining,
        };
        tunings.filter(|tuning| !tuning.topic.is_empty()).map(|tuning| (tuning.topic.clone(), way(tuning))).collect()
    }
}
