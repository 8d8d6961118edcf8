//! What a browser, or another WebSocket client than ours, meets at a web port.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use tidings_wire::frame::{Assembler, FrameBuffer, MAX_PAYLOAD};
use tidings_wire::packet::{Hello, Packet, VERSION};

use super::middlebox::ask;
use super::{authority, carries, programs};
use crate::harness::{Broker, assert_mentions, soon};

#[tokio::test]
async fn foreign_pages_and_rebound_names_are_kept_out_and_other_requests_are_told_the_way() {
    let broker = Broker::serving(
        "--listen http://127.0.0.1:0?hosts=other.example&hosts=bus.example&origins=https://app.example",
        &[],
    )
    .await;
    let address = authority(broker.listening("http"));
    let answer = async |start: &str, headers: &str| {
        String::from_utf8(soon(ask(address, &format!("{start} HTTP/1.1\r\n{headers}\r\n"), b"")).await).unwrap()
    };

    for start in ["GET /v1/link", "POST /v1/link"] {
        let foreign = answer(start, &format!("Host: {address}\r\nOrigin: https://other.example")).await;
        assert!(foreign.starts_with("HTTP/1.1 403") && foreign.contains("?origins="), "{foreign}");
        let rebound = answer(start, "Host: rebound.example\r\nOrigin: http://rebound.example").await;
        assert!(rebound.starts_with("HTTP/1.1 403") && rebound.contains("?hosts="), "{rebound}");
    }
    assert_mentions(&answer("GET /v1/link", "Host: bus.example\r\nOrigin: https://app.example").await, "HTTP/1.1 426");
    assert_mentions(&answer("POST /v1/link", "Host: localhost").await, "HTTP/1.1 400");
    let elsewhere = answer("GET /", "Host: localhost").await;
    for part in ["HTTP/1.1 404", "no-store", "this is a Tidings broker"] {
        assert_mentions(&elsewhere, part);
    }
}

#[tokio::test]
async fn one_listener_serves_both_schemes_under_its_path() {
    let broker = Broker::serving("--listen http://127.0.0.1:0/bus", &[]).await;
    let address = authority(broker.listening("http"));

    for scheme in ["ws", "http"] {
        carries(&broker, &format!("{scheme}://{address}/bus/")).await;
        broker.run(&format!("topic list --url {scheme}://{address}")).await.exits(1).says("at /bus/v1/link");
    }
}

/// Sends its second argument in two messages, prints the first answer, and closes.
const NODE_CLIENT: &str = "
    const [socket, hello] = [new WebSocket(process.argv[1]), Buffer.from(process.argv[2], 'base64')];
    socket.binaryType = 'arraybuffer';
    socket.onopen = () => [hello.subarray(0, 3), hello.subarray(3)].forEach(part => socket.send(new Uint8Array(part)));
    socket.addEventListener('message', event => {
        console.log(Buffer.from(event.data).toString('base64'));
        socket.close();
    }, { once: true });
    socket.onclose = event => console.log(event.wasClean);
";

#[tokio::test]
async fn the_websocket_of_node_is_welcomed_and_closed_cleanly() {
    let Some(node) = programs::find("node") else { return };
    let broker = Broker::serving("--listen ws://127.0.0.1:0", &[]).await;
    let mut hello = FrameBuffer::default();
    hello.hello(&Hello { versions: vec![VERSION], name: "node".to_owned(), heartbeat_ms: 60_000, ..Hello::default() });
    let arguments = [format!("{}/v1/link", broker.listening("ws")), BASE64_STANDARD.encode(hello.take())];

    let mut command = Command::new(node);
    command.args(["--experimental-websocket", "-e", NODE_CLIENT]).args(arguments);
    let printed = broker.start(&mut command, b"", "node").wait().await;
    if printed.stderr.contains("bad option") {
        return crate::skip::say("this test needs Node.js 20.10 or later");
    }

    let lines = printed.ok().lines();
    let (frames, mut assembler) = (BASE64_STANDARD.decode(&lines[0]).unwrap(), Assembler::new(MAX_PAYLOAD));
    let packet = assembler.next(&mut &frames[..]).unwrap().map(Packet::decode).unwrap().unwrap();
    assert!(matches!(packet, Packet::Welcome(welcome) if welcome.version == VERSION));
    assert_eq!(lines[1], "true");
}
