//! Which brokers this one talks to.

use std::collections::HashSet;
use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tidings_transport::{Connector, Endpoint, Link, Peer, Standing};
use tidings_wire::{Code, PublicKey, Refusal};

const WARN_EVERY: Duration = Duration::from_secs(60);

/// By default it lets anybody through. In a cloud with a key management center it lets through those whom the cloud's
/// authority has certified, unless their keys have been barred. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    connector: Connector,
    guard: Option<Arc<Guard>>,
    doorman: Option<Arc<dyn Doorman>>,
}

/// Judges the links that a [`Gate`] lets through, by papers that each end shows in its hello.
pub trait Doorman: Debug + Send + Sync {
    /// This end's.
    fn papers(&self) -> Value;

    /// Judges a new link by the other end's, which are null if it has shown none.
    fn examine(&self, peer: &Peer, papers: &Value) -> Result<(), Refusal>;

    /// Judges a link again, at [`Router::close_barred`](crate::Router::close_barred).
    fn review(&self, peer: &Peer) -> Result<(), Refusal>;

    /// Learns how a dial has ended, and may put a failure in other words.
    fn note_dial(&self, url: &str, failure: Option<&mut Refusal>);
}

#[derive(Debug, Default)]
struct Guard {
    barred: RwLock<HashSet<PublicKey>>,
    warned: Mutex<Option<Instant>>,
}

impl Gate {
    /// For a broker that calls others with its certificate.
    pub fn guarded(connector: Connector) -> Self {
        Self { connector, guard: Some(Arc::default()), doorman: None }
    }

    /// The same gate, which also asks a doorman.
    #[must_use]
    pub fn with_doorman(self, doorman: Arc<dyn Doorman>) -> Self {
        Self { doorman: Some(doorman), ..self }
    }

    pub(crate) fn doorman(&self) -> Option<&dyn Doorman> {
        self.doorman.as_deref()
    }

    /// Whether a link may stay.
    pub(crate) fn keeps(&self, peer: &Peer) -> bool {
        self.admit(peer).is_ok() && self.doorman().is_none_or(|doorman| doorman.review(peer).is_ok())
    }

    /// Refuses these keys from now on. [`Router::close_barred`](crate::Router::close_barred) ends their links.
    pub fn bar(&self, keys: impl IntoIterator<Item = PublicKey>) {
        if let Some(guard) = &self.guard {
            guard.barred.write().extend(keys);
        }
    }

    /// Whether a key is refused.
    pub fn is_barred(&self, key: &PublicKey) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.barred.read().contains(key))
    }

    /// Judges a caller that wants to be treated as a broker. A refusal that time may cure is `Unavailable`.
    pub fn admit(&self, peer: &Peer) -> Result<(), Refusal> {
        let (code, cause) = match (&peer.standing, &peer.key) {
            _ if self.guard.is_none() => return Ok(()),
            (Standing::Certified, Some(key)) if !self.is_barred(key) => return Ok(()),
            (Standing::Certified, _) => (Code::Denied, "the calling broker's identity has been revoked".to_owned()),
            (Standing::Untimely(cause), _) => (Code::Unavailable, format!("the calling broker's certificate {cause}")),
            _ => {
                let cause = "only a broker that this cloud's key management center has certified may join it; get an \
                             invitation from `tidings identity invite NAME --broker`, and give it with --invite";
                (Code::Denied, cause.to_owned())
            }
        };
        Err(Refusal::new(code, cause))
    }

    /// Calls a broker. One that this broker can have nothing to do with is an error of the kind `PermissionDenied`.
    pub async fn connect(&self, endpoint: &Endpoint) -> io::Result<Box<dyn Link>> {
        let link = self.connector.connect(endpoint).await?;
        let peer = link.peer();
        match self.admit(&peer) {
            Ok(()) => Ok(link),
            // Such a broker is as good as down: others may well be reached in its place.
            Err(_) if peer.standing == Standing::Certified => Err(io::Error::other("its identity has been revoked")),
            Err(_) => {
                let cause = "what answers there is a key management center, not a broker; name it with --kmc";
                Err(io::Error::new(io::ErrorKind::PermissionDenied, cause))
            }
        }
    }

    /// Notes what a broker that was let through has answered. Its word that this one is revoked proves nothing, since
    /// it may itself have been revoked, unknown to this one.
    pub fn note_refusal(&self, url: &str, refusal: &Refusal) {
        let Some(guard) = self.guard.as_ref().filter(|_| refusal.code == Code::Denied && self.doorman.is_none()) else {
            return;
        };
        let mut warned = guard.warned.lock();
        if warned.is_none_or(|time| time.elapsed() >= WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!(
                url,
                reason = ?refusal.message,
                "another broker denies this one a link; if `tidings identity list` shows this one as revoked, stop it"
            );
        }
    }
}
