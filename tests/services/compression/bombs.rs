//! A gibibyte of zeros in a megabyte, or in a few kilobytes.

use std::io::Write;

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder};
use tidings_client::{Client, Code, Filters, Publication, Refusal, Selection};
use tidings_services::compression::Format;
use tidings_transport::deflate;
use tidings_transport::stream::ReadBuffer;
use tidings_wire::frame::{Assembler, FrameBuffer};
use tidings_wire::packet::{Hello, Packet, VERSION};

use crate::harness::{Broker, assert_mentions, publish, refusal, soon, story};

/// The members of a gzip file add up.
fn bomb() -> Vec<u8> {
    Format::Gzip.deflate(&vec![0; 4 << 20]).unwrap().repeat(256)
}

fn nested_bomb() -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&bomb()).unwrap();
    encoder.finish().unwrap()
}

fn deflated_frame(piece: &[u8]) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(piece).unwrap();
    let stream = encoder.finish().unwrap();
    [&u16::try_from(stream.len()).unwrap().to_le_bytes()[..], &[0, 2], &stream].concat()
}

/// Sends the frames in one write with a hello that asks for compression.
async fn closing_reason(broker: &Broker, frames: &[u8]) -> Refusal {
    let (source, mut sink) = tidings_transport::connect(&broker.url.parse().unwrap()).await.unwrap().split();
    let (mut source, mut out) = (deflate::source(source, ReadBuffer::default()), FrameBuffer::default());
    out.hello(&Hello { versions: vec![VERSION], compression: vec!["deflate".to_owned()], ..Hello::default() });
    out.extend(frames);
    sink.send(&out.take()).await.unwrap();

    let (mut input, mut assembler) = (ReadBuffer::default(), Assembler::new(1 << 20));
    while source.receive(&mut input).await.unwrap() {}
    let mut unread = input.unread();
    loop {
        let packet = assembler.next(&mut unread).unwrap().expect("the broker gave no reason");
        if let Packet::Close(reason) = Packet::decode(packet).unwrap() {
            return reason;
        }
    }
}

#[tokio::test]
async fn one_that_is_declared_xml_is_refused() {
    let broker = Broker::start().await;
    let client = broker.client_with(Client::builder().compress(Format::Gzip).compress_link()).await;
    for (body, code, cause) in [(bomb(), Code::Limit, "limits.message_size"), (nested_bomb(), Code::BadXml, "line 1")] {
        let outcome = soon(client.publish(Publication::xml("alarms", &body)).await.unwrap()).await;
        assert_mentions(&refusal(outcome, code), cause);
    }
    broker.assert_peak_memory_below(128);
}

#[tokio::test]
async fn filters_say_that_a_raw_one_is_unevaluated_and_undo_one_layer_only() {
    let broker = Broker::start().await;
    let (client, mut subscriptions) = (broker.client().await, Vec::new());
    for filter in [Filters::new().xpath("/harmless"), Filters::new().regex("harmless")] {
        subscriptions.push(client.subscribe(Selection::new("files").filtered(filter)).await.unwrap());
    }
    for body in [bomb(), nested_bomb(), b"<harmless/>".to_vec()] {
        publish(&client, "files", body).await;
    }
    for subscription in &mut subscriptions {
        assert_eq!(story(subscription, 2).await, ["files 1 unevaluated", "files 3"]);
    }
    broker.assert_peak_memory_below(128);
}

#[tokio::test]
async fn one_in_a_frame_ends_its_connection() {
    let broker = Broker::start().await;
    let part_of_a_packet = deflated_frame(&[&[0xFC, 0xFF, 0, 1][..], &[0; 0xFFFC]].concat());
    let bombs = [
        (deflated_frame(&vec![0; 48 << 20]), "more than 64KiB"),
        (deflated_frame(&part_of_a_packet.repeat(500)), "plain frames"),
        // Each is within its bound, and together they are endless.
        (part_of_a_packet.repeat(16 << 10), "limits.message_size"),
    ];
    for (frames, cause) in bombs {
        assert_mentions(&soon(closing_reason(&broker, &frames)).await.message, cause);
    }
    assert_eq!(publish(&broker.client().await, "alarms", "still there").await, 1);
    broker.assert_peak_memory_below(128);
}
