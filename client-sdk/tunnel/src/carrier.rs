//! A session at work: the task that publishes its packets, and the lock through which its connections use it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tidings_client::{Client, Error, Publication};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep_until, timeout};

use crate::machine::{Event, Session};

/// Packets that the broker has yet to pass on. What is written meanwhile gathers in the next, which matters since a
/// broker hands them to another one at a time. Nor does anything pile up in a client that is reconnecting.
const MOST_UNCONFIRMED: usize = 3;
/// How long a session's last packet may take to leave.
const PARTING_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Carrier {
    pub(crate) id: u64,
    /// The far end's.
    pub(crate) inbox: String,
    /// When the listener last got a request through to the offering end, and so showed that it has its grant.
    pub(crate) vouched_at: watch::Sender<Instant>,
    state: Mutex<State>,
    wake_sender: Notify,
}

struct State {
    session: Session,
    /// What each connection's task waits on.
    bells: HashMap<u64, Arc<Notify>>,
    /// Connections that the far end has asked for, with their ports, until the exchange takes them.
    opened: Vec<(u64, u16)>,
}

impl Carrier {
    pub(crate) fn new(session: Session, inbox: String) -> Self {
        Self {
            id: session.id(),
            inbox,
            vouched_at: watch::Sender::new(Instant::now()),
            state: Mutex::new(State { session, bells: HashMap::new(), opened: Vec::new() }),
            wake_sender: Notify::new(),
        }
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&Session) -> T) -> T {
        look(&self.state.lock().session)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.look(|session| session.ending().is_none())
    }

    /// Acts on the session, and wakes whoever that concerns.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Session) -> T) -> T {
        let (outcome, has_news) = self.ring_after(|session| (change(session), session.has_news()));
        if has_news {
            self.wake_sender.notify_one();
        }
        outcome
    }

    /// Returns the connections that the packet asks for.
    pub(crate) fn receive(&self, packet: &[u8]) -> Vec<(u64, u16)> {
        let mut packet = packet.to_vec();
        self.ring_after(|session| session.handle_packet(&mut packet, Instant::now()));
        self.wake_sender.notify_one();
        std::mem::take(&mut self.state.lock().opened)
    }

    /// It rings whenever the connection changes, until it is [taken down](Self::take_down_bell).
    pub(crate) fn hang_bell(&self, connection: u64) -> Arc<Notify> {
        self.state.lock().bells.entry(connection).or_default().clone()
    }

    pub(crate) fn take_down_bell(&self, connection: u64) {
        self.state.lock().bells.remove(&connection);
    }

    /// Publishes the session's packets to the far end's inbox, until the session is over.
    pub(crate) async fn send(&self, client: &Client) {
        if let Err(error) = self.send_while_open(client).await {
            self.change(|session| session.end(&error.to_string()));
        }
        if let Some(last) = self.ring_after(|session| session.poll_packet(Instant::now())) {
            let parting = async { client.publish(Publication::raw(&self.inbox, &last).uncompressed()).await?.await };
            let _ = timeout(PARTING_TIME, parting).await;
        }
    }

    async fn send_while_open(&self, client: &Client) -> Result<(), Error> {
        let mut unconfirmed = FuturesUnordered::new();
        loop {
            let (now, can_send) = (Instant::now(), unconfirmed.len() < MOST_UNCONFIRMED);
            let step = self.ring_after(|session| {
                session.handle_timeout(now);
                let is_open = session.ending().is_none();
                is_open.then(|| (can_send.then(|| session.poll_packet(now)).flatten(), session.poll_timeout(can_send)))
            });
            match step {
                None => return Ok(()),
                Some((Some(packet), _)) => {
                    // Other sessions may have taken all the client's credit. If this waits in vain, the packet is lost.
                    let expiry = self.look(|session| session.poll_timeout(false));
                    let queued = client.publish(Publication::raw(&self.inbox, &packet).uncompressed());
                    unconfirmed.extend(tokio::time::timeout_at(expiry.into(), queued).await.ok().transpose()?);
                }
                Some((None, due)) => tokio::select! {
                    // A packet that is refused, as while the far end reconnects, is one more that is lost.
                    Some(outcome) = unconfirmed.next() => outcome.err().filter(crate::is_final).map_or(Ok(()), Err)?,
                    () = self.wake_sender.notified() => {}
                    () = sleep_until(due.into()) => {}
                },
            }
        }
    }

    /// As [`Carrier::change`], for what gives the session nothing new to send.
    pub(crate) fn ring_after<T>(&self, change: impl FnOnce(&mut Session) -> T) -> T {
        let state = &mut *self.state.lock();
        let outcome = change(&mut state.session);
        while let Some(event) = state.session.streams.poll_event() {
            match event {
                Event::Opened(id, port) => state.opened.push((id, port)),
                Event::Changed(id) => state.bells.get(&id).into_iter().for_each(|bell| bell.notify_waiters()),
            }
        }
        outcome
    }
}
