//! Turns one parcel of plain records into what may leave the process.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashSet;
use tidings_filter::Content;
use tidings_trust::{Batch, Obstacle, Protector, Rights};
use tidings_wire::admin::Mode;
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Packet, PublishHead};
use tidings_wire::{Code, INBOX, Limits, Record, Records, Refusal, Timestamp, Transaction, topic_of};

use super::lane::GUARDED_PARCEL;
use super::schemas::{Shelf, Version};
use crate::credentials::Held;

/// Past this many, the names of the topics that are known not to be sealed are forgotten.
pub(super) const MOST_NAMES: usize = 4096;

/// The credentials with which records are being protected.
#[derive(Clone)]
pub(super) struct Terms {
    pub(super) held: Held,
    rights: Arc<Rights>,
}

impl Terms {
    pub(super) fn new(held: &Held) -> Self {
        // Whether a grant has lapsed is left to the broker, whose clock counts.
        Self { rights: Arc::new(held.wallet.rights(Timestamp::from_micros(i64::MIN))), held: held.clone() }
    }
}

/// What one lane's jobs hand on to each other.
#[derive(Default)]
pub(super) struct Bench {
    protector: Protector,
    /// For the records within a transaction.
    inner: Protector,
    protected: Vec<u8>,
    /// Of each record in `protected`.
    heads: Vec<PublishHead>,
    /// Topics that a pull, made for their sake, has shown not to be sealed.
    pub(super) unsealed: HashSet<String>,
}

pub(crate) struct Job {
    pub(super) ticket: Ticket,
    pub(super) plain: Bytes,
    pub(super) bench: Box<Bench>,
    pub(super) rules: Rules,
}

/// Which parcel a job is for.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) is_urgent: bool,
    pub(super) generation: u64,
}

pub(super) struct Rules {
    pub(super) terms: Option<Terms>,
    /// The terms are as new as those of a pull that began after each publish before this one.
    pub(super) fresh_below: u64,
    pub(super) schemas: Shelf,
    /// For each publish that is the reply to a protected request, the request's path.
    pub(super) answers: Arc<BTreeMap<u64, Arc<str>>>,
    pub(super) limits: Limits,
}

pub(crate) struct Finished {
    pub(super) ticket: Ticket,
    pub(super) bench: Box<Bench>,
    pub(super) outcome: Result<Protected, Want>,
}

/// A parcel as it goes on the wire.
#[derive(Default)]
pub(super) struct Protected {
    pub(super) frames: Bytes,
    pub(super) records: u32,
    /// The number after that of the last.
    pub(super) end: u64,
    /// Those that were left out.
    pub(super) refused: Vec<(u64, Refusal)>,
}

/// What a parcel must wait for.
pub(super) enum Want {
    Pull,
    Schema(String, Version),
    /// A thread that may block.
    Time,
}

/// Why a record was not added.
enum Hitch {
    Wait(Want),
    Refused(Refusal),
}

impl Job {
    pub(crate) fn run_if_quick(mut self: Box<Self>) -> Result<Finished, Box<Self>> {
        match self.protect(false) {
            Err(Want::Time) => Err(self),
            outcome => Ok(Finished { ticket: self.ticket, bench: self.bench, outcome }),
        }
    }

    pub(crate) fn run(mut self) -> Finished {
        let outcome = self.protect(true);
        Finished { ticket: self.ticket, bench: self.bench, outcome }
    }

    fn protect(&mut self, may_block: bool) -> Result<Protected, Want> {
        let (rules, terms) = (&self.rules, self.rules.terms.as_ref().ok_or(Want::Pull)?);
        if !may_block && self.plain.len() > GUARDED_PARCEL {
            return Err(Want::Time);
        }
        let Bench { protector, inner, protected, heads, unsealed } = &mut *self.bench;
        protected.clear();
        heads.clear();
        let mut clerk = Clerk { rules, terms, unsealed, may_block };
        let mut batch = protector.begin(&terms.held.wallet, &rules.limits, protected);
        let (mut assembler, mut unread) = (Assembler::new(usize::MAX), self.plain.as_ref());
        let (mut refused, mut plain_length) = (Vec::new(), 0);
        while let Ok(Some(Ok(Packet::Publish(head, records)))) =
            assembler.next(&mut unread).map(|packet| packet.map(Packet::decode))
        {
            plain_length += records.len();
            for (number, record) in (head.number..).zip(Records::new(records)) {
                let added = match record.path() {
                    Transaction::PATH => clerk.add_transaction(&mut batch, number, &record, inner),
                    _ => clerk.add(&mut batch, number, &record),
                };
                match added {
                    Ok(()) => heads.push(PublishHead { number, ..head }),
                    Err(Hitch::Refused(refusal)) => refused.push((number, refusal)),
                    Err(Hitch::Wait(want)) => return Err(want),
                }
            }
        }
        batch.finish();

        // Protection always lengthens a record.
        let is_unchanged = refused.is_empty() && protected.len() == plain_length;
        let frames = if is_unchanged { self.plain.clone() } else { frame(heads, protected, self.ticket.is_urgent) };
        protected.clear();
        protected.shrink_to(2 * GUARDED_PARCEL);
        let end = heads.last().map_or(0, |head| head.number + 1);
        Ok(Protected { frames, records: heads.len() as u32, end, refused })
    }
}

fn frame(heads: &[PublishHead], records: &[u8], is_urgent: bool) -> Bytes {
    let mut frames = if is_urgent { FrameBuffer::urgent() } else { FrameBuffer::default() };
    frames.reserve(records.len() + records.len() / 1024 + 256);
    let mut producer = None;
    for (&head, record) in heads.iter().zip(Records::new(records)) {
        if producer.replace(record.producer()) != Some(record.producer()) {
            // Ends the packet, whose `settled` is about another producer.
            frames.extend(&[]);
        }
        frames.publish_record(head, record.as_bytes());
    }
    frames.take().into()
}

/// Decides on one record at a time.
struct Clerk<'a> {
    rules: &'a Rules,
    terms: &'a Terms,
    unsealed: &'a mut HashSet<String>,
    may_block: bool,
}

impl Clerk<'_> {
    #[inline]
    fn add(&mut self, batch: &mut Batch<'_>, number: u64, record: &Record<'_>) -> Result<(), Hitch> {
        let (held, path) = (&self.terms.held, record.path());
        let topic = topic_of(path);
        if let Some(request) = self.rules.answers.get(&number) {
            return self.add_reply(batch, number, record, request);
        } else if topic == INBOX {
            return batch.push(record).map_err(|obstacle| self.hitch(number, obstacle));
        } else if self.terms.rights.may_publish(path).is_none() {
            let name = &held.wallet.pass().name;
            let cause = format_args!(
                "`{name}` has no grant to publish to `{path}`; an admin gives one with `tidings grant`, and `tidings \
                 access ask` asks for one"
            );
            return Err(self.unless_outdated(number, Refusal::new(Code::Denied, cause)));
        } else if held.wallet.mode(topic) != Mode::Sealed {
            self.check_unsealed(number, topic)?;
            return batch.push(record).map_err(|obstacle| self.hitch(number, obstacle));
        }
        let Some(version) = Version::of(topic, held) else {
            self.check_time(Content::is_plain(record.body()))?;
            return batch.push(record).map_err(|obstacle| self.hitch(number, obstacle));
        };
        let Some(fetched) = self.rules.schemas.get(topic).filter(|fetched| fetched.serves(version, number)) else {
            self.check_fresh(number)?;
            return Err(Hitch::Wait(Want::Schema(topic.to_owned(), version)));
        };
        self.check_time(false)?;
        let schema = fetched.schema().map_err(|refusal| self.unless_outdated(number, refusal))?;
        // No broker will see this message, to say that there is a newer schema by which it is valid.
        (batch.push_validated(record, version.number, |content| schema.validate(content)))
            .map_err(|obstacle| self.unless_outdated(number, obstacle.into()))
    }

    fn add_reply(&self, batch: &mut Batch<'_>, number: u64, reply: &Record<'_>, request: &str) -> Result<(), Hitch> {
        if self.terms.held.wallet.mode(topic_of(request)) == Mode::Open {
            let cause =
                format_args!("the request to {:?} was protected, and its reply no longer can be", shown(request));
            return Err(self.unless_outdated(number, Refusal::new(Code::Denied, cause)));
        }
        self.check_time(Content::is_plain(reply.body()))?;
        batch.push_reply(reply, request).map_err(|obstacle| self.hitch(number, obstacle))
    }

    fn add_transaction(
        &mut self,
        batch: &mut Batch<'_>,
        number: u64,
        record: &Record<'_>,
        protector: &mut Protector,
    ) -> Result<(), Hitch> {
        let (wallet, limits) = (&self.terms.held.wallet, &self.rules.limits);
        let parts = Transaction::decode(record.body()).map_err(|cause| Hitch::Refused(cause.into()))?;
        let mut body = record.body()[..record.body().len() - parts.records().rest().len()].to_vec();
        let mut within = protector.begin(wallet, limits, &mut body);
        within.in_transaction();
        for (nth, message) in (1..).zip(parts.records()) {
            self.add(&mut within, number, &message).map_err(|hitch| match hitch {
                Hitch::Refused(refusal) => {
                    let path = shown(message.path());
                    let cause = format_args!("the transaction is refused for its message {nth} to {path:?}: {refusal}");
                    Hitch::Refused(Refusal::new(refusal.code, cause))
                }
                wait => wait,
            })?;
        }
        within.finish();

        let mut draft = record.to_draft();
        draft.body = &body;
        let mut whole = Vec::with_capacity(draft.check(limits).map_err(Hitch::Refused)?);
        draft.encode(&mut whole);
        let whole = Record::read(&whole).map_err(|cause| Hitch::Refused(cause.into()))?;
        batch.push(&whole).map_err(|obstacle| self.hitch(number, obstacle))
    }

    /// A topic may have been made, and sealed, since the pass was pulled.
    #[inline]
    fn check_unsealed(&mut self, number: u64, topic: &str) -> Result<(), Hitch> {
        if !self.unsealed.contains(topic) {
            self.check_fresh(number)?;
            if self.unsealed.len() >= MOST_NAMES {
                self.unsealed.clear();
            }
            self.unsealed.insert(topic.to_owned());
        }
        Ok(())
    }

    fn check_fresh(&self, number: u64) -> Result<(), Hitch> {
        if number < self.rules.fresh_below { Ok(()) } else { Err(Hitch::Wait(Want::Pull)) }
    }

    #[inline]
    fn check_time(&self, is_quick: bool) -> Result<(), Hitch> {
        if is_quick || self.may_block { Ok(()) } else { Err(Hitch::Wait(Want::Time)) }
    }

    fn hitch(&self, number: u64, obstacle: Obstacle) -> Hitch {
        match obstacle {
            Obstacle::Missing { otherwise, .. } => self.unless_outdated(number, otherwise),
            Obstacle::Refused(refusal) => Hitch::Refused(refusal),
        }
    }

    /// For a refusal that newer credentials might not give.
    fn unless_outdated(&self, number: u64, refusal: Refusal) -> Hitch {
        self.check_fresh(number).err().unwrap_or(Hitch::Refused(refusal))
    }
}

fn shown(path: &str) -> String {
    path.chars().take(256).collect()
}
