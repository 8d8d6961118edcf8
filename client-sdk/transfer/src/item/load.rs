//! What the sender's thread says to the receiver's, in order: the listing, any marks that are asked for, the
//! fragments, and the hash.
//!
//! ```text
//! load = kind: u8 | bytes
//! ```

use bytes::Bytes;
use tidings_rendezvous::Fault;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Load<'a> {
    /// A part of the listing. An empty one ends it.
    Listing(&'a [u8]),
    Marks(&'a [u8]),
    Fragment(&'a [u8]),
    /// A fragment in zlib's format.
    Deflated(&'a [u8]),
    /// The BLAKE3 of all the contents.
    End(&'a [u8]),
}

impl<'a> Load<'a> {
    /// A fragment of so many bytes, to be read into all but the first byte of what this returns.
    pub(crate) fn blank_fragment(length: usize) -> Vec<u8> {
        let mut load = vec![0; 1 + length];
        load[0] = Load::Fragment(&[]).parts().0;
        load
    }

    pub(crate) fn encode(self) -> Bytes {
        let (kind, bytes) = self.parts();
        [&[kind], bytes].concat().into()
    }

    pub(crate) fn decode(load: &'a [u8]) -> Result<Self, Fault> {
        match load {
            [0, bytes @ ..] => Ok(Self::Listing(bytes)),
            [1, bytes @ ..] => Ok(Self::Marks(bytes)),
            [2, bytes @ ..] => Ok(Self::Fragment(bytes)),
            [3, bytes @ ..] => Ok(Self::Deflated(bytes)),
            [4, bytes @ ..] => Ok(Self::End(bytes)),
            _ => Err(Fault("a load is of an unknown kind")),
        }
    }

    fn parts(self) -> (u8, &'a [u8]) {
        match self {
            Self::Listing(bytes) => (0, bytes),
            Self::Marks(bytes) => (1, bytes),
            Self::Fragment(bytes) => (2, bytes),
            Self::Deflated(bytes) => (3, bytes),
            Self::End(bytes) => (4, bytes),
        }
    }
}
