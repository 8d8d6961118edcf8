//! Which publishes have no outcome yet.

use std::collections::VecDeque;
use std::ops::Range;

use crate::receipt::{Receipts, later};
use crate::{Error, PendingReceipt, Receipt};

/// Who hears of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    /// Whoever awaits the receipt, and the next flush.
    Flush,
    /// Only whoever awaits the receipt.
    Caller,
}

/// Where a record's bytes are kept.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) is_urgent: bool,
    pub(super) parcel: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) length: u32,
    pub(super) is_urgent: bool,
    pub(super) report: Report,
    pub(super) place: Place,
}

/// Every publish from the oldest that has no outcome yet, by number.
#[derive(Default)]
pub(super) struct Ledger {
    /// The number of the first of `entries`.
    oldest: u64,
    entries: VecDeque<Option<Entry>>,
    receipts: Receipts,
    pub(super) open_bytes: usize,
    /// Of `open_bytes`, those of urgent messages.
    pub(super) urgent_bytes: usize,
    /// The first to fail since the last flush.
    pub(super) failure: Option<Error>,
}

impl Ledger {
    #[inline]
    pub(super) fn numbers(&self) -> Range<u64> {
        self.oldest..self.oldest + self.entries.len() as u64
    }

    #[inline]
    pub(super) fn open(&mut self, entry: Entry) -> PendingReceipt {
        let receipt = self.receipts.open(self.numbers().end);
        self.open_bytes += entry.length as usize;
        self.urgent_bytes += if entry.is_urgent { entry.length as usize } else { 0 };
        self.entries.push_back(Some(entry));
        receipt
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Entry> {
        self.entries.get_mut(usize::try_from(number.checked_sub(self.oldest)?).ok()?)?.as_mut()
    }

    /// Gives those of `run` that are still open their outcome, and `release` their places.
    pub(super) fn settle(&mut self, run: Range<u64>, outcome: &Result<Receipt, Error>, mut release: impl FnMut(Place)) {
        let (mut number, end) = (run.start.max(self.oldest), run.end.min(self.numbers().end));
        while number < end {
            let first = number;
            while number < end
                && let Some(entry) = self.entries[(number - self.oldest) as usize].take()
            {
                self.open_bytes -= entry.length as usize;
                self.urgent_bytes -= if entry.is_urgent { entry.length as usize } else { 0 };
                if let (Err(error), Report::Flush) = (outcome, entry.report) {
                    self.failure.get_or_insert_with(|| error.clone());
                }
                release(entry.place);
                number += 1;
            }
            if number > first {
                self.receipts.settle(first..number, &later(outcome, first - run.start));
            } else {
                number += 1;
            }
        }
        let settled = self.entries.iter().take_while(|entry| entry.is_none()).count();
        self.entries.drain(..settled);
        self.oldest += settled as u64;
    }
}
