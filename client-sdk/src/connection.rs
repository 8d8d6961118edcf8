//! The client's side of the protocol, across any number of links. Calls and packets go in, frames come out; no I/O.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::{Packet, Welcome};
use tidings_wire::{Code, Cursor, Draft, Limits, Refusal, Selection, build};
use tokio::sync::oneshot;

use crate::inbox::Inbox;
use crate::receipt::Ledger;
use crate::{Error, PendingReceipt, Receipt};

pub(crate) struct Connection {
    producer: u64,
    /// Each subscription's credit when it has nothing unread.
    window: u32,
    status: Status,
    welcome: Welcome,
    limits: Limits,

    ledger: Ledger,
    /// Publishes that no link has been given, and so can go on the next.
    unsent: FrameBuffer,
    /// The sequence of the first of them.
    first_unsent: u64,
    /// The sequence that the present link knows as number 0.
    first_on_link: u64,
    /// The first publish to fail since the last flush.
    failure: Option<Error>,

    /// Packets that mean something only on the present link.
    control: FrameBuffer,
    subscriptions: HashMap<u64, Subscribed>,
    requests: HashMap<u64, oneshot::Sender<Result<Answer, Error>>>,
    last_key: u64,
}

enum Status {
    Linked,
    /// Between links, for this reason.
    Broken(String),
    Ended(Error),
}

struct Subscribed {
    selection: Selection,
    inbox: Arc<Mutex<Inbox>>,
    /// Credit spent on what has arrived, and not yet granted again.
    spent: usize,
}

impl Subscribed {
    fn ask(&self, key: u64, window: u32, control: &mut FrameBuffer) {
        let inbox = self.inbox.lock();
        let mut selection = self.selection.clone().resuming(inbox.cursor.clone());
        selection.ends = selection.to.and_then(|_| inbox.ends());
        let credit = (window as usize).saturating_sub(self.spent) as u32;
        control.subscribe(key, credit, &selection);
    }
}

impl Connection {
    pub(crate) fn new(producer: u64, window: u32, welcome: Welcome) -> Self {
        Self {
            producer,
            window,
            status: Status::Linked,
            limits: limits_of(&welcome),
            welcome,
            ledger: Ledger::default(),
            unsent: FrameBuffer::default(),
            first_unsent: 0,
            first_on_link: 0,
            failure: None,
            control: FrameBuffer::default(),
            subscriptions: HashMap::new(),
            requests: HashMap::new(),
            last_key: 0,
        }
    }

    pub(crate) fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.status, Status::Ended(_))
    }

    /// `None` while there is no credit for it.
    pub(crate) fn publish(&mut self, mut draft: Draft<'_>) -> Result<Option<PendingReceipt>, Error> {
        self.check_open()?;
        let (length, open) = (draft.check(&self.limits)?, self.ledger.open_bytes());
        if open > 0 && open + length > self.welcome.publish_credit {
            return Ok(None);
        }
        (draft.producer, draft.sequence) = (self.producer, self.ledger.next_sequence() + 1);
        self.unsent.publish(
            tidings_wire::packet::PublishHead { number: draft.sequence - 1, settled: 0 },
            &draft,
            length,
        );
        Ok(Some(self.ledger.open(length)))
    }

    pub(crate) fn subscribe(&mut self, mut selection: Selection) -> Result<(u64, Arc<Mutex<Inbox>>), Error> {
        self.check_open()?;
        let mut cursor = selection.resume.take().unwrap_or_else(|| Cursor::new(&self.welcome.cloud));
        cursor.sort();
        let inbox = Arc::new(Mutex::new(Inbox::new(cursor)));
        let subscribed = Subscribed { selection, inbox: inbox.clone(), spent: 0 };
        self.last_key += 1;
        if let Status::Linked = self.status {
            subscribed.ask(self.last_key, self.window, &mut self.control);
        }
        self.subscriptions.insert(self.last_key, subscribed);
        Ok((self.last_key, inbox))
    }

    pub(crate) fn unsubscribe(&mut self, key: u64) {
        if let (Some(_), Status::Linked) = (self.subscriptions.remove(&key), &self.status) {
            self.control.unsubscribe(key);
        }
    }

    pub(crate) fn grant(&mut self, key: u64, credit: usize) {
        let Some(subscribed) = self.subscriptions.get_mut(&key) else { return };
        subscribed.spent -= credit;
        if let Status::Linked = self.status {
            self.control.credit(key, credit as u32);
        }
    }

    pub(crate) fn request(&mut self, request: &Request) -> Result<oneshot::Receiver<Result<Answer, Error>>, Error> {
        self.check_open()?;
        if let Status::Broken(cause) = &self.status {
            return Err(Error::Unreachable(format!("the connection broke ({cause}), and is not back yet")));
        }
        let (sender, answer) = oneshot::channel();
        self.last_key += 1;
        self.requests.insert(self.last_key, sender);
        self.control.request(self.last_key, request);
        Ok(answer)
    }

    pub(crate) fn acknowledge(&mut self, acknowledgement: &tidings_wire::Acknowledgement<'_>) {
        if let Status::Linked = self.status {
            self.control.acknowledge(acknowledgement);
        }
    }

    pub(crate) fn heartbeat(&mut self) {
        self.control.heartbeat();
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.unsent.is_empty() || !self.control.is_empty()
    }

    /// The frames to write next.
    pub(crate) fn take_output(&mut self) -> Vec<u8> {
        self.first_unsent = self.ledger.next_sequence();
        self.unsent.extend(&self.control.take());
        self.unsent.take()
    }

    /// An error is the broker's reason for closing, or its breach of the protocol.
    pub(crate) fn handle(&mut self, packet: Packet<'_>) -> Result<(), Refusal> {
        match packet {
            Packet::Delivery(head, items) => {
                if let Some(subscribed) = self.subscriptions.get_mut(&head.key) {
                    subscribed.spent += subscribed.inbox.lock().deliver(&head, items)?;
                }
            }
            Packet::Notice(key, notice) => {
                let Some(subscribed) = self.subscriptions.get_mut(&key) else { return Ok(()) };
                let mut inbox = subscribed.inbox.lock();
                subscribed.spent += inbox.notice(notice);
                let has_ended = inbox.end.is_some();
                drop(inbox);
                if has_ended {
                    self.unsubscribe(key);
                }
            }
            Packet::Receipt(it) => self.settle(
                it.number,
                it.count,
                Ok(Receipt { position: it.position, storage: it.storage, duplicate: it.duplicate }),
            ),
            Packet::Rejection(it) => self.settle(it.number, it.count, Err(it.refusal.into())),
            Packet::Answer(number, answer) => {
                if let Some(caller) = self.requests.remove(&number) {
                    let _ = caller.send(answer.map_err(Error::from));
                }
            }
            Packet::Heartbeat => {}
            Packet::Close(reason) => return Err(reason),
            _ => return Err(Refusal::new(Code::Protocol, "the broker sent a packet that only a client may send")),
        }
        Ok(())
    }

    pub(crate) fn link_broke(&mut self, cause: &str) {
        let error = Error::Interrupted(cause.to_owned());
        self.fail(0..self.first_unsent, &error);
        for (_, caller) in self.requests.drain() {
            let _ = caller.send(Err(error.clone()));
        }
        self.control.take();
        if !self.has_ended() {
            self.status = Status::Broken(cause.to_owned());
        }
    }

    pub(crate) fn link_made(&mut self, welcome: Welcome) {
        if self.has_ended() {
            return;
        }
        (self.status, self.limits, self.welcome) = (Status::Linked, limits_of(&welcome), welcome);
        for (&key, subscribed) in &self.subscriptions {
            subscribed.ask(key, self.window, &mut self.control);
        }
    }

    /// Fails all that is open, and all that is asked from now on.
    pub(crate) fn end(&mut self, error: Error) {
        if self.has_ended() {
            return;
        }
        self.link_broke(&error.to_string());
        self.fail(0..u64::MAX, &error);
        self.unsent.take();
        for (_, subscribed) in self.subscriptions.drain() {
            subscribed.inbox.lock().finish(Err(error.clone()));
        }
        self.status = Status::Ended(error);
    }

    fn check_open(&self) -> Result<(), Error> {
        if let Status::Ended(error) = &self.status { Err(error.clone()) } else { Ok(()) }
    }

    fn settle(&mut self, number: u64, count: u32, outcome: Result<Receipt, Error>) {
        let first = self.first_on_link.saturating_add(number);
        let run = first..first.saturating_add(count.into());
        match outcome {
            Ok(_) => drop(self.ledger.settle(run, &outcome)),
            Err(error) => self.fail(run, &error),
        }
    }

    fn fail(&mut self, run: std::ops::Range<u64>, error: &Error) {
        if self.ledger.settle(run, &Err(error.clone())) {
            self.failure.get_or_insert_with(|| error.clone());
        }
    }
}

fn limits_of(welcome: &Welcome) -> Limits {
    build!(Limits {
        message_size: welcome.message_size,
        headers_size: welcome.headers_size,
        path_size: welcome.path_size
    })
}
