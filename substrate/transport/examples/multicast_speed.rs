//! Compares multicast with a TCP connection to each receiver, between hosts in network namespaces. It needs root.
//!
//! `multicast_speed [sealed] [offload] [loss] [all]`: with keys, with interfaces that pass batches whole, with 1% loss
//! at every host, and with every host sending to all the others.

#![allow(clippy::unwrap_used, reason = "a measurement that fails has nothing to say")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tidings_network::{Host, INTERFACE, Lan};
use tidings_transport::mcast::{Event, Group, Options, Receiver, Sender, Station};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const FLUSH: usize = 64_000;
const FLUSHES: usize = 500;

fn is_chosen(word: &str) -> bool {
    std::env::args().any(|it| it == word)
}

/// The processor time of the one thread that runs a host's tasks, with what the kernel has done on it.
async fn processor_time(host: &Host) -> Duration {
    let text = host.run(async { std::fs::read_to_string("/proc/thread-self/schedstat").unwrap() }).await;
    Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap())
}

/// `work` gives the flushes that were lost.
async fn measure(name: &str, sender: &Host, flushes: usize, work: impl Future<Output = u64>) {
    let (start, used, traffic) = (Instant::now(), processor_time(sender).await, sender.traffic());
    let lost = work.await;
    let (bytes, time) = ((FLUSH * flushes) as f64, start.elapsed().as_secs_f64());
    let cost = (processor_time(sender).await - used).as_nanos() as f64 / bytes;
    let wire = (sender.traffic() - traffic).sent_bytes as f64 / bytes;
    let rate = bytes / time / 1e6;
    println!("{name:14} {rate:6.1} MB/s from a sender, {cost:6.2} µs a KB, {wire:6.3} bytes a byte, {lost} lost");
}

async fn drain(mut receiver: Receiver, flushes: usize) -> u64 {
    let (mut next, mut lost) = (1, 0);
    while next <= flushes as u64 {
        match receiver.recv().await {
            Event::Flush(number, _) => next = number + 1,
            Event::Lost(numbers) => (next, lost) = (numbers.end, lost + numbers.end - numbers.start),
            Event::Silent => panic!("the sender is silent"),
        }
    }
    lost
}

async fn pour(sender: Arc<Sender>, flushes: usize) -> u64 {
    let flush = vec![7; FLUSH];
    for _ in 0..flushes {
        sender.send(&flush).await.unwrap();
    }
    0
}

/// The first `senders` hosts send to all the others.
async fn multicast(hosts: &[Host], senders: usize) {
    let open = |host: &Host| {
        let address = host.v4().into();
        host.spawn(async move { Station::open(Group::new(([239, 255, 74, 53], 7455).into(), address)?) })
    };
    let stations: Vec<_> = join_all(hosts.iter().map(open)).await.into_iter().map(|it| it.unwrap().unwrap()).collect();
    let (options, flushes) = (Options::default().sealed(is_chosen("sealed")), FLUSHES / senders);
    let senders: Vec<_> = stations[..senders].iter().map(|station| Arc::new(station.sender(options))).collect();
    let mut tasks = Vec::new();
    for (from, sender) in senders.iter().enumerate() {
        for (_, (host, station)) in hosts.iter().zip(&stations).enumerate().filter(|&(to, _)| to != from) {
            let receiver = host.within(|| station.receiver(&sender.pass())).unwrap();
            assert!(receiver.heard().await);
            tasks.push(host.spawn(drain(receiver, flushes)));
        }
    }
    let work = async {
        tasks.extend(senders.iter().zip(hosts).map(|(sender, host)| host.spawn(pour(sender.clone(), flushes))));
        join_all(tasks).await.into_iter().map(Result::unwrap).sum()
    };
    measure(&format!("mcast {} to {}", senders.len(), hosts.len() - 1), &hosts[0], flushes, work).await;
    println!("{:14} {:?}", "", senders[0].statistics());
}

async fn tcp(hosts: &[Host]) {
    let (mut streams, mut tasks) = (Vec::new(), Vec::new());
    for host in &hosts[1..] {
        let listener = host.run(TcpListener::bind((host.v4(), 0))).await.unwrap();
        streams.push(hosts[0].run(TcpStream::connect(listener.local_addr().unwrap())).await.unwrap());
        tasks.push(host.spawn(async move {
            let (mut stream, mut buffer) = (listener.accept().await.unwrap().0, vec![0; 256 << 10]);
            while stream.read(&mut buffer).await.unwrap() > 0 {}
        }));
    }
    let pour = async |mut stream: TcpStream| {
        let flush = vec![7; FLUSH];
        for _ in 0..FLUSHES {
            stream.write_all(&flush).await.unwrap();
        }
    };
    let work = async {
        tasks.extend(streams.into_iter().map(|stream| hosts[0].spawn(pour(stream))));
        join_all(tasks).await.into_iter().for_each(Result::unwrap);
        0
    };
    measure(&format!("tcp 1 to {}", hosts.len() - 1), &hosts[0], FLUSHES, work).await;
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for receivers in [4, 10] {
        let lan = Lan::new(receivers + usize::from(!is_chosen("all")));
        for host in lan.hosts() {
            if is_chosen("offload") {
                host.ip(&format!("link set {INTERFACE} gso_max_segs 65535"));
            }
            if is_chosen("loss") {
                host.lose(0.01);
            }
        }
        if is_chosen("all") {
            multicast(lan.hosts(), receivers).await;
        } else {
            multicast(lan.hosts(), 1).await;
            tcp(lan.hosts()).await;
        }
    }
}
