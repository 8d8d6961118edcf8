//! Peer domains, as processes of `tidings domain` on hosts of their own.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tidings_network::{Faults, Host, Lan, Wire, is_available};

use crate::harness::{Broker, Outcome, Process, Shell};
use crate::secure::Secure;

const SECRET: &str = "correct horse battery staple";

/// `line` is what follows `tidings domain`.
fn start(shell: &Shell, host: &Host, input: &str, line: &str) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidings"));
    host.within(|| shell.start(command.arg("domain").args(line.split(' ')), input.as_bytes(), line))
}

/// A member of `plant` that has joined.
async fn member(shell: &Shell, host: &Host, name: &str, flags: &str) -> Process {
    let mut process = start(shell, host, "", &format!("plant --name {name} {flags}"));
    process.printed("* list").await;
    process
}

/// Waits until the latest list is this one.
async fn lists(process: &mut Process, names: &str) {
    crate::harness::eventually(&format!("the list is {names}"), async || {
        let lines = process.printed("* list").await.lines();
        lines.iter().rfind(|line| line.starts_with("* list")).is_some_and(|line| line.ends_with(&format!(": {names}")))
    })
    .await;
}

fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("{number:01000}\n")).collect()
}

/// The lines that came from one member.
fn lines_from(outcome: &Outcome, name: &str) -> String {
    let prefix = format!("{name}: ");
    outcome.lines().iter().filter_map(|line| Some(format!("{}\n", line.strip_prefix(&prefix)?))).collect()
}

/// Each host sends so many lines to all, and must get all of the others'.
async fn exchange(shell: &Shell, hosts: &[&Host], count: usize, flags: &str) {
    let (input, size) = (numbered(count), hosts.len());
    let line = |index| format!("plant --name m{index} --wait-for {size} --count {} {flags}", count * (size - 1));
    let mut members: Vec<_> = (0..size).map(|index| start(shell, hosts[index], &input, &line(index))).collect();
    for (index, member) in members.iter_mut().enumerate() {
        let outcome = member.wait().await.ok();
        for other in (0..size).filter(|&other| other != index) {
            assert!(lines_from(&outcome, &format!("m{other}")) == input, "m{index} lacks lines of m{other}");
        }
    }
}

#[tokio::test]
async fn members_find_each_other_by_multicast_and_the_oldest_succeeds_a_killed_coordinator() {
    if !is_available() {
        return;
    }
    let (shell, lan) = (Shell::new(), Lan::new(4));
    let mut stranger = start(&shell, lan.host(3), "", "office --name stranger --insecure");
    let ann = member(&shell, lan.host(0), "ann", "--insecure").await;
    let mut bob = member(&shell, lan.host(1), "bob", "--insecure").await;
    let mut cy = member(&shell, lan.host(2), "cy", "--insecure").await;
    lists(&mut cy, "ann, bob, cy").await;
    lists(&mut bob, "ann, bob, cy").await;

    ann.signal(Signal::KILL);
    cy.printed("* ann has vanished").await;
    lists(&mut cy, "bob, cy").await;
    start(&shell, lan.host(0), "hello\n", "plant --name dee --insecure --to cy --count 0").wait().await.ok();
    cy.printed("bob, cy, dee\ndee (to you): hello\n").await;
    lists(&mut bob, "bob, cy").await;
    assert_eq!(stranger.printed("* list").await.lines(), ["* list 1: stranger"]);
}

#[tokio::test]
async fn the_halves_of_a_healed_partition_merge() {
    if !is_available() {
        return;
    }
    let (shell, lan) = (Shell::new(), Lan::new(2));
    let mut members = Vec::new();
    for (index, name) in ["ann", "bob", "cy", "dee"].into_iter().enumerate() {
        members.push(member(&shell, lan.host(index % 2), name, "--insecure").await);
    }
    lists(&mut members[3], "ann, bob, cy, dee").await;
    lan.host(0).block_from(lan.host(1));
    lan.host(1).block_from(lan.host(0));
    lists(&mut members[2], "ann, cy").await;
    lists(&mut members[3], "bob, dee").await;
    lan.hosts().iter().for_each(Host::mend);
    for member in &mut members {
        lists(member, "ann, bob, cy, dee").await;
    }
}

#[tokio::test]
async fn a_member_behind_a_firewall_is_reached_through_another() {
    if !is_available() {
        return;
    }
    let (shell, lan) = (Shell::new(), Lan::new(3));
    let [open, relay, hidden] = [0, 1, 2].map(|index| lan.host(index));
    open.block_from(hidden);
    hidden.block_from(open);
    hidden.block("tcp flags == syn");
    hidden.block_multicast();
    let seed = format!("tcp://{}:7500", relay.v4());
    exchange(&shell, &[open, relay, hidden], 500, &format!("--insecure --listen tcp://0.0.0.0:7500 --seed {seed}"))
        .await;
    assert!(hidden.dropped() > 0, "nobody has tried the firewall");
}

#[tokio::test]
async fn a_message_to_all_leaves_its_sender_once_where_multicast_arrives() {
    if !is_available() {
        return;
    }
    let (shell, lan, input) = (Shell::new(), Lan::new(6), numbered(10_000));
    let line = |name| format!("plant --name {name} --insecure --patience 10s --count 10000");
    // The last one hears the beacons, and no messages.
    lan.host(5).block("udp dport 7457");
    let mut receivers: Vec<_> = (1..6).map(|index| start(&shell, lan.host(index), "", &line(index))).collect();
    let flags = "plant --name sender --insecure --patience 10s --wait-for 6 --count 0";
    start(&shell, lan.host(0), &input, flags).wait().await.ok();
    for receiver in &mut receivers {
        assert!(lines_from(&receiver.wait().await.ok(), "sender") == input);
    }
    // One copy is for the group and one for the deaf. The first window may go by line to all.
    let copies = lan.host(0).traffic().sent_bytes as f64 / input.len() as f64;
    assert!((2.0..4.0).contains(&copies), "{copies} copies were sent to 5 members");
}

#[tokio::test]
async fn all_arrives_in_order_although_a_tenth_of_the_packets_is_lost() {
    if !is_available() {
        return;
    }
    let (shell, lan) = (Shell::new(), Lan::new(3));
    lan.hosts().iter().for_each(|host| host.lose(0.1));
    exchange(&shell, &lan.hosts().iter().collect::<Vec<_>>(), 1000, "--insecure --patience 20s").await;
    assert!(lan.hosts().iter().all(|host| host.dropped() > 0));
}

#[tokio::test]
async fn a_secret_keeps_strangers_out_and_messages_unreadable() {
    if !is_available() {
        return;
    }
    let (shell, wire) = (Shell::new(), Wire::new(Faults::default()));
    let [here, there] = wire.hosts();
    shell.write("right", format!("{SECRET}\n"));
    shell.write("wrong", "another secret entirely");
    wire.record();
    let mut ann = member(&shell, here, "ann", "--secret-file right --listen tcp://0.0.0.0:7500").await;
    let line = format!("plant --name eve --secret-file wrong --seed tcp://{}:7500", here.v4());
    let mut eve = start(&shell, there, "", &line);
    let input = ("confidential ".repeat(80) + "\n").repeat(4000) + "the end\n";
    start(&shell, there, &input, "plant --name bob --secret-file right --wait-for 2 --count 0").wait().await.ok();

    eve.wait().await.exits(1).says("another domain name, secret or key management center");
    assert!(!ann.printed("bob: the end").await.text().contains("eve"));
    let packets = wire.recorded();
    assert!(packets.iter().map(Vec::len).sum::<usize>() > input.len());
    // The first byte of an IPv4 packet's destination.
    assert!(packets.iter().any(|packet| packet.len() > 1400 && packet[16] == 239), "nothing went by multicast");
    assert!(packets.iter().all(|packet| memchr::memmem::find(packet, b"confidential").is_none()));
}

#[tokio::test]
async fn only_identities_in_force_in_the_same_cloud_are_members() {
    let (mut cloud, other) = tokio::join!(Secure::start(), Secure::start());
    for name in ["ann", "bob", "cy"] {
        cloud.enrol(name, &[]).await;
    }
    other.enrol("eve", &[]).await;
    let line = "domain plant --listen tcp://127.0.0.1:0 --no-multicast";
    let mut ann = cloud.launch_as("ann", line);
    let said = ann.printed("* list").await.stderr;
    let line = &format!("{line} --seed {}", said.lines().find_map(|line| line.strip_prefix("listening ")).unwrap());
    let mut bob = cloud.launch_as("bob", line);
    lists(&mut bob, "ann, bob").await;
    let _cy = cloud.launch_as("cy", line);
    lists(&mut ann, "ann, bob, cy").await;
    other.run_as("eve", line).await.exits(1).says("key management center");
    cloud.run_as("admin", line).await.exits(1).says("an admin's identity cannot join");

    cloud.run("identity revoke cy").await.ok();
    lists(&mut ann, "ann, bob").await;
    lists(&mut bob, "ann, bob").await;
    cloud.run_as("cy", line).await.exits(1).says("does not vouch for `cy`");
    assert!(!ann.printed("* list").await.text().contains("bob has vanished"));

    cloud.stop().await;
    bob.signal(Signal::TERM);
    bob.wait().await.ok();
    lists(&mut ann, "ann").await;
}

#[tokio::test]
async fn events_are_printed_as_json_and_nothing_goes_beyond_loopback_unasked() {
    let shell = Shell::new();
    shell.run("domain plant --listen tcp://0.0.0.0:0").await.exits(2).says("--insecure");
    let mut ann = shell.launch("domain plant --name ann --no-multicast --json --count 2");
    let said = ann.printed("members").await.stderr;
    let seed = said.trim().strip_prefix("listening ").unwrap();
    shell.pipe(b"<a/>\n\xff", &format!("domain plant --name bob --seed {seed} --count 0")).await.ok();
    let events = ann.wait().await.ok().json();
    assert_eq!((&events[1]["number"], &events[1]["members"][1]["name"]), (&json!(2), &json!("bob")));
    let id = &events[1]["members"][1]["id"];
    assert_eq!(events[2], json!({ "event": "message", "from": "bob", "id": id, "to_all": true, "body": "<a/>" }));
    assert_eq!(events[3]["body_base64"], "/w==");
}

#[tokio::test]
async fn a_broker_is_no_seed() {
    let broker = Broker::start().await;
    broker.run(&format!("domain plant --seed {}", broker.url)).await.exits(1).says("a broker answers there");
}
