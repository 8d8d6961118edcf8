//! How far one durable has got in one topic, and the steps by which the log records that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use rangemap::RangeSet;
use tidings_wire::{Fields, Malformed};

use super::put;

const VERSION: u8 = 1;

const DURABLE: u8 = 0;
const DONE: u8 = 1;
const TRIED: u8 = 2;
const DOUBT: u8 = 3;
const RESET: u8 = 4;
const FORGET: u8 = 5;
const DOOMED: u8 = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// 0 until the first seek.
    pub(crate) epoch: u64,
    /// Positions that it needs no more: acknowledged, or not matching.
    pub(crate) done: RangeSet<u64>,
    /// Of the others, those that came back from a consumer.
    pub(crate) tries: BTreeMap<u64, Tries>,
    /// Those that it has given up on, until their dead letters are stored.
    pub(crate) doomed: BTreeMap<u64, Death>,
    /// Positions before this may have been delivered without a record of it.
    pub(crate) doubt: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tries {
    pub(crate) deliveries: u16,
    pub(crate) failures: u16,
}

/// Why a message is a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Death {
    /// A word for programs.
    pub(crate) reason: Arc<str>,
    pub(crate) detail: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Done(Range<u64>),
    Tried(u64, Tries),
    Doomed(u64, Box<Death>),
    Doubt(u64),
    /// Begins again from nothing, in this epoch.
    Reset(u64),
    /// The durable no longer covers the topic.
    Forget,
}

impl Progress {
    /// The first position that it may need.
    pub(crate) fn floor(&self) -> u64 {
        self.done.first().filter(|range| range.start <= 1).map_or(1, |range| range.end.max(1))
    }

    pub(crate) fn take(&mut self, step: Step) {
        match step {
            Step::Done(range) if range.is_empty() => {}
            Step::Done(range) => {
                if !(self.tries.is_empty() && self.doomed.is_empty()) {
                    self.tries.extract_if(range.clone(), |_, _| true).for_each(drop);
                    self.doomed.extract_if(range.clone(), |_, _| true).for_each(drop);
                }
                self.done.insert(range);
            }
            Step::Tried(position, tries) => drop(self.tries.insert(position, tries)),
            Step::Doomed(position, death) => drop(self.doomed.insert(position, *death)),
            Step::Doubt(before) => self.doubt = before,
            Step::Reset(epoch) => *self = Self { epoch, ..Self::default() },
            Step::Forget => *self = Self::default(),
        }
    }

    /// The steps that lead to this from anything.
    pub(crate) fn whole(&self) -> impl Iterator<Item = Step> {
        let done = self.done.iter().cloned().map(Step::Done);
        let tries = self.tries.iter().map(|(&position, &tries)| Step::Tried(position, tries));
        let doomed = self.doomed.iter().map(|(&position, death)| Step::Doomed(position, Box::new(death.clone())));
        [Step::Reset(self.epoch), Step::Doubt(self.doubt)].into_iter().chain(done).chain(tries).chain(doomed)
    }

    pub(super) fn forget_from(&mut self, position: u64) {
        if position < u64::MAX {
            self.done.remove(position..u64::MAX);
        }
        self.tries.split_off(&position);
        self.doomed.split_off(&position);
    }
}

/// The steps of any number of durables: the payload of an entry, or a section of a checkpoint.
#[derive(Default)]
pub(crate) struct Steps(Vec<u8>);

impl Steps {
    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    pub(crate) fn extend(&mut self, durable: u64, steps: impl IntoIterator<Item = Step>) {
        let mut steps = steps.into_iter().peekable();
        if steps.peek().is_none() {
            return;
        }
        if self.0.is_empty() {
            self.0.push(VERSION);
        }
        self.push(DURABLE, &[durable]);
        steps.for_each(|step| match step {
            Step::Done(range) => self.push(DONE, &[range.start, range.end]),
            Step::Tried(position, tries) => {
                self.push(TRIED, &[position]);
                self.0.extend_from_slice([tries.deliveries, tries.failures].map(u16::to_le_bytes).as_flattened());
            }
            Step::Doomed(position, death) => {
                self.push(DOOMED, &[position]);
                for text in [&death.reason, &death.detail] {
                    self.0.extend_from_slice(&(text.len() as u32).to_le_bytes());
                    self.0.extend_from_slice(text.as_bytes());
                }
            }
            Step::Doubt(before) => self.push(DOUBT, &[before]),
            Step::Reset(epoch) => self.push(RESET, &[epoch]),
            Step::Forget => self.push(FORGET, &[]),
        });
    }

    fn push(&mut self, tag: u8, numbers: &[u64]) {
        self.0.push(tag);
        put(&mut self.0, numbers);
    }

    pub(super) fn apply(bytes: &[u8], durables: &mut HashMap<u64, Progress>) -> Result<(), Malformed> {
        let (mut fields, mut durable) = (Fields(bytes), 0);
        if !bytes.is_empty() && fields.u8()? != VERSION {
            return Err(Malformed("they have a version that this program does not know"));
        }
        while !fields.0.is_empty() {
            let step = match fields.u8()? {
                DURABLE => {
                    durable = fields.u64()?;
                    continue;
                }
                FORGET => {
                    durables.remove(&durable);
                    continue;
                }
                DONE => Step::Done(fields.u64()?..fields.u64()?),
                TRIED => Step::Tried(fields.u64()?, Tries { deliveries: fields.u16()?, failures: fields.u16()? }),
                DOOMED => {
                    let position = fields.u64()?;
                    let mut text = || fields.u32().and_then(|length| fields.text(length as usize)).map(Arc::from);
                    Step::Doomed(position, Box::new(Death { reason: text()?, detail: text()? }))
                }
                DOUBT => Step::Doubt(fields.u64()?),
                RESET => Step::Reset(fields.u64()?),
                _ => return Err(Malformed("a step is of a kind that this program does not know")),
            };
            durables.entry(durable).or_default().take(step);
        }
        Ok(())
    }
}
