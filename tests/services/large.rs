//! Messages above `limits.message_size`, which these brokers keep small.

mod command;
mod keeping;
mod protected;
mod publishing;
mod receiving;

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use futures_util::TryStreamExt;
use tidings_client::{Client, Error, Item, Large, Publication, Receipt, Selection, Subscription, Upload};

use crate::harness::{Broker, Proxy, eventually, next, soon};

const KIB: usize = 1 << 10;
const LIMIT: &str = "limits.message_size=64KiB";

async fn broker() -> Broker {
    Broker::with(&[LIMIT]).await
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// Well-formed, and of about that length.
fn document(length: usize) -> String {
    format!("<list>{}</list>", "<item>\u{e9}\"</item>\n".repeat(length / 17))
}

async fn store(client: &Client, message: Publication<'_>) -> Result<Receipt, Error> {
    soon(async { client.publish(message).await?.await }).await
}

async fn next_large(subscription: &mut Subscription) -> Large {
    match next(subscription).await {
        Item::Large(large) => large,
        other => panic!("expected a large message, but {other}"),
    }
}

async fn first_large(client: &Client, pattern: &str) -> Large {
    next_large(&mut soon(client.subscribe(Selection::replay(pattern))).await.unwrap()).await
}

async fn read_from(large: &Large, offset: u64) -> Result<Vec<u8>, Error> {
    soon(async { Ok(large.chunks(offset).await?.try_collect::<Vec<_>>().await?.concat()) }).await
}

async fn read(large: &Large) -> Vec<u8> {
    read_from(large, 0).await.unwrap()
}

async fn stored_bytes(client: &Client, topic: &str) -> usize {
    client.admin().topic(topic).await.map_or(0, |topic| topic.bytes as usize)
}

/// Leaves the first 256 KiB or so of a body in the topic `files`, as a publisher does that dies.
async fn abandon(broker: &Broker, body: &[u8]) {
    let (proxy, observer) = (Proxy::to(broker).await, broker.client().await);
    let (client, before) = (proxy.client(Client::builder()).await, stored_bytes(&observer, "files").await);
    proxy.ration(300 * KIB);
    let is_under_way = async || stored_bytes(&observer, "files").await > before + 250 * KIB;
    tokio::select! {
        outcome = client.publish(Publication::raw("files", body)) => panic!("it went through: {outcome:?}"),
        () = eventually("some fragments are stored", is_under_way) => {}
    }
    proxy.shut();
    proxy.silence();
}

/// A body whose second reading stops half way until it is told to go on, and then gives other bytes if told to.
struct Fickle {
    body: Cursor<Vec<u8>>,
    read: usize,
    changes: Option<std::sync::mpsc::Receiver<bool>>,
}

impl Fickle {
    fn upload(body: &[u8]) -> (Upload, std::sync::mpsc::Sender<bool>) {
        let (go_on, changes) = std::sync::mpsc::channel();
        (Upload::seekable(Self { body: Cursor::new(body.to_vec()), read: 0, changes: Some(changes) }), go_on)
    }
}

impl Read for Fickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_due = self.read > self.body.get_ref().len() * 3 / 2;
        if self.changes.take_if(|_| is_due).is_some_and(|changes| changes.recv().unwrap()) {
            *self.body.get_mut().last_mut().unwrap() ^= 1;
        }
        self.body.read(buffer).inspect(|length| self.read += length)
    }
}

impl Seek for Fickle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.body.seek(to)
    }
}
