//! The `[soap]` table of a broker's configuration.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use tidings_wire::units;

use crate::PeerSettings;

/// The `[soap]` table. For subscriptions, a duration of zero means that there is no end.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SoapSettings {
    /// How long a subscription lasts if its subscriber does not say.
    #[serde(deserialize_with = "units::duration")]
    pub usual_lease: Duration,
    /// The longest that one is granted.
    #[serde(deserialize_with = "units::duration")]
    pub longest_lease: Duration,
    /// A subscription ends once its sink has failed for this long without a break.
    #[serde(deserialize_with = "units::duration")]
    pub give_up_after: Duration,
    /// A reliable sequence that the broker receives ends once it has had no new message for this long.
    #[serde(deserialize_with = "units::duration")]
    pub sequence_idle: Duration,
    /// A secured message that was created longer ago is refused.
    #[serde(deserialize_with = "units::duration")]
    pub max_message_age: Duration,
    /// The private key with which the broker signs.
    pub key: Option<PathBuf>,
    /// That key's certificate.
    pub certificate: Option<PathBuf>,
    /// Whether the key also decrypts, though the time that this takes can give it away.
    pub rsa_decryption: bool,
    /// Files of the certificates that a message may name without bringing them.
    pub known_certificates: Vec<PathBuf>,
    /// A file with a line `NAME:TOKEN` for each token that may come as a digest.
    pub passwords: Option<PathBuf>,
    /// How what is posted is protected.
    pub peers: Vec<PeerSettings>,
}

impl Default for SoapSettings {
    fn default() -> Self {
        Self {
            usual_lease: Duration::ZERO,
            longest_lease: Duration::ZERO,
            give_up_after: Duration::from_secs(24 * 3600),
            sequence_idle: Duration::from_secs(7 * 24 * 3600),
            max_message_age: Duration::from_secs(5 * 60),
            key: None,
            certificate: None,
            rsa_decryption: false,
            known_certificates: Vec::new(),
            passwords: None,
            peers: Vec::new(),
        }
    }
}
