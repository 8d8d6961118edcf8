//! The broker's own private key.

use bergshamra::SoftwareKey;
use bergshamra::core::algorithm::{ECDSA_SHA256, RSA_SHA256};
use bergshamra::crypto::sign;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tidings_wire::Refusal;
use x509_cert::der::asn1::{AnyRef, OctetStringRef};
use x509_cert::der::{Encode, Tag};
use zeroize::Zeroizing;

use super::{Certificate, lines_of};

pub(super) struct OwnKey {
    pub(super) certificate: Certificate,
    signer: Signer,
    /// Only if the settings accept that its timing tells of the key (RUSTSEC-2023-0071).
    pub(super) decrypter: Option<SoftwareKey>,
}

enum Signer {
    /// Ring's, which takes constant time as bergshamra's does not.
    Rsa(Box<RsaKeyPair>),
    Ecdsa(SoftwareKey),
}

impl OwnKey {
    pub(super) fn read(file: &[u8], certificate: Certificate, may_decrypt: bool) -> Result<Self, Refusal> {
        let unreadable = || Refusal::bad_request("this is not a private key without a passphrase, in PEM or DER");
        let foreign = || Refusal::bad_request("this is not the key of soap.certificate");
        let pkcs8 = pkcs8_in(file, &certificate).ok_or_else(unreadable)?;
        let software = || SoftwareKey::from_pkcs8_der(certificate.key().algorithm(), &pkcs8).map_err(|_| foreign());
        let signer = match certificate.is_rsa() {
            true => Signer::Rsa(Box::new(RsaKeyPair::from_pkcs8(&pkcs8).map_err(|_| foreign())?)),
            false if may_decrypt => return Err(Refusal::bad_request("soap.rsa_decryption needs an RSA key")),
            false => Signer::Ecdsa(software()?),
        };
        let key = Self { decrypter: may_decrypt.then(software).transpose()?, signer, certificate };
        let is_pair =
            |proof: Vec<u8>| sign::from_uri(key.method()).ok()?.verify(key.certificate.key(), b"", &proof).ok();
        if key.sign(b"").and_then(is_pair) == Some(true) { Ok(key) } else { Err(foreign()) }
    }

    /// The algorithm of its signatures.
    pub(super) fn method(&self) -> &'static str {
        match self.signer {
            Signer::Rsa(_) => RSA_SHA256,
            Signer::Ecdsa(_) => ECDSA_SHA256,
        }
    }

    pub(super) fn sign(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        match &self.signer {
            Signer::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), bytes, &mut signature).ok().map(|()| signature)
            }
            Signer::Ecdsa(key) => sign::from_uri(self.method()).ok()?.sign(key, bytes).ok(),
        }
    }
}

/// The file's key in PKCS #8, which is either of the older forms together with its algorithm.
fn pkcs8_in(file: &[u8], certificate: &Certificate) -> Option<Zeroizing<Vec<u8>>> {
    let key = PrivateKeyDer::from_pem_slice(lines_of(file).as_bytes()).ok().or_else(|| file.try_into().ok())?;
    if let PrivateKeyDer::Pkcs8(_) = key {
        return Some(key.secret_der().to_vec().into());
    }
    let mut fields = Zeroizing::new(0u8.to_der().ok()?);
    certificate.public().algorithm.encode_to_vec(&mut fields).ok()?;
    OctetStringRef::new(key.secret_der()).ok()?.encode_to_vec(&mut fields).ok()?;
    AnyRef::new(Tag::Sequence, &fields).ok()?.to_der().ok().map(Zeroizing::new)
}
