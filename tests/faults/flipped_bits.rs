//! One flipped bit in each kind of file.

use std::path::{Path, PathBuf};

use tidings_client::admin::DurableOptions;
use tidings_client::{Client, Consumer, Selection, Storage, TopicOptions};
use tidings_store::Effect;
use tidings_store::disk::Disk;

use crate::harness::{publish, replay, soon, story, tell, until_end};
use crate::machine::Machine;
use crate::workload::Workload;

/// Within the checksum of a small file's first copy.
const IN_FIRST_COPY: usize = 9;

impl Machine {
    /// The files of a topic's log whose names end so, in order.
    async fn files(&self, topic: &str, ending: &str) -> Vec<PathBuf> {
        let folder = self.folder_of(topic).await;
        self.disk.list(&folder).unwrap().iter().filter(|it| it.ends_with(ending)).map(|it| folder.join(it)).collect()
    }

    fn offset_of(&self, file: &Path, marker: &str) -> usize {
        memchr::memmem::find(&self.disk.contents(file), marker.as_bytes()).unwrap()
    }

    fn found(&self) -> Vec<(PathBuf, Effect)> {
        let mut found: Vec<_> = self.faults().into_iter().map(|fault| (fault.file, fault.effect)).collect();
        found.sort();
        found
    }
}

#[tokio::test]
async fn the_small_files_are_repaired_and_the_journal_does_without_one_copy() {
    let mut machine = Machine::start().await;
    let client = machine.client().await;
    let workload = Workload::start(machine.url()).await;
    while machine.files("ticks", "checkpoint").await.is_empty() {
        workload.advance(20).await;
    }
    let mut files = ["format", "catalog.document", "carried.document"].map(|name| machine.path(name)).to_vec();
    for (topic, name) in [("orders", "state"), ("ticks", "state"), ("ticks", "checkpoint")] {
        files.push(machine.files(topic, name).await.remove(0));
    }
    client.admin().create_durable("journaled", Selection::new("debits"), DurableOptions::new()).await.unwrap();
    machine.stop().await;
    assert_eq!(machine.found(), []);

    files.iter().for_each(|file| machine.disk.flip_bit(file, IN_FIRST_COPY));
    let journal = machine.path("logs/0-0");
    let journal =
        journal.join(machine.disk.list(&journal).unwrap().iter().rfind(|it| it.ends_with(".segment")).unwrap());
    machine.disk.flip_bit(&journal, machine.offset_of(&journal, "journaled"));
    let mut expected: Vec<_> = files.into_iter().map(|file| (file, Effect::Repaired)).collect();
    expected.push((journal.clone(), Effect::Harmless));
    expected.sort();
    assert_eq!(machine.found(), expected);
    machine.start_again().await;

    workload.advance(20).await;
    workload.finish().await;
    assert_eq!(machine.found(), [(journal, Effect::Harmless)]);
    client.admin().durable("journaled").await.unwrap();
}

#[tokio::test]
async fn a_memory_topic_still_gives_no_position_twice() {
    let mut machine = Machine::start().await;
    let client = machine.client().await;
    client.admin().create_topic("prices", TopicOptions::new().storage(Storage::Memory)).await.unwrap();
    let before = publish(&client, "prices", "1").await;
    let reserved = machine.files("prices", "reserved").await.remove(0);
    machine.crash(None).await;

    machine.disk.flip_bit(&reserved, IN_FIRST_COPY);
    assert_eq!(machine.found(), [(reserved, Effect::Repaired)]);
    machine.start_again().await;

    assert!(publish(&client, "prices", "2").await > before);
    assert_eq!(machine.found(), []);
}

/// Several segments of 60 messages in all, each of which names its position.
async fn with_segments() -> (Machine, Client) {
    let machine = Machine::start().await;
    let client = machine.client().await;
    client.admin().create_topic("orders", TopicOptions::new().max_size(1 << 20)).await.unwrap();
    client.admin().create_durable("billing", Selection::new("orders"), DurableOptions::new()).await.unwrap();
    for position in 1..=60 {
        publish(&client, "orders", format!("order {position} {}", "x".repeat(10_000))).await;
    }
    (machine, client)
}

#[tokio::test]
async fn only_the_bad_index_is_rebuilt() {
    let (mut machine, client) = with_segments().await;
    let indexes = machine.files("orders", ".index").await;
    assert!(indexes.len() > 2);
    machine.stop().await;

    machine.disk.flip_bit(&indexes[1], 30);
    assert_eq!(machine.found(), [(indexes[1].clone(), Effect::Repaired)]);
    machine.disk.controls().created.clear();
    machine.start_again().await;

    assert_eq!(replay(&client, Selection::replay("orders")).await.len(), 60);
    let created = machine.disk.controls().created.clone();
    assert!(created.iter().filter(|file| file.extension().is_some_and(|it| it == "index")).eq([&indexes[1]]));
    assert_eq!(machine.found(), []);
}

#[tokio::test]
async fn a_spoilt_message_is_never_delivered_and_all_who_miss_it_are_told() {
    let (mut machine, client) = with_segments().await;
    let segments = machine.files("orders", ".segment").await;
    machine.crash(None).await;

    for (segment, marker) in [(&segments[0], "order 3 "), (segments.last().unwrap(), "order 60 ")] {
        machine.disk.flip_bit(segment, machine.offset_of(segment, marker));
    }
    let lost: Vec<_> = machine.faults().into_iter().map(|fault| fault.lost_positions.unwrap()).collect();
    assert_eq!(lost, [3..4, 60..61]);
    machine.start_again().await;

    assert_eq!(publish(&client, "orders", "next").await, 61);
    let told = |n| if [3, 60].contains(&n) { format!("orders {n}-{n} lost to Damage") } else { format!("orders {n}") };
    let expected: Vec<_> = (1..=61).map(told).collect();
    let replayed = until_end(soon(client.subscribe(Selection::replay("orders"))).await.unwrap()).await;
    assert_eq!(replayed.iter().map(tell).collect::<Vec<_>>(), expected);
    let mut billing =
        client.subscribe(Selection::new("orders").consumed_by(Consumer::durable("billing"))).await.unwrap();
    assert_eq!(story(&mut billing, 61).await, expected);
}
