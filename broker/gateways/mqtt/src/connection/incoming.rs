//! Reads a client's packets and puts them to its session.

use std::future::{pending, poll_fn};
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tidings_gateway::{LARGE_READ, do_chores};
use tidings_transport::stream::ReadBuffer;
use tidings_wire::Refusal;
use tidings_wire::units::show_duration;
use tokio::io::AsyncRead;
use tokio::time::{Instant, Sleep, sleep};

use super::Shared;
use super::handshake::Tenancy;
use crate::codec::{Fault, Reason};
use crate::session::{Errand, Urgency};

/// How a connection ends.
pub(super) enum Ending {
    /// By DISCONNECT, which withdraws the will.
    Polite,
    /// By the client, the network or the writing half.
    Abrupt,
    Refused(Box<Fault>),
}

pub(super) struct Incoming<'c, 'b> {
    pub(super) tenancy: Box<Tenancy>,
    pub(super) shared: &'c Shared<'b>,
    input: ReadBuffer,
    displaced: BoxFuture<'static, Refusal>,
    /// When the client will have been silent for too long, if it has a keep-alive interval.
    deadline: Option<Pin<Box<Sleep>>>,
    has_heard: bool,
}

impl<'c, 'b> Incoming<'c, 'b> {
    pub(super) fn new(tenancy: Box<Tenancy>, input: ReadBuffer, shared: &'c Shared<'b>) -> Self {
        let displaced = tenancy.claim.as_ref().map_or_else(|| pending().boxed(), |claim| claim.displaced().boxed());
        let deadline = (!tenancy.keep_alive.is_zero()).then(|| Box::pin(sleep(tenancy.keep_alive)));
        Self { tenancy, shared, input, displaced, deadline, has_heard: true }
    }

    pub(super) async fn run(&mut self, source: &mut (impl AsyncRead + Unpin)) {
        Box::pin(self.resume_subscriptions()).await;
        let ending = loop {
            if let ControlFlow::Break(ending) = Box::pin(self.obey_input()).await {
                break ending;
            }
            if let ControlFlow::Break(ending) = self.listen(source).await {
                break ending;
            }
        };
        Box::pin(self.wind_up(ending)).await;
    }

    /// What has arrived comes first, so that a client that leaves and returns at once has its last packets obeyed.
    async fn listen(&mut self, source: &mut (impl AsyncRead + Unpin)) -> ControlFlow<Ending> {
        let (keep_alive, deadline) = (self.tenancy.keep_alive, &mut self.deadline);
        // Only time spent here counts as silence, not time in which the broker held the client back.
        if let Some(deadline) = deadline.as_mut().filter(|_| std::mem::take(&mut self.has_heard)) {
            deadline.as_mut().reset(Instant::now() + keep_alive * 3 / 2);
        }
        let fault = tokio::select! {
            biased;
            received = self.input.fill(source) => {
                self.has_heard = true;
                return if matches!(received, Ok(true)) { ControlFlow::Continue(()) } else { ControlFlow::Break(Ending::Abrupt) };
            }
            () = self.shared.summons.notified() => return ControlFlow::Continue(()),
            _ = &mut self.displaced => Fault::new(Reason::TAKEN_OVER, "another connection has come with this client id"),
            () = poll_fn(|cx| deadline.as_mut().map_or(Poll::Pending, |it| it.poll_unpin(cx))) => {
                let silence = show_duration(keep_alive * 3 / 2);
                Fault::new(Reason::KEEP_ALIVE, format_args!("the client sent nothing for {silence}; send PINGREQ in time"))
            }
        };
        ControlFlow::Break(Ending::Refused(Box::new(fault)))
    }

    /// Obeys the packets that have arrived whole, and waits until there is room for more.
    async fn obey_input(&mut self) -> ControlFlow<Ending> {
        let is_large = self.input.unread().len() >= LARGE_READ;
        while let Some(errand) = self.translate()? {
            Box::pin(self.carry_out(errand)).await?;
        }
        self.do_chores().await;
        self.tenancy.session.flush().await;
        while self.must_wait() {
            self.shared.progress.notified().await;
        }
        if is_large {
            tokio::task::yield_now().await;
        }
        ControlFlow::Continue(())
    }

    /// Obeys packets until the input runs out, or one needs something that takes a wait.
    fn translate(&mut self) -> ControlFlow<Ending, Option<Errand>> {
        let (mut conversation, mut unread) = (self.shared.conversation.lock(), self.input.unread());
        if conversation.is_over() {
            return ControlFlow::Break(Ending::Abrupt);
        }
        let outcome = conversation.receive(&mut unread, &mut self.tenancy.session);
        self.input.keep_last(unread.len());
        conversation.pass_verdicts(&self.shared.handle);
        if conversation.take_news() {
            self.shared.news.notify_one();
        }
        outcome.map_or_else(|fault| ControlFlow::Break(Ending::Refused(Box::new(fault))), ControlFlow::Continue)
    }

    async fn carry_out(&mut self, errand: Errand) -> ControlFlow<Ending> {
        match errand {
            Errand::Subscribe(subscribe) => self.subscribe(subscribe).await,
            Errand::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe).await,
            Errand::Save => {
                self.tenancy.session.flush().await;
                if let Some(keeper) = &self.shared.keeper
                    && let Err(refusal) = keeper.save(&self.shared.conversation, Urgency::BeforeWriting).await
                {
                    return ControlFlow::Break(Ending::Refused(Box::new(refusal.into())));
                }
            }
            Errand::Leave { keeps_will } => {
                return ControlFlow::Break(if keeps_will { Ending::Abrupt } else { Ending::Polite });
            }
        }
        ControlFlow::Continue(())
    }

    /// Ends the subscriptions that were refused, and attaches again those whose topics have changed leaders.
    pub(super) async fn do_chores(&mut self) {
        if !self.shared.conversation.lock().has_chores() {
            return;
        }
        let refused = self.shared.conversation.lock().subscriptions.take_refused();
        for key in refused {
            Box::pin(self.release(key)).await;
        }
        for (key, refusal) in Box::pin(do_chores(&self.shared.conversation, &mut self.tenancy.session)).await {
            self.shared.conversation.lock().refuse(key, refusal.into());
        }
        self.shared.news.notify_one();
    }

    fn must_wait(&self) -> bool {
        let conversation = self.shared.conversation.lock();
        conversation.is_full() && !conversation.is_over()
    }
}
