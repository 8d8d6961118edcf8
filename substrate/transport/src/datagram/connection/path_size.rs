//! The largest datagram that the path carries, found by trying, since routers often do not say.

use std::time::{Duration, Instant};

use crate::datagram::SAFE_SIZE;

/// What fits a tunnel, Ethernet with IPv6, Ethernet with IPv4, and jumbo frames.
const SIZES: [usize; 5] = [SAFE_SIZE, 1372, 1452, 1472, 8952];
/// Trials of one size that have to be lost before it is given up.
const TRIALS: u32 = 4;
/// The wait after a lost trial, which doubles. A queue that is full for a moment must not swallow them all.
const FIRST_WAIT: Duration = Duration::from_millis(50);
/// After the last, the path may have changed.
const PAUSE: Duration = Duration::from_secs(60);
/// So many times in a row large datagrams are lost, while small ones arrive, before the path counts as shrunken.
const SUSPICIOUS_LOSSES: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct PathSize {
    step: usize,
    is_trying: bool,
    failures: u32,
    paused_until: Option<Instant>,
    suspicion: Option<Suspicion>,
}

#[derive(Clone, Copy, Debug)]
struct Suspicion {
    smallest_lost: usize,
    losses: u32,
    latest_at: Instant,
}

impl PathSize {
    pub(super) fn get(&self) -> usize {
        SIZES[self.step]
    }

    /// The size of a trial to send now.
    pub(super) fn poll_trial(&mut self, now: Instant) -> Option<usize> {
        let is_time = !self.is_trying && self.paused_until.is_none_or(|until| until <= now);
        let size = SIZES.get(self.step + 1).copied().filter(|_| is_time)?;
        self.is_trying = true;
        Some(size)
    }

    pub(super) fn handle_trial(&mut self, now: Instant, size: usize, has_arrived: bool) {
        self.is_trying = false;
        self.failures = if has_arrived { 0 } else { self.failures + 1 };
        if has_arrived && SIZES.get(self.step + 1) == Some(&size) {
            self.step += 1;
        } else if self.failures == TRIALS {
            (self.failures, self.paused_until) = (0, Some(now + PAUSE));
        } else if !has_arrived {
            self.paused_until = Some(now + FIRST_WAIT * (1 << (self.failures - 1)));
        }
    }

    pub(super) fn handle_arrived(&mut self, size: usize) {
        self.suspicion.take_if(|it| size >= it.smallest_lost);
    }

    pub(super) fn handle_lost(&mut self, now: Instant, size: usize, sent_at: Instant) {
        // What was on its way together may well be lost together, and counts once.
        if size <= SAFE_SIZE || size > self.get() || self.suspicion.is_some_and(|it| sent_at < it.latest_at) {
            return;
        }
        let (smallest_lost, losses) =
            self.suspicion.map_or((size, 1), |it| (it.smallest_lost.min(size), it.losses + 1));
        self.suspicion = Some(Suspicion { smallest_lost, losses, latest_at: now });
        if losses == SUSPICIOUS_LOSSES {
            *self = Self { is_trying: self.is_trying, ..Self::default() };
        }
    }
}
