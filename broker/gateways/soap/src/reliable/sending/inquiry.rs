//! Finds out whether a sink has a number that it has not acknowledged.

use super::step::{Outcome, Step};

/// A sink that answers so many requests for an acknowledgement without one is taken to give none.
const ASKS: u32 = 3;
/// A sink that ignores a number so often may be waiting for an earlier one, which will never come.
const MOST_IGNORED: u32 = 4;

/// What asking has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// It has not arrived.
    Absent,
    /// The sink does not say.
    Unsaid,
}

/// About one number.
#[derive(Default)]
pub(super) struct Inquiry {
    /// How often it is yet to ask.
    asks: u32,
    /// Whether it asks by closing the sequence.
    closes: bool,
    finding: Option<Finding>,
    /// How often the number was sent, and the sink said nothing of it.
    ignored: u32,
}

impl Inquiry {
    /// For a number that an earlier run may have sent.
    pub(super) fn once() -> Self {
        Self { asks: 1, ..Self::default() }
    }

    /// `None` if there is nothing more to ask.
    pub(super) fn step(&self) -> Option<Step> {
        (self.asks > 0).then_some(if self.closes { Step::Close } else { Step::Ask })
    }

    pub(super) fn is_open(&self) -> bool {
        self.asks > 0
    }

    pub(super) fn begin(&mut self, closes: bool) {
        (self.asks, self.closes, self.finding) = (ASKS, closes, None);
    }

    /// What closing has shown, if it has come to that.
    pub(super) fn last_word(&self) -> Option<Finding> {
        self.finding.filter(|_| self.closes)
    }

    pub(super) fn note_ignored(&mut self) {
        self.ignored = self.ignored.saturating_add(1);
    }

    /// Whether it closes the sequence because the sink has taken the number and said nothing.
    pub(super) fn breaks_silence(&self) -> bool {
        self.closes && self.ignored > 0
    }

    pub(super) fn is_hopeless(&self) -> bool {
        !self.is_open() && self.ignored >= MOST_IGNORED
    }

    /// Takes what has come of asking, short of the number's acknowledgement.
    pub(super) fn hear(&mut self, outcome: Outcome, has_said: bool, can_resend: bool) {
        match outcome {
            _ if has_said => (self.asks, self.ignored, self.finding) = (0, 0, Some(Finding::Absent)),
            Outcome::Answered if self.asks > 1 => self.asks -= 1,
            Outcome::Answered if !self.closes && self.ignored > 0 => self.closes = true,
            Outcome::Answered => (self.asks, self.finding) = (0, Some(Finding::Unsaid)),
            // To send it again asks as well, unless the sequence is closed.
            _ if can_resend && !self.closes => self.asks = 0,
            _ => {}
        }
    }
}
