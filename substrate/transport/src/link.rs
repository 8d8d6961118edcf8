//! What every transport offers.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use tidings_wire::PublicKey;

use crate::stream::ReadBuffer;
use crate::{Connector, Endpoint};

const LONGEST_CLOSE: Duration = Duration::from_secs(1);

/// A connection that carries frames ([`tidings_wire::frame`]) reliably and in order, unless their sender lets urgent ones
/// [overtake](FrameSink::allow_overtaking).
///
/// Dropping both halves closes it. What the sink has taken by then still arrives, if the path and the process last.
pub trait Link: Send {
    /// Who is at the other end.
    fn peer(&self) -> Peer;

    /// A handle on the link's unreliable datagrams, if it has any. Several may send, and one may receive.
    fn datagrams(&self) -> Option<Box<dyn Datagrams>> {
        None
    }

    /// Separates the two directions, so that neither waits for the other.
    fn split(self: Box<Self>) -> (Box<dyn FrameSource>, Box<dyn FrameSink>);
}

/// The other end of a link.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its address, for operators.
    pub address: String,
    /// The Ed25519 key that it has proven, on a link of a cloud with a key management center.
    pub key: Option<PublicKey>,
    /// Whether that cloud's authority has certified the key as a broker's.
    pub standing: Standing,
}

/// What a cloud's certificate authority says of a [`Peer`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// Nothing, as of any client, and of the key management center itself.
    #[default]
    None,
    /// It is a broker. Whether it has been revoked since is for the policy to say.
    Certified,
    /// Nothing, since its certificate is out of date. The text follows the words "the certificate".
    Untimely(String),
}

impl Peer {
    /// A peer of whom only the address is known.
    pub fn at(address: impl ToString) -> Self {
        Self { address: address.to_string(), ..Self::default() }
    }
}

/// The receiving direction of a [`Link`].
pub trait FrameSource: Send {
    /// Appends the frames that have arrived, of which the last may be partial. `false` means that the peer has closed.
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>>;
}

/// The sending direction of a [`Link`].
pub trait FrameSink: Send {
    /// Takes some bytes of `frames` and says how many. The caller offers the rest next.
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>>;

    /// Sends on whatever the link holds back.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Tells the peer that nothing more will come, and is ready once the process may end without loss. The other
    /// direction stays open.
    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Whether [`FrameSink::allow_overtaking`] has any effect.
    fn can_overtake(&self) -> bool {
        false
    }

    /// Lets the urgent frames that come next arrive before the last `bytes` bytes of main frames, headers included.
    /// That holds until the next main frame, or the next call. Call it only between frames.
    ///
    /// Urgent frames always keep their own order, and no main frame overtakes anything.
    fn allow_overtaking(&mut self, bytes: u64) {
        let _ = bytes;
    }
}

/// Messages that may be lost, repeated or reordered.
pub trait Datagrams: Send {
    /// The largest that the path carries.
    fn max_size(&self) -> usize;

    /// Takes one, to be sent once. It waits while congestion control leaves no room.
    fn poll_send(&mut self, cx: &mut Context<'_>, datagram: &[u8]) -> Poll<io::Result<()>>;

    /// The next to arrive. Those that find too many unread are dropped.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>>;
}

impl dyn FrameSource {
    /// Waits for [`FrameSource::poll_receive`]. Nothing is lost if the wait is cancelled.
    pub fn receive(&mut self, buffer: &mut ReadBuffer) -> impl Future<Output = io::Result<bool>> {
        poll_fn(|cx| self.poll_receive(cx, buffer))
    }
}

impl dyn FrameSink {
    /// Sends whole frames.
    pub async fn send(&mut self, mut frames: &[u8]) -> io::Result<()> {
        while !frames.is_empty() {
            match poll_fn(|cx| self.poll_send(cx, frames)).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                taken => frames = &frames[taken..],
            }
        }
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Waits a moment for [`FrameSink::poll_close`], whose last word a peer that does not read could hold up.
    pub async fn close(&mut self) -> io::Result<()> {
        tokio::time::timeout(LONGEST_CLOSE, poll_fn(|cx| self.poll_close(cx))).await?
    }
}

/// Opens a link as nobody, with the transport that the URL's scheme names.
pub async fn connect(endpoint: &Endpoint) -> io::Result<Box<dyn Link>> {
    Connector::default().connect(endpoint).await
}
