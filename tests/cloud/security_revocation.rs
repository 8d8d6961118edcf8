//! A subscriber loses its right, in each way that there is, while others publish and read through the whole cloud.
//!
//! Time is counted in eras. One ends the moment a revocation returns, and each message bears that of its publishing.

use std::cell::Cell;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tidings_client::admin::Mode;
use tidings_client::keys::Grant;
use tidings_client::{Client, Code, Consumer, Error, Headers, Item, Publication, Selection, Start, Subscription};
use tidings_client::{Timestamp, TopicInfo};
use tidings_wire::Record;

use crate::harness::{eventually, messages, refusal, soon};
use crate::insider::{HeldKeys, Wire};
use crate::rig::{Cloud, replicas};

/// Nothing returns when a grant lapses, so its era ends this much later.
const BOUND: Duration = Duration::from_secs(2);
/// So little that a replay cannot run ahead of its reader.
const WINDOW: u32 = 2 << 10;
const BURST: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    Grant,
    Team,
    Identity,
    Expiry,
    /// The topic's leader is killed just before the grant is revoked.
    GrantWithoutLeader,
    /// And just after.
    GrantAndThenLeader,
}

#[derive(Default)]
struct Clock {
    era: Cell<i64>,
    /// Of the present era, by each publisher.
    stored: [Cell<u64>; 3],
    is_over: Cell<bool>,
}

impl Clock {
    /// Returns the era that has ended.
    fn turn(&self) -> i64 {
        self.stored.iter().for_each(|count| count.set(0));
        self.era.replace(self.era.get() + 1)
    }

    async fn all_have_stored(&self, count: u64) {
        eventually("all publishers go on", async || self.stored.iter().all(|stored| stored.get() >= count)).await;
    }
}

fn era_of(headers: Headers<'_>) -> i64 {
    headers.get("era").unwrap().to_string().parse().unwrap()
}

fn body(publisher: usize, number: usize) -> String {
    format!("<m by='{publisher}' n='{number}'/>")
}

/// Returns the position of each message, none of which may be refused.
async fn keep_publishing(client: Client, publisher: usize, clock: &Clock) -> Vec<u64> {
    let mut positions = Vec::new();
    while !clock.is_over.get() {
        let (era, mut receipts) = (clock.era.get(), Vec::new());
        for number in positions.len()..positions.len() + BURST as usize {
            let body = body(publisher, number);
            receipts.push(soon(client.publish(Publication::xml("feed", &body).header("era", era))).await.unwrap());
        }
        positions.extend(soon(join_all(receipts)).await.into_iter().map(|receipt| receipt.unwrap().position));
        clock.stored[publisher].update(|count| count + if era == clock.era.get() { BURST } else { 0 });
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
    positions
}

/// Reads until it is cut off, which must be before any message of a later era, and before the end of a replay.
async fn assert_cut_off(mut subscription: Subscription, last_era: &Cell<i64>, who: String) {
    loop {
        match soon(subscription.next()).await {
            Some(Ok(Item::Message(message))) => {
                assert!(era_of(message.headers()) <= last_era.get(), "{who} got {message:?}");
                message.ack();
            }
            Some(Err(Error::Refused(refusal))) if refusal.code == Code::Denied => return,
            other => panic!("{who} was not cut off, but got {other:?}"),
        }
    }
}

/// Returns the keys that the subscriber had, and the last era that they may open.
async fn lose(cloud: &mut Cloud, loss: Loss, clock: &Clock) -> (HeldKeys, i64) {
    let (name, team) = (format!("{loss:?}").to_lowercase(), ["readers".to_owned()]);
    let (victim, leader) = (cloud.enrol(&name, &[]).await, cloud.leader("feed").await);
    let admin = cloud[cloud.others(leader)[0]].client().await;
    let (keys, grant) = (admin.keys(), |holder| Grant::new(holder, "feed/**").subscribe());
    if loss == Loss::Team {
        soon(keys.add_to_team(&team[0], std::slice::from_ref(&name))).await.unwrap();
    }
    soon(keys.grant(grant(if loss == Loss::Team { &team[0] } else { &name }))).await.unwrap();

    let kills_leader = matches!(loss, Loss::GrantWithoutLeader | Loss::GrantAndThenLeader);
    let (last_era, mut reading, mut resting, mut clients) = (Cell::new(i64::MAX), Vec::new(), Vec::new(), Vec::new());
    for member in cloud.iter().filter(|member| !kills_leader || member.name != cloud[leader].name) {
        let builder = || Client::builder().identity(victim.clone()).fixed_urls();
        let (client, slow) = (builder().connect(&member.url), builder().window(WINDOW).connect(&member.url));
        let (client, slow) = (soon(client).await.unwrap(), soon(slow).await.unwrap());
        let durable = Selection::new("feed").consumed_by(Consumer::durable(format!("at-{}", member.name)));
        for (kind, client, selection) in [
            ("plain", &client, Selection::new("feed")),
            ("durable", &client, durable),
            ("replay", &slow, Selection::replay("feed")),
        ] {
            let mut subscription = soon(client.subscribe(selection)).await.unwrap();
            messages(&mut subscription, 1).await[0].ack();
            let ending = assert_cut_off(subscription, &last_era, format!("{name}'s {kind} at {}", member.name));
            if kind == "replay" { &mut resting } else { &mut reading }.push(ending);
        }
        clients.push(client);
    }
    let held = HeldKeys::of(&victim, &cloud[leader].url, "feed").await;
    let epoch = |topic: &TopicInfo| topic.charter.as_ref().unwrap().epoch;
    let old_epoch = epoch(&soon(admin.admin().topic("feed")).await.unwrap());

    let revoking = async {
        if loss == Loss::GrantWithoutLeader {
            cloud[leader].kill().await;
        }
        match loss {
            Loss::Team => drop(soon(keys.remove_from_team(&team[0], std::slice::from_ref(&name))).await.unwrap()),
            Loss::Identity => drop(soon(keys.revoke_identity(&name)).await.unwrap()),
            Loss::Expiry => {
                let end = Timestamp::now().after(Duration::from_secs(3));
                soon(keys.grant(grant(&name).until(end))).await.unwrap();
                tokio::time::sleep(end.after(BOUND).since(Timestamp::now())).await;
            }
            _ => drop(soon(keys.revoke(&name, "feed/**")).await.unwrap()),
        }
        last_era.set(clock.turn());
        if loss == Loss::GrantAndThenLeader {
            cloud[leader].kill().await;
        }
    };
    tokio::join!(revoking, join_all(reading));
    join_all(resting).await;
    for client in clients {
        refusal(soon(client.subscribe(Selection::replay("feed"))).await, Code::Denied);
    }

    let mut last_era = last_era.get();
    if loss == Loss::Expiry {
        // The KMC changes the keys in its own time.
        for member in cloud.iter() {
            member.topic_when("feed", "has new keys", |topic| epoch(topic) > old_epoch).await;
        }
        last_era = clock.turn();
    }
    clock.all_have_stored(BURST).await;
    if kills_leader {
        cloud[leader].start().await;
        cloud.settle().await;
    }
    (held, last_era)
}

async fn revoke_under_load(losses: &[Loss]) {
    let (mut cloud, clock) = (Cloud::secure("").await, Clock::default());
    cloud.create("feed", replicas(3).mode(Mode::Sealed)).await;
    let publisher = cloud.enrol("publisher", &["feed/** --publish"]).await;
    let mut publishing = Vec::new();
    for (number, member) in cloud.iter().enumerate() {
        let client = soon(Client::builder().identity(publisher.clone()).connect(&member.url)).await.unwrap();
        publishing.push(keep_publishing(client, number, &clock));
    }
    let bystander = cloud.roaming_client(cloud.leader("feed").await).await;
    let mut steady = soon(bystander.subscribe(Selection::new("feed").starting(Start::Oldest))).await.unwrap();

    let revoking = async {
        // Enough that no replay ends by itself.
        clock.all_have_stored(60).await;
        let mut lost = Vec::new();
        for &loss in losses {
            lost.push((loss, lose(&mut cloud, loss, &clock).await));
        }
        clock.is_over.set(true);
        lost
    };
    let (lost, positions) = tokio::join!(revoking, join_all(publishing));

    let total = positions.iter().map(Vec::len).sum();
    let (heard, log) = (messages(&mut steady, total).await, cloud.agreed_log("feed").await);
    assert_eq!(log.len(), total, "a message was stored twice");
    assert!(heard.iter().map(|it| (it.position(), it.body())).eq(log.iter().map(|it| (it.position(), it.body()))));
    for (publisher, positions) in positions.iter().enumerate() {
        assert!(positions.is_sorted(), "the messages of publisher {publisher} are out of order");
        for (number, &position) in positions.iter().enumerate() {
            assert_eq!(String::from_utf8_lossy(log[position as usize - 1].body()), body(publisher, number));
        }
    }

    let records = Wire::open(&cloud.kmc().identity("admin"), &cloud[0].url).await.log("feed").await;
    let records: Vec<_> = records.iter().map(|bytes| Record::read(bytes).unwrap()).collect();
    for (loss, (mut keys, last_era)) in lost {
        assert_eq!(keys.decrypt(&records[0]).as_deref(), Some(log[0].body()), "{loss:?}: the keys never were any good");
        let mut later = records.iter().filter(|record| era_of(record.headers()) > last_era).peekable();
        assert!(later.peek().is_some());
        assert!(later.all(|record| keys.decrypt(record).is_none()), "{loss:?}: an old key opens a later message");
    }
}

#[tokio::test]
async fn whoever_loses_its_right_is_cut_off_everywhere_and_its_keys_open_nothing_later() {
    revoke_under_load(&[Loss::Grant, Loss::Team, Loss::Identity, Loss::Expiry]).await;
}

#[tokio::test]
async fn a_revocation_holds_across_the_death_of_the_leader() {
    revoke_under_load(&[Loss::GrantWithoutLeader, Loss::GrantAndThenLeader]).await;
}
