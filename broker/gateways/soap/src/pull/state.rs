//! What ONVIF's SetSynchronizationPoint asks for, the state of each property, is here the retained messages that match.
//!
//! They are given by path, in as many pulls as that takes. The point keeps the last path that it has had.

use std::collections::BTreeMap;

use tidings_gateway::{Message, Received, Receiver};
use tidings_wire::{Refusal, Selection};

use super::batch::{Batch, MOST_BYTES};
use super::point::Point;
use crate::service::Call;

/// A point's own durable is its first feed.
const OWN_FEED: usize = 0;

/// Adds as much to the batch as the point is owed and that has room for. Returns the point's next `state_after`.
pub(super) async fn append(call: &Call, point: &Point, batch: &mut Batch) -> Result<Option<String>, Refusal> {
    let resource = point.own.resource();
    let Some((mut after, pattern)) = point.own.terms.state_after.clone().zip(resource.pattern.as_ref()) else {
        return Ok(None);
    };
    if batch.room() == 0 {
        return Ok(Some(after));
    }
    let (session, events) = call.connect()?;
    let selection = Selection::new(pattern).filtered(resource.filters.clone());
    let mut receiver = Receiver::open_retained(session, events, selection).await?;
    let mut page = Page { room: batch.room(), ..Page::default() };
    loop {
        match receiver.next().await {
            Ok(Received::Message(message)) if message.record().path() > after.as_str() => page.offer(message),
            Ok(_) => {}
            Err(_) if receiver.has_ended() => break,
            Err(refusal) => return Err(refusal),
        }
    }
    for (path, message) in page.first {
        if !batch.append(OWN_FEED, message) {
            return Ok(Some(after));
        }
        after = path;
    }
    Ok(page.cut_at.map(|_| after))
}

/// The first by path of messages that come in any order.
#[derive(Default)]
struct Page {
    room: usize,
    first: BTreeMap<String, Message>,
    bytes: usize,
    /// The first path that there is no room for.
    cut_at: Option<String>,
}

impl Page {
    fn offer(&mut self, message: Message) {
        let path = message.record().path().to_owned();
        if self.cut_at.as_ref().is_some_and(|cut| *cut <= path) {
            return;
        }
        self.bytes += message.bytes().len();
        self.first.insert(path, message);
        while self.first.len() > self.room || (self.bytes > MOST_BYTES && self.first.len() > 1) {
            let Some((path, last)) = self.first.pop_last() else { break };
            (self.bytes, self.cut_at) = (self.bytes - last.bytes().len(), Some(path));
        }
    }
}
