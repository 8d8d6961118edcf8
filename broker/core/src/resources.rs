//! What all of a broker's topics and sessions draw on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tidings_filter::Content;
use tidings_wire::admin::Storage;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Limits, Refusal};
use tokio::sync::Semaphore;

use crate::access::Guard;
use crate::archive::Archives;
use crate::claims::Claims;
use crate::cloud::Cloud;
use crate::gateway::KeyCache;
use crate::notes::Executor;
use crate::remote::Peers;
use crate::shaping::Allowance;
use crate::workers::Workers;
use crate::{DurableDefaults, Settings, StorageSettings};

/// Bytes of publishes that may be on their way to a log, from all sessions together.
const UNCOMMITTED_BYTES: usize = 256 << 20;

/// Heap bytes of tapes that are kept for reuse.
const SPARE_TAPE_BYTES: usize = 16 << 20;

pub(crate) struct Resources {
    pub(crate) limits: Limits,
    pub(crate) peers: Peers,
    /// With a KMC.
    pub(crate) guard: Option<Guard>,
    pub(crate) keys: KeyCache,
    pub(crate) storage: StorageSettings,
    pub(crate) durables: DurableDefaults,
    pub(crate) archives: Option<Arc<dyn Archives>>,
    /// The runs of positions that all durables together remember.
    pub(crate) backlog_runs: AtomicUsize,
    pub(crate) services: Allowance,
    pub(crate) workers: Workers,
    pub(crate) uncommitted: Arc<Semaphore>,
    pub(crate) tapes: TapePool,
    pub(crate) claims: Claims,
    pub(crate) executor: Executor,
    pub(crate) retained: Budget,
    on_disk: Budget,
    in_memory: Budget,
}

impl Resources {
    pub(crate) fn new(settings: &Settings, cloud: &Arc<dyn Cloud>) -> Self {
        let (storage, workers) = (settings.storage.clone(), Workers::new());
        Self {
            limits: settings.limits.clone(),
            peers: Peers::new(cloud, &settings.name),
            guard: settings.security.clone().map(Guard::new),
            keys: KeyCache::default(),
            durables: settings.durables.clone(),
            archives: settings.archives.clone(),
            backlog_runs: AtomicUsize::new(0),
            services: Allowance::new(&settings.services, workers.cores),
            workers,
            uncommitted: Arc::new(Semaphore::new(UNCOMMITTED_BYTES)),
            tapes: TapePool::default(),
            claims: Claims::default(),
            executor: Executor::new(),
            retained: Budget::new(storage.retained_budget, "storage.retained_budget"),
            on_disk: Budget::new(storage.disk_budget, "storage.disk_budget"),
            in_memory: Budget::new(storage.memory_budget, "storage.memory_budget"),
            storage,
        }
    }

    pub(crate) fn budget(&self, storage: Storage) -> &Budget {
        if storage == Storage::Memory { &self.in_memory } else { &self.on_disk }
    }
}

/// The bytes that all topics of one kind hold.
pub(crate) struct Budget {
    used: AtomicU64,
    limit: u64,
    setting: &'static str,
}

impl Budget {
    fn new(limit: u64, setting: &'static str) -> Self {
        Self { used: AtomicU64::new(0), limit, setting }
    }

    pub(crate) fn check(&self, more: usize) -> Result<(), Refusal> {
        if self.used.load(Relaxed) + more as u64 > self.limit {
            let limit = Refusal::limit("the size of all topics together", show_size(self.limit), self.setting);
            // Unlike other limits, it passes by itself.
            return Err(Refusal::new(Code::Full, limit));
        }
        Ok(())
    }

    pub(crate) fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    pub(crate) fn change(&self, before: u64, after: u64) {
        self.used.fetch_add(after.wrapping_sub(before), Relaxed);
    }
}

/// The parsed bodies of one batch, in its order. There may be fewer than it has records.
#[derive(Default)]
pub(crate) struct Tapes {
    /// The first `filled` belong to the batch; the rest are left over from earlier ones.
    contents: Vec<Content>,
    filled: usize,
    heap_size: usize,
    /// The most that the batch's tapes may hold.
    allowed: usize,
    /// Once one tape is left out, so are the rest, or they would not line up with their records.
    is_full: bool,
}

impl Tapes {
    const KEPT_BYTES: usize = 4 << 20;

    /// Compressed bodies and entities can make a small batch's tapes huge, while only its own bytes count against the
    /// room for publishes. What does not fit is parsed again when it is matched.
    fn allowed_for(bytes: usize) -> usize {
        ((16 << 10) + 64 * bytes).min(Self::KEPT_BYTES).max(12 * bytes)
    }

    /// Runs `parse` on the next free tape, and keeps it if it is wanted, `parse` succeeds and there is room. Tapes of
    /// which none is wanted may be large, and must be given back at once.
    pub(crate) fn push<E>(&mut self, keep: bool, parse: impl FnOnce(&mut Content) -> Result<(), E>) -> Result<(), E> {
        if self.filled == self.contents.len() {
            self.contents.push(Content::default());
        }
        let content = &mut self.contents[self.filled];
        content.reset();
        let parsed = parse(content);
        let size = content.heap_size();
        self.is_full |= parsed.is_ok() && self.heap_size + size > self.allowed;
        if keep && parsed.is_ok() && !self.is_full {
            self.heap_size += size;
            self.filled += 1;
        } else if size > if keep { self.allowed } else { Self::KEPT_BYTES } {
            *content = Content::default();
        }
        parsed
    }

    pub(crate) fn parsed(&mut self) -> &mut [Content] {
        &mut self.contents[..self.filled]
    }
}

/// Tapes travel from a session's thread to a topic's, and come back through here.
#[derive(Default)]
pub(crate) struct TapePool(Mutex<(Vec<Tapes>, usize)>);

impl TapePool {
    /// Tapes for a batch of that many bytes.
    pub(crate) fn take(&self, bytes: usize) -> Tapes {
        let (spare, spare_bytes) = &mut *self.0.lock();
        let tapes = spare.pop().unwrap_or_default();
        *spare_bytes -= tapes.heap_size;
        Tapes { contents: tapes.contents, allowed: Tapes::allowed_for(bytes), ..Tapes::default() }
    }

    pub(crate) fn give_back(&self, mut tapes: Tapes) {
        if tapes.contents.is_empty() {
            return;
        }
        let unused: usize = tapes.contents[tapes.filled..].iter().map(Content::heap_size).sum();
        tapes.heap_size += unused + tapes.contents.capacity() * size_of::<Content>();
        let (spare, spare_bytes) = &mut *self.0.lock();
        if tapes.heap_size <= Tapes::KEPT_BYTES && *spare_bytes + tapes.heap_size <= SPARE_TAPE_BYTES {
            *spare_bytes += tapes.heap_size;
            spare.push(tapes);
        }
    }
}
