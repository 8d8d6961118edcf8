//! Gives messages the ids and trails that MQTT has no place for.
//!
//! Version 3.1.1 has no headers at all. So just before each message, a bridge publishes its *label* under the topic for
//! marks, and one that subscribes puts the two together again:
//!
//! ```text
//! label = "1" LF  mark of the topic and the payload  LF  trail  LF  id
//! ```
//!
//! Any other message gets an id that says what a later run needs, to know it if it comes again:
//!
//! ```text
//! id = random number of the run  "-"  count  "."  packet id, or 0  "."  mark of the topic and the payload
//! ```

use std::collections::VecDeque;
use std::num::NonZeroU16;

use hashbrown::HashMap;
use rmqtt_codec::types::Publish;

use crate::parcel::Parcel;
use crate::remote::PREFETCH;
use crate::trail::{Mark, Trail};

/// Labels that may wait for their messages.
const MOST_LABELS: usize = 256;
const LONGEST_LABEL: usize = 8 << 10;
/// Messages that are remembered, in case they come again.
const MOST_RECENT: usize = 4 * PREFETCH as usize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Label {
    content: Mark,
    trail: Trail,
    id: String,
}

impl Label {
    pub(super) fn write(parcel: &Parcel, trail: &Trail) -> String {
        let (content, id) = (Mark::of_content(&parcel.name, &parcel.body), parcel.id.as_deref().unwrap_or_default());
        format!("1\n{content}\n{trail}\n{id}")
    }

    fn read(payload: &[u8]) -> Option<Self> {
        let text = str::from_utf8(payload).ok().filter(|text| text.len() <= LONGEST_LABEL)?;
        let mut lines = text.strip_prefix("1\n")?.splitn(3, '\n');
        Some(Self {
            content: Mark::read(lines.next()?)?,
            trail: Trail::read(lines.next()?),
            id: lines.next()?.to_owned(),
        })
    }
}

#[derive(Debug)]
pub(super) struct Identities {
    labels: VecDeque<Label>,
    /// By packet id, and those ids oldest first.
    recent: HashMap<NonZeroU16, Label>,
    order: VecDeque<NonZeroU16>,
    /// The broker uses a packet id again soon, so a repeat cannot be told from a new message with the same payload.
    reuses_packet_ids: bool,
    run: u64,
    minted: u64,
}

impl Identities {
    pub(super) fn new() -> Self {
        let (labels, recent, order) = Default::default();
        Self {
            labels,
            recent,
            order,
            reuses_packet_ids: false,
            run: getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)),
            minted: 0,
        }
    }

    /// The broker has no session, and so nothing to repeat.
    pub(super) fn forget(&mut self) {
        self.recent.clear();
        self.order.clear();
    }

    pub(super) fn take_label(&mut self, payload: &[u8]) {
        let Some(label) = Label::read(payload).filter(|label| !self.labels.contains(label)) else { return };
        if self.labels.len() == MOST_LABELS {
            self.labels.pop_front();
        }
        self.labels.push_back(label);
    }

    /// Gives the parcel an id unless it has one: the same again if the broker is repeating it. `is_state` says that it is
    /// a retained message that comes with every new connection.
    pub(super) fn identify(&mut self, publish: &Publish, is_state: bool, parcel: &mut Parcel) {
        if parcel.id.is_some() {
            return;
        }
        let content = Mark::of_content(&publish.topic, &publish.payload);
        let announced = self.labels.iter().position(|it| it.content == content).and_then(|at| self.labels.remove(at));
        let earlier = publish.packet_id.and_then(|packet_id| self.recent.get(&packet_id));
        self.reuses_packet_ids |= earlier.is_some() && !publish.dup;
        let repeated = earlier.filter(|it| it.content == content && !self.reuses_packet_ids).cloned();
        let label = announced.or(repeated).unwrap_or_else(|| {
            let id = if is_state { "retained".to_owned() } else { self.mint(publish.packet_id, content) };
            Label { content, trail: parcel.trail.clone(), id }
        });
        (parcel.id, parcel.trail) = (Some(label.id.clone()), label.trail.clone());
        if let Some(packet_id) = publish.packet_id {
            self.remember(packet_id, label);
        }
    }

    fn mint(&mut self, packet_id: Option<NonZeroU16>, content: Mark) -> String {
        self.minted += 1;
        format!("{:016x}-{}.{}.{content}", self.run, self.minted, packet_id.map_or(0, NonZeroU16::get))
    }

    /// Remembers a message by the id that an earlier run has minted for it.
    pub(super) fn recall(&mut self, id: &str) {
        let mut parts = id.split('.').skip(1);
        if let (Some(Ok(packet_id)), Some(content)) =
            (parts.next().map(str::parse::<NonZeroU16>), parts.next().and_then(Mark::read))
        {
            self.reuses_packet_ids |= self.recent.contains_key(&packet_id);
            self.remember(packet_id, Label { content, trail: Trail::default(), id: id.to_owned() });
        }
    }

    fn remember(&mut self, packet_id: NonZeroU16, label: Label) {
        if self.recent.insert(packet_id, label).is_none() {
            self.order.push_back(packet_id);
        }
        if self.order.len() > MOST_RECENT
            && let Some(oldest) = self.order.pop_front()
        {
            self.recent.remove(&oldest);
        }
    }
}
