//! A core with the runner, and a receiver that shares no code with it. `tests/interop` has the rest.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::time::Duration;

use tempfile::TempDir;
use tidings_core::duty::{Duties, Kind, Runners};
use tidings_core::{Broker, Caller, Event, Events, Session, Settings};
use tidings_push::Webhooks;
use tidings_wire::admin::{Answer, Request, WebhookInfo, WebhookOptions};
use tidings_wire::{Code, Consumer, Draft, Refusal, Selection, Timestamp};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Fails a test that would otherwise hang.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("nothing happened")
}

struct Rig {
    session: Session,
    events: Events,
    duties: Duties,
    listener: TcpListener,
    options: WebhookOptions,
    _data: TempDir,
}

impl Rig {
    async fn start() -> Self {
        let (data, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let broker = Broker::open(&Settings::new(data.path())).await.unwrap();
        let runners =
            Runners::new().with(Kind::Webhook, Webhooks).destinations(|it| Ok(it.to_owned()), vec![url.clone()]);
        let (session, events) = broker.connect(Caller::new("test", String::new(), "")).unwrap();
        let mut options = WebhookOptions::new("orders/**", url);
        options.backoff_ms = Some(1);
        Self { session, events, duties: broker.run_duties(runners), listener, options, _data: data }
    }

    async fn create(&mut self, name: &str, adjust: impl FnOnce(&mut WebhookOptions)) -> Result<Answer, Refusal> {
        let mut options = Box::new(self.options.clone());
        adjust(&mut options);
        self.session.administer(Request::CreateWebhook { name: name.to_owned(), options }).await
    }

    async fn publish(&mut self, body: &[u8], expiry: Option<Timestamp>) {
        let mut draft = Draft::new("orders/eu", body);
        draft.expiry = expiry;
        self.session.publish(draft);
        self.session.flush().await;
        assert!(matches!(soon(self.events.next()).await, Ok(Event::Stored(_))));
    }

    async fn accept(&self) -> Peer {
        Peer(BufReader::new(soon(self.listener.accept()).await.unwrap().0))
    }

    async fn until(&mut self, holds: impl Fn(&WebhookInfo) -> bool) -> WebhookInfo {
        let looking = async {
            loop {
                match self.session.administer(Request::ShowWebhook { name: "hook".to_owned() }).await.unwrap() {
                    Answer::Webhook(info) if holds(&info) => return *info,
                    _ => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        };
        soon(looking).await
    }
}

struct Peer(BufReader<TcpStream>);

impl Peer {
    /// The next request's body.
    async fn request(&mut self) -> Vec<u8> {
        let (mut line, mut body) = (String::new(), Vec::new());
        while line != "\r\n" {
            line.clear();
            assert_ne!(soon(self.0.read_line(&mut line)).await.unwrap(), 0, "the connection has ended");
            body.resize(line.strip_prefix("content-length: ").map_or(body.len(), |it| it.trim().parse().unwrap()), 0);
        }
        soon(self.0.read_exact(&mut body)).await.unwrap();
        body
    }

    async fn answer(&mut self, status: u16) {
        self.0.write_all(format!("HTTP/1.1 {status} So\r\ncontent-length: 0\r\n\r\n").as_bytes()).await.unwrap();
    }
}

#[tokio::test]
async fn a_kept_connection_that_the_receiver_drops_costs_no_attempt() {
    let mut rig = Rig::start().await;
    rig.create("hook", |options| options.max_attempts = Some(1)).await.unwrap();
    let binary: Vec<_> = (0..=255).cycle().take(300_000).collect();
    rig.publish(b"", None).await;
    rig.publish(&binary, None).await;

    let mut first = rig.accept().await;
    assert_eq!(first.request().await, b"");
    first.answer(200).await;
    first.request().await;
    drop(first);
    let mut second = rig.accept().await;
    assert!(second.request().await == binary);
    second.answer(200).await;

    assert_eq!(rig.until(|info| info.status.delivered == 2).await.status.failures, 0);
}

#[tokio::test]
async fn an_endless_head_is_a_failure_and_an_endless_body_is_none() {
    let mut rig = Rig::start().await;
    rig.create("hook", |_| {}).await.unwrap();
    rig.publish(b"1", None).await;

    for head in ["HTTP/1.1 200 OK\r\nx-padding: ", "HTTP/1.1 200 OK\r\n\r\n"] {
        let mut peer = rig.accept().await;
        peer.request().await;
        peer.0.write_all(head.as_bytes()).await.unwrap();
        while soon(peer.0.write_all(&[b'x'; 4096])).await.is_ok() {}
    }

    assert_eq!(rig.until(|info| info.status.delivered == 1).await.status.failures, 1);
}

#[tokio::test]
async fn a_message_that_expires_between_attempts_is_skipped() {
    let mut rig = Rig::start().await;
    rig.create("hook", |options| (options.timeout_ms, options.max_attempts) = (Some(100), Some(0))).await.unwrap();

    // The receiver never answers.
    rig.publish(b"1", Some(Timestamp::now().after(Duration::from_millis(500)))).await;

    let info = rig.until(|info| info.duty.lag == 0 && info.duty.broker.is_some()).await;
    assert_eq!((info.status.delivered, info.duty.dead_letters), (0, 0));
}

#[tokio::test]
async fn stopping_waits_for_the_request_that_is_under_way() {
    let mut rig = Rig::start().await;
    rig.create("hook", |_| {}).await.unwrap();
    rig.publish(b"1", None).await;
    rig.publish(b"2", None).await;
    let mut peer = rig.accept().await;
    peer.request().await;

    tokio::join!(rig.duties.stop(), peer.answer(200));

    let shown = rig.session.administer(Request::ShowWebhook { name: "hook".to_owned() }).await.unwrap();
    assert!(matches!(shown, Answer::Webhook(info) if info.duty.lag == 1));
}

#[tokio::test]
async fn no_consumer_changes_the_durable_while_its_webhook_is_away() {
    let mut rig = Rig::start().await;
    rig.create("hook", |_| {}).await.unwrap();
    rig.duties.stop().await;

    let promoting = Selection::new("orders/**").consumed_by(Consumer::group("webhook:hook"));
    let refiltering = Selection::new("other").consumed_by(Consumer::durable("webhook:hook").change_filter());
    for (key, selection) in [(1, promoting), (2, refiltering)] {
        let refusal = rig.session.subscribe(key, selection, None).await.unwrap_err();
        assert!(refusal.message.contains("belongs to the webhook"), "{refusal}");
    }
}

#[tokio::test]
async fn a_faulty_webhook_is_refused_and_leaves_nothing_behind() {
    let mut rig = Rig::start().await;
    type Fault = (fn(&mut WebhookOptions), Code);
    let faults: [Fault; 7] = [
        (|options| options.url = None, Code::BadRequest),
        (|options| options.url = Some("https://example.com".into()), Code::Denied),
        (|options| options.concurrency = Some(0), Code::BadRequest),
        (|options| options.backoff_ms = Some(u64::MAX), Code::BadRequest),
        (|options| options.secret = Some(tidings_wire::admin::Secret::new("hunter2")), Code::BadRequest),
        (|options| options.dead_letter = Some("$inbox/x".into()), Code::BadRequest),
        (|options| options.filters = Some(tidings_wire::Filters::new().xpath("/a[")), Code::BadFilter),
    ];
    for (fault, code) in faults {
        assert_eq!(rig.create("hook", fault).await.unwrap_err().code, code);
    }
    assert_eq!(rig.create("a/b", |_| {}).await.unwrap_err().code, Code::BadRequest);
    let durables = rig.session.administer(Request::ListDurables { after: None }).await;
    assert_eq!(durables, Ok(Answer::Durables(Vec::new())));

    rig.create("hook", |_| {}).await.unwrap();
    assert_eq!(rig.create("hook", |_| {}).await.unwrap_err().code, Code::Exists);
}
