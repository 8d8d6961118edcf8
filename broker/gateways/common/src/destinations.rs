//! The durables behind queues and durable subscriptions, and the inboxes behind temporary destinations.

use std::time::Duration;

use tidings_wire::admin::DurableOptions;
use tidings_wire::{Code, Consumer, Filters, INBOX, Refusal, Selection, check_path};

use crate::{Naming, excerpt};

/// The most bytes in the name of a durable or of a temporary destination.
pub const LONGEST_NAME: usize = 255;

/// A group that the consumers of every protocol share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queue<'a> {
    /// What it keeps.
    pub pattern: &'a str,
    /// The NAME of `Consumer.NAME.VirtualTopic.X`, which can only be consumed from.
    pub consumer: Option<&'a str>,
}

const CONSUMER: &str = "Consumer.";

impl<'a> Queue<'a> {
    /// The queue of a path or a pattern.
    pub fn new(pattern: &'a str) -> Self {
        Self { pattern, consumer: None }
    }

    /// The queue that a client means by `name`. Its pattern is put together in `scratch` if it must be.
    #[inline]
    pub fn named(name: &'a str, naming: &Naming, scratch: &'a mut String) -> Result<Self, Refusal> {
        let (consumer, name) = virtual_topic(name).map_or((None, name), |(consumer, name)| (Some(consumer), name));
        Ok(Self { pattern: naming.path(name, scratch)?, consumer })
    }

    /// How many bytes its name has before the part that stands for the pattern.
    pub fn prefix_length(&self) -> usize {
        self.consumer.map_or(0, |consumer| CONSUMER.len() + consumer.len() + 1)
    }

    /// The name of its group. Among identities a queue is shared, while each has its own consumers of a virtual topic.
    pub fn group(&self, identity: Option<&str>) -> Result<String, Refusal> {
        let name = short_enough(match self.consumer {
            Some(consumer) => format!("consumer:{}:{}", quoted(consumer), self.pattern),
            None => format!("queue:{}", self.pattern),
        })?;
        Ok(if identity.is_some() && self.consumer.is_none() { format!("@/{name}") } else { name })
    }

    /// The settings of its group, for whoever comes first and makes it.
    pub fn options(&self) -> DurableOptions {
        // Neither STOMP nor JMS has a way to extend a deadline.
        let options = DurableOptions::new().group().ack_deadline(Duration::ZERO);
        // What was sent to a queue has nowhere else to go, however long its consumers stay away.
        let can_be_sent_to = self.consumer.is_none() && check_path(self.pattern).is_ok();
        if can_be_sent_to { options.expires(Duration::ZERO) } else { options }
    }

    /// What to subscribe to as one of its consumers, who leaves what fails `only` to the others.
    pub fn selection(&self, identity: Option<&str>, only: Filters, prefetch: u32) -> Result<Selection, Refusal> {
        let member = Consumer::group(self.group(identity)?).options(self.options()).only(only).in_flight(prefetch);
        Ok(Selection::new(self.pattern).consumed_by(member))
    }
}

/// Splits `Consumer.NAME.VirtualTopic.X` into NAME and the topic's name.
#[inline]
fn virtual_topic(name: &str) -> Option<(&str, &str)> {
    let (consumer, topic) = name.strip_prefix(CONSUMER)?.split_once('.')?;
    (!consumer.is_empty() && topic.starts_with("VirtualTopic.")).then_some((consumer, topic))
}

/// The name of the durable behind a client's durable subscription.
pub fn durable_name(client: &str, subscription: &str) -> Result<String, Refusal> {
    short_enough(format!("client:{}:{subscription}", quoted(client)))
}

/// So that no two pairs of names join to the same.
fn quoted(name: &str) -> String {
    name.replace('%', "%25").replace(':', "%3A")
}

fn short_enough(name: String) -> Result<String, Refusal> {
    if name.len() <= LONGEST_NAME {
        return Ok(name);
    }
    let cause = format!("the durable's name {} passes {LONGEST_NAME} bytes; use shorter names", excerpt(&name));
    Err(Refusal::new(Code::Limit, cause))
}

/// A temporary destination. It stores nothing, and lasts as long as its owner's subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inbox {
    path: String,
}

const REPLY: &str = "reply";

impl Inbox {
    /// How many a connection may have.
    pub const MOST: usize = 1024;

    /// One with a random name, which only `identity` may read.
    pub fn new(identity: Option<&str>) -> Result<Self, Refusal> {
        let owner = identity.map(|name| format!("{name}:")).unwrap_or_default();
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|cause| Refusal::new(Code::Unavailable, cause))?;
        Ok(Self { path: format!("{INBOX}/{owner}{:032x}/{REPLY}", u128::from_le_bytes(random)) })
    }

    /// Where its messages are sent.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What its owner subscribes to.
    pub fn selection(&self) -> Selection {
        Selection::new(format!("{}**", self.path.trim_end_matches(REPLY)))
    }

    /// What others are shown of a reply path, if that lies in an inbox.
    pub fn name_of(path: &str) -> Option<&str> {
        path.strip_prefix(INBOX)?.strip_prefix('/')
    }

    /// The reverse of [`Inbox::name_of`].
    pub fn path_of<'a>(name: &str, scratch: &'a mut String) -> &'a str {
        scratch.clear();
        scratch.extend([INBOX, "/", name]);
        scratch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_clients_never_share_a_durable() {
        let names = [("a:b", "c"), ("a", "b:c"), ("a%3Ab", "c")].map(|(client, name)| durable_name(client, name));
        assert_eq!(names.map(Result::unwrap), ["client:a%3Ab:c", "client:a:b:c", "client:a%253Ab:c"]);
    }

    #[test]
    fn only_the_whole_form_is_a_virtual_topic() {
        assert_eq!(virtual_topic("Consumer.A.VirtualTopic.x.y"), Some(("A", "VirtualTopic.x.y")));
        for name in ["Consumer.A", "Consumer..VirtualTopic.x", "Consumer.A.B.VirtualTopic.x", "VirtualTopic.x"] {
            assert_eq!(virtual_topic(name), None, "{name}");
        }
    }
}
