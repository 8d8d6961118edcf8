//! Two lines to each peer, opened when they are first needed, and again after they break.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tidings_transport::Line;
use tidings_wire::admin::BrokerId;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Dial;

/// Once this many bytes wait for a line, packets are dropped. Their groups send them again.
const MOST_QUEUED: usize = 64 << 20;

pub(super) struct Peers {
    dial: Arc<Dial>,
    queues: Mutex<BTreeMap<(BrokerId, bool), Queue>>,
}

struct Queue {
    packets: mpsc::UnboundedSender<Bytes>,
    bytes: Arc<AtomicUsize>,
}

impl Peers {
    pub(super) fn new(dial: Dial) -> Self {
        Self { dial: Arc::new(dial), queues: Mutex::default() }
    }

    pub(super) fn send(&self, runtime: &Handle, to: BrokerId, is_urgent: bool, packet: Bytes) {
        let mut queues = self.queues.lock();
        if queues.get(&(to, is_urgent)).is_some_and(|queue| queue.packets.is_closed()) {
            queues.remove(&(to, is_urgent));
        }
        let queue = queues.entry((to, is_urgent)).or_insert_with(|| {
            let ((packets, waiting), bytes) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
            let (dial, queued) = (self.dial.clone(), bytes.clone());
            runtime.spawn(async move { carry(dial(to, is_urgent), waiting, &queued).await });
            Queue { packets, bytes }
        });
        if queue.bytes.load(Ordering::Relaxed) < MOST_QUEUED {
            queue.bytes.fetch_add(packet.len(), Ordering::Relaxed);
            // If the line has just broken, this is lost with the rest.
            let _ = queue.packets.send(packet);
        }
    }

    /// Lets go of the lines to all other brokers.
    pub(super) fn keep(&self, brokers: &BTreeSet<BrokerId>) {
        self.queues.lock().retain(|(broker, _), _| brokers.contains(broker));
    }
}

async fn carry(line: Line, mut waiting: mpsc::UnboundedReceiver<Bytes>, queued: &AtomicUsize) {
    let Line { sender, mut receiver } = line;
    let sending = async {
        while let Some(packet) = waiting.recv().await {
            queued.fetch_sub(packet.len(), Ordering::Relaxed);
            if sender.send(packet).await.is_err() {
                return;
            }
        }
    };
    // Nothing comes back on a line but its end.
    tokio::select! {
        () = sending => {}
        _ = receiver.recv() => {}
    }
}
