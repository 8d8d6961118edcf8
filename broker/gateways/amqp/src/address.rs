//! What an address names.

use tidings_gateway::{Inbox, Naming, Queue};
use tidings_wire::{Code, Refusal};

const QUEUE_PREFIXES: [&str; 2] = ["queue://", "/queue/"];
const TOPIC_PREFIXES: [&str; 2] = ["topic://", "/topic/"];

#[derive(Clone, Copy)]
pub(crate) enum Address<'a> {
    /// With its path or pattern.
    Topic(&'a str),
    Queue(Queue<'a>),
    /// Anybody's temporary destination. Its address is its path.
    Inbox(&'a str),
}

impl<'a> Address<'a> {
    /// `is_queue` decides if the text has no prefix. A path is put together in `scratch` if it must be.
    #[inline]
    pub(crate) fn read(
        text: &'a str,
        is_queue: bool,
        naming: &Naming,
        scratch: &'a mut String,
    ) -> Result<Self, Refusal> {
        if Inbox::name_of(text).is_some() {
            return Ok(Self::Inbox(text));
        }
        match split_prefix(text) {
            (_, "") => Err(Refusal::new(Code::BadRequest, "the address has no name; give one, as in alarms/london")),
            (says_queue, name) if says_queue.unwrap_or(is_queue) => {
                Queue::named(name, naming, scratch).map(Self::Queue)
            }
            (_, name) => naming.path(name, scratch).map(Self::Topic),
        }
    }

    pub(crate) fn path(self) -> &'a str {
        match self {
            Self::Topic(path) | Self::Inbox(path) => path,
            Self::Queue(queue) => queue.pattern,
        }
    }
}

/// Whether the prefix, if there is one, is a queue's; and the name.
#[inline]
pub(crate) fn split_prefix(text: &str) -> (Option<bool>, &str) {
    let after = |prefixes: [&str; 2]| prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
    match (after(QUEUE_PREFIXES), after(TOPIC_PREFIXES)) {
        (Some(name), _) => (Some(true), name),
        (_, Some(name)) => (Some(false), name),
        _ => (None, text),
    }
}
