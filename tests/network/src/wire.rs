//! Two hosts whose packets pass through this process, since not every kernel has netem.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use tokio::net::unix::pipe::Receiver;
use tokio::sync::oneshot;
use tokio::time::sleep_until;

use crate::faults::Flight;
use crate::{Counts, Faults, Host, INTERFACE};

/// Packets that are read before those that are due get their turn.
const BATCH: usize = 32;
/// Packets that may wait for the wire's thread, so that a burst suffers no loss but the chosen one.
const QUEUE: usize = 30_000;

/// Two hosts, and a path between them that has [`Faults`]. It carries multicast too. Dropping it cuts the path.
pub struct Wire {
    hosts: [Host; 2],
    state: Arc<Mutex<State>>,
    _alive: oneshot::Sender<()>,
}

struct State {
    faults: Faults,
    counts: Counts,
    recorded: Option<Vec<Vec<u8>>>,
}

impl Wire {
    /// The hosts' addresses end in 1 and 2.
    pub fn new(faults: Faults) -> Self {
        let hosts = [1, 2].map(Host::new);
        let ends = hosts.each_ref().map(plug_in);
        let state = Arc::new(Mutex::new(State { faults, counts: Counts::default(), recorded: None }));
        let (shared, (alive, dropped)) = (state.clone(), oneshot::channel::<()>());
        let carry_both_ways = async move {
            let [near, far] = &ends;
            let mut random = fastrand::Rng::with_seed(faults.seed);
            tokio::select! {
                () = carry(near, far, Flight::new(random.fork()), &shared) => {}
                () = carry(far, near, Flight::new(random.fork()), &shared) => {}
                _ = dropped => {}
            }
        };
        thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(carry_both_ways);
        });
        Self { hosts, state, _alive: alive }
    }

    /// Its two ends.
    pub fn hosts(&self) -> [&Host; 2] {
        self.hosts.each_ref()
    }

    /// For the packets that are sent from now on. The seed stays.
    pub fn set_faults(&self, faults: Faults) {
        self.state.lock().unwrap().faults = faults;
    }

    /// What it has done so far.
    pub fn counts(&self) -> Counts {
        self.state.lock().unwrap().counts
    }

    /// From now on keeps a copy of every IP packet that is sent into it.
    pub fn record(&self) {
        self.state.lock().unwrap().recorded.get_or_insert_default();
    }

    /// The packets that have been [recorded](Wire::record).
    pub fn recorded(&self) -> Vec<Vec<u8>> {
        self.state.lock().unwrap().recorded.clone().expect("the wire is recording")
    }
}

fn plug_in(host: &Host) -> File {
    let end = host.namespace().open_tun(INTERFACE).unwrap();
    host.ip(&format!("link set {INTERFACE} txqueuelen {QUEUE}"));
    host.bring_up();
    host.await_carrier(INTERFACE);
    end
}

async fn carry(from: &File, mut to: &File, mut flight: Flight, state: &Mutex<State>) {
    // Tokio's pipe is its one safe way to wait for any file.
    let (from, mut buffer) = (Receiver::from_file_unchecked(from.try_clone().unwrap()).unwrap(), vec![0; 1 << 16]);
    loop {
        let due = flight.poll_timeout();
        tokio::select! {
            readable = from.readable() => readable.unwrap(),
            () = sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
        }
        {
            let (now, State { faults, counts, recorded }) = (Instant::now(), &mut *state.lock().unwrap());
            for _ in 0..BATCH {
                let Ok(length) = from.try_read(&mut buffer) else { break };
                flight.handle_packet(now, &buffer[..length], faults, counts);
                if let Some(recorded) = recorded {
                    recorded.push(buffer[..length].to_vec());
                }
            }
            while let Some(packet) = flight.poll_packet(now, counts) {
                // An interface that is down refuses it.
                counts.lost += u64::from(to.write(&packet).is_err());
            }
        }
        // Or a flood one way would starve the other.
        tokio::task::yield_now().await;
    }
}
