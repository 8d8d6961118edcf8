//! Answering an attach, and the ends of links.

use fe2o3_amqp_types::definitions::{ReceiverSettleMode, Role};
use fe2o3_amqp_types::performatives::{Attach, Detach};

use super::{Conversation, Errand};
use crate::codec::{FrameKind, put_frame};
use crate::fault::Fault;

/// The broker's end of the link that `attach` asks for, with the same terminuses.
pub(super) fn answer_to(attach: Attach) -> Attach {
    let is_outlet = attach.role == Role::Receiver;
    Attach {
        role: if is_outlet { Role::Sender } else { Role::Receiver },
        rcv_settle_mode: if is_outlet { attach.rcv_settle_mode.clone() } else { ReceiverSettleMode::First },
        initial_delivery_count: is_outlet.then_some(0),
        // Nothing of an earlier attachment is resumed.
        unsettled: None,
        incomplete_unsettled: false,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
        ..attach
    }
}

/// An answer without the broker's terminus, which says that a detach follows.
pub(super) fn refusal_of(answer: Attach) -> Attach {
    match answer.role {
        Role::Sender => Attach { source: None, ..answer },
        Role::Receiver => Attach { target: None, ..answer },
    }
}

impl Conversation<'_> {
    /// Gives a link that is about to be entered its key.
    pub(super) fn adopt(&mut self, channel: u16, handle: u32) -> u64 {
        let key = self.next_key();
        self.set_handle(channel, handle, Some(key));
        key
    }

    pub(crate) fn refuse_link(&mut self, channel: u16, attach: Attach, fault: &Fault) {
        if self.fail_over(fault) {
            return;
        }
        let handle = attach.handle.0;
        put_frame(FrameKind::Amqp, channel, &refusal_of(answer_to(attach)), &mut self.out);
        self.put_detach(channel, handle, true, Some(fault));
    }

    pub(super) fn detaching(&mut self, number: u16, detach: &Detach) -> Result<Option<Errand>, Fault> {
        let channel = self.channel(number)?;
        let link = channel.link(detach.handle.0)?;
        if link.is_none() {
            channel.handles.remove(&detach.handle.0);
        }
        Ok(link.map(|key| Errand::Detach { key, is_closed: detach.closed }))
    }

    /// The channel and the handle of a link.
    pub(crate) fn place_of(&self, key: u64) -> Option<(u16, u32)> {
        let outlet = self.outlets.get(&key).map(|outlet| (outlet.channel, outlet.handle));
        outlet.or_else(|| self.inlets.get(&key).map(|inlet| (inlet.channel, inlet.handle)))
    }

    /// Answers the client's detach, once the link is gone.
    pub(crate) fn detached(&mut self, (channel, handle): (u16, u32), is_closed: bool, fault: Option<&Fault>) {
        self.put_detach(channel, handle, is_closed, fault);
        self.free_handle(channel, handle);
    }

    pub(crate) fn free_handle(&mut self, channel: u16, handle: u32) {
        self.channels.entry(channel).and_modify(|channel| _ = channel.handles.remove(&handle));
    }

    /// Ends a link of the broker's own accord.
    pub(crate) fn dismiss(&mut self, key: u64, fault: &Fault) {
        let Some((channel, handle)) = self.place_of(key).filter(|_| !self.fail_over(fault)) else { return };
        if let Some(answer) = self.outlets.get_mut(&key).and_then(|outlet| outlet.answer.take()) {
            put_frame(FrameKind::Amqp, channel, &refusal_of(*answer), &mut self.out);
        }
        self.remove_links(&[key], false);
        self.put_detach(channel, handle, true, Some(fault));
        self.set_handle(channel, handle, None);
    }

    /// Gives up links and what hangs on them. `is_orderly` if the client asked for that.
    pub(crate) fn remove_links(&mut self, keys: &[u64], is_orderly: bool) {
        // The coordinators go first, so that what their transactions took has failed rather than never been seen.
        let mut nodes: Vec<u64> = keys.iter().filter_map(|&key| self.remove_inlet(key)).collect();
        nodes.extend(self.remove_outlets(keys, is_orderly));
        nodes.into_iter().for_each(|node| self.remove_node(node));
    }

    fn set_handle(&mut self, channel: u16, handle: u32, key: Option<u64>) {
        self.channels.entry(channel).and_modify(|channel| _ = channel.handles.insert(handle, key));
    }

    fn put_detach(&mut self, channel: u16, handle: u32, closed: bool, fault: Option<&Fault>) {
        let error = fault.map(|fault| fault.to_error(self.peer.frame_size));
        put_frame(FrameKind::Amqp, channel, &Detach { handle: handle.into(), closed, error }, &mut self.out);
    }
}
