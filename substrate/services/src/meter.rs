//! Lets a pipeline's owner account for each event in it, whatever the services have made of that.

use std::sync::Arc;
use std::time::Instant;

use crate::{Event, Service};

/// Stands for an event's memory, and is dropped when the event is changed or leaves the pipeline.
pub type Deposit = Box<dyn Send + Sync>;

/// What a pipeline's owner has for events.
pub trait Meter: Send + Sync {
    /// Sets aside what an event of that many bytes needs, if it needs any, or says why it cannot.
    fn cover(&self, bytes: usize) -> Result<Option<Deposit>, String>;
}

impl Event {
    /// The same, with a deposit for its present size. Without one it [fails](Self::fail).
    #[doc(hidden)]
    pub fn metered(mut self, meter: &dyn Meter) -> Option<Self> {
        self.deposit = None;
        match meter.cover(self.size() + self.key.as_deref().map_or(0, str::len)) {
            Ok(deposit) => self.deposit = deposit,
            Err(reason) => {
                self.fail(reason);
                return None;
            }
        }
        Some(self)
    }
}

/// A service whose every event is metered as it comes out.
pub(crate) struct Metered(pub(crate) Box<dyn Service>, pub(crate) Arc<dyn Meter>);

impl Service for Metered {
    fn take(&mut self, event: Event, now: Instant) -> Option<Event> {
        self.0.take(event, now)?.metered(&*self.1)
    }

    fn take_large(&mut self, event: Event, now: Instant) -> Option<Event> {
        self.0.take_large(event, now)?.metered(&*self.1)
    }

    fn release(&mut self, now: Instant) -> Option<Event> {
        std::iter::from_fn(|| self.0.release(now)).find_map(|event| event.metered(&*self.1))
    }

    fn due(&self) -> Option<Instant> {
        self.0.due()
    }

    fn has_room(&self) -> bool {
        self.0.has_room()
    }

    fn caught_up(&mut self) {
        self.0.caught_up();
    }

    fn end(&mut self) {
        self.0.end();
    }

    fn is_quick(&self) -> bool {
        self.0.is_quick()
    }
}
