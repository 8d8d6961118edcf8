//! A JetStream file stream with its default settings, over the NATS client protocol.

use anyhow::{Context, bail, ensure};
use memchr::{memchr, memmem};
use serde_json::{Value as Json, json};

use crate::link::{Event, Protocol, put};

/// The ids of a connection's two subscriptions.
const ANSWERS: &str = "1";
const DELIVERIES: &str = "2";

/// Messages asked for by one pull, of which two are open at a time. A queue is bounded by its 1,000 acknowledgements
/// anyway, and a replay stays well below the 64 MB at which NATS closes a slow connection.
const PULLED: u64 = 10_000;

#[derive(Clone)]
pub(crate) struct JetStream {
    is_pushed: bool,
    /// Of the connection, and so of its inboxes and its consumer.
    name: String,
    /// The consumer has been asked for, and is to be pulled from once it exists.
    awaits_consumer: bool,
    deliveries: u64,
}

impl JetStream {
    pub(crate) fn new(is_pushed: bool) -> Self {
        Self { is_pushed, name: String::new(), awaits_consumer: false, deliveries: 0 }
    }

    fn request(&self, api: &str, inbox: &str, body: &Json, out: &mut Vec<u8>) {
        let (name, body) = (&self.name, body.to_string());
        out.extend(format!("PUB $JS.API.{api} {name}.{inbox} {}\r\n{body}\r\n", body.len()).bytes());
    }

    fn create_consumer(&mut self, mut config: Json, out: &mut Vec<u8>) {
        if self.is_pushed {
            config["deliver_subject"] = format!("{}.{DELIVERIES}", self.name).into();
        }
        let api = format!("CONSUMER.CREATE.alarms.{}", self.name);
        self.request(&api, ANSWERS, &json!({"stream_name": "alarms", "config": config}), out);
        self.awaits_consumer = !self.is_pushed;
    }

    fn pull(&self, out: &mut Vec<u8>) {
        self.request(&format!("CONSUMER.MSG.NEXT.alarms.{}", self.name), DELIVERIES, &json!({"batch": PULLED}), out);
    }
}

impl Protocol for JetStream {
    fn connect(&mut self, name: &str, out: &mut Vec<u8>) {
        self.name = name.to_owned();
        let options = json!({"verbose": false, "headers": true, "no_responders": true});
        let inboxes = [ANSWERS, DELIVERIES].map(|id| format!("SUB {name}.{id} {id}\r\n")).concat();
        out.extend(format!("CONNECT {options}\r\n{inboxes}PING\r\n").bytes());
    }

    fn create_store(&self, out: &mut Vec<u8>) -> bool {
        let stream = json!({"name": "alarms", "subjects": ["alarms"], "storage": "file"});
        self.request("STREAM.CREATE.alarms", ANSWERS, &stream, out);
        true
    }

    fn publish(&self, body: &[u8], _is_queued: bool, out: &mut Vec<u8>) {
        put(out, &[b"PUB alarms ", self.name.as_bytes(), b".", ANSWERS.as_bytes(), b" "]);
        put(out, &[itoa::Buffer::new().format(body.len()).as_bytes(), b"\r\n", body, b"\r\n"]);
    }

    fn consume(&mut self, out: &mut Vec<u8>) {
        self.create_consumer(json!({"durable_name": self.name, "ack_policy": "explicit"}), out);
    }

    fn replay(&mut self, out: &mut Vec<u8>) {
        // What the official clients call an ordered consumer.
        let mut config = json!({"name": self.name, "ack_policy": "none", "mem_storage": true, "num_replicas": 1});
        if self.is_pushed {
            config["flow_control"] = true.into();
            config["idle_heartbeat"] = 60_000_000_000_u64.into();
        }
        self.create_consumer(config, out);
    }

    fn acknowledge(&self, ack: &[u8], is_last: bool, out: &mut Vec<u8>) {
        let reply = if is_last { format!(" {}.{ANSWERS}", self.name) } else { String::new() };
        put(out, &[b"PUB ", ack, reply.as_bytes(), b" 0\r\n\r\n"]);
    }

    fn decode<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> anyhow::Result<Option<(Event<'a>, usize)>> {
        let Some(start) = memchr(b'\n', input).map(|end| end + 1) else { return Ok(None) };
        let mut words = input[..start].trim_ascii_end().split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        let is_status = match words.next().unwrap_or_default() {
            b"MSG" => false,
            b"HMSG" => true,
            b"PONG" => return Ok(Some((Event::Confirmed, start))),
            b"INFO" => return Ok(Some((Event::Other, start))),
            b"PING" => {
                put(out, &[b"PONG\r\n"]);
                return Ok(Some((Event::Other, start)));
            }
            _ => bail!("the broker said: {}", input[..start].escape_ascii()),
        };
        let length: usize = str::from_utf8(words.next_back().context("a message has no length")?)?.parse()?;
        if is_status {
            words.next_back();
        }
        let (subscription, reply) = (words.nth(1), words.next());
        let Some([body @ .., _, _]) = input.get(start..start + length + 2) else { return Ok(None) };
        let event = if is_status {
            // 100 is a heartbeat or, with a reply subject, flow control.
            ensure!(body.starts_with(b"NATS/1.0 100"), "JetStream said: {}", body.escape_ascii());
            reply.inspect(|reply| put(out, &[b"PUB ", reply, b" 0\r\n\r\n"]));
            Event::Other
        } else if subscription == Some(ANSWERS.as_bytes()) {
            ensure!(memmem::find(body, br#""error""#).is_none(), "JetStream said: {}", body.escape_ascii());
            if std::mem::take(&mut self.awaits_consumer) {
                self.pull(out);
                self.pull(out);
            }
            Event::Confirmed
        } else {
            self.deliveries += 1;
            if !self.is_pushed && self.deliveries.is_multiple_of(PULLED) {
                self.pull(out);
            }
            Event::Delivery { body, ack: reply.unwrap_or_default() }
        };
        Ok(Some((event, start + length + 2)))
    }
}
