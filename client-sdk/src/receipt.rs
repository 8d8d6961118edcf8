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
#[derive(Debug)]
pub struct PendingReceipt {
    block: Arc<Mutex<Block>>,
    sequence: u64,
}

#[derive(Debug, Default)]
struct Block {
    /// Runs of sequences, each with the outcome of its first.
    outcomes: Vec<(Range<u64>, Result<Receipt, Error>)>,
    waiting: Vec<Waker>,
}

impl Future for PendingReceipt {
    type Output = Result<Receipt, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut block = self.block.lock();
        if let Some((run, outcome)) = block.outcomes.iter().rfind(|(run, _)| run.contains(&self.sequence)) {
            let later = self.sequence - run.start;
            return Poll::Ready(
                outcome.clone().map(|first| Receipt { position: first.position.wrapping_add(later), ..first }),
            );
        }
        if !block.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            block.waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

/// Every publish from the oldest that has no outcome yet.
#[derive(Default)]
pub(crate) struct Ledger {
    /// The sequence of the first of `lengths`.
    oldest: u64,
    /// Each record's length, or 0 once it has its outcome.
    lengths: VecDeque<u32>,
    /// From the block that holds `oldest`.
    blocks: VecDeque<Arc<Mutex<Block>>>,
    open_bytes: usize,
}

impl Ledger {
    pub(crate) fn next_sequence(&self) -> u64 {
        self.oldest + self.lengths.len() as u64
    }

    /// Every publish before this one has its outcome.
    pub(crate) fn oldest_open(&self) -> u64 {
        self.oldest
    }

    pub(crate) fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    pub(crate) fn open(&mut self, length: usize) -> PendingReceipt {
        let sequence = self.next_sequence();
        let at = (sequence / BLOCK - self.oldest / BLOCK) as usize;
        if at == self.blocks.len() {
            self.blocks.push_back(Arc::default());
        }
        self.lengths.push_back(length as u32);
        self.open_bytes += length;
        PendingReceipt { block: self.blocks[at].clone(), sequence }
    }

    /// Gives those of `run` that are still open their outcome, and says whether there were any.
    pub(crate) fn settle(&mut self, run: Range<u64>, outcome: &Result<Receipt, Error>) -> bool {
        let (mut sequence, end) = (run.start.max(self.oldest), run.end.min(self.next_sequence()));
        let mut any = false;
        while sequence < end {
            let (first, block_end) = (sequence, end.min((sequence / BLOCK + 1) * BLOCK));
            while sequence < block_end && self.lengths[(sequence - self.oldest) as usize] != 0 {
                self.open_bytes -= std::mem::take(&mut self.lengths[(sequence - self.oldest) as usize]) as usize;
                sequence += 1;
            }
            if sequence == first {
                sequence += 1;
                continue;
            }
            any = true;
            let later = first - run.start;
            let outcome = outcome.clone().map(|it| Receipt { position: it.position.wrapping_add(later), ..it });
            let mut block = self.blocks[(first / BLOCK - self.oldest / BLOCK) as usize].lock();
            block.outcomes.push((first..sequence, outcome));
            block.waiting.drain(..).for_each(Waker::wake);
        }
        let settled = self.lengths.iter().take_while(|&&length| length == 0).count();
        self.lengths.drain(..settled);
        self.blocks.drain(..((self.oldest + settled as u64) / BLOCK - self.oldest / BLOCK) as usize);
        self.oldest += settled as u64;
        any
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn stored(position: u64) -> Result<Receipt, Error> {
        Ok(Receipt { position, storage: Storage::Disk, duplicate: false })
    }

    #[test]
    fn outcomes_find_their_publishes_across_blocks_and_out_of_order() {
        let mut ledger = Ledger::default();
        let mut pending: Vec<_> = (0..700).map(|_| ledger.open(10)).collect();
        let broken = Err(Error::Interrupted("reset".to_owned()));

        ledger.settle(200..600, &stored(1));
        assert_eq!((&mut pending[0]).now_or_never(), None);
        assert_eq!((ledger.oldest_open(), ledger.open_bytes()), (0, 3000));

        assert!(ledger.settle(0..650, &broken));
        assert!(!ledger.settle(0..650, &stored(9)));
        assert_eq!((ledger.oldest_open(), ledger.open_bytes()), (650, 500));
        for (sequence, receipt) in (0..).zip(pending) {
            let expected = match sequence {
                200..600 => Some(stored(sequence - 199)),
                650.. => None,
                _ => Some(broken.clone()),
            };
            assert_eq!(receipt.now_or_never(), expected, "publish {sequence}");
        }
    }
}
