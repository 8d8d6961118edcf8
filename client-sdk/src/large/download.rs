//! Fetches a large message's fragments. They come as a replay, which brings credit, resumption and opening with it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, try_unfold};
use futures_util::{Stream, StreamExt};
use tidings_services::fragments::{Flaw, Joiner, Summary};
use tidings_wire::{Code, End, Fragment, Gap, GapCause, Limits, Refusal, Selection, Start, build, topic_of};

use super::{Large, Lease, off_thread};
use crate::receiving::Order;
use crate::{Error, Item, Subscription};

/// The fragments of one message, not yet verified but by their signatures.
pub(super) struct Download {
    large: Large,
    subscription: Subscription,
    _lease: Lease,
}

impl Download {
    pub(super) async fn open(large: &Large, first: u64) -> Result<Self, Error> {
        let (_lease, manifest, path) = (large.lease(), large.0.manifest, large.summary()?.path);
        let mut selection =
            Selection::new(path).starting(Start::Position(first + 1)).ending(End::Position(manifest.fragments()));
        selection.transfer = Some(manifest.transfer);
        let subscription = Subscription::open_one(large.0.client.clone(), selection, Order::Arrival).await;
        let subscription = subscription.map_err(|error| large.judge_failure(error))?;
        Ok(Self { large: large.clone(), subscription, _lease })
    }

    /// The next fragment and its body. There must be one.
    pub(super) async fn next(&mut self) -> Result<(Fragment, Bytes), Error> {
        loop {
            match self.subscription.next().await.transpose().map_err(|error| self.large.judge_failure(error))? {
                Some(Item::Message(message)) => {
                    // An operator may have sent this subscription something else.
                    let Some(fragment) = message.record().fragment() else { continue };
                    return Ok((fragment, message.record.slice_ref(message.body())));
                }
                Some(Item::Withheld(withheld)) => return Err(self.large.corrupt(withheld.reason)),
                Some(Item::Gap(gap)) => return Err(self.large.gone(gap.cause)),
                Some(Item::TopicDeleted { .. }) => return Err(self.large.gone(GapCause::Deleted)),
                _ => return Err(self.large.explain_early_end().await),
            }
        }
    }
}

impl Large {
    /// Its body from `offset` on, in bounded memory and across any reconnect.
    ///
    /// Each chunk is verified before it is yielded. If the body is read from its start, so is the whole before the last
    /// one. Until then it may still turn out to be [gone](Error::Gone) or [corrupt](Error::Corrupt).
    pub async fn chunks(&self, offset: u64) -> Result<Chunks, Error> {
        let mut joiner = self.joiner()?;
        if offset >= self.size() {
            return Ok(Chunks(futures_util::stream::empty().boxed()));
        }
        joiner.skip_to(offset);
        let download = Download::open(self, joiner.next_number()).await?;
        let next = move |(mut download, mut joiner): (Download, Joiner)| async move {
            if joiner.is_complete() {
                return Ok(None);
            }
            let (unwanted, (fragment, body)) = (offset.saturating_sub(joiner.next_piece().0), download.next().await?);
            let (piece, joiner) = off_thread(move || Ok((joiner.join(fragment, body), joiner))).await?;
            let piece = piece.map_err(|flaw| download.large.corrupt(flaw))?;
            Ok(Some((piece.slice(unwanted as usize..), (download, joiner))))
        };
        Ok(Chunks(try_unfold((download, joiner), next).boxed()))
    }

    pub(super) fn summary(&self) -> Result<Summary<'_>, Error> {
        Summary::read(&self.0.summary).map_err(|flaw: Flaw| self.corrupt(format_args!("its manifest is bad: {flaw}")))
    }

    pub(super) fn joiner(&self) -> Result<Joiner, Error> {
        Ok(Joiner::new(self.0.manifest, self.summary()?.hash))
    }

    pub(super) fn corrupt(&self, cause: impl fmt::Display) -> Error {
        let (topic, position) = (self.envelope().topic(), self.envelope().position());
        Error::Corrupt(format!("the body at position {position} of {topic} cannot be verified: {cause}"))
    }

    /// Its publisher may have named any path for the fragments, and must not be able to stop a subscriber with that.
    fn judge_failure(&self, error: Error) -> Error {
        let elsewhere = self.summary().ok().map(|it| it.path).filter(|&path| path != self.envelope().path());
        let (Error::Refused(refusal), Some(path)) = (&error, elsewhere) else { return error };
        let is_lasting =
            matches!(refusal.code, Code::Denied | Code::BadRequest) || path.len() > Limits::default().path_size;
        if is_lasting { self.corrupt(refusal) } else { error }
    }

    /// What is gone gets acknowledged, so that is said only if it is known.
    async fn explain_early_end(&self) -> Error {
        let topic = self.summary().map_or("", |summary| topic_of(summary.path));
        match self.0.client.admin().topic(topic).await {
            Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => self.gone(GapCause::Deleted),
            Err(error) => error,
            Ok(_) => {
                Refusal::new(Code::Unavailable, "the broker ended the message's fragments early; try again").into()
            }
        }
    }

    fn gone(&self, cause: GapCause) -> Error {
        let (topic, position) = (self.envelope().topic().to_owned(), self.envelope().position());
        Error::Gone(build!(Gap { topic: topic, from: position, to: position, cause: cause }))
    }
}

/// A large message's body as a [`Stream`], which ends after an error. Made by [`Large::chunks`].
pub struct Chunks(BoxStream<'static, Result<Bytes, Error>>);

impl Stream for Chunks {
    type Item = Result<Bytes, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks").finish_non_exhaustive()
    }
}
