//! A record with its bulk cut out. The body and the attachments have columns of their own, and are stored only there.
//!
//! ```text
//! record    | fixed part, path, sections … | attachment | … | attachment | … | body |
//! envelope  | fixed part, path, sections … |              … |              … |
//! ```
//!
//! The rest is kept as it came, with whatever sections later versions add, since signatures cover the exact bytes.

/// Tells one record from another, and a whole record from one that was changed in the database.
pub(crate) type Digest = [u8; 16];

/// A part that is cut out of a record.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    /// Where in the record it begins.
    pub(crate) offset: usize,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Piece<'a> {
    /// `bytes` is a slice of `record`.
    pub(crate) fn of(record: &'a [u8], bytes: &'a [u8]) -> Self {
        Self { offset: bytes.as_ptr().addr() - record.as_ptr().addr(), bytes }
    }
}

pub(crate) fn digest(record: &[u8]) -> Digest {
    let mut digest = Digest::default();
    blake3::Hasher::new().update(record).finalize_xof().fill(&mut digest);
    digest
}

/// What is left of a record without its attachments, which are in order, and its body.
pub(crate) fn cut(record: &[u8], attachments: &[Piece<'_>], body: &[u8]) -> Vec<u8> {
    let (mut envelope, mut from) = (Vec::new(), 0);
    for piece in attachments {
        envelope.extend_from_slice(&record[from..piece.offset]);
        from = piece.offset + piece.bytes.len();
    }
    envelope.extend_from_slice(&record[from..record.len() - body.len()]);
    envelope
}

/// The reverse of [`cut`], or `None` if the parts do not fit together.
pub(crate) fn join(mut envelope: &[u8], attachments: &[Piece<'_>], body: &[u8]) -> Option<Vec<u8>> {
    let attached: usize = attachments.iter().map(|piece| piece.bytes.len()).sum();
    let mut record = Vec::with_capacity(envelope.len() + attached + body.len());
    for piece in attachments {
        record.extend_from_slice(envelope.split_off(..piece.offset.checked_sub(record.len())?)?);
        record.extend_from_slice(piece.bytes);
    }
    record.extend_from_slice(envelope);
    record.extend_from_slice(body);
    Some(record)
}
