//! AMQP's sessions: their windows, their links' handles, and the deliveries that await settling.
//!
//! The broker answers on the client's own channel numbers and handles.

use fe2o3_amqp_types::performatives::Begin;
use hashbrown::HashMap;

use super::Conversation;
use super::send::Unfinished;
use super::settle::Unsettled;
use crate::codec::{Flow, FrameKind, put_frame};
use crate::fault::{Fault, HANDLE_IN_USE, ILLEGAL_STATE, LIMIT_EXCEEDED, UNATTACHED_HANDLE};

pub(crate) const MOST_CHANNELS: u16 = 8192;

/// Of a connection.
const MOST_LINKS: usize = 32_768;

/// The broker holds a sender back by not reading from it, so its own windows are wide open.
const WINDOW: u32 = i32::MAX.cast_unsigned();

#[derive(Default)]
pub(super) struct Channel {
    /// The links' keys. A link that the broker has detached has none, and awaits the client's answer.
    pub(super) handles: HashMap<u32, Option<u64>>,
    /// The numbers of the next transfer frames, each way.
    pub(super) next_incoming: u32,
    next_outgoing: u32,
    /// How many more transfer frames the client takes.
    room: u32,
    pub(super) next_delivery: u32,
    /// By their deliveries' ids.
    pub(super) unsettled: HashMap<u32, Unsettled>,
    /// A message of several frames, which goes before any other.
    pub(super) unfinished: Option<Box<Unfinished>>,
    /// The outlets that wait for room.
    pub(super) blocked: Vec<u64>,
}

impl Channel {
    /// The key of a link, unless the broker has detached it.
    #[inline]
    pub(super) fn link(&self, handle: u32) -> Result<Option<u64>, Fault> {
        let unattached =
            || Fault::new(UNATTACHED_HANDLE, format_args!("no link has the handle {handle}; attach it first"));
        self.handles.get(&handle).copied().ok_or_else(unattached)
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.room > 0
    }

    #[inline]
    pub(super) fn count_frame(&mut self) {
        (self.next_outgoing, self.room) = (self.next_outgoing.wrapping_add(1), self.room - 1);
    }

    /// Its own part of a flow frame.
    pub(super) fn flow(&self) -> Flow {
        Flow {
            next_incoming_id: Some(self.next_incoming),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing,
            outgoing_window: WINDOW,
            ..Flow::default()
        }
    }

    /// A flow frame for one of its links.
    pub(super) fn link_flow(&self, handle: u32, delivery_count: u32, credit: u32) -> Flow {
        Flow { handle: Some(handle), delivery_count: Some(delivery_count), credit: Some(credit), ..self.flow() }
    }
}

impl Conversation<'_> {
    #[inline]
    pub(super) fn channel(&mut self, number: u16) -> Result<&mut Channel, Fault> {
        let unbegun = || Fault::new(ILLEGAL_STATE, format_args!("no session has the channel {number}; begin it first"));
        self.channels.get_mut(&number).ok_or_else(unbegun)
    }

    pub(super) fn begin(&mut self, number: u16, begin: &Begin) -> Result<(), Fault> {
        if number >= MOST_CHANNELS {
            let cause = format_args!("a connection has at most {MOST_CHANNELS} sessions; end some, or open another");
            return Err(Fault::new(LIMIT_EXCEEDED, cause));
        } else if begin.remote_channel.is_some() || self.channels.contains_key(&number) {
            return Err(Fault::new(ILLEGAL_STATE, format_args!("no session can begin on the channel {number}")));
        }
        let channel =
            Channel { next_incoming: begin.next_outgoing_id, room: begin.incoming_window, ..Channel::default() };
        self.channels.insert(number, channel);
        let answer = Begin {
            remote_channel: Some(number),
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max: (MOST_LINKS as u32 - 1).into(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        put_frame(FrameKind::Amqp, number, &answer, &mut self.out);
        Ok(())
    }

    /// Until a link is given the handle, it stands for one that was refused.
    pub(super) fn reserve_handle(&mut self, number: u16, handle: u32) -> Result<(), Fault> {
        if self.channels.values().map(|channel| channel.handles.len()).sum::<usize>() >= MOST_LINKS {
            let cause = format_args!("a connection has at most {MOST_LINKS} links; close some, or open another");
            return Err(Fault::new(LIMIT_EXCEEDED, cause));
        }
        let in_use = |_| Fault::new(HANDLE_IN_USE, format_args!("a link has the handle {handle} already"));
        self.channel(number)?.handles.try_insert(handle, None).map(drop).map_err(in_use)
    }

    pub(super) fn flow(&mut self, number: u16, flow: Flow) -> Result<(), Fault> {
        let channel = self.channel(number)?;
        let on_their_way = channel.next_outgoing.wrapping_sub(flow.next_incoming_id.unwrap_or_default());
        channel.room = flow.incoming_window.saturating_sub(on_their_way);
        let (link, own) = (flow.handle.map(|handle| channel.link(handle)).transpose()?, channel.flow());
        if channel.has_room() {
            let unblocked = std::mem::take(&mut channel.blocked);
            self.ready.extend(unblocked);
        }
        match link {
            Some(Some(key)) if self.outlets.contains_key(&key) => self.credit_outlet(key, flow),
            Some(Some(key)) if flow.wants_echo => self.credit_inlet(key),
            None if flow.wants_echo => own.put(number, &mut self.out),
            _ => {}
        }
        Ok(())
    }

    /// The keys of the links on that channel, or on all.
    pub(crate) fn links_on(&self, number: Option<u16>) -> Vec<u64> {
        let channels = self.channels.iter().filter(|&(&candidate, _)| number.is_none_or(|number| number == candidate));
        channels.flat_map(|(_, channel)| channel.handles.values().flatten().copied()).collect()
    }
}
