//! What a destination names.

use tidings_gateway::{Inbox, Naming, Queue, excerpt};
use tidings_wire::Refusal;

use crate::codec::Version;

pub(super) const TOPIC: &str = "/topic/";
const QUEUE: &str = "/queue/";
const TEMPORARY: [&str; 2] = ["/temp-queue/", "/temp-topic/"];
/// How ActiveMQ shows another connection's temporary queue.
const REMOTE: &str = "/remote-temp-queue/";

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

impl<'a> Destination<'a> {
    /// A path is put together in `scratch` if it must be.
    #[inline]
    pub(super) fn read(text: &'a str, naming: &Naming, scratch: &'a mut String) -> Result<Self, Refusal> {
        if let Some(name) = text.strip_prefix(TOPIC) {
            return Ok(Self::Topic(naming.path(one_name(text, name)?, scratch)?));
        }
        if let Some(name) = text.strip_prefix(QUEUE) {
            return Ok(Self::Queue(Queue::named(one_name(text, name)?, naming, scratch)?));
        }
        Self::inbox(text, scratch).ok_or_else(|| unusable(text, "write /topic/, /queue/ or /temp-queue/ and a name"))
    }

    /// `None` for a destination of any other kind.
    pub(super) fn inbox(text: &str, scratch: &'a mut String) -> Option<Self> {
        if TEMPORARY.iter().any(|prefix| text.strip_prefix(prefix).is_some_and(|name| !name.is_empty())) {
            return Some(Self::Temporary);
        }
        let name = text.strip_prefix(REMOTE).filter(|name| !name.is_empty())?;
        Some(Self::Remote(Inbox::path_of(name, scratch)))
    }
}

#[inline]
fn one_name<'a>(destination: &str, name: &'a str) -> Result<&'a str, Refusal> {
    if name.is_empty() {
        return Err(unusable(destination, "a name must follow, as in /topic/alarms"));
    }
    // ActiveMQ would take it as several destinations.
    if memchr::memchr(b',', name.as_bytes()).is_some() && (name.contains(",/topic/") || name.contains(",/queue/")) {
        return Err(unusable(destination, "lists of destinations are not supported; send a frame for each"));
    }
    Ok(name)
}

/// What a queue's destination has before the part that stands for its pattern.
pub(super) fn queue_prefix<'a>(destination: &'a str, queue: Queue<'_>) -> &'a str {
    &destination[..QUEUE.len() + queue.prefix_length()]
}

/// Appends the name by which this listener's clients know `path`.
#[inline]
pub(super) fn put_name(path: &str, naming: &Naming, version: Version, out: &mut Vec<u8>) {
    naming.spell(path, |piece| version.put_text(piece, out));
}

/// Appends the `reply-to` header for a request's reply path, unless this listener's clients cannot send there.
pub(super) fn put_reply_to(path: &str, naming: &Naming, version: Version, out: &mut Vec<u8>) {
    if let Some(name) = Inbox::name_of(path) {
        out.extend_from_slice(b"reply-to:");
        out.extend_from_slice(REMOTE.as_bytes());
        version.put_text(name, out);
        out.push(b'\n');
    } else if naming.reaches(path) {
        out.extend_from_slice(b"reply-to:");
        out.extend_from_slice(TOPIC.as_bytes());
        put_name(path, naming, version, out);
        out.push(b'\n');
    }
}

#[cold]
pub(super) fn unusable(destination: &str, cause: &str) -> Refusal {
    Refusal::bad_request(format_args!("cannot use the destination {}: {cause}", excerpt(destination)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_queues_prefix_and_path_give_its_destination_back(
            text in "/queue/(Consumer\\.|A\\.VirtualTopic\\.|\\.|é|\\$){0,6}",
            mount in prop::option::of(Just("mount")),
            separator in prop::option::of(Just("separator")),
        ) {
            let pairs = [mount.zip(Some("m")), separator.zip(Some("."))].into_iter().flatten();
            let naming = Naming::from_url(pairs.map(|(name, value)| (name.into(), value.into()))).unwrap();
            match Destination::read(&text, &naming, &mut String::new()) {
                Ok(Destination::Queue(queue)) => {
                    let mut shown = queue_prefix(&text, queue).as_bytes().to_vec();
                    put_name(queue.pattern, &naming, Version::V1_2, &mut shown);
                    prop_assert_eq!(shown, text.as_bytes());
                }
                other => prop_assert!(other.is_err() && (text == QUEUE || text.starts_with("/queue/$"))),
            }
        }
    }
}
