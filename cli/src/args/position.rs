//! Places in a log, as people name them.

use std::str::FromStr;
use std::time::Duration;

use tidings_wire::units::parse_duration;
use tidings_wire::{Clock, End, Start, Timestamp};

use crate::failure::WrongCall;

/// `start`, `now`, a position, an RFC 3339 time, or an age such as `-10m`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pos {
    At(Start),
    /// It is counted back once the client knows the time.
    Age(Duration),
}

impl Pos {
    pub(crate) fn at(self, now: Timestamp) -> Start {
        match self {
            Self::At(start) => start,
            Self::Age(age) => Start::Time(now.before(age)),
        }
    }
}

impl FromStr for Pos {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(Ok(age)) = text.strip_prefix('-').map(parse_duration) {
            return Ok(Self::Age(age));
        }
        Ok(Self::At(match (text, text.parse(), text.parse()) {
            ("start", ..) => Start::Oldest,
            ("now", ..) => Start::Now,
            (_, Ok(position), _) => Start::Position(position),
            (.., Ok(time)) => Start::Time(time),
            _ => {
                return Err("give start, now, a position, a time such as 2026-03-01T09:30:00Z, or an age such as -10m");
            }
        }))
    }
}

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
