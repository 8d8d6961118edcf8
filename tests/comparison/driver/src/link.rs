//! A blocking connection that writes only when it has nothing left to read.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, ensure};

/// How long a broker may be silent before a message counts as lost.
const PATIENCE: Duration = Duration::from_secs(20);
const INPUT_BYTES: usize = 256 << 10;

pub(crate) enum Event<'a> {
    /// The broker has done something that it was asked to confirm.
    Confirmed,
    Delivery {
        body: &'a [u8],
        ack: &'a [u8],
    },
    Other,
}

/// Each request appends to `out`. Those that say so are answered by one [`Event::Confirmed`].
pub(crate) trait Protocol: Clone + Send {
    /// Confirmed.
    fn connect(&mut self, name: &str, out: &mut Vec<u8>);
    /// Makes the place where messages are stored. Returns whether that needed a request, which is confirmed.
    fn create_store(&self, out: &mut Vec<u8>) -> bool;
    /// Confirmed. `is_queued` says whether a consumer is to acknowledge it.
    fn publish(&self, body: &[u8], is_queued: bool, out: &mut Vec<u8>);
    /// Becomes the consumer that must acknowledge each message, and holds up to 1,000. Confirmed.
    fn consume(&mut self, out: &mut Vec<u8>);
    /// Reads from the start, without acknowledgements. Confirmed, perhaps after some deliveries.
    fn replay(&mut self, out: &mut Vec<u8>);
    /// Confirmed if `is_last`.
    fn acknowledge(&self, ack: &[u8], is_last: bool, out: &mut Vec<u8>);
    /// The first frame and its length, if it is whole.
    fn decode<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> anyhow::Result<Option<(Event<'a>, usize)>>;
}

pub(crate) struct Link<P> {
    pub(crate) protocol: P,
    pub(crate) out: Vec<u8>,
    /// Confirmations that are still to come.
    pub(crate) awaited: u64,
    socket: TcpStream,
    input: Vec<u8>,
    unread: Range<usize>,
}

impl<P: Protocol> Link<P> {
    pub(crate) fn open(protocol: P, port: u16, name: &str) -> anyhow::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).context("cannot reach the broker")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let mut link =
            Self { protocol, out: Vec::new(), awaited: 1, socket, input: vec![0; INPUT_BYTES], unread: 0..0 };
        link.protocol.connect(name, &mut link.out);
        link.settle(0)?;
        Ok(link)
    }

    /// Waits until at most `left` confirmations are awaited.
    pub(crate) fn settle(&mut self, left: u64) -> anyhow::Result<()> {
        while self.awaited > left {
            self.exchange(|_, _, _| anyhow::bail!("a message arrived where none was due"))?;
        }
        Ok(())
    }

    /// Writes what is pending and reads once. `deliver` gets each body, what acknowledges it, and the output.
    pub(crate) fn exchange(
        &mut self,
        mut deliver: impl FnMut(&[u8], &[u8], &mut Vec<u8>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.socket.write_all(&self.out).context("the broker takes no more")?;
        self.out.clear();
        self.input.copy_within(self.unread.clone(), 0);
        let kept = self.unread.len();
        let read = self.socket.read(&mut self.input[kept..]).context("a message or a confirmation was lost")?;
        ensure!(read > 0, "the broker closed the connection, or sent an oversized frame");
        self.unread = 0..kept + read;
        while let Some((event, length)) = self.protocol.decode(&self.input[self.unread.clone()], &mut self.out)? {
            self.unread.start += length;
            match event {
                Event::Confirmed => self.awaited = self.awaited.checked_sub(1).context("one confirmation too many")?,
                Event::Delivery { body, ack } => deliver(body, ack, &mut self.out)?,
                Event::Other => {}
            }
        }
        Ok(())
    }
}

pub(crate) fn put(out: &mut Vec<u8>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| out.extend_from_slice(part));
}
