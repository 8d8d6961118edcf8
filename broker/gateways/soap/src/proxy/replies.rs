//! Replies, each the retained message of a path of its own. One subscription thus finds a reply that is there and awaits
//! one that is not, from any broker, and under the grants and the protection of the proxy's topic.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidings_core::{Event, Events, Session};
use tidings_gateway::web::ended;
use tidings_wire::units::show_duration;
use tidings_wire::{Code, Limits, Notice, Record, Refusal, Selection};
use tokio::time::timeout;

use super::hop;
use crate::addressing::Addressing;
use crate::envelope::{Complaint, Envelope, Fault, Outgoing, Part};
use crate::publish::{ACTION_HEADER, Publication};
use crate::request::Request;
use crate::xml::{Element, Namespace, Xml};

/// The identity of every caller of a broker without a KMC.
const ANYBODY: &str = "anybody";

/// What a call is known by: its caller, and a digest of its id. So no caller's id can pass for another's.
pub(super) struct Ticket(String);

impl Ticket {
    pub(super) fn new(identity: Option<&str>, proxy: u64, id: &str) -> Self {
        let digest = blake3::Hasher::new().update(&proxy.to_le_bytes()).update(id.as_bytes()).finalize();
        Self(format!("{}/{}", identity.unwrap_or(ANYBODY), &digest.to_hex()[..32]))
    }

    /// That of a stored call, if it is to get a reply. Whoever may publish at the path may have written it.
    pub(super) fn on(call: &Record<'_>) -> Option<Self> {
        let text = call.headers().get(hop::REPLY_HEADER)?.to_string();
        let is_plain = |part: &str| !part.is_empty() && !part.contains(|c: char| "/*\\".contains(c) || c.is_control());
        let is_ticket = text.len() <= 256 && text.split_once('/').is_some_and(|(a, b)| is_plain(a) && is_plain(b));
        is_ticket.then_some(Self(text))
    }

    /// Where its reply is published, for the proxy with this path.
    pub(super) fn address(&self, path: &str) -> String {
        format!("{path}/replies/{self}")
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a service has answered, as it is published. Without an envelope it has only taken the call.
pub(super) fn stored(address: &str, answer: Option<&Envelope>) -> Publication {
    let Some(envelope) = answer else {
        return Publication::new(address, Xml::of(Namespace::TIDINGS, "Accepted", |_| {}).into_string());
    };
    hop::stored(address, envelope, action_of(envelope).as_deref())
}

pub(super) fn action_of(reply: &Envelope) -> Option<String> {
    Addressing::of(reply).map(|it| it.action).filter(|it| !it.is_empty()).or_else(|| reply.http_action.clone())
}

/// A digest of what a call with an id asks for. The id is in it so that a sealed Body cannot be guessed from it.
pub(super) fn fingerprint(request: &Request) -> Option<String> {
    let mut hasher = blake3::Hasher::new();
    let payloads = request.envelope.body().children().map(Element::source);
    for text in [request.id()?, request.action().unwrap_or_default()].into_iter().chain(payloads) {
        hasher.update(text.as_bytes()).update(&[0]);
    }
    Some(hasher.finalize().to_hex()[..32].to_owned())
}

/// Who is to be given a reply.
pub(super) struct Caller {
    pub(super) request: Arc<Request>,
    pub(super) fingerprint: Option<String>,
    pub(super) limits: Limits,
}

/// The record of a reply that has been published.
pub(super) struct Reply(Bytes);

impl Reply {
    /// What the caller is told.
    pub(super) async fn answer(self, caller: Caller) -> Result<Option<Outgoing>, Fault> {
        if self.0.len() <= Envelope::QUICK_BYTES {
            return self.read(&caller);
        }
        tokio::task::spawn_blocking(move || self.read(&caller)).await?
    }

    fn read(&self, Caller { request, fingerprint, limits }: &Caller) -> Result<Option<Outgoing>, Fault> {
        let Ok(record) = Record::read(&self.0) else { return Ok(None) };
        let answered = record.headers().get(hop::FINGERPRINT_HEADER);
        if answered.zip(fingerprint.as_ref()).is_some_and(|(answered, asked)| answered.to_string() != *asked) {
            let reason = "a different call has had this wsa:MessageID, so this one is not made; give it a new id";
            return Err(request.addressing_faults().invalid_header("MessageID", "DuplicateMessageID", reason));
        }
        let Ok(mut envelope) = Envelope::parse(record.body(), limits) else { return Ok(None) };
        envelope.parts = Part::all_of(&record, &self.0).collect();
        let action = record.headers().get(ACTION_HEADER).map(|it| it.to_string());
        let message = hop::reply(&envelope, action, request.addressing.as_ref());
        match Complaint::of(&envelope) {
            Some(complaint) => Err(Fault::relayed(message, &complaint)),
            None => Ok(Some(message)),
        }
    }
}

/// A subscription to one reply.
pub(super) struct Mailbox {
    /// The subscription lasts as long as this.
    _session: Session,
    events: Events,
    reply: Option<Reply>,
}

impl Mailbox {
    /// Returns once it has the reply, if that is there already.
    pub(super) async fn open((mut session, events): (Session, Events), address: &str) -> Result<Self, Refusal> {
        session.subscribe_retained(1, Selection::new(address), None).await?;
        let mut mailbox = Self { _session: session, events, reply: None };
        while mailbox.reply.is_none() && !matches!(mailbox.next().await?, Some(Notice::Retained)) {}
        Ok(mailbox)
    }

    pub(super) fn take(&mut self) -> Option<Reply> {
        self.reply.take()
    }

    /// For a call that has been stored.
    pub(super) async fn wait(mut self, patience: Duration, is_repeatable: bool) -> Result<Reply, Refusal> {
        let arrival = async {
            loop {
                match self.take() {
                    Some(reply) => return Ok(reply),
                    None => self.next().await?,
                };
            }
        };
        timeout(patience, arrival).await.unwrap_or_else(|_| {
            let advice = match is_repeatable {
                true => "a repeat with the same wsa:MessageID gets its reply, for up to an hour after it is made",
                false => "it has no wsa:MessageID that counts, so to send it again would be a second call",
            };
            let patience = show_duration(patience);
            let cause = format!("no reply has come within {patience}. The call is stored, and is made once; {advice}");
            Err(Refusal::new(Code::Unavailable, cause))
        })
    }

    async fn next(&mut self) -> Result<Option<Notice>, Refusal> {
        match self.events.next().await.map_err(ended)? {
            Event::Notice(_, Notice::Refused(refusal)) => return Err(refusal),
            Event::Notice(_, Notice::Sealed { reason, .. }) => return Err(Refusal::new(Code::Denied, reason)),
            Event::Notice(_, notice) => return Ok(Some(notice)),
            Event::Delivery(delivery) => self.reply = delivery.get(0).map(|it| Reply(delivery.share(&it))),
            _ => {}
        }
        Ok(None)
    }
}
