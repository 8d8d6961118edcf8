//! A WebSocket as a byte stream: binary messages hold the bytes, and on a link a text message ends one direction.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::ration::Rationed;
use crate::stream::linger;
use crate::tls::Socket;
use crate::web::Speaker;
use crate::web::listener::Site;

/// WebSocket's own `Close` would end both directions.
const END: &str = "end";

const LARGEST_SENT: usize = 64 << 10;
const LARGEST_RECEIVED: usize = 256 << 10;
/// The library keeps this much for good. The [`Socket`] beneath it reads in larger gulps, and keeps nothing.
const READ_BYTES: usize = 4 << 10;
/// For a peer to take the last message of a stream that has been dropped.
const LAST_WRITES: Duration = Duration::from_secs(30);

type Messages = WebSocketStream<Rationed<Socket<TokioIo<Upgraded>>>>;

pub(super) enum Side {
    Caller,
    Listener(Arc<Site>, SocketAddr),
}

pub(in crate::web) struct WebSocket {
    /// Taken only when it is dropped.
    messages: Option<Box<Messages>>,
    side: Side,
    is_link: bool,
    unread: Bytes,
    has_received_end: bool,
    has_sent_end: bool,
}

impl WebSocket {
    pub(super) async fn new(stream: TokioIo<Upgraded>, side: Side, speaker: Option<&Speaker>) -> Self {
        let largest = Some(speaker.map_or(LARGEST_RECEIVED, |speaker| speaker.largest_message));
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BYTES)
            .write_buffer_size(0)
            .max_write_buffer_size(2 * LARGEST_SENT)
            .max_frame_size(largest)
            .max_message_size(largest);
        let role = if matches!(side, Side::Caller) { Role::Client } else { Role::Server };
        let socket = Rationed { stream: Socket::new(stream), left: speaker.map(|_| LARGEST_RECEIVED) };
        let messages = Some(Box::new(WebSocketStream::from_raw_socket(socket, role, Some(config)).await));
        Self {
            messages,
            side,
            is_link: speaker.is_none(),
            unread: Bytes::new(),
            has_received_end: false,
            has_sent_end: false,
        }
    }

    fn messages(&mut self) -> io::Result<&mut Messages> {
        self.messages.as_deref_mut().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, message: impl FnOnce() -> Message) -> Poll<io::Result<()>> {
        let messages = self.messages()?;
        // An answer means that the caller has logged in, or is about to be closed.
        messages.get_mut().left = None;
        ready!(messages.poll_ready_unpin(cx)).map_err(failure)?;
        Poll::Ready(messages.start_send_unpin(message()).map_err(failure))
    }

    /// Takes in one message.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match ready!(self.messages()?.poll_next_unpin(cx)).transpose().map_err(failure)? {
            Some(Message::Binary(bytes)) => self.unread = bytes,
            Some(Message::Text(text)) if text != END || !self.is_link => {
                let cause = "the WebSocket brought text, and the protocol travels in binary messages";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, cause)));
            }
            Some(Message::Text(_) | Message::Close(_)) | None => self.has_received_end = true,
            Some(_) => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() && !self.has_received_end {
            ready!(self.poll_next(cx))?;
        }
        let taken = buffer.remaining().min(self.unread.len());
        buffer.put_slice(&self.unread.split_to(taken));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.has_sent_end {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let taken = parts.iter().map(|part| part.len()).sum::<usize>().min(LARGEST_SENT);
        let gather = || {
            let mut bytes = Vec::with_capacity(taken);
            parts.iter().for_each(|part| bytes.extend_from_slice(&part[..part.len().min(taken - bytes.len())]));
            Message::binary(bytes)
        };
        self.poll_send(cx, gather).map_ok(|()| taken)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages()?.poll_flush_unpin(cx).map_err(failure)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.has_sent_end {
            let end = if self.is_link { Message::text(END) } else { Message::Close(None) };
            ready!(self.poll_send(cx, || end))?;
            self.has_sent_end = true;
        }
        self.poll_flush(cx)
    }
}

impl Drop for WebSocket {
    /// A message that was taken may be only half written, and the peer is owed a `Close`.
    fn drop(&mut self) {
        let (Some(mut messages), Ok(runtime)) = (self.messages.take(), Handle::try_current()) else { return };
        let farewell = timeout(LAST_WRITES, async move {
            let _ = SinkExt::close(&mut *messages).await;
            let mut socket = messages.into_inner().stream;
            // Or else both sides would linger, each for the other.
            if socket.shutdown().await.is_ok() {
                linger(|cx, buffer| buffer.poll_fill(cx, &mut socket)).await;
            }
        });
        match &self.side {
            Side::Caller => drop(runtime.spawn(farewell)),
            Side::Listener(site, address) => {
                let ticket = site.leaving.enter(*address);
                site.door.spawn(async move { ticket.hold(farewell).map(drop).await });
            }
        }
    }
}

fn failure(error: Error) -> io::Error {
    match error {
        Error::Io(cause) => cause,
        Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => io::ErrorKind::UnexpectedEof.into(),
        Error::ConnectionClosed | Error::AlreadyClosed | Error::Protocol(ProtocolError::SendAfterClosing) => {
            io::ErrorKind::BrokenPipe.into()
        }
        cause => io::Error::new(io::ErrorKind::InvalidData, format!("the WebSocket failed: {cause}")),
    }
}
