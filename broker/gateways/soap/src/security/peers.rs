//! The sinks and services for which what is posted is protected.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use tidings_wire::Refusal;
use url::Url;

use super::username::Login;
use super::{Certificate, Protection, faults, lines_of, read_file};
use crate::envelope::Fault;

/// A `[[soap.peers]]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PeerSettings {
    /// It is for this URL and all below it.
    pub url: String,
    /// Whether messages are signed with `soap.key`.
    pub sign: bool,
    /// Whether they are encrypted for `certificate`.
    pub encrypt: bool,
    /// The peer's. An answer that is signed must be signed by it.
    pub certificate: Option<PathBuf>,
    /// Whether an answer that is not signed is passed over.
    pub signed_answers: bool,
    /// The name in a UsernameToken.
    pub username: Option<String>,
    /// A file that holds its password.
    pub password_file: Option<PathBuf>,
    /// Whether that is sent as a PasswordDigest.
    pub password_digest: bool,
}

pub(crate) struct Peer {
    url: Url,
    pub(super) certificate: Option<Certificate>,
    signs_answers: bool,
    pub(crate) protection: Protection,
}

impl Peer {
    pub(super) fn read(settings: &PeerSettings, has_key: bool) -> Result<Self, String> {
        let url = Url::parse(&settings.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("soap.peers: each needs a `url` such as https://example.com/alarms")?;
        let lacking = |what: &str| Err(format!("soap.peers: for {}, {what}", url.origin().ascii_serialization()));
        let certificate = settings.certificate.as_ref();
        let certificate = certificate.map(|path| read_file("soap.peers", path, Certificate::read)).transpose()?;
        if settings.sign && !has_key {
            return lacking("`sign` needs soap.key and soap.certificate");
        } else if settings.encrypt && !certificate.as_ref().is_some_and(Certificate::is_rsa) {
            return lacking("`encrypt` needs a `certificate` with an RSA key");
        } else if settings.signed_answers && certificate.is_none() {
            return lacking("`signed_answers` needs a `certificate`");
        }
        let login = match (&settings.username, &settings.password_file) {
            (Some(name), Some(path)) => {
                let password = read_file("soap.peers", path, |file| match lines_of(file).trim() {
                    "" => Err(Refusal::bad_request("this holds no password")),
                    password => Ok(password.to_owned().into()),
                })?;
                Some((Arc::new(Login { name: name.clone(), password }), settings.password_digest))
            }
            (None, None) if !settings.password_digest => None,
            _ => return lacking("`username` and `password_file` go together, and `password_digest` needs both"),
        };
        let reader = certificate.clone().filter(|_| settings.encrypt);
        let protection = Protection { has_timestamp: false, is_signed: settings.sign, reader, login };
        Ok(Self { url, certificate, signs_answers: settings.signed_answers, protection })
    }

    /// By whole segments of the same origin, lest a password go to `example.com.example.net`.
    pub(super) fn nearest<'a>(peers: &'a [Arc<Self>], url: &Url) -> Option<&'a Arc<Self>> {
        let is_above = |peer: &&Arc<Self>| {
            let rest = url.path().strip_prefix(peer.path());
            peer.url.origin() == url.origin() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        peers.iter().filter(is_above).max_by_key(|peer| peer.path().len())
    }

    fn path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// Refuses an answer that is signed by another, or by nobody when it should be.
    pub(super) fn check_signer(&self, signer: Option<&Certificate>) -> Result<(), Fault> {
        match (signer, &self.certificate) {
            (None, _) if self.signs_answers => Err(faults::invalid("it is not signed")),
            (Some(signer), Some(expected)) if signer.der() != expected.der() => {
                Err(faults::unauthenticated("it is signed with another certificate than soap.peers names"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_the_nearest_peer_above_it_at_its_own_origin() {
        let peer =
            |url: &str| Arc::new(Peer::read(&PeerSettings { url: url.into(), ..Default::default() }, false).unwrap());
        let peers = ["https://a.example", "https://a.example/x/", "http://b.example:81/x"].map(peer);
        let nearest = |url: &str| Peer::nearest(&peers, &url.parse().unwrap()).map(|peer| peer.url.as_str());
        assert_eq!(
            ["https://A.example:443/x", "https://a.example/x/y?z"].map(nearest),
            [Some("https://a.example/x/"); 2]
        );
        assert_eq!(["https://a.example/xy", "https://a.example/x/../y"].map(nearest), [Some("https://a.example/"); 2]);
        let others = ["http://a.example/x", "https://a.example.net/", "http://b.example:810/x", "http://b.example:81/"];
        assert_eq!(others.map(nearest), [None; 4]);
    }
}
