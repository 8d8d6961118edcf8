//! The note of a session that outlasts its connection: a version byte, 1, and then [`Saved`] as JSON.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tidings_wire::{Cursor, GapCause, Notice, build};

use super::backlog::Waiting;
use super::flights::SavedFlights;
use super::unreleased::{SavedUnreleased, Unreleased};
use super::{Conversation, Recovered, Sought, Standing, Urgency};
use crate::codec::{Ack, AckKind, Fault, QoS, Reason};

const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Saved<'a> {
    /// The session expiry interval, in seconds.
    pub(crate) expiry: u32,
    subscriptions: Vec<Cow<'a, Standing>>,
    sending: SavedFlights,
    receiving: SavedUnreleased,
}

impl Saved<'_> {
    pub(crate) fn decode(note: &[u8]) -> Result<Self, Fault> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            let cause = format_args!("the stored session cannot be read: {cause}; connect with a clean start");
            Fault::new(Reason::IMPLEMENTATION, cause)
        };
        match note {
            [VERSION, json @ ..] => serde_json::from_slice(json).map_err(|cause| unreadable(&cause)),
            _ => Err(unreadable(&"a later version of the broker wrote it")),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut note = vec![VERSION];
        serde_json::to_writer(&mut note, self).expect("it has no map whose keys are not text");
        note
    }
}

/// For fuzzing: a session's note as it would be written again, if it can be read.
pub fn reread_session(note: &[u8]) -> Option<Vec<u8>> {
    Saved::decode(note).ok().map(|saved| saved.encode())
}

impl Conversation<'_> {
    /// The note as it should be now.
    pub(crate) fn save(&mut self) -> Vec<u8> {
        self.urgency = Urgency::AtLeisure;
        let subscriptions = self.subscriptions.standings().map(Cow::Borrowed).collect();
        let (sending, receiving) = (self.flights.save(), self.unreleased.save());
        Saved { expiry: self.expiry, subscriptions, sending, receiving }.encode()
    }

    /// Goes on from a note. Returns the subscriptions to make again, by their keys, and the messages to read again.
    pub(crate) fn restore(&mut self, saved: Saved<'_>) -> (Vec<u64>, Vec<Sought>) {
        self.flights.restore(saved.sending);
        self.unreleased = Unreleased::restore(saved.receiving);
        for id in self.flights.released() {
            Ack { kind: AckKind::Released, id, reason: Reason::SUCCESS }
                .put(self.terms.dialect.version, &mut self.replies);
        }
        let insert = |mut standing: Standing| {
            if standing.wish.qos == QoS::AtMostOnce {
                standing.cursor = Cursor::new(standing.cursor.cloud());
            }
            self.subscriptions.insert(standing, true)
        };
        (saved.subscriptions.into_iter().map(Cow::into_owned).map(insert).collect(), self.flights.sought())
    }

    /// Queues what came of looking for a message, ahead of all that the subscriptions will bring.
    pub(crate) fn recover(&mut self, sought: &Sought, found: Option<Recovered>) {
        let Sought { serial, log, ref topic, position } = *sought;
        let Some(recovered) = found else {
            self.abandon(serial);
            let gap = build!(tidings_wire::Gap {
                topic: topic.clone(),
                from: position,
                to: position,
                cause: GapCause::Other
            });
            return self.tell_later(Notice::Gap { log, gap });
        };
        self.backlog.push(Waiting::Resend(serial, recovered));
    }
}
