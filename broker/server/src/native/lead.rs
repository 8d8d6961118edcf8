//! How much of what a link already holds an event may overtake, on a link that has a stream for each channel.

use std::collections::VecDeque;

use tidings_core::Event;
use tidings_wire::LogName;

/// The logs that are told apart. Nothing overtakes the last frame of any other.
const MOST_LOGS: usize = 32;
/// Stands for the end of the frames that are being gathered.
const UNSENT: u64 = u64::MAX;
/// What is not urgent overtakes only if there is this much to overtake.
const BULK: u64 = 64 << 10;

/// Places on the main channel, in bytes from its start.
pub(super) struct Lead {
    sent: u64,
    /// The end of the last frame that nothing may overtake.
    barrier: u64,
    /// The end of each log's last frame, the earliest first.
    logs: VecDeque<(LogName, u64)>,
}

impl Default for Lead {
    fn default() -> Self {
        // The first frames hold the welcome.
        Self { sent: 0, barrier: UNSENT, logs: VecDeque::new() }
    }
}

impl Lead {
    /// The event takes the main channel.
    pub(super) fn note(&mut self, event: &Event) {
        let log = match event {
            Event::Delivery(delivery) => delivery.log(),
            Event::Progress { log, .. } => *log,
            Event::Stored(_) | Event::Synced(..) | Event::Reply(_) => return,
            Event::Rejected(_) | Event::Notice(..) | Event::Shaped(_) => return self.barrier = UNSENT,
        };
        self.logs.retain(|&(known, _)| known != log);
        self.logs.push_back((log, UNSENT));
        if self.logs.len() > MOST_LOGS {
            self.barrier = self.logs.pop_front().map_or(0, |(_, end)| end).max(self.barrier);
        }
    }

    pub(super) fn count(&mut self, bytes: usize) {
        self.sent += bytes as u64;
    }

    /// All that was noted has been counted.
    pub(super) fn settle(&mut self) {
        for end in self.logs.iter_mut().map(|(_, end)| end).chain([&mut self.barrier]) {
            *end = self.sent.min(*end);
        }
    }

    /// The bytes that something of no log may overtake.
    pub(super) fn most(&self) -> u64 {
        self.sent.saturating_sub(self.barrier)
    }

    /// The bytes that the event may overtake.
    pub(super) fn of(&self, event: &Event) -> u64 {
        let own = match event {
            Event::Delivery(delivery) => self.logs.iter().find(|(log, _)| *log == delivery.log()),
            _ => None,
        };
        self.sent.saturating_sub(own.map_or(0, |&(_, end)| end)).min(self.most())
    }

    /// Whether the event had better take the urgent channel.
    pub(super) fn favours(&self, event: &Event) -> bool {
        match event {
            Event::Delivery(delivery) if delivery.is_urgent() => self.of(event) > 0,
            _ => event.is_light() && self.of(event) >= BULK,
        }
    }
}
