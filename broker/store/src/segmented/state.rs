//! What a disk log must remember beside its entries.
//!
//! ```text
//!  0  u64  salt          16  u64  voted for       32  point  the log's start
//!  8  u64  term          24  u64  commit mark     72  point  the newest segment's start, or zeros
//!
//! 112  u64  fence        120  u64  flags: 1 a replica, 2 was torn, 4 has lost entries
//! ```
//!
//! The last two may be absent, and are then zero.

use super::files::Files;
use crate::document::Document;
use crate::envelope::{decode_numbers, encode_numbers};
use crate::point::Point;
use crate::{Condition, Vote};

#[derive(Clone, Copy, Debug)]
pub(super) struct State {
    pub(super) salt: u64,
    pub(super) vote: Vote,
    pub(super) commit_mark: u64,
    pub(super) start: Point,
    /// Any segment after this one is left over from an interrupted change. An empty log needs no segment.
    pub(super) newest: Option<Point>,
    /// An address that the newest segment's file reaches, beyond every entry; or 0. A shorter file has been cut.
    pub(super) fence: u64,
    /// `is_damaged` is not saved.
    pub(super) condition: Condition,
}

impl State {
    pub(super) fn document(files: &Files) -> Document {
        Document { disk: files.disk.clone(), path: files.folder.join("state"), magic: b"TIDSTATE" }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let numbers = encode_numbers([self.salt, self.vote.term, self.vote.voted_for, self.commit_mark]);
        let newest = self.newest.map_or(vec![0; Point::LENGTH], |newest| newest.encode());
        let Condition { is_replica, was_torn, has_lost, .. } = self.condition;
        let flags = u64::from(is_replica) | u64::from(was_torn) << 1 | u64::from(has_lost) << 2;
        [numbers, self.start.encode(), newest, encode_numbers([self.fence, flags])].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (numbers, points) = bytes.split_at_checked(32)?;
        let [salt, term, voted_for, commit_mark] = decode_numbers(numbers)?;
        let (start, newest) = points.split_at_checked(Point::LENGTH)?;
        let [fence, flags] = newest.get(Point::LENGTH..).and_then(decode_numbers).unwrap_or_default();
        let [is_replica, was_torn, has_lost] = [1, 2, 4].map(|flag| flags & flag != 0);
        let condition = Condition { is_replica, was_torn, has_lost, is_damaged: false };
        let (start, newest) = (Point::decode(start)?, Point::decode(newest));
        Some(Self { salt, vote: Vote { term, voted_for }, commit_mark, start, newest, fence, condition })
    }
}
