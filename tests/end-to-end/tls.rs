//! One broker's enrolment and handshake: what it keeps, whom it lets in, and what the others are told.

mod certificates;
mod flood;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tidings_transport::stream::ReadBuffer;
use tidings_transport::{Connector, FrameSink, FrameSource};
use tidings_trust::{Identity, SubscribeSigner};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Hello, Packet, VERSION, Welcome};
use tidings_wire::{Code, Notice, Refusal, Selection};

use crate::harness::{Broker, Proxy, Shell, assert_mentions, soon};
use crate::secure::Secure;

const SERVE: &str = "serve --listen tcp://127.0.0.1:0";

/// The native protocol by hand, as somebody.
struct Caller {
    source: Box<dyn FrameSource>,
    sink: Box<dyn FrameSink>,
    input: ReadBuffer,
}

impl Caller {
    async fn say_hello(url: &str, identity: &Identity, peer: Option<serde_json::Value>) -> Self {
        let link = soon(Connector::new(identity).unwrap().connect(&url.parse().unwrap())).await.unwrap();
        let (source, sink) = link.split();
        let mut this = Self { source, sink, input: ReadBuffer::default() };
        this.send(|out| out.hello(&Hello { versions: vec![VERSION], peer, ..Hello::default() })).await;
        this
    }

    async fn greet(url: &str, identity: &Identity) -> (Self, Welcome) {
        let mut this = Self::say_hello(url, identity, None).await;
        let welcome = this.wait_for(|packet| if let Packet::Welcome(it) = packet { Some(it) } else { None }).await;
        (this, welcome.unwrap())
    }

    async fn send(&mut self, compose: impl FnOnce(&mut FrameBuffer)) {
        let mut frames = FrameBuffer::default();
        compose(&mut frames);
        soon(self.sink.send(&frames.take())).await.unwrap();
    }

    /// The error is the broker's `close`.
    async fn wait_for<T>(&mut self, pick: impl Fn(Packet<'_>) -> Option<T>) -> Result<T, Refusal> {
        loop {
            let (mut unread, mut assembler) = (self.input.unread(), Assembler::new(usize::MAX));
            let Some(packet) = assembler.next(&mut unread).unwrap() else {
                assert!(soon(self.source.receive(&mut self.input)).await.unwrap(), "the broker hung up");
                continue;
            };
            let picked = match Packet::decode(packet).unwrap() {
                Packet::Close(refusal) => return Err(refusal),
                packet => pick(packet),
            };
            self.input.keep_last(unread.len());
            if let Some(picked) = picked {
                return Ok(picked);
            }
        }
    }

    /// Whether its subscription is made, refused, or ends the connection.
    async fn verdict(&mut self) -> Result<Result<(), Code>, Code> {
        let verdict = self.wait_for(|packet| match packet {
            Packet::Notice(_, Notice::Subscribed { .. }) => Some(Ok(())),
            Packet::Notice(_, Notice::Refused(refusal)) => Some(Err(refusal.code)),
            _ => None,
        });
        verdict.await.map_err(|refusal| refusal.code)
    }
}

#[tokio::test]
async fn the_first_start_makes_an_admin_and_later_ones_are_secure_without_being_told() {
    let shell = Shell::new();
    let mut first = shell.launch(&format!("{SERVE} --data data --kmc embedded"));
    first.printed("ready\n").await;
    first.printed("data/admin.identity").await;
    shell.run("whoami --identity data/admin.identity").await.ok();
    for secret in ["admin.identity", "broker.identity", "kmc.key"] {
        assert_eq!(fs::metadata(shell.path("data").join(secret)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    drop(first);

    // The second time, as after a crash in the middle of enrolling.
    for lost in [None, Some("data/enrolment.document")] {
        lost.inspect(|file| fs::remove_file(shell.path(file)).unwrap());
        let mut again = shell.launch(&format!("{SERVE} --data data"));
        let url = again.printed("ready\n").await.lines()[0].replace("listening ", "");
        shell.run(&format!("topic list --url {url}")).await.exits(1).says("--identity");
        let listed = shell.run(&format!("identity list --json --url {url} --identity data/admin.identity")).await.ok();
        assert_eq!(listed.column("name"), serde_json::json!(["admin", "tidings"]));
        assert!(!again.printed("started").await.stderr.contains("admin.identity"));
    }
}

#[tokio::test]
async fn a_backup_holds_no_key_and_what_is_restored_never_serves_without_security() {
    let mut broker = Secure::start().await;
    broker.pipe("<a/>", "pub news").await.ok();
    broker.run("store backup copy --data data").await.ok().says("broker.identity").says("tidings kmc backup");
    broker.run("store restore copy --data restored").await.ok();
    broker.stop().await;
    assert!(broker.list("restored").iter().all(|name| !name.ends_with(".identity") && !name.starts_with("kmc.")));

    let serve = format!("{SERVE} --data restored");
    broker.run(&serve).await.exits(1).says("tidings kmc restore");
    fs::rename(broker.path("restored/enrolment.document"), broker.path("aside")).unwrap();
    broker.run(&serve).await.exits(1).says("never serves without security");
    fs::rename(broker.path("aside"), broker.path("restored/enrolment.document")).unwrap();

    // With its keys it serves, although its center is gone.
    fs::copy(broker.path("data/broker.identity"), broker.path("restored/broker.identity")).unwrap();
    let mut restored = broker.launch(&serve);
    let url = restored.printed("ready\n").await.lines()[0].replace("listening ", "");
    assert_eq!(broker.run(&format!("replay news --url {url}")).await.ok().lines(), ["<a/>"]);
    assert!(!broker.path("restored/kmc.db").exists());
}

#[tokio::test]
async fn an_identity_at_the_wrong_broker_is_told_what_is_wrong() {
    let (ours, theirs, open) = tokio::join!(Secure::start(), Secure::start(), Broker::start());
    ours.run(&format!("topic list --url {}", theirs.url)).await.exits(1).says("of another cloud");
    ours.run(&format!("topic list --url {}", open.url)).await.exits(1).says("no key management center");
    open.run(&format!("topic list --url {}", ours.url)).await.exits(1).says("--identity");
    ours.run(&format!("topic list --url {}", ours.url.replace("tcp:", "tls:"))).await.ok();
}

#[tokio::test]
async fn only_when_nothing_answers_is_the_user_told_to_check_that_a_broker_runs() {
    const ADVICE: &str = "Check that a broker runs";
    let (ours, theirs, open) = tokio::join!(Secure::start(), Secure::start(), Broker::start());
    let dead = Proxy::to(&open).await;
    dead.shut();
    ours.enrol("ann", &[]).await;
    ours.run("identity set ann --max-connections 1").await.ok();
    let _only = ours.client_as("ann").await;

    ours.run(&format!("topic list --url {}", dead.url)).await.exits(1).says(ADVICE);
    for answered in [
        ours.run_as("ann", "topic list").await,
        ours.run(&format!("topic list --url {}", theirs.url)).await,
        ours.run(&format!("topic list --url {},{}", dead.url, open.url)).await,
        open.run(&format!("topic list --url {}", ours.url.replace("tcp:", "tls:"))).await,
    ] {
        let said = answered.exits(1).stderr;
        assert!(!said.contains(ADVICE), "{said}");
    }
}

#[tokio::test]
async fn with_a_kmc_only_plain_stomp_needs_insecure_beyond_loopback() {
    let shell = Shell::new();
    // The data folder is opened before any socket. With a file in its place, nothing can come to listen.
    shell.write("not-a-folder", "");
    let serve = async |flags: &str| shell.run(&format!("serve --data not-a-folder {flags}")).await;
    serve("--kmc embedded --listen stomp://0.0.0.0:0").await.exits(2).says("stomps://").says("--insecure");
    serve("--kmc embedded --listen tcp://0.0.0.0:0 --listen stomps://0.0.0.0:0").await.exits(1).says("not-a-folder");
    serve("--listen stomps://127.0.0.1:0").await.exits(2).says("tls.certificate");
    serve("--kmc embeded").await.exits(2).says("`embedded`");
}

#[tokio::test]
async fn neither_a_stranger_nor_a_client_passes_for_a_broker() {
    let broker = Secure::start().await;
    let admin = broker.identity("admin");
    let stranger = Identity::generate("admin", admin.anchor().clone());
    let join = serde_json::json!({ "version": 1, "join": { "admit": { "name": "intruder", "token": 7 } } });
    let link = serde_json::json!({ "link": {} });

    for (identity, peer) in [(&admin, &join), (&admin, &link), (&stranger, &join), (&stranger, &link)] {
        let mut caller = Caller::say_hello(&broker.url, identity, Some(peer.clone())).await;
        assert_mentions(&caller.wait_for(|_| Some(())).await.unwrap_err().message, "only a broker");
    }
    let mut caller = Caller::say_hello(&broker.url, &stranger, None).await;
    assert_eq!(caller.wait_for(|_| Some(())).await.unwrap_err().code, Code::Denied);
    assert_eq!(broker.run("cloud status --json").await.ok().json().len(), 1);
}

#[tokio::test]
async fn a_subscribe_counts_only_if_it_is_signed_for_that_very_occasion() {
    let broker = Secure::start().await;
    let (admin, everything) = (broker.identity("admin"), Selection::new("**"));
    let (mut caller, welcome) = Caller::greet(&broker.url, &admin).await;
    assert_eq!(welcome.identity.as_deref(), Some("admin"));
    let mut signer = SubscribeSigner::new(welcome.challenge.unwrap());
    let mut signed = FrameBuffer::default();
    signed.signed_subscribe(1, 0, &everything, |json| signer.sign(&admin, 1, json));
    let signed = signed.take();

    caller.send(|out| out.subscribe(2, 0, &everything)).await;
    assert_eq!(caller.verdict().await, Ok(Err(Code::Denied)));
    caller.send(|out| out.extend(&signed)).await;
    assert_eq!(caller.verdict().await, Ok(Ok(())));

    for mut caller in [caller, Caller::greet(&broker.url, &admin).await.0] {
        caller.send(|out| out.extend(&signed)).await;
        assert_eq!(caller.verdict().await, Err(Code::Forged));
    }
}
