//! An authority, and a broker and a client that trust it.

use std::net::IpAddr;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::NamedTempFile;
use tidings_transport::tls::Certificate;
use tidings_trust::{Anchor, BROKER_NAME, Identity};

pub(crate) struct Cloud {
    pub(crate) broker: Identity,
    pub(crate) client: Identity,
    /// The broker's, which is also good for the addresses that it listens on.
    pub(crate) certificate: Certificate,
    /// For callers without an identity.
    pub(crate) authority_file: NamedTempFile,
}

impl Cloud {
    pub(crate) fn new(addresses: &[IpAddr]) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let anchor = Anchor { authority: authority.pem(), ..Anchor::default() };
        let [broker, client] = ["broker", "client"].map(|name| Identity::generate(name, anchor.clone()));

        let names: Vec<_> = addresses.iter().map(IpAddr::to_string).chain([BROKER_NAME.to_owned()]).collect();
        let key = KeyPair::try_from(&broker.pkcs8()[..]).unwrap();
        let issued = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
        let authority_file = NamedTempFile::new().unwrap();
        std::fs::write(&authority_file, authority.pem()).unwrap();
        Self { certificate: Certificate::issued(&issued.pem(), &broker).unwrap(), broker, client, authority_file }
    }
}
