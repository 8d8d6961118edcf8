//! A certificate authority that every member derives for itself, so that links have the mutual TLS of brokers.
//!
//! With a secret, only those who know it can certify a key. Without one anybody can, and TLS proves just the key, for
//! which the key management center then has to vouch.

use std::io;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::pbkdf2;
use tidings_transport::Connector;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_trust::{Anchor, BROKER_NAME, Identity};
use zeroize::Zeroizing;

use crate::{Builder, VERSION};

/// What each guess at a secret costs.
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not 0");

/// It blocks.
pub(super) fn tls(settings: &Builder) -> io::Result<(Connector, Acceptor)> {
    let own = settings.identity.clone().unwrap_or_else(|| Identity::generate("member", Anchor::default()));
    let authority_key = key_pair(&derive(settings, own.anchor()))?;

    // The default dates span millennia, so members need no common time.
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Tidings domain");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let root = authority.self_signed(&*authority_key).map_err(io::Error::other)?;

    let mut member = CertificateParams::new([BROKER_NAME.to_owned()]).map_err(io::Error::other)?;
    member.distinguished_name.push(DnType::CommonName, "Tidings member");
    member.extended_key_usages = vec![ServerAuth, ClientAuth];
    let issuer = Issuer::new(authority, &*authority_key);
    let issued = member.signed_by(&*key_pair(&own)?, &issuer).map_err(io::Error::other)?;

    let anchor = Anchor { authority: pem(root.der()), ..Anchor::default() };
    let certificate = Certificate::issued(&pem(issued.der()), &own)?;
    Ok((Connector::certified(&anchor, &certificate)?, Acceptor::new(&anchor, &certificate, None)?))
}

fn derive(settings: &Builder, cloud: &Anchor) -> Identity {
    let salt = [format!("tidings {VERSION} domain {}\n", settings.domain).as_bytes(), &cloud.kmc.0].concat();
    let (rounds, secret) = settings.secret.as_ref().map_or((NonZeroU32::MIN, &[][..]), |secret| (ROUNDS, secret));
    let mut keys = Zeroizing::new([0; 64]);
    // The second half is an unwrapping key, which an authority does not use.
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, secret, &mut keys[..32]);
    Identity::from_secret("authority", Anchor::default(), &keys)
}

fn key_pair(identity: &Identity) -> io::Result<Zeroizing<KeyPair>> {
    KeyPair::try_from(&identity.pkcs8()[..]).map(Zeroizing::new).map_err(io::Error::other)
}

fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
