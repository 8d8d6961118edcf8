//! Reads a client's frames and puts them to its session.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use tidings_core::Session;
use tidings_gateway::{LARGE_READ, Pulse, do_chores};
use tidings_transport::stream::ReadBuffer;
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Refusal, Transaction};
use tokio::io::AsyncRead;
use tokio::time::{Instant, timeout_at};

use super::Shared;
use crate::codec::{Frame, FrameKind, Performative};
use crate::conversation::{Arrival, Chore, Conversation, Errand, Scratch, rolled_back};
use crate::fault::{FORCED, Fault, LIMIT_EXCEEDED};

/// How often a client is asked to show that it lives. It is closed after two to three times as long.
pub(super) const IDLE_TIME_OUT: Duration = Duration::from_secs(30);

/// How long the outcomes of earlier frames can hold up the end of a link or a connection.
const LAST_OUTCOMES: Duration = Duration::from_secs(5);

/// With this many bytes unwritten, the client's further frames wait.
const MOST_UNWRITTEN: usize = 4 << 20;

/// How the reading ends.
enum Parting {
    /// The client has sent `close`.
    Orderly,
    Broken,
    Faulty(Box<Fault>),
}

pub(super) struct Incoming<'s, 'c> {
    pub(super) session: Session,
    pub(super) shared: &'s Shared<'c>,
    /// Whether it has ever consumed from a durable, and so may have verdicts to be stored.
    pub(super) has_consumed: bool,
    input: ReadBuffer,
    pulse: Pulse,
}

impl<'s, 'c> Incoming<'s, 'c> {
    pub(super) fn new(session: Session, input: ReadBuffer, shared: &'s Shared<'c>) -> Self {
        Self { session, shared, has_consumed: false, input, pulse: Pulse::new(Some(IDLE_TIME_OUT)) }
    }

    /// Ends once all that the client sent has had its outcome.
    pub(super) async fn run(&mut self, source: &mut (impl AsyncRead + Unpin)) -> Result<(), Refusal> {
        let parting = loop {
            if let Break(parting) = Box::pin(self.obey_input()).await {
                break parting;
            }
            if let Break(parting) = self.listen(source).await {
                break parting;
            }
        };
        Box::pin(self.end(parting)).await
    }

    /// Only time spent here counts as silence, not time in which the broker held the client back.
    async fn listen(&mut self, source: &mut (impl AsyncRead + Unpin)) -> ControlFlow<Parting> {
        tokio::select! {
            biased;
            received = self.input.fill(source) => if let Ok(true) = received { Continue(()) } else { Break(Parting::Broken) },
            () = self.shared.chores_due() => Continue(()),
            () = self.pulse.ticks(3) => {
                let silence = show_duration(2 * IDLE_TIME_OUT);
                let cause = format_args!("the client sent nothing for {silence}; it must keep to the broker's idle-time-out");
                Break(Parting::Faulty(Box::new(Fault::new(LIMIT_EXCEEDED, cause))))
            }
        }
    }

    /// Obeys the frames that have arrived whole, and waits until there is room for more.
    async fn obey_input(&mut self) -> ControlFlow<Parting> {
        let (is_large, mut scratch) = (self.input.unread().len() >= LARGE_READ, Scratch::default());
        loop {
            let obeyed = match self.translate(&mut scratch) {
                Ok(None) => break,
                Ok(Some(errand)) => Box::pin(self.carry_out(errand, &mut scratch)).await,
                Err(fault) => Break(Parting::Faulty(Box::new(fault))),
            };
            obeyed?;
        }
        self.flush().await;
        self.shared.until(|conversation| conversation.out.len() < MOST_UNWRITTEN).await;
        if is_large {
            tokio::task::yield_now().await;
        }
        Continue(())
    }

    /// Obeys frames until the input runs out, or one needs something that takes a wait.
    fn translate(&mut self, scratch: &mut Scratch) -> Result<Option<Errand>, Fault> {
        let mut conversation = self.shared.conversation.lock();
        let (mut unread, mut errand) = (self.input.unread(), None);
        while errand.is_none()
            && let Some(frame) = Frame::next(&mut unread, FrameKind::Amqp)?
        {
            errand =
                conversation.receive(frame.channel, Performative::read(frame.body)?, scratch, &mut self.session)?;
        }
        self.input.keep_last(unread.len());
        Ok(errand)
    }

    async fn carry_out(&mut self, errand: Errand, scratch: &mut Scratch) -> ControlFlow<Parting> {
        match errand {
            Errand::OpenQueue(queue, arrival, message) => {
                let opened = self.session.ensure_durable(&queue.name, &queue.pattern, &queue.options).await;
                let mut conversation = self.shared.conversation.lock();
                match opened {
                    Ok(()) => {
                        scratch.queues.insert(queue.pattern);
                        conversation.take_message(arrival, &message, scratch, &mut self.session);
                    }
                    Err(refusal) => conversation.reject(arrival, 1, refusal.into()),
                }
            }
            Errand::Attach(channel, attach) => Box::pin(self.attach(channel, *attach)).await,
            Errand::Commit(arrival, id) => return Box::pin(self.commit(arrival, id)).await,
            Errand::Detach { key, is_closed } => Box::pin(self.detach(key, is_closed)).await,
            Errand::End(channel) => {
                Box::pin(self.leave(Some(channel), true)).await;
                self.shared.conversation.lock().end(channel);
            }
            Errand::Close => return Break(Parting::Orderly),
        }
        Continue(())
    }

    async fn commit(&mut self, arrival: Arrival, id: u64) -> ControlFlow<Parting> {
        let sealed = {
            let mut conversation = self.shared.conversation.lock();
            conversation.tend();
            conversation.seal(id)
        };
        let outcome = match sealed {
            Err(fault) => Err(fault),
            Ok(commit) => {
                let is_empty = commit.transaction == Transaction::default();
                let stored = if is_empty { Ok(0) } else { self.session.commit(&commit.transaction, &[]).await };
                // It may yet be stored, so the client must not hear that it was rolled back.
                if let Err(Refusal { code: Code::Unavailable | Code::NoMajority, message, .. }) = &stored {
                    let cause = format_args!("it is not known whether the transaction is committed: {message}");
                    return Break(Parting::Faulty(Box::new(Fault::new(FORCED, cause))));
                }
                self.shared.conversation.lock().conclude(commit, stored.is_ok(), &mut self.session);
                self.session.flush().await;
                stored.map(drop).map_err(|refusal| rolled_back(&refusal.message))
            }
        };
        self.shared.conversation.lock().discharged(arrival, outcome);
        Continue(())
    }

    async fn detach(&mut self, key: u64, is_closed: bool) {
        let Some(place) = self.shared.conversation.lock().place_of(key) else { return };
        self.await_last_outcomes(&[key]).await;
        let doomed = {
            let mut conversation = self.shared.conversation.lock();
            if conversation.place_of(key).is_none() {
                // The broker has detached it meanwhile, and the two frames have crossed.
                return conversation.free_handle(place.0, place.1);
            }
            let doomed = conversation.durable_of(key).filter(|_| is_closed);
            conversation.remove_links(&[key], true);
            doomed
        };
        self.flush().await;
        let fault = match doomed {
            Some(name) => self.delete_subscription(name).await.err(),
            None => None,
        };
        self.shared.conversation.lock().detached(place, is_closed, fault.as_ref());
    }

    /// Ends the links of one channel, or of all.
    async fn leave(&mut self, channel: Option<u16>, is_orderly: bool) {
        let keys = self.shared.conversation.lock().links_on(channel);
        self.await_last_outcomes(&keys).await;
        self.shared.conversation.lock().remove_links(&keys, is_orderly);
        self.flush().await;
    }

    /// Lets links that are about to end have the outcomes of their sends, and their verdicts reach a leader.
    async fn await_last_outcomes(&mut self, keys: &[u64]) {
        self.shared.conversation.lock().silence(keys);
        self.await_awhile(|conversation| !conversation.awaits_outcomes()).await;
    }

    async fn end(&mut self, parting: Parting) -> Result<(), Refusal> {
        self.leave(None, matches!(parting, Parting::Orderly)).await;
        match parting {
            Parting::Faulty(fault) => self.shared.conversation.lock().fail(*fault),
            // The answer to `close` says that every verdict is stored.
            Parting::Orderly if self.has_consumed => {
                let sync = self.shared.conversation.lock().want_sync();
                if !self.await_awhile(|conversation| conversation.is_stored(sync)).await {
                    let cause = "the last acknowledgements are not known to be stored; those messages may come again";
                    return Err(Refusal::new(Code::Unavailable, cause));
                }
            }
            Parting::Orderly | Parting::Broken => {}
        }
        Ok(())
    }

    /// Does chores until `is_done`, or says that it took too long. That never cuts a chore short.
    async fn await_awhile(&mut self, is_done: impl Fn(&Conversation<'c>) -> bool) -> bool {
        let deadline = Instant::now() + LAST_OUTCOMES;
        loop {
            self.flush().await;
            if is_done(&self.shared.conversation.lock()) {
                return true;
            }
            let news = self.shared.until(|conversation| is_done(conversation) || conversation.has_chores());
            if Instant::now() >= deadline || timeout_at(deadline, news).await.is_err() {
                return false;
            }
        }
    }

    /// Sends on all that waits for the core, and has the writing half see to what waits for the client.
    pub(super) async fn flush(&mut self) {
        let has_chores = {
            let mut conversation = self.shared.conversation.lock();
            conversation.tend();
            if conversation.has_output() {
                self.shared.has_output.notify_one();
            }
            conversation.has_chores()
        };
        if has_chores {
            Box::pin(self.do_chores()).await;
        }
        self.session.flush().await;
    }

    async fn do_chores(&mut self) {
        for (key, refusal) in do_chores(&self.shared.conversation, &mut self.session).await {
            self.shared.conversation.lock().dismiss(key, &refusal.into());
            self.shared.has_output.notify_one();
        }
        let chores = self.shared.conversation.lock().take_chores();
        for chore in chores {
            match chore {
                Chore::Grant(key, bytes) => {
                    let core_key = self.shared.conversation.lock().core_key(key);
                    core_key.into_iter().for_each(|core_key| self.session.grant(core_key, bytes));
                }
                Chore::CatchUp(key) => self.catch_up(key).await,
                Chore::Unsubscribe(core_key) => self.session.unsubscribe(core_key).await,
            }
        }
    }

    async fn catch_up(&mut self, key: u64) {
        // So that a client finds what it has sent itself, even if it has not waited for the outcome.
        self.session.settle().await;
        let mut conversation = self.shared.conversation.lock();
        let Some(core_key) = conversation.core_key(key) else { return conversation.postpone_catching_up(key) };
        let (caught_up, handle) = (self.session.caught_up(core_key), self.session.handle());
        tokio::spawn(async move {
            caught_up.await;
            // Its credit is about to lapse, and what it got now would wait here while other consumers had none.
            handle.hold_at_most(core_key, 0);
            handle.reply(Conversation::mark_of(key));
        });
    }
}

impl<'c> Shared<'c> {
    async fn chores_due(&self) {
        while !self.conversation.lock().has_chores() {
            self.has_chores.notified().await;
        }
    }

    /// Waits until the writing half has made `is_so` true.
    async fn until(&self, is_so: impl Fn(&Conversation<'c>) -> bool) {
        while !is_so(&self.conversation.lock()) {
            self.has_progressed.notified().await;
        }
    }
}
