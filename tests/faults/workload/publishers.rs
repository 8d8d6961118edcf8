//! Clients that publish, and note what became of each message.

use std::collections::VecDeque;

use tidings_client::{Client, Code, Error, PendingReceipt, Publication};

use super::body::body;
use super::{Recorder, pause};
use crate::history::{Key, Outcome, Publish, Topic};

/// Publishes that await their receipts at once.
const WINDOW: usize = 16;

pub(super) struct Publisher {
    pub(super) producer: u8,
    /// With several, each message goes to all in a transaction.
    pub(super) topics: &'static [Topic],
    /// Whether it gives ids, and so may publish a message again.
    pub(super) gives_ids: bool,
}

impl Publisher {
    pub(super) async fn run(self, client: Client, recorder: Recorder) -> Result<(), Error> {
        let (mut pending, mut stored, mut numbers) = (VecDeque::new(), Vec::new(), 1..);
        let mut random = fastrand::Rng::with_seed(self.producer.into());
        loop {
            while pending.len() < WINDOW && recorder.has_room_for(self.producer) {
                let repeats = self.gives_ids && !stored.is_empty() && random.u8(..8) == 0;
                let number = if repeats { stored[random.usize(..stored.len())] } else { numbers.next().unwrap() };
                let key = Key { producer: self.producer, number };
                if self.topics.len() > 1 {
                    self.note(key, self.commit(&client, key).await.map(|()| None), &recorder).await?;
                } else {
                    pending.push_back((key, self.publish(&client, key).await?));
                }
            }
            match pending.pop_front() {
                Some((key, receipt)) => {
                    if self.note(key, receipt.await.map(|receipt| Some(receipt.position)), &recorder).await? {
                        // Well within the topic's window of ids.
                        stored.drain(..stored.len().saturating_sub(1000));
                        stored.push(key.number);
                    }
                }
                None if recorder.lock().is_ending => return Ok(()),
                None => pause().await,
            }
        }
    }

    async fn publish(&self, client: &Client, key: Key) -> Result<PendingReceipt, Error> {
        let (body, id) = (body(key), format!("{}/{}", key.producer, key.number));
        let publication = Publication::xml(self.topics[0], &body);
        client.publish(if self.gives_ids { publication.id(&id) } else { publication }).await
    }

    async fn commit(&self, client: &Client, key: Key) -> Result<(), Error> {
        let mut transaction = client.transaction();
        self.topics.iter().try_for_each(|topic| transaction.publish(Publication::xml(topic, &body(key))))?;
        transaction.commit().await
    }

    /// Returns whether it was stored.
    async fn note(&self, key: Key, answer: Result<Option<u64>, Error>, recorder: &Recorder) -> Result<bool, Error> {
        if let Err(Error::Refused(refusal)) = &answer {
            recorder.note_refusal(refusal);
        }
        let outcome = match answer {
            Ok(position) => Outcome::Stored(position),
            Err(Error::Refused(refusal)) => match refusal.code {
                Code::Storage if refusal.message.contains("unknown until") => Outcome::Unknown,
                // A leader that was cut off may have passed it on.
                Code::NoMajority => Outcome::Unknown,
                Code::Storage | Code::Full | Code::Sequence | Code::Unavailable => Outcome::Refused,
                _ => return Err(refusal.into()),
            },
            Err(error) => return Err(error),
        };
        recorder.note_publish(Publish { key, topics: self.topics, outcome });
        let is_stored = matches!(outcome, Outcome::Stored(_));
        if !is_stored {
            pause().await;
        }
        Ok(is_stored)
    }
}
