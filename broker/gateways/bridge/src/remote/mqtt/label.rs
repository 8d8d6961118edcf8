//! MQTT 3.1.1 has no headers. So just before each message, a bridge publishes its *label* under the topic for marks, and
//! one that subscribes puts the two together again:
//!
//! ```text
//! label = "1" LF  mark of the topic and the payload  LF  trail  LF  id
//! ```

use std::collections::VecDeque;
use std::time::Duration;

use tidings_wire::Timestamp;

use crate::parcel::Parcel;
use crate::trail::{Mark, Trail};

const MOST_WAITING: usize = 256;
const LONGEST: usize = 8 << 10;
/// A broker may drop a message and deliver its label, which must not then pass a later one off as an echo.
const LIFETIME: Duration = Duration::from_secs(10);
/// Every so many fruitless connections, one goes without labels. It is less than makes a message a dead letter.
const TRIAL_PERIOD: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Label {
    pub(super) content: Mark,
    pub(super) trail: Trail,
    pub(super) id: String,
}

impl Label {
    pub(super) fn write(parcel: &Parcel, trail: &Trail) -> String {
        let (content, id) = (Mark::of_content(&parcel.name, &parcel.body), parcel.id.as_deref().unwrap_or_default());
        format!("1\n{content}\n{trail}\n{id}")
    }

    fn read(payload: &[u8]) -> Option<Self> {
        let text = str::from_utf8(payload).ok().filter(|text| text.len() <= LONGEST)?;
        let mut lines = text.strip_prefix("1\n")?.splitn(3, '\n');
        Some(Self {
            content: Mark::read(lines.next()?)?,
            trail: Trail::read(lines.next()?),
            id: lines.next()?.to_owned(),
        })
    }
}

/// A source's labels that wait for their messages, and since when.
#[derive(Debug, Default)]
pub(super) struct Waiting(VecDeque<(Label, Timestamp)>);

impl Waiting {
    pub(super) fn add(&mut self, payload: &[u8], now: Timestamp) {
        let Some(label) = Label::read(payload) else { return };
        self.0.retain(|(earlier, _)| *earlier != label);
        if self.0.len() == MOST_WAITING {
            self.0.pop_front();
        }
        self.0.push_back((label, now));
    }

    pub(super) fn take(&mut self, content: Mark, now: Timestamp) -> Option<Label> {
        self.0.retain(|&(_, since)| now.since(since) < LIFETIME);
        let at = self.0.iter().position(|(label, _)| label.content == content)?;
        self.0.remove(at).map(|(label, _)| label)
    }
}

/// Finds out whether a target takes labels. Hanging up is the only way in which 3.1.1 can refuse one.
#[derive(Debug, Default)]
pub(super) struct Labelling {
    /// Connections that ended without an answer to anything that was published.
    failures: u32,
    has_sent: bool,
    has_answer: bool,
    is_proven: bool,
    is_reported: bool,
}

impl Labelling {
    pub(super) fn begin_connection(&mut self) {
        self.failures = self.failures.wrapping_add((self.has_sent && !self.has_answer).into());
        (self.has_sent, self.has_answer) = (false, false);
    }

    /// Notes that a message is sent, and returns whether its label is to be.
    pub(super) fn sending(&mut self) -> bool {
        self.has_sent = true;
        self.is_on()
    }

    pub(super) fn answered(&mut self) {
        (self.has_answer, self.is_proven) = (true, self.is_on());
    }

    /// True once, when the target has taken without its label what it would not take with it.
    pub(super) fn is_newly_given_up(&mut self) -> bool {
        self.has_answer && !self.is_on() && !std::mem::replace(&mut self.is_reported, true)
    }

    fn is_on(&self) -> bool {
        self.is_proven || self.failures % TRIAL_PERIOD != TRIAL_PERIOD - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_whose_message_never_came_is_forgotten() {
        let (mut waiting, start) = (Waiting::default(), Timestamp::default());
        let (label, content) = (Label::write(&Parcel::default(), &Trail::default()), Mark::of_content("", b""));
        for (wait, is_found) in [(LIFETIME / 2, true), (LIFETIME, false)] {
            waiting.add(label.as_bytes(), start);
            assert_eq!(waiting.take(content, start.after(wait)).is_some(), is_found);
        }
    }

    #[test]
    fn labels_are_given_up_only_if_that_helps_and_none_was_ever_taken() {
        let labelled = |answers: &[bool]| -> Vec<bool> {
            let mut labelling = Labelling::default();
            let connect = |&is_answered: &bool| {
                labelling.begin_connection();
                let is_labelled = labelling.sending();
                if is_answered {
                    labelling.answered();
                }
                is_labelled
            };
            answers.iter().map(connect).collect()
        };
        assert_eq!(labelled(&[false, false, true, true]), [true, true, false, false]);
        assert_eq!(labelled(&[false; 4]), [true, true, false, true]);
        assert_eq!(labelled(&[true, false, false, false]), [true; 4]);
    }
}
