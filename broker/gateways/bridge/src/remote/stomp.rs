//! STOMP 1.0 to 1.2, as a client.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use tidings_stomp::codec::{Answer, Frame, Parser, Version};
use tidings_wire::{Code, Limits, Priority, Timestamp, Value, build};

use super::{Break, CLOUD, Conversation, Heard, LARGEST_MESSAGE, PREFETCH, Suspect, Terms};
use crate::is_for_good;
use crate::parcel::Parcel;
use crate::plan::Plan;
use crate::trail::Trail;

static LIMITS: LazyLock<Limits> =
    LazyLock::new(|| build!(Limits { message_size: LARGEST_MESSAGE, headers_size: 1 << 20 }));

/// How many messages may await their receipts.
const WINDOW: usize = 256;
const SUBSCRIBED: &str = "subscribed";
/// The id by which Artemis and Tidings know a repeat.
const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";
/// By this header, ActiveMQ tells a JMS bytes message from a text message.
const JMS_KIND: &str = "amq-msg-type";

/// Headers that belong to one hop, or that stand for a field of the message.
const PROTOCOLS_OWN: [&str; 16] = [
    "ack",
    "content-length",
    "content-type",
    "destination",
    "expires",
    "message-id",
    "parent-id",
    "persistent",
    "priority",
    "receipt",
    "redelivered",
    "subscription",
    "timestamp",
    "transaction",
    "transformation",
    DUPLICATE_ID,
];
/// Those that a Tidings broker adds besides.
const TIDINGS_OWN: [&str; 2] = ["position", "delivery-count"];

/// An ERROR has no code. With one of these in it, it is about the broker or the user and not about the message.
const NOT_THE_MESSAGE: [&str; 10] =
    ["authoriz", "security", "permission", "access", "denied", "usage", "full", "memory", "shut", "stopp"];

pub(super) struct Stomp {
    /// The headers of CONNECT, but for the passcode.
    greeting: Vec<(&'static str, String)>,
    subscription: Option<Subscription>,
    heartbeat: Duration,
    parser: Parser<'static, Answer>,
    /// `None` during the handshake.
    server: Option<Server>,
    /// For each unacknowledged message, what an ACK names it by, if it needs one.
    owed: VecDeque<Option<String>>,
}

struct Subscription {
    name: String,
    headers: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy)]
struct Server {
    version: Version,
    is_tidings: bool,
    is_activemq: bool,
}

impl Stomp {
    pub(super) fn new(plan: &Plan, cloud: &str, vhost: Option<&str>) -> Self {
        let (heartbeat, is_source) = (plan.heartbeat(), plan.is_inbound());
        let is_durable = is_source && !plan.address.destination.starts_with("/queue/");
        let mut greeting = vec![
            ("accept-version", "1.0,1.1,1.2".to_owned()),
            ("host", vhost.unwrap_or(plan.address.endpoint.host()).to_owned()),
            ("heart-beat", format!("{0},{0}", heartbeat.as_millis())),
        ];
        greeting.extend(plan.bridge.login.clone().map(|login| ("login", login)));
        // A broker admits each client id once, so without need of one a successor does not have to wait.
        if is_durable || plan.bridge.client_id.is_some() {
            greeting.push(("client-id", plan.client_id(cloud)));
        }
        let subscription = is_source.then(|| Subscription::new(plan, cloud, is_durable));
        let parser = Parser::for_client(&LIMITS, None);
        Self { greeting, subscription, heartbeat, parser, server: None, owed: VecDeque::new() }
    }
}

impl Subscription {
    /// Each broker ignores the others' headers.
    fn new(plan: &Plan, cloud: &str, is_durable: bool) -> Self {
        let name = plan.bridge.subscription.clone().unwrap_or_else(|| plan.client_id(cloud));
        let mut headers = vec![
            ("id", name.clone()),
            ("destination", plan.address.destination.clone()),
            ("ack", "client-individual".to_owned()),
            ("receipt", SUBSCRIBED.to_owned()),
            ("activemq.prefetchSize", PREFETCH.to_string()),
            ("prefetch-count", PREFETCH.to_string()),
            ("tidings-notices", "true".to_owned()),
        ];
        headers.extend(plan.bridge.source_selector.clone().map(|selector| ("selector", selector)));
        if is_durable {
            headers.extend(["activemq.subscriptionName", "durable-subscription-name"].map(|it| (it, name.clone())));
            headers.extend([("durable", "true".to_owned()), ("auto-delete", "false".to_owned())]);
        }
        Self { name, headers }
    }
}

impl Conversation for Stomp {
    fn begin(&mut self, password: Option<&str>, out: &mut Vec<u8>) {
        (self.parser, self.server) = (Parser::for_client(&LIMITS, None), None);
        self.owed.clear();
        let passcode = password.map(|password| ("passcode", password));
        // CONNECT has no escapes in any version.
        put_frame(Version::V1_0, "CONNECT", borrowed(&self.greeting).chain(passcode), out);
    }

    fn hear(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<Heard>, Break> {
        loop {
            let garbled = |fault| Break::new(Suspect::None, format_args!("its answer is not STOMP: {fault}"));
            let Some(frame) = self.parser.next(input).map_err(garbled)? else { return Ok(None) };
            let heard = match (frame.command(), self.server) {
                (Answer::Error, _) => read_error(&frame)?,
                (Answer::Connected, None) => {
                    let (server, terms) = read_connected(&frame, self.heartbeat);
                    (self.parser, self.server) = (Parser::for_client(&LIMITS, Some(server.version)), Some(server));
                    if let Some(subscription) = &self.subscription {
                        put_frame(server.version, "SUBSCRIBE", borrowed(&subscription.headers), out);
                    }
                    Heard::Connected(terms)
                }
                (Answer::Receipt, Some(_)) => match frame.header("receipt-id").map(|id| (id, id.parse())) {
                    Some((SUBSCRIBED, _)) => Heard::Subscribed,
                    Some((_, Ok(number))) => Heard::Taken(number),
                    _ => continue,
                },
                (Answer::Message, Some(server)) if self.subscription.is_some() => {
                    if let Some(notice) = frame.header("tidings-notice").filter(|_| server.is_tidings) {
                        return Ok(Some(Heard::Notice(notice.to_owned())));
                    }
                    let ack = frame.header(if server.version == Version::V1_2 { "ack" } else { "message-id" });
                    self.owed.push_back(ack.or(frame.header("message-id")).map(str::to_owned));
                    Heard::Message(Box::new(read_message(&frame, server)))
                }
                (other, _) => return Err(Break::new(Suspect::None, format_args!("it sent {other:?} out of turn"))),
            };
            return Ok(Some(heard));
        }
    }

    fn acknowledge(&mut self, out: &mut Vec<u8>) {
        let (Some(Some(id)), Some(server), Some(subscription)) =
            (self.owed.pop_front(), self.server, &self.subscription)
        else {
            return;
        };
        match server.version {
            Version::V1_2 => put_frame(Version::V1_2, "ACK", [("id", &*id)], out),
            older => put_frame(older, "ACK", [("message-id", &*id), ("subscription", &subscription.name)], out),
        }
    }

    fn send(&mut self, number: u64, parcel: &Parcel, trail: &Trail, out: &mut Vec<u8>) -> Result<(), String> {
        let version = self.server.map_or(Version::V1_2, |server| server.version);
        let is_bytes = parcel.headers.headers().get(JMS_KIND).is_some_and(|kind| kind.to_string() == "bytes");
        let millis = |time: Timestamp| (time.as_micros() / 1000).to_string();
        let fields = [
            ("destination", Some(parcel.name.clone())),
            ("receipt", Some(number.to_string())),
            ("persistent", Some("true".to_owned())),
            // With a length, ActiveMQ makes a bytes message, which JMS programs and its own XPath read differently.
            ("content-length", (is_bytes || !is_jms_text(&parcel.body)).then(|| parcel.body.len().to_string())),
            ("content-type", parcel.content_type.clone()),
            ("priority", (parcel.priority != Priority::NORMAL).then(|| parcel.priority.level().to_string())),
            ("timestamp", parcel.time.map(millis)),
            ("expires", parcel.expiry.map(millis)),
            ("parent-id", parcel.parent.clone()),
            (DUPLICATE_ID, parcel.id_at(bare(&parcel.name), trail)),
        ];
        out.extend_from_slice(b"SEND\n");
        fields.iter().for_each(|(name, value)| value.iter().for_each(|value| version.put_header(name, value, out)));
        let is_free = |name: &str| !PROTOCOLS_OWN.contains(&name) && (name != JMS_KIND || is_bytes);
        parcel.show_headers(trail, is_free, |name, value| version.put_header(name, value, out));
        out.push(b'\n');
        out.extend_from_slice(&parcel.body);
        out.push(0);
        Ok(())
    }

    fn beat(&mut self, out: &mut Vec<u8>) {
        out.push(b'\n');
    }

    fn end(&mut self, out: &mut Vec<u8>) {
        put_frame(Version::V1_0, "DISCONNECT", [("receipt", "goodbye")], out);
    }
}

/// A destination without its kind.
pub(super) fn bare(destination: &str) -> &str {
    ["/topic/", "/queue/"].iter().find_map(|kind| destination.strip_prefix(kind)).unwrap_or(destination)
}

fn borrowed<'a>(headers: &'a [(&'static str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    headers.iter().map(|(name, value)| (*name, value.as_str()))
}

fn put_frame<'a>(
    version: Version,
    command: &str,
    headers: impl IntoIterator<Item = (&'a str, &'a str)>,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(command.as_bytes());
    out.push(b'\n');
    headers.into_iter().for_each(|(name, value)| version.put_header(name, value, out));
    out.extend_from_slice(b"\n\0");
}

/// ActiveMQ keeps text in Java's variant of UTF-8, which writes NUL and characters beyond 16 bits otherwise.
fn is_jms_text(body: &[u8]) -> bool {
    str::from_utf8(body).is_ok() && body.iter().all(|byte| (1..0xf0).contains(byte))
}

fn read_connected(frame: &Frame<'_, Answer>, heartbeat: Duration) -> (Server, Terms) {
    let version =
        Version::ALL.into_iter().find(|it| frame.header("version") == Some(it.name())).unwrap_or(Version::V1_0);
    let product = frame.header("server").unwrap_or_default();
    let agreed = |theirs: &str| {
        let millis = theirs.trim().parse::<u32>().ok().filter(|&millis| millis > 0)?;
        Some(Duration::from_millis(millis.into()).max(heartbeat))
    };
    let (sends, wants) = frame.header("heart-beat").and_then(|beats| beats.split_once(',')).unwrap_or_default();
    let terms = Terms {
        protocol: format!("STOMP {}", version.name()),
        cloud: frame.header(CLOUD).map(str::to_owned),
        // Early, since ActiveMQ allows no grace.
        beat: agreed(wants).map(|interval| interval / 2),
        patience: agreed(sends).map(|interval| interval * 2),
        window: WINDOW,
    };
    (
        Server { version, is_tidings: product.starts_with("Tidings/"), is_activemq: product.starts_with("ActiveMQ/") },
        terms,
    )
}

fn read_message(frame: &Frame<'_, Answer>, server: Server) -> Parcel {
    let text = |name| frame.header(name).filter(|text| !text.is_empty()).map(str::to_owned);
    let number = |name| frame.header(name)?.trim().parse::<i64>().ok();
    let time =
        |name| number(name).filter(|&millis| millis > 0).map(|it| Timestamp::from_micros(it.saturating_mul(1000)));
    let mut parcel = Parcel {
        name: text("destination").unwrap_or_default(),
        id: text(DUPLICATE_ID).or_else(|| text("message-id")),
        body: Bytes::copy_from_slice(frame.body()),
        content_type: text("content-type"),
        priority: number("priority").and_then(|level| Priority::new(level.clamp(0, 9) as u8)).unwrap_or_default(),
        time: time("timestamp"),
        expiry: time("expires"),
        parent: text("parent-id"),
        ..Parcel::default()
    };
    let is_own = |name| PROTOCOLS_OWN.contains(&name) || (server.is_tidings && TIDINGS_OWN.contains(&name));
    parcel.take_texts(frame.headers().filter(|(name, _)| !is_own(*name)));
    let is_bytes = server.is_activemq && frame.header("content-length").is_some() && frame.header(JMS_KIND).is_none();
    if is_bytes && is_jms_text(&parcel.body) {
        parcel.headers.push(JMS_KIND, Value::Untyped("bytes"));
    }
    parcel
}

fn read_error(frame: &Frame<'_, Answer>) -> Result<Heard, Break> {
    // The rest of the body may quote the frame that it answers, and so a passcode.
    let first_line = frame.body().split(|&byte| byte == b'\n').next().and_then(|line| str::from_utf8(line).ok());
    let message = frame.header("message").unwrap_or_default();
    // ActiveMQ's repeats the message after the name of the exception, which may say more.
    let reason = first_line.filter(|line| line.contains(message)).unwrap_or(message).to_owned();
    let number = frame.header("receipt-id").and_then(|id| id.parse().ok());
    let code = frame.header("tidings-code").and_then(|code| serde_json::from_value::<Code>(code.into()).ok());
    let suspect = match (code, number) {
        (Some(code), Some(number)) if is_for_good(code) => return Ok(Heard::Refused(number, reason)),
        (Some(code), _) if !is_for_good(code) => Suspect::None,
        (None, _) if NOT_THE_MESSAGE.iter().any(|word| reason.to_lowercase().contains(word)) => Suspect::None,
        _ => number.map_or(Suspect::Any, Suspect::This),
    };
    Err(Break::new(suspect, format_args!("it says: {reason}")))
}
