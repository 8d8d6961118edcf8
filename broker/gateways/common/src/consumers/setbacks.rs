//! Syncs, and which of the core's refusals are worth another attempt.

use std::time::Instant;

use tidings_wire::{Code, Refusal};

use super::Consumers;

impl Consumers {
    /// Has the chores ask that every verdict so far be stored. Returns the number for [`Consumers::is_stored`].
    pub fn want_sync(&mut self) -> u64 {
        self.syncs.promise()
    }

    /// Whether the verdicts before this sync was wanted are stored.
    pub fn is_stored(&self, sync: u64) -> bool {
        self.syncs.is_stored(sync)
    }

    /// Whether no sync is wanted or under way.
    pub fn is_all_synced(&self) -> bool {
        self.syncs.is_all_stored()
    }

    /// Learns soon that the last acknowledgements of closed consumers are stored, since none can be repeated.
    pub fn sync_orphans(&mut self) {
        if self.attachments.has_orphans() {
            self.syncs.want();
        }
    }

    /// Takes an [`Event::Synced`](tidings_core::Event). An error means that acknowledgements may be lost for good.
    pub fn synced(&mut self, number: u64, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        self.syncs.note_answer();
        let (is_awaited, attachments) = (self.syncs.is_awaited(), &mut self.attachments);
        match outcome {
            Ok(()) if self.syncs.is_doubted(number) => return Ok(()),
            Ok(()) => attachments.note_synced(number),
            Err(refusal) => {
                let is_passing = matches!(refusal.code, Code::Unavailable | Code::NoMajority);
                attachments.note_failed_sync();
                if !is_passing || (is_awaited && attachments.take_loss()) || !attachments.persists(Instant::now()) {
                    return Err(refusal);
                }
                self.syncs.doubt();
                return Ok(());
            }
        }
        // A loss is kept until somebody would be told that all is stored.
        if is_awaited && attachments.take_loss() {
            let cause = "a subscription ended while its topic had no leader, so its last acknowledgements may be \
                         lost; those messages will come again";
            return Err(Refusal::new(Code::Unavailable, cause));
        }
        self.syncs.note_stored(number);
        Ok(())
    }

    /// Whether [`do_chores`](super::do_chores) has anything to do. Any notice, sync or pass can make it so.
    pub fn has_chores(&self) -> bool {
        self.attachments.is_retry_due() || (self.syncs.is_due() && !self.attachments.is_recovering())
    }

    /// The number of the sync to ask the core for, once the verdicts that are due have been passed.
    pub(super) fn take_sync(&mut self) -> Option<u64> {
        if self.attachments.is_recovering() { None } else { self.syncs.take() }
    }

    /// Takes the core's refusal of a subscription, and gives it back unless that is a consumer which can try again.
    pub(super) fn set_back(&mut self, key: u64, refusal: Refusal) -> Result<(), Refusal> {
        // Without a majority a durable cannot be made, which whoever waits for that should hear.
        let is_passing = refusal.code == Code::Unavailable
            || (refusal.code == Code::NoMajority && self.attachments.was_confirmed(key));
        if !(is_passing && self.contains(key) && self.attachments.persists(Instant::now())) {
            return Err(refusal);
        }
        let sent = self.sent(key);
        self.attachments.come_loose(key, sent);
        self.syncs.doubt();
        // The next sync may fail for what is past, and had better not be the one for the client's farewell.
        self.syncs.want();
        Ok(())
    }
}
