//! Where protection goes in a record. The cryptography is that of `tidings-trust`; `docs/sealing.md` describes both.
//!
//! ```text
//! seal        = version, 1: u8 | 1 if untagged: u8 | charter: u64 | epoch: u32 | key: u64 | schema: u32
//!             | salt: 16 bytes | number: u8 | tokens: u64 each
//! sealed body = encrypted (hidden sections | body | length of the hidden sections: u32 | 1 if XML: u8) | tag: 16 bytes
//! ```

use crate::codec::{Fields, Malformed, put_counted};
use crate::record::{
    ATTACHMENTS, CONTENT_TYPE, FIXED_LENGTH, FLAG_ENCLOSES, FLAG_SEALED, FLAG_XML, PROOF, SEAL, SECTION_OVERHEAD,
};
use crate::{Record, Transaction};

const VERSION: u8 = 1;
const SEAL_FIXED_LENGTH: usize = 43;
const TRAILER_LENGTH: usize = 5;
const TAG_LENGTH: usize = 16;

pub(crate) const LONGEST_SEAL: usize = SEAL_FIXED_LENGTH + 8 * Seal::MOST_TOKENS;
/// Without the request's path, which the proof of a reply holds too.
pub(crate) const LONGEST_PROOF: usize = 1024;
pub(crate) const SEALING_OVERHEAD: usize = TRAILER_LENGTH + TAG_LENGTH;
pub(crate) const DESCRIBED_IN_CLEAR: Malformed =
    Malformed("it is sealed or encloses a record, yet has a content type or attachments in clear");

/// What brokers may know of a sealed body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Seal<'a> {
    /// The id of the charter that it was sealed under.
    pub charter: u64,
    /// The key epoch.
    pub epoch: u32,
    /// The id of the key, which is that of one path prefix in one epoch.
    pub key: u64,
    /// The version of the schema by which the publisher validated it, or 0.
    pub schema: u32,
    /// The publisher could not work out the routing tokens, so the record passes to everyone.
    pub untagged: bool,
    /// Makes the cipher's key that of one batch alone.
    pub salt: [u8; 16],
    /// The cipher's nonce, which is unique under the salt.
    pub number: u8,
    tokens: &'a [[u8; 8]],
}

impl<'a> Seal<'a> {
    /// A record that would need more routing tokens is left untagged.
    pub const MOST_TOKENS: usize = 256;

    /// The keyed hashes of the values of the topic's routing fields.
    #[inline]
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = u64> + use<'a> {
        self.tokens.iter().map(|token| u64::from_le_bytes(*token))
    }

    /// The same with these little-endian tokens, or untagged if they are too many.
    pub fn with_tokens(self, tokens: &'a [[u8; 8]]) -> Self {
        match tokens.len() <= Self::MOST_TOKENS {
            true => Self { tokens, ..self },
            false => Self { tokens: &[], untagged: true, ..self },
        }
    }

    #[inline]
    pub(crate) fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes);
        let [VERSION, untagged @ (0 | 1)] = fields.array()? else {
            return Err(Malformed("its seal section has a version that this program does not know"));
        };
        let (charter, epoch, key, schema) = (fields.u64()?, fields.u32()?, fields.u64()?, fields.u32()?);
        let (salt, number) = (fields.array()?, fields.u8()?);
        match fields.0.as_chunks() {
            (tokens, []) if tokens.len() <= Self::MOST_TOKENS => {
                Ok(Self { charter, epoch, key, schema, untagged: untagged == 1, salt, number, tokens })
            }
            _ => Err(Malformed("the routing tokens in its seal section are cut short or too many")),
        }
    }

    fn put_section(&self, out: &mut Vec<u8>) {
        out.push(SEAL);
        out.extend_from_slice(&((SEAL_FIXED_LENGTH + 8 * self.tokens.len()) as u32).to_le_bytes());
        out.extend_from_slice(&[VERSION, self.untagged.into()]);
        out.extend_from_slice(&self.charter.to_le_bytes());
        out.extend_from_slice(&self.epoch.to_le_bytes());
        out.extend_from_slice(&self.key.to_le_bytes());
        out.extend_from_slice(&self.schema.to_le_bytes());
        out.extend_from_slice(&self.salt);
        out.push(self.number);
        out.extend_from_slice(self.tokens.as_flattened());
    }
}

/// A signed record taken apart. `fixed`, `clear` and `body`, end to end, are the record as it was before signing.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Proven<'a> {
    pub fixed: [u8; FIXED_LENGTH],
    pub clear: &'a [u8],
    pub body: &'a [u8],
    pub proof: &'a [u8],
}

impl<'a> Record<'a> {
    /// Its signer's proof, unverified.
    #[inline]
    pub fn proof(&self) -> Option<&'a [u8]> {
        self.section(PROOF)
    }

    /// Its seal, if its body is encrypted.
    #[inline]
    pub fn seal(&self) -> Option<Seal<'a>> {
        if self.flags() & FLAG_SEALED == 0 {
            return None;
        }
        Seal::read(self.section(SEAL)?).ok()
    }

    /// Whether its body is a whole sealed record, as that of a dead letter may be.
    #[inline]
    pub fn encloses(&self) -> bool {
        self.flags() & FLAG_ENCLOSES != 0
    }

    /// The sealed record that is its body.
    pub fn enclosed(&self) -> Option<Record<'a>> {
        self.encloses().then(|| sealed_record(self.body())).flatten()
    }

    /// Whether it is sealed or encloses a sealed record, so that its body means nothing without a key.
    #[inline]
    pub fn is_opaque(&self) -> bool {
        self.flags() & (FLAG_SEALED | FLAG_ENCLOSES) != 0
    }

    /// Checks that flags and sections agree, for a record that is opaque or has a seal or a proof.
    pub(crate) fn check_protection(&self, has: impl Fn(u8) -> bool) -> Result<(), Malformed> {
        let is_sealed = self.flags() & FLAG_SEALED != 0;
        if self.path() == Transaction::PATH {
            Err(Malformed("it is a transaction, and only the messages within one are protected"))
        } else if is_sealed != has(SEAL) {
            Err(Malformed("its flags and its seal section disagree"))
        } else if self.encloses() && (is_sealed || has(PROOF)) {
            Err(Malformed("it encloses a record, yet is signed or sealed itself"))
        } else if self.is_opaque() && (self.flags() & FLAG_XML != 0 || has(CONTENT_TYPE) || has(ATTACHMENTS)) {
            Err(DESCRIBED_IN_CLEAR)
        } else if is_sealed && self.body().len() < SEALING_OVERHEAD {
            Err(Malformed("its sealed body is cut short"))
        } else {
            Ok(())
        }
    }

    /// `None` unless its last section, and no other, is a proof.
    #[doc(hidden)]
    #[inline]
    pub fn split_proof(&self) -> Option<Proven<'a>> {
        let proof = self.proof().filter(|proof| proof.as_ptr_range().end == self.sections.as_ptr_range().end)?;
        let (bytes, removed) = (self.as_bytes(), SECTION_OVERHEAD + proof.len());
        let mut fixed = *bytes.first_chunk()?;
        set_lengths(&mut fixed, bytes.len() - removed, self.sections.len() - removed);
        Some(Proven { fixed, clear: &bytes[FIXED_LENGTH..self.head_length() - removed], body: self.body(), proof })
    }

    /// Appends this record, which has no proof yet, with the one that `write_proof` appends.
    #[doc(hidden)]
    #[inline]
    pub fn put_proven(&self, out: &mut Vec<u8>, write_proof: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.extend_from_slice(&self.as_bytes()[..self.head_length()]);
        out.extend_from_slice(&[PROOF, 0, 0, 0, 0]);
        let proof_start = out.len();
        write_proof(out);
        let length = out.len() - proof_start;
        out[proof_start - 4..proof_start].copy_from_slice(&(length as u32).to_le_bytes());
        out.extend_from_slice(self.body());
        let added = SECTION_OVERHEAD + length;
        set_lengths(&mut out[start..], self.as_bytes().len() + added, self.sections.len() + added);
    }

    /// Appends this plain record, sealed. `encrypt` gets all that stays in clear and the text to encrypt in place, and
    /// gives the tag.
    #[doc(hidden)]
    pub fn put_sealed(
        &self,
        seal: &Seal<'_>,
        out: &mut Vec<u8>,
        encrypt: impl FnOnce(&[u8], &mut [u8]) -> [u8; TAG_LENGTH],
    ) {
        let start = out.len();
        let sections_start = self.put_head(out, |tag| !is_hidden(tag));
        seal.put_section(out);
        let body_start = out.len();
        self.put_sections(out, is_hidden);
        let hidden = out.len() - body_start;
        out.extend_from_slice(self.body());
        out.extend_from_slice(&(hidden as u32).to_le_bytes());
        out.push(self.flags() & FLAG_XML);

        let length = out.len() + TAG_LENGTH - start;
        let (clear, text) = out[start..].split_at_mut(body_start - start);
        set_lengths(clear, length, body_start - sections_start);
        clear[5] = self.flags() & !FLAG_XML | FLAG_SEALED;
        let tag = encrypt(clear, text);
        out.extend_from_slice(&tag);
    }

    /// Appends the plain record that this signed and sealed one was made from, or nothing.
    ///
    /// `decrypt` gets what was in clear and the ciphertext with its tag, and says whether it could decrypt it in place.
    #[doc(hidden)]
    pub fn put_unsealed(
        &self,
        out: &mut Vec<u8>,
        decrypt: impl FnOnce(&[u8], &mut [u8]) -> bool,
    ) -> Result<(), Malformed> {
        let start = out.len();
        self.unseal_at_end(out, decrypt).inspect_err(|_| out.truncate(start))
    }

    fn unseal_at_end(
        &self,
        out: &mut Vec<u8>,
        decrypt: impl FnOnce(&[u8], &mut [u8]) -> bool,
    ) -> Result<(), Malformed> {
        const UNREADABLE: Malformed = Malformed("its sealed body does not decrypt to a message");
        let parts = self.split_proof().ok_or(UNREADABLE)?;
        let start = out.len();
        out.reserve(self.as_bytes().len() + self.head_length());
        let sections_start = self.put_head(out, |tag| tag != SEAL && tag != PROOF);
        let (hidden_start, clear_start) = (out.len(), out.len() + parts.body.len());
        [parts.body, &parts.fixed, parts.clear].into_iter().for_each(|part| out.extend_from_slice(part));
        let (text, clear) = out[hidden_start..].split_at_mut(parts.body.len());
        if text.len() < SEALING_OVERHEAD || !decrypt(clear, text) {
            return Err(UNREADABLE);
        }

        let end = clear_start - SEALING_OVERHEAD;
        let mut trailer = Fields(&out[end..]);
        let (hidden_length, xml) = (trailer.u32()? as usize, trailer.u8()?);
        let mut hidden = Fields(Fields(&out[hidden_start..end]).bytes(hidden_length)?);
        while !hidden.0.is_empty() {
            // Brokers must have seen every other section, since they act on them.
            is_hidden(hidden.u8()?).then_some(hidden.counted()?).ok_or(UNREADABLE)?;
        }
        out.truncate(end);
        set_lengths(&mut out[start..], end - start, hidden_start + hidden_length - sections_start);
        out[start + 5] = self.flags() & !FLAG_SEALED | xml & FLAG_XML;
        Record::read(&out[start..])?.check_sections().map(drop)
    }

    #[inline]
    fn head_length(&self) -> usize {
        self.as_bytes().len() - self.body().len()
    }

    /// Appends the fixed fields, the path and the wanted sections, and says where in `out` the sections start.
    fn put_head(&self, out: &mut Vec<u8>, wanted: impl Fn(u8) -> bool) -> usize {
        out.extend_from_slice(&self.as_bytes()[..FIXED_LENGTH + self.path().len()]);
        let sections_start = out.len();
        self.put_sections(out, wanted);
        sections_start
    }

    fn put_sections(&self, out: &mut Vec<u8>, wanted: impl Fn(u8) -> bool) {
        let mut sections = Fields(self.sections);
        while let (Ok(tag), Ok(bytes)) = (sections.u8(), sections.counted()) {
            if wanted(tag) {
                out.push(tag);
                put_counted(out, bytes);
            }
        }
    }
}

/// The sealed record that is all of `bytes`.
pub(crate) fn sealed_record(bytes: &[u8]) -> Option<Record<'_>> {
    Record::read(bytes).ok().filter(|it| it.as_bytes().len() == bytes.len() && it.seal().is_some() && !it.encloses())
}

fn is_hidden(tag: u8) -> bool {
    tag == CONTENT_TYPE || tag == ATTACHMENTS
}

#[inline]
fn set_lengths(record: &mut [u8], whole: usize, sections: usize) {
    record[..4].copy_from_slice(&(whole as u32).to_le_bytes());
    record[8..12].copy_from_slice(&(sections as u32).to_le_bytes());
}
