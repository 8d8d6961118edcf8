//! The sender's state machine.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use tidings_wire::Octets;

use super::audience::{Audience, Leeway, MEMORY};
use super::driver::Machine;
use super::format::{Header, Heartbeat, Kind, Mark, PREFIX, VERSION, WINDOW};
use super::keys::{self, Sealer, Subject, TAG};
use super::pass::Secret;
use super::{Options, Pass, Statistics};
use crate::datagram::{Batch, Pacer, Ranges, SendWindow};

/// Unsent bytes at which the user has to wait.
const BACKLOG: u64 = 256 << 10;
/// How long the stream is kept from the start of a pass, for a receiver that has yet to join.
const PROMISE: Duration = Duration::from_secs(2);
/// From the last piece to the heartbeat that shows whether it was lost. Each next pause is twice as long.
const TAIL_PAUSE: Duration = Duration::from_millis(10);
/// The longest pauses between heartbeats: while receivers are in the way, while pieces flow, and otherwise.
const BLOCKED_PAUSE: Duration = Duration::from_millis(40);
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_millis(250);
/// However many receivers want one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// Receivers that lag get one byte of repairs for so many new ones, and can save up that much.
const CHARITY_ONE_IN: u64 = 8;
const MOST_CHARITY: u64 = 256 << 10;
/// Bounds the bookkeeping that requests for scattered bytes can cause.
const MOST_RECENT_REPAIRS: usize = 4096;

/// Where a sender is, and how large its datagrams may be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) group: SocketAddr,
    pub(super) address: SocketAddr,
    pub(super) datagram_size: usize,
}

pub(super) struct Outflow {
    origin: Origin,
    stream: u64,
    sealer: Option<Sealer>,
    master_key: Secret,
    seats: u32,
    born: Instant,
    /// The latest time that a heartbeat or pass has carried.
    clock: u64,

    window: SendWindow,
    head: Mark,
    /// Where the flushes from `head` on end.
    ends: VecDeque<u64>,
    /// When the stream was first sent up to each offset.
    departures: VecDeque<(u64, Instant)>,
    /// The start of the oldest recent pass, and until when that is kept.
    promise: Option<(u64, Instant)>,

    audience: Audience,
    pacer: Pacer,
    /// What has been asked for lately, and is not sent again for the requests that crossed it on their way.
    repaired: Ranges,
    repaired_at: VecDeque<(Instant, Range<u64>)>,
    charity: u64,

    beat_at: Instant,
    piece_at: Instant,
    /// Heartbeats since the last piece.
    quiet_beats: u32,
    owes_beat: bool,
    announced_stride: u64,
    statistics: Statistics,
}

impl Outflow {
    pub(super) fn new(now: Instant, origin: Origin, options: Options) -> Self {
        Self {
            origin,
            stream: u64::from_le_bytes(tidings_trust::random()),
            sealer: options.is_sealed.then(Sealer::generate),
            master_key: Secret::new(tidings_trust::random()),
            seats: 0,
            born: now,
            clock: 0,
            window: SendWindow::default(),
            head: Mark::FIRST,
            ends: VecDeque::new(),
            departures: VecDeque::new(),
            promise: None,
            audience: Audience::new(now, options.patience),
            pacer: Pacer::default(),
            repaired: Ranges::default(),
            repaired_at: VecDeque::new(),
            charity: MOST_CHARITY,
            beat_at: now,
            piece_at: now,
            quiet_beats: u32::MAX,
            owes_beat: false,
            announced_stride: 0,
            statistics: Statistics::default(),
        }
    }

    /// Where the next flush goes.
    pub(super) fn next(&self) -> Mark {
        Mark { flush: self.head.flush + self.ends.len() as u64, offset: self.window.end() }
    }

    pub(super) fn pass(&mut self, now: Instant) -> Pass {
        let start = self.next();
        self.promise = Some((self.promise.map_or(start.offset, |(offset, _)| offset), now + PROMISE));
        self.seats = self.seats.wrapping_add(1);
        Pass {
            version: VERSION,
            group: self.origin.group,
            sender: self.origin.address,
            stream: Octets(self.stream.to_le_bytes()),
            start,
            issued: self.tick(now),
            seat: self.seats,
            report_key: keys::report_key(&self.master_key, self.seats),
            seal: self.sealer.as_ref().map(|sealer| sealer.shared.clone()),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.unsent() < BACKLOG
    }

    /// Takes a flush of no more than [`MAX_FLUSH`](super::MAX_FLUSH) bytes, and gives its number.
    pub(super) fn push(&mut self, flush: &[u8]) -> u64 {
        if self.window.has_lost() && self.is_settled() {
            // They are all for receivers that lag, and would go first.
            self.window.cancel_repairs();
        }
        let start = self.next();
        let prefix: [u8; PREFIX] = (flush.len() as u32).to_le_bytes();
        self.window.push(&prefix);
        self.window.push(flush);
        if let Some(sealer) = &self.sealer {
            self.window.push(&sealer.sign(self.stream, Subject::Flush(start), flush));
        }
        self.ends.push_back(self.window.end());
        self.statistics.flushes += 1;
        start.flush
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unsent() == 0 && self.audience.has_all(self.window.end())
    }

    pub(super) fn statistics(&self) -> Statistics {
        let receivers = self.audience.present().count();
        Statistics { receivers, lagging: receivers - self.audience.followed().count(), ..self.statistics }
    }

    fn unsent(&self) -> u64 {
        self.window.end() - self.window.sent()
    }

    fn piece_size(&self) -> usize {
        self.origin.datagram_size - Header::SIZE - if self.sealer.is_some() { TAG } else { 0 }
    }

    /// Where the next new piece would end, if there is one.
    fn wanted(&self) -> Option<u64> {
        (self.unsent() > 0).then(|| self.window.sent() + self.unsent().min(self.piece_size() as u64))
    }

    fn is_blocked(&self, leeway: &Leeway) -> bool {
        self.wanted().is_some_and(|wanted| wanted > leeway.limit)
    }

    fn has_piece(&self, leeway: &Leeway) -> bool {
        self.window.has_lost() || self.unsent() > 0 && !self.is_blocked(leeway)
    }

    /// Microseconds since the start, and never the same twice, since they are a heartbeat's nonce.
    fn tick(&mut self, now: Instant) -> u64 {
        self.clock = ((now - self.born).as_micros() as u64).max(self.clock + 1);
        self.clock
    }

    fn handle_request(&mut self, now: Instant, request: &Range<u64>, is_rationed: bool) {
        let request = request.start.max(self.window.start())..request.end.min(self.window.sent());
        if request.is_empty() {
            return;
        }
        for mut gap in self.repaired.gaps(request).collect::<Vec<_>>() {
            if is_rationed {
                gap.end = gap.end.min(gap.start + self.charity);
                self.charity -= gap.end - gap.start;
            }
            if !gap.is_empty() && self.repaired_at.len() < MOST_RECENT_REPAIRS {
                self.window.handle_lost(gap.clone());
                self.repaired.insert(gap.clone());
                self.repaired_at.push_back((now, gap));
            }
        }
    }

    /// Lets a request count again once its repair has been out for a round trip.
    fn forget_repairs(&mut self, now: Instant) {
        let round_trip = self.audience.leeway().round_trip.max(SHORTEST_PAUSE);
        while let Some((_, range)) = self.repaired_at.pop_front_if(|(at, _)| now - *at > round_trip) {
            self.repaired.remove(range);
        }
    }

    fn trim(&mut self, now: Instant) {
        self.promise.take_if(|&mut (_, until)| now >= until);
        let wanted = self.audience.taken().min(self.promise.map_or(u64::MAX, |(offset, _)| offset));
        self.window.handle_arrived(0..wanted.max(self.window.sent().saturating_sub(WINDOW)));
        while self.departures.pop_front_if(|(end, _)| *end < self.window.start()).is_some() {}
    }

    fn beat_due(&self, leeway: &Leeway) -> Instant {
        // A stride that is too long would leave the sender waiting for reports. One too short only wastes some.
        let is_stride_off = !(leeway.stride / 3..leeway.stride * 3 / 2).contains(&self.announced_stride);
        if self.owes_beat || is_stride_off {
            return self.beat_at + SHORTEST_PAUSE;
        }
        let (first, longest) =
            if self.is_blocked(leeway) { (leeway.timeout, BLOCKED_PAUSE) } else { (TAIL_PAUSE, IDLE_PAUSE) };
        match self.quiet_beats {
            0 => (self.piece_at + first.min(longest)).min(self.beat_at + BUSY_PAUSE),
            beats => self.beat_at + (first * (1 << beats.min(8))).min(longest),
        }
    }

    fn write_heartbeat(&mut self, now: Instant, leeway: &Leeway, batch: &mut Batch) {
        let sent = self.window.sent();
        // The first few leave the receivers time to report by themselves.
        let lacks_reports = self.quiet_beats > 2 && !self.audience.has_all(sent);
        let beat = Heartbeat {
            oldest: self.window.start(),
            head: self.head,
            sent,
            round_trip: leeway.round_trip,
            receivers: self.audience.present().count() as u16,
            stride: leeway.stride as u32,
            is_waiting: self.is_blocked(leeway) || lacks_reports,
        };
        let time = self.tick(now);
        self.statistics.bytes += batch.push(|out| {
            Header { kind: Kind::Heartbeat, stream: self.stream, number: time }.write(out);
            beat.write(out);
            if let Some(sealer) = &self.sealer {
                let signature = sealer.sign(self.stream, Subject::Heartbeat { time }, &out[Header::SIZE..]);
                out.extend_from_slice(&signature);
                sealer.cipher.seal(out, 0);
            }
        }) as u64;
        if now - self.piece_at > PROMISE {
            self.window.shrink();
            self.departures.shrink_to_fit();
        }
        (self.beat_at, self.owes_beat, self.announced_stride) = (now, false, leeway.stride);
        self.quiet_beats = self.quiet_beats.saturating_add(1);
    }

    fn write_pieces(&mut self, now: Instant, leeway: &Leeway, batch: &mut Batch) {
        let (size, before) = (self.origin.datagram_size, self.window.sent());
        // What the rate allows in a tick of the timer.
        let most = (leeway.rate / 1000).max(2 * size as u64);
        while self.has_piece(leeway) && batch.takes(size) && (batch.bytes().len() as u64) < most {
            let Some(piece) = self.window.take(self.piece_size()) else { break };
            self.statistics.repairs += u64::from(piece.start < before);
            batch.push(|out| {
                let start = out.len();
                Header { kind: Kind::Piece, stream: self.stream, number: piece.start }.write(out);
                self.window.copy(piece, out);
                if let Some(sealer) = &self.sealer {
                    sealer.cipher.seal(out, start);
                }
            });
        }
        self.pacer.handle_sent(now, batch.bytes().len(), leeway.rate);
        self.statistics.bytes += batch.bytes().len() as u64;
        let sent = self.window.sent();
        if sent > before {
            self.departures.push_back((sent, now));
            self.charity = (self.charity + (sent - before) / CHARITY_ONE_IN).min(MOST_CHARITY);
            (self.piece_at, self.quiet_beats) = (now, 0);
        }
        while let Some(end) = self.ends.pop_front_if(|end| *end <= sent) {
            self.head = Mark { flush: self.head.flush + 1, offset: end };
        }
    }
}

impl Machine for Outflow {
    fn stream(&self) -> u64 {
        self.stream
    }

    fn handle_datagram(&mut self, now: Instant, header: Header, datagram: &mut [u8]) {
        let report = (header.kind == Kind::Report).then(|| keys::read_report(&self.master_key, datagram)).flatten();
        let is_fresh = |echo| echo <= self.clock && now - self.born <= Duration::from_micros(echo) + MEMORY;
        let Some(report) = report.filter(|report| is_fresh(report.echo)) else { return };
        let sent = self.window.sent();
        let Some(member) = self.audience.hear(now, header.number, &report, self.window.start()..sent) else { return };
        member.learn(now, &report, sent, |offset| {
            self.departures.get(self.departures.partition_point(|&(end, _)| end <= offset)).map(|&(_, at)| at)
        });
        // Repairs go first, so a pause in the pieces may be their doing.
        let is_rationed = !member.is_followed() && (now - self.piece_at < TAIL_PAUSE || !self.is_settled());
        self.owes_beat |= report.is_joining;
        self.statistics.reports += 1;
        if !report.requests.is_empty() {
            self.statistics.requests += 1;
            self.forget_repairs(now);
            report.requests.iter().for_each(|request| self.handle_request(now, request, is_rationed));
        }
    }

    fn poll_transmit(&mut self, now: Instant, batch: &mut Batch) {
        if self.audience.charge(now) {
            // Most are for the one that is left behind.
            self.window.cancel_repairs();
        }
        let is_paced = self.pacer.blocked_until(now).is_some();
        self.audience.judge(self.window.sent(), self.wanted(), is_paced, self.window.has_lost());
        self.trim(now);
        let leeway = self.audience.leeway();
        if now >= self.beat_due(&leeway) {
            self.write_heartbeat(now, &leeway, batch);
        } else if self.has_piece(&leeway) && self.pacer.blocked_until(now).is_none() {
            self.write_pieces(now, &leeway, batch);
        }
    }

    fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let leeway = self.audience.leeway();
        let piece_due = self.has_piece(&leeway).then(|| self.pacer.blocked_until(now).unwrap_or(now));
        piece_due.into_iter().chain([self.beat_due(&leeway)]).min()
    }
}
