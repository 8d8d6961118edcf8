//! X.509 certificates, and the ways in which a message names one.

use std::sync::Arc;

use bergshamra::SoftwareKey;
use bergshamra::keys::loader::load_x509_cert_der;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tidings_wire::{Octets, Refusal, Timestamp};
use x509_cert::der::Decode;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::ext::pkix::SubjectKeyIdentifier;
use x509_cert::spki::SubjectPublicKeyInfoOwned;
use x509_cert::time::Time;

use super::{DS, WSSE, binary, faults, ids_of, lines_of};
use crate::envelope::Fault;
use crate::xml::Element;

pub(super) const X509_V3: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-x509-token-profile-1.0#X509v3";
pub(super) const THUMBPRINT: &str = "http://docs.oasis-open.org/wss/oasis-wss-soap-message-security-1.1#ThumbprintSHA1";

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const ELLIPTIC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
/// The encoding of an RSA key of 2048 bits is longer than this.
const SHORT_RSA_KEY: usize = 264;
/// That of P-384. On P-521, bergshamra and xmlsec do not accept each other's signatures.
const LONGEST_POINT: usize = 97;
const LONGEST: usize = 32 << 10;

/// An X.509 certificate whose key can be used for WS-Security.
#[derive(Clone)]
pub struct Certificate(Arc<Contents>);

struct Contents {
    der: Vec<u8>,
    fields: x509_cert::TbsCertificate,
    key: SoftwareKey,
}

impl Certificate {
    /// Reads a file in DER, or the first certificate of one in PEM.
    pub fn read(file: &[u8]) -> Result<Self, Refusal> {
        Self::from_der(encodings_in(file).swap_remove(0))
    }

    /// That by which the KMC knows it as a token. No password has it, since theirs are derived in another context.
    pub fn token_digest(&self) -> Octets<32> {
        Octets(blake3::derive_key("tidings 1 certificate", self.der()))
    }

    /// When it ceases to be valid.
    pub fn expiry(&self) -> Timestamp {
        instant(self.0.fields.validity.not_after)
    }

    pub(super) fn read_all(file: &[u8]) -> Result<Vec<Self>, Refusal> {
        encodings_in(file).into_iter().map(Self::from_der).collect()
    }

    fn from_der(der: Vec<u8>) -> Result<Self, Refusal> {
        let parsed = x509_cert::Certificate::from_der(&der).ok().filter(|_| der.len() <= LONGEST);
        let unreadable = || Refusal::bad_request("this is not an X.509 certificate, in PEM or DER");
        let fields = parsed.ok_or_else(unreadable)?.tbs_certificate;
        let public = &fields.subject_public_key_info;
        let (kind, length) = (public.algorithm.oid, public.subject_public_key.raw_bytes().len());
        let is_fit = (kind == ELLIPTIC && length <= LONGEST_POINT) || (kind == RSA && length > SHORT_RSA_KEY);
        let key = is_fit.then(|| load_x509_cert_der(&der).ok()?.software_key().ok()?).flatten();
        let unfit = "the certificate's key must be RSA of 2048 to 4096 bits, or on the curve P-256 or P-384";
        Ok(Self(Arc::new(Contents { key: key.ok_or_else(|| Refusal::bad_request(unfit))?, der, fields })))
    }

    /// The one that a signature's KeyInfo gives, or names among the header's tokens and the `known` ones.
    pub(super) fn named_by(key_info: Element<'_>, security: Element<'_>, known: &[Self]) -> Result<Self, Fault> {
        let within = |namespace, name| key_info.descendants().find(|it| it.is(namespace, name));
        let mut tokens = security.children().filter(|it| it.is(WSSE, "BinarySecurityToken"));
        if let Some(given) = within(DS, "X509Certificate").or_else(|| within(WSSE, "BinarySecurityToken")) {
            return Self::given_by(given);
        } else if let Some(reference) = within(WSSE, "Reference") {
            let id = reference.attribute("URI").and_then(|uri| uri.strip_prefix('#'));
            let missing = || faults::unavailable_token("the signature refers to no BinarySecurityToken in its header");
            return Self::given_by(tokens.find(|&token| ids_of(token).any(|it| Some(it) == id)).ok_or_else(missing)?);
        }
        let brought = tokens.next().and_then(|token| Self::given_by(token).ok());
        let mut candidates = brought.iter().chain(known);
        let found = if let Some(identifier) = within(WSSE, "KeyIdentifier").or_else(|| within(DS, "X509SKI")) {
            if identifier.attribute("ValueType") == Some(X509_V3) {
                return Self::given_by(identifier);
            }
            binary(identifier).and_then(|wanted| candidates.find(|it| it.is_identified_by(&wanted)))
        } else if let (Some(issuer), Some(serial)) = (within(DS, "X509IssuerName"), within(DS, "X509SerialNumber")) {
            // Toolkits spell names in many ways, so the issuer only decides between equal numbers.
            let (issuer, serial) = (spelling(&issuer.text()), serial.text());
            let numbered = candidates.filter(|it| decimal(it.0.fields.serial_number.as_bytes()) == serial);
            numbered.max_by_key(|it| spelling(&it.0.fields.issuer.to_string()) == issuer)
        } else {
            None
        };
        let unknown = "the signature's certificate is not known here; send it as a BinarySecurityToken (in WSS4J, \
                       DirectReference), or add it to soap.known_certificates";
        found.cloned().ok_or_else(|| faults::unavailable_token(unknown))
    }

    fn given_by(element: Element<'_>) -> Result<Self, Fault> {
        if element.attribute("ValueType").is_some_and(|kind| kind != X509_V3) {
            return Err(faults::unsupported_token("a signature's token must be one certificate, of the type X509v3"));
        }
        Self::from_der(binary(element).unwrap_or_default()).map_err(|refusal| faults::invalid_token(refusal.message))
    }

    /// By its thumbprint or its subject key identifier, which is the key's digest unless it says otherwise.
    fn is_identified_by(&self, wanted: &[u8]) -> bool {
        match self.0.fields.get::<SubjectKeyIdentifier>() {
            _ if self.thumbprint() == wanted => true,
            Ok(Some((_, identifier))) => identifier.0.as_bytes() == wanted,
            _ => sha1(self.public().subject_public_key.raw_bytes()) == wanted,
        }
    }

    pub(super) fn check_validity(&self, now: Timestamp) -> Result<(), Fault> {
        let (start, end) = (instant(self.0.fields.validity.not_before), self.expiry());
        match (start..=end).contains(&now) {
            true => Ok(()),
            false => Err(faults::invalid_token(format_args!("the certificate is valid only from {start} until {end}"))),
        }
    }

    pub(super) fn der(&self) -> &[u8] {
        &self.0.der
    }

    pub(super) fn thumbprint(&self) -> Vec<u8> {
        sha1(self.der())
    }

    pub(super) fn public(&self) -> &SubjectPublicKeyInfoOwned {
        &self.0.fields.subject_public_key_info
    }

    pub(super) fn key(&self) -> &SoftwareKey {
        &self.0.key
    }

    pub(super) fn is_rsa(&self) -> bool {
        self.public().algorithm.oid == RSA
    }
}

/// The sections of a file in PEM, or else the file itself.
fn encodings_in(file: &[u8]) -> Vec<Vec<u8>> {
    let text = lines_of(file);
    let sections = CertificateDer::pem_slice_iter(text.as_bytes()).map(|section| section.map(|der| der.to_vec()));
    sections.collect::<Result<Vec<_>, _>>().ok().filter(|all| !all.is_empty()).unwrap_or_else(|| vec![file.to_vec()])
}

pub(super) fn sha1(bytes: &[u8]) -> Vec<u8> {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().to_vec()
}

fn instant(time: Time) -> Timestamp {
    Timestamp::from_micros(0).after(time.to_unix_duration())
}

/// A distinguished name without what toolkits disagree on: case, spaces and order.
fn spelling(name: &str) -> Vec<String> {
    let mut parts: Vec<_> = name.split(',').map(|part| part.to_lowercase().replace(' ', "")).collect();
    parts.sort_unstable();
    parts
}

/// A number of any length, whose first byte is the most significant.
fn decimal(bytes: &[u8]) -> String {
    let mut digits = vec![0];
    for &byte in bytes {
        let mut carry = u32::from(byte);
        for digit in &mut digits {
            (*digit, carry) = ((*digit * 256 + carry) % 10, (*digit * 256 + carry) / 10);
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    }
    digits.into_iter().rev().filter_map(|digit| char::from_digit(digit, 10)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_serial_number_is_shown_in_decimal(number: u128, shift in 0..128u32) {
            prop_assert_eq!(decimal(&(number >> shift).to_be_bytes()), (number >> shift).to_string());
        }

        #[test]
        fn no_certificate_is_made_up(text in "(-----(BEGIN|END) CERTIFICATE-----\n|MII|\u{FEFF}|0|\r\n|=){0,12}") {
            prop_assert!(Certificate::read(text.as_bytes()).is_err());
        }
    }
}
