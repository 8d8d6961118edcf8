//! Writes an answer's body from a task of its own, a piece at a time, at the pace at which the client reads.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::stream;
use tidings_transport::web::Guest;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Message;
use crate::reply::put_json;

/// How much is encoded before it is passed on. A multiple of 3, so that Base64 needs no padding between pieces.
const PIECE: usize = 48 << 10;

/// A client that takes no piece for this long is given up.
const LONGEST_STALL: Duration = Duration::from_secs(60);

/// The client has left, or does not read.
pub(crate) struct Gone;

/// Dropped without [`Spout::finish`], it breaks the answer off, so that no client takes a part for the whole.
pub(crate) struct Spout {
    pub(crate) out: Vec<u8>,
    /// `None` is the end.
    pieces: mpsc::Sender<Option<Bytes>>,
    guest: Arc<Guest>,
}

impl Spout {
    pub(crate) fn run<F>(guest: Arc<Guest>, write: impl FnOnce(Self) -> F) -> Body
    where
        F: Future<Output = Result<(), Gone>> + Send + 'static,
    {
        let (pieces, mut written) = mpsc::channel(1);
        tokio::spawn(write(Self { out: Vec::new(), pieces, guest }));
        let broken = || Some(Err(io::Error::from(io::ErrorKind::ConnectionAborted)));
        Body::from_stream(stream::poll_fn(move |cx| {
            written.poll_recv(cx).map(|it| it.map_or_else(broken, |it| it.map(Ok)))
        }))
    }

    pub(crate) fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    /// Appends the message as one line of JSON, without a line end. A long one is passed on as it is encoded.
    pub(crate) async fn message(&mut self, message: &Message, ack: Option<&str>) -> Result<(), Gone> {
        let (record, mut line) = (message.record(), message.envelope());
        line.ack = ack;
        if message.size() <= PIECE {
            put_json(&line.filled(&record), &mut self.out);
            return Ok(());
        }
        put_json(&line, &mut self.out);
        self.out.pop();
        for (nth, file) in record.attachments().enumerate() {
            self.put(if nth == 0 { r#","attachments":[{"name":"# } else { r#",{"name":"# });
            put_json(file.name, &mut self.out);
            self.put(r#","content_type":"#);
            put_json(file.content_type, &mut self.out);
            self.last_field(file.bytes).await?;
        }
        if !record.attachments().is_empty() {
            self.put("]");
        }
        self.last_field(record.body()).await
    }

    /// Ends an object with its `body` or its `body_base64`.
    async fn last_field(&mut self, bytes: &[u8]) -> Result<(), Gone> {
        if let Ok(mut text) = str::from_utf8(bytes) {
            self.put(r#","body":""#);
            while !text.is_empty() {
                let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE));
                let mut quoted = Vec::new();
                put_json(piece, &mut quoted);
                self.out.extend_from_slice(&quoted[1..quoted.len() - 1]);
                self.pace().await?;
                text = rest;
            }
        } else {
            self.put(r#","body_base64":""#);
            for piece in bytes.chunks(PIECE) {
                self.put(&BASE64_STANDARD.encode(piece));
                self.pace().await?;
            }
        }
        self.put("\"}");
        self.pace().await
    }

    /// Passes bytes on as they are, without a copy.
    pub(crate) async fn pour(&mut self, mut bytes: Bytes) -> Result<(), Gone> {
        while !bytes.is_empty() {
            self.send(Some(bytes.split_to(bytes.len().min(PIECE)))).await?;
        }
        Ok(())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.out.len() >= PIECE
    }

    /// Passes on what has been appended, if that makes a piece.
    pub(crate) async fn pace(&mut self) -> Result<(), Gone> {
        if self.is_full() { self.flush().await } else { Ok(()) }
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Gone> {
        match std::mem::take(&mut self.out) {
            piece if piece.is_empty() => Ok(()),
            piece => self.send(Some(piece.into())).await,
        }
    }

    /// Flushes, and waits until the connection has taken everything.
    pub(crate) async fn drain(&mut self) -> Result<(), Gone> {
        self.flush().await?;
        self.room().await.map(drop)
    }

    pub(crate) async fn finish(mut self) -> Result<(), Gone> {
        self.flush().await?;
        self.send(None).await
    }

    /// Waits for the client to leave.
    pub(crate) async fn gone(&self) -> Gone {
        self.pieces.closed().await;
        Gone
    }

    async fn send(&self, piece: Option<Bytes>) -> Result<(), Gone> {
        self.room().await.map(|room| room.send(piece))
    }

    async fn room(&self) -> Result<mpsc::Permit<'_, Option<Bytes>>, Gone> {
        // A connection that cannot write does not look at its body, so the listener must be the one to close it.
        let room = timeout(LONGEST_STALL, self.pieces.reserve()).await.inspect_err(|_| self.guest.dismiss());
        room.ok().and_then(Result::ok).ok_or(Gone)
    }
}
