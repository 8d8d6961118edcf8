//! Event grouping: several events as one document.
//!
//! [`Embedding`], which is slow, writes each event as a member of a bundle. The [`Bundler`] comes after the services that
//! order, space and conflate events, and only lays the members end to end. `docs/shaping-xml.md` gives the format.

mod embedding;

use std::str::FromStr;
use std::time::{Duration, Instant};

use tidings_wire::units::parse_duration;
use tidings_wire::{Draft, HeaderBlock};

pub(crate) use self::embedding::Embedding;
use crate::event::encoded;
use crate::options::{LONGEST_HOLD, USUAL_HOLD, fields, parse_count};
use crate::reading::{JSON, XML};
use crate::{Event, Service};

/// No less than a bundle adds to each of its members, and than it has without any.
const MEMBER_OVERHEAD: usize = 20;
const ROOT_OVERHEAD: usize = 48;

/// When a bundle is sent: as soon as it is full or its time is up.
///
/// As text it is `count=N,time=D`, of which either may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Bundling {
    pub(crate) count: usize,
    time: Duration,
    total: Option<u64>,
}

impl Default for Bundling {
    fn default() -> Self {
        Self { count: 1000, time: USUAL_HOLD, total: None }
    }
}

impl Bundling {
    /// The header that says how many events a bundle has.
    pub const COUNT_HEADER: &str = "bundle-count";

    /// Up to 1,000 events, of which the first waits 10 s at most.
    pub fn new() -> Self {
        Self::default()
    }

    /// A bundle is full with this many events, or when one more would take it past `limits.message_size`.
    pub fn count(self, events: usize) -> Self {
        Self { count: events.max(1), ..self }
    }

    /// A bundle goes this long after its first event came.
    pub fn time(self, time: Duration) -> Self {
        Self { time: time.min(LONGEST_HOLD), ..self }
    }

    /// A bundle also ends with the event that makes this many in all, for a reader that wants no more.
    #[doc(hidden)]
    pub fn total(self, events: u64) -> Self {
        Self { total: Some(events), ..self }
    }
}

impl FromStr for Bundling {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fields(text, "count=100,time=250ms")?.into_iter().try_fold(Self::new(), |bundling, field| {
            Ok(match field {
                ("count", count) => bundling.count(parse_count(count)?),
                ("time", time) => bundling.time(parse_duration(time)?),
                (other, _) => return Err(format!("`{other}` is neither count nor time")),
            })
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Xml,
    Json,
}

impl Format {
    /// A member is embedded without its opening, since whether it is late is not known by then.
    fn join(self, members: &[(Instant, Event)]) -> Vec<u8> {
        let (opening, [punctual, late], between, closing) = match self {
            Self::Xml => {
                (format!("<bundle count=\"{}\">", members.len()), ["<event", "<event late=\"true\""], "", "</bundle>")
            }
            Self::Json => ("[".to_owned(), ["{", "{\"late\":true,"], ",", "]"),
        };
        let mut parts = vec![opening.as_bytes()];
        for (_, member) in members {
            parts.extend([
                if member.is_late() { late } else { punctual }.as_bytes(),
                member.body(),
                between.as_bytes(),
            ]);
        }
        parts.pop();
        parts.push(closing.as_bytes());
        parts.concat()
    }
}

pub(crate) struct Bundler {
    bounds: Bundling,
    format: Format,
    /// The longest body of a bundle that has several events.
    largest: usize,
    memory: usize,
    /// With when each came. The last may be too long to go with the others.
    members: Vec<(Instant, Event)>,
    length: usize,
    held: usize,
    taken: u64,
    has_ended: bool,
}

impl Bundler {
    pub(crate) fn new(bounds: Bundling, format: Format, largest: usize, memory: usize) -> Self {
        let (members, held, taken, has_ended) = Default::default();
        Self { bounds, format, largest, memory, members, length: ROOT_OVERHEAD, held, taken, has_ended }
    }

    fn is_full(&self) -> bool {
        let is_at_bound = self.members.len() >= self.bounds.count || Some(self.taken) == self.bounds.total;
        !self.members.is_empty() && (is_at_bound || self.length >= self.largest || self.held >= self.memory)
    }

    fn add(&mut self, came: Instant, event: Event) {
        self.length += MEMBER_OVERHEAD + event.body().len();
        self.held += event.size();
        self.members.push((came, event));
    }

    fn bundle(&self, members: Vec<(Instant, Event)>) -> Option<Event> {
        let (_, last) = members.last()?;
        let (body, id) = (self.format.join(&members), format!("bundle/{}/{}", last.path(), last.position()));
        let mut headers = HeaderBlock::default();
        headers.push(Bundling::COUNT_HEADER, members.len() as i64);
        let mut draft = Draft::new(last.path(), &body);
        (draft.id, draft.time, draft.headers) = (Some(id.as_str()), last.time(), headers.headers());
        draft.content_type = Some(if self.format == Format::Xml { XML } else { JSON });
        let mut bundle = Event::new(encoded(&draft), last.position(), last.stored_time())?;
        members.into_iter().for_each(|(_, member)| bundle.absorb(member));
        Some(bundle)
    }
}

impl Service for Bundler {
    fn take(&mut self, event: Event, now: Instant) -> Option<Event> {
        self.taken += 1;
        self.add(now, event);
        None
    }

    fn release(&mut self, now: Instant) -> Option<Event> {
        if now < self.due()? && !self.is_full() && !self.has_ended {
            return None;
        }
        let mut members = std::mem::take(&mut self.members);
        let overflow = if self.length > self.largest && members.len() > 1 { members.pop() } else { None };
        (self.length, self.held) = (ROOT_OVERHEAD, 0);
        overflow.into_iter().for_each(|(came, event)| self.add(came, event));
        self.bundle(members)
    }

    fn due(&self) -> Option<Instant> {
        self.members.first().map(|&(came, _)| came + self.bounds.time)
    }

    fn has_room(&self) -> bool {
        !self.is_full()
    }

    fn end(&mut self) {
        self.has_ended = true;
    }

    fn is_quick(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn bundler(bounds: Bundling, largest: usize) -> Bundler {
        Bundler::new(bounds, Format::Xml, largest, usize::MAX)
    }

    fn count(bundle: &Event) -> String {
        bundle.headers().get(Bundling::COUNT_HEADER).unwrap().to_string()
    }

    /// The counts of the bundles that go at once when members of these lengths come.
    fn counts(mut bundler: Bundler, lengths: &[usize]) -> Vec<String> {
        let (now, mut counts) = (Instant::now(), Vec::new());
        for &length in lengths {
            assert!(bundler.has_room());
            bundler.take(Event::at(0, &"x".repeat(length)), now);
            counts.extend(std::iter::from_fn(|| bundler.release(now)).map(|bundle| count(&bundle)));
        }
        counts
    }

    #[test]
    fn time_counts_from_the_first_event_of_each_bundle() {
        let (mut bundler, start) = (bundler(Bundling::new().time(2 * SECOND), usize::MAX), Instant::now());
        assert_eq!(bundler.due(), None);
        bundler.take(Event::at(1, "/>"), start);
        bundler.take(Event::at(2, "/>"), start + SECOND);
        assert!(bundler.release(start + SECOND).is_none());
        assert_eq!(count(&bundler.release(start + 2 * SECOND).unwrap()), "2");
        assert!(bundler.release(start + 9 * SECOND).is_none());
        bundler.take(Event::at(3, "/>"), start + 9 * SECOND);
        assert_eq!(bundler.due(), Some(start + 11 * SECOND));
    }

    #[test]
    fn a_bundle_ends_at_its_count_and_at_the_total() {
        assert_eq!(counts(bundler(Bundling::new().count(3).total(7), usize::MAX), &[1; 10]), ["3", "3", "1", "3"]);
    }

    #[test]
    fn a_bundle_ends_before_it_is_too_long_and_an_event_that_is_goes_alone() {
        assert_eq!(counts(bundler(Bundling::new(), 1000), &[400, 400, 400, 5000, 10]), ["2", "1", "1"]);
        assert_eq!(counts(bundler(Bundling::new().total(3), 1000), &[400; 3]), ["2", "1"]);
    }

    #[test]
    fn a_bundle_ends_at_the_memory_bound() {
        let memory = 2 * Event::at(0, "x").size();
        assert_eq!(counts(Bundler::new(Bundling::new(), Format::Xml, usize::MAX, memory), &[1; 5]), ["2", "2"]);
    }

    #[test]
    fn settings_are_read_from_text() {
        assert_eq!("time=1s, count=5".parse(), Ok(Bundling::new().count(5).time(SECOND)));
        for wrong in ["", "5", "count=0", "size=1KiB", "time=soon", "count=1,count=2"] {
            assert!(wrong.parse::<Bundling>().is_err(), "{wrong}");
        }
    }
}
