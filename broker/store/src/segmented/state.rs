//! What a disk log must remember beside its entries.
//!
//! ```text
//!  0  u64  salt          16  u64  voted for       32  point  the log's start
//!  8  u64  term          24  u64  commit mark     72  point  the newest segment's start, or zeros
//! ```

use super::files::Files;
use crate::Vote;
use crate::document::Document;
use crate::envelope::{decode_numbers, encode_numbers};
use crate::point::Point;

#[derive(Clone, Copy, Debug)]
pub(super) struct State {
    pub(super) salt: u64,
    pub(super) vote: Vote,
    pub(super) commit_mark: u64,
    pub(super) start: Point,
    /// Any segment after this one is left over from an interrupted change. An empty log needs no segment.
    pub(super) newest: Option<Point>,
}

impl State {
    pub(super) fn document(files: &Files) -> Document {
        Document { disk: files.disk.clone(), path: files.folder.join("state"), magic: b"TIDSTATE" }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let numbers = encode_numbers([self.salt, self.vote.term, self.vote.voted_for, self.commit_mark]);
        [numbers, self.start.encode(), self.newest.map_or(vec![0; Point::LENGTH], |newest| newest.encode())].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (numbers, points) = bytes.split_at_checked(32)?;
        let [salt, term, voted_for, commit_mark] = decode_numbers(numbers)?;
        let (start, newest) = points.split_at_checked(Point::LENGTH)?;
        let (start, newest) = (Point::decode(start)?, Point::decode(newest));
        Some(Self { salt, vote: Vote { term, voted_for }, commit_mark, start, newest })
    }
}
