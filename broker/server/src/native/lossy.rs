//! Sends the deliveries of a connection's lossy subscriptions as datagrams, and drops those that would be stale.
//!
//! Each parcel names the position sent before it, by which the client sees what it has missed. Only the last one has
//! no successor to give it away, so a notice follows on the reliable link.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tidings_core::{Delivered, Delivery, Event};
use tidings_transport::Datagrams;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::lossy::Parcel;
use tidings_wire::packet::DeliveryHead;
use tidings_wire::{LogName, Notice, topic_of};
use tokio::time::Instant;

/// What may wait for the path, beside one message. Beyond either bound the oldest is dropped.
const MOST_WAITING: usize = 8 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// What a waiting parcel is charged beside its bytes.
const PARCEL_COST: usize = 128;
/// For a datagram to arrive, before the client is told that it was sent.
const TRAVEL_TIME: Duration = Duration::from_millis(250);

pub(super) struct Lossy {
    datagrams: Box<dyn Datagrams>,
    /// By the subscription's key.
    trails: BTreeMap<u64, BTreeMap<LogName, Trail>>,
    waiting: VecDeque<(Parcel, Instant)>,
    waiting_bytes: usize,
    leaving: Option<Leaving>,
    last_number: u32,
    /// When notices are next due, if any are.
    due: Option<Instant>,
}

/// How far one subscription has got in one log. Each position is at most the one before it.
#[derive(Default)]
struct Trail {
    topic: String,
    queued: u64,
    /// Sent, or dropped.
    gone: u64,
    /// Gone when notices were last due.
    arrived: u64,
    told: u64,
}

/// The parcel that is being cut into datagrams.
struct Leaving {
    parcel: Parcel,
    size: usize,
    index: u16,
}

impl Lossy {
    pub(super) fn new(datagrams: Box<dyn Datagrams>) -> Self {
        let (trails, waiting, waiting_bytes, leaving, last_number, due) = Default::default();
        Self { datagrams, trails, waiting, waiting_bytes, leaving, last_number, due }
    }

    pub(super) fn begin(&mut self, key: u64) {
        self.trails.entry(key).or_default();
    }

    pub(super) fn end(&mut self, key: u64) {
        self.trails.remove(&key);
    }

    pub(super) fn is_used(&self) -> bool {
        !self.trails.is_empty()
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Queues a message and says so, if it is for a lossy subscription.
    pub(super) fn take(&mut self, delivery: &Delivery, message: Delivered<'_>, head: DeliveryHead) -> bool {
        let trail = self.trails.get_mut(&head.key).and_then(|logs| logs.get_mut(&head.log));
        let Some(trail) = trail.filter(|_| !delivery.notes().resent) else { return false };
        if let (true, Ok(record)) = (trail.topic.is_empty(), message.record()) {
            trail.topic = topic_of(record.path()).to_owned();
        }
        let (after, size) = (std::mem::replace(&mut trail.queued, head.through), self.datagrams.max_size());
        if let Some((last, _)) = self.waiting.back_mut()
            && let before = last.size()
            && last.try_add(head, message.bytes, size)
        {
            self.waiting_bytes += last.size() - before;
            return true;
        }
        while self.waiting_bytes > MOST_WAITING {
            self.drop_oldest();
        }
        let parcel = Parcel::new(after, head, message.bytes);
        self.waiting_bytes += parcel.size() + PARCEL_COST;
        self.waiting.push_back((parcel, Instant::now()));
        true
    }

    /// Looks at an event that is no delivery, and says whether it is to be written.
    ///
    /// What moves the client's cursor must not carry it past a loss unreported, so it may need a notice before it.
    pub(super) fn passes(&mut self, event: &Event, output: &mut FrameBuffer) -> bool {
        let (Event::Notice(key, _) | Event::Progress { key, .. }) = *event else { return true };
        let Some(logs) = self.trails.get_mut(&key) else { return true };
        match event {
            Event::Progress { log, .. } => return logs.get(log).is_none_or(|trail| trail.told == trail.queued),
            &Event::Notice(_, Notice::Covered { log, through, .. }) => logs.entry(log).or_default().skip_to(through),
            Event::Notice(_, Notice::Gap { log, gap }) => {
                logs.entry(*log).or_default().settle(key, *log, output).skip_to(gap.to);
            }
            Event::Notice(_, Notice::Unevaluated { log, message }) => {
                logs.entry(*log).or_default().settle(key, *log, output).skip_to(message.position);
            }
            &Event::Notice(_, Notice::Deleted { log, .. }) => {
                logs.remove(&log).unwrap_or_default().settle(key, log, output);
            }
            _ => {}
        }
        true
    }

    /// Sends what the path takes. It is ready once nothing waits.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while let Some(Leaving { parcel, size, index }) = &mut self.leaving {
                if let Some(datagram) = parcel.datagram(self.last_number, *index, *size) {
                    ready!(self.datagrams.poll_send(cx, &datagram))?;
                    *index += 1;
                } else {
                    let head = parcel.head();
                    self.leaving = None;
                    self.note_gone(head);
                }
            }
            while self.waiting.front().is_some_and(|(_, since)| since.elapsed() > LONGEST_WAIT) {
                self.drop_oldest();
            }
            let Some(parcel) = self.pop() else {
                self.waiting.shrink_to(1);
                return Poll::Ready(Ok(()));
            };
            self.last_number = self.last_number.wrapping_add(1);
            self.leaving = Some(Leaving { parcel, size: self.datagrams.max_size(), index: 0 });
        }
    }

    /// Tells of what has had time to arrive.
    pub(super) fn write_notices(&mut self, output: &mut FrameBuffer) {
        let mut has_more = false;
        for (&key, logs) in &mut self.trails {
            for (&log, trail) in logs {
                trail.tell(key, log, output);
                trail.arrived = trail.gone;
                has_more |= trail.told < trail.arrived;
            }
        }
        self.due = has_more.then(|| Instant::now() + TRAVEL_TIME);
    }

    fn pop(&mut self) -> Option<Parcel> {
        let (parcel, _) = self.waiting.pop_front()?;
        self.waiting_bytes -= parcel.size() + PARCEL_COST;
        Some(parcel)
    }

    fn drop_oldest(&mut self) {
        self.pop().into_iter().for_each(|parcel| self.note_gone(parcel.head()));
    }

    fn note_gone(&mut self, head: DeliveryHead) {
        if let Some(trail) = self.trails.get_mut(&head.key).and_then(|logs| logs.get_mut(&head.log)) {
            trail.gone = trail.gone.max(head.through);
            self.due.get_or_insert_with(|| Instant::now() + TRAVEL_TIME);
        }
    }
}

impl Trail {
    fn tell(&mut self, key: u64, log: LogName, output: &mut FrameBuffer) {
        if self.told < self.arrived {
            self.told = self.arrived;
            output.notice(key, &Notice::Sent { log, topic: self.topic.clone(), through: self.told });
        }
    }

    /// Tells of everything at once. What has not arrived by then is lost.
    fn settle(&mut self, key: u64, log: LogName, output: &mut FrameBuffer) -> &mut Self {
        self.arrived = self.queued;
        self.tell(key, log, output);
        self
    }

    fn skip_to(&mut self, position: u64) {
        (self.queued, self.gone, self.arrived, self.told) = (position, position, position, position);
    }
}
