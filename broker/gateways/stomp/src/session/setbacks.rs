//! The conversation's side of a change of leader; see [`attachments`](super::attachments).

use std::time::Instant;

use tidings_wire::{Code, Refusal};

use super::attachments::Reattachment;
use super::receipts::Asker;
use super::{Conversation, Farewell};

impl Conversation<'_> {
    /// Takes the core's refusal of a subscription, and gives it back unless that is a consumer which can try again.
    pub(crate) fn set_back(&mut self, core_key: u64, refusal: Refusal) -> Result<(), Refusal> {
        let Some(ledger) = &mut self.ledger else { return Err(refusal) };
        let Some(key) = ledger.attachments.key_of(core_key) else { return Ok(()) };
        // Without a majority a durable cannot be made, which whoever waits for that should hear.
        let is_passing = refusal.code == Code::Unavailable
            || (refusal.code == Code::NoMajority && self.subscriptions.is_settled(key));
        if !(is_passing && ledger.attachments.contains(key) && ledger.attachments.persists(Instant::now())) {
            return Err(refusal);
        }
        let sent = ledger.sent(key);
        ledger.attachments.come_loose(key, self.subscriptions.spare_key()?, sent);
        self.receipts.doubt_syncs();
        // The next sync may fail for what is past, and had better not be the one for DISCONNECT.
        self.receipts.want_sync();
        Ok(())
    }

    /// Learns soon that the last acknowledgements of consumers that have ended are stored, since none can be repeated.
    pub(crate) fn sync_orphans(&mut self) {
        if self.ledger.as_ref().is_some_and(|ledger| ledger.attachments.has_orphans()) {
            self.receipts.want_sync();
        }
    }

    pub(super) fn synced(&mut self, number: u64, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
        self.receipts.note_sync_answered();
        let is_awaited = self.receipts.awaits_sync() || matches!(self.farewell.as_deref(), Some(Farewell::Receipt(_)));
        let attachments = &mut self.ledger.get_or_insert_default().attachments;
        match outcome {
            Ok(()) if self.receipts.is_doubted(number) => return Ok(()),
            Ok(()) => attachments.note_synced(number),
            Err(refusal) => {
                let is_passing = matches!(refusal.code, Code::Unavailable | Code::NoMajority);
                attachments.note_failed_sync();
                if !is_passing || (is_awaited && attachments.take_loss()) || !attachments.persists(Instant::now()) {
                    return Err(self.blame(Asker::Verdict(number), refusal));
                }
                self.receipts.doubt_syncs();
                return Ok(());
            }
        }
        // A loss is kept until there is a receipt that would vouch for it.
        if is_awaited && attachments.take_loss() {
            let cause = "a subscription ended while its topic had no leader, so its last acknowledgements may be \
                         lost; those messages will come again";
            return Err(self.blame(Asker::Verdict(number), Refusal::new(Code::Unavailable, cause)));
        }
        self.receipts.note_synced(number);
        Ok(())
    }

    /// Whether the core is to be asked again, after a pause.
    pub(crate) fn is_retry_due(&self) -> bool {
        self.ledger.as_ref().is_some_and(|ledger| ledger.attachments.is_retry_due())
    }

    pub(crate) fn retry(&mut self) -> Vec<Reattachment> {
        self.ledger.as_mut().map(|ledger| ledger.attachments.retry()).unwrap_or_default()
    }

    pub(super) fn is_recovering(&self) -> bool {
        self.ledger.as_ref().is_some_and(|ledger| ledger.attachments.is_recovering())
    }

    /// Whether events may leave the reading half something to do.
    pub(crate) fn may_have_chores(&self) -> bool {
        self.ledger.is_some() || self.has_sequels() || !self.receipts.is_all_synced()
    }

    pub(crate) fn has_chore_due(&self) -> bool {
        self.has_sequel_due() || self.has_retry_or_sync_due()
    }

    pub(crate) fn has_retry_or_sync_due(&self) -> bool {
        self.is_retry_due() || (self.receipts.wants_sync() && !self.is_recovering())
    }
}

#[cfg(test)]
mod tests {
    use tidings_wire::{Consumer, Grasp, LogName, Selection, Verdict};

    use super::super::verdicts::Verdicts;
    use super::*;
    use crate::Options;
    use crate::codec::Version;

    #[test]
    fn a_loss_that_nobody_waited_to_hear_of_fails_the_disconnect() {
        let options = Options::default();
        let mut conversation = Conversation::new(&options, Version::V1_2, None);
        let (mut done, grasp) = (Verdicts::default(), Grasp { durable: 1, log: LogName::default(), epoch: 1 });
        done.add_range(7, grasp, 1..2, Verdict::Done);
        let attachments = &mut conversation.ledger.get_or_insert_default().attachments;
        attachments.open(7, Box::new(Selection::new("a").consumed_by(Consumer::durable("d"))), None);
        attachments.pass(done, 1, |_| {});
        attachments.close(7);
        let sync = |conversation: &mut Conversation<'_>, outcome| {
            conversation.retry();
            let number = conversation.take_sync().unwrap();
            conversation.synced(number, outcome).map_err(|refusal| refusal.code)
        };

        conversation.sync_orphans();
        assert_eq!(sync(&mut conversation, Err(Refusal::new(Code::Unavailable, "no leader"))), Ok(()));
        assert_eq!(sync(&mut conversation, Ok(())), Ok(()));

        conversation.farewell = Some(Box::new(Farewell::Receipt("bye".to_owned())));
        conversation.sync_farewell();
        assert_eq!(sync(&mut conversation, Ok(())), Err(Code::Unavailable));
    }
}
