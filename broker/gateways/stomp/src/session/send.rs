//! SEND.

use tidings_core::Session;
use tidings_gateway::{TYPES_HEADER, apply_types};
use tidings_wire::{Draft, HeaderBlock, Priority, Refusal, Timestamp, Value, check_path};

use super::Conversation;
use super::destination::{Destination, unusable};
use super::receipts::Asker;
use super::requests::{Errand, Scratch, missing, unknown};
use crate::codec::Frame;

/// The headers of a SEND that are not simply stored.
#[derive(Default)]
struct Envelope<'f> {
    destination: Option<&'f str>,
    receipt: Option<&'f str>,
    transaction: Option<&'f str>,
    /// Only one that names an inbox.
    reply_to: Option<&'f str>,
}

impl Conversation<'_> {
    /// Returns an errand if that must be done before the frame can be obeyed.
    #[inline]
    pub(super) fn send(
        &mut self,
        frame: &Frame<'_>,
        scratch: &mut Scratch,
        session: &mut Session,
    ) -> Result<Option<Errand>, Refusal> {
        let Scratch { headers, path, reply_path, queues, .. } = scratch;
        let mut draft = Draft::new("", frame.body());
        let envelope = read_headers(frame, &mut draft, headers, reply_path)?;
        draft.headers = headers.headers();

        let destination = envelope.destination.ok_or_else(|| missing("SEND", "destination"))?;
        let target = Destination::read(destination, self.naming, path)?;
        let temporary = |name: &str| self.extras.as_ref()?.temporaries.get(name);
        draft.path = match target {
            Destination::Topic(path) | Destination::Remote(path) => path,
            Destination::Queue(queue) if queue.consumer.is_some() => {
                return Err(unusable(destination, "it only receives; send to its /topic/VirtualTopic.NAME"));
            }
            Destination::Queue(queue) if queues.contains(queue.pattern) => queue.pattern,
            Destination::Queue(queue) => {
                check_path(queue.pattern)?;
                queues.insert(queue.pattern.to_owned());
                let (name, options) = (queue.group(self.identity())?, Box::new(queue.options()));
                return Ok(Some(Errand::OpenQueue { name, path: queue.pattern.to_owned(), options }));
            }
            Destination::Temporary => match temporary(destination) {
                Some(temporary) => temporary.inbox.path(),
                None => return self.open_inbox(destination),
            },
        };
        if let Some(reply_to) = envelope.reply_to {
            draft.reply_to = Some(match (Destination::inbox(reply_to, reply_path), temporary(reply_to)) {
                (Some(Destination::Remote(path)), _) => path,
                (_, Some(temporary)) => temporary.inbox.path(),
                _ => return self.open_inbox(reply_to),
            });
        }

        let is_reply = matches!(target, Destination::Temporary | Destination::Remote(_));
        if let Some(name) = envelope.transaction {
            self.transactions.get_or_insert_default().send(name, draft, is_reply, session)?;
            self.owe_receipt(envelope.receipt);
            return Ok(None);
        }
        if is_reply {
            // A reply's rejection is forgiven, so its sender's own faults are found here.
            draft.check(session.limits())?;
            self.receipts.note_reply(session.publish(draft));
        } else {
            self.receipts.note_sent(session.publish(draft));
        }
        if let Some(id) = envelope.receipt {
            self.receipts.owe(id, Asker::Send);
        }
        Ok(None)
    }

    /// Until the client subscribes, its messages come with the destination as their subscription, as in RabbitMQ.
    fn open_inbox(&mut self, destination: &str) -> Result<Option<Errand>, Refusal> {
        let (key, selection) = self.open_temporary(destination, Some(destination), false)?;
        Ok(Some(Errand::OpenInbox { key, selection }))
    }
}

/// Shares the headers out between the draft's fields, the stored `headers` and the envelope.
#[inline]
fn read_headers<'d, 'f: 'd>(
    frame: &Frame<'f>,
    draft: &mut Draft<'d>,
    headers: &mut HeaderBlock,
    scratch: &mut String,
) -> Result<Envelope<'f>, Refusal> {
    let (mut envelope, mut types) = (Envelope::default(), None);
    headers.clear();
    for (name, value) in frame.headers() {
        match name {
            "destination" => envelope.destination = Some(value),
            "content-length" => {}
            "receipt" => envelope.receipt = Some(value),
            "content-type" => draft.content_type = Some(value),
            "transaction" => envelope.transaction = Some(value),
            "reply-to" if Destination::inbox(value, scratch).is_some() => envelope.reply_to = Some(value),
            // Not `message-id`, which a client that forwards a message is apt to copy.
            "_AMQ_DUPL_ID" => draft.id = Some(value),
            "parent-id" => draft.parent = Some(value),
            TYPES_HEADER => types = Some(value),
            "expires" => draft.expiry = expiry(value)?,
            "priority" => {
                draft.priority = priority(value).unwrap_or_default();
                // For selectors that know it by this name.
                headers.push(name, Value::Untyped(value));
            }
            _ => headers.push(name, Value::Untyped(value)),
        }
    }
    if let Some(types) = types {
        apply_types(types, headers)?;
    }
    Ok(envelope)
}

fn priority(text: &str) -> Option<Priority> {
    Priority::new(text.trim().parse::<i64>().ok()?.clamp(0, Priority::HIGHEST.level().into()) as u8)
}

fn expiry(text: &str) -> Result<Option<Timestamp>, Refusal> {
    match text.trim().parse::<i64>() {
        Ok(0) => Ok(None),
        Ok(milliseconds @ 1..) => Ok(Some(Timestamp::from_micros(milliseconds.saturating_mul(1000)))),
        _ => Err(unknown("expires", text, "whole milliseconds since 1970, or 0 for never")),
    }
}
