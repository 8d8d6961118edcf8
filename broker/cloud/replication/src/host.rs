//! What the groups of one broker share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidings_store::DataFolder;
use tidings_wire::admin::BrokerId;

/// How much of a pause in healing may be made up for at once.
const BURST: Duration = Duration::from_millis(250);

/// What can be tuned.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The bytes a second that a broker reads from its disk for replicas that are behind, beyond what their logs grow.
    pub heal_rate: u64,
    /// How long a replica that was started with a torn tail withholds its vote, unless it hears from every voter.
    pub doubt: Duration,
    /// The size past which a log begins a new segment, until its owner sets another.
    pub segment_size: u64,
    /// How many groups the driver lets wait for the disk at once.
    pub threads: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { heal_rate: 64 << 20, doubt: Duration::from_secs(10), segment_size: 64 << 20, threads: 16 }
    }
}

/// A broker, as its groups need to know it.
pub struct Host {
    pub(crate) me: BrokerId,
    pub(crate) folder: Arc<DataFolder>,
    pub(crate) settings: Settings,
    /// The time by which the healing so far is paid for.
    healed_until: Mutex<Duration>,
}

impl Host {
    /// The broker `me`, which keeps its logs in `folder`.
    pub fn new(me: BrokerId, folder: Arc<DataFolder>, settings: Settings) -> Arc<Self> {
        Arc::new(Self { me, folder, settings, healed_until: Mutex::default() })
    }

    pub(crate) fn may_heal(&self, now: Duration) -> bool {
        *self.healed_until.lock() <= now
    }

    pub(crate) fn charge_healing(&self, now: Duration, bytes: u64) {
        let mut until = self.healed_until.lock();
        let cost = Duration::from_secs_f64(bytes as f64 / self.settings.heal_rate.max(1) as f64);
        *until = now.saturating_sub(BURST).max(*until) + cost;
    }
}
