//! Against scripted brokers, which can stall, fall silent or lack a majority exactly when told to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tidings_wire::admin::{Answer, Offer, Storage};
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Packet, Receipt, Rejection, VERSION, Welcome};
use tidings_wire::{Code, LogName, Records, Refusal, build};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::{Builder, Client, Error, Publication};

#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Stores,
    /// It stops reading a link that has published, and serves others.
    HoldsBack,
    NoMajority,
    /// Links are accepted by the system, and nothing more.
    Stopped,
    Dead,
}

#[derive(Clone, Default)]
struct Script {
    mood: Mood,
    cloud: &'static str,
    /// Its own first.
    offers: Vec<Offer>,
}

struct Fake {
    offer: Offer,
    script: watch::Sender<Script>,
    links: AtomicUsize,
    packets: AtomicUsize,
}

impl Fake {
    async fn start(name: &str) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let urls = vec![format!("tcp://{}", listener.local_addr().unwrap())];
        let offer = build!(Offer { name: name.to_owned(), urls: urls, is_open: true });
        let script = watch::Sender::new(Script { cloud: "ours", offers: vec![offer.clone()], ..Script::default() });
        let fake = Arc::new(Self { offer, script, links: 0.into(), packets: 0.into() });
        let serving = fake.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(stream));
            }
        });
        fake
    }

    fn turn(&self, mood: Mood) {
        self.script.send_modify(|script| script.mood = mood);
    }

    fn knows(&self, other: &Self, is_open: bool) {
        let mut offer = other.offer.clone();
        offer.is_open = is_open;
        self.script.send_modify(|script| script.offers.push(offer));
    }

    async fn client(&self, options: Builder) -> Client {
        options.connect(&self.offer.urls[0]).await.unwrap()
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> Option<()> {
        self.links.fetch_add(1, Relaxed);
        let (mut script, mut input, mut assembler) = (self.script.subscribe(), Vec::new(), Assembler::new(1 << 20));
        loop {
            tokio::select! {
                biased;
                _ = script.wait_for(|it| it.mood == Mood::Dead) => return None,
                read = stream.read_buf(&mut input) => read.ok().filter(|&length| length > 0)?,
            };
            let (mut unread, mut out) = (input.as_slice(), FrameBuffer::default());
            while let Some(packet) = assembler.next(&mut unread).unwrap() {
                let packet = Packet::decode(packet).unwrap();
                let is_held = |mood| mood == Mood::HoldsBack && matches!(packet, Packet::Publish(..));
                let now = script.wait_for(|it| it.mood != Mood::Stopped && !is_held(it.mood)).await.ok()?.clone();
                self.answer(packet, now, &mut out);
            }
            input = unread.to_vec();
            stream.write_all(&out.take()).await.ok()?;
        }
    }

    fn answer(&self, packet: Packet<'_>, Script { mood, cloud, offers }: Script, out: &mut FrameBuffer) {
        self.packets.fetch_add(1, Relaxed);
        match packet {
            Packet::Hello(_) => out.welcome(&Welcome {
                version: VERSION,
                broker: self.offer.name.clone(),
                cloud: cloud.to_owned(),
                heartbeat_ms: 60_000,
                publish_credit: 1 << 20,
                message_size: 1 << 20,
                path_size: 99,
                brokers: offers,
                ..Welcome::default()
            }),
            Packet::Publish(head, records) => {
                let (number, count) = (head.number, Records::new(records).count() as u32);
                let (log, storage, refusal) = (LogName::default(), Storage::Disk, Refusal::new(Code::NoMajority, ""));
                match mood {
                    Mood::NoMajority => out.rejection(&Rejection { number, count, refusal }),
                    _ => out.receipt(&Receipt { number, count, log, position: 1, storage, duplicate: false }),
                }
            }
            Packet::Request(number, _) => out.answer(number, &Ok(Answer::Offers(offers))),
            Packet::Sync(number) => out.answer(number, &Ok(Answer::Done)),
            _ => {}
        }
    }
}

/// Two brokers that know each other.
async fn pair(can_reach: bool) -> (Arc<Fake>, Arc<Fake>) {
    let (a, b) = (Fake::start("a").await, Fake::start("b").await);
    a.knows(&b, can_reach);
    b.knows(&a, can_reach);
    (a, b)
}

/// Far sooner than heartbeats, or the wait for a welcome, could have brought it about.
async fn soon<T>(event: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(8), event).await.expect("the awaited event never came")
}

async fn publish(client: &Client) -> Result<(), Error> {
    soon(async { client.publish(Publication::raw("a", "")).await?.await.map(drop) }).await
}

fn is_no_majority(outcome: Result<(), Error>) -> bool {
    matches!(outcome, Err(Error::Refused(refusal)) if refusal.code == Code::NoMajority)
}

#[tokio::test]
async fn a_dead_or_stopped_broker_is_left_for_one_that_was_learned_past_one_that_hangs() {
    for mood in [Mood::Dead, Mood::Stopped] {
        let ((a, hanging), c) = (pair(true).await, Fake::start("c").await);
        a.knows(&c, false);
        hanging.turn(Mood::Stopped);
        let client = a.client(Client::builder()).await;

        a.turn(mood);

        assert_eq!((publish(&client).await, client.broker()), (Ok(()), "c".to_owned()));
    }
}

#[tokio::test]
async fn a_client_that_is_held_back_stays_and_checks_on_one_link() {
    let (a, b) = pair(true).await;
    let client = a.client(Client::builder()).await;
    a.turn(Mood::HoldsBack);

    let receipt = client.publish(Publication::raw("a", "")).await.unwrap();
    soon(async {
        while a.packets.load(Relaxed) < 8 {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
    a.turn(Mood::Stores);

    assert!(soon(receipt).await.is_ok());
    assert_eq!((a.links.load(Relaxed), b.links.load(Relaxed)), (2, 0));
}

#[tokio::test]
async fn an_idle_client_only_asks_for_brokers_and_so_learns_of_a_later_one() {
    let (a, b) = (Fake::start("a").await, Fake::start("b").await);
    let client = a.client(Client::builder()).await;
    a.knows(&b, true);
    soon(async {
        while client.brokers().len() < 2 {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
    assert_eq!((a.links.load(Relaxed), a.packets.load(Relaxed)), (1, 2));

    a.turn(Mood::Dead);

    assert_eq!((soon(client.admin().offers()).await.is_ok(), client.broker()), (true, "b".to_owned()));
}

#[tokio::test]
async fn fixed_urls_are_the_only_ones_and_no_learned_url_leads_to_another_cloud() {
    for is_fixed in [true, false] {
        let (a, b) = pair(true).await;
        b.script.send_modify(|script| script.cloud = if is_fixed { "ours" } else { "theirs" });
        let options = Client::builder().give_up_after(Duration::from_millis(300));
        let client = a.client(if is_fixed { options.fixed_urls() } else { options }).await;

        a.turn(Mood::Dead);

        let Err(Error::Unreachable(cause)) = publish(&client).await else { panic!("it has nowhere to go") };
        assert_eq!((cause.contains("another cloud"), b.links.load(Relaxed) > 0), (!is_fixed, !is_fixed));
    }
}

#[tokio::test]
async fn a_given_url_that_now_has_other_data_comes_after_the_clients_own_cloud() {
    let ((a, b), wiped) = (pair(true).await, Fake::start("wiped").await);
    wiped.script.send_modify(|script| script.cloud = "theirs");
    let client = Client::connect(&format!("{},{}", a.offer.urls[0], wiped.offer.urls[0])).await.unwrap();

    a.turn(Mood::Dead);

    assert_eq!((publish(&client).await, client.broker()), (Ok(()), b.offer.name.clone()));
    assert!(wiped.links.load(Relaxed) > 0);
}

#[tokio::test]
async fn another_cloud_is_taken_only_after_a_second_and_gets_no_call_that_began_before() {
    let (a, other) = (Fake::start("a").await, Fake::start("other").await);
    other.script.send_modify(|script| script.cloud = "theirs");
    other.turn(Mood::Dead);
    let client = Client::connect(&format!("{},{}", a.offer.urls[0], other.offer.urls[0])).await.unwrap();
    let broke = Instant::now();

    other.turn(Mood::Stores);
    a.turn(Mood::Dead);

    assert!(soon(client.admin().offers()).await.is_err());
    assert_eq!((publish(&client).await, client.broker()), (Ok(()), "other".to_owned()));
    assert!(broke.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_broker_that_takes_no_clients_does_not_keep_one_from_giving_up() {
    let (a, closed) = (Fake::start("a").await, Fake::start("closed").await);
    closed.script.send_modify(|script| script.offers[0].is_open = false);
    closed.turn(Mood::Dead);
    let urls = format!("{},{}", a.offer.urls[0], closed.offer.urls[0]);
    let client = Client::builder().give_up_after(Duration::from_millis(1500)).connect(&urls).await.unwrap();

    closed.turn(Mood::Stores);
    a.turn(Mood::Dead);

    let Err(Error::Unreachable(cause)) = publish(&client).await else { panic!("it has nowhere to go") };
    assert!(cause.contains("only tells of other brokers"), "{cause}");
}

#[tokio::test]
async fn learned_urls_that_hang_do_not_hold_up_the_given_one() {
    let a = Fake::start("a").await;
    for number in 0..50 {
        let hanging = Fake::start(&number.to_string()).await;
        hanging.turn(Mood::Stopped);
        a.knows(&hanging, true);
    }
    let client = a.client(Client::builder()).await;
    a.turn(Mood::Dead);
    soon(async {
        while a.links.load(Relaxed) < 2 {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;

    let back = Instant::now();
    a.turn(Mood::Stores);

    assert_eq!(publish(&client).await, Ok(()));
    assert!(back.elapsed() < Duration::from_secs(3));
}

#[tokio::test]
async fn a_broker_in_a_minority_is_left_for_one_that_it_cannot_reach() {
    let ((a, b), neighbour) = (pair(false).await, Fake::start("neighbour").await);
    a.knows(&neighbour, true);
    a.turn(Mood::NoMajority);
    let client = a.client(Client::builder()).await;

    assert_eq!((publish(&client).await, client.broker()), (Ok(()), b.offer.name.clone()));
    assert_eq!(neighbour.links.load(Relaxed), 0);
}

#[tokio::test]
async fn without_a_majority_anywhere_the_publisher_is_told_after_few_moves() {
    for (can_reach, others_mood, links) in
        [(true, Mood::NoMajority, 1), (false, Mood::NoMajority, 3), (false, Mood::Stopped, 2)]
    {
        let (a, b) = pair(can_reach).await;
        a.turn(Mood::NoMajority);
        b.turn(others_mood);
        let client = a.client(Client::builder()).await;

        assert!(is_no_majority(publish(&client).await) && is_no_majority(publish(&client).await));
        assert_eq!(a.links.load(Relaxed) + b.links.load(Relaxed), links);

        a.turn(Mood::Stores);
        assert_eq!(publish(&client).await, Ok(()));
    }
}

#[tokio::test]
async fn an_outbox_keeps_what_finds_no_majority() {
    let (a, folder) = (Fake::start("a").await, tempfile::tempdir().unwrap());
    a.turn(Mood::NoMajority);
    let client = a.client(Client::builder().outbox(folder.path())).await;
    let receipt = client.publish(Publication::raw("a", "")).await.unwrap();
    assert!(is_no_majority(soon(client.flush()).await));

    a.turn(Mood::Stores);

    assert!(soon(receipt).await.is_ok());
}
