//! A broker with real keys lies to a subscriber, and a client with real keys lies to a broker. Each is caught.

use std::sync::Arc;

use futures_util::StreamExt;
use serde_json::json;
use tidings_client::admin::Mode;
use tidings_client::keys::{Anchor, Grant};
use tidings_client::{Client, Code, Consumer, Error, Identity, Item, Priority, Publication, Selection, Start};
use tidings_client::{Timestamp, WithheldCause};
use tidings_trust::{Pass, Protector, Statement, Wallet};
use tidings_wire::admin::Answer;
use tidings_wire::frame::FrameBuffer;
use tidings_wire::packet::{DeliveryHead, Packet, take_delivered};
use tidings_wire::{Draft, HeaderBlock, Limits, Record};

use crate::harness::consuming::store;
use crate::harness::{next, soon};
use crate::insider::{Edit, Relay, Wire};
use crate::secure::Secure;

const PATH: &str = "pay/ann/eur";
const LIE: &[u8] = b"<pay amount='1000000'/>";

type Bytes = Vec<u8>;

/// `ann` and `bob` each publish under their own name, in two topics that are protected alike. `rita` reads both.
struct Scene {
    broker: Secure,
    relay: Relay,
    mode: Mode,
    /// The charter of `pay`, and all its keys.
    readers_pass: Pass,
}

impl Scene {
    async fn new(mode: Mode) -> Self {
        let (broker, relay) = (Secure::start().await, Relay::new().await);
        let flags = if mode == Mode::Sealed { "--mode sealed --key-depth 2" } else { "--mode signed" };
        broker.topic("pay", flags).await;
        broker.topic("day", flags).await;
        broker.enrol("ann", &["pay/ann/** --publish", "day/ann/** --publish"]).await;
        broker.enrol("bob", &["pay/bob/** --publish"]).await;
        broker.enrol("rita", &["** --subscribe"]).await;
        relay.stand_for(broker.path("data"), &broker.url);
        ["ann", "rita"].iter().for_each(|name| relay.admit(broker.path(&format!("{name}.identity"))));
        let rita = broker.identity("rita");
        let readers_pass =
            Pass::verify(&Wire::open(&rita, &broker.url).await.pass().await, &rita.anchor().kmc).unwrap();
        Self { broker, relay, mode, readers_pass }
    }

    /// Three payments of `ann` in `pay`, and one in `day`.
    async fn publish(&self) {
        let ann = self.broker.client_as("ann").await;
        for (path, amount) in [(PATH, 1), (PATH, 2), (PATH, 3), ("day/ann/eur", 4)] {
            let body = format!("<pay amount='{amount}'/>");
            store(&ann, Publication::xml(path, &body).header("state", "refused")).await.unwrap();
        }
    }

    async fn wire(&self, name: &str) -> Wire {
        Wire::open(&self.broker.identity(name), &self.broker.url).await
    }

    async fn deceived(&self, name: &str, edit: Edit) -> Result<Client, Error> {
        self.relay.edit(edit);
        soon(self.broker.builder(name).fixed_urls().connect(&self.relay.url)).await
    }

    /// A record that is sealed with the reader's real keys, and soundly signed by `signer`, whatever its grants.
    fn protect(&self, draft: Draft<'_>, signer: &Identity, vouch_for: Option<&str>) -> Bytes {
        let (kmc, mut secret) = (Identity::generate("kmc", Anchor::default()), signer.secret());
        secret[32..].copy_from_slice(&self.broker.identity("rita").secret()[32..]);
        let forger = Identity::from_secret("forger", Anchor { kmc: kmc.key(), ..Anchor::default() }, &secret);
        let mut pass = self.readers_pass.clone();
        pass.key = forger.key();
        let (wallet, limits) = (Wallet::new(forger, &pass.sign(&kmc)).unwrap(), Limits::default());
        let (mut protector, mut protected) = (Protector::default(), Vec::new());
        let mut batch = protector.begin(&wallet, &limits, &mut protected);
        vouch_for.into_iter().for_each(|user| batch.vouch_for(user).unwrap());
        batch.push(&Record::read(&encode(draft)).unwrap()).unwrap();
        batch.finish();
        protected
    }

    /// Each lie's name, what it delivers in place of the second payment, and what the subscriber must make of it.
    async fn lies(&self) -> Vec<(&'static str, Bytes, WithheldCause)> {
        use WithheldCause::{Forged, Moved, Repeated, Stripped};
        let (log, elsewhere) = (self.wire("rita").await.log("pay").await, self.wire("rita").await.log("day").await);
        let (honest, broker) = (&log[1], Identity::load(self.broker.path("data/broker.identity")).unwrap());
        let flipped = |at: usize| [&honest[..at], &[honest[at] ^ 1], &honest[at + 1..]].concat();
        let signed_by = |signer: &Identity| self.protect(invented(PATH, 1), signer, None);
        let [ann, bob, rita] = ["ann", "bob", "rita"].map(|name| self.broker.identity(name));
        let stranger = Identity::generate("ann", ann.anchor().clone());
        let parts = Record::read(honest).unwrap().split_proof().unwrap();
        let unsigned = [&parts.fixed, parts.clear, parts.body].concat();
        let mut reproven = Vec::new();
        let borrowed_proof = |out: &mut Bytes| out.extend(Record::read(&log[0]).unwrap().proof().unwrap());
        Record::read(&unsigned).unwrap().put_proven(&mut reproven, borrowed_proof);
        let mut lies = vec![
            ("an altered body", flipped(honest.len() - 4), Forged),
            ("an altered header", replaced(honest, b"refused", b"granted"), Forged),
            ("an altered time", flipped(12), Forged),
            ("an altered sequence", flipped(29), Forged),
            (
                "a raised priority",
                [&honest[..5], &[honest[5] | (Priority::HIGHEST.level() + 1) << 4], &honest[6..]].concat(),
                Forged,
            ),
            ("another message's proof", reproven, Forged),
            ("a path under the same key", replaced(honest, PATH.as_bytes(), b"pay/ann/usd"), Forged),
            ("a path under another key", replaced(honest, PATH.as_bytes(), b"pay/bob/eur"), Forged),
            ("another topic's message", elsewhere[0].clone(), Moved),
            ("another topic's message, renamed", replaced(&elsewhere[0], b"day/ann", b"pay/ann"), Forged),
            ("a repeat", log[0].clone(), Repeated),
            ("no proof", unsigned, Stripped),
            ("plaintext", encode(invented(PATH, 1)), Stripped),
            ("the subscriber's signature", signed_by(&rita), Forged),
            ("the broker's signature", signed_by(&broker), Forged),
            ("the broker's vouching", self.protect(invented(PATH, 1), &broker, Some("ann")), Forged),
            ("the signature of another path's publisher", signed_by(&bob), Forged),
            ("a stranger's signature", signed_by(&stranger), Forged),
            (
                "a stranger's signature in the publisher's name",
                replaced(&signed_by(&stranger), &stranger.key().0, &ann.key().0),
                Forged,
            ),
        ];
        if self.mode == Mode::Sealed {
            let key = Record::read(honest).unwrap().seal().unwrap().key;
            lies.push(("an altered seal", replaced(honest, &key.to_le_bytes(), &(!key).to_le_bytes()), Forged));
        }
        lies
    }
}

fn invented(path: &str, sequence: u64) -> Draft<'_> {
    let mut draft = Draft::new(path, LIE);
    (draft.producer, draft.sequence, draft.time) = (7, sequence, Timestamp::now());
    draft
}

fn encode(draft: Draft<'_>) -> Bytes {
    let mut record = Vec::new();
    draft.encode(&mut record);
    record
}

fn replaced(record: &[u8], old: &[u8], new: &[u8]) -> Bytes {
    let at = memchr::memmem::find(record, old).unwrap();
    [&record[..at], new, &record[at + old.len()..]].concat()
}

/// Delivers these, each with its position, in place of the message at position 2.
fn in_place_of_the_second(others: Vec<(u64, Bytes)>) -> Edit {
    Arc::new(move |packet, out| {
        let Packet::Delivery(head, mut items) = packet else { return None };
        while !items.is_empty() {
            let (position, notes, record) = take_delivered(&mut items).unwrap();
            let honest = [(position, record.as_bytes().to_vec())];
            for (position, record) in if position == 2 { &others[..] } else { &honest } {
                out.deliver(&DeliveryHead { through: *position, ..head }, notes, record);
            }
        }
        Some(())
    })
}

async fn story(client: &Client, selection: Selection, length: usize) -> Vec<String> {
    let (mut subscription, mut story) = (soon(client.subscribe(selection)).await.unwrap(), Vec::new());
    for _ in 0..length {
        story.push(match next(&mut subscription).await {
            Item::Message(it) => {
                format!("{} {} {}", it.position(), it.publisher().unwrap(), String::from_utf8_lossy(it.body()))
            }
            Item::Withheld(it) => format!("{} {}", it.position, it.cause),
            other => other.to_string(),
        });
    }
    soon(subscription.close()).await.unwrap();
    story
}

async fn the_sdk_withholds_each_lie(mode: Mode) {
    let scene = Scene::new(mode).await;
    scene.publish().await;
    let around =
        |second: &str| ["1 ann <pay amount='1'/>".to_owned(), second.to_owned(), "3 ann <pay amount='3'/>".to_owned()];
    let from_the_start = Selection::new("pay/**").starting(Start::Oldest);

    for (number, (lie, record, cause)) in scene.lies().await.into_iter().enumerate() {
        let rita = scene.deceived("rita", in_place_of_the_second(vec![(2, record)])).await.unwrap();
        let durable = from_the_start.clone().consumed_by(Consumer::durable(format!("d{number}")));
        for selection in [Selection::replay("pay/**"), from_the_start.clone(), durable] {
            assert_eq!(
                story(&rita, selection.clone(), 3).await,
                around(&format!("2 {cause}")),
                "{lie}, to {selection:?}"
            );
        }
    }

    // Neither the relay nor the forger's tools are what is caught: with the publisher's own key, the lie passes.
    let genuine = scene.protect(invented(PATH, 1), &scene.broker.identity("ann"), None);
    let rita = scene.deceived("rita", in_place_of_the_second(vec![(2, genuine)])).await.unwrap();
    assert_eq!(story(&rita, from_the_start, 3).await, around("2 ann <pay amount='1000000'/>"));
}

#[tokio::test]
async fn the_sdk_withholds_each_lie_on_a_signed_topic() {
    the_sdk_withholds_each_lie(Mode::Signed).await;
}

#[tokio::test]
async fn the_sdk_withholds_each_lie_on_a_sealed_topic() {
    the_sdk_withholds_each_lie(Mode::Sealed).await;
}

#[tokio::test]
async fn the_command_reports_each_lie_and_prints_none() {
    let scene = Scene::new(Mode::Sealed).await;
    scene.publish().await;
    for (lie, record, cause) in scene.lies().await {
        scene.relay.edit(in_place_of_the_second(vec![(2, record)]));

        let outcome = scene.broker.run_as("rita", &format!("replay pay/** --json --url {}", scene.relay.url)).await;

        assert_eq!(outcome.column("body"), json!(["<pay amount='1'/>", null, "<pay amount='3'/>"]), "{lie}");
        assert_eq!(outcome.json()[1]["withheld"]["cause"], cause.to_string(), "{lie}");
        outcome.exits(1);
    }
}

#[tokio::test]
async fn a_message_is_not_handed_over_twice_at_its_own_position() {
    let scene = Scene::new(Mode::Sealed).await;
    scene.publish().await;
    let log = scene.wire("rita").await.log("pay").await;
    let again = vec![(2, log[1].clone()), (2, log[1].clone()), (1, log[0].clone())];
    let rita = scene.deceived("rita", in_place_of_the_second(again)).await.unwrap();

    let replay = soon(rita.subscribe(Selection::replay("pay/**"))).await.unwrap();

    let items: Vec<_> = soon(replay.map(Result::unwrap).collect()).await;
    let positions =
        items.iter().filter_map(|item| if let Item::Message(it) = item { Some(it.position()) } else { None });
    assert_eq!(positions.collect::<Vec<_>>(), [1, 2, 3]);
}

#[tokio::test]
async fn a_publisher_is_not_talked_into_plaintext() {
    let scene = Scene::new(Mode::Sealed).await;
    let broker = Identity::load(scene.broker.path("data/broker.identity")).unwrap();
    let without_charters: Edit = Arc::new(move |packet, out| {
        let Packet::Answer(number, answer) = packet else { return None };
        let Ok(Answer::Credentials(mut credentials)) = *answer else { return None };
        let mut pass = Pass::verify(&credentials.pass, &broker.anchor().kmc).unwrap();
        (pass.version, pass.charters, pass.grants) =
            (u64::MAX, Default::default(), vec![Grant::new("ann", "**").publish()]);
        credentials.pass = pass.sign(&broker);
        out.answer(number, &Ok(Answer::Credentials(credentials)));
        Some(())
    });

    let outcome =
        async { store(&scene.deceived("ann", without_charters).await?, Publication::xml(PATH, LIE)).await }.await;

    assert!(matches!(&outcome, Err(Error::Refused(it)) if it.code == Code::Forged), "{outcome:?}");
    assert!(memchr::memmem::find(&scene.relay.traffic(false), LIE).is_none());
}

async fn the_broker_stores_only_what_is_soundly_signed(mode: Mode) {
    let scene = Scene::new(mode).await;
    let [ann, bob] = ["ann", "bob"].map(|name| scene.broker.identity(name));
    let mut headers = HeaderBlock::default();
    headers.push("state", "refused");
    let signed = |path, sequence, signer| {
        let mut draft = invented(path, sequence);
        draft.headers = headers.headers();
        scene.protect(draft, signer, None)
    };
    let (first, second, third) = (signed(PATH, 1, &ann), signed(PATH, 2, &ann), signed(PATH, 3, &ann));
    let parts = Record::read(&third).unwrap().split_proof().unwrap();
    let mut wire = scene.wire("ann").await;
    assert_eq!(wire.publish(&first).await.unwrap().position, 1);
    assert_eq!(wire.publish(&second).await.unwrap().position, 2);

    let end = third.len() - 1;
    let refused = [
        ("plaintext", "ann", encode(invented(PATH, 3)), Code::StaleKey),
        ("no proof", "ann", [&parts.fixed, parts.clear, parts.body].concat(), Code::StaleKey),
        ("an altered body", "ann", [&third[..end], &[third[end] ^ 1]].concat(), Code::Forged),
        ("an altered header", "ann", replaced(&third, b"refused", b"granted"), Code::Forged),
        ("another path", "ann", replaced(&third, PATH.as_bytes(), b"pay/ann/usd"), Code::Forged),
        ("another topic", "ann", replaced(&third, b"pay/ann", b"day/ann"), Code::StaleKey),
        ("a replay under a new sequence", "ann", [&first[..28], &[9], &first[29..]].concat(), Code::Forged),
        ("no sequence", "ann", signed(PATH, 0, &ann), Code::Forged),
        ("another's signature", "ann", signed(PATH, 3, &bob), Code::Forged),
        ("vouching for another", "ann", scene.protect(invented(PATH, 3), &ann, Some("bob")), Code::Forged),
        ("another's message, by one who may publish there", "admin", first.clone(), Code::Forged),
        ("a path without a grant", "ann", signed("pay/bob/eur", 3, &ann), Code::Denied),
    ];
    for (lie, sender, record, code) in refused {
        assert_eq!(scene.wire(sender).await.publish(&record).await.expect_err(lie).code, code, "{lie}");
    }
    // A replay cannot be told from a retry, and so may get the receipt of the first time.
    for mut wire in [wire, scene.wire("ann").await] {
        for (position, record) in [(1, &first), (2, &second)] {
            match wire.publish(record).await {
                Ok(receipt) => assert_eq!((receipt.duplicate, receipt.position), (true, position)),
                Err(refusal) => assert_eq!(refusal.code, Code::Sequence),
            }
        }
    }

    assert_eq!(scene.wire("ann").await.publish(&third).await.unwrap().position, 3);
    assert_eq!(scene.wire("rita").await.log("pay").await, [first, second, third]);
}

#[tokio::test]
async fn a_signed_topic_stores_only_what_is_soundly_signed() {
    the_broker_stores_only_what_is_soundly_signed(Mode::Signed).await;
}

#[tokio::test]
async fn a_sealed_topic_stores_only_what_is_soundly_signed() {
    the_broker_stores_only_what_is_soundly_signed(Mode::Sealed).await;
}

#[tokio::test]
async fn a_subscribe_serves_once_on_its_own_connection() {
    let scene = Scene::new(Mode::Signed).await;
    scene.publish().await;
    let (mut wire, payments) = (scene.wire("rita").await, Selection::replay("pay/**"));
    let subscribe = wire.sign_subscribe(1, &payments);
    assert_eq!(wire.replay(&subscribe).await.unwrap().len(), 3);

    for mut wire in [wire, scene.wire("rita").await, scene.wire("admin").await] {
        assert_eq!(wire.replay(&subscribe).await.unwrap_err().code, Code::Forged);
    }

    let mut wire = scene.wire("rita").await;
    let altered = replaced(&wire.sign_subscribe(1, &payments), b"pay/**", b"day/**");
    assert_eq!(wire.replay(&altered).await.unwrap_err().code, Code::Forged);
    let mut unsigned = FrameBuffer::default();
    unsigned.subscribe(1, 1 << 20, &payments);
    assert_eq!(scene.wire("rita").await.replay(&unsigned.take()).await.unwrap_err().code, Code::Denied);
}
