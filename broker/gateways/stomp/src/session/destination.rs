//! What a destination names, and the durables behind queues and durable subscriptions.

use std::time::Duration;

use tidings_wire::admin::DurableOptions;
use tidings_wire::{Code, INBOX, PathError, Refusal, check_path};

use crate::Options;
use crate::codec::{Version, excerpt};

pub(super) const TOPIC: &str = "/topic/";
const QUEUE: &str = "/queue/";
const TEMPORARY: [&str; 2] = ["/temp-queue/", "/temp-topic/"];
/// How ActiveMQ shows another connection's temporary queue.
const REMOTE: &str = "/remote-temp-queue/";

/// The most bytes in the name of a durable or of a temporary queue.
pub(super) const LONGEST_NAME: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Destination<'a> {
    /// With its path or pattern.
    Topic(&'a str),
    Queue(Queue<'a>),
    /// One of this connection's own inboxes.
    Temporary,
    /// Anybody's inbox, with its path.
    Remote(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Queue<'a> {
    pub(super) pattern: &'a str,
    /// The NAME of `Consumer.NAME.VirtualTopic.X`.
    pub(super) consumer: Option<&'a str>,
    /// What the destination has before the part that stands for `pattern`.
    pub(super) prefix: &'a str,
}

impl<'a> Destination<'a> {
    /// A path is put together in `scratch` if it must be.
    #[inline]
    pub(super) fn read(text: &'a str, options: &Options, scratch: &'a mut String) -> Result<Self, Refusal> {
        if let Some(name) = text.strip_prefix(TOPIC) {
            return Ok(Self::Topic(path(text, name, options, scratch)?));
        }
        if let Some(name) = text.strip_prefix(QUEUE) {
            let (consumer, name) = virtual_topic(name).map_or((None, name), |(consumer, name)| (Some(consumer), name));
            let prefix = &text[..text.len() - name.len()];
            return Ok(Self::Queue(Queue { pattern: path(text, name, options, scratch)?, consumer, prefix }));
        }
        Self::inbox(text, scratch).ok_or_else(|| unusable(text, "write /topic/, /queue/ or /temp-queue/ and a name"))
    }

    /// `None` for a destination of any other kind.
    pub(super) fn inbox(text: &str, scratch: &'a mut String) -> Option<Self> {
        if TEMPORARY.iter().any(|prefix| text.strip_prefix(prefix).is_some_and(|name| !name.is_empty())) {
            return Some(Self::Temporary);
        }
        let name = text.strip_prefix(REMOTE).filter(|name| !name.is_empty())?;
        scratch.clear();
        scratch.extend([INBOX, "/", name]);
        Some(Self::Remote(scratch))
    }
}

#[inline]
fn path<'a>(destination: &str, name: &'a str, options: &Options, scratch: &'a mut String) -> Result<&'a str, Refusal> {
    if name.is_empty() {
        return Err(unusable(destination, "a name must follow, as in /topic/alarms"));
    }
    // ActiveMQ would take it as several destinations.
    if memchr::memchr(b',', name.as_bytes()).is_some() && (name.contains(",/topic/") || name.contains(",/queue/")) {
        return Err(unusable(destination, "lists of destinations are not supported; send a frame for each"));
    }
    match options.path(name, scratch) {
        path if path.starts_with('$') => Err(PathError::Reserved(path.to_owned()).into()),
        path => Ok(path),
    }
}

/// Splits `Consumer.NAME.VirtualTopic.X` into NAME and the topic's name.
#[inline]
fn virtual_topic(name: &str) -> Option<(&str, &str)> {
    let (consumer, topic) = name.strip_prefix("Consumer.")?.split_once('.')?;
    (!consumer.is_empty() && topic.starts_with("VirtualTopic.")).then_some((consumer, topic))
}

impl Queue<'_> {
    /// The name of its group. Among identities a queue is shared, while each has its own consumers of a virtual topic.
    pub(super) fn group(&self, identity: Option<&str>) -> Result<String, Refusal> {
        let name = short_enough(match self.consumer {
            Some(consumer) => format!("consumer:{}:{}", quoted(consumer), self.pattern),
            None => format!("queue:{}", self.pattern),
        })?;
        Ok(if identity.is_some() && self.consumer.is_none() { format!("@/{name}") } else { name })
    }

    pub(super) fn options(&self) -> DurableOptions {
        // STOMP has no frame that would extend a deadline.
        let options = DurableOptions::new().group().ack_deadline(Duration::ZERO);
        // What was sent to a queue has nowhere else to go, however long its consumers stay away.
        let can_be_sent_to = self.consumer.is_none() && check_path(self.pattern).is_ok();
        if can_be_sent_to { options.expires(Duration::ZERO) } else { options }
    }
}

/// The name of the durable behind a client's durable subscription.
pub(super) fn durable_name(client: &str, subscription: &str) -> Result<String, Refusal> {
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

/// Appends the `reply-to` header for a request's reply path, unless this listener's clients cannot send there.
pub(super) fn put_reply_to(path: &str, options: &Options, version: Version, out: &mut Vec<u8>) {
    if let Some(name) = path.strip_prefix(INBOX).and_then(|rest| rest.strip_prefix('/')) {
        out.extend_from_slice(b"reply-to:");
        out.extend_from_slice(REMOTE.as_bytes());
        version.put_text(name, out);
        out.push(b'\n');
    } else if options.reaches(path) {
        out.extend_from_slice(b"reply-to:");
        out.extend_from_slice(TOPIC.as_bytes());
        options.put_name(path, version, out);
        out.push(b'\n');
    }
}

#[cold]
pub(super) fn unusable(destination: &str, cause: &str) -> Refusal {
    Refusal::new(Code::BadRequest, format_args!("cannot use the destination {}: {cause}", excerpt(destination)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_queues_prefix_and_path_give_its_destination_back(
            text in "/queue/(Consumer\\.|A\\.VirtualTopic\\.|\\.|é|\\$){0,6}",
            mount in prop::option::of(Just("mount")),
            separator in prop::option::of(Just("separator")),
        ) {
            let pairs = [mount.zip(Some("m")), separator.zip(Some("."))].into_iter().flatten();
            let options = Options::from_url(pairs.map(|(name, value)| (name.into(), value.into()))).unwrap();
            match Destination::read(&text, &options, &mut String::new()) {
                Ok(Destination::Queue(queue)) => {
                    let mut shown = queue.prefix.as_bytes().to_vec();
                    options.put_name(queue.pattern, Version::V1_2, &mut shown);
                    prop_assert_eq!(shown, text.as_bytes());
                }
                other => prop_assert!(other.is_err() && (text == QUEUE || text.starts_with("/queue/$"))),
            }
        }
    }
}
