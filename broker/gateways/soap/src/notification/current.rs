//! `GetCurrentMessage`: the newest message of a path, which is looked for from the end of its topic's log.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tidings_gateway::{LossKind, Received, Receiver};
use tidings_wire::admin::{Answer, Request as Inquiry};
use tidings_wire::{Code, End, Filters, Refusal, Selection, Start, topic_of};
use tokio::time::timeout;

use super::faults::base_fault;
use super::operations::GET_CURRENT_MESSAGE;
use super::topics::Topics;
use super::{Interest, WSNT, payload};
use crate::envelope::{Fault, Outgoing};
use crate::outlet::Event;
use crate::request::Request;
use crate::service::Call;

/// The positions that are read first. Each stretch is `GROWTH` times as long as the one after it.
const FIRST_STRETCH: u64 = 16;
const GROWTH: u64 = 4;
const TIME_ALLOWED: Duration = Duration::from_secs(20);

pub(super) async fn get(call: &mut Call, request: &Arc<Request>) -> Result<Outgoing, Fault> {
    let limits = call.broker().limits().clone();
    let (topic, path) = request.work(read_topic).await?;
    let Interest { pattern, filters, .. } = Interest::in_topics(vec![topic], Filters::new(), &limits)?;
    let too_long =
        |_| Refusal::new(Code::Limit, format_args!("`{path}` has no recent message, and its log is too long"));
    let none = |reason: &str| base_fault(WSNT, "NoCurrentMessageOnTopicFault", reason);
    let positions = extent(call, topic_of(&path)).await?;
    let newest = newest(call, Selection::new(pattern).filtered(filters), positions);
    let message = match timeout(TIME_ALLOWED, newest).await.map_err(too_long)?? {
        Some(Received::Message(message)) => message,
        Some(Received::Loss(_, loss)) => return Err(none(&loss.reason)),
        None => return Err(none(&format!("no message of `{path}` is kept"))),
    };
    let request = request.clone();
    let answer = move || {
        let event = Event::of(&message, &limits);
        let mut reply = request.reply(&GET_CURRENT_MESSAGE, |xml| xml.insert(&event.xml));
        event.describe(&mut reply.headers);
        reply.parts.extend(event.parts());
        reply
    };
    Ok(tokio::task::spawn_blocking(answer).await?)
}

fn read_topic(request: &Request) -> Result<(Topics, String), Fault> {
    let missing = || base_fault(WSNT, "InvalidTopicExpressionFault", "GetCurrentMessage must have a wsnt:Topic");
    Topics::read_one(payload(request).child(WSNT, "Topic").ok_or_else(missing)?)
}

/// The positions that a topic keeps.
async fn extent(call: &mut Call, topic: &str) -> Result<Range<u64>, Refusal> {
    match call.session.administer(Inquiry::ShowTopic { name: topic.to_owned() }).await {
        Ok(Answer::Topic(topic)) if topic.leader.is_some() => Ok(topic.first.max(1)..topic.last + 1),
        Ok(_) => Err(Refusal::new(Code::Unavailable, format_args!("`{topic}` has no leader at the moment"))),
        Err(missing) if missing.code == Code::NotFound => Ok(0..0),
        Err(refusal) => Err(refusal),
    }
}

async fn newest(call: &Call, wanted: Selection, mut unread: Range<u64>) -> Result<Option<Received>, Refusal> {
    let mut stretch = FIRST_STRETCH;
    while !unread.is_empty() {
        let from = unread.end.saturating_sub(stretch).max(unread.start);
        let replay = wanted.clone().starting(Start::Position(from)).ending(End::Position(unread.end - 1));
        if let Some(found) = last_of(call, replay).await? {
            return Ok(Some(found));
        }
        (unread.end, stretch) = (from, stretch.saturating_mul(GROWTH));
    }
    Ok(None)
}

/// A loss counts if it hides a message that would be the answer.
async fn last_of(call: &Call, replay: Selection) -> Result<Option<Received>, Refusal> {
    let (session, events) = call.connect()?;
    let (mut receiver, mut last) = (Receiver::open(session, events, replay, None).await?, None);
    loop {
        match receiver.next().await {
            Ok(Received::Loss(_, loss)) if loss.kind == LossKind::Missed => {}
            Ok(received) => last = Some(received),
            Err(_) if receiver.has_ended() => return Ok(last),
            Err(refusal) => return Err(refusal),
        }
    }
}
