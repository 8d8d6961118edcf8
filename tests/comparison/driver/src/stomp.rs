//! STOMP 1.2, as Tidings and ActiveMQ both speak it.

use anyhow::{Context, bail, ensure};
use memchr::memchr;

use crate::link::{Event, Protocol, put};

#[derive(Clone)]
pub(crate) struct Stomp;

impl Protocol for Stomp {
    fn connect(&mut self, _name: &str, out: &mut Vec<u8>) {
        put(out, &[b"CONNECT\naccept-version:1.2\nhost:localhost\nheart-beat:0,0\n\n\0"]);
    }

    fn create_store(&self, _out: &mut Vec<u8>) -> bool {
        false
    }

    fn publish(&self, body: &[u8], is_queued: bool, out: &mut Vec<u8>) {
        let (kind, mut digits) = (if is_queued { b"queue" } else { b"topic" }, itoa::Buffer::new());
        put(out, &[b"SEND\ndestination:/", kind, b"/alarms\npersistent:true\nreceipt:p\ncontent-length:"]);
        put(out, &[digits.format(body.len()).as_bytes(), b"\n\n", body, b"\0"]);
    }

    fn consume(&mut self, out: &mut Vec<u8>) {
        put(out, &[b"SUBSCRIBE\nid:1\ndestination:/queue/alarms\nack:client-individual\nreceipt:s\n\n\0"]);
    }

    fn replay(&mut self, out: &mut Vec<u8>) {
        put(out, &[b"SUBSCRIBE\nid:1\ndestination:/topic/alarms\nfrom:start\nreceipt:s\n\n\0"]);
    }

    fn acknowledge(&self, ack: &[u8], is_last: bool, out: &mut Vec<u8>) {
        put(out, &[b"ACK\nid:", ack, if is_last { b"\nreceipt:a\n\n\0" } else { b"\n\n\0" }]);
    }

    fn decode<'a>(&mut self, input: &'a [u8], _out: &mut Vec<u8>) -> anyhow::Result<Option<(Event<'a>, usize)>> {
        // No alarm holds a NUL, so the first ends the frame.
        let Some(end) = memchr(0, input) else { return Ok(None) };
        let mut rest = input[..end].trim_ascii_start();
        let mut line = || {
            let line;
            (line, rest) = rest.split_at(memchr(b'\n', rest).context("a frame ends within its headers")? + 1);
            anyhow::Ok(&line[..line.len() - 1])
        };
        let event = match line()? {
            b"CONNECTED" | b"RECEIPT" => Event::Confirmed,
            b"MESSAGE" => {
                let mut ack: &[u8] = b"";
                while let header @ [_, ..] = line()? {
                    ensure!(header != b"redelivered:true", "a message was delivered again");
                    ack = header.strip_prefix(b"ack:").unwrap_or(ack);
                }
                Event::Delivery { body: rest, ack }
            }
            _ => bail!("the broker said: {}", String::from_utf8_lossy(&input[..end])),
        };
        Ok(Some((event, end + 1)))
    }
}
