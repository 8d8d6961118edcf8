//! What a subscription lost, in the form of headers: STOMP has no frame for it that would not end the connection.

use crate::codec::Version;

/// How many losses are named on one message. The rest are counted.
const MOST_NAMED: usize = 8;

#[derive(Debug)]
pub(super) struct Loss {
    pub(super) kind: LossKind,
    pub(super) topic: String,
    pub(super) from: u64,
    pub(super) to: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LossKind {
    Missed,
    Unevaluated,
    /// The whole topic, so that its positions mean nothing.
    Deleted,
    /// Whatever of the topic cannot be opened, now or later.
    Sealed,
    /// It is fragmented.
    Large,
}

impl Loss {
    fn name(&self) -> String {
        let Self { kind, topic, from, to } = self;
        if matches!(kind, LossKind::Deleted | LossKind::Sealed) {
            topic.clone()
        } else {
            format!("{topic}:{from}-{to}")
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Notes {
    named: Vec<Loss>,
    unnamed: u64,
}

impl Notes {
    pub(super) fn add(&mut self, loss: Loss) {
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

    /// One header for each kind, since clients keep only the first of a repeated name.
    pub(super) fn put_headers(&self, version: Version, out: &mut Vec<u8>) {
        for (kind, name) in [
            (LossKind::Missed, "tidings-missed"),
            (LossKind::Unevaluated, "tidings-unevaluated"),
            (LossKind::Deleted, "tidings-deleted"),
            (LossKind::Sealed, "tidings-sealed"),
            (LossKind::Large, "tidings-large"),
        ] {
            let losses = self.named.iter().filter(|loss| loss.kind == kind);
            let ranges: Vec<_> = losses.map(Loss::name).collect();
            if !ranges.is_empty() {
                version.put_header(name, &ranges.join(","), out);
            }
        }
        if self.unnamed > 0 {
            version.put_header("tidings-more-notices", &self.unnamed.to_string(), out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_merge_and_the_excess_is_counted() {
        let (mut notes, mut out) = (Notes::default(), Vec::new());
        let loss = |kind, from, to| Loss { kind, topic: "t".into(), from, to };
        notes.add(loss(LossKind::Missed, 1, 4));
        notes.add(loss(LossKind::Missed, 5, 6));
        (0..100).for_each(|step| notes.add(loss(LossKind::Unevaluated, 7 + 2 * step, 7 + 2 * step)));
        notes.put_headers(Version::V1_0, &mut out);
        let expected = "tidings-missed:t:1-6\n\
                        tidings-unevaluated:t:7-7,t:9-9,t:11-11,t:13-13,t:15-15,t:17-17,t:19-19\n\
                        tidings-more-notices:93\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
