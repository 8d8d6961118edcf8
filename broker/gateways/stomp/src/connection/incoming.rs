//! Reads a client's frames and puts them to its session.

use std::ops::ControlFlow;
use std::time::Duration;

use tidings_core::Session;
use tidings_gateway::{Consumers, Consuming, LARGE_READ, Pulse, do_chores, subscribe};
use tidings_transport::stream::ReadBuffer;
use tidings_wire::admin;
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Limits, Refusal};
use tokio::io::AsyncRead;
use tokio::time::{Instant, timeout_at};

use super::Shared;
use crate::codec::{Fault, Parser};
use crate::session::{Conversation, Errand, Request, Scratch, Terms};

/// Whole heart-beat intervals that a client may be silent for.
const MISSED_BEATS: u32 = 2;

/// How long the receipts of earlier frames can hold up the end of a connection, and a write that of a consumer.
const LAST_RECEIPTS: Duration = Duration::from_secs(5);

pub(super) struct Incoming<'c, 'o> {
    session: Session,
    input: ReadBuffer,
    limits: &'c Limits,
    /// Kept only while a frame is incomplete.
    parser: Option<Box<Parser<'c>>>,
    shared: &'c Shared<'o>,
    pulse: Pulse,
}

impl<'c, 'o> Incoming<'c, 'o> {
    pub(super) fn new(
        session: Session,
        input: ReadBuffer,
        limits: &'c Limits,
        terms: Terms,
        shared: &'c Shared<'o>,
    ) -> Self {
        Self { session, input, limits, parser: None, shared, pulse: Pulse::new(terms.receive_interval()) }
    }

    /// Ends, without an error if the client leaves, once all that it sent has had its outcome.
    pub(super) async fn run(&mut self, source: &mut (impl AsyncRead + Unpin)) -> Result<(), Refusal> {
        let fault = loop {
            if let ControlFlow::Break(fault) = Box::pin(self.obey_input()).await {
                break fault;
            }
            if let ControlFlow::Break(fault) = self.listen(source).await {
                break fault;
            }
        };
        Box::pin(self.end(fault)).await
    }

    /// Only time spent here counts as silence, not time in which the broker held the client back.
    async fn listen(&mut self, source: &mut (impl AsyncRead + Unpin)) -> ControlFlow<Option<Box<Fault>>> {
        let has_chores = self.shared.conversation.lock().may_have_chores();
        tokio::select! {
            biased;
            received = self.input.fill(source) => return match received {
                Ok(true) => ControlFlow::Continue(()),
                Ok(false) | Err(_) => ControlFlow::Break(None),
            },
            () = self.pulse.ticks(MISSED_BEATS + 1) => {}
            () = async { Box::pin(chore_due(self.shared)).await }, if has_chores => return ControlFlow::Continue(()),
        }
        let silence = show_duration(self.pulse.period() * MISSED_BEATS);
        let cause = format!("the client sent no heart-beat for {silence}; send them, or ask for a longer interval");
        ControlFlow::Break(Some(Box::new(Refusal::new(Code::Unavailable, cause).into())))
    }

    /// Obeys the frames that have arrived whole, and waits until there is room for more.
    async fn obey_input(&mut self) -> ControlFlow<Option<Box<Fault>>> {
        let (is_large, mut scratch) = (self.input.unread().len() >= LARGE_READ, Scratch::default());
        loop {
            if self.shared.conversation.lock().has_rejection() {
                return ControlFlow::Break(None);
            }
            let translated = self.translate(&mut scratch);
            self.shared.conversation.lock().pass_verdicts(&self.shared.handle);
            match translated {
                Ok(None) => break,
                Ok(Some(Request { errand, receipt })) => {
                    match Box::pin(self.carry_out(errand, receipt.as_deref())).await {
                        Ok(ControlFlow::Continue(())) => {}
                        Ok(ControlFlow::Break(())) => return ControlFlow::Break(None),
                        Err(refusal) => return ControlFlow::Break(Some(Box::new(Fault { refusal, receipt }))),
                    }
                }
                Err(fault) => return ControlFlow::Break(Some(Box::new(fault))),
            }
        }
        self.parser.take_if(|_| self.input.unread().is_empty());
        self.flush().await;
        self.await_receipts(Conversation::is_full, None).await;
        if is_large {
            tokio::task::yield_now().await;
        }
        ControlFlow::Continue(())
    }

    /// Obeys frames until the input runs out, or one needs something that takes a wait.
    fn translate(&mut self, scratch: &mut Scratch) -> Result<Option<Request>, Fault> {
        let mut conversation = self.shared.conversation.lock();
        conversation.follow_commits(&mut self.session);
        let (mut unread, mut request) = (self.input.unread(), None);
        let parser =
            self.parser.get_or_insert_with(|| Box::new(Parser::new(self.limits, Some(conversation.version()))));
        while request.is_none() {
            let with_frame = unread;
            let Some(frame) = parser.next(&mut unread)? else { break };
            request = conversation.receive(&frame, scratch, &mut self.session)?;
            if request.as_ref().is_some_and(Request::is_preparation) {
                unread = with_frame;
            }
        }
        self.input.keep_last(unread.len());
        Ok(request)
    }

    async fn carry_out(&mut self, errand: Errand, receipt: Option<&str>) -> Result<ControlFlow<()>, Refusal> {
        match errand {
            Errand::OpenQueue { name, path, options } => self.session.ensure_durable(&name, &path, &options).await?,
            Errand::OpenInbox { key, selection } => Box::pin(self.session.subscribe(key, *selection, None)).await?,
            Errand::Subscribe { key, selection, shaping } => {
                let (conversation, shaping) = (&self.shared.conversation, shaping.map(|shaping| *shaping));
                Box::pin(subscribe(conversation, &mut self.session, key, *selection, shaping)).await?;
                conversation.lock().subscribing(key, receipt);
            }
            Errand::Unsubscribe { keys, delete } => {
                self.detach(keys).await;
                if let Some(name) = delete {
                    Box::pin(self.session.administer(admin::Request::DeleteDurable { name })).await?;
                }
                self.shared.conversation.lock().owe_receipt_once_synced(receipt);
            }
            Errand::Commit(commit) => {
                // A transaction takes its own way to its topics, and must neither overtake a SEND nor be overtaken.
                self.flush().await;
                self.shared.conversation.lock().commit(*commit, receipt, &mut self.session);
                self.session.settle().await;
                // Lets the writing half see the outcome before the next frame is obeyed.
                tokio::task::yield_now().await;
            }
            Errand::Disconnect => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Ends subscriptions that are sent nothing more. A consumer's last verdicts go first, while they still count.
    async fn detach(&mut self, keys: Vec<u64>) {
        if self.shared.conversation.lock().has_consumer_among(&keys) {
            self.settle().await;
            self.await_receipts(Conversation::awaits_outcomes, Some(LAST_RECEIPTS)).await;
        }
        self.leave(keys).await;
        self.shared.conversation.lock().consumers().into_iter().for_each(Consumers::sync_orphans);
    }

    async fn leave(&mut self, keys: Vec<u64>) {
        let keys = self.shared.conversation.lock().leave(keys, &mut self.session, &self.shared.handle);
        for key in keys {
            self.session.unsubscribe(key).await;
        }
    }

    /// Sends on all that waits for the core: publishes, verdicts, and one sync for all the receipts that need it.
    async fn flush(&mut self) {
        let has_chores = {
            let mut conversation = self.shared.conversation.lock();
            conversation.follow_commits(&mut self.session);
            conversation.pass_verdicts(&self.shared.handle);
            conversation.has_retry_or_sync_due()
        };
        if has_chores {
            for (_, refusal) in Box::pin(do_chores(&self.shared.conversation, &mut self.session)).await {
                self.shared.handle.close(Some(refusal));
            }
        }
        self.session.flush().await;
    }

    async fn settle(&mut self) {
        self.flush().await;
        self.session.settle().await;
    }

    /// Sees that the receipts which are due go out, and waits for more of them while `must_wait`.
    ///
    /// False if `longest` ran out. That never cuts a flush short, which would leave consumers half attached.
    async fn await_receipts(&mut self, must_wait: fn(&Conversation<'o>) -> bool, longest: Option<Duration>) -> bool {
        let deadline = longest.map(|longest| Instant::now() + longest);
        if self.shared.conversation.lock().has_receipt_due() {
            // Any event makes the writing half look.
            self.shared.handle.reply(Vec::new());
        }
        while must_wait(&self.shared.conversation.lock()) {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            } else if self.shared.conversation.lock().has_retry_or_sync_due() {
                Box::pin(self.flush()).await;
            } else if let Some(deadline) = deadline {
                let _ = Box::pin(timeout_at(deadline, self.shared.answered.notified())).await;
            } else {
                self.shared.answered.notified().await;
            }
        }
        true
    }

    async fn end(&mut self, fault: Option<Box<Fault>>) -> Result<(), Refusal> {
        let consumers = self.shared.conversation.lock().stop_consuming();
        self.settle().await;
        let is_answered = self.await_receipts(Conversation::is_busy, Some(LAST_RECEIPTS)).await;
        self.leave(consumers).await;
        self.shared.conversation.lock().sync_farewell();
        self.settle().await;
        if is_answered {
            self.await_receipts(Conversation::is_busy, Some(LAST_RECEIPTS)).await;
        }
        let Some(fault) = fault else { return Ok(()) };
        let refusal = fault.refusal.clone();
        self.shared.conversation.lock().refuse(*fault);
        Err(refusal)
    }
}

/// Waits until an event, such as a transaction's outcome, leaves the reading half something to do.
async fn chore_due(shared: &Shared<'_>) {
    while !shared.conversation.lock().has_chore_due() {
        shared.answered.notified().await;
    }
}
