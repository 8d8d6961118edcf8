//! A gateway on a loopback port, and a client that shares no code with it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tempfile::TempDir;
use tidings_core::{Broker, Caller, Event, Settings};
use tidings_gateway::{Naming, NamingError};
use tidings_wire::admin::{Answer, DurableInfo, DurableOptions, Request, Storage, TopicOptions};
use tidings_wire::{Draft, Selection};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

/// Fails a test that would otherwise hang.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("nothing happened")
}

pub(crate) fn options(pairs: &[(&str, &str)]) -> Result<Naming, NamingError> {
    Naming::from_url(pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())))
}

pub(crate) struct Gateway {
    pub(crate) broker: Broker,
    pub(crate) stopping: CancellationToken,
    address: SocketAddr,
    _data: TempDir,
}

impl Gateway {
    pub(crate) async fn start() -> Self {
        Self::with(&[], |_| {}).await
    }

    pub(crate) async fn with(pairs: &[(&str, &str)], adjust: impl FnOnce(&mut Settings)) -> Self {
        let data = TempDir::new().unwrap();
        let mut settings = Settings::new(data.path());
        adjust(&mut settings);
        let (broker, stopping) = (Broker::open(&settings).await.unwrap(), CancellationToken::new());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let host = (broker.clone(), options(pairs).unwrap(), stopping.clone());
        tokio::spawn(async move {
            let foyer = tidings_transport::Foyer::default();
            loop {
                let ((stream, address), (broker, options, stopping)) = (listener.accept().await.unwrap(), host.clone());
                stream.set_nodelay(true).unwrap();
                let ((source, sink), ticket) = (stream.into_split(), Box::new(foyer.enter(address)));
                tokio::spawn(
                    async move { tidings_stomp::serve(source, sink, ticket, &broker, &options, &stopping).await },
                );
            }
        });
        Self { broker, stopping, address, _data: data }
    }

    pub(crate) async fn dial(&self) -> Client {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Client(BufReader::new(stream), VecDeque::new())
    }

    pub(crate) async fn connect(&self, version: &str) -> Client {
        self.connect_with(version, "").await
    }

    pub(crate) async fn connect_with(&self, version: &str, headers: &str) -> Client {
        let mut client = self.dial().await;
        client.write(format!("CONNECT\naccept-version:{version}\n{headers}\n\0")).await;
        assert_eq!(client.expect("CONNECTED").await.get("version"), version);
        client
    }

    pub(crate) async fn administer(&self, request: Request) -> Answer {
        let (mut session, _events) = self.broker.connect(Caller::new("test", String::new(), "")).unwrap();
        session.administer(request).await.unwrap()
    }

    /// A new client with one subscription.
    pub(crate) async fn consumer(&self, destination: &str, headers: &str) -> Client {
        let mut client = self.connect("1.2").await;
        client.subscribe(destination, headers).await;
        client
    }

    /// Sends each of `bodies` from a new client.
    pub(crate) async fn fill(&self, destination: &str, bodies: &[&str]) {
        let mut client = self.connect("1.2").await;
        for body in bodies {
            client.send(destination, "", body).await;
        }
    }

    pub(crate) async fn durable(&self, name: &str) -> DurableInfo {
        match self.administer(Request::ShowDurable { name: name.to_owned() }).await {
            Answer::Durable(info) => *info,
            other => panic!("{other:?}"),
        }
    }

    /// Makes a queue as an operator would.
    pub(crate) async fn create_queue(&self, path: &str, options: DurableOptions) {
        let (name, selection) = (format!("queue:{path}"), Selection::new(path));
        self.administer(Request::CreateDurable { name, selection, options: options.group() }).await;
    }

    pub(crate) async fn create_memory_topic(&self, name: &str) {
        let options = TopicOptions::new().storage(Storage::Memory);
        self.administer(Request::CreateTopic { name: name.to_owned(), options, warrant: None }).await;
    }

    /// Publishes as another protocol would.
    pub(crate) async fn publish(&self, draft: Draft<'_>) {
        let (mut session, mut events) = self.broker.connect(Caller::new("test", String::new(), "")).unwrap();
        session.publish(draft);
        session.settle().await;
        assert!(matches!(events.try_next(), Some(Event::Stored(_))));
    }
}

/// Its headers are as they were on the wire, escapes and repeats included.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) command: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    pub(crate) fn find(&self, wanted: &str) -> Option<&str> {
        let mut values = self.headers.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
        let first = values.next();
        assert_eq!(values.next(), None, "{wanted} is repeated");
        first
    }

    pub(crate) fn get(&self, name: &str) -> &str {
        self.find(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    /// The lines by which an ACK or a NACK of that version names it.
    pub(crate) fn naming(&self, version: &str) -> String {
        match version {
            "1.0" => format!("message-id:{}", self.get("message-id")),
            "1.1" => format!("message-id:{}\nsubscription:{}", self.get("message-id"), self.get("subscription")),
            _ => format!("id:{}", self.get("ack")),
        }
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// With the messages that came while it waited for a receipt.
pub(crate) struct Client(pub(crate) BufReader<TcpStream>, pub(crate) VecDeque<Reply>);

impl Client {
    pub(crate) async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        soon(self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    /// `None` when the broker has closed the connection.
    pub(crate) async fn next(&mut self) -> Option<Reply> {
        let mut lines = Vec::new();
        loop {
            let mut line = String::new();
            soon(self.0.read_line(&mut line)).await.unwrap();
            match line.strip_suffix('\n')? {
                "" if lines.is_empty() => {}
                "" => break,
                line => lines.push(line.to_owned()),
            }
        }
        let split =
            |line: &String| line.split_once(':').map(|(name, value)| (name.to_owned(), value.to_owned())).unwrap();
        let mut reply =
            Reply { command: lines.remove(0), headers: lines.iter().map(split).collect(), body: Vec::new() };
        reply.body = vec![1; reply.find("content-length").map_or(0, |length| length.parse().unwrap()) + 1];
        soon(self.0.read_exact(&mut reply.body)).await.unwrap();
        assert_eq!(reply.body.pop(), Some(0));
        Some(reply)
    }

    pub(crate) async fn expect(&mut self, command: &str) -> Reply {
        let reply = self.next().await.expect("the connection closed");
        assert_eq!(reply.command, command, "{reply:?}");
        reply
    }

    pub(crate) async fn message(&mut self) -> Reply {
        match self.1.pop_front() {
            Some(message) => message,
            None => self.expect("MESSAGE").await,
        }
    }

    pub(crate) async fn messages<const N: usize>(&mut self, bodies: [&str; N]) -> [Reply; N] {
        let mut messages = Vec::new();
        for body in bodies {
            let message = self.message().await;
            assert_eq!(message.text(), body, "{message:?}");
            messages.push(message);
        }
        messages.try_into().unwrap()
    }

    /// Sends a frame without a body, and waits for its receipt.
    pub(crate) async fn ask(&mut self, head: impl std::fmt::Display) {
        self.write(format!("{head}\nreceipt:asked\n\n\0")).await;
        self.receipt_among_messages("asked").await;
    }

    pub(crate) async fn ack(&mut self, message: &Reply) {
        self.ask(format!("ACK\n{}", message.naming("1.2"))).await;
    }

    async fn receipt_among_messages(&mut self, id: &str) {
        loop {
            let reply = self.next().await.expect("the connection closed");
            if reply.command != "MESSAGE" {
                return assert_eq!(
                    (reply.command.as_str(), reply.find("receipt-id")),
                    ("RECEIPT", Some(id)),
                    "{reply:?}"
                );
            }
            self.1.push_back(reply);
        }
    }

    pub(crate) async fn receipt(&mut self, id: &str) {
        assert_eq!(self.expect("RECEIPT").await.get("receipt-id"), id);
    }

    /// An ERROR that says `cause`, and then the end of the connection.
    pub(crate) async fn error(&mut self, cause: &str) -> Reply {
        let error = self.expect("ERROR").await;
        assert!(error.text().contains(cause), "{:?} does not say {cause:?}", error.text());
        assert!(!error.get("message").is_empty());
        assert!(self.next().await.is_none());
        error
    }

    /// `headers` are whole lines.
    pub(crate) async fn subscribe(&mut self, destination: &str, headers: &str) {
        self.write(format!("SUBSCRIBE\n{headers}id:1\ndestination:{destination}\nreceipt:ready\n\n\0")).await;
        self.receipt_among_messages("ready").await;
    }

    /// Waits until it is stored.
    pub(crate) async fn send(&mut self, destination: &str, headers: &str, body: impl AsRef<[u8]>) {
        let length = body.as_ref().len();
        let head = format!("SEND\ndestination:{destination}\n{headers}receipt:sent\ncontent-length:{length}\n\n");
        self.write([head.as_bytes(), body.as_ref(), b"\0"].concat()).await;
        self.receipt_among_messages("sent").await;
    }
}
