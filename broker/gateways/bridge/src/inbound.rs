//! From a source into Tidings. A message is acknowledged there once it, or its dead letter, is stored here.

use std::collections::VecDeque;
use std::future::ready;
use std::time::Duration;

use tidings_wire::{HeaderBlock, Headers, Refusal};
use tokio::time::{Instant, sleep_until};

use crate::back_off::BackOff;
use crate::home::{Outcome, Store};
use crate::monitor::Fate;
use crate::names::Inwards;
use crate::parcel::Parcel;
use crate::recall::Memory;
use crate::remote::{Heard, Line, PREFETCH};
use crate::run::Context;
use crate::sequence::Sequence;
use crate::trail::Mark;
use crate::{dead_letter, is_for_good};

/// With this many bytes in hand, and one message more, nothing further is read.
const MOST_BYTES: usize = 2 << 20;

pub(crate) struct Inbound<'a, S> {
    context: &'a Context,
    inwards: &'a Inwards,
    line: Line,
    store: S,
    /// In the order of their arrival. They outlast a connection, since a source does not repeat what has QoS 0.
    held: VecDeque<Held>,
    /// The number of the oldest.
    first: u64,
    bytes: usize,
    needs_flush: bool,
    /// While Tidings refuses messages for the moment.
    blockage: Option<Blockage>,
    sequence: Sequence,
    /// Since when the source has sent nothing, unless that has been reported.
    quiet_since: Option<Instant>,
}

struct Held {
    parcel: Box<Parcel>,
    path: String,
    /// Whether the present connection awaits its acknowledgement.
    is_owed: bool,
    /// Why it is to be a dead letter.
    refusal: Option<Refusal>,
    /// Its publishes that have no outcome yet.
    awaited: usize,
    /// `None` if it must be published again.
    fate: Option<Fate>,
}

#[derive(Default)]
struct Blockage {
    back_off: BackOff,
    retry_at: Option<Instant>,
}

/// The number in a message's sequence header. Its name may be written in any case.
pub(crate) fn sequence_number(mut headers: Headers<'_>, header: &str) -> Option<u64> {
    headers.find(|(name, _)| name.eq_ignore_ascii_case(header))?.1.to_string().trim().parse().ok()
}

impl<'a, S: Store> Inbound<'a, S> {
    pub(crate) fn new(context: &'a Context, inwards: &'a Inwards, mut line: Line, store: S, memory: Memory) -> Self {
        memory.ids.iter().for_each(|id| line.recall(id));
        let mut sequence = Sequence::new(context.plan.sequence_max());
        if let Some(number) = memory.last_number {
            sequence.observe(number, false);
            context.monitor.reached(number);
        }
        let (held, quiet_since) = (VecDeque::new(), Some(Instant::now()));
        Self {
            context,
            inwards,
            line,
            store,
            held,
            first: 0,
            bytes: 0,
            needs_flush: false,
            blockage: None,
            sequence,
            quiet_since,
        }
    }

    /// After `stop`, it finishes with the messages in hand.
    pub(crate) async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Refusal> {
        let (mut stop, mut is_stopping) = (std::pin::pin!(stop), false);
        while !is_stopping || !(self.held.is_empty() || self.blockage.is_some()) {
            let listens = !is_stopping && self.has_room();
            let retry_at = self.blockage.as_ref().and_then(|blockage| blockage.retry_at);
            let silence = self.context.plan.silence().filter(|_| listens);
            let silent_at = self.quiet_since.zip(silence).map(|(since, time)| since + time);
            // In this order, whatever has come in together goes out together.
            tokio::select! {
                biased;
                () = &mut stop, if !is_stopping => is_stopping = true,
                outcome = self.store.outcome() => {
                    let (number, outcome) = outcome?;
                    self.take_outcome(number, outcome).await;
                }
                news = self.line.next(listens) => match news {
                    Ok(Heard::Message(parcel)) => self.take(parcel).await,
                    Ok(_) => {}
                    Err(_) => self.held.iter_mut().for_each(|held| held.is_owed = false),
                },
                () = ready(()), if self.needs_flush => {
                    self.needs_flush = false;
                    self.store.flush().await;
                }
                () = at(retry_at) => self.retry().await,
                () = at(silent_at) => self.fall_silent(silence.unwrap_or_default()),
            }
            self.release();
        }
        self.line.close().await;
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.held.len() < PREFETCH.into()
            && self.bytes < MOST_BYTES
            && self.blockage.is_none()
            && !self.line.is_clogged()
    }

    async fn take(&mut self, mut parcel: Box<Parcel>) {
        self.quiet_since = Some(Instant::now());
        self.context.monitor.heard();
        let path = self.inwards.path(&parcel.name);
        let here = Mark::of_place(&self.context.cloud, &path);
        let trail = parcel.trail.crossing(self.line.place(&parcel.name), self.context.mark, here);
        let is_loop = trail.is_none();
        parcel.trail = trail.unwrap_or_default();
        self.bytes += parcel.weight();
        self.held.push_back(Held { parcel, path, is_owed: true, refusal: None, awaited: 0, fate: Some(Fate::Looped) });
        if !is_loop {
            self.publish(self.held.len() - 1).await;
        }
    }

    async fn publish(&mut self, index: usize) {
        let (number, held) = (self.first + index as u64, &mut self.held[index]);
        self.needs_flush = true;
        let Some(refusal) = &held.refusal else {
            (held.awaited, held.fate) = (1, Some(Fate::Forwarded));
            return publish(&mut self.store, number, &held.parcel, &held.path).await;
        };
        let (plan, largest) = (&self.context.plan, self.store.largest_body());
        let letters = dead_letter::of(&held.parcel, &held.path, &plan.name, refusal, largest);
        (held.awaited, held.fate) = (letters.len(), Some(Fate::DeadLetter));
        for letter in letters {
            publish(&mut self.store, number, &letter, &plan.dead_letter()).await;
        }
    }

    async fn take_outcome(&mut self, number: u64, outcome: Outcome) {
        let (index, Context { plan, monitor, .. }) = ((number - self.first) as usize, self.context);
        let held = &mut self.held[index];
        held.awaited -= 1;
        match outcome {
            Outcome::Stored { is_duplicate: true } if held.refusal.is_none() => held.fate = Some(Fate::Duplicate),
            Outcome::Stored { .. } => {}
            Outcome::Refused(refusal) if is_for_good(refusal.code) && held.refusal.is_none() => {
                monitor.trouble(format_args!("a message goes to {}: {refusal}", plan.dead_letter()));
                held.refusal = Some(refusal);
                self.publish(index).await;
            }
            Outcome::Refused(refusal) => {
                let path = if held.refusal.is_some() { plan.dead_letter() } else { held.path.clone() };
                monitor.trouble(format_args!("cannot publish to {path}: {refusal}; trying again"));
                monitor.set_blocked(true);
                held.fate = None;
                let Blockage { back_off, retry_at } = self.blockage.get_or_insert_default();
                retry_at.get_or_insert_with(|| Instant::now() + back_off.pause());
            }
        }
    }

    /// Publishes again what was refused, once all have their outcomes, so that they keep their order.
    async fn retry(&mut self) {
        let Some(blockage) = &mut self.blockage else { return };
        let is_early = self.held.iter().any(|held| held.awaited > 0);
        blockage.retry_at = is_early.then(|| Instant::now() + blockage.back_off.pause());
        for index in 0..self.held.len() {
            if !is_early && self.held[index].fate.is_none() {
                self.publish(index).await;
            }
        }
    }

    /// Acknowledges the oldest messages, as far as they are dealt with.
    fn release(&mut self) {
        while let Some(&Held { awaited: 0, fate: Some(fate), .. }) = self.held.front()
            && let Some(held) = self.held.pop_front()
        {
            (self.first, self.bytes) = (self.first + 1, self.bytes - held.parcel.weight());
            if held.is_owed {
                self.line.acknowledge();
            }
            self.follow_sequence(&held.parcel, fate);
            self.context.monitor.count(fate);
        }
        if self.held.is_empty() && self.blockage.take().is_some() {
            self.quiet_since = Some(Instant::now());
            self.context.monitor.set_blocked(false);
            self.context.monitor.announce("Tidings takes messages again");
        }
    }

    fn follow_sequence(&mut self, parcel: &Parcel, fate: Fate) {
        let Context { plan, monitor, .. } = self.context;
        let Some(header) = &plan.bridge.sequence_header else { return };
        let Some(number) = sequence_number(parcel.headers.headers(), header) else { return };
        if let Some(skipped) = self.sequence.observe(number, fate == Fate::Duplicate) {
            monitor.gap(header, skipped);
        }
        monitor.reached(number);
    }

    fn fall_silent(&mut self, time: Duration) {
        self.quiet_since = None;
        self.context.monitor.fell_silent(time);
    }
}

async fn publish(store: &mut impl Store, number: u64, parcel: &Parcel, path: &str) {
    let (id, mut headers) = (parcel.id_at(path, &parcel.trail), HeaderBlock::default());
    parcel.put_headers(&mut headers);
    store.publish(number, parcel.draft(path, id.as_deref(), &headers)).await;
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
