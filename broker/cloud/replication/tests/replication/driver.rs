//! The driver, over lines within one process.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tidings_replication::{Host, News, Replica, Replication, Settings};
use tidings_store::{DataFolder, LogId};
use tidings_transport::Line;
use tidings_wire::Code;
use tidings_wire::admin::BrokerId;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::cloud::{FOLDER, LOG, Owner, ids, message, plan};
use crate::simulated_disk::SimulatedDisk;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Network {
    brokers: Mutex<BTreeMap<u64, Replication>>,
    /// Each passes on one line, which breaks when it ends.
    relays: Mutex<JoinSet<()>>,
    dialled: AtomicUsize,
}

impl Network {
    fn start(self: &Arc<Self>, n: u64) -> (Replication, Arc<DataFolder>) {
        let folder = Arc::new(DataFolder::open_on(Arc::new(SimulatedDisk::default()), Path::new(FOLDER)).unwrap());
        let network = self.clone();
        let host = Host::new(BrokerId(n), folder.clone(), Settings::default());
        let replication = Replication::new(host, Box::new(move |to, _| network.dial(n, to)));
        self.brokers.lock().insert(n, replication.clone());
        self.tell_reachability();
        (replication, folder)
    }

    fn dial(&self, from: u64, to: BrokerId) -> Line {
        let ((near, mut entrance), (exit, far)) = (Line::pair(), Line::pair());
        self.dialled.fetch_add(1, Ordering::Relaxed);
        if let Some(peer) = self.brokers.lock().get(&to.0) {
            peer.accept(BrokerId(from), far);
        }
        self.relays.lock().spawn(async move {
            let _open = (&entrance.sender, &exit.receiver);
            while let Some(packet) = entrance.receiver.recv().await
                && exit.sender.send(packet).await.is_ok()
            {}
        });
        near
    }

    fn tell_reachability(&self) {
        let brokers = self.brokers.lock().clone();
        brokers.values().for_each(|broker| broker.set_reachable(brokers.keys().copied().map(BrokerId).collect()));
    }

    async fn stop(&self, n: u64) {
        let broker = self.brokers.lock().remove(&n).unwrap();
        broker.stop().await;
        self.tell_reachability();
    }
}

struct Topic {
    replica: Replica,
    owner: Owner,
}

impl Topic {
    fn start(broker: &Replication, log: LogId, voters: &[u64]) -> Self {
        Self { replica: broker.start(log, plan(voters)), owner: Owner::default() }
    }

    async fn until(&mut self, is_done: impl Fn(&Owner) -> bool) {
        while !is_done(&self.owner) {
            let news = tokio::time::timeout(PATIENCE, self.replica.news()).await.unwrap();
            if matches!(news, News::Yield) {
                self.replica.yielded();
            }
            self.owner.hear(news);
        }
    }

    async fn publish(&mut self, text: &str) {
        self.until(|owner| owner.term.is_some()).await;
        self.replica.propose(message(text)).unwrap();
        self.until(|owner| owner.has(text)).await;
    }
}

fn three() -> (Arc<Network>, [Replication; 3], [Topic; 3]) {
    let network = Arc::<Network>::default();
    let brokers = [1, 2, 3].map(|n| network.start(n).0);
    let topics = brokers.each_ref().map(|broker| Topic::start(broker, LOG, &[1, 2, 3]));
    (network, brokers, topics)
}

#[tokio::test]
async fn messages_survive_broken_lines_and_the_leaders_end() {
    let (network, _, [mut first, mut second, mut third]) = three();
    first.publish("one").await;
    network.relays.lock().abort_all();
    first.publish("two").await;
    second.until(|owner| owner.has("two")).await;
    network.stop(1).await;
    assert_eq!(first.replica.propose(message("late")).unwrap_err().code, Code::NotLeader);
    first.until(|owner| owner.reader.is_none()).await;
    second.publish("three").await;
    third.until(|owner| owner.has("three")).await;
    assert_eq!(third.owner.state, "one\ntwo\nthree\n");
}

#[tokio::test]
async fn trimmed_log_moves_to_another_broker_with_its_checkpoint() {
    let network = Arc::<Network>::default();
    let [(old, old_folder), (new, _)] = [1, 2].map(|n| network.start(n));
    let [mut first, mut second] = [&old, &new].map(|broker| Topic::start(broker, LOG, &[1]));
    first.publish("trimmed").await;
    let next_index = first.owner.next_index;
    assert!(first.replica.save_checkpoint(next_index, first.owner.checkpoint()).await);
    assert_eq!(first.replica.trim_before(next_index).await.unwrap().first_position, 2);
    first.publish("kept").await;
    assert!(!second.replica.save_checkpoint(1, Vec::new()).await);

    [&old, &new].into_iter().for_each(|broker| broker.set_plan(LOG, plan(&[2])));
    tokio::join!(first.until(|owner| owner.reader.is_none()), second.publish("moved"));
    assert_eq!(second.owner.state, "trimmed\nkept\nmoved\n");
    old.status(LOG).unwrap().wait_for(|status| !status.has_files).await.unwrap();
    assert_eq!(old_folder.logs().unwrap(), []);
    let holdings = old.survey(LOG).await;
    assert_eq!((holdings[&BrokerId(1)], holdings[&BrokerId(2)].unwrap().next_position), (None, 4));
    assert_eq!(new.status(LOG).unwrap().borrow().voters, ids(&[2]));
}

#[tokio::test]
async fn group_that_waits_for_its_disk_holds_up_no_other() {
    let (_network, brokers, [mut slow, _second, _third]) = three();
    slow.publish("before").await;
    let ((began, has_begun), (release, released)) = (oneshot::channel(), oneshot::channel::<()>());
    slow.replica.inspect(move |_| _ = began.send(()).map(|()| released.blocking_recv()));
    has_begun.await.unwrap();
    slow.replica.propose(message("meanwhile")).unwrap();

    let mut others = brokers.each_ref().map(|broker| Topic::start(broker, LogId { topic: 8, shard: 0 }, &[1, 2, 3]));
    others[0].publish("not held up").await;
    drop(release);
    slow.until(|owner| owner.has("meanwhile")).await;
}

#[tokio::test]
async fn owner_that_reads_no_news_for_a_while_misses_none() {
    let (_network, _, [mut first, mut second, _third]) = three();
    first.publish("first").await;
    for n in 0..12 {
        first.replica.propose(message(&format!("{n:02}").repeat(512 << 10))).unwrap();
    }
    let end = first.replica.proposed().next_index;
    first.until(|owner| owner.next_index == end).await;
    second.until(|owner| owner.next_index == end).await;
    assert!(second.owner.state == first.owner.state);
}

#[tokio::test]
async fn many_groups_share_two_lines_a_peer_and_are_removed_with_their_files() {
    let network = Arc::<Network>::default();
    let brokers = [1, 2].map(|n| network.start(n));
    let logs = || (1..=50).map(|topic| LogId { topic, shard: 0 });
    let start = |log| brokers.each_ref().map(|(broker, _)| Topic::start(broker, log, &[1, 2]));
    let mut topics: Vec<_> = logs().map(start).collect();
    for [leader, _] in &mut topics {
        leader.publish("one").await;
    }
    assert!(network.dialled.load(Ordering::Relaxed) <= 4);
    for log in logs() {
        brokers[0].0.remove(log).await.unwrap();
    }
    assert_eq!(brokers[0].1.logs().unwrap(), []);
}

#[tokio::test]
async fn leader_that_panics_resigns_and_comes_back() {
    let (_network, _, [mut first, _second, _third]) = three();
    first.publish("before").await;
    first.replica.inspect(|_| panic!("a planted fault"));
    first.until(|owner| owner.reader.is_none()).await;
    first.publish("after").await;
    assert_eq!(first.owner.state, "before\nafter\n");
}
