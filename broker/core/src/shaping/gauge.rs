//! A count of what is in use, which falls by itself when that is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Context;

use futures_util::task::AtomicWaker;

#[derive(Debug)]
pub(super) struct Gauge {
    level: AtomicUsize,
    pub(super) limit: usize,
    waker: AtomicWaker,
}

/// A part of a gauge's level.
#[derive(Debug)]
pub(crate) struct Charge {
    gauge: Arc<Gauge>,
    amount: usize,
}

impl Gauge {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { level: AtomicUsize::new(0), limit, waker: AtomicWaker::new() })
    }

    /// Whether it is below its limit. If not, the task is woken when it may be.
    pub(super) fn has_room(&self, cx: &Context<'_>) -> bool {
        self.waker.register(cx.waker());
        self.level.load(SeqCst) < self.limit
    }

    /// Even if that passes the limit.
    pub(super) fn charge(self: &Arc<Self>, amount: usize) -> Charge {
        self.level.fetch_add(amount, SeqCst);
        Charge { gauge: self.clone(), amount }
    }

    pub(super) fn try_charge(self: &Arc<Self>, amount: usize) -> Option<Charge> {
        let raised = |level: usize| level.checked_add(amount).filter(|&level| level <= self.limit);
        self.level.fetch_update(SeqCst, SeqCst, raised).ok()?;
        Some(Charge { gauge: self.clone(), amount })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.gauge.level.fetch_sub(self.amount, SeqCst) >= self.gauge.limit {
            self.gauge.waker.wake();
        }
    }
}
