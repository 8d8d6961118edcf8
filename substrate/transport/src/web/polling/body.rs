//! Reads a message as it arrives. On a slow path a whole one takes longer than heartbeats may be missed for.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::ledger::Ledger;
use super::message::{Flaw, HEAD, Head, Kind};
use super::stream::Shared;

/// The body of a request or an answer, which is read no further than its head calls for.
pub(super) struct Body {
    piece: Bytes,
    rest: Incoming,
}

impl Body {
    pub(super) fn new(rest: Incoming) -> Self {
        Self { piece: Bytes::new(), rest }
    }

    pub(super) async fn head(&mut self) -> Result<Head, Flaw> {
        let mut bytes = Vec::with_capacity(HEAD);
        while bytes.len() < HEAD
            && let Ok(piece) = self.next(HEAD - bytes.len()).await
        {
            bytes.extend_from_slice(&piece);
        }
        Head::decode(&bytes)
    }

    /// Enters the bytes behind the head, if there is room. Those that are not entered are not confirmed, and come again.
    pub(super) async fn enter(&mut self, head: &Head, shared: &Shared) -> Result<(), Flaw> {
        if !shared.look(Ledger::has_room) {
            return self.skip(head).await;
        }
        let (mut offset, mut left) = (head.offset, head.length);
        loop {
            let piece = self.next(left).await?;
            left -= piece.len();
            shared.enter(|ledger| ledger.accept(offset, &piece, left == 0 && head.kind == Kind::Last))?;
            if left == 0 {
                return Ok(());
            }
            offset += piece.len() as u64;
        }
    }

    /// Closing on unread input would reset the connection, and lose the answer.
    pub(super) async fn skip(&mut self, head: &Head) -> Result<(), Flaw> {
        let mut left = head.length;
        while left > 0 {
            left -= self.next(left).await?.len();
        }
        Ok(())
    }

    /// Whether nothing follows the message. Only then can the connection serve again.
    pub(super) async fn is_over(&mut self) -> bool {
        self.piece.is_empty() && self.rest.frame().await.is_none()
    }

    async fn next(&mut self, most: usize) -> Result<Bytes, Flaw> {
        while self.piece.is_empty() && most > 0 {
            let frame = self.rest.frame().await.and_then(Result::ok);
            self.piece = frame.and_then(|frame| frame.into_data().ok()).ok_or(Flaw::CutShort)?;
        }
        Ok(self.piece.split_to(most.min(self.piece.len())))
    }
}
