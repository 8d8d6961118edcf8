//! The stretch of a log that a replay reads.

use tidings_wire::notation::Pos;
use tidings_wire::{Clock, End, Start, Timestamp};

use crate::failure::WrongCall;

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    /// When the broker stored the message
    Stored,
    /// The time that its publisher gave it; the whole log is read
    Event,
}

#[derive(clap::Args)]
pub(crate) struct RangeArgs {
    /// The first message: start, now, a position, an RFC 3339 time, or an age such as -10m
    #[arg(long, value_name = "POS", default_value = "start", allow_hyphen_values = true)]
    from: Pos,
    /// The last message, in the same forms
    #[arg(long, value_name = "POS", default_value = "now", allow_hyphen_values = true)]
    to: Pos,
    /// Which time --from and --to mean
    #[arg(long, value_enum, default_value = "stored")]
    by: By,
}

impl RangeArgs {
    /// Refuses what is wrong whatever the time.
    pub(crate) fn check(&self) -> Result<(), WrongCall> {
        match (self.from, self.to) {
            (Pos::Age(_), Pos::At(Start::Time(_))) | (Pos::At(Start::Time(_)), Pos::Age(_)) => Ok(()),
            _ => self.resolve(Timestamp::default()).map(drop),
        }
    }

    pub(crate) fn resolve(&self, now: Timestamp) -> Result<(Start, End), WrongCall> {
        let (from, to) = (self.from.at(now), self.to.at(now));
        let backwards = match (from, to) {
            (Start::Position(from), Start::Position(to)) => from > to,
            (Start::Time(from), Start::Time(to)) => from > to,
            _ => false,
        };
        let to = match to {
            _ if backwards => return Err(WrongCall("--from lies after --to".to_owned())),
            Start::Position(position) => End::Position(position),
            Start::Time(time) => End::Time(time),
            Start::Now => End::Newest,
            _ => return Err(WrongCall("--to takes now, a position, a time or an age".to_owned())),
        };
        Ok((from, to))
    }

    pub(crate) fn clock(&self) -> Clock {
        if matches!(self.by, By::Event) { Clock::Event } else { Clock::Stored }
    }
}
