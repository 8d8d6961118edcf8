//! Against servers that err as they are told to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use proptest::prelude::*;
use tokio::net::UdpSocket;

use super::*;

/// A server that is an hour ahead of its callers, and the count of their questions. `spoil` edits each answer.
async fn server(spoil: impl Fn(&mut [u8; 48]) + Send + 'static) -> (Ntp, Arc<AtomicUsize>) {
    let (socket, count) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicUsize>::default());
    let (ntp, counted) = (socket.local_addr().unwrap().to_string().parse().unwrap(), count.clone());
    tokio::spawn(async move {
        let mut packet = [0; 48];
        while let Ok((_, caller)) = socket.recv_from(&mut packet).await {
            counted.fetch_add(1, SeqCst);
            let origin = u64::from_be_bytes(*packet.last_chunk().unwrap());
            let time = origin.wrapping_add(3600 << 32);
            packet[..4].copy_from_slice(&[0x24, 2, 6, (-20_i8).cast_unsigned()]);
            packet[24..].copy_from_slice([origin, time, time].map(u64::to_be_bytes).as_flattened());
            // Neither a scrap nor the answer to another question may end the wait.
            for stray in [&[0x24; 48][..], &packet[..20]] {
                socket.send_to(stray, caller).await.unwrap();
            }
            spoil(&mut packet);
            socket.send_to(&packet, caller).await.unwrap();
        }
    });
    (ntp, count)
}

fn kiss(code: &'static [u8; 4]) -> impl Fn(&mut [u8; 48]) {
    move |packet| {
        packet[1] = 0;
        packet[12..16].copy_from_slice(code);
    }
}

async fn questions_in_rounds(rounds: usize, spoil: impl Fn(&mut [u8; 48]) + Send + 'static) -> usize {
    let ((mut ntp, count), clock) = (server(spoil).await, CorrectedClock::new());
    for _ in 0..rounds {
        ntp.correct(&clock).await;
    }
    assert_eq!(clock.status().source, Source::System);
    count.load(SeqCst)
}

#[tokio::test]
async fn the_servers_time_is_taken_and_its_own_error_added() {
    // A root dispersion of two seconds.
    let ((mut ntp, _), clock) = (server(|packet| packet[9] = 2).await, CorrectedClock::new());
    ntp.correct(&clock).await;
    let status = clock.status();
    let inexactness = status.error.unwrap().checked_sub(Duration::from_secs(2)).unwrap();
    assert!(u128::from(status.offset_micros.abs_diff(3_600_000_000)) <= inexactness.as_micros() + 1_000_000);
    assert!(matches!(status.source, Source::Ntp(_)));
}

#[tokio::test]
async fn bad_answers_are_rejected_and_their_servers_asked_ever_less() {
    // Unsynchronised, a broadcast, stratum 16, and 256 s from its reference.
    for (place, byte) in [(0, 0xE4), (0, 0x25), (1, 16), (8, 1)] {
        assert_eq!(questions_in_rounds(8, move |packet| packet[place] = byte).await, 4);
    }
    assert_eq!(questions_in_rounds(1, |packet| packet[40..].fill(0)).await, 1);
}

/// Makes an answer agree with its question's time.
fn truthful(packet: &mut [u8; 48]) {
    packet.copy_within(24..32, 32);
    packet.copy_within(24..32, 40);
}

fn together(servers: &[&Ntp]) -> Ntp {
    Ntp { servers: servers.iter().flat_map(|ntp| ntp.servers.clone()).collect(), ..Ntp::default() }
}

fn hours_ahead(clock: &CorrectedClock) -> i64 {
    (clock.status().offset_micros + 1_800_000_000) / 3_600_000_000
}

/// The same server, behind a relay that holds its answer back.
async fn distant(server: &Ntp) -> Ntp {
    let (relay, server) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), server.servers[0].name.clone());
    let ntp = relay.local_addr().unwrap().to_string().parse().unwrap();
    tokio::spawn(async move {
        let mut packet = [0; 48];
        let (_, caller) = relay.recv_from(&mut packet).await.unwrap();
        relay.send_to(&packet, server).await.unwrap();
        sleep(2 * STRAGGLERS).await;
        while let Ok((length, _)) = relay.recv_from(&mut packet).await {
            relay.send_to(&packet[..length], caller).await.unwrap();
        }
    });
    ntp
}

#[tokio::test]
async fn a_wrong_server_does_not_win_by_being_nearest() {
    let ((wrong, _), (right, _)) = (server(|_| ()).await, server(truthful).await);
    let clock = CorrectedClock::new();
    together(&[&wrong, &distant(&right).await, &distant(&right).await]).correct(&clock).await;
    assert!(hours_ahead(&clock) == 0 && clock.status().source != Source::System);
}

#[tokio::test]
async fn nor_by_answering_while_the_others_rest() {
    let ((wrong, _), (right, _)) = (server(|_| ()).await, server(truthful).await);
    let (mut ntp, clock) = (together(&[&wrong, &right]), CorrectedClock::new());
    ntp.correct(&clock).await;
    ntp.servers[1].rest = LONGEST_REST;
    for _ in 0..2 * LONGEST_REST {
        ntp.correct(&clock).await;
        assert_eq!(hours_ahead(&clock), 0);
    }
}

#[tokio::test]
async fn a_server_beyond_the_bound_is_not_believed() {
    for (minutes, hours) in [(59, 0), (61, 1)] {
        let ((ntp, _), clock) = (server(|_| ()).await, CorrectedClock::new());
        ntp.within(Duration::from_secs(60 * minutes)).correct(&clock).await;
        assert_eq!(hours_ahead(&clock), hours);
    }
}

#[tokio::test]
async fn a_kiss_of_death_is_obeyed() {
    assert_eq!(questions_in_rounds(16, kiss(b"RATE")).await, 1);
    assert_eq!(questions_in_rounds(17, kiss(b"RATE")).await, 2);
    assert_eq!(questions_in_rounds(99, kiss(b"DENY")).await, 1);
}

#[tokio::test]
async fn no_precision_overflows_and_each_counts_in_the_error() {
    for precision in [i8::MIN, i8::MAX] {
        let (mut ntp, _) = server(move |packet| packet[3] = precision.cast_unsigned()).await;
        let clock = CorrectedClock::new();
        ntp.correct(&clock).await;
        assert_eq!(clock.status().error.unwrap() > Duration::from_secs(3600), precision > 0);
    }
}

#[test]
fn servers_are_read_as_people_write_them() {
    let ntp: Ntp = "a.example, b.example:1123,::1,[::1],[::1]:5,192.0.2.1,".parse().unwrap();
    let read: Vec<_> = ntp.servers.iter().map(|server| (server.host.as_str(), server.port)).collect();
    assert_eq!(
        read,
        [("a.example", 123), ("b.example", 1123), ("::1", 123), ("::1", 123), ("::1", 5), ("192.0.2.1", 123)]
    );
    for wrong in ["ntp://a.example", "a:0", "a:70000", ":123", "a b"] {
        assert!(wrong.parse::<Ntp>().unwrap_err().contains("HOST:PORT"), "{wrong}");
    }
}

proptest! {
    #[test]
    fn any_list_is_read_or_refused(list in r"[a1:.,\[\] é]{0,24}") {
        let servers = list.parse::<Ntp>().unwrap_or_default().servers;
        prop_assert!(servers.iter().all(|server| server.port > 0 && !server.host.is_empty()));
    }
}
