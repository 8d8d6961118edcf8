//! The client's side of the protocol, across any number of links. Calls and packets go in, frames come out; no I/O.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_trust::Identity;
use tidings_wire::admin::{Answer, Request, Signer};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::lossy::Parcel;
use tidings_wire::packet::{Packet, Welcome};
use tidings_wire::{Code, Draft, Refusal, Selection};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::credentials::{Credentials, PULL, Pull};
use crate::errand::{Done, Errand};
use crate::failover::Roster;
use crate::publishing::{FETCH, Publisher, Report};
use crate::receiving::{Confirmation, Inbox, Order, SYNC, Subscriptions};
use crate::replies::{Expected, Replies};
use crate::shared::Shared;
use crate::{Error, PendingReceipt};

pub(crate) struct Connection {
    status: Status,
    welcome: Welcome,
    pub(crate) roster: Roster,
    pub(crate) publisher: Publisher,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) replies: Replies,
    /// Present if the client has an identity.
    credentials: Option<Box<Credentials>>,
    /// Packets that mean something only on the present link. They all take the urgent channel, so that they keep their
    /// order and none waits for a large publish.
    control: FrameBuffer,
    requests: HashMap<u64, oneshot::Sender<Result<Answer, Error>>>,
    last_key: u64,
    owners: Owners,
}

enum Status {
    Linked,
    /// Between links, for this reason.
    Broken(String),
    Ended(Error),
}

#[derive(PartialEq)]
enum Owners {
    Present,
    /// No `Client` is left, but its publishes are still to be seen through.
    Leaving,
    Gone,
}

impl Connection {
    pub(crate) fn new(producer: u64, window: u32, identity: Option<Arc<Identity>>) -> Self {
        Self {
            status: Status::Broken(String::new()),
            welcome: Welcome::default(),
            roster: Roster::default(),
            publisher: if identity.is_some() { Publisher::guarded(producer) } else { Publisher::new(producer) },
            subscriptions: Subscriptions::new(window),
            replies: Replies::default(),
            credentials: identity.map(|identity| Box::new(Credentials::new(identity))),
            control: FrameBuffer::urgent(),
            requests: HashMap::new(),
            last_key: 0,
            owners: Owners::Present,
        }
    }

    pub(crate) fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    #[inline]
    pub(crate) fn is_linked(&self) -> bool {
        matches!(self.status, Status::Linked)
    }

    /// Whether nothing more is needed of a link, once its output is written.
    pub(crate) fn is_done(&self) -> bool {
        self.check_open().is_err()
            || self.owners == Owners::Gone
            || (self.owners == Owners::Leaving && self.publisher.has_settled(self.publisher.next_number()))
    }

    #[inline]
    pub(crate) fn check_open(&self) -> Result<(), Error> {
        if let Status::Ended(error) = &self.status { Err(error.clone()) } else { Ok(()) }
    }

    /// `None` while there is no credit for it.
    #[inline]
    pub(crate) fn publish(&mut self, draft: Draft<'_>, report: Report) -> Result<Option<PendingReceipt>, Error> {
        self.check_open()?;
        self.publisher.publish(draft, report)
    }

    /// As `publish`. `request` is the path of the request, if that was protected.
    pub(crate) fn reply(&mut self, draft: Draft<'_>, request: Option<&str>) -> Result<Option<PendingReceipt>, Error> {
        let receipt = self.publish(draft, Report::Caller)?;
        if let (Some(_), Some(request)) = (&receipt, request) {
            self.publisher.mark_as_reply(request);
        }
        Ok(receipt)
    }

    pub(crate) fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_deref()
    }

    /// `None` without an identity.
    pub(crate) fn pull(&mut self, signers: &[Signer]) -> Option<Pull> {
        let pull = self.credentials.as_mut()?.ask(signers);
        self.tend();
        Some(pull)
    }

    /// Lets the publisher and the credentials act on what has happened to either.
    #[inline]
    fn tend(&mut self) {
        if let (Some(credentials), Status::Linked) = (&mut self.credentials, &self.status) {
            self.publisher.tend(credentials, &mut self.control);
            credentials.write(&mut self.control);
        }
    }

    /// What is to be done without the lock, and given to [`finish`](Self::finish).
    #[inline]
    pub(crate) fn take_errand(&mut self) -> Option<Errand> {
        let (Some(credentials), Status::Linked) = (&mut self.credentials, &self.status) else { return None };
        credentials.take_arrival().map(Errand::Verify).or_else(|| self.publisher.take_job().map(Errand::Protect))
    }

    pub(crate) fn finish(&mut self, done: Done) {
        match (done, &mut self.credentials) {
            (Done::Verified(outcome), Some(credentials)) => credentials.end(outcome),
            (Done::Verified(_), None) => {}
            (Done::Protected(finished), _) => self.publisher.finish(finished),
        }
        self.tend();
    }

    pub(crate) fn subscribe(
        &mut self,
        selection: Selection,
        order: Order,
        shared: Weak<Shared>,
    ) -> Result<(u64, Arc<Mutex<Inbox>>), Error> {
        self.check_open()?;
        self.last_key += 1;
        Ok((self.last_key, self.subscriptions.add(self.last_key, selection, order, shared, &mut self.control)))
    }

    pub(crate) fn unsubscribe(&mut self, key: u64) {
        self.subscriptions.remove(key, &mut self.control);
    }

    pub(crate) fn grant(&mut self, key: u64, credit: usize) {
        self.subscriptions.grant(key, credit, &mut self.control);
    }

    /// For those who tend the subscriptions from outside, and write packets for them.
    pub(crate) fn with_subscriptions<T>(&mut self, act: impl FnOnce(&mut Subscriptions, &mut FrameBuffer) -> T) -> T {
        act(&mut self.subscriptions, &mut self.control)
    }

    pub(crate) fn reroute(&mut self, key: u64, blind: tidings_wire::Blind) -> Option<u32> {
        self.subscriptions.reroute(key, blind, &mut self.control)
    }

    pub(crate) fn widen(&mut self, key: u64, by: u32) {
        self.subscriptions.widen(key, by, &mut self.control);
    }

    /// Covers every verdict so far.
    pub(crate) fn confirm(&mut self) -> Confirmation {
        self.subscriptions.confirm(&mut self.control)
    }

    /// Ends a consumer, which stays known until its verdicts are stored.
    pub(crate) fn part(&mut self, key: u64) -> Confirmation {
        self.subscriptions.part(key, &mut self.control);
        self.confirm()
    }

    pub(crate) fn part_all(&mut self, reason: &Error) -> Confirmation {
        self.subscriptions.part_all(reason, &mut self.control);
        self.confirm()
    }

    pub(crate) fn expect_reply(&mut self, deadline: Instant) -> Result<Expected, Error> {
        self.check_open()?;
        if self.replies.key().is_none() {
            self.last_key += 1;
            let own_name = self.credentials.as_ref().map(|credentials| credentials.identity().name());
            self.replies.open(self.last_key, self.welcome.identity.as_deref().or(own_name))?;
            if self.is_linked() {
                self.replies.ask(&mut self.subscriptions, &mut self.control);
            }
        }
        self.replies.expect(deadline)
    }

    pub(crate) fn request(&mut self, request: &Request) -> Result<oneshot::Receiver<Result<Answer, Error>>, Error> {
        self.check_open()?;
        if let Status::Broken(cause) = &self.status {
            return Err(Error::Unreachable(format!("the connection broke ({cause}), and is not back yet")));
        }
        let (sender, answer) = oneshot::channel();
        self.last_key += 1;
        self.requests.insert(self.last_key, sender);
        self.subscriptions.write(&mut self.control);
        self.control.request(self.last_key, request);
        Ok(answer)
    }

    /// Whether the broker owes an answer.
    pub(crate) fn awaits_answer(&self) -> bool {
        self.publisher.awaits_answer()
            || !self.requests.is_empty()
            || self.subscriptions.awaits_answer()
            || self.credentials().is_some_and(|it| it.awaits_answer() || self.publisher.awaits_schema())
    }

    /// Whether the broker could not do something for the moment, and is to be asked again after a pause.
    #[inline]
    pub(crate) fn awaits_retry(&self) -> bool {
        self.publisher.awaits_retry()
            || self.subscriptions.awaits_retry()
            || self.credentials().is_some_and(|it| it.awaits_retry() || self.publisher.awaits_schema_retry())
    }

    /// Asks again, except for what has been failing for longer than `patience`.
    pub(crate) fn retry(&mut self, patience: Duration) {
        if self.publisher.awaits_retry() {
            self.publisher.retry(patience);
        }
        self.subscriptions.retry(patience, &mut self.control);
        self.publisher.retry_schema(patience);
        self.credentials.iter_mut().for_each(|credentials| credentials.retry(patience));
        self.tend();
    }

    /// Whether something is held up that a broker on the other side of a partition might do.
    #[inline]
    pub(crate) fn is_stranded(&self) -> bool {
        self.publisher.is_stranded() || self.subscriptions.is_stranded()
    }

    /// Called twice a heartbeat interval.
    pub(crate) fn tick(&mut self, was_silent: bool) {
        if was_silent {
            self.control.heartbeat();
        }
        self.confirm();
    }

    /// Whether there are frames to write, or there is an errand.
    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        self.is_linked()
            && (self.publisher.has_output()
                || !self.control.is_empty()
                || self.subscriptions.has_output()
                || self.credentials().is_some_and(Credentials::has_arrival))
    }

    /// The frames to write next.
    pub(crate) fn take_output(&mut self) -> Bytes {
        if !self.is_linked() {
            return Bytes::new();
        } else if self.publisher.is_amid_urgent() {
            return self.publisher.next_piece();
        }
        self.subscriptions.write(&mut self.control);
        let piece = self.publisher.next_piece();
        if self.control.is_empty() {
            return piece;
        }
        self.control.extend(&piece);
        self.control.take().into()
    }

    /// An error is the reason to give the link up.
    pub(crate) fn handle(&mut self, packet: Packet<'_>) -> Result<(), Refusal> {
        let (out, replies) = (&mut self.control, self.replies.key());
        match packet {
            Packet::Delivery(head, items) if Some(head.key) == replies => self.replies.deliver(&head, items, out)?,
            Packet::Delivery(head, items) => self.subscriptions.deliver(&head, items, out)?,
            Packet::Notice(key, notice) if Some(key) == replies => self.replies.notice(notice, out)?,
            Packet::Notice(key, notice) => self.subscriptions.notice(key, notice, out),
            Packet::Receipt(receipt) => self.publisher.stored(&receipt),
            Packet::Rejection(rejection) => self.publisher.rejected(rejection),
            Packet::Answer(SYNC, answer) => self.subscriptions.synced(answer.map(drop), out),
            Packet::Answer(FETCH, answer) => self.publisher.schema_arrived(*answer),
            Packet::Answer(PULL, answer) => {
                if let Some(credentials) = &mut self.credentials {
                    credentials.answered(*answer);
                }
            }
            Packet::Answer(number, answer) => {
                if let Ok(Answer::Offers(offers)) = &*answer {
                    self.roster.learn(offers);
                }
                if let Some(caller) = self.requests.remove(&number) {
                    let _ = caller.send(answer.map_err(Error::from));
                }
            }
            Packet::Heartbeat => {}
            Packet::Close(reason) => return Err(reason),
            _ => return Err(Refusal::new(Code::Protocol, "the broker sent a packet that only a client may send")),
        }
        self.tend();
        Ok(())
    }

    /// As `handle`, for what has come as datagrams.
    pub(crate) fn handle_parcel(&mut self, parcel: &[u8]) -> Result<(), Refusal> {
        let (after, head, items) = Parcel::decode(parcel)?;
        Ok(self.subscriptions.deliver_lossy(after, &head, items)?)
    }

    pub(crate) fn link_broke(&mut self, cause: &str) {
        if self.check_open().is_ok() {
            self.interrupt_requests(cause);
            self.subscriptions.link_broke(cause, &mut self.control);
            self.status = Status::Broken(cause.to_owned());
        }
    }

    pub(crate) fn link_made(&mut self, welcome: &Welcome) {
        if self.check_open().is_err() {
            return;
        }
        let is_elsewhere = !self.welcome.cloud.is_empty() && self.welcome.cloud != welcome.cloud;
        if is_elsewhere {
            tracing::warn!("the broker has other data than before; what the earlier one stored is not there");
        }
        self.control.take();
        if let Some(credentials) = &mut self.credentials {
            self.publisher.await_pull(credentials.link_made());
            credentials.write(&mut self.control);
            self.subscriptions.sign_with(credentials.identity().clone(), welcome.challenge.unwrap_or_default());
        }
        self.replies.ask(&mut self.subscriptions, &mut self.control);
        self.subscriptions.offer_group(welcome.multicast);
        self.subscriptions.link_made(&welcome.cloud, &mut self.control);
        self.publisher.link_made(welcome, is_elsewhere);
        self.roster.learn(&welcome.brokers);
        (self.status, self.welcome) = (Status::Linked, welcome.clone());
        self.tend();
    }

    pub(crate) fn abandon(&mut self, awaits_publishes: bool) {
        self.owners = if awaits_publishes { Owners::Leaving } else { Owners::Gone };
    }

    /// Fails all that is open, and all that is asked from now on.
    pub(crate) fn end(&mut self, error: Error) {
        if self.check_open().is_ok() {
            self.interrupt_requests(&error.to_string());
            // A refusal of the client says nothing about its unanswered publishes, which may be stored.
            match &error {
                Error::Refused(refusal) => self.publisher.end(&Error::Closed(refusal.message.clone())),
                other => self.publisher.end(other),
            }
            self.subscriptions.end(&error);
            self.replies.end(&error);
            self.status = Status::Ended(error);
        }
    }

    fn interrupt_requests(&mut self, cause: &str) {
        for (_, caller) in self.requests.drain() {
            let _ = caller.send(Err(Error::Interrupted(cause.to_owned())));
        }
    }
}

/// For what was said about a durable of a broker whose data has been replaced.
pub(crate) fn other_data() -> Error {
    let cause = "the broker has other data than when these messages were delivered, so that their positions mean \
                 nothing there; subscribe again";
    Refusal::new(Code::Conflict, cause).into()
}
