//! The KMC's own keys: that with which it signs, and that of its certificate authority.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use tidings_trust::{Anchor, BROKER_NAME, Identity, random};
use tidings_wire::{Code, PublicKey, Refusal, Timestamp};
use zeroize::Zeroizing;

use crate::cipher::Cipher;

const DAY: Duration = Duration::from_secs(24 * 3600);
const CERTIFICATE_LIFE: Duration = DAY.saturating_mul(365);
/// Every identity's file holds the authority's certificate, so it is made to outlast them.
const AUTHORITY_LIFE: Duration = DAY.saturating_mul(100 * 365);

pub(crate) struct Keys {
    pub(crate) signer: Identity,
    /// For the policy's escrow, which brokers carry. It derives from the signer, and so is in every backup.
    pub(crate) escrow: Cipher,
    /// In PKCS #8.
    authority: Zeroizing<Vec<u8>>,
}

/// Who a certificate is for.
pub(crate) enum Bearer<'a> {
    Broker {
        name: &'a str,
        hosts: &'a [String],
    },
    /// It cannot call as a broker.
    Listener,
}

struct Ed25519(PublicKey);

impl PublicKeyData for Ed25519 {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl Keys {
    pub(crate) fn generate(now: Timestamp) -> Result<Self, Refusal> {
        let secret = Zeroizing::new(random());
        let kmc = Identity::from_secret("", Anchor::default(), &secret).key();
        let pair = Zeroizing::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(failed)?);
        let certificate = authority_of(kmc, now).self_signed(&*pair).map_err(failed)?;
        Ok(Self::new(&secret, pem(certificate.der()), pair.serialized_der()))
    }

    fn new(secret: &[u8; 64], certificate: String, authority: &[u8]) -> Self {
        let kmc = Identity::from_secret("", Anchor::default(), secret).key();
        let signer = Identity::from_secret(crate::machine::KMC, Anchor { kmc, authority: certificate }, secret);
        Self { signer, escrow: Cipher::new(secret), authority: Zeroizing::new(authority.to_vec()) }
    }

    /// `signer's secret: 64 bytes | length: u16 | authority's key | authority's certificate`
    pub(crate) fn encode(&self) -> Zeroizing<Vec<u8>> {
        let (secret, length) = (self.signer.secret(), (self.authority.len() as u16).to_le_bytes());
        Zeroizing::new([&secret[..], &length, &self.authority, self.anchor().authority.as_bytes()].concat())
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (secret, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (authority, certificate) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        Some(Self::new(secret, str::from_utf8(certificate).ok()?.to_owned(), authority))
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        self.signer.anchor()
    }

    /// A certificate for `key`, in PEM.
    pub(crate) fn certify(&self, key: PublicKey, bearer: &Bearer<'_>, now: Timestamp) -> Result<String, Refusal> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let (name, hosts, purposes) = match *bearer {
            Bearer::Broker { name, hosts } => (name, hosts, vec![ServerAuth, ClientAuth]),
            Bearer::Listener => (crate::machine::KMC, &[][..], vec![ServerAuth]),
        };
        let names = CertificateParams::new([&[BROKER_NAME.to_owned()], hosts].concat()).map_err(failed)?;
        let mut params = described(name, now, CERTIFICATE_LIFE);
        params.subject_alt_names = names.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = purposes;
        params.use_authority_key_identifier_extension = true;

        let pair = Zeroizing::new(KeyPair::try_from(self.authority.as_slice()).map_err(failed)?);
        let issuer = Issuer::new(authority_of(self.anchor().kmc, now), &*pair);
        Ok(pem(params.signed_by(&Ed25519(key), &issuer).map_err(failed)?.der()))
    }
}

/// Whether a certificate can name it. A wildcard is not a host.
pub(crate) fn is_host(host: &str) -> bool {
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    host.parse::<IpAddr>().is_ok() || (host.len() < 254 && host.split('.').all(is_label))
}

fn authority_of(kmc: PublicKey, now: Timestamp) -> CertificateParams {
    let mut params = described(&format!("Tidings KMC {kmc}"), now, AUTHORITY_LIFE);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn described(name: &str, now: Timestamp, life: Duration) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + now.since(Timestamp::default());
    let mut params = CertificateParams::default();
    // From yesterday, for clocks that are behind.
    (params.not_before, params.not_after) = (now - DAY, now + life);
    params.serial_number = Some(random::<16>().to_vec().into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn failed(cause: rcgen::Error) -> Refusal {
    Refusal::new(Code::Storage, format_args!("the KMC cannot make a certificate: {cause}"))
}
