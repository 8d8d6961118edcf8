//! More half-open connections than a broker has places for, all from the address of its real clients.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidings_transport::{Connector, Foyer};
use tidings_trust::Identity;

use crate::harness::{Shell, eventually};

/// What one address may hold.
const PLACES: usize = Foyer::MOST / 2;
const FLOOD: usize = PLACES + 600;

fn is_open(mut stream: &TcpStream) -> bool {
    stream.read(&mut [0; 256]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[tokio::test]
async fn half_open_connections_give_way_to_real_clients_and_do_not_fill_the_log() {
    let most = getrlimit(Resource::Nofile).maximum;
    if most.is_some_and(|most| most < 4 * FLOOD as u64) {
        return crate::skip::say("the flood needs more open files than this process may have");
    }
    // A system whose hard limit is none refuses that as the soft one.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(4 * FLOOD as u64)), maximum: most });
    let shell = Shell::new();
    let listeners = "--listen tcp://127.0.0.1:0 --listen stomps://127.0.0.1:0 --listen stomp://127.0.0.1:0";
    let mut broker =
        shell.launch(&format!("serve --data data --kmc embedded {listeners} --set limits.handshake_time=1h"));
    let announced = broker.printed("ready\n").await.lines();
    let addresses: Vec<_> = announced.iter().filter_map(|line| Some(line.split_once("://")?.1)).collect();
    let as_admin = |line: &str| format!("{line} --identity data/admin.identity");
    let mut subscriber = shell.launch(&as_admin("sub news --count 2"));
    subscriber.printed("subscribed").await;

    // Done with TLS, but without a hello.
    let stranger = Identity::generate("x", Identity::load(shell.path("data/admin.identity")).unwrap().anchor().clone());
    let endpoint = format!("tcp://{}", addresses[0]).parse().unwrap();
    let (mut speechless, _sink) = Connector::new(&stranger).unwrap().connect(&endpoint).await.unwrap().split();
    let mut flood = Vec::new();
    for number in 0..FLOOD {
        let mut stream = TcpStream::connect(addresses[number % 3]).unwrap();
        let begun: &[u8] = if number % 3 == 2 { b"CONNECT\n" } else { b"\x16\x03\x01\x02\x00\x01" };
        stream.write_all(if number % 2 == 0 { begun } else { b"" }).unwrap();
        stream.set_nonblocking(true).unwrap();
        flood.push(stream);
        if number == PLACES + 300 {
            shell.pipe("<during/>", &as_admin("pub news")).await.ok();
        }
    }

    eventually("the oldest are closed", async || flood.iter().filter(|it| is_open(it)).count() <= PLACES).await;
    assert!(!speechless.receive(&mut Default::default()).await.unwrap_or(false));
    assert!(is_open(&flood[FLOOD - 1]) && !flood[..3].iter().any(is_open));
    shell.pipe("<after/>", &as_admin("pub news")).await.ok();
    assert_eq!(subscriber.wait().await.ok().lines(), ["<during/>", "<after/>"]);
    let log = broker.printed("had waited longest").await.stderr;
    assert!(log.lines().count() < 150, "{log}");
}
