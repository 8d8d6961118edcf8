//! The way to the other broker, which is dialled again for ever.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tidings_transport::{Connector, Endpoint, Link};
use tokio::time::{Instant, sleep, timeout};

use super::socket::Socket;
use super::{Break, Conversation, Heard, Suspect, Terms, conversation};
use crate::back_off::BackOff;
use crate::monitor::Monitor;
use crate::parcel::Parcel;
use crate::password::{Password, Secret};
use crate::plan::Plan;
use crate::trail::{Mark, Trail};

const DIAL_TIME: Duration = Duration::from_secs(10);
const GOODBYE_TIME: Duration = Duration::from_secs(1);
/// A connection that has lasted this long was sound, so the next is dialled at once.
const SOUND_AFTER: Duration = Duration::from_secs(10);

type Dial = BoxFuture<'static, Result<(Box<dyn Link>, Option<Secret>), Break>>;

pub(crate) struct Line {
    conversation: Box<dyn Conversation>,
    state: State,
    back_off: BackOff,
    endpoint: Endpoint,
    password: Password,
    url: String,
    peer: Peer,
    is_source: bool,
    monitor: Monitor,
}

enum State {
    Dialling(Dial),
    Open { socket: Box<Socket>, since: Instant },
}

/// What the other broker is called in trails.
enum Peer {
    Given(String),
    /// Unless it turns out to be Tidings, and names its cloud.
    Address(String),
}

impl Line {
    pub(crate) async fn new(plan: &Plan, cloud: &str, password: Password, monitor: Monitor) -> Self {
        let endpoint = plan.address.endpoint.clone();
        let peer = match &plan.bridge.peer_name {
            Some(name) => Peer::Given(name.clone()),
            None => Peer::Address(plan.address.broker(&this_machine().await)),
        };
        Self {
            conversation: conversation(plan, cloud),
            state: State::Dialling(dial(Duration::ZERO, endpoint.clone(), password.clone())),
            back_off: BackOff::default(),
            endpoint,
            password,
            url: plan.address.shown.clone(),
            peer,
            is_source: plan.is_inbound(),
            monitor,
        }
    }

    /// Keeps the line going and, if it `listens`, waits for news. Nothing is lost if the wait is cancelled.
    pub(crate) async fn next(&mut self, listens: bool) -> Result<Heard, Break> {
        let news = self.advance(listens).await;
        match &news {
            Ok(Heard::Connected(terms)) => {
                if !self.is_source {
                    self.monitor.running();
                }
                self.monitor.connected(&self.url, &terms.protocol);
            }
            Ok(Heard::Subscribed) => {
                self.monitor.running();
                self.monitor.announce("subscribed");
            }
            Ok(Heard::Notice(notice)) => self.monitor.trouble(format_args!("{}: {notice}", self.url)),
            Ok(Heard::Message(_) | Heard::Taken(_) | Heard::Refused(..)) => self.back_off = BackOff::default(),
            Err(broken) => {
                self.monitor.disconnected(format_args!("{}: {}; trying again", self.url, broken.cause));
                if matches!(self.state, State::Open { since, .. } if since.elapsed() > SOUND_AFTER) {
                    self.back_off = BackOff::default();
                }
                self.state = State::Dialling(dial(self.back_off.pause(), self.endpoint.clone(), self.password.clone()));
            }
        }
        news
    }

    async fn advance(&mut self, listens: bool) -> Result<Heard, Break> {
        loop {
            match &mut self.state {
                State::Open { socket, .. } => return socket.next(&mut *self.conversation, listens).await,
                State::Dialling(dial) => {
                    let (link, password) = dial.await?;
                    let mut socket = Box::new(Socket::new(link));
                    self.conversation.begin(password.as_ref().map(Secret::reveal), &mut socket.output.bytes);
                    self.state = State::Open { socket, since: Instant::now() };
                }
            }
        }
    }

    /// `None` unless it is connected.
    pub(crate) fn terms(&self) -> Option<&Terms> {
        if let State::Open { socket, .. } = &self.state { socket.terms.as_ref() } else { None }
    }

    pub(crate) fn is_clogged(&self) -> bool {
        matches!(&self.state, State::Open { socket, .. } if socket.is_clogged())
    }

    /// Stands for a destination of the other broker. That of a Tidings broker is the same as its own bridges use.
    pub(crate) fn place(&self, name: &str) -> Mark {
        match (&self.peer, self.terms().and_then(|terms| terms.cloud.as_ref())) {
            (Peer::Address(_), Some(cloud)) => Mark::of_place(cloud, super::stomp::bare(name)),
            (Peer::Given(broker) | Peer::Address(broker), _) => Mark::of_place(broker, name),
        }
    }

    /// See [`Conversation::recall`].
    pub(crate) fn recall(&mut self, id: &str) {
        self.conversation.recall(id);
    }

    /// See [`Conversation::acknowledge`].
    pub(crate) fn acknowledge(&mut self) {
        if let State::Open { socket, .. } = &mut self.state {
            self.conversation.acknowledge(&mut socket.output.bytes);
        }
    }

    /// See [`Conversation::send`]. Call it only while there are terms.
    pub(crate) fn send(&mut self, number: u64, parcel: &Parcel, trail: &Trail) -> Result<(), String> {
        let State::Open { socket, .. } = &mut self.state else { return Ok(()) };
        self.conversation.send(number, parcel, trail, &mut socket.output.bytes)
    }

    pub(crate) async fn close(mut self) {
        if let State::Open { mut socket, .. } = self.state
            && socket.terms.is_some()
        {
            self.conversation.end(&mut socket.output.bytes);
            let _ = timeout(GOODBYE_TIME, socket.close()).await;
        }
    }
}

fn dial(pause: Duration, endpoint: Endpoint, password: Password) -> Dial {
    Box::pin(async move {
        sleep(pause).await;
        let password = password.read().await.map_err(|cause| Break::new(Suspect::None, cause))?;
        let link = timeout(DIAL_TIME, Connector::default().connect(&endpoint)).await;
        let link = link.unwrap_or_else(|late| Err(late.into()));
        Ok((link.map_err(|cause| Break::new(Suspect::None, format_args!("cannot connect: {cause}")))?, password))
    })
}

/// Tells this machine's loopback from another's.
async fn this_machine() -> String {
    let read = |file| std::fs::read_to_string(file).unwrap_or_default();
    let reading =
        tokio::task::spawn_blocking(move || ["/etc/machine-id", "/proc/sys/kernel/hostname"].map(read).concat());
    reading.await.unwrap_or_default()
}
