//! BEGIN, COMMIT and ABORT. Nothing of a transaction reaches the core before its COMMIT, so to abort is to forget.

use std::collections::VecDeque;

use tidings_core::Session;
use tidings_gateway::{Tag, Verdicts, excerpt};
use tidings_services::time::HOST_CLOCK;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Draft, Limits, Records, Refusal, Transaction, Verdict};

use super::Conversation;
use super::receipts::Asker;
use super::requests::{Errand, missing};
use crate::codec::{Command, Frame};

/// How many transactions a connection may have open.
const MOST_OPEN: usize = 64;

#[derive(Debug, Default)]
struct Open {
    name: String,
    /// Its SENDs.
    transaction: Transaction,
    /// Its ACKs and NACKs. Their messages are still held until COMMIT.
    verdicts: Vec<(Tag, Verdict<'static>)>,
    /// The records of its SENDs to inboxes.
    replies: Vec<u8>,
    bytes: usize,
}

/// What the core's transactions cannot hold, and so follows one that has been committed.
#[derive(Debug)]
struct Sequel {
    /// It is due when this many publishes are stored.
    after: u64,
    nacks: Verdicts,
    replies: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct Transactions {
    open: Vec<Open>,
    sequels: VecDeque<Sequel>,
    /// Of all that are open, and of the sequels' replies.
    bytes: usize,
}

impl Transactions {
    fn begin(&mut self, name: &str, limits: &Limits) -> Result<(), Refusal> {
        if self.open.iter().any(|open| open.name == name) {
            let cause = format!("the transaction {} is already open; commit or abort it first", excerpt(name));
            return Err(Refusal::bad_request(cause));
        }
        if self.open.len() == MOST_OPEN {
            let cause = format!("this connection has {MOST_OPEN} transactions open, the limit; commit or abort some");
            return Err(Refusal::new(Code::Limit, cause));
        }
        self.open.push(Open { name: name.to_owned(), ..Open::default() });
        self.grow(name, name.len(), limits).map(drop)
    }

    fn place(&self, name: &str) -> Result<usize, Refusal> {
        self.open.iter().position(|open| open.name == name).ok_or_else(|| {
            Refusal::new(Code::NotFound, format_args!("no transaction {} is open; send BEGIN first", excerpt(name)))
        })
    }

    fn grow(&mut self, name: &str, bytes: usize, limits: &Limits) -> Result<&mut Open, Refusal> {
        let place = self.place(name)?;
        if self.bytes + bytes > limits.message_size {
            let what = "the size of this connection's open transactions";
            return Err(Refusal::limit(what, show_size(limits.message_size as u64), "limits.message_size"));
        }
        self.bytes += bytes;
        self.open[place].bytes += bytes;
        Ok(&mut self.open[place])
    }

    fn end(&mut self, name: &str) -> Result<Open, Refusal> {
        let open = self.open.swap_remove(self.place(name)?);
        self.bytes -= open.bytes;
        Ok(open)
    }

    pub(super) fn send(
        &mut self,
        name: &str,
        mut draft: Draft<'_>,
        is_reply: bool,
        session: &mut Session,
    ) -> Result<(), Refusal> {
        let open = self.grow(name, draft.check(session.limits())?, session.limits())?;
        // The session reads its clock once a flush, and a transaction may stay open through many idle ones.
        draft.time = HOST_CLOCK.now();
        if is_reply {
            draft.encode(&mut open.replies);
        } else {
            session.stamp(&mut draft);
            open.transaction.publish(&draft);
        }
        Ok(())
    }

    /// Without a verdict, it only checks that the transaction is open.
    pub(super) fn acknowledge(
        &mut self,
        name: &str,
        verdict: Option<(Tag, Verdict<'static>)>,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        self.grow(name, verdict.as_ref().map_or(0, size_of_val), limits)?.verdicts.extend(verdict);
        Ok(())
    }
}

/// A transaction whose COMMIT has been read.
#[derive(Debug)]
pub(crate) struct Commit {
    transaction: Transaction,
    nacks: Verdicts,
    replies: Vec<u8>,
}

impl Conversation<'_> {
    pub(super) fn transact(&mut self, frame: &Frame<'_>, limits: &Limits) -> Result<Option<Errand>, Refusal> {
        let name = |command| frame.header("transaction").ok_or_else(|| missing(command, "transaction"));
        match frame.command() {
            Command::Begin => self.transactions.get_or_insert_default().begin(name("BEGIN")?, limits)?,
            Command::Abort => drop(self.transactions.get_or_insert_default().end(name("ABORT")?)?),
            _ => return Ok(Some(Errand::Commit(Box::new(self.seal(name("COMMIT")?)?)))),
        }
        self.owe_receipt(frame.header("receipt"));
        Ok(None)
    }

    fn seal(&mut self, name: &str) -> Result<Commit, Refusal> {
        let Open { mut transaction, verdicts, replies, .. } = self.transactions.get_or_insert_default().end(name)?;
        let nacks = match &mut self.consumers {
            Some(consumers) => consumers.commit(&verdicts, &mut transaction).ok_or_else(|| not_held(name))?,
            None => Verdicts::default(),
        };
        Ok(Commit { transaction, nacks, replies })
    }

    /// Publishes the transaction.
    pub(crate) fn commit(&mut self, commit: Commit, receipt: Option<&str>, session: &mut Session) {
        let Commit { transaction, nacks, replies } = commit;
        let is_empty = transaction == Transaction::default();
        if !is_empty {
            self.receipts.note_sent(session.publish(Draft::new(Transaction::PATH, &transaction.encode())));
        }
        if !nacks.is_empty() || !replies.is_empty() {
            let transactions = self.transactions.get_or_insert_default();
            transactions.bytes += replies.len();
            let after = if is_empty { 0 } else { self.receipts.sent() };
            transactions.sequels.push_back(Sequel { after, nacks, replies });
        }
        if is_empty {
            self.follow_commits(session);
            self.owe_receipt_once_synced(receipt);
        } else if let Some(id) = receipt {
            self.receipts.owe(id, Asker::Send);
        }
    }

    /// Whether a COMMIT has left something for [`Conversation::follow_commits`] to do, now or later.
    pub(super) fn has_sequels(&self) -> bool {
        self.next_sequel().is_some()
    }

    fn next_sequel(&self) -> Option<&Sequel> {
        self.transactions.as_ref()?.sequels.front()
    }

    pub(super) fn has_sequel_due(&self) -> bool {
        self.next_sequel().is_some_and(|sequel| self.receipts.has_stored(sequel.after))
    }

    /// Carries out the NACKs and the replies of the transactions that have been committed.
    pub(crate) fn follow_commits(&mut self, session: &mut Session) {
        while self.has_sequel_due()
            && let Some(transactions) = &mut self.transactions
            && let Some(Sequel { nacks, replies, .. }) = transactions.sequels.pop_front()
        {
            transactions.bytes -= replies.len();
            for reply in Records::new(&replies) {
                self.receipts.note_reply(session.publish(reply.to_draft()));
            }
            if let Some(consumers) = &mut self.consumers {
                consumers.follow(nacks);
            }
        }
    }
}

#[cold]
pub(super) fn not_held(transaction: &str) -> Refusal {
    let cause = format!(
        "the transaction {} is aborted: it acknowledges a message that this connection does not hold, because that \
         was acknowledged already, its subscription ended or its durable was moved; work on it when it comes again",
        excerpt(transaction)
    );
    Refusal::new(Code::Conflict, cause)
}
