//! What every run needs: its seed, its length, and an address that outlives a broker.

use fastrand::Rng;
use tokio::net::TcpSocket;

use crate::harness::{Process, Shell};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The seed fixes the faults and their moments, but not how threads interleave.
pub(crate) fn seeded() -> Rng {
    let seed = setting("TIDINGS_FAULTS_SEED").unwrap_or(1);
    println!("TIDINGS_FAULTS_SEED={seed}");
    Rng::with_seed(seed)
}

pub(crate) fn rounds(usually: u64) -> u64 {
    setting("TIDINGS_FAULTS_ROUNDS").unwrap_or(usually)
}

/// A free loopback port, for one broker after another.
pub(crate) struct Address {
    pub(crate) url: String,
    /// Keeps the system from giving the port to anyone else between two brokers. Only Linux lets them bind beside it.
    _holder: Option<TcpSocket>,
}

impl Address {
    pub(crate) fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("tcp://{}", socket.local_addr().unwrap());
        Self { url, _holder: cfg!(target_os = "linux").then_some(socket) }
    }

    /// Starts `tidings serve` on the folder `data`, without waiting for it.
    pub(crate) fn launch(&self, shell: &Shell) -> Process {
        shell.launch(&format!("serve --data data --listen {} --set log.level=warn", self.url))
    }

    pub(crate) async fn serve(&self, shell: &Shell) -> Process {
        let mut broker = self.launch(shell);
        broker.printed("ready\n").await;
        broker
    }
}
