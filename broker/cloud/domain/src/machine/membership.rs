//! Who is in the domain.
//!
//! Each member reports to all that it can reach, whenever something changes. The oldest of those is the coordinator: its
//! report holds the list, which the others adopt. Age is given once, at admission, so succession and the merging of two
//! domains are the same rule, and take no election.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{MOST_MEMBERS, Member, MemberId, Members};

pub(crate) const LONGEST_NAME: usize = 64;
pub(crate) const MOST_URLS: usize = 8;
pub(crate) const LONGEST_URL: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Report {
    name: String,
    urls: Vec<String>,
    /// When it was admitted, in microseconds by its admitter's clock, but later than every member before it.
    since: Option<u64>,
    /// The number and the maker of the list that it holds.
    holds: (u64, MemberId),
    /// That list, if it is the maker.
    seats: Vec<Seat>,
    is_leaving: bool,
}

/// Ordered by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Seat {
    since: u64,
    id: MemberId,
    name: String,
}

impl Report {
    pub(super) fn is_within_bounds(&self) -> bool {
        let mut names = self.seats.iter().map(|seat| &seat.name).chain([&self.name]);
        let ids: BTreeSet<_> = self.seats.iter().map(|seat| seat.id).collect();
        (self.urls.len() <= MOST_URLS && self.urls.iter().all(|url| url.len() <= LONGEST_URL))
            && (self.seats.len() <= MOST_MEMBERS && ids.len() == self.seats.len())
            && names.all(|name| name.len() <= LONGEST_NAME)
    }
}

#[derive(Debug)]
struct Acquaintance {
    report: Option<Report>,
    met_at: Duration,
    lost_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Membership {
    me: MemberId,
    /// The time of day at time 0, in microseconds.
    clock: u64,
    /// For one that is out of reach to come back, and for one that is new to report.
    grace: Duration,
    own: Report,
    /// Rises with each change of `own`.
    edition: u64,
    seats: Vec<Seat>,
    others: BTreeMap<MemberId, Acquaintance>,
    may_found: bool,
    is_shut_out: bool,
}

impl Membership {
    pub(super) fn new(me: MemberId, name: String, urls: Vec<String>, clock: u64, grace: Duration) -> Self {
        let (own, seats, others) = (Report { name, urls, ..Report::default() }, Vec::new(), BTreeMap::new());
        Self { me, clock, grace, own, edition: 1, seats, others, may_found: false, is_shut_out: false }
    }

    pub(super) fn report(&self) -> (u64, &Report) {
        (self.edition, &self.own)
    }

    /// That of the list held, or 0.
    pub(super) fn number(&self) -> u64 {
        self.own.holds.0
    }

    pub(super) fn members(&self) -> Members {
        let members = self.seats.iter().map(|seat| Member { id: seat.id, name: seat.name.as_str().into() });
        Members { number: self.number(), members: members.collect() }
    }

    /// Whether the coordinator's list is full without this member.
    pub(super) fn is_shut_out(&self) -> bool {
        self.is_shut_out
    }

    /// Whether it can be reached, or could a moment ago.
    pub(super) fn knows(&self, id: MemberId) -> bool {
        self.others.contains_key(&id)
    }

    /// Of those that are known and mean to stay.
    pub(super) fn urls(&self) -> impl Iterator<Item = (MemberId, &[String])> {
        self.staying().map(|(id, report)| (id, &*report.urls))
    }

    pub(super) fn allow_founding(&mut self) {
        self.may_found = true;
    }

    pub(super) fn leave(&mut self) {
        (self.own.is_leaving, self.edition) = (true, self.edition + 1);
    }

    pub(super) fn set_reachable(&mut self, now: Duration, reachable: &BTreeSet<MemberId>) {
        for &id in reachable {
            self.meet(now, id).lost_at = None;
        }
        for (_, other) in self.others.iter_mut().filter(|(id, _)| !reachable.contains(id)) {
            other.lost_at.get_or_insert(now);
        }
    }

    pub(super) fn handle_report(&mut self, now: Duration, from: MemberId, report: Report) {
        self.meet(now, from).report = Some(report);
    }

    /// Their reports go with them, so their lines must be closed before they are met again.
    pub(super) fn forget_lost(&mut self, now: Duration) {
        self.others.retain(|_, other| other.lost_at.is_none_or(|lost_at| now < lost_at + self.grace));
    }

    /// Draws the conclusions from all that has been heard.
    pub(super) fn review(&mut self, now: Duration) {
        if self.own.is_leaving {
            return;
        }
        let age = |id, report: &Report| (report.since.unwrap_or(u64::MAX), id);
        let oldest = self.staying().min_by_key(|&(id, report)| age(id, report));
        match oldest.filter(|&(id, report)| age(id, report) < age(self.me, &self.own)) {
            Some((id, report)) if report.holds.1 == id && report.holds.0 > self.number() => {
                self.adopt(report.holds, report.seats.clone());
            }
            Some(_) => {}
            // Whoever has yet to report may be older.
            None if self.others.values().any(|other| other.report.is_none() && now < other.met_at + self.grace) => {}
            None if self.own.since.is_some() || self.may_found => self.coordinate(now),
            None => {}
        }
    }

    fn coordinate(&mut self, now: Duration) {
        let seats = self.wanted_seats(now);
        let is_rival = |holds: (u64, _)| holds.0 >= self.number() && holds != self.own.holds;
        let rival = self.staying().map(|(_, report)| report.holds).filter(|&holds| is_rival(holds)).max();
        if seats != self.seats || rival.is_some() {
            let number = rival.map_or(self.number(), |(number, _)| number).saturating_add(1);
            self.adopt((number, self.me), seats);
        }
    }

    fn wanted_seats(&self, now: Duration) -> Vec<Seat> {
        let clock = self.clock.saturating_add(now.as_micros() as u64);
        let own_since = self.own.since.unwrap_or(clock);
        let mut seats = vec![Seat { since: own_since, id: self.me, name: self.own.name.clone() }];
        let mut newcomers = Vec::new();
        for (id, report) in self.staying() {
            let offered = || self.seats.iter().find(|seat| seat.id == id && seat.since > own_since).map(|it| it.since);
            match report.since.or_else(offered) {
                Some(since) => seats.push(Seat { since, id, name: report.name.clone() }),
                None => newcomers.push((id, report.name.clone())),
            }
        }
        let latest = seats.iter().map(|seat| seat.since).fold(clock, u64::max);
        seats.extend(newcomers.into_iter().map(|(id, name)| Seat { since: latest.saturating_add(1), id, name }));
        seats.sort();
        seats.truncate(MOST_MEMBERS);
        seats
    }

    fn adopt(&mut self, holds: (u64, MemberId), seats: Vec<Seat>) {
        let Some(own) = seats.iter().find(|seat| seat.id == self.me) else {
            self.is_shut_out |= seats.len() == MOST_MEMBERS;
            return;
        };
        self.own.since.get_or_insert(own.since);
        self.own.seats = if holds.1 == self.me { seats.clone() } else { Vec::new() };
        (self.own.holds, self.seats, self.edition) = (holds, seats, self.edition + 1);
    }

    /// A report may overtake the news that its sender can be reached.
    fn meet(&mut self, now: Duration, id: MemberId) -> &mut Acquaintance {
        self.others.entry(id).or_insert(Acquaintance { report: None, met_at: now, lost_at: Some(now) })
    }

    fn staying(&self) -> impl Iterator<Item = (MemberId, &Report)> {
        let reports = self.others.iter().filter_map(|(&id, other)| Some((id, other.report.as_ref()?)));
        reports.filter(|(_, report)| !report.is_leaving)
    }
}
