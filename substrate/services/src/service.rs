//! What every service is.

use std::time::Instant;

use crate::Event;

/// One step between a subscription and its reader. It does no I/O, and is told the time.
///
/// A service that only changes or drops events needs [`take`](Self::take) alone. One that holds them back must bound
/// what it holds, and say with [`due`](Self::due) when to ask it again.
///
/// ```
/// use std::time::Instant;
/// use tidings_services::{Event, Service, Services};
///
/// struct Shout;
///
/// impl Service for Shout {
///     fn take(&mut self, mut event: Event, _now: Instant) -> Option<Event> {
///         event.set_body(&event.body().to_ascii_uppercase(), Some("text/plain"));
///         Some(event)
///     }
/// }
///
/// let services = Services::new().with(|| Shout);
/// ```
pub trait Service: Send + 'static {
    /// Returns the event to pass it on at once, or keeps it. One that is dropped counts as dealt with, and its durable
    /// is told so; see also [`Event::fail`].
    fn take(&mut self, event: Event, now: Instant) -> Option<Event>;

    /// As [`take`](Self::take), for a message that is too large to be held whole. Its event has all but the body, which
    /// must be neither read nor replaced. Unless a service says otherwise, such an event passes it by.
    fn take_large(&mut self, event: Event, _now: Instant) -> Option<Event> {
        Some(event)
    }

    /// The next of the events that it holds, if that may go now.
    fn release(&mut self, _now: Instant) -> Option<Event> {
        None
    }

    /// When [`release`](Self::release) will have something even if no event comes.
    fn due(&self) -> Option<Instant> {
        None
    }

    /// While this is false it is given nothing, which in the end holds back the broker.
    fn has_room(&self) -> bool {
        true
    }

    /// What the subscription found stored has all been given, and later events are new.
    fn caught_up(&mut self) {}

    /// No more events will come. It is done once nothing is released or due.
    fn end(&mut self) {}

    /// Whether its calls take microseconds whatever the events hold. Other services are run off the async threads.
    fn is_quick(&self) -> bool {
        false
    }
}
