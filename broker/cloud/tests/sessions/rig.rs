//! Brokers that listen only for each other, and clients that use their door directly.

use std::time::Duration;

use tempfile::TempDir;
use tidings_cloud::{Node, Setup};
use tidings_core::{Broker, Caller, Event, Events, Session, Settings};
use tidings_transport::Peer;
use tidings_transport::stream::{self, ReadBuffer};
use tidings_wire::admin::{Answer, Request, TopicInfo, TopicOptions};
use tidings_wire::frame::{Assembler, MAX_PAYLOAD};
use tidings_wire::packet::Packet;
use tidings_wire::{Draft, Notice, Refusal, Selection};
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub(crate) const PROTOCOL: &str = "test";

/// Only a test that has failed waits this long.
pub(crate) async fn soon<T>(awaited: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), awaited).await.expect("it never happened")
}

/// Asks until there is an answer.
pub(crate) async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    soon(async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    })
    .await
}

pub(crate) struct Site {
    pub(crate) broker: Broker,
    node: Node,
    url: String,
    settings: Settings,
    folder: TempDir,
    listening: JoinHandle<()>,
    /// Whether the links that others have opened to it are broken, and new ones refused.
    pub(crate) is_cut_off: watch::Sender<bool>,
}

impl Site {
    pub(crate) async fn alone() -> Self {
        Self::with(|_| {}).await
    }

    pub(crate) async fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        Self::new(None, adjust).await
    }

    /// The first leads the log of transactions, and any topic that it makes.
    pub(crate) async fn cloud(adjust: impl Fn(&mut Settings)) -> [Self; 3] {
        let first = Self::new(None, &adjust).await;
        let second = Self::new(Some(&first), &adjust).await;
        let third = Self::new(Some(&first), &adjust).await;
        [first, second, third]
    }

    async fn new(seed: Option<&Self>, adjust: impl FnOnce(&mut Settings)) -> Self {
        let folder = TempDir::new().unwrap();
        let mut settings = Settings::new(folder.path());
        adjust(&mut settings);
        Self::start(folder, settings, seed).await
    }

    async fn start(folder: TempDir, settings: Settings, seed: Option<&Self>) -> Self {
        let (socket, mut setup) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Setup::new("tidings"));
        let address = socket.local_addr().unwrap();
        let url = format!("tcp://{address}");
        setup.listeners.push((url.clone(), address));
        setup.cloud.join.extend(seed.map(|seed| seed.url.clone()));
        let node = Node::new(Node::open_files(settings.disk.clone(), settings.data.clone()).await.unwrap(), setup);
        let is_cut_off = watch::Sender::new(false);
        let listening = tokio::spawn(listen(socket, node.clone(), is_cut_off.clone()));
        soon(node.find_cloud()).await.unwrap();
        let broker = node.open_broker(&settings).await.unwrap();
        node.settle().await.unwrap();
        Self { broker, node, url, settings, folder, listening, is_cut_off }
    }

    /// Without a word to the others.
    pub(crate) async fn stop(&self) {
        self.listening.abort();
        self.broker.stop().await;
        self.node.stop().await;
    }

    pub(crate) async fn restart(self) -> Self {
        self.stop().await;
        Self::start(self.folder, self.settings, None).await
    }

    pub(crate) fn name(&self) -> String {
        self.node.name()
    }

    pub(crate) fn client(&self) -> Client {
        self.client_of(PROTOCOL)
    }

    pub(crate) fn client_of(&self, protocol: &'static str) -> Client {
        let (session, events) = self.broker.connect(Caller::new(protocol, String::new(), "")).unwrap();
        Client { session, events }
    }
}

async fn listen(socket: TcpListener, node: Node, is_cut_off: watch::Sender<bool>) {
    while let Ok((mut stream, address)) = socket.accept().await {
        let ((mut outer, inner), mut is_cut_off) = (duplex(1 << 20), is_cut_off.subscribe());
        stream.set_nodelay(true).unwrap();
        tokio::spawn(greet(inner, Peer::at(address), node.clone()));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = is_cut_off.wait_for(|&is| is) => {}
                _ = copy_bidirectional(&mut stream, &mut outer) => {}
            }
        });
    }
}

async fn greet(stream: DuplexStream, peer: Peer, node: Node) -> Option<()> {
    let (mut source, sink) = stream::link(stream, peer.clone()).split();
    let (mut input, mut assembler) = (ReadBuffer::default(), Assembler::new(MAX_PAYLOAD));
    let wish = loop {
        source.receive(&mut input).await.ok()?.then_some(())?;
        let mut unread = input.unread();
        let wish = match assembler.next(&mut unread).ok()?.map(Packet::decode) {
            Some(Ok(Packet::Hello(hello))) => hello.peer,
            _ => None,
        };
        input.keep_last(unread.len());
        if let Some(wish) = wish {
            break wish;
        }
    };
    node.greet(&wish, &peer, source, sink, input).await;
    Some(())
}

pub(crate) fn marked<'a>(path: &'a str, body: &'a str) -> Draft<'a> {
    let mut draft = Draft::new(path, body.as_bytes());
    draft.retain = true;
    draft
}

pub(crate) struct Client {
    pub(crate) session: Session,
    pub(crate) events: Events,
}

impl Client {
    pub(crate) async fn create(&mut self, topic: &str, options: TopicOptions) {
        self.session.administer(Request::CreateTopic { name: topic.to_owned(), options, warrant: None }).await.unwrap();
    }

    pub(crate) async fn set(&mut self, topic: &str, options: TopicOptions) {
        self.session.administer(Request::SetTopic { name: topic.to_owned(), options, warrant: None }).await.unwrap();
    }

    pub(crate) async fn show(&mut self, topic: &str) -> TopicInfo {
        match self.session.administer(Request::ShowTopic { name: topic.to_owned() }).await {
            Ok(Answer::Topic(info)) => info,
            other => panic!("{other:?}"),
        }
    }

    /// Publishes them together, and returns the index and the cause of each that is refused.
    pub(crate) async fn offer(&mut self, drafts: &[Draft<'_>]) -> Vec<(u64, Refusal)> {
        let numbers: Vec<_> = drafts.iter().map(|draft| self.session.publish(*draft)).collect();
        soon(self.session.settle()).await;
        let rejections = std::iter::from_fn(|| self.events.try_next()).filter_map(|event| match event {
            Event::Rejected(it) => Some((0..it.count).map(move |nth| (it.number + u64::from(nth), it.refusal.clone()))),
            _ => None,
        });
        rejections.flatten().map(|(number, refusal)| (number - numbers[0], refusal)).collect()
    }

    pub(crate) async fn publish(&mut self, drafts: &[Draft<'_>]) {
        assert_eq!(self.offer(drafts).await, []);
    }

    /// Each as `PATH=BODY`, with ` live` after one that is not given as retained, up to the first event that is `last`.
    async fn messages_until(&mut self, last: impl Fn(&Event) -> bool) -> Vec<String> {
        let mut messages = Vec::new();
        loop {
            let event = soon(self.events.next()).await.unwrap();
            if let Event::Delivery(delivery) = &event {
                let kind = if delivery.is_retained() { "" } else { " live" };
                let records = delivery.iter().map(|message| message.record().unwrap());
                messages.extend(records.map(|it| format!("{}={}{kind}", it.path(), it.body().escape_ascii())));
            }
            assert!(!matches!(event, Event::Notice(_, Notice::Refused(_) | Notice::Unevaluated { .. })), "{event:?}");
            if last(&event) {
                return messages;
            }
        }
    }

    pub(crate) async fn until(&mut self, notice: Notice) -> Vec<String> {
        self.messages_until(|event| matches!(event, Event::Notice(_, it) if *it == notice)).await
    }

    pub(crate) async fn next_delivery(&mut self) -> Vec<String> {
        self.messages_until(|event| matches!(event, Event::Delivery(_))).await
    }

    /// Leaves it subscribed, with the key 1.
    pub(crate) async fn retained(&mut self, selection: Selection) -> Vec<String> {
        self.session.subscribe_retained(1, selection, None).await.unwrap();
        self.until(Notice::Retained).await
    }
}
