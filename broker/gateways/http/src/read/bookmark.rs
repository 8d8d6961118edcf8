//! A cursor as the id of a server-sent event.
//!
//! ```text
//! id = version | CRC-32 of the cloud's id | revision + 1, or 0 | (topic's id less the one before | position)*
//! ```

use tidings_wire::{Cursor, LogName, Notice, Refusal};

use super::Place;
use crate::compact::{Reader, Writer};

#[derive(Debug, PartialEq)]
pub(crate) struct Bookmark {
    cursor: Cursor,
    /// Since it was last written.
    has_moved: bool,
}

impl Bookmark {
    pub(super) fn new(cloud: &str) -> Self {
        Self { cursor: Cursor::new(cloud), has_moved: true }
    }

    pub(super) fn read(id: &str, cloud: &str) -> Result<Self, Refusal> {
        let mut bookmark = Self::new(cloud);
        match bookmark.restore(id) {
            Some(digest) if digest == digest_of(cloud) => Ok(bookmark),
            Some(_) => Err(Refusal::bad_request(
                "the last event's id is from another cloud, or from before this one's data was wiped; subscribe without it",
            )),
            None => {
                Err(Refusal::bad_request("the last event's id is none that a Tidings broker gave; send it unchanged"))
            }
        }
    }

    /// Returns the digest of its cloud.
    fn restore(&mut self, id: &str) -> Option<u64> {
        let (mut reader, mut topic) = (Reader::new(id)?, 0u64);
        let digest = reader.number()?;
        reader.number()?.checked_sub(1).into_iter().for_each(|revision| self.cursor.set_revision(revision));
        while !reader.is_empty() {
            topic = topic.checked_add(reader.number()?)?;
            self.cursor.advance(LogName { topic, shard: 0 }, reader.number()?);
        }
        Some(digest)
    }

    pub(super) fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    pub(super) fn heed(&mut self, notice: &Notice) {
        match *notice {
            // Never forwards: a log is covered again while services may still hold some of what came first.
            Notice::Covered { log, through, .. } => self.cursor.rewind(log, through),
            Notice::Subscribed { revision, .. } => self.cursor.set_revision(revision),
            _ => return,
        }
        self.has_moved = true;
    }

    pub(super) fn advance(&mut self, (log, through): Place) {
        self.cursor.advance(log, through);
        self.has_moved = true;
    }

    pub(super) fn forget(&mut self, log: LogName) {
        self.cursor.forget(log);
        self.has_moved = true;
    }

    pub(super) fn has_moved(&self) -> bool {
        self.has_moved
    }

    pub(super) fn id(&mut self) -> String {
        let (mut writer, mut previous, cursor) = (Writer::new(), 0, &self.cursor);
        writer.number(digest_of(cursor.cloud())).number(cursor.revision().map_or(0, |it| it.saturating_add(1)));
        for log in cursor.logs() {
            writer.number(log.topic - previous).number(cursor.through(log).unwrap_or_default());
            previous = log.topic;
        }
        self.has_moved = false;
        writer.finish()
    }
}

fn digest_of(cloud: &str) -> u64 {
    crc32fast::hash(cloud.as_bytes()).into()
}

pub(crate) fn reread(id: &str) {
    let mut bookmark = Bookmark::new("cloud");
    if bookmark.restore(id).is_some() {
        assert_eq!(Bookmark::read(&bookmark.id(), "cloud").map(|again| again.cursor), Ok(bookmark.cursor));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_id_is_short_and_belongs_to_its_cloud() {
        let mut bookmark = Bookmark::new("ours");
        bookmark.heed(&Notice::Subscribed { id: 1, revision: 9 });
        bookmark.advance((LogName { topic: 7, shard: 0 }, 1_000_000));
        assert_eq!(bookmark.id().len(), 15);
        assert!(Bookmark::read(&bookmark.id(), "theirs").unwrap_err().message.contains("another cloud"));
        assert!(Bookmark::read("17", "ours").unwrap_err().message.contains("send it unchanged"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_id_gives_its_cursor_back(revision: Option<u32>, marks: Vec<(u64, u64)>) {
            let mut bookmark = Bookmark::new("ours");
            revision.iter().for_each(|&it| bookmark.heed(&Notice::Subscribed { id: 1, revision: it.into() }));
            marks.into_iter().for_each(|(topic, through)| bookmark.advance((LogName { topic, shard: 0 }, through)));
            prop_assert_eq!(Bookmark::read(&bookmark.id(), "ours")?.cursor, bookmark.cursor);
        }
    }
}
