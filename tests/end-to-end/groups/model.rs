//! A group under random verdicts, departures and restarts, beside a plain account of what it must do.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::select_all;
use tidings_client::Client;
use tidings_client::admin::DurableOptions;
use tidings_wire::{Notice, Verdict};

use super::member;
use crate::harness::consuming::{BareConsumer, Ending, Heard, MOMENT, describe, header, jobs, store_jobs, stored};
use crate::harness::{Broker, eventually};

const ATTEMPTS: u16 = 3;
const STEPS: usize = 700;

/// A message that is neither acknowledged nor dead.
struct Open {
    /// A range, because a crash may forget the last delivery.
    earlier_deliveries: RangeInclusive<u16>,
    failures: u16,
}

struct Member {
    link: BareConsumer,
    room: usize,
    /// In the order in which they came.
    held: Vec<u64>,
}

struct Trial {
    broker: Broker,
    client: Client,
    random: fastrand::Rng,
    members: Vec<Member>,
    published: u64,
    open: BTreeMap<u64, Open>,
    /// With the reason.
    dead: Vec<(u64, String)>,
}

#[tokio::test]
async fn a_group_does_what_its_model_does() {
    let broker = Broker::start().await;
    let (client, random) = (broker.client().await, fastrand::Rng::with_seed(3));
    let (members, open, dead) = Default::default();
    let mut trial = Trial { broker, client, random, members, published: 0, open, dead };
    trial.publish().await;
    trial.join().await;

    for step in 0..STEPS {
        trial.settle().await;
        let deed = trial.act().await;
        // Shown only if the test fails.
        println!("{step}: {deed}");
    }

    trial.settle().await;
    let letters = stored(&trial.client, "dead-letters/d").await;
    let mut letters: Vec<(u64, _)> =
        letters.iter().map(|it| (header(it, "dead-position").parse().unwrap(), header(it, "dead-reason"))).collect();
    letters.sort();
    trial.dead.sort();
    assert_eq!(letters, trial.dead);
    for reason in ["rejected", "attempts", "disconnect"] {
        assert!(letters.iter().any(|(_, given)| given == reason), "the seed never led to `{reason}`");
    }
}

impl Trial {
    async fn act(&mut self) -> String {
        let who = self.random.usize(..self.members.len());
        let held = self.random.choice(&self.members[who].held).copied();
        match (self.random.u8(..100), held) {
            (0..3, _) => {
                let ending = Ending::BOTH[self.random.usize(..2)];
                self.restart(ending).await;
                format!("{ending:?}")
            }
            (3..13, _) if self.members.len() < 4 => {
                self.join().await;
                "a member joins".to_owned()
            }
            (13..22, _) => {
                self.disconnect(who).await;
                format!("member {who} disconnects")
            }
            (22..26, Some(_)) => {
                let position = self.random.choice(self.open.keys()).copied().unwrap();
                self.judge(who, Verdict::Done, position).await
            }
            (26..42, Some(position)) => self.judge(who, Verdict::Done, position).await,
            (42..76, Some(position)) => self.judge(who, Verdict::Retry("again"), position).await,
            (76..80, Some(position)) => self.judge(who, Verdict::Reject("never"), position).await,
            (80..90, Some(position)) => self.judge(who, Verdict::Release, position).await,
            _ => {
                self.publish().await;
                format!("published up to {}", self.published)
            }
        }
    }

    async fn publish(&mut self) {
        let count = self.random.usize(1..=4);
        store_jobs(&self.client, count).await;
        for _ in 0..count {
            self.published += 1;
            self.open.insert(self.published, Open { earlier_deliveries: 0..=0, failures: 0 });
        }
    }

    async fn join(&mut self) {
        let options = DurableOptions::new().ack_deadline(Duration::ZERO).backoff(MOMENT).max_attempts(ATTEMPTS);
        let room = self.random.usize(1..=4);
        let link = BareConsumer::attach(&self.broker, jobs(), member(options).in_flight(room as u32)).await;
        self.members.push(Member { link, room, held: Vec::new() });
    }

    async fn judge(&mut self, who: usize, verdict: Verdict<'_>, position: u64) -> String {
        self.members[who].link.say(verdict, position..position + 1).await;
        self.members[who].link.sync().await;
        self.members.iter_mut().for_each(|member| member.held.retain(|&held| held != position));
        match verdict {
            Verdict::Done => drop(self.open.remove(&position)),
            Verdict::Retry(_) => self.comes_back(position, Some("attempts")),
            Verdict::Reject(_) => self.comes_back(position, Some("rejected")),
            _ => {}
        }
        format!("member {who} says {verdict:?} of {position}")
    }

    async fn disconnect(&mut self, who: usize) {
        let Member { held, link, .. } = self.members.remove(who);
        drop(link);
        for (nth, position) in held.into_iter().enumerate() {
            self.comes_back(position, (nth == 0).then_some("disconnect"));
        }
        let is_noticed = async || describe(&self.client, "d").await.consumers.len() == self.members.len();
        eventually("the broker notices", is_noticed).await;
        if self.members.is_empty() {
            self.join().await;
        }
    }

    async fn restart(&mut self, ending: Ending) {
        self.members[0].link.sync().await;
        self.client = ending.restart(&mut self.broker).await;
        let held: Vec<_> = self.members.drain(..).flat_map(|member| member.held).collect();
        if ending == Ending::Stop {
            held.into_iter().for_each(|position| self.comes_back(position, None));
        } else {
            for (position, Open { earlier_deliveries: earlier, .. }) in &mut self.open {
                *earlier = 1.max(*earlier.start())..=1.max(earlier.end() + u16::from(held.contains(position)));
            }
        }
        self.join().await;
    }

    fn comes_back(&mut self, position: u64, failure: Option<&str>) {
        let Open { earlier_deliveries: earlier, failures } = self.open.get_mut(&position).unwrap();
        *earlier = earlier.start() + 1..=earlier.end() + 1;
        *failures += u16::from(failure.is_some());
        if let Some(reason) = failure.filter(|&reason| reason == "rejected" || *failures == ATTEMPTS) {
            self.open.remove(&position);
            self.dead.push((position, reason.to_owned()));
        }
    }

    /// Takes deliveries until every member is full or every open message is out, and checks each.
    async fn settle(&mut self) {
        let due = self.open.len().min(self.members.iter().map(|member| member.room).sum());
        while self.members.iter().map(|member| member.held.len()).sum::<usize>() < due {
            let (heard, who, _) = select_all(self.members.iter_mut().map(|member| Box::pin(member.link.next()))).await;
            let (position, earlier) = match heard {
                Heard::Message(position, earlier) => (position, earlier),
                Heard::Notice(Notice::Released { .. }) => continue,
                other => panic!("member {who} heard {other:?}"),
            };
            let open = self.open.get_mut(&position).unwrap_or_else(|| panic!("{position} is not owed, and came"));
            assert!(open.earlier_deliveries.contains(&earlier), "{position} came with the count {earlier}");
            assert!(self.members.iter().all(|member| !member.held.contains(&position)), "{position} is out twice");
            open.earlier_deliveries = earlier..=earlier;
            let member = &mut self.members[who];
            member.held.push(position);
            assert!(member.held.len() <= member.room, "member {who} got more than it asked for");
        }
        let agrees = async || {
            let group = describe(&self.client, "d").await;
            (group.lag, group.in_flight) == (self.open.len() as u64, due as u64)
        };
        eventually("the broker's counts are the model's", agrees).await;
    }
}
