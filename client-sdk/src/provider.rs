//! Answering requests.

use futures_util::StreamExt;
use tidings_wire::Selection;

use crate::{Client, Error, Item, Message, Publication, Subscription};

/// The header of a reply that says why the request failed.
pub(crate) const FAILURE: &str = "reply-error";

/// Takes requests, the most pressing first. Made by [`Client::serve`].
#[derive(Debug)]
pub struct Provider {
    client: Client,
    subscription: Subscription,
}

/// A request that awaits its answer.
#[derive(Debug)]
pub struct Request {
    client: Client,
    message: Message,
}

impl Client {
    /// Takes the requests that a pattern or a [`Selection`] picks.
    pub async fn serve(&self, selection: impl Into<Selection>) -> Result<Provider, Error> {
        Ok(Provider { client: self.clone(), subscription: self.subscribe(selection).await? })
    }
}

impl Provider {
    /// The next request.
    pub async fn next(&mut self) -> Option<Result<Request, Error>> {
        loop {
            match self.subscription.next().await? {
                Ok(Item::Message(message)) => return Some(Ok(Request { client: self.client.clone(), message })),
                Ok(missed) => tracing::warn!("{missed}"),
                Err(error) => return Some(Err(error)),
            }
        }
    }

    /// As [`Subscription::close`].
    pub async fn close(self) -> Result<(), Error> {
        self.subscription.close().await
    }
}

impl Request {
    /// What was asked.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Answers and acknowledges it. The publication's path is ignored.
    pub async fn reply(&self, publication: Publication<'_>) -> Result<(), Error> {
        if let Some(path) = self.message.reply_to() {
            let mut draft = publication.draft();
            draft.path = path;
            self.client.send(draft).await?;
        }
        self.message.ack();
        Ok(())
    }

    /// Acknowledges it, and gives its caller [`Error::Failed`].
    pub async fn fail(&self, reason: &str) -> Result<(), Error> {
        self.reply(Publication::raw("", "").header(FAILURE, reason)).await
    }
}
