//! Asking, and collecting the answer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::TryStreamExt;
use tidings_wire::{INBOX, Timestamp};

use crate::provider::FAILURE;
use crate::{Client, Error, Item, Message, Publication};

/// When a caller needs its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadline {
    /// This long from now, after which the request fails with [`Error::NoAnswer`].
    In(Duration),
    /// When this client has usually come to collect answers from the same path.
    Estimated,
}

impl From<Duration> for Deadline {
    fn from(time: Duration) -> Self {
        Self::In(time)
    }
}

/// The answer to a request, to be collected at once or after other work.
#[must_use = "the answer is lost unless it is awaited"]
pub struct PendingReply(Pin<Box<dyn Future<Output = Result<Message, Error>> + Send>>);

impl Client {
    /// Sends a request, and returns without waiting for its answer.
    pub async fn request(
        &self,
        publication: Publication<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<PendingReply, Error> {
        let wait = if let Deadline::In(wait) = deadline.into() { wait } else { Duration::from_secs(30) };
        let path = format!("{INBOX}/{:032x}", fastrand::u128(..));
        let mut inbox = self.subscribe(format!("{path}/**").as_str()).await?;
        let mut draft = publication.draft();
        (draft.reply_to, draft.expiry) = (Some(path.as_str()), Some(Timestamp::now().after(wait)));
        let receipt = self.send(draft).await?;
        let answer = tokio::time::timeout(wait, async move {
            receipt.await?;
            let Some(Item::Message(answer)) = inbox.try_next().await? else { return Err(Error::NoAnswer) };
            let failure = answer.headers().get(FAILURE).map(|reason| Error::Failed(reason.to_string()));
            failure.map_or(Ok(answer), Err)
        });
        Ok(PendingReply(Box::pin(async { answer.await.unwrap_or(Err(Error::NoAnswer)) })))
    }

    /// Sends a request and waits for its answer.
    pub async fn call(&self, publication: Publication<'_>, deadline: impl Into<Deadline>) -> Result<Message, Error> {
        self.request(publication, deadline).await?.await
    }
}

impl Future for PendingReply {
    type Output = Result<Message, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for PendingReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingReply").finish_non_exhaustive()
    }
}
