//! Wakes tasks within microseconds of their time, where tokio's timer ticks in milliseconds. One thread serves the whole
//! process, and sleeps until the earliest.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The thread ends after this long with nobody to wake.
const LINGER: Duration = Duration::from_secs(10);

static ALARMS: Mutex<Alarms> = Mutex::new(Alarms { set: BTreeMap::new(), is_served: false });
static CHANGED: Condvar = Condvar::new();
static LAST_ID: AtomicU64 = AtomicU64::new(0);

struct Alarms {
    set: BTreeMap<(Instant, u64), Waker>,
    is_served: bool,
}

/// One alarm, which is cancelled when this is dropped.
#[derive(Default)]
pub(super) struct Timer(Option<(Instant, u64)>);

impl Timer {
    pub(super) fn set(&mut self, due: Option<Instant>, waker: &Waker) {
        if self.0.is_none() && due.is_none() {
            return;
        }
        let mut alarms = ALARMS.lock();
        let earliest = alarms.set.first_key_value().map(|(&(due, _), _)| due);
        // A waker's last drop may run any code, so not under the lock.
        let cancelled = self.0.take().and_then(|alarm| alarms.set.remove(&alarm));
        if let Some(due) = due {
            alarms.set.insert(*self.0.insert((due, LAST_ID.fetch_add(1, Relaxed))), waker.clone());
            if !alarms.is_served {
                alarms.is_served = std::thread::Builder::new().name("tidings-timer".into()).spawn(serve).is_ok();
            } else if earliest.is_none_or(|earliest| due < earliest) {
                CHANGED.notify_one();
            }
        }
        let is_served = alarms.is_served;
        drop((alarms, cancelled));
        if let Some(due) = due.filter(|_| !is_served) {
            // There is no thread to be had, and a coarse alarm is better than none.
            let waker = waker.clone();
            tokio::spawn(async move {
                tokio::time::sleep_until(due.into()).await;
                waker.wake();
            });
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.set(None, Waker::noop());
    }
}

fn serve() {
    // Linux otherwise adds up to 50 µs to each sleep, so as to wake sleepers together.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
    let mut alarms = ALARMS.lock();
    loop {
        let Some(earliest) = alarms.set.first_entry() else {
            if CHANGED.wait_for(&mut alarms, LINGER).timed_out() && alarms.set.is_empty() {
                alarms.is_served = false;
                return;
            }
            continue;
        };
        let (due, _) = *earliest.key();
        if due <= Instant::now() {
            let waker = earliest.remove();
            MutexGuard::unlocked(&mut alarms, || waker.wake());
        } else {
            CHANGED.wait_until(&mut alarms, due);
        }
    }
}
