//! Cutting a large body into fragments, and joining them again. No I/O; `docs/large-messages.md` has the rest.
//!
//! ```text
//! a fragment's body = version, 1: u8 | 1 if deflated: u8 | CRC-32 of the piece: u32 | the piece
//! a manifest's body = version, 1: u8 | BLAKE3 of the whole: 32 bytes | the path that the fragments were published to
//! ```
//!
//! ```
//! use tidings_services::fragments::{Joiner, Surveyor};
//! use tidings_wire::{Fragment, Manifest};
//!
//! let whole = b"a body of more than one piece";
//! let mut surveyor = Surveyor::new(16);
//! surveyor.update(whole);
//! let survey = surveyor.finish();
//!
//! let mut joiner = Joiner::new(Manifest { transfer: 7, size: survey.size(), fragment_size: 16 }, survey.hash());
//! for (number, piece) in (0..).zip(whole.chunks(16)) {
//!     let body = survey.cut(number, piece, None).unwrap();
//!     assert_eq!(joiner.join(Fragment { transfer: 7, number }, body.into()).unwrap(), piece);
//! }
//! assert!(joiner.is_complete());
//! ```

use bytes::Bytes;
use tidings_wire::{Fields, Fragment, Malformed, Manifest};

use crate::compression::{Format, inflate};

const VERSION: u8 = 1;
const HEAD_LENGTH: usize = 6;
const _: () = assert!(HEAD_LENGTH <= Fragment::OVERHEAD);

/// Takes the first look at a body, in stretches of any length.
#[derive(Debug)]
pub struct Surveyor {
    fragment_size: usize,
    whole: blake3::Hasher,
    piece: crc32fast::Hasher,
    checksums: Vec<u32>,
}

impl Surveyor {
    /// For a body that is to be cut into pieces of this size.
    pub fn new(fragment_size: u32) -> Self {
        let (whole, piece, checksums) = Default::default();
        Self { fragment_size: fragment_size.max(1) as usize, whole, piece, checksums }
    }

    /// Takes the body's next bytes.
    pub fn update(&mut self, mut bytes: &[u8]) {
        let mut room = self.fragment_size - (self.whole.count() % self.fragment_size as u64) as usize;
        self.whole.update(bytes);
        while let Some(end_of_piece) = bytes.split_off(..room) {
            self.piece.update(end_of_piece);
            self.checksums.push(std::mem::take(&mut self.piece).finalize());
            room = self.fragment_size;
        }
        self.piece.update(bytes);
    }

    /// The body has ended.
    pub fn finish(self) -> Survey {
        let Self { fragment_size, whole, piece, mut checksums } = self;
        checksums.extend((!whole.count().is_multiple_of(fragment_size as u64)).then(|| piece.finalize()));
        Survey { size: whole.count(), hash: whole.finalize().into(), checksums }
    }
}

/// What a body was when it was looked at.
#[derive(Debug)]
pub struct Survey {
    size: u64,
    hash: [u8; 32],
    checksums: Vec<u32>,
}

impl Survey {
    /// Its bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Its BLAKE3.
    pub fn hash(&self) -> [u8; 32] {
        self.hash
    }

    /// The body of the fragment with this number, deflated if a format is given and that gains. `None` if the piece is
    /// not what it was.
    pub fn cut(&self, number: u32, piece: &[u8], format: Option<Format>) -> Option<Vec<u8>> {
        let checksum = *self.checksums.get(number as usize).filter(|&&it| it == crc32fast::hash(piece))?;
        let deflated = format.and_then(|format| format.deflate(piece));
        let head = [VERSION, deflated.is_some().into()];
        Some([&head[..], &checksum.to_le_bytes(), deflated.as_deref().unwrap_or(piece)].concat())
    }
}

/// The body of a manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary<'a> {
    /// The BLAKE3 of the whole.
    pub hash: [u8; 32],
    /// Where the fragments are, which for a dead letter is not where the manifest is.
    pub path: &'a str,
}

impl<'a> Summary<'a> {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        [&[VERSION][..], &self.hash, self.path.as_bytes()].concat()
    }

    /// Reads a manifest's body.
    pub fn read(body: &'a [u8]) -> Result<Self, Flaw> {
        let mut fields = Fields(body);
        check_version(&mut fields)?;
        Ok(Self { hash: fields.array()?, path: fields.text(fields.0.len())? })
    }
}

/// Why fragments are not the body that their manifest describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// A body does not follow its format.
    #[error("{0}")]
    Malformed(#[from] Malformed),
    /// Another came in place of the fragment with this number.
    #[error("fragment {0} is missing")]
    Missing(u64),
    /// The fragment with this number fails its checksum, or has another size.
    #[error("fragment {0} fails its checksum")]
    Piece(u64),
    /// Each fragment holds, and the whole does not.
    #[error("the whole fails its checksum")]
    Whole,
}

fn check_version(fields: &mut Fields<'_>) -> Result<(), Malformed> {
    (fields.u8()? == VERSION).then_some(()).ok_or(Malformed("it has a version that this program does not know"))
}

/// Verifies a message's fragments in order, and gives their pieces.
#[derive(Debug)]
pub struct Joiner {
    manifest: Manifest,
    hash: [u8; 32],
    next: u64,
    /// Of all pieces before the next, unless some were skipped.
    whole: Option<Box<blake3::Hasher>>,
}

impl Joiner {
    /// One that expects fragment 0.
    pub fn new(manifest: Manifest, hash: [u8; 32]) -> Self {
        Self { manifest, hash, next: 0, whole: Some(Box::default()) }
    }

    /// The number of the fragment that it needs.
    pub fn next_number(&self) -> u64 {
        self.next
    }

    /// Where in the body that fragment's piece begins, and its length.
    pub fn next_piece(&self) -> (u64, usize) {
        let Manifest { size, fragment_size, .. } = self.manifest;
        let offset = self.next.saturating_mul(fragment_size.into()).min(size);
        (offset, (size - offset).min(fragment_size.into()) as usize)
    }

    /// Whether it has had the last piece.
    pub fn is_complete(&self) -> bool {
        self.next >= self.manifest.fragments()
    }

    /// Goes on with the fragment that holds this offset. If that passes any over, the whole is not verified.
    pub fn skip_to(&mut self, offset: u64) {
        let number = offset / u64::from(self.manifest.fragment_size.max(1));
        if number != self.next {
            (self.next, self.whole) = (number, None);
        }
    }

    /// Takes the next piece from an earlier attempt. Only the checksum of the whole will tell if it has changed since.
    pub fn recall(&mut self, piece: &[u8]) -> Result<(), Flaw> {
        if self.is_complete() || piece.len() != self.next_piece().1 {
            return Err(Flaw::Piece(self.next));
        }
        let is_last = self.next + 1 == self.manifest.fragments();
        if self.whole.as_mut().map(|whole| whole.update(piece)).is_some_and(|it| is_last && it.finalize() != self.hash)
        {
            return Err(Flaw::Whole);
        }
        self.next += 1;
        Ok(())
    }

    /// The piece in the next fragment. The last is given only if the whole holds too.
    pub fn join(&mut self, fragment: Fragment, body: Bytes) -> Result<Bytes, Flaw> {
        if (fragment.transfer, fragment.number.into()) != (self.manifest.transfer, self.next) {
            return Err(Flaw::Missing(self.next));
        }
        let mut fields = Fields(&body);
        check_version(&mut fields)?;
        let (encoding, checksum) = (fields.u8()?, fields.u32()?);
        let piece = match encoding {
            0 => Some(body.slice(HEAD_LENGTH..)),
            1 => inflate(fields.0, self.next_piece().1).ok().flatten().map(Bytes::from),
            _ => return Err(Malformed("a fragment has an encoding that this program does not know").into()),
        };
        let piece = piece.filter(|piece| crc32fast::hash(piece) == checksum).ok_or(Flaw::Piece(self.next))?;
        self.recall(&piece).map(|()| piece)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn survey(whole: &[u8], fragment_size: u32, stretch: usize) -> Survey {
        let mut surveyor = Surveyor::new(fragment_size);
        whole.chunks(stretch).for_each(|stretch| surveyor.update(stretch));
        surveyor.finish()
    }

    /// The fragments' bodies, and what joins them.
    fn cut(whole: &[u8], fragment_size: u32, format: Option<Format>) -> (Vec<Vec<u8>>, Joiner) {
        let survey = survey(whole, fragment_size, 7);
        let pieces = (0..).zip(whole.chunks(fragment_size as usize));
        let bodies = pieces.map(|(number, piece)| survey.cut(number, piece, format).unwrap()).collect();
        (bodies, Joiner::new(Manifest { transfer: 1, size: survey.size(), fragment_size }, survey.hash()))
    }

    fn join(joiner: &mut Joiner, bodies: &[Vec<u8>]) -> Result<Vec<u8>, Flaw> {
        let rest = (0..).zip(bodies).skip(joiner.next_number() as usize);
        let pieces = rest.map(|(number, body)| joiner.join(Fragment { transfer: 1, number }, body.clone().into()));
        pieces.collect::<Result<Vec<_>, _>>().map(|pieces| pieces.concat())
    }

    fn wholes() -> impl Strategy<Value = Vec<u8>> {
        (vec(any::<u8>(), 1..40), 1..12_usize).prop_map(|(unit, times)| unit.repeat(times))
    }

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_survey_does_not_depend_on_how_the_body_was_read(whole in wholes(), size in 1..50_u32, stretch in 1..200_usize) {
            let survey = survey(&whole, size, stretch);
            prop_assert_eq!(blake3::hash(&whole), survey.hash());
            prop_assert_eq!(survey.checksums, Vec::from_iter(whole.chunks(size as usize).map(crc32fast::hash)));
        }

        #[test]
        fn what_is_cut_is_joined_after_any_interruption(whole in wholes(), size in 30..200_u32, deflates: bool, stop: Index) {
            let (bodies, mut joiner) = cut(&whole, size, deflates.then_some(Format::Zlib));
            let kept = &whole[..stop.index(bodies.len()) * size as usize];
            kept.chunks(size as usize).try_for_each(|piece| joiner.recall(piece))?;

            let rest = join(&mut joiner, &bodies)?;

            prop_assert_eq!([kept, &rest].concat(), whole);
            prop_assert!(joiner.is_complete());
        }

        #[test]
        fn a_changed_bit_never_passes(whole in wholes(), size in 1..200_u32, which: Index, at: Index, bit in 0..8_u8) {
            let (mut bodies, mut joiner) = cut(&whole, size, None);
            *at.get_mut(which.get_mut::<Vec<u8>>(&mut bodies)) ^= 1 << bit;
            prop_assert!(join(&mut joiner, &bodies).is_err());
            prop_assert!(!joiner.is_complete());
        }

        #[test]
        fn a_summary_is_read_back_or_refused(hash: [u8; 32], path: String, mut noise in vec(any::<u8>(), 0..40)) {
            let summary = Summary { hash, path: &path };
            let body = summary.encode();
            prop_assert_eq!(Summary::read(&body), Ok(summary));
            noise.insert(0, VERSION);
            prop_assert!(Summary::read(&noise).map_or(true, |read| read.encode() == noise));
        }
    }

    #[test]
    fn a_piece_that_has_changed_since_the_survey_is_not_cut() {
        let survey = survey(b"aaaabb", 4, 6);
        assert!(survey.cut(1, b"bb", None).is_some());
        assert_eq!([survey.cut(1, b"bc", None), survey.cut(2, b"", None)], [None, None]);
    }

    #[test]
    fn fragments_of_another_body_or_out_of_turn_are_found_out() {
        let ((bodies, _), (others, mut joiner)) = (cut(b"aaaabb", 4, None), cut(b"xxxxbb", 4, None));
        let second = Fragment { transfer: 1, number: 1 };
        assert_eq!(joiner.join(second, others[1].clone().into()), Err(Flaw::Missing(0)));
        assert_eq!(join(&mut joiner, &bodies), Err(Flaw::Whole));
    }

    #[test]
    fn reading_may_begin_at_any_fragment() {
        let (bodies, mut joiner) = cut(b"aaaabbbbc", 4, None);
        joiner.skip_to(6);
        assert_eq!(joiner.next_piece(), (4, 4));
        assert_eq!(join(&mut joiner, &bodies).unwrap(), b"bbbbc");
    }

    #[test]
    fn a_fragment_inflates_no_further_than_its_place() {
        let ((bomb, _), (_, mut joiner)) =
            (cut(&vec![0; 1 << 16], 1 << 16, Some(Format::Zlib)), cut(&[0; 200], 100, None));
        assert!(bomb[0].len() < 200);
        assert_eq!(join(&mut joiner, &bomb), Err(Flaw::Piece(0)));
    }
}
