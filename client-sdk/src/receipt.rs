//! Publishes that await their outcome. They share blocks, so that none needs an allocation of its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tidings_wire::admin::Storage;

use crate::Error;

/// Publishes in a block.
const BLOCK: u64 = 256;

/// A message is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Its number in its topic.
    pub position: u64,
    /// How durable it is: synced to disk, or in the broker's memory.
    pub storage: Storage,
    /// It had been stored before, under its id or by an earlier attempt, and was not stored again.
    pub duplicate: bool,
}

/// The outcome of one publish. Dropping it cancels nothing, and [`Client::flush`](crate::Client::flush) still
/// reports a failure.
#[derive(Clone, Debug)]
pub struct PendingReceipt {
    block: Arc<Mutex<Block>>,
    number: u64,
}

#[derive(Debug, Default)]
struct Block {
    /// Runs of numbers, each with the outcome of its first.
    outcomes: Vec<(Range<u64>, Result<Receipt, Error>)>,
    waiting: Vec<Waker>,
}

impl Block {
    fn outcome(&self, number: u64) -> Option<Result<Receipt, Error>> {
        let (run, outcome) = self.outcomes.iter().rfind(|(run, _)| run.contains(&number))?;
        Some(later(outcome, number - run.start))
    }
}

/// The outcome of the publish that many after the first of a run.
pub(crate) fn later(outcome: &Result<Receipt, Error>, by: u64) -> Result<Receipt, Error> {
    outcome.clone().map(|first| Receipt { position: first.position.wrapping_add(by), ..first })
}

impl PendingReceipt {
    pub(crate) fn peek(&self) -> Option<Result<Receipt, Error>> {
        self.block.lock().outcome(self.number)
    }
}

/// One that has its outcome already.
impl From<Receipt> for PendingReceipt {
    fn from(receipt: Receipt) -> Self {
        let block = Block { outcomes: vec![(0..1, Ok(receipt))], waiting: Vec::new() };
        Self { block: Arc::new(Mutex::new(block)), number: 0 }
    }
}

impl Future for PendingReceipt {
    type Output = Result<Receipt, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut block = self.block.lock();
        if let Some(outcome) = block.outcome(self.number) {
            return Poll::Ready(outcome);
        }
        if !block.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            block.waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

/// The blocks for which callers may still hold a [`PendingReceipt`], in order.
#[derive(Default)]
pub(crate) struct Receipts {
    blocks: VecDeque<(u64, Arc<Mutex<Block>>)>,
    /// The length at which to look for blocks that nobody holds.
    prune_at: usize,
}

impl Receipts {
    #[inline]
    pub(crate) fn open(&mut self, number: u64) -> PendingReceipt {
        let block = match self.blocks.back() {
            Some((index, block)) if *index == number / BLOCK => block.clone(),
            _ => self.block(number / BLOCK),
        };
        PendingReceipt { block, number }
    }

    fn block(&mut self, index: u64) -> Arc<Mutex<Block>> {
        if self.blocks.len() >= self.prune_at {
            self.blocks.retain(|(_, block)| Arc::strong_count(block) > 1);
            self.prune_at = 2 * self.blocks.len() + 8;
        }
        let at = self.blocks.partition_point(|&(known, _)| known < index);
        if self.blocks.get(at).is_none_or(|&(known, _)| known != index) {
            self.blocks.insert(at, (index, Arc::default()));
        }
        self.blocks[at].1.clone()
    }

    /// `outcome` is that of the first of `run`, none of which may have had one before.
    pub(crate) fn settle(&mut self, run: Range<u64>, outcome: &Result<Receipt, Error>) {
        let first = self.blocks.partition_point(|&(index, _)| index < run.start / BLOCK);
        for (_, block) in self.blocks.range(first..).take_while(|(index, _)| index * BLOCK < run.end) {
            let mut block = block.lock();
            block.outcomes.push((run.clone(), outcome.clone()));
            block.waiting.drain(..).for_each(Waker::wake);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_blocks_that_callers_hold_are_kept() {
        let mut receipts = Receipts::default();
        let held = receipts.open(7);
        (8..1_000_000).for_each(|number| drop(receipts.open(number)));
        assert!(receipts.blocks.len() < 16);

        receipts.settle(5..1_000_000, &Ok(Receipt { position: 1, storage: Storage::Disk, duplicate: false }));
        assert_eq!(held.peek().unwrap().unwrap().position, 3);
    }
}
