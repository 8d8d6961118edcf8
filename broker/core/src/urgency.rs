//! Which deliveries may overtake what a connection has yet to write.

use hashbrown::HashSet;
use tidings_wire::LogName;

use crate::{Delivery, Event};

/// How far down the queue a light event is looked for.
pub(crate) const LIGHT_REACH: usize = 256;

/// What a connection has taken from its [`Events`](crate::Events) and not finished writing.
#[derive(Clone, Debug, Default)]
pub struct Unwritten {
    logs: Vec<LogName>,
    /// Subscriptions with a notice among it.
    keys: Vec<u64>,
    has_refusal: bool,
}

impl Unwritten {
    /// Adds an event.
    #[inline]
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Delivery(Delivery { log, .. }) | Event::Progress { log, .. } if self.logs.last() != Some(log) => {
                self.logs.push(*log);
            }
            Event::Notice(key, _) => self.keys.push(*key),
            Event::Rejected(_) => self.has_refusal = true,
            _ => {}
        }
    }

    /// Where the first of `events` is that is urgent, or else may be light, and passes nothing that it must follow.
    pub(crate) fn first_to_overtake<'a>(
        &self,
        events: impl Iterator<Item = &'a Event>,
        mut takes_light: bool,
    ) -> Option<usize> {
        takes_light &= !self.has_refusal;
        let mut logs: HashSet<_> = self.logs.iter().copied().collect();
        let mut keys: HashSet<_> = self.keys.iter().copied().collect();
        for (at, event) in events.enumerate() {
            takes_light &= at < LIGHT_REACH;
            match event {
                Event::Stored(_) if takes_light => return Some(at),
                Event::Rejected(_) => takes_light = false,
                Event::Notice(key, _) if takes_light && event.is_light() && !keys.contains(key) => return Some(at),
                Event::Delivery(delivery)
                    if (delivery.is_urgent || (takes_light && event.is_light()))
                        && (delivery.is_unordered || !logs.contains(&delivery.log))
                        && (keys.is_empty() || delivery.picks.iter().all(|pick| !keys.contains(&pick.key))) =>
                {
                    return Some(at);
                }
                Event::Delivery(Delivery { log, .. }) | Event::Progress { log, .. } => _ = logs.insert(*log),
                Event::Notice(key, _) => _ = keys.insert(*key),
                _ => {}
            }
        }
        None
    }
}
