//! The proof that each signed record carries, and its verification.
//!
//! ```text
//! proof = claim | signature of the claim and the root: 64 bytes | index: u8 | Merkle path: 32 bytes each
//! claim = version, 1: u8 | 1 if of a transaction: u8 | charter: u64 | signer: 32 bytes | records - 1: u8
//!       | length: u8 | name vouched for | length: u16 | path of the request answered
//! ```

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tidings_wire::{Code, Fields, INBOX, Malformed, Octets, PublicKey, Record, Refusal, topic_of};

use super::merkle::{self, Climber, Hash, Tree};
use crate::Identity;
use crate::signed::holds;

const VERSION: u8 = 1;
const KIND: &str = "batch";
/// Batches whose records may come mixed without their signatures being verified again.
const MOST_BATCHES: usize = 32;

/// What the signer of a record says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim<'a> {
    /// The id of the charter under which it is published.
    pub charter: u64,
    /// Who signed.
    pub signer: PublicKey,
    /// The user for whom a broker signed.
    pub vouched_for: Option<&'a str>,
    /// For a reply, the path of its request.
    pub answers: Option<&'a str>,
    /// It is part of a transaction, and so may be stored after messages with higher sequences.
    pub in_transaction: bool,
}

impl<'a> Claim<'a> {
    /// What a record's proof says, which nothing has verified. It tells whose card to ask for.
    pub fn unverified(record: &Record<'a>) -> Option<Self> {
        Proof::read(record.proof()?).ok().map(|proof| proof.claim)
    }

    /// Grows the tree, and gives what the proofs of its records begin with. The name and the path must fit.
    pub(super) fn sign(&self, tree: &mut Tree, identity: &Identity) -> Vec<u8> {
        let (name, request) = (self.vouched_for.unwrap_or_default(), self.answers.unwrap_or_default());
        let fields: [&[u8]; 7] = [
            &[VERSION, self.in_transaction.into()],
            &self.charter.to_le_bytes(),
            &self.signer.0,
            &[(tree.leaves() - 1) as u8, name.len() as u8],
            name.as_bytes(),
            &(request.len() as u16).to_le_bytes(),
            request.as_bytes(),
        ];
        let claim = fields.concat();
        [&claim[..], &identity.sign(KIND, &[&claim, &tree.grow()]).0].concat()
    }
}

struct Proof<'a> {
    claim: Claim<'a>,
    leaves: usize,
    /// The bytes of the claim and the signature, which all records of the batch share.
    head: &'a [u8],
    index: usize,
    path: &'a [Hash],
}

impl<'a> Proof<'a> {
    #[inline]
    fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(bytes);
        let [VERSION, flag @ (0 | 1)] = fields.array()? else {
            return Err(Malformed("it has a version that this program does not know"));
        };
        let (charter, signer, [last, name_length]) = (fields.u64()?, Octets(fields.array()?), fields.array()?);
        let given = |text: &'a str| Some(text).filter(|text| !text.is_empty());
        let vouched_for = given(fields.text(name_length.into())?);
        let request_length = fields.u16()?;
        let answers = given(fields.text(request_length.into())?);
        let claim = Claim { charter, signer, vouched_for, answers, in_transaction: flag == 1 };
        fields.bytes(64)?;
        let (head, index) = (&bytes[..bytes.len() - fields.0.len()], fields.u8()?.into());
        match fields.0.as_chunks() {
            (path, []) => Ok(Self { claim, leaves: usize::from(last) + 1, head, index, path }),
            _ => Err(Malformed("its Merkle path is cut short")),
        }
    }
}

/// Verifies proofs: one signature a batch, and about one hash a record beside that of the record itself.
#[derive(Default)]
pub struct Verifier {
    /// The latest is last.
    batches: Vec<Verified>,
    /// The digests of the latest heads and roots that it or any of its forks has verified.
    shared: Arc<Mutex<VecDeque<Hash>>>,
    signatures: u64,
}

/// A signature that holds, with all that it covers.
struct Verified {
    head: Box<[u8]>,
    root: Hash,
    climber: Box<Climber>,
}

impl Verifier {
    /// Checks that a record is as somebody signed it under the charter with this id, and says who.
    ///
    /// The code is `StaleKey` if it is not signed, or under another charter, and else `Forged`. Whether that signer may
    /// publish it, and whether it should be sealed, is for the caller to say.
    pub fn verify<'a>(&mut self, record: &Record<'a>, charter: u64) -> Result<Claim<'a>, Refusal> {
        let path = record.path();
        let refuse = |code, cause: &dyn fmt::Display| Refusal::new(code, format_args!("a message to {path:?} {cause}"));
        let parts =
            record.split_proof().ok_or_else(|| refuse(Code::StaleKey, &"is not signed, as its topic demands"))?;
        let proof = Proof::read(parts.proof)
            .map_err(|cause| refuse(Code::Forged, &format_args!("has a proof that cannot be read: {cause}")))?;
        if proof.claim.charter != charter || record.seal().is_some_and(|seal| seal.charter != charter) {
            return Err(refuse(Code::StaleKey, &"was signed for another topic, or an earlier one of that name"));
        }
        let is_in_place = proof.claim.answers.is_some() == (topic_of(path) == INBOX);
        if !is_in_place || !self.holds(&proof, merkle::leaf(&[&parts.fixed, parts.clear, parts.body])) {
            return Err(refuse(Code::Forged, &"is not as it was signed: it has been altered, moved or forged"));
        }
        Ok(proof.claim)
    }

    /// One for another thread, or another part of a batch, that need not verify what this or another fork has.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self { batches: Vec::new(), shared: self.shared.clone(), signatures: 0 }
    }

    /// How many signatures it has had to verify.
    pub fn signatures(&self) -> u64 {
        self.signatures
    }

    fn holds(&mut self, proof: &Proof<'_>, leaf: Hash) -> bool {
        let climb = |climber: &mut Climber| climber.root(leaf, proof.index, proof.leaves, proof.path);
        if let Some(known) = self.batches.iter_mut().rfind(|known| *known.head == *proof.head) {
            return climb(&mut known.climber) == Some(known.root);
        }
        let mut climber = Climber::default();
        let (Some(root), Some((claim, signature))) = (climb(&mut climber), proof.head.split_last_chunk()) else {
            return false;
        };
        let digest = merkle::leaf(&[&root, proof.head]);
        let is_known = self.shared.lock().contains(&digest);
        self.signatures += u64::from(!is_known);
        let is_sound = is_known || holds(&proof.claim.signer, KIND, &[claim, &root], signature);
        // A record that is alone in its batch would only push out batches that have more to come.
        if is_sound && proof.leaves > 1 {
            if !is_known {
                let mut shared = self.shared.lock();
                shared.truncate(MOST_BATCHES - 1);
                shared.push_front(digest);
            }
            if self.batches.len() == MOST_BATCHES {
                self.batches.remove(0);
            }
            self.batches.push(Verified { head: proof.head.into(), root, climber: Box::new(climber) });
        }
        is_sound
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").field("signatures", &self.signatures).finish_non_exhaustive()
    }
}
