//! Routers over loopback.

use std::time::Duration;

use bytes::Bytes;
use tidings_routing::{Class, Config, Directory, Router, Service, Status};
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;

use crate::loopback::{broker, reach};

const ECHO: Service = Service(1);

async fn in_time(test: impl Future<Output = ()>) {
    tokio::time::timeout(Duration::from_secs(60), test).await.expect("the test is stuck");
}

/// Brokers 1 and 3, which both dial 2.
async fn chain() -> [Router; 3] {
    let (middle, url) = broker("cloud", 2, &[]);
    let [first, last] = [1, 3].map(|id| broker("cloud", id, &[(2, &url)]).0);
    reach(&first, 3).await;
    reach(&last, 1).await;
    [first, middle, last]
}

fn echo(router: &Router) {
    let mut lines = router.listen(ECHO);
    tokio::spawn(async move {
        while let Some((_, Line { sender, mut receiver })) = lines.recv().await {
            tokio::spawn(async move {
                while let Some(message) = receiver.recv().await {
                    let _ = sender.send(message).await;
                }
            });
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_of_every_size_cross_a_chain_and_come_back() {
    in_time(async {
        let [first, middle, last] = chain().await;
        echo(&last);
        let mut noise = vec![0; 20 << 20];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let noise = Bytes::from(noise);
        let messages = [0, 1, 16 << 10, 65_536, 20 << 20, 5, 1 << 20].map(|length| noise.slice(..length));
        let (Line { sender, mut receiver }, sent) = (first.dial(BrokerId(3), ECHO, Class::Bulk), messages.clone());
        tokio::spawn(async move {
            for message in sent {
                sender.send(message).await.unwrap();
            }
        });
        for message in messages {
            assert!(receiver.recv().await == Some(message));
        }
        assert_eq!(receiver.recv().await, None);
        assert_eq!(first.routes().borrow()[&BrokerId(3)], BrokerId(2));
        let mut links = middle.links();
        links.wait_for(|links| links.iter().filter(|link| link.sent.lines > 21 << 20).count() == 2).await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_lines_each_get_their_own_answer() {
    in_time(async {
        let [first, _middle, last] = chain().await;
        let lines: Vec<_> = (0..5000).map(|_| first.dial(BrokerId(3), ECHO, Class::Urgent)).collect();
        for (number, line) in lines.iter().enumerate() {
            line.sender.send(number.to_string().into()).await.unwrap();
        }
        echo(&last);
        for (number, mut line) in lines.into_iter().enumerate() {
            assert_eq!(line.receiver.recv().await.unwrap(), number.to_string());
        }
    })
    .await;
}

#[tokio::test]
async fn a_line_names_its_opener_and_each_end_sees_the_other_let_go() {
    in_time(async {
        let [first, _middle, last] = chain().await;
        let mut lines = last.listen(ECHO);
        assert!(last.listen(ECHO).recv().await.is_none());
        for (opener, id) in [(&first, 1), (&last, 3)] {
            let line = opener.dial(BrokerId(3), ECHO, Class::Bulk);
            line.sender.send("goodbye".into()).await.unwrap();
            drop(line);
            let (from, mut line) = lines.recv().await.unwrap();
            assert_eq!((from, line.receiver.recv().await), (BrokerId(id), Some("goodbye".into())));
            assert_eq!(line.receiver.recv().await, None);
            line.sender.closed().await;
        }
        assert_eq!(first.dial(BrokerId(9), ECHO, Class::Bulk).receiver.recv().await, None);
    })
    .await;
}

#[tokio::test]
async fn stopping_delivers_what_was_sent_and_then_breaks_the_lines() {
    in_time(async {
        let [first, _middle, last] = chain().await;
        let (mut lines, mut own_lines) = (last.listen(ECHO), first.listen(ECHO));
        let here = first.dial(BrokerId(3), ECHO, Class::Bulk);
        here.sender.send(vec![7; 500_000].into()).await.unwrap();
        first.stop().await;
        assert!(here.sender.is_closed() && first.routes().borrow().is_empty() && own_lines.recv().await.is_none());
        assert_eq!(first.dial(BrokerId(3), ECHO, Class::Bulk).receiver.recv().await, None);

        let (_, mut there) = lines.recv().await.unwrap();
        assert_eq!(there.receiver.recv().await.unwrap().len(), 500_000);
        assert_eq!(there.receiver.recv().await, None);
        assert!(!last.routes().borrow().contains_key(&BrokerId(1)));
    })
    .await;
}

#[tokio::test]
async fn a_status_spreads_and_a_router_ends_with_its_last_clone() {
    in_time(async {
        let (listening, url) = broker("cloud", 1, &[]);
        let (router, mut directory) = (Router::start(Config::new("cloud", BrokerId(2))), Directory::default());
        directory.seeds.push(url);
        router.set_directory(directory);
        let mut status = Status::default();
        (status.load, status.is_open) = (40, true);
        router.set_status(status);
        let mut view = listening.view();
        view.wait_for(|view| view.reachable.values().any(|remote| remote.status == status)).await.unwrap();
        drop(router);
        view.wait_for(|view| view.reachable.is_empty()).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_removed_broker_is_refused_and_learns_why() {
    in_time(async {
        let ((member, url), mut directory) = (broker("cloud", 1, &[]), Directory::default());
        directory.removed.insert(BrokerId(2));
        member.set_directory(directory);
        let (former, _) = broker("cloud", 2, &[(1, &url)]);
        former.view().wait_for(|view| view.is_removed).await.unwrap();
        assert!(member.routes().borrow().is_empty());
    })
    .await;
}
