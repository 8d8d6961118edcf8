//! A tunnel's processes, its target, and the traffic that the scenarios send.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};

use tidings_network::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{Process, Shell, eventually, soon};

/// A `tidings tunnel` that is ready.
pub(super) struct End {
    process: Process,
    pub(super) addresses: Vec<SocketAddr>,
}

impl End {
    pub(super) async fn start(shell: &Shell, line: &str) -> Self {
        Self::ready(shell.launch(&format!("tunnel {line}"))).await
    }

    pub(super) async fn start_on(host: &Host, shell: &Shell, line: &str) -> Self {
        Self::ready(host.within(|| shell.launch(&format!("tunnel {line}")))).await
    }

    /// An offer through one shell's broker, and a listener through another's.
    pub(super) async fn pair(far: &Shell, near: &Shell, target: &Target, flags: &str) -> (Self, Self) {
        let offer = Self::start(far, &format!("offer db {} {flags}", target.port)).await;
        (offer, Self::start(near, &format!("listen db 0 {flags}")).await)
    }

    async fn ready(mut process: Process) -> Self {
        let lines = process.printed("ready\n").await.lines();
        let addresses = lines.iter().filter_map(|line| line.strip_prefix("listening ")).map(|it| it.parse().unwrap());
        Self { addresses: addresses.collect(), process }
    }

    pub(super) async fn call(&self) -> TcpStream {
        TcpStream::connect(self.addresses[0]).await.unwrap()
    }

    /// The caller's socket, and the target's.
    pub(super) async fn connect(&self, target: &Target) -> (TcpStream, TcpStream) {
        (self.call().await, target.accept().await)
    }
}

impl Deref for End {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for End {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

pub(super) struct Target {
    listener: TcpListener,
    pub(super) port: u16,
}

impl Target {
    pub(super) async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { port: listener.local_addr().unwrap().port(), listener }
    }

    pub(super) async fn accept(&self) -> TcpStream {
        soon(self.listener.accept()).await.unwrap().0
    }
}

/// A broker on each of some hosts. Each joins through the one before it.
pub(super) struct Cloud {
    pub(super) brokers: Vec<Process>,
    pub(super) urls: Vec<String>,
    pub(super) shell: Shell,
}

impl Cloud {
    pub(super) async fn on(hosts: &[Host]) -> Self {
        let mut cloud = Self { brokers: Vec::new(), urls: Vec::new(), shell: Shell::new() };
        for (number, host) in hosts.iter().enumerate() {
            let url = format!("tcp://{}:7450", host.v4());
            let join = cloud.urls.last().map(|seed| format!("--join {seed}")).unwrap_or_default();
            let line = format!("serve --insecure --name b{number} --data data{number} --listen {url} {join}");
            cloud.brokers.push(host.within(|| cloud.shell.launch(&line)));
            cloud.brokers[number].printed("ready\n").await;
            cloud.urls.push(url);
        }
        for (host, url) in hosts.iter().zip(&cloud.urls) {
            await_members(hosts.len(), || {
                host.within(|| cloud.shell.launch(&format!("cloud status --json --url {url}")))
            })
            .await;
        }
        cloud
    }
}

/// Waits until `status` shows so many brokers up, and three of them voting.
pub(super) async fn await_members(size: usize, status: impl Fn() -> Process) {
    eventually("the brokers see each other", async || {
        let lines = status().wait().await.json();
        let (up, voters) =
            (lines.iter().filter(|it| it["state"] == "up"), lines.iter().filter(|it| it["voter"] == true));
        up.count() == size && voters.count() >= 3
    })
    .await;
}

pub(super) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// Sends so many bytes each way at once, and requires that just those arrive, and then the end.
pub(super) async fn exchange(near: TcpStream, far: TcpStream, length: usize) {
    exchange_despite(near, far, length, async {}).await;
}

/// The same, with a fault that strikes while bytes are on their way, and before the last are written.
pub(super) async fn exchange_despite(near: TcpStream, far: TcpStream, length: usize, fault: impl Future<Output = ()>) {
    let (has_begun, has_struck) = (tokio::sync::Notify::new(), tokio::sync::watch::Sender::new(false));
    let seed = u64::from(near.local_addr().unwrap().port());
    let (up, down) = (noise(seed, length), noise(!seed, length));
    let side = async |mut socket: TcpStream, own: &[u8], others: &[u8]| {
        let (mut reader, mut writer) = socket.split();
        let write = async {
            let (most, rest) = own.split_at(length / 8 * 7);
            writer.write_all(most).await.unwrap();
            has_struck.subscribe().wait_for(|&it| it).await.unwrap();
            writer.write_all(rest).await.unwrap();
            writer.shutdown().await.unwrap();
        };
        let read = async {
            let mut came = vec![0; length / 8];
            reader.read_exact(&mut came).await.unwrap();
            has_begun.notify_one();
            reader.read_to_end(&mut came).await.unwrap();
            assert!(came == others, "{} bytes came, and not the {length} that were sent", came.len());
        };
        tokio::join!(write, read);
    };
    let strike = async {
        has_begun.notified().await;
        fault.await;
        has_struck.send_replace(true);
    };
    soon(async { tokio::join!(side(near, &up, &down), side(far, &down, &up), strike) }).await;
}

/// Requires that a byte passes each way.
pub(super) async fn assert_alive(near: &mut TcpStream, far: &mut TcpStream) {
    near.write_u8(1).await.unwrap();
    far.write_u8(2).await.unwrap();
    assert_eq!((soon(far.read_u8()).await.unwrap(), soon(near.read_u8()).await.unwrap()), (1, 2));
}

/// Requires that it ends in a reset, and not as if whole.
pub(super) async fn assert_reset(mut socket: TcpStream) {
    let end = soon(socket.read_to_end(&mut Vec::new())).await;
    assert_eq!(end.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}
