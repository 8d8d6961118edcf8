//! Replays in real time, under the reader's control.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use tidings_services::{Pipeline, Services, Spacing};
use tidings_wire::{Code, End, Refusal, Selection, Start, Timestamp};

use crate::{Client, Error, Item, Subscription};

/// A [`Stream`] of stored messages with their original spacing, and all their topics in step. Made by [`Client::play`].
///
/// ```no_run
/// # use futures_util::StreamExt;
/// # use tidings_client::{Client, Selection, services::Services};
/// # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let tracks = [Selection::replay("radar/**"), Selection::replay("radio/**")];
/// let mut player = client.play(tracks, 1.0, Services::new()).await?;
/// player.seek("2026-03-01T09:30:00Z".parse()?).await?;
/// while let Some(item) = player.next().await.transpose()? {
///     println!("{item}");
/// }
/// # Ok(())
/// # }
/// ```
pub struct Player {
    client: Client,
    selections: Vec<Selection>,
    services: Services,
    subscription: Subscription,
    is_paused: bool,
}

impl Client {
    /// Replays the selections as one stream, `speed` times as fast as things happened, by the time that the first one's
    /// `by` names. A selection without an end gets [`End::Newest`]. No two should cover the same topic.
    pub async fn play(
        &self,
        selections: impl IntoIterator<Item = Selection>,
        speed: f64,
        services: Services,
    ) -> Result<Player, Error> {
        let mut selections = Vec::from_iter(selections);
        let by = selections.first().map(|first| first.by).unwrap_or_default();
        for selection in &mut selections {
            (selection.by, selection.to) = (by, selection.to.or(Some(End::Newest)));
        }
        let no_speed = || Refusal::new(Code::BadRequest, format_args!("the speed is {speed}; give a number above 0"));
        let services = services.spacing(Spacing::replay(speed, by).ok_or_else(no_speed)?);
        let subscription = Subscription::shaped(self, &selections, &services).await?.outermost(self);
        Ok(Player { client: self.clone(), selections, services, subscription, is_paused: false })
    }
}

impl Player {
    /// Stops the clock. Nothing is yielded until [`resume`](Self::resume).
    pub fn pause(&mut self) {
        self.is_paused = true;
        self.subscription.control(Pipeline::pause);
    }

    /// Goes on from the very moment at which it was paused.
    pub fn resume(&mut self) {
        self.is_paused = false;
        self.subscription.control(Pipeline::resume);
    }

    /// Whether it is paused.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Goes on with the first message at or after `time`, forward or back, even after the end. It stays paused if it is.
    /// After an error it goes on where it was.
    pub async fn seek(&mut self, time: Timestamp) -> Result<(), Error> {
        for selection in &mut self.selections {
            (selection.from, selection.resume) = (Start::Time(time), None);
        }
        self.subscription =
            Subscription::shaped(&self.client, &self.selections, &self.services).await?.outermost(&self.client);
        if self.is_paused {
            self.pause();
        }
        Ok(())
    }
}

impl Stream for Player {
    type Item = Result<Item, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.subscription.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Player {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Player").field("is_paused", &self.is_paused).finish_non_exhaustive()
    }
}
