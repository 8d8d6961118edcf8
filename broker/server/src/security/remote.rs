//! A key management center in another process, reached at its own URLs or through brokers.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tidings_core::KeyCenter;
use tidings_transport::stream::{ReadBuffer, ticks};
use tidings_transport::{Connector, Endpoint, FrameSink, FrameSource};
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Hello, MISSED_HEARTBEATS, Packet, VERSION};
use tidings_wire::{Code, Refusal, Signed};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

/// A connection's requests are served in turn, so each call has one to itself.
const MOST_CONNECTIONS: usize = 64;
const MOST_IDLE: usize = 4;
/// What is asked for. The other side may choose less.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The start that each URL has over the next.
const HEAD_START: Duration = Duration::from_millis(200);
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(3);
const LONGEST_CALL: Duration = Duration::from_secs(30);
/// An answer may hold the whole policy.
const LARGEST_ANSWER: usize = 1 << 30;

pub(super) struct Remote {
    connector: Connector,
    endpoints: Vec<Endpoint>,
    /// The endpoint to try first.
    favourite: AtomicUsize,
    idle: Mutex<Vec<(Instant, Connection)>>,
    room: Semaphore,
}

impl Remote {
    /// What is not a broker's URL is passed over.
    pub(super) fn new(connector: Connector, urls: &[String]) -> Self {
        let endpoints = urls.iter().filter_map(|url| url.parse().ok()).filter(Endpoint::is_native).collect();
        let (favourite, idle) = Default::default();
        Self { connector, endpoints, favourite, idle, room: Semaphore::new(MOST_CONNECTIONS) }
    }

    /// As [`KeyCenter::ask`], but those who will not have this caller give their own refusal.
    pub(super) async fn call(&self, petition: Signed) -> Result<Signed, Refusal> {
        let late = |_| Err(unavailable("the key management center does not answer"));
        timeout(LONGEST_CALL, self.exchange(petition)).await.unwrap_or_else(late)
    }

    async fn exchange(&self, petition: Signed) -> Result<Signed, Refusal> {
        let _room = self.room.acquire().await.map_err(unavailable)?;
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        // A petition is never sent twice, since the center may have obeyed it.
        let reply = connection.ask(petition).await;
        if reply.is_err() {
            // That may be a broker that has lost its own way to the center.
            self.favourite.store(connection.endpoint + 1, Ordering::Relaxed);
            self.idle.lock().clear();
        } else if let mut idle = self.idle.lock()
            && idle.len() < MOST_IDLE
        {
            idle.push((Instant::now(), connection));
        }
        reply
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        // An idle connection sends no heartbeats, so the other side soon closes it.
        idle.retain(|(since, connection)| since.elapsed() < connection.heartbeat);
        idle.pop().map(|(_, connection)| connection)
    }

    async fn connect(&self) -> Result<Connection, Refusal> {
        let (first, count) = (self.favourite.load(Ordering::Relaxed), self.endpoints.len());
        let attempt = async |turn: usize| {
            sleep(HEAD_START * turn as u32).await;
            let index = (first + turn) % count;
            let opening = timeout(LONGEST_HANDSHAKE, Connection::open(&self.connector, &self.endpoints[index], index));
            let opened = opening.await.unwrap_or_else(|_| Err(unavailable("it does not answer")));
            opened.map_err(|it| Refusal::new(it.code, format_args!("{}: {it}", self.endpoints[index])))
        };
        let (mut attempts, mut failures) = ((0..count).map(attempt).collect::<FuturesUnordered<_>>(), Vec::new());
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(connection) => {
                    self.favourite.store(connection.endpoint, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(refusal) => failures.push(refusal),
            }
        }
        let causes: Vec<_> = failures.iter().map(|it| it.message.as_str()).collect();
        Err(match failures.iter().find(|it| it.code == Code::Denied) {
            Some(denial) => denial.clone(),
            None => unavailable(format_args!("the key management center cannot be reached ({})", causes.join("; "))),
        })
    }
}

impl KeyCenter for Remote {
    fn ask(&self, petition: Signed) -> BoxFuture<'_, Result<Signed, Refusal>> {
        // It is this broker that was denied, which its client must not take for a verdict on itself.
        let hide = |refusal: Refusal| match refusal.code {
            Code::Denied => unavailable(format_args!("this broker cannot use the key management center ({refusal})")),
            _ => refusal,
        };
        Box::pin(async move { self.call(petition).await.map_err(hide) })
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Unavailable, cause)
}

struct Connection {
    endpoint: usize,
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    assembler: Assembler,
    heartbeat: Duration,
    requests: u64,
}

impl Connection {
    async fn open(connector: &Connector, endpoint: &Endpoint, index: usize) -> Result<Self, Refusal> {
        let link = connector.connect(endpoint).await.map_err(|cause| match cause.kind() {
            io::ErrorKind::PermissionDenied => Refusal::new(Code::Denied, cause),
            _ => unavailable(cause),
        });
        let ((source, sink), assembler) = (link?.split(), Assembler::new(LARGEST_ANSWER));
        let mut this = Self {
            endpoint: index,
            source,
            sink,
            input: ReadBuffer::default(),
            assembler,
            heartbeat: HEARTBEAT,
            requests: 0,
        };
        let (name, heartbeat_ms) = ("broker".to_owned(), HEARTBEAT.as_millis() as u64);
        this.send(|output| output.hello(&Hello { versions: vec![VERSION], name, heartbeat_ms, ..Hello::default() }))
            .await?;
        let agreed = this.receive(|packet| if let Packet::Welcome(it) = packet { Some(it.heartbeat_ms) } else { None });
        this.heartbeat = Duration::from_millis(agreed.await?).clamp(HEARTBEAT / 10, HEARTBEAT);
        Ok(this)
    }

    async fn ask(&mut self, petition: Signed) -> Result<Signed, Refusal> {
        self.requests += 1;
        let number = self.requests;
        self.send(|output| output.request(number, &Request::Keys { petition })).await?;
        let answer = self.receive(|packet| match packet {
            Packet::Answer(answered, answer) if answered == number => Some(*answer),
            _ => None,
        });
        match answer.await?? {
            Answer::Keys(reply) => Ok(reply),
            _ => Err(Refusal::new(Code::Protocol, "the key management center answers another question")),
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut FrameBuffer)) -> Result<(), Refusal> {
        let mut output = FrameBuffer::default();
        write(&mut output);
        self.sink.send(&output.take()).await.map_err(lost)
    }

    /// Waits for the first packet that `pick` takes.
    async fn receive<T>(&mut self, pick: impl Fn(Packet<'_>) -> Option<T>) -> Result<T, Refusal> {
        let (mut clock, mut heard) = (ticks(self.heartbeat / 2), Instant::now());
        loop {
            let (mut unread, mut picked) = (self.input.unread(), None);
            while picked.is_none()
                && let Some(packet) = self.assembler.next(&mut unread)?
            {
                match Packet::decode(packet)? {
                    Packet::Close(refusal) => return Err(refusal),
                    packet => picked = pick(packet),
                }
            }
            self.input.keep_last(unread.len());
            if let Some(picked) = picked {
                return Ok(picked);
            }
            tokio::select! {
                biased;
                received = self.source.receive(&mut self.input) => match received.map_err(lost)? {
                    true => heard = Instant::now(),
                    false => return Err(lost("it was closed")),
                },
                _ = clock.tick() => match heard.elapsed() > HEARTBEAT * MISSED_HEARTBEATS {
                    true => return Err(lost("it fell silent")),
                    false => self.send(FrameBuffer::heartbeat).await?,
                },
            }
        }
    }
}

fn lost(cause: impl std::fmt::Display) -> Refusal {
    unavailable(format_args!("the connection toward the key management center is lost: {cause}"))
}
