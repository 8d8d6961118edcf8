//! A client's inbox for replies, and the requests that wait at it.

use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use tidings_trust::{Obstacle, Opener, Wallet};
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::DeliveryHead;
use tidings_wire::{Code, INBOX, Notice, Refusal, Selection};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::builder::random;
use crate::receiving::{Messages, Subscriptions};
use crate::shared::Shared;
use crate::{Error, Message};

/// A reply is handed over or dropped as it arrives, so the requests bound the memory, and the credit need not.
const CREDIT: u32 = 1 << 30;
/// A longer reply is opened off the async threads.
const QUICK_TO_OPEN: usize = 256 << 10;
/// For one reply: a newer pass may show that a card is needed too.
const MOST_PULLS: u8 = 2;

#[derive(Default)]
pub(crate) struct Replies {
    /// The subscription's key and the inbox's path, once a request has needed them.
    inbox: Option<(u64, String)>,
    spent: usize,
    waiting: HashMap<u64, Waiting>,
    last_number: u64,
    /// With an identity, whoever knows a reply path may publish to it, so one must not give away the next.
    has_secret_paths: bool,
}

struct Waiting {
    deadline: Instant,
    /// Empty unless paths are secret.
    secret: String,
    caller: oneshot::Sender<Result<Message, Error>>,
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

    /// `owner` is the name of the client's identity.
    pub(crate) fn open(&mut self, key: u64, owner: Option<&str>) -> Result<(), Error> {
        let prefix = owner.map(|name| format!("{name}:")).unwrap_or_default();
        self.inbox = Some((key, format!("{INBOX}/{prefix}{}", unguessable()?)));
        self.has_secret_paths = owner.is_some();
        Ok(())
    }

    /// Subscribes on a link, which takes the inbox over from an earlier one.
    pub(crate) fn ask(&mut self, subscriptions: &mut Subscriptions, out: &mut FrameBuffer) {
        if let Some((key, path)) = &self.inbox {
            subscriptions.write_subscribe(*key, CREDIT, &Selection::new(format!("{path}/**")), out);
            self.spent = 0;
        }
    }

    pub(crate) fn expect(&mut self, deadline: Instant) -> Result<Expected, Error> {
        let secret = if self.has_secret_paths { unguessable()? + "/" } else { String::new() };
        let (caller, reply) = oneshot::channel();
        self.last_number += 1;
        let inbox = self.inbox.as_ref().map_or("", |(_, path)| path);
        let path = format!("{inbox}/{secret}{}", self.last_number);
        self.waiting.insert(self.last_number, Waiting { deadline, secret, caller });
        Ok(Expected { number: self.last_number, path, reply })
    }

    pub(crate) fn forget(&mut self, number: u64) {
        self.waiting.remove(&number);
    }

    pub(crate) fn deliver(&mut self, head: &DeliveryHead, items: &[u8], out: &mut FrameBuffer) -> Result<(), Refusal> {
        let ((replies, spent, _), now) = (Messages::read(head, items)?, Instant::now());
        for reply in replies {
            let (stem, number) = reply.path().split_at(reply.path().rfind('/').map_or(0, |at| at + 1));
            if let Ok(Entry::Occupied(waiting)) = number.parse().map(|number| self.waiting.entry(number))
                && stem.ends_with(&waiting.get().secret)
            {
                let Waiting { deadline, caller, .. } = waiting.remove();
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
        for (_, waiting) in self.waiting.drain() {
            let _ = waiting.caller.send(Err(error.clone()));
        }
    }
}

fn unguessable() -> Result<String, Error> {
    Ok(format!("{:016x}{:016x}", random()?, random()?))
}

/// Verifies and decrypts what came in answer to a request to `asked`, as the charter of that path's topic demands.
pub(crate) async fn open(shared: Arc<Shared>, asked: Arc<str>, reply: Message) -> Result<Message, Error> {
    let (mut wallet, mut pulls) = (shared.wallet().ok_or_else(Error::stopped)?, 0);
    loop {
        let (asked, reply, is_quick) = (asked.clone(), reply.clone(), reply.record.len() <= QUICK_TO_OPEN);
        let attempt = move || open_with(&wallet, &asked, reply);
        let outcome = if is_quick { attempt() } else { spawn_blocking(attempt).await.map_err(|_| Error::stopped())? };
        match outcome {
            Err(Obstacle::Missing { card, .. }) if pulls < MOST_PULLS => {
                (wallet, pulls) = (shared.pull(card.into_iter().collect()).await?, pulls + 1);
            }
            outcome => {
                return outcome.map_err(Refusal::from).map_err(|refusal| {
                    Refusal::new(refusal.code, format_args!("the reply is not accepted: {refusal}")).into()
                });
            }
        }
    }
}

fn open_with(wallet: &Wallet, asked: &str, reply: Message) -> Result<Message, Obstacle> {
    let mut plain = Vec::new();
    let signer = Opener::default().open_reply(wallet, &reply.record(), asked, &mut plain)?.author;
    let record = if plain.is_empty() { reply.record.clone() } else { plain.into() };
    Ok(Message { record, signer, ..reply })
}
