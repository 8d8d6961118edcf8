//! Where a message has been, which is what keeps it from going round.

use std::fmt;

/// The most marks that are read from a header.
const MOST_MARKS: usize = 256;
/// Hashing more of a body would hold up an async thread. The rest gets a checksum, which is as quick as a copy.
const HASHED_BYTES: usize = 64 << 10;

/// A short digest. It stands for a place, a bridge or a message's content, and gives no name away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark(u64);

impl Mark {
    pub(crate) fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            let part = part.as_ref();
            let (head, rest) = part.split_at(part.len().min(HASHED_BYTES));
            hasher.update(&(part.len() as u64).to_le_bytes()).update(head);
            if !rest.is_empty() {
                hasher.update(&crc32fast::hash(rest).to_le_bytes());
            }
        }
        let mut first = [0; 8];
        hasher.finalize_xof().fill(&mut first);
        Self(u64::from_be_bytes(first))
    }

    /// One destination on one broker, or one path in one cloud.
    pub(crate) fn of_place(broker: &str, name: &str) -> Self {
        Self::of([broker, name])
    }

    pub(crate) fn of_content(name: &str, body: &[u8]) -> Self {
        Self::of([name.as_bytes(), body])
    }

    pub(crate) fn read(text: &str) -> Option<Self> {
        u64::from_str_radix(text.trim(), 16).ok().map(Self)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The places that a message has been at and the bridges that it has crossed. As text, marks between commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Trail(Vec<Mark>);

impl Trail {
    pub(crate) fn read(text: &str) -> Self {
        Self(text.split(',').filter_map(Mark::read).take(MOST_MARKS).collect())
    }

    pub(crate) fn contains(&self, mark: Mark) -> bool {
        self.0.contains(&mark)
    }

    /// Stands for a message that began this trail, has this body, and is now at that place.
    pub(crate) fn arrival(&self, place: &str, body: &[u8]) -> Mark {
        let origin = self.0.first().map_or(0, |origin| origin.0).to_be_bytes();
        Mark::of([&origin[..], place.as_bytes(), body])
    }

    pub(crate) fn first_bridge(&self) -> Option<Mark> {
        self.0.get(1).copied()
    }

    /// The trail after a crossing, or `None` if that would be a loop.
    ///
    /// The place alone would do, if every broker had one name and no loop lengthened the path each time round.
    pub(crate) fn crossing(&self, from: Mark, bridge: Mark, to: Mark) -> Option<Self> {
        if from == to || self.contains(to) || self.contains(bridge) {
            return None;
        }
        let from = Some(from).filter(|&from| !self.contains(from));
        Some(Self(self.0.iter().copied().chain(from).chain([bridge, to]).collect()))
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, mark)| write!(f, "{}{mark}", if at == 0 { "" } else { "," }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_message_goes_anywhere_but_back() {
        let [feed, here, filtered, inbound, outbound] = ["a", "b", "c", "d", "e"].map(|name| Mark::of([name]));
        let arrived = Trail::default().crossing(feed, inbound, here).unwrap();

        assert_eq!(arrived.crossing(here, outbound, feed), None);
        let passed_on = arrived.crossing(here, outbound, filtered).unwrap();
        assert_eq!(passed_on.crossing(filtered, inbound, Mark::of(["a longer path"])), None);
    }

    #[test]
    fn bodies_that_differ_only_at_the_end_have_different_marks() {
        let [one, other] = [1, 2].map(|last| Mark::of_content("a", &[vec![0_u8; HASHED_BYTES], vec![last]].concat()));
        assert_ne!(one, other);
    }

    #[test]
    fn like_messages_from_two_origins_arrive_as_two() {
        let arrival = |origin, bridge| {
            let trail = Trail::default().crossing(Mark::of([origin]), Mark::of([bridge]), Mark::of(["here"]));
            trail.unwrap().arrival("here", b"same")
        };
        assert_ne!(arrival("north", "a"), arrival("south", "a"));
        assert_eq!(arrival("north", "a"), arrival("north", "b"));
    }

    proptest! {
        #[test]
        fn any_header_is_read_and_then_written_faithfully(text in "[0-9a-g, é]{0,80}") {
            let trail = Trail::read(&text);
            prop_assert_eq!(Trail::read(&trail.to_string()), trail);
        }
    }
}
