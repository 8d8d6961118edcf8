//! What both kinds of end have: an inbox, and the sessions whose packets come to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tidings_client::{Client, Code, Error, Item, Publication, Refusal, Subscription};
use tidings_rendezvous::{Card, Fault, Secret, new_inbox};
use tokio_util::task::TaskTracker;

use crate::Tunnel;
use crate::carrier::Carrier;
use crate::connection::Connection;
use crate::machine::{SUITE, Session, Side};

const MOST_SESSIONS: usize = 1024;

pub(crate) struct Exchange {
    pub(crate) tunnel: Tunnel,
    pub(crate) client: Client,
    pub(crate) inbox: String,
    side: Side,
    carriers: Arc<Mutex<HashMap<u64, Arc<Carrier>>>>,
    senders: TaskTracker,
}

impl Exchange {
    /// Also returns the subscription to its inbox, which is for [`Exchange::receive`].
    pub(crate) async fn open(tunnel: Tunnel, client: Client, side: Side) -> Result<(Self, Subscription), Error> {
        let inbox = new_inbox(&client, "/tunnel")?;
        let packets = client.subscribe(inbox.as_str()).await?;
        Ok((Self { tunnel, client, inbox, side, carriers: Arc::default(), senders: TaskTracker::new() }, packets))
    }

    /// Brokers let only an identity that may read something write to inboxes. It is better learnt now than later.
    pub(crate) async fn check_grant(&self) -> Result<(), Error> {
        match self.client.publish(Publication::raw(&self.inbox, "")).await?.await {
            Err(Error::Refused(refusal)) if refusal.code == Code::Denied => {
                let (name, path) = (self.client.identity().map_or("", |it| it.name()), self.tunnel.path());
                let cause = format_args!(
                    "`{name}` may read nothing, and so may not write to the far end's inbox; an admin allows that with \
                     `tidings grant {name} {path}/data --subscribe`"
                );
                Err(Refusal::new(Code::Denied, cause).into())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn carrier(&self, session: u64) -> Option<Arc<Carrier>> {
        self.carriers.lock().get(&session).cloned()
    }

    /// Begins a session with the end that has shown this card.
    pub(crate) fn begin(&self, secret: Secret, other: Card) -> Result<Arc<Carrier>, Fault> {
        if self.carriers.lock().len() >= MOST_SESSIONS {
            return Err(Fault("this end has as many sessions as it can; try again later"));
        }
        let (keys, largest) = (secret.agree(&SUITE, self.side, &other)?, self.client.max_message_size());
        // A listener asks for a session only when it has passed over the last, as for that of another offer.
        for earlier in self.carriers.lock().values().filter(|it| it.inbox == other.inbox) {
            earlier.change(Session::withdraw);
        }
        let session = Session::new(self.side, keys, largest, self.tunnel.patience, Instant::now());
        let carrier = Arc::new(Carrier::new(session, other.inbox));
        self.carriers.lock().insert(carrier.id, carrier.clone());
        let (sender, client, carriers) = (carrier.clone(), self.client.clone(), self.carriers.clone());
        self.senders.spawn(async move {
            sender.send(&client).await;
            carriers.lock().remove(&sender.id);
        });
        Ok(carrier)
    }

    /// Hands packets to their sessions, and the connections that they ask for to `take`, until the client fails.
    pub(crate) async fn receive(&self, mut packets: Subscription, mut take: impl FnMut(Connection, u16)) -> Error {
        loop {
            let packet = match packets.next().await {
                Some(Ok(Item::Message(packet))) => packet,
                Some(Ok(_)) => continue,
                Some(Err(error)) => return error,
                None => return Error::Closed("the inbox is gone".to_owned()),
            };
            if let Some(carrier) = SUITE.session_of(packet.body()).and_then(|session| self.carrier(session)) {
                for (id, port) in carrier.receive(packet.body()) {
                    take(Connection::new(carrier.clone(), id), port);
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Ends every session, and waits a moment for the far ends to be told.
    pub(crate) async fn close(&self) {
        self.end_sessions();
        self.senders.close();
        self.senders.wait().await;
    }

    fn end_sessions(&self) {
        self.carriers.lock().values().for_each(|carrier| carrier.change(|it| it.end("the tunnel was stopped")));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.end_sessions();
    }
}
