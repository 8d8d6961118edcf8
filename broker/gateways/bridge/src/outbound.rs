//! From Tidings to a target. A message is acknowledged here once the target has confirmed it.

use std::collections::VecDeque;

use tidings_services::time::HOST_CLOCK;
use tidings_wire::{Refusal, Verdict};

use crate::home::{Fed, Feed};
use crate::monitor::Fate;
use crate::names::Outwards;
use crate::parcel::Parcel;
use crate::remote::{Break, Heard, Line, Suspect};
use crate::run::Context;
use crate::trail::Mark;

/// How many messages the durable may have out. Verdicts on some are still on their way.
pub(crate) const IN_FLIGHT: u32 = 1024;
const MOST_HELD: usize = 256;
/// With this many bytes in hand, and one message more, nothing further is taken.
const MOST_BYTES: usize = 4 << 20;
/// How many connections one message may end before it is a dead letter.
const MOST_STRIKES: u8 = 5;

pub(crate) struct Outbound<'a, F: Feed> {
    context: &'a Context,
    outwards: &'a Outwards,
    line: Line,
    feed: F,
    /// In the order of their delivery. One that has its verdict leaves a hole until it is the oldest.
    held: VecDeque<Option<Held<F::Message>>>,
    /// The numbers of the oldest, and of the next to send on the present connection.
    first: u64,
    next: u64,
    bytes: usize,
    /// How many await their answers.
    awaited: usize,
    /// How many may. It grows from 1 on each connection, so that a message on which the target hangs up is found alone.
    window: usize,
}

struct Held<M> {
    message: M,
    parcel: Parcel,
    /// Where it is from.
    place: Mark,
    strikes: u8,
}

impl<'a, F: Feed> Outbound<'a, F> {
    pub(crate) fn new(context: &'a Context, outwards: &'a Outwards, line: Line, feed: F) -> Self {
        Self {
            context,
            outwards,
            line,
            feed,
            held: VecDeque::new(),
            first: 0,
            next: 0,
            bytes: 0,
            awaited: 0,
            window: 1,
        }
    }

    /// After `stop`, it waits for the answers to what it has sent.
    pub(crate) async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Refusal> {
        let (mut stop, mut is_stopping) = (std::pin::pin!(stop), false);
        while !is_stopping || self.awaited > 0 {
            let has_room = self.held.len() < MOST_HELD && self.bytes < MOST_BYTES;
            // In this order, whatever has come in together goes out together.
            tokio::select! {
                biased;
                () = &mut stop, if !is_stopping => is_stopping = true,
                fed = self.feed.next(), if has_room && !is_stopping => self.take(fed?),
                news = self.line.next(true) => match news {
                    Ok(Heard::Taken(number)) => self.answered(number, Ok(())),
                    Ok(Heard::Refused(number, reason)) => self.answered(number, Err(&reason)),
                    Ok(_) => {}
                    Err(broken) => self.start_over(&broken),
                },
            }
            if !is_stopping {
                self.send_more();
            }
        }
        let ((), stored) = tokio::join!(self.line.close(), self.feed.close());
        stored
    }

    fn take(&mut self, fed: Fed<F::Message>) {
        let monitor = &self.context.monitor;
        let message = match fed {
            Fed::Message(message) => message,
            Fed::Gap(topic, skipped) => return monitor.gap(&format!("the positions of {topic}"), skipped),
            Fed::Loss { reason, is_dead_letter } => {
                if is_dead_letter {
                    monitor.count(Fate::DeadLetter);
                }
                return monitor.trouble(reason);
            }
        };
        monitor.heard();
        let record = F::record(&message);
        let parcel = match self.outwards.name(record.path()) {
            Ok(name) => Parcel { name, ..Parcel::of_record(&record) },
            Err(reason) => return self.judge(&message, Err(&reason)),
        };
        let place = Mark::of_place(&self.context.cloud, record.path());
        self.bytes += parcel.weight();
        self.held.push_back(Some(Held { message, parcel, place, strikes: 0 }));
    }

    fn send_more(&mut self) {
        let window = self.line.terms().map_or(0, |terms| terms.window.min(self.window));
        while self.awaited < window
            && let Some(slot) = self.held.get((self.next - self.first) as usize)
        {
            let number = self.next;
            self.next += 1;
            let Some(Held { parcel, place, .. }) = slot else { continue };
            match parcel.trail.crossing(*place, self.context.mark, self.line.place(&parcel.name)) {
                None => self.settle(number, Ok(Fate::Looped)),
                Some(_) if parcel.expiry.is_some_and(|expiry| expiry <= HOST_CLOCK.now()) => {
                    self.settle(number, Err("it expired before the target took it"));
                }
                Some(trail) => match self.line.send(number, parcel, &trail) {
                    Ok(()) => self.awaited += 1,
                    Err(reason) => self.settle(number, Err(&reason)),
                },
            }
        }
    }

    /// The message with this number, if it awaits its answer.
    fn awaiting(&mut self, number: u64) -> Option<&mut Held<F::Message>> {
        let index = (self.first..self.next).contains(&number).then(|| (number - self.first) as usize)?;
        self.held[index].as_mut()
    }

    fn answered(&mut self, number: u64, answer: Result<(), &str>) {
        if self.awaiting(number).is_some() {
            (self.awaited, self.window) = (self.awaited - 1, self.window.saturating_add(1));
            self.settle(number, answer.map(|()| Fate::Forwarded));
        }
    }

    /// Whatever the target has not confirmed is sent again on the next connection.
    fn start_over(&mut self, broken: &Break) {
        let suspect = match broken.suspect {
            Suspect::This(number) => Some(number),
            Suspect::Any if self.awaited == 1 => Some(self.first),
            _ => None,
        };
        if let Some(number) = suspect
            && let Some(held) = self.awaiting(number)
        {
            held.strikes += 1;
            if held.strikes == MOST_STRIKES {
                self.settle(number, Err(&format!("the target failed on it {MOST_STRIKES} times: {}", broken.cause)));
            }
        }
        (self.next, self.awaited, self.window) = (self.first, 0, 1);
    }

    fn settle(&mut self, number: u64, outcome: Result<Fate, &str>) {
        if let Some(held) = self.held[(number - self.first) as usize].take() {
            self.bytes -= held.parcel.weight();
            self.judge(&held.message, outcome);
        }
        while self.held.pop_front_if(|slot| slot.is_none()).is_some() {
            self.first += 1;
        }
        self.next = self.next.max(self.first);
    }

    fn judge(&mut self, message: &F::Message, outcome: Result<Fate, &str>) {
        self.feed.judge(message, outcome.map_or_else(Verdict::Reject, |_| Verdict::Done));
        self.context.monitor.count(outcome.unwrap_or(Fate::DeadLetter));
        if let Err(reason) = outcome {
            self.context.monitor.trouble(format_args!("a message is a dead letter: {reason}"));
        }
    }
}
