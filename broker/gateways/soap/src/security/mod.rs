//! WS-Security. `docs/ws-security.md` is the manual.
//!
//! What comes in is `open`ed before anything else looks at it: `decrypt`ed, `verify`ed, and reduced to what is
//! `signed`. Its caller is then `admit`ted, unless it is a `replay`. What goes out is `protect`ed. Canonical forms,
//! signatures and ciphers are bergshamra's; which elements they apply to is decided here.

mod admit;
mod canonical;
mod certificate;
mod decrypt;
mod encrypt;
mod faults;
mod freshness;
mod key;
mod open;
mod peers;
mod protect;
mod replay;
mod signed;
mod username;
mod verify;

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tidings_core::Broker;
use tidings_wire::{Code, Limits, Refusal, Timestamp};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use url::Url;
use zeroize::Zeroizing;

pub(crate) use self::admit::Claims;
pub use self::certificate::Certificate;
use self::key::OwnKey;
pub(crate) use self::peers::Peer;
pub use self::peers::PeerSettings;
pub(crate) use self::protect::Protection;
pub(crate) use self::signed::Unsigned;
use self::username::Passwords;
use crate::SoapSettings;
use crate::envelope::{Complaint, Envelope, Fault, Written};
use crate::request::Request;
use crate::xml::{Element, Namespace};

pub(crate) const WSSE: Namespace =
    Namespace::new("wsse", "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd");
const WSU: Namespace =
    Namespace::new("wsu", "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-utility-1.0.xsd");
const DS: Namespace = Namespace::new("ds", "http://www.w3.org/2000/09/xmldsig#");
const XENC: Namespace = Namespace::new("xenc", "http://www.w3.org/2001/04/xmlenc#");

const BASE64_BINARY: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-soap-message-security-1.0#Base64Binary";

/// How long a message waits for its turn at the cryptography.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A broker's WS-Security.
pub(crate) struct Security {
    keyring: Arc<Keyring>,
    /// For requests, whose callers are not known yet.
    strangers: Workers,
    /// For all else, which strangers therefore cannot hold up.
    own: Workers,
}

/// What the settings name, read.
struct Keyring {
    key: Option<OwnKey>,
    /// Those that a message may name without bringing them.
    known: Vec<Certificate>,
    passwords: Option<Passwords>,
    peers: Vec<Arc<Peer>>,
    max_age: Duration,
}

impl Security {
    pub(crate) async fn new(settings: &SoapSettings) -> Result<Self, Refusal> {
        let (settings, own) = (settings.clone(), Workers::new());
        let keyring = own.run(move || Keyring::read(&settings).map_err(Refusal::bad_request)).await??;
        Ok(Self { keyring: Arc::new(keyring), strangers: Workers::new(), own })
    }

    /// Whether a message has a Security header for this node.
    pub(crate) fn covers(envelope: &Envelope) -> bool {
        envelope.header(WSSE, "Security").is_some()
    }

    /// The request as services are to see it, and what it claims. `path` is what follows `/soap/` in its URL.
    pub(crate) async fn open_request(
        &self,
        request: &Arc<Request>,
        path: &str,
        broker: &Broker,
    ) -> Result<(Arc<Request>, Claims), Fault> {
        let (keyring, request, path) = (self.keyring.clone(), request.clone(), path.to_owned());
        let (limits, has_kmc) = (broker.limits().clone(), broker.policy().is_some());
        let work = move || {
            let opened = open::open(&request.envelope, &keyring, &limits, Timestamp::now())?;
            let claims = Claims::of(&opened, &path, &keyring, has_kmc)
                .map_err(|fault| faults::hide_if(opened.was_encrypted && has_kmc, fault))?;
            Ok((Request::secured(opened.envelope, opened.unsigned), claims))
        };
        self.strangers.run(work).await?
    }

    /// The peer with the longest URL that this one begins with.
    pub(crate) fn peer_at(&self, url: &Url) -> Option<Arc<Peer>> {
        Peer::nearest(&self.keyring.peers, url).cloned()
    }

    pub(crate) async fn protect(&self, message: Written, how: &Protection, limits: &Limits) -> Result<Written, Fault> {
        if how.is_none() {
            return Ok(message);
        }
        let (keyring, how, limits) = (self.keyring.clone(), how.clone(), limits.clone());
        self.own.run(move || protect::protect(message, &how, &keyring, &limits, Timestamp::now())).await?
    }

    /// What a peer has answered, if it is protected as the peer's settings ask.
    pub(crate) async fn open_answer(
        &self,
        answer: Envelope,
        peer: &Arc<Peer>,
        limits: &Limits,
    ) -> Result<Envelope, Fault> {
        if !Self::covers(&answer) {
            let said = Complaint::of(&answer).map(|fault| format!(", and is the fault: {}", fault.reason));
            let reason = |fault: Fault| Fault::sender(format_args!("{}{}", fault.reason(), said.unwrap_or_default()));
            return peer.check_signer(None).map(|()| answer).map_err(reason);
        }
        let (keyring, peer, limits) = (self.keyring.clone(), peer.clone(), limits.clone());
        let work = move || {
            let opened = open::open(&answer, &keyring, &limits, Timestamp::now())?;
            peer.check_signer(opened.signature.as_ref().map(|it| &it.signer))?;
            Ok(opened.envelope)
        };
        self.own.run(work).await?
    }
}

impl Keyring {
    fn read(settings: &SoapSettings) -> Result<Self, String> {
        let key = match (&settings.key, &settings.certificate) {
            (Some(key), Some(certificate)) => {
                let certificate = read_file("soap.certificate", certificate, Certificate::read)?;
                Some(read_file("soap.key", key, |bytes| OwnKey::read(bytes, certificate, settings.rsa_decryption))?)
            }
            (None, None) if !settings.rsa_decryption => None,
            _ => return Err("soap.key and soap.certificate go together, and soap.rsa_decryption needs both".into()),
        };
        let peers = settings.peers.iter().map(|peer| Peer::read(peer, key.is_some()).map(Arc::new));
        let peers: Vec<_> = peers.collect::<Result<_, _>>()?;
        let mut known: Vec<_> = peers.iter().filter_map(|peer| peer.certificate.clone()).collect();
        for path in &settings.known_certificates {
            known.extend(read_file("soap.known_certificates", path, Certificate::read_all)?);
        }
        if settings.max_message_age.is_zero() {
            return Err("soap.max_message_age cannot be zero, since every message is remembered for that long".into());
        }
        let passwords = settings.passwords.as_deref().map(Passwords::read).transpose()?;
        Ok(Self { key, known, passwords, peers, max_age: settings.max_message_age })
    }
}

/// Reads a Security header as a broker without keys does.
pub(crate) fn fuzz(envelope: &Envelope, limits: &Limits) {
    let keyring = Keyring::read(&SoapSettings::default()).expect("the defaults name no file");
    if let Ok(opened) = open::open(envelope, &keyring, limits, Timestamp::from_micros(0)) {
        let _ = Claims::of(&opened, "", &keyring, true);
    }
}

/// Runs work off the async threads, as much at once as there are cores.
struct Workers(Arc<Semaphore>);

impl Workers {
    fn new() -> Self {
        Self(Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get))))
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
        let Ok(Ok(turn)) = timeout(LONGEST_WAIT, self.0.clone().acquire_owned()).await else {
            return Err(Refusal::new(Code::Unavailable, "too many secured messages are waiting; try again later"));
        };
        // The turn goes with the work, which does not stop when its caller hangs up.
        let working = tokio::task::spawn_blocking(move || (work(), turn).0);
        working.await.map_err(|_| Refusal::new(Code::Unavailable, "the work on a secured message was cut short"))
    }
}

/// What `read` makes of the file that a setting names.
fn read_file<T>(setting: &str, path: &Path, read: impl FnOnce(&[u8]) -> Result<T, Refusal>) -> Result<T, String> {
    let bytes = std::fs::read(path).map(Zeroizing::new).map_err(|cause| cause.to_string());
    let outcome = bytes.and_then(|bytes| read(&bytes).map_err(|refusal| refusal.message));
    outcome.map_err(|cause| format!("{setting}: {}: {cause}", path.display()))
}

/// The text of a file in any encoding that editors save, with each line trimmed.
fn lines_of(file: &[u8]) -> Zeroizing<String> {
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(file);
    let text = if is_garbled { encoding_rs::WINDOWS_1252.decode(file).0 } else { text };
    Zeroizing::new(Zeroizing::new(text.into_owned()).lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

/// The bytes that an element gives in base 64.
fn binary(element: Element<'_>) -> Option<Vec<u8>> {
    let mut text = element.text().into_owned().into_bytes();
    text.retain(|byte| !byte.is_ascii_whitespace());
    BASE64_STANDARD.decode(text).ok()
}

/// The `Algorithm` of an element's child.
fn algorithm_of<'a>(parent: Element<'a>, namespace: Namespace, name: &str) -> Option<&'a str> {
    parent.child(namespace, name)?.attribute("Algorithm")
}

/// The names by which a reference may mean an element.
fn ids_of<'a>(element: Element<'a>) -> impl Iterator<Item = &'a str> {
    element.attribute_in(WSU, "Id").into_iter().chain(element.attribute("Id"))
}

/// Refuses a second one.
fn only<'a>(
    elements: impl Iterator<Item = Element<'a>>,
    namespace: Namespace,
    name: &str,
) -> Result<Option<Element<'a>>, Fault> {
    let mut found = elements.filter(|element| element.is(namespace, name));
    match (found.next(), found.next()) {
        (first, None) => Ok(first),
        _ => Err(faults::invalid(format_args!("a message may have one {}:{name}", namespace.prefix))),
    }
}
