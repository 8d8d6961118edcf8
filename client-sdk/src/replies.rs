//! A client's inbox for replies, and the requests that wait at it.

use hashbrown::HashMap;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::DeliveryHead;
use tidings_wire::{Code, INBOX, Notice, Refusal, Selection};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::builder::random;
use crate::receiving::Messages;
use crate::{Error, Message};

/// A reply is handed over or dropped as it arrives, so the requests bound the memory, and the credit need not.
const CREDIT: u32 = 1 << 30;

#[derive(Default)]
pub(crate) struct Replies {
    /// The subscription's key and the inbox's path, once a request has needed them.
    inbox: Option<(u64, String)>,
    spent: usize,
    waiting: HashMap<u64, (Instant, oneshot::Sender<Result<Message, Error>>)>,
    last_number: u64,
}

/// A place for one reply.
pub(crate) struct Expected {
    pub(crate) number: u64,
    pub(crate) path: String,
    pub(crate) reply: oneshot::Receiver<Result<Message, Error>>,
}

impl Replies {
    #[inline]
    pub(crate) fn key(&self) -> Option<u64> {
        self.inbox.as_ref().map(|&(key, _)| key)
    }

    pub(crate) fn open(&mut self, key: u64) -> Result<(), Error> {
        self.inbox = Some((key, format!("{INBOX}/{:016x}{:016x}", random()?, random()?)));
        Ok(())
    }

    /// Subscribes on a link, which takes the inbox over from an earlier one.
    pub(crate) fn ask(&mut self, out: &mut FrameBuffer) {
        if let Some((key, path)) = &self.inbox {
            out.subscribe(*key, CREDIT, &Selection::new(format!("{path}/**")));
            self.spent = 0;
        }
    }

    pub(crate) fn expect(&mut self, deadline: Instant) -> Expected {
        let (sender, reply) = oneshot::channel();
        self.last_number += 1;
        self.waiting.insert(self.last_number, (deadline, sender));
        let inbox = self.inbox.as_ref().map_or("", |(_, path)| path);
        Expected { number: self.last_number, path: format!("{inbox}/{}", self.last_number), reply }
    }

    pub(crate) fn forget(&mut self, number: u64) {
        self.waiting.remove(&number);
    }

    pub(crate) fn deliver(&mut self, head: &DeliveryHead, items: &[u8], out: &mut FrameBuffer) -> Result<(), Refusal> {
        let ((replies, spent, _), now) = (Messages::read(head, items)?, Instant::now());
        for reply in replies {
            let number = reply.path().rsplit('/').next().and_then(|number| number.parse::<u64>().ok());
            if let Some((deadline, caller)) = number.and_then(|number| self.waiting.remove(&number)) {
                let _ = caller.send(if now <= deadline { Ok(reply) } else { Err(Error::NoAnswer) });
            }
        }
        self.spent += spent;
        if self.spent >= CREDIT as usize / 2 {
            out.credit(head.key, std::mem::take(&mut self.spent) as u32);
        }
        Ok(())
    }

    /// An error is the reason to try another link.
    pub(crate) fn notice(&mut self, notice: Notice, out: &mut FrameBuffer) -> Result<(), Refusal> {
        match notice {
            Notice::Refused(refusal) if refusal.code == Code::Unavailable => return Err(refusal),
            Notice::Refused(refusal) => {
                self.key().into_iter().for_each(|key| out.unsubscribe(key));
                self.end(&refusal.into());
            }
            _ => {}
        }
        Ok(())
    }

    /// Fails those that wait. A later request would make another inbox.
    pub(crate) fn end(&mut self, error: &Error) {
        self.inbox = None;
        for (_, (_, caller)) in self.waiting.drain() {
            let _ = caller.send(Err(error.clone()));
        }
    }
}
