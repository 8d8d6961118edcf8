//! Bugs that can be planted in the simulation's own disks and hosts, to show that its checks can fail.

/// A fault that no cloud could survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Bug {
    /// Every disk says that it has synced a segment, and has not.
    LyingDisks,
    /// A leader gives receipts as soon as it has proposed.
    EarlyReceipts,
    /// A leader stores a message that is sent again as a new one.
    NoDeduplication,
    /// A leader that steps down takes its open proposals for stored.
    KeptProposals,
    /// A topic that asks for every replica gets a majority.
    MajorityForAll,
    /// The host of a line passes over a message now and then.
    LeakyLines,
    /// Replication is never told that a broker has come back.
    NoReturn,
    /// Every broker asks the others about every log, again and again.
    Chatter,
}
