//! The receiver's state machine.
//!
//! Any other receiver of a sealed stream can make pieces that decrypt. So pieces are only ever a guess, which is dropped
//! if it proves wrong. What cannot be taken back rests on a signature: a flush, a loss, and having heard the sender.

use std::io;
use std::time::{Duration, Instant};

use super::assembly::Assembly;
use super::driver::Machine;
use super::format::{COUNT_LIMIT, Header, Heartbeat, Kind, Mark, Report, VERSION, WINDOW};
use super::keys::{self, Opener, Subject};
use super::pass::Secret;
use super::requests::Requests;
use super::{Event, Pass};
use crate::datagram::Batch;

/// Silence is doubted first and declared later, so that a process that has been suspended reads its socket in between.
const TIME_TO_DOUBT: Duration = Duration::from_millis(1500);
const TIME_TO_CONFIRM: Duration = Duration::from_millis(500);
/// A flush that has been sent and does not arrive is given up after this time and so many heartbeats.
const TIME_TO_GIVE_UP: Duration = Duration::from_secs(2);
const BEATS_TO_GIVE_UP: u32 = 8;
/// The longest pauses between reports: until the sender is heard or while there is news, and otherwise.
const NEWS_PAUSE: Duration = Duration::from_millis(50);
const IDLE_PAUSE: Duration = Duration::from_millis(500);
/// Until the sender names one.
const FIRST_STRIDE: u64 = 8 << 10;
/// Room that is worth a report of its own.
const CREDIT_STRIDE: u64 = WINDOW / 8;
/// However many streams share a socket, few are busy at once.
const MOST_SHARES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hearing {
    Since(Instant),
    DoubtedSince(Instant),
    Silent { is_told: bool },
}

pub(super) struct Inflow {
    stream: u64,
    opener: Option<Opener>,
    assembly: Assembly,
    requests: Requests,
    /// All below this has arrived or is among the requests.
    seen: u64,
    /// When the piece that ends there arrived, if it has.
    seen_at: Option<Instant>,
    /// As it was at the last heartbeat.
    seen_at_beat: u64,
    /// Since when, and for how many heartbeats, the next flush has been sent and has not arrived.
    stuck: Option<(Instant, u32)>,
    hearing: Hearing,
    has_heard: bool,
    echo: u64,
    stride: u64,
    /// The bytes that its socket holds, and the streams that share those.
    capacity: usize,
    streams: usize,

    report_key: Secret,
    reported: Report,
    reports: u64,
    reported_at: Instant,
    owes_report: bool,
}

impl Inflow {
    pub(super) fn new(now: Instant, pass: &Pass, mut random: fastrand::Rng) -> io::Result<Self> {
        if pass.version != VERSION {
            let cause = format!("the sender multicasts in version {}, and this is version {VERSION}", pass.version);
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        let damaged = || io::Error::new(io::ErrorKind::InvalidInput, "the multicast pass is damaged");
        if pass.start.flush.max(pass.start.offset) >= COUNT_LIMIT {
            return Err(damaged());
        }
        Ok(Self {
            stream: pass.stream(),
            opener: pass.seal.as_ref().map(|keys| Opener::new(keys).ok_or_else(damaged)).transpose()?,
            assembly: Assembly::new(pass.stream(), pass.start),
            reported: Report { seat: pass.seat, receiver: random.u32(..), ..Report::default() },
            requests: Requests::new(random),
            seen: pass.start.offset,
            seen_at: None,
            seen_at_beat: 0,
            stuck: None,
            hearing: Hearing::Since(now),
            has_heard: false,
            echo: pass.issued,
            stride: FIRST_STRIDE,
            capacity: usize::MAX,
            streams: 1,
            report_key: pass.report_key.clone(),
            reports: 0,
            reported_at: now,
            owes_report: true,
        })
    }

    /// How many bytes its socket holds.
    pub(super) fn set_capacity(&mut self, bytes: usize) {
        self.capacity = bytes;
    }

    /// Whether datagrams arrive, unless it is too early to say.
    pub(super) fn is_hearing(&self) -> Option<bool> {
        if self.is_silent() { Some(false) } else { self.has_heard.then_some(true) }
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.assembly.poll_event().or_else(|| {
            let is_news = self.hearing == Hearing::Silent { is_told: false };
            is_news.then(|| self.hearing = Hearing::Silent { is_told: true }).map(|()| Event::Silent)
        })
    }

    /// Whether it has got further than it has reported.
    pub(super) fn has_news(&self) -> bool {
        (self.assembly.taken(), self.assembly.needed()) != (self.reported.taken, self.reported.needed)
    }

    /// Whether there is something that the sender must not wait for.
    pub(super) fn is_report_urgent(&self) -> bool {
        let has_credit = self.assembly.taken() >= self.reported.taken + CREDIT_STRIDE;
        self.owes_report || has_credit || self.seen >= self.reported.seen + self.stride
    }

    /// The last report, which spares the sender the wait for this receiver.
    pub(super) fn leave(&mut self, now: Instant, batch: &mut Batch) {
        self.send(now, Report { is_leaving: true, ..self.report(now) }, batch);
    }

    fn is_silent(&self) -> bool {
        matches!(self.hearing, Hearing::Silent { .. })
    }

    fn hear(&mut self, now: Instant) {
        self.owes_report |= self.is_silent() || !self.has_heard;
        (self.hearing, self.has_heard) = (Hearing::Since(now), true);
    }

    fn handle_piece(&mut self, now: Instant, offset: u64, piece: &[u8]) {
        let Some(end) = self.assembly.insert(offset, piece) else { return };
        self.expect(now, offset);
        if end > self.seen {
            (self.seen, self.seen_at) = (end, Some(now));
        }
        let before = self.assembly.next();
        if self.assembly.assemble(self.opener.as_ref()).is_err() {
            tracing::debug!(stream = self.stream, "a multicast flush is not the sender's, and is asked for again");
            self.restart(self.assembly.next());
        }
        if self.assembly.next() != before {
            self.stuck = None;
            self.hear(now);
        }
    }

    /// All below `offset` has been sent.
    fn expect(&mut self, now: Instant, offset: u64) {
        let offset = offset.min(self.assembly.limit());
        if offset > self.seen {
            self.requests.handle_gap(now, self.seen..offset);
            (self.seen, self.seen_at) = (offset, None);
        }
    }

    fn handle_heartbeat(&mut self, now: Instant, time: u64, beat: &Heartbeat) {
        self.hear(now);
        (self.echo, self.stride) = (time, u64::from(beat.stride).max(1));
        self.requests.tune(beat.round_trip, beat.receivers);
        self.owes_report |= beat.is_waiting || now - self.reported_at >= IDLE_PAUSE;

        let next = self.assembly.next();
        let is_behind = beat.head.flush > next.flush && beat.head.offset > next.offset;
        let (since, beats) = self.stuck.unwrap_or((now, 0));
        self.stuck = (is_behind && !self.assembly.is_crowded()).then_some((since, beats + 1));
        let is_hopeless = beats >= BEATS_TO_GIVE_UP && now - since >= TIME_TO_GIVE_UP;
        // Either a flush claims to be longer than it is, or pieces have come that were never sent.
        let is_misled =
            is_behind && self.assembly.needed() >= beat.head.offset || self.seen_at_beat > beat.sent.max(next.offset);
        if is_behind && (is_hopeless || self.assembly.needed() < beat.oldest) {
            // Not at the oldest flush, which would be gone before it was repaired.
            self.restart(beat.head);
            (self.stuck, self.owes_report) = (None, true);
        } else if is_misled {
            self.restart(next);
        }
        self.expect(now, beat.sent);
        self.seen_at_beat = self.seen;
        if self.seen_at.is_some_and(|at| now - at > TIME_TO_GIVE_UP) {
            self.assembly.shrink();
        }
    }

    fn restart(&mut self, start: Mark) {
        self.assembly.restart(start);
        self.requests.clear();
        (self.seen, self.seen_at, self.seen_at_beat) = (start.offset, None, 0);
    }

    fn report(&self, now: Instant) -> Report {
        Report {
            echo: self.echo,
            taken: self.assembly.taken(),
            needed: self.assembly.needed(),
            seen: self.seen,
            delay: self.seen_at.map(|at| now - at),
            burst: (self.capacity / self.streams.min(MOST_SHARES)).try_into().unwrap_or(u32::MAX),
            is_joining: !self.has_heard,
            requests: Vec::new(),
            ..self.reported
        }
    }

    fn send(&mut self, now: Instant, report: Report, batch: &mut Batch) {
        self.reports += 1;
        batch.push(|out| keys::write_report(&self.report_key, self.stream, self.reports, &report, out));
        (self.reported, self.reported_at, self.owes_report) = (report, now, false);
    }

    fn news_due(&self) -> Option<Instant> {
        (self.has_news() || !self.has_heard).then(|| self.reported_at + NEWS_PAUSE)
    }
}

impl Machine for Inflow {
    fn stream(&self) -> u64 {
        self.stream
    }

    fn handle_sharing(&mut self, streams: usize) {
        self.streams = streams;
    }

    fn handle_datagram(&mut self, now: Instant, header: Header, datagram: &mut [u8]) {
        let is_wanted = match header.kind {
            // Most repairs are for others.
            Kind::Piece => header.number + datagram.len() as u64 > self.assembly.needed(),
            Kind::Heartbeat => header.number > self.echo,
            Kind::Report => false,
        };
        let body = match &self.opener {
            _ if !is_wanted => None,
            Some(opener) => opener.cipher.open(datagram),
            None => datagram.get_mut(Header::SIZE..),
        };
        let Some(body) = body else { return };
        if header.kind == Kind::Piece {
            return self.handle_piece(now, header.number, body);
        }
        let subject = Subject::Heartbeat { time: header.number };
        let body = self.opener.as_ref().map_or(Some(&*body), |opener| opener.verify(self.stream, subject, body));
        if let Some(Ok(beat)) = body.map(Heartbeat::read) {
            self.handle_heartbeat(now, header.number, &beat);
        }
    }

    fn poll_transmit(&mut self, now: Instant, batch: &mut Batch) {
        self.hearing = match self.hearing {
            Hearing::Since(at) if now >= at + TIME_TO_DOUBT => Hearing::DoubtedSince(now),
            Hearing::DoubtedSince(at) if now >= at + TIME_TO_CONFIRM => Hearing::Silent { is_told: false },
            unchanged => unchanged,
        };
        if self.is_silent() {
            return;
        }
        let requests = self.requests.poll_requests(now, self.assembly.arrived());
        if !requests.is_empty() || self.is_report_urgent() || self.news_due().is_some_and(|due| now >= due) {
            self.send(now, Report { requests, ..self.report(now) }, batch);
        }
    }

    fn poll_timeout(&self, _: Instant) -> Option<Instant> {
        let silence = match self.hearing {
            Hearing::Since(at) => at + TIME_TO_DOUBT,
            Hearing::DoubtedSince(at) => at + TIME_TO_CONFIRM,
            Hearing::Silent { .. } => return None,
        };
        [Some(silence), self.requests.poll_timeout(), self.news_due()].into_iter().flatten().min()
    }
}
