//! A loopback relay whose links can be cut, and whose port outlives a broker.

use tidings_client::{Builder, Client};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, watch};

use super::{Broker, soon};

pub(crate) struct Proxy {
    pub(crate) url: String,
    target: watch::Sender<Option<String>>,
    faults: broadcast::Sender<Fault>,
    /// How many more bytes may pass towards the broker, and back.
    rations: [watch::Sender<usize>; 2],
}

#[derive(Clone, Copy)]
enum Fault {
    Cut,
    Silence,
}

impl Proxy {
    pub(crate) async fn to(broker: &Broker) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("tcp://{}", listener.local_addr().unwrap());
        let rations = [(); 2].map(|()| watch::Sender::new(usize::MAX));
        let proxy = Self { url, target: watch::Sender::new(None), faults: broadcast::Sender::new(16), rations };
        proxy.open(broker);
        let (target, faults, rations) = (proxy.target.subscribe(), proxy.faults.clone(), proxy.rations.clone());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                if let Some(address) = target.borrow().clone() {
                    tokio::spawn(relay(near, address, faults.subscribe(), rations.clone()));
                }
            }
        });
        proxy
    }

    /// A client that reconnects.
    pub(crate) async fn client(&self, options: Builder) -> Client {
        options.connect(&self.url).await.unwrap()
    }

    /// New links go to this broker.
    pub(crate) fn open(&self, broker: &Broker) {
        self.target.send_replace(broker.url.strip_prefix("tcp://").map(str::to_owned));
    }

    /// New links are closed at once. Those that exist go on.
    pub(crate) fn shut(&self) {
        self.target.send_replace(None);
    }

    /// Only this many more bytes reach the broker. The rest wait.
    pub(crate) fn ration(&self, bytes: usize) {
        self.rations[0].send_replace(bytes);
    }

    pub(crate) async fn ration_is_spent(&self) {
        soon(self.rations[0].subscribe().wait_for(|&bytes| bytes == 0)).await.unwrap();
    }

    /// The bytes that have come from the broker since the last cut.
    pub(crate) fn downloaded(&self) -> usize {
        usize::MAX - *self.rations[1].borrow()
    }

    /// Those that have gone to it, unless they are rationed.
    #[allow(dead_code, reason = "the tests of the services use it")]
    pub(crate) fn uploaded(&self) -> usize {
        usize::MAX - *self.rations[0].borrow()
    }

    /// The broker still hears its clients, but what it says waits.
    pub(crate) fn hold_answers(&self) {
        self.rations[1].send_replace(0);
    }

    /// Closes the links that exist, with whatever is on its way, and ends all rationing.
    pub(crate) fn cut(&self) {
        let _ = self.faults.send(Fault::Cut);
        self.rations.iter().for_each(|ration| ration.send_modify(|bytes| *bytes = usize::MAX));
    }

    /// The links that exist stay open and carry nothing more, as when a cable is pulled.
    pub(crate) fn silence(&self) {
        let _ = self.faults.send(Fault::Silence);
    }
}

async fn relay(
    mut near: TcpStream,
    address: String,
    mut faults: broadcast::Receiver<Fault>,
    rations: [watch::Sender<usize>; 2],
) {
    let Ok(mut far) = TcpStream::connect(address).await else { return };
    let _ = (near.set_nodelay(true), far.set_nodelay(true));
    let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
    tokio::select! {
        biased;
        fault = faults.recv() => {
            if let Ok(Fault::Silence) = fault {
                let _ = faults.recv().await;
            }
        }
        _ = async { tokio::try_join!(copy(near_in, far_out, &rations[0]), copy(far_in, near_out, &rations[1])) } => {}
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    ration: &watch::Sender<usize>,
) -> std::io::Result<()> {
    let (mut buffer, mut changes) = (vec![0; 16 << 10], ration.subscribe());
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return to.shutdown().await;
        }
        changes.wait_for(|&bytes| bytes > 0).await.map_err(std::io::Error::other)?;
        ration.send_modify(|bytes| *bytes = bytes.saturating_sub(length));
        to.write_all(&buffer[..length]).await?;
    }
}
