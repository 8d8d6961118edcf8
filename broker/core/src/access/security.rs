//! What a broker that has a KMC is given.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tidings_trust::{Identity, Quota};
use tidings_wire::{Octets, PublicKey, Refusal, Signed};

/// A way to the KMC.
pub trait KeyCenter: Send + Sync {
    /// Gives the KMC's signed reply to a signed petition, within a bounded time. Calls must not wait for each other,
    /// since one is always waiting for the next policy. A KMC that cannot be reached is `Unavailable`.
    fn ask(&self, petition: Signed) -> BoxFuture<'_, Result<Signed, Refusal>>;
}

/// Makes a broker admit only the identities of a KMC's policy, and hold them to their grants.
#[derive(Clone)]
#[non_exhaustive]
pub struct Security {
    /// The broker's own.
    pub identity: Identity,
    /// A policy to begin with, unless the catalog has a later one.
    pub policy: Signed,
    /// Without one, the KMC is reached through another broker.
    pub kmc: Option<Arc<dyn KeyCenter>>,
    /// How long it serves while it hears from neither the KMC nor a majority of its cloud.
    pub lease: Duration,
    /// The limits of an identity that has none of its own.
    pub quota: Quota,
}

impl Security {
    /// With a lease of an hour, and no limits.
    pub fn new(identity: Identity, policy: Signed) -> Self {
        Self { identity, policy, kmc: None, lease: Duration::from_secs(3600), quota: Quota::default() }
    }
}

/// How a caller shows who it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credential {
    /// The transport has proved that it holds this key.
    Key(PublicKey),
    /// It has given the token with this digest, and perhaps the name that goes with it.
    Token {
        /// See [`tidings_trust::Token::digest_of`].
        digest: Octets<32>,
        /// Checked if it is given.
        login: Option<String>,
    },
    /// It is a [duty](crate::duty) that this identity has declared, or nobody, before the broker had a KMC.
    Declared(Option<String>),
}
