//! Gives messages the ids and trails that MQTT has no place for.
//!
//! One that has neither a header nor a label for it gets an id that says what a later run needs, to know it again:
//!
//! ```text
//! id = session  "-"  run  "-"  count  "."  packet id, or 0  "."  mark of the topic and the payload
//! ```
//!
//! To take a new message for a repeat is to lose it, so in any doubt it gets a new id.

use std::collections::VecDeque;
use std::num::NonZeroU16;

use hashbrown::HashMap;
use rmqtt_codec::types::Publish;
use tidings_services::time::HOST_CLOCK;

use super::label::{Label, Waiting};
use crate::parcel::Parcel;
use crate::remote::PREFETCH;
use crate::trail::{Mark, Trail};

/// How far back packet ids are remembered.
const REACH: u16 = 4 * PREFETCH;

#[derive(Debug)]
pub(super) struct Identities {
    labels: Waiting,
    /// By packet id, and those ids oldest first.
    recent: HashMap<NonZeroU16, Label>,
    order: VecDeque<NonZeroU16>,
    /// Those that this connection may still repeat. A broker repeats each once, and before anything new.
    repeatable: HashMap<NonZeroU16, Label>,
    /// Of the latest message that was sent for the first time.
    latest: Option<NonZeroU16>,
    /// As far as is known, packet ids count upwards. If not, a repeat looks like a new message with the same payload.
    trusts_packet_ids: bool,
    keeps_repeats: bool,
    /// Random, and drawn anew with each session at the broker.
    session: u64,
    run: u32,
    minted: u64,
}

fn random() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..))
}

fn steps(from: NonZeroU16, to: NonZeroU16) -> u16 {
    to.get().wrapping_sub(from.get())
}

impl Identities {
    pub(super) fn new(keeps_repeats: bool) -> Self {
        let (labels, recent, order, repeatable) = Default::default();
        Self {
            labels,
            recent,
            order,
            repeatable,
            latest: None,
            trusts_packet_ids: true,
            keeps_repeats,
            session: random(),
            run: random() as u32,
            minted: 0,
        }
    }

    pub(super) fn connected(&mut self, has_session: bool) {
        if !has_session {
            self.begin_session(random());
        }
        // One packet id does not show that they count upwards.
        let may_guess = self.recent.len() > 1 && !self.keeps_repeats;
        self.repeatable = if may_guess { self.recent.clone() } else { HashMap::new() };
    }

    fn begin_session(&mut self, session: u64) {
        (self.session, self.latest) = (session, None);
        self.recent.clear();
        self.order.clear();
    }

    pub(super) fn take_label(&mut self, payload: &[u8]) {
        self.labels.add(payload, HOST_CLOCK.now());
    }

    /// Gives the parcel an id unless it has one: the same again if the broker is repeating it. `is_state` says that it is
    /// a retained message that comes with every new connection.
    pub(super) fn identify(&mut self, publish: &Publish, is_state: bool, parcel: &mut Parcel) {
        if let Some(packet_id) = publish.packet_id.filter(|_| !publish.dup) {
            self.repeatable.clear();
            self.advance(packet_id);
        }
        if parcel.id.is_some() {
            return;
        }
        let content = Mark::of_content(&publish.topic, &publish.payload);
        let earlier = publish.packet_id.and_then(|packet_id| self.repeatable.remove(&packet_id));
        self.trusts_packet_ids &= earlier.as_ref().is_none_or(|it| it.content == content);
        let repeated = earlier.filter(|_| self.trusts_packet_ids);
        let label = self.labels.take(content, HOST_CLOCK.now()).or(repeated).unwrap_or_else(|| {
            let id = match is_state && !self.keeps_repeats {
                true => format!("{:016x}-retained", self.session),
                false => self.mint(publish.packet_id, content),
            };
            Label { content, trail: parcel.trail.clone(), id }
        });
        (parcel.id, parcel.trail) = (Some(label.id.clone()), label.trail.clone());
        if let Some(packet_id) = publish.packet_id {
            self.remember(packet_id, label);
        }
    }

    fn mint(&mut self, packet_id: Option<NonZeroU16>, content: Mark) -> String {
        self.minted += 1;
        let Self { session, run, minted, .. } = self;
        format!("{session:016x}-{run:08x}-{minted}.{}.{content}", packet_id.map_or(0, NonZeroU16::get))
    }

    /// Remembers a message by the id that an earlier run has minted for it.
    pub(super) fn recall(&mut self, id: &str) {
        let Some(Ok(session)) = id.split_once('-').map(|(session, _)| u64::from_str_radix(session, 16)) else { return };
        if session != self.session {
            self.begin_session(session);
        }
        let mut parts = id.split('.').skip(1);
        if let (Some(Ok(packet_id)), Some(content)) =
            (parts.next().map(str::parse::<NonZeroU16>), parts.next().and_then(Mark::read))
        {
            self.advance(packet_id);
            self.remember(packet_id, Label { content, trail: Trail::default(), id: id.to_owned() });
        }
    }

    /// Follows the broker's count to a new message, and forgets what lies too far back.
    fn advance(&mut self, packet_id: NonZeroU16) {
        let is_ahead = |latest| (1..=u16::MAX / 2).contains(&steps(latest, packet_id));
        self.trusts_packet_ids &= self.latest.replace(packet_id).is_none_or(is_ahead);
        while let Some(oldest) = self.order.pop_front_if(|oldest| steps(*oldest, packet_id) > REACH) {
            self.recent.remove(&oldest);
        }
        self.trusts_packet_ids &= !self.recent.contains_key(&packet_id);
    }

    fn remember(&mut self, packet_id: NonZeroU16, label: Label) {
        if self.recent.insert(packet_id, label).is_none() {
            self.order.push_back(packet_id);
        }
    }
}
