//! What happened in some runs, which shows that their checks had something to judge.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    /// Differs between two runs unless the same things happened at the same times.
    pub(crate) digest: u64,
    pub(crate) time: Duration,
    pub(crate) events: usize,
    pub(crate) receipts: usize,
    pub(crate) elections: usize,
    pub(crate) crashes: usize,
    pub(crate) damages: usize,
    pub(crate) revisions: usize,
    pub(crate) recoveries: usize,
    pub(crate) trims: usize,
}

impl Summary {
    pub(crate) fn add(&mut self, other: &Self) {
        self.digest ^= other.digest;
        self.time += other.time;
        self.events += other.events;
        self.receipts += other.receipts;
        self.elections += other.elections;
        self.crashes += other.crashes;
        self.damages += other.damages;
        self.revisions += other.revisions;
        self.recoveries += other.recoveries;
        self.trims += other.trims;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { digest, time, events, receipts, elections, crashes, damages, revisions, recoveries, trims } = self;
        write!(
            f,
            "{} simulated seconds, {events} events, {receipts} messages acknowledged, {elections} elections, \
             {crashes} crashes, {damages} logs damaged, {revisions} changes of members or replicas, \
             {recoveries} recoveries, {trims} trims; digest {digest:016x}",
            time.as_secs()
        )
    }
}
