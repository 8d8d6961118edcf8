//! The KMC's own listener, and the certificates that it issues.

use std::time::Duration;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_transport::{Connector, Endpoint, FrameSink, FrameSource, Standing};
use tidings_trust::{Identity, Kind, Order, Outcome, Petition, Reply, Statement, Wallet};
use tidings_wire::admin::{Answer, Request};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Hello, Packet, VERSION};
use tidings_wire::{Code, Refusal, Timestamp};
use tokio::net::{TcpListener, TcpStream};

use crate::databases::Database;
use crate::support::*;

/// A client, with one request at a time.
pub(crate) struct Line {
    identity: Identity,
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
    assembler: Assembler,
}

impl Line {
    pub(crate) async fn open(url: &Endpoint, identity: &Identity) -> Result<Self, Refusal> {
        Self::with(&Connector::new(identity).unwrap(), url, identity, 0).await
    }

    async fn with(
        connector: &Connector,
        url: &Endpoint,
        identity: &Identity,
        heartbeat_ms: u64,
    ) -> Result<Self, Refusal> {
        let (source, sink) = connector.connect(url).await.unwrap().split();
        let (input, assembler) = (ReadBuffer::default(), Assembler::new(1 << 24));
        let mut line = Self { identity: identity.clone(), source, sink, input, assembler };
        line.send(|out| out.hello(&Hello { versions: vec![VERSION], heartbeat_ms, ..Hello::default() })).await?;
        Ok(line)
    }

    /// A welcome counts as `Done`.
    async fn send(&mut self, write: impl FnOnce(&mut FrameBuffer)) -> Result<Answer, Refusal> {
        let mut out = FrameBuffer::default();
        write(&mut out);
        self.sink.send(&out.take()).await.unwrap();
        loop {
            let mut unread = self.input.unread();
            let heard = self.assembler.next(&mut unread).unwrap().map(|packet| match Packet::decode(packet).unwrap() {
                Packet::Welcome(_) => Some(Ok(Answer::Done)),
                Packet::Answer(_, outcome) => Some(*outcome),
                Packet::Close(refusal) => Some(Err(refusal)),
                _ => None,
            });
            self.input.keep_last(unread.len());
            match heard {
                Some(Some(outcome)) => return outcome,
                Some(None) => {}
                None => assert!(self.source.receive(&mut self.input).await.unwrap()),
            }
        }
    }

    async fn request(&mut self, request: Request) -> Result<Answer, Refusal> {
        self.send(|out| out.request(1, &request)).await
    }

    async fn bring(&mut self, asker: &Identity, order: Order) -> Result<Reply, Refusal> {
        let petition = Petition::new(asker, order);
        match self.request(Request::Keys { petition: petition.sign(asker) }).await? {
            Answer::Keys(reply) => petition.read_reply(&reply),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn order(&mut self, order: Order) -> Reply {
        self.bring(&self.identity.clone(), order).await.unwrap()
    }
}

async fn listening(database: &Database) -> (Center, Endpoint) {
    let center = Center::new(database).await;
    let url = center.kmc.listen("tcp://127.0.0.1:0").await.unwrap();
    (center, url)
}

#[tokio::test]
async fn only_enrolled_keys_and_open_invitations_get_in() {
    let database = Database::sqlite();
    let (center, url) = listening(&database).await;
    let (invitation, acme) = (center.stranger(), center.stranger());
    refused(Line::open(&url, &invitation).await.map(drop), Code::Denied, "not enrolled");
    refused(Line::with(&Connector::default(), &url, &acme, 0).await.map(drop), Code::Denied, "--identity");

    let until = Timestamp::now().after(Duration::from_secs(600));
    center.order(Order::Invite { name: "acme".into(), key: invitation.key(), kind: Kind::User, until }).await;
    let mut line = Line::open(&url, &invitation).await.unwrap();
    refused(line.request(Request::Credentials { signers: vec![] }).await, Code::Denied, "an invitation");
    refused(line.bring(&center.admin, seal("pay")).await, Code::Denied, "only a broker");
    line.order(Order::Accept { public: acme.public_half() }).await.outcome.unwrap();

    let mut line = Line::open(&url, &acme).await.unwrap();
    let Ok(Answer::Credentials(credentials)) = line.request(Request::Credentials { signers: vec![] }).await else {
        panic!("no credentials");
    };
    assert_eq!(Wallet::new(acme.clone(), &credentials.pass).unwrap().pass().name, "acme");
    center.order(Order::RevokeIdentity { name: "acme".into() }).await;
    refused(line.request(Request::Credentials { signers: vec![] }).await, Code::Denied, "revoked");
    refused(Line::open(&url, &acme).await.map(drop), Code::Denied, "revoked");
}

#[tokio::test]
async fn it_says_that_it_is_no_broker_and_why_it_closes() {
    let database = Database::sqlite();
    let (center, url) = listening(&database).await;
    failed(center.kmc.listen("stomp://127.0.0.1:0").await, "tcp:// or tls://");
    failed(center.kmc.listen(&url.to_string()).await, "cannot listen");
    let mut line = Line::open(&url, &center.admin).await.unwrap();
    refused(line.request(Request::ListTopics { after: None }).await, Code::Denied, "a KMC, not a broker");
    refused(line.send(|out| out.sync(1)).await, Code::Denied, "a KMC, not a broker");

    let mut line = Line::open(&url, &center.admin).await.unwrap();
    refused(line.send(|out| out.padding(300 << 10)).await, Code::Limit, "its size");
    let mut line = Line::with(&Connector::new(&center.admin).unwrap(), &url, &center.admin, 100).await.unwrap();
    refused(line.send(|_| ()).await, Code::Unavailable, "no heartbeat");
    let mut line = Line::open(&url, &center.admin).await.unwrap();
    refused(tokio::join!(line.send(|_| ()), center.kmc.stop()).0, Code::Unavailable, "stopping");
}

#[tokio::test]
async fn one_identity_has_only_so_many_connections_and_idle_sockets_keep_nobody_out() {
    let database = Database::sqlite();
    let (center, url) = listening(&database).await;
    let (alice, mut lines, mut idle) = (center.enrol("alice", Kind::User).await, Vec::new(), Vec::new());
    for _ in 0..64 {
        idle.push(TcpStream::connect(url.address().unwrap()).await.unwrap());
        lines.push(Line::open(&url, &alice).await.unwrap());
    }
    refused(Line::open(&url, &alice).await.map(drop), Code::Limit, "of one identity");
    Line::open(&url, &center.admin).await.unwrap();
    drop(lines);
    while Line::open(&url, &alice).await.is_err() {}
}

#[tokio::test]
async fn a_direct_change_is_answered_once_a_broker_of_any_process_has_enforced_it() {
    let database = Database::sqlite();
    let (center, url) = listening(&database).await;
    let (other, broker) = (center.site.open().await.unwrap(), center.enrol("paris", Kind::Broker).await);
    let (mut admin, mut relay) =
        (Line::open(&url, &center.admin).await.unwrap(), Line::open(&url, &broker).await.unwrap());
    admin.order(seal("before")).await.outcome.unwrap();

    relay.order(follow(3, 0)).await.outcome.unwrap();
    let enforce = async {
        assert_eq!(ask(&other, &broker, follow(3, 5000)).await.version, 4);
        ask(&other, &broker, follow(4, 0)).await
    };
    tokio::join!(admin.order(seal("followed")), enforce).0.outcome.unwrap();
    relay.bring(&center.admin, seal("relayed")).await.unwrap().outcome.unwrap();

    refused(
        admin.order(seal("unheard")).await.outcome,
        Code::Unavailable,
        "recorded as policy 6, but is not yet in force",
    );
    assert!(policy(&center.kmc).charters.contains_key("unheard"));
}

#[tokio::test]
async fn a_brokers_certificate_serves_both_ends_and_names_its_hosts() {
    let database = Database::sqlite();
    let (center, url) = listening(&database).await;
    let (broker, anchor) = (center.enrol("paris", Kind::Broker).await, center.kmc.anchor());
    let reply =
        ask(&center.kmc, &broker, Order::Certify { hosts: vec!["127.0.0.1".into(), "*.example.com".into()] }).await;
    assert!(matches!(&reply.warnings[..], [warning] if warning.contains("*.example.com")));
    let Ok(Outcome::Certificate(pem)) = reply.outcome else { panic!("no certificate") };
    let certificate = Certificate::issued(&pem, &broker).unwrap();

    let (acceptor, socket) =
        (Acceptor::new(anchor, &certificate, None).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (connector, own) =
        (Connector::certified(anchor, &certificate).unwrap(), format!("tls://{}", socket.local_addr().unwrap()));
    let accept = async { acceptor.accept(socket.accept().await.unwrap().0).await };
    let endpoint = own.parse().unwrap();
    let (called, calling) = tokio::join!(accept, connector.connect(&endpoint));
    for peer in [called.unwrap().peer(), calling.unwrap().peer()] {
        assert_eq!((peer.key, peer.standing), (Some(broker.key()), Standing::Certified));
    }
    assert_eq!(connector.connect(&url).await.unwrap().peer().standing, Standing::None);

    std::fs::write(center.file("ca.pem"), &anchor.authority).unwrap();
    let (nobody, by_host) =
        (Connector::default(), format!("{own}?ca={}", center.file("ca.pem").display()).parse().unwrap());
    let accept = async { acceptor.accept_stream(socket.accept().await.unwrap().0).await };
    assert!(tokio::join!(accept, nobody.connect(&by_host)).1.is_ok());
}
