//! Encryption keeps outsiders out, signatures tell the sender from its receivers, and tags vouch for reports.

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use tidings_wire::Octets;

use super::format::{Header, Kind, Mark, Report};
use super::pass::{SealKeys, Secret};

pub(super) const TAG: usize = 16;
pub(super) const SIGNATURE: usize = 64;

/// What a signature vouches for, beside the bytes that it follows.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Flush(Mark),
    Heartbeat { time: u64 },
}

impl Subject {
    fn digest(self, stream: u64, bytes: &[u8]) -> Vec<u8> {
        let numbers = match self {
            Self::Flush(start) => [stream, start.flush, start.offset],
            // No flush has the number 0.
            Self::Heartbeat { time } => [stream, 0, time],
        };
        [numbers.map(u64::to_le_bytes).as_flattened(), blake3::hash(bytes).as_bytes()].concat()
    }
}

/// Encrypts datagrams behind their header.
pub(super) struct Cipher(LessSafeKey);

impl Cipher {
    fn new(secret: &Secret) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, secret.bytes()).expect("the key has 32 bytes")))
    }

    /// Encrypts the datagram that runs from `start` to the end of `out`.
    pub(super) fn seal(&self, out: &mut Vec<u8>, start: usize) {
        let (header, body) = out[start..].split_at_mut(Header::SIZE);
        let tag = self.0.seal_in_place_separate_tag(nonce(header, body.len()), Aad::from(&*header), body);
        out.extend_from_slice(tag.expect("a datagram is short enough").as_ref());
    }

    /// The body of a datagram whose header has been read.
    pub(super) fn open<'a>(&self, datagram: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let (header, body) = datagram.split_at_mut(Header::SIZE);
        self.0.open_in_place(nonce(header, body.len().checked_sub(TAG)?), Aad::from(&*header), body).ok()
    }
}

/// A repair may be cut differently from the piece that it replaces, but offset and length together fix its bytes.
fn nonce(header: &[u8], length: usize) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..2].copy_from_slice(&header[..2]);
    nonce[2..4].copy_from_slice(&(length as u16).to_le_bytes());
    nonce[4..].copy_from_slice(&header[10..]);
    Nonce::assume_unique_for_key(nonce)
}

/// The sender's side of a sealed stream. The keys are made for that stream alone.
pub(super) struct Sealer {
    pub(super) cipher: Cipher,
    pub(super) shared: SealKeys,
    key: SigningKey,
}

impl Sealer {
    pub(super) fn generate() -> Self {
        let (secret, key) = (Secret::new(tidings_trust::random()), SigningKey::from_bytes(&tidings_trust::random()));
        let shared = SealKeys { secret, signer: Octets(key.verifying_key().to_bytes()) };
        Self { cipher: Cipher::new(&shared.secret), shared, key }
    }

    pub(super) fn sign(&self, stream: u64, subject: Subject, bytes: &[u8]) -> [u8; SIGNATURE] {
        self.key.sign(&subject.digest(stream, bytes)).to_bytes()
    }
}

/// A receiver's side of a sealed stream.
pub(super) struct Opener {
    pub(super) cipher: Cipher,
    signer: VerifyingKey,
}

impl Opener {
    pub(super) fn new(keys: &SealKeys) -> Option<Self> {
        Some(Self { cipher: Cipher::new(&keys.secret), signer: VerifyingKey::from_bytes(&keys.signer.0).ok()? })
    }

    /// What is before the signature at the end of `signed`, if that is the sender's.
    pub(super) fn verify<'a>(&self, stream: u64, subject: Subject, signed: &'a [u8]) -> Option<&'a [u8]> {
        let (bytes, signature) = signed.split_last_chunk::<SIGNATURE>()?;
        self.signer.verify_strict(&subject.digest(stream, bytes), &signature.into()).ok()?;
        Some(bytes)
    }
}

/// Each pass has its own key for reports, so that no receiver can speak for another.
pub(super) fn report_key(master: &Secret, seat: u32) -> Secret {
    Secret::new(blake3::keyed_hash(master.bytes(), &seat.to_le_bytes()).into())
}

/// Writes a whole datagram into the empty `out`.
pub(super) fn write_report(key: &Secret, stream: u64, number: u64, report: &Report, out: &mut Vec<u8>) {
    Header { kind: Kind::Report, stream, number }.write(out);
    report.write(out);
    let tag = report_tag(key, out);
    out.extend_from_slice(&tag.to_le_bytes());
}

/// The report in a datagram, if it is from the holder of a pass.
pub(super) fn read_report(master: &Secret, datagram: &[u8]) -> Option<Report> {
    let (tagged, tag) = datagram.split_last_chunk::<TAG>()?;
    let report = Report::read(tagged.get(Header::SIZE..)?).ok()?;
    let expected = report_tag(&report_key(master, report.seat), tagged);
    // As numbers, so that the time taken does not tell how many bytes were right.
    (expected ^ u128::from_le_bytes(*tag) == 0).then_some(report)
}

fn report_tag(key: &Secret, tagged: &[u8]) -> u128 {
    let hash = blake3::keyed_hash(key.bytes(), tagged);
    u128::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}
