//! What a subscription's client must be told besides its messages.

use std::fmt;

use tidings_core::Withheld;
use tidings_wire::{LogName, Notice, Refusal};

use crate::Source;

/// How many losses are named on one message. The rest are counted.
const MOST_NAMED: usize = 8;

/// What a notice of the core means to a gateway.
#[derive(Clone, Debug)]
pub enum News {
    /// No later message can be missed. A consumer hears this again after a change of leader.
    Subscribed,
    /// The subscription was not made, or cannot go on.
    Refused(Refusal),
    /// There are messages that it will never get.
    Loss(Loss),
}

impl News {
    /// `None` if no client need hear of it. A connection with [`Consumers`](crate::Consumers) gives its notices to those.
    pub fn of(notice: Notice) -> Option<Self> {
        let whole = |kind, log, topic, reason| Loss { kind, topic, from: 0, to: 0, reason, log, needs_verdict: false };
        Some(Self::Loss(match notice {
            Notice::Subscribed { .. } => return Some(Self::Subscribed),
            Notice::Refused(refusal) => return Some(Self::Refused(refusal)),
            Notice::Deleted { topic: Some(topic), log } => {
                let reason = format!("the topic `{topic}` was deleted, with any messages that waited in it");
                whole(LossKind::Deleted, log, topic, reason)
            }
            Notice::Sealed { log, topic, reason } => whole(LossKind::Sealed, log, topic, reason),
            Notice::Gap { log, gap } => {
                let reason = gap.to_string();
                Loss {
                    kind: LossKind::Missed,
                    topic: gap.topic,
                    from: gap.from,
                    to: gap.to,
                    reason,
                    log,
                    needs_verdict: true,
                }
            }
            Notice::Unevaluated { log, message } => {
                let (reason, at) = (message.to_string(), message.position);
                Loss {
                    kind: LossKind::Unevaluated,
                    topic: message.topic,
                    from: at,
                    to: at,
                    reason,
                    log,
                    needs_verdict: true,
                }
            }
            _ => return None,
        }))
    }
}

/// Messages that a subscription will never get. It is displayed as `TOPIC:FROM-TO`, or as `TOPIC` for a whole one.
#[derive(Clone, Debug)]
pub struct Loss {
    /// What became of them.
    pub kind: LossKind,
    /// Their topic's name.
    pub topic: String,
    /// The first position.
    pub from: u64,
    /// The last position.
    pub to: u64,
    /// All of that as a sentence, with the remedy if there is one.
    pub reason: String,
    /// Tells their topic from any other that has had its name.
    pub log: LogName,
    /// Whether a consumer must acknowledge it.
    needs_verdict: bool,
}

impl Loss {
    /// For a consumer to [enter](crate::Consumers::enter) it as it would a message.
    pub fn source(&self) -> Source {
        if self.needs_verdict { Source::Message(self.log, self.to) } else { Source::None }
    }
}

impl From<Withheld> for Loss {
    fn from(withheld: Withheld) -> Self {
        let (reason, Withheld { log, topic, position, is_large, .. }) = (withheld.to_string(), withheld);
        let kind = if is_large { LossKind::Large } else { LossKind::Unevaluated };
        Self { kind, topic, from: position, to: position, reason, log, needs_verdict: false }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            LossKind::Deleted | LossKind::Sealed => f.write_str(&self.topic),
            _ => write!(f, "{}:{}-{}", self.topic, self.from, self.to),
        }
    }
}

/// Why messages are lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossKind {
    /// They were gone before they were read.
    Missed,
    /// A filter or a service reached no answer.
    Unevaluated,
    /// The whole topic, so that its positions mean nothing.
    Deleted,
    /// Whatever of the topic cannot be opened, now or later.
    Sealed,
    /// It is fragmented.
    Large,
}

impl LossKind {
    const ALL: [Self; 5] = [Self::Missed, Self::Unevaluated, Self::Deleted, Self::Sealed, Self::Large];

    /// The header that names such losses.
    pub fn header(self) -> &'static str {
        match self {
            Self::Missed => "tidings-missed",
            Self::Unevaluated => "tidings-unevaluated",
            Self::Deleted => "tidings-deleted",
            Self::Sealed => "tidings-sealed",
            Self::Large => "tidings-large",
        }
    }

    /// One word, such as `missed`.
    pub fn name(self) -> &'static str {
        self.header().trim_start_matches("tidings-")
    }
}

/// Losses that wait to be named in the headers of a message, where a protocol has no other way to tell of them.
#[derive(Debug, Default)]
pub struct Losses {
    named: Vec<Loss>,
    unnamed: u64,
}

impl Losses {
    /// Past a few, they are only counted.
    pub fn add(&mut self, loss: Loss) {
        let adjoins = |known: &&mut Loss| {
            known.kind == loss.kind && known.topic == loss.topic && known.to.checked_add(1) == Some(loss.from)
        };
        if let Some(known) = self.named.iter_mut().find(adjoins) {
            known.to = loss.to;
        } else if self.named.len() < MOST_NAMED {
            self.named.push(loss);
        } else {
            self.unnamed += 1;
        }
    }

    /// Whether none has been added.
    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    /// One header for each kind, since clients keep only one of a repeated name.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let named = LossKind::ALL.into_iter().filter_map(|kind| {
            let ranges: Vec<_> = self.named.iter().filter(|loss| loss.kind == kind).map(Loss::to_string).collect();
            (!ranges.is_empty()).then(|| (kind.header(), ranges.join(",")))
        });
        named.chain((self.unnamed > 0).then(|| ("tidings-more-notices", self.unnamed.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_merge_and_the_excess_is_counted() {
        let mut losses = Losses::default();
        let loss = |kind, from, to| Loss {
            kind,
            topic: "t".into(),
            from,
            to,
            reason: String::new(),
            log: LogName::default(),
            needs_verdict: false,
        };
        losses.add(loss(LossKind::Missed, 1, 4));
        losses.add(loss(LossKind::Missed, 5, 6));
        (0..100).for_each(|step| losses.add(loss(LossKind::Unevaluated, 7 + 2 * step, 7 + 2 * step)));
        let expected = [
            "tidings-missed:t:1-6",
            "tidings-unevaluated:t:7-7,t:9-9,t:11-11,t:13-13,t:15-15,t:17-17,t:19-19",
            "tidings-more-notices:93",
        ];
        assert_eq!(losses.headers().map(|(name, value)| format!("{name}:{value}")).collect::<Vec<_>>(), expected);
    }
}
