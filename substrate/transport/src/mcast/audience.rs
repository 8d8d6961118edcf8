//! A sender's receivers, and which of them it waits for.
//!
//! Each has its own credit and congestion window, as if it were alone. The sender goes on while all that it *follows*
//! have room. One that keeps the others waiting is no longer followed, until it has caught up.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::format::{LONGEST_ROUND_TRIP, Report, WINDOW};
use crate::datagram::{Congestion, RoundTrip};

const MOST_RECEIVERS: usize = 1024;
/// A report that echoes an older heartbeat is ignored. Its receiver is remembered at least as long, which stops replays.
pub(super) const MEMORY: Duration = Duration::from_secs(5);
/// Bytes a second while nobody is followed.
const BLIND_RATE: u64 = 12_500_000;
/// Bytes that may always be on their way.
const LEAST_FLIGHT: u64 = 16 << 10;
const LONGEST_STRIDE: u64 = 256 << 10;
/// What is announced until a round trip has been measured.
const LOCAL_ROUND_TRIP: Duration = Duration::from_millis(1);
/// A longer time between two verdicts means that the sender itself did not run, for which no receiver is to blame.
const LONGEST_CHARGE: Duration = Duration::from_millis(60);
/// A receiver starves the others if it is so many times slower, or further behind, than is usual among them.
const OUTLIER: u64 = 4;
/// Debt is paid off so much faster than it is run up, since receivers on busy hosts take turns at being last.
const FORGIVENESS: u32 = 3;
/// How long a receiver is not followed after it has held up the others once, twice, and more often, in patiences.
const BANS: [u32; 3] = [0, 8, 32];
/// After this time without a new offence the old ones are forgotten.
const PARDON: Duration = Duration::from_secs(60);

/// One that is joining has not heard the sender yet, and may never.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Joining,
    Followed,
    Lagging { banned_until: Instant },
    Left,
}

/// One receiver. The offsets are those of its latest [`Report`].
pub(super) struct Member {
    standing: Standing,
    serial: u64,
    heard_at: Instant,
    taken: u64,
    needed: u64,
    seen: u64,
    burst: u64,
    /// Requests below this have been counted as loss.
    mourned: u64,
    congestion: Congestion,
    round_trip: Option<RoundTrip>,
    /// What it is doing to the sender since the last verdict.
    blame: Blame,
    /// For how long it has kept most of the others idle, less what is forgiven.
    debt: Duration,
    /// For how long it has kept the sender waiting without any progress.
    stall: Duration,
    offences: usize,
    offended_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Blame {
    None,
    StopsSender,
    StarvesOthers,
}

/// What the followed receivers allow.
#[derive(Clone, Copy)]
pub(super) struct Leeway {
    /// The first offset that must not be sent.
    pub(super) limit: u64,
    /// Bytes a second.
    pub(super) rate: u64,
    /// After how many bytes they should report, so that no window runs dry.
    pub(super) stride: u64,
    pub(super) round_trip: Duration,
    /// The time after which an answer is overdue.
    pub(super) timeout: Duration,
}

pub(super) struct Audience {
    members: BTreeMap<(u32, u32), Member>,
    patience: Duration,
    judged_at: Instant,
}

impl Member {
    fn new(now: Instant, report: &Report) -> Self {
        Self {
            standing: Standing::Joining,
            serial: 0,
            heard_at: now,
            taken: report.taken,
            needed: report.needed,
            seen: report.taken,
            burst: 0,
            mourned: 0,
            congestion: Congestion::default(),
            round_trip: None,
            blame: Blame::None,
            debt: Duration::ZERO,
            stall: Duration::ZERO,
            offences: 0,
            offended_at: now,
        }
    }

    pub(super) fn is_followed(&self) -> bool {
        self.standing == Standing::Followed
    }

    /// Feeds its congestion window. `departure` says when the byte at an offset was first sent.
    pub(super) fn learn(
        &mut self,
        now: Instant,
        report: &Report,
        sent: u64,
        departure: impl Fn(u64) -> Option<Instant>,
    ) {
        let (before, seen) = (self.seen, report.seen.min(sent));
        self.seen = before.max(seen);
        if !self.is_followed() {
            return;
        }
        if let Some(sent_at) = (seen > before).then(|| departure(seen - 1)).flatten() {
            if let Some(sample) = report.delay.and_then(|delay| (now - sent_at).checked_sub(delay)) {
                self.round_trip.get_or_insert_default().record(sample.min(LONGEST_ROUND_TRIP));
                self.congestion.handle_round_trip(sample);
            }
            self.congestion.handle_arrived(now, (seen - before) as usize, sent_at, (sent - before) as usize);
        }
        for request in &report.requests {
            let lost = request.start.max(self.mourned)..request.end.min(sent);
            if let Some(sent_at) = departure(lost.start).filter(|_| !lost.is_empty()) {
                self.congestion.handle_lost(now, (lost.end - lost.start) as usize, sent_at);
                self.mourned = lost.end;
            }
        }
    }

    fn flight(&self) -> u64 {
        (self.congestion.window() as u64).min(self.burst).max(LEAST_FLIGHT)
    }

    fn rate(&self) -> u64 {
        self.congestion.rate(self.round_trip.unwrap_or_default().smoothed())
    }

    fn limit(&self) -> u64 {
        (self.seen + self.flight()).min(self.taken + WINDOW)
    }

    /// How far it is behind `sent`, in what its user has taken or else in what its network has brought.
    fn lag(&self, sent: u64, is_of_user: bool) -> u64 {
        sent.saturating_sub(if is_of_user { self.taken } else { self.needed })
    }

    fn charge(&mut self, now: Instant, time: Duration, patience: Duration) {
        self.stall = if self.blame == Blame::None { Duration::ZERO } else { self.stall + time };
        self.debt = match self.blame {
            Blame::StarvesOthers => self.debt + time,
            _ => self.debt.saturating_sub(time * FORGIVENESS),
        };
        if self.debt.max(self.stall) > patience {
            let earlier = if now - self.offended_at < PARDON { self.offences } else { 0 };
            let ban = (patience * BANS[earlier.min(BANS.len() - 1)]).min(PARDON / 2);
            self.standing = Standing::Lagging { banned_until: now + ban };
            (self.offences, self.offended_at) = (earlier + 1, now);
            (self.debt, self.stall, self.blame) = (Duration::ZERO, Duration::ZERO, Blame::None);
        }
    }
}

impl Audience {
    pub(super) fn new(now: Instant, patience: Duration) -> Self {
        Self { members: BTreeMap::new(), patience, judged_at: now }
    }

    /// Notes a report and gives its author, unless it is outdated. `kept` is what has been sent and can be repaired.
    pub(super) fn hear(&mut self, now: Instant, serial: u64, report: &Report, kept: Range<u64>) -> Option<&mut Member> {
        let (key, is_unfollowed) = ((report.seat, report.receiver), self.followed().next().is_none());
        if self.members.len() >= MOST_RECEIVERS && !self.members.contains_key(&key) {
            return None;
        }
        let member = self.members.entry(key).or_insert_with(|| Member::new(now, report));
        if serial <= member.serial || member.standing == Standing::Left {
            return None;
        }
        let has_advanced = report.taken > member.taken || report.needed > member.needed;
        if has_advanced {
            member.stall = Duration::ZERO;
        }
        (member.serial, member.heard_at, member.burst) = (serial, now, report.burst.into());
        (member.taken, member.needed) = (report.taken, report.needed);
        let has_caught_up = has_advanced && member.lag(kept.end, true) <= WINDOW / 4;
        let is_within_reach = report.taken >= kept.start;
        let is_fit = is_within_reach && has_caught_up;
        match member.standing {
            _ if report.is_leaving => member.standing = Standing::Left,
            Standing::Joining if report.is_joining => {}
            Standing::Joining if is_within_reach => member.standing = Standing::Followed,
            Standing::Joining => member.standing = Standing::Lagging { banned_until: now },
            Standing::Lagging { banned_until } if is_fit && (is_unfollowed || now >= banned_until) => {
                member.standing = Standing::Followed;
            }
            _ => {}
        }
        Some(member)
    }

    /// Charges the time since the last verdict to those who were in the way, and says whether one is left behind for it.
    pub(super) fn charge(&mut self, now: Instant) -> bool {
        let time = (now - std::mem::replace(&mut self.judged_at, now)).min(LONGEST_CHARGE);
        self.members.retain(|_, member| now - member.heard_at <= MEMORY + self.patience);
        let mut has_left_behind = false;
        for member in self.members.values_mut().filter(|member| member.is_followed()) {
            member.charge(now, time, self.patience);
            has_left_behind |= !member.is_followed();
        }
        has_left_behind
    }

    /// Finds who is in the way. The sender has got to `sent`, and its next piece would end at `wanted`, if it has one.
    /// If it `is_paced`, that has to wait for the rate of the slowest, and if it `is_repairing`, for the repairs.
    pub(super) fn judge(&mut self, sent: u64, wanted: Option<u64>, is_paced: bool, is_repairing: bool) {
        let is_full = |member: &Member| wanted.is_some_and(|wanted| member.limit() < wanted);
        let usual_lags = self.followed().any(is_full).then(|| [false, true].map(|it| self.usual_lag(sent, it)));
        let usual_rate = if is_paced && wanted.is_some() { self.usual_rate() } else { 0 };
        let fair_backlog = if is_repairing { self.usual_lag(sent, false) + self.stride() } else { u64::MAX };
        for member in self.members.values_mut().filter(|member| member.is_followed()) {
            let is_of_user = member.limit() == member.taken + WINDOW;
            let usual_lag = usual_lags.filter(|_| is_full(member)).map(|lags| lags[usize::from(is_of_user)]);
            member.blame = match usual_lag {
                _ if member.rate() < usual_rate / OUTLIER => Blame::StarvesOthers,
                _ if member.lag(sent, false) / OUTLIER > fair_backlog => Blame::StarvesOthers,
                Some(usual) if member.lag(sent, is_of_user) / OUTLIER > usual => Blame::StarvesOthers,
                Some(_) => Blame::StopsSender,
                None => Blame::None,
            };
        }
    }

    /// Less the stride that may have arrived without a report.
    fn usual_lag(&self, sent: u64, is_of_user: bool) -> u64 {
        median(self.followed().map(|member| member.lag(sent, is_of_user)))
            .map_or(0, |lag| lag.saturating_sub(self.stride()))
    }

    fn usual_rate(&self) -> u64 {
        median(self.followed().map(|member| Reverse(member.rate()))).map_or(0, |Reverse(rate)| rate)
    }

    fn stride(&self) -> u64 {
        self.followed().map(|member| member.flight() / 4).fold(LONGEST_STRIDE, u64::min)
    }

    pub(super) fn leeway(&self) -> Leeway {
        let trips = || self.followed().filter_map(|member| member.round_trip);
        Leeway {
            limit: self.followed().map(Member::limit).min().unwrap_or(u64::MAX),
            rate: self.followed().map(Member::rate).min().unwrap_or(BLIND_RATE),
            stride: self.stride(),
            round_trip: trips().map(|it| it.smoothed()).max().unwrap_or(LOCAL_ROUND_TRIP),
            timeout: trips().map(|it| it.timeout()).max().unwrap_or(2 * LOCAL_ROUND_TRIP),
        }
    }

    /// Nobody will ask for anything below this. A receiver that finds a forgery goes back to the start of its flush.
    pub(super) fn taken(&self) -> u64 {
        self.present().map(|member| member.taken).min().unwrap_or(u64::MAX)
    }

    /// Whether all that are followed, or about to be, have everything below `offset`.
    pub(super) fn has_all(&self, offset: u64) -> bool {
        let counts = |member: &&Member| matches!(member.standing, Standing::Followed | Standing::Joining);
        self.members.values().filter(counts).all(|member| member.needed >= offset)
    }

    pub(super) fn present(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.standing != Standing::Left)
    }

    pub(super) fn followed(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.is_followed())
    }
}

/// Of two in the middle, the lesser.
fn median<T: Copy + Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}
