//! What an earlier run of an inbound bridge stored last. The log is a bridge's only memory, and serves on any broker.

use std::collections::VecDeque;
use std::time::Duration;

use tidings_wire::{Code, Record, Refusal, Selection, Start, topic_of};
use tokio::time::timeout;

use crate::home::Home;
use crate::inbound::sequence_number;
use crate::parcel::{ID_HEADER, TRAIL_HEADER};
use crate::remote::PREFETCH;
use crate::run::Context;
use crate::trail::Trail;

/// How far back it reads: about this many bytes, within these bounds on messages.
const BYTES: u64 = 32 << 20;
const FEWEST_MESSAGES: u64 = 16;
const MOST_MESSAGES: u64 = 10_000;
const TIME_ALLOWED: Duration = Duration::from_secs(10);
const MOST_IDS: usize = 2 * PREFETCH as usize;

#[derive(Debug, Default)]
pub(crate) struct Memory {
    /// The last number in the sequence header, by which a gap is found that opened while no bridge ran.
    pub(crate) last_number: Option<u64>,
    /// Of the last messages that crossed this bridge before any other, oldest first. The source may repeat those.
    pub(crate) ids: VecDeque<String>,
}

impl Memory {
    /// A failure is reported, and leaves it empty.
    pub(crate) async fn recall(context: &Context, home: &impl Home, to: &str) -> Self {
        if context.plan.address.is_stomp() && context.plan.bridge.sequence_header.is_none() {
            return Self::default();
        }
        let cause = match timeout(TIME_ALLOWED, Self::read(context, home, to)).await {
            Ok(Ok(memory)) => return memory,
            Ok(Err(refusal)) if refusal.code == Code::NotFound => return Self::default(),
            Ok(Err(refusal)) => refusal.message,
            Err(late) => late.to_string(),
        };
        let risk = "so a gap or a repeat just now would go unnoticed";
        context.monitor.trouble(format_args!("cannot read what the bridge stored last, {risk}: {cause}"));
        Self::default()
    }

    async fn read(context: &Context, home: &impl Home, to: &str) -> Result<Self, Refusal> {
        let topic = home.topic(topic_of(to)).await?;
        let usual_size = (topic.bytes / topic.messages.max(1)).max(1);
        let count = (BYTES / usual_size).clamp(FEWEST_MESSAGES, MOST_MESSAGES);
        let from = if topic.last > count { Start::Position(topic.last - count + 1) } else { Start::Oldest };
        let mut memory = Self::default();
        home.replay(Selection::replay(format!("{to}/**")).starting(from), |record| memory.note(context, record))
            .await?;
        Ok(memory)
    }

    fn note(&mut self, context: &Context, record: &Record<'_>) {
        let text = |name| record.headers().get(name).map(|value| value.to_string());
        let trail = Trail::read(&text(TRAIL_HEADER).unwrap_or_default());
        if let Some(header) = context.plan.bridge.sequence_header.as_ref().filter(|_| trail.contains(context.mark)) {
            self.last_number = sequence_number(record.headers(), header).or(self.last_number);
        }
        if trail.first_bridge() == Some(context.mark) {
            self.ids.extend(text(ID_HEADER));
            self.ids.drain(..self.ids.len().saturating_sub(MOST_IDS));
        }
    }
}
