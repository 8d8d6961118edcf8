//! The `[soap]` table of a broker's configuration.

use std::time::Duration;

use serde::Deserialize;
use tidings_wire::units;

/// The `[soap]` table. A duration of zero means that there is no end.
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
}

impl Default for SoapSettings {
    fn default() -> Self {
        Self {
            usual_lease: Duration::ZERO,
            longest_lease: Duration::ZERO,
            give_up_after: Duration::from_secs(24 * 3600),
        }
    }
}
