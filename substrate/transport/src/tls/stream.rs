//! A TLS connection as a byte stream, and as a [`Link`].

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use crate::stream::ReadBuffer;
use crate::{FrameSink, FrameSource, Link, Peer};

/// A socket that is read in large gulps, since rustls would ask the system for 4 KiB at a time.
pub(super) struct Socket {
    pub(super) stream: TcpStream,
    pub(super) input: ReadBuffer,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        crate::tcp::tune(&stream)?;
        Ok(Self { stream, input: ReadBuffer::default() })
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, input } = self.get_mut();
        if input.unread().is_empty() {
            ready!(input.poll_fill(cx, stream))?;
        }
        let (taken, left) = input.unread().split_at(buffer.remaining().min(input.unread().len()));
        buffer.put_slice(taken);
        input.keep_last(left.len());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        records: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, records)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

pub(super) struct TlsLink {
    pub(super) stream: TlsStream<Socket>,
    pub(super) peer: Peer,
}

impl Link for TlsLink {
    fn peer(&self) -> Peer {
        self.peer.clone()
    }

    fn split(self: Box<Self>) -> (Box<dyn FrameSource>, Box<dyn FrameSink>) {
        let (source, sink) = tokio::io::split(self.stream);
        (Box::new(source), Box::new(sink))
    }
}

impl FrameSource for ReadHalf<TlsStream<Socket>> {
    fn poll_receive(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuffer) -> Poll<io::Result<bool>> {
        Poll::Ready(match ready!(buffer.poll_fill(cx, self)) {
            // Frames say where they end, so a peer that leaves without TLS's own farewell cuts nothing short unseen.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            outcome => outcome,
        })
    }
}

impl FrameSink for WriteHalf<TlsStream<Socket>> {
    fn poll_send(&mut self, cx: &mut Context<'_>, frames: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write(cx, frames)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        AsyncWrite::poll_flush(Pin::new(self), cx)
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self).poll_shutdown(cx)
    }
}
