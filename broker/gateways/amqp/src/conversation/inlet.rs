//! The links on which the client sends, and the putting together of their messages.

use fe2o3_amqp_types::messaging::TargetArchetype;
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};
use tidings_core::Session;
use tidings_wire::units::show_size;
use tidings_wire::{Limits, Refusal, check_path};

use super::links::answer_to;
use super::publish::{Kind, sendable};
use super::source::has_capability;
use super::{Arrival, Conversation, Errand, QueueToOpen, Scratch};
use crate::address::Address;
use crate::codec::{FrameKind, Transfer, put_frame};
use crate::fault::{Fault, ILLEGAL_STATE, INVALID_FIELD, LIMIT_EXCEEDED, NOT_IMPLEMENTED, TOO_LARGE};

/// The messages that a sender may have on their way. It is given as many again when half have come.
const CREDIT: u32 = 4096;

/// How many of the largest messages a connection may have begun and not finished.
const MOST_UNFINISHED: usize = 4;

pub(crate) enum Target {
    /// With its path.
    Fixed(Kind, String),
    /// Each message names its own.
    Anonymous,
    /// A temporary destination that is made for this link, and ends with it.
    Dynamic { is_topic: bool },
    /// Its messages begin and end transactions.
    Coordinator,
}

pub(super) struct Inlet {
    pub(super) channel: u16,
    pub(super) handle: u32,
    pub(super) target: Target,
    /// The temporary destination that it has made.
    node: Option<u64>,
    delivery_count: u32,
    credit: u32,
    unfinished: Option<Box<Unfinished>>,
}

/// A message whose last frame has yet to come.
struct Unfinished {
    arrival: Arrival,
    /// Once it has a fault, the rest of it is discarded.
    bytes: Result<Vec<u8>, Fault>,
}

fn largest_message(limits: &Limits) -> usize {
    limits.message_size + limits.headers_size
}

impl Conversation<'_> {
    /// Where a sender's messages are to go, and the queue that must exist for that.
    pub(crate) fn read_target(&self, attach: &Attach) -> Result<(Target, Option<QueueToOpen>), Fault> {
        let target = match attach.target.as_deref() {
            None => {
                return Err(Fault::new(INVALID_FIELD, "a sender needs a target; give one, with or without an address"));
            }
            Some(TargetArchetype::Coordinator(_)) => return Ok((Target::Coordinator, None)),
            Some(TargetArchetype::Target(target)) => target,
        };
        let has = |capability| has_capability(&target.capabilities, capability);
        let text = match target.address.as_deref() {
            _ if target.dynamic => return Ok((Target::Dynamic { is_topic: has("temporary-topic") }, None)),
            None | Some("") => return Ok((Target::Anonymous, None)),
            Some(text) => text,
        };
        let mut scratch = String::new();
        let (kind, path) = sendable(Address::read(text, has("queue"), self.naming, &mut scratch)?)?;
        check_path(path).map_err(Refusal::from)?;
        let queue = (kind == Kind::Queue).then(|| QueueToOpen::at(path, &self.peer)).transpose()?;
        Ok((Target::Fixed(kind, path.to_owned()), queue))
    }

    /// `node` is the temporary destination that was made for it.
    pub(crate) fn open_inlet(&mut self, channel: u16, attach: Attach, mut target: Target, node: Option<u64>) {
        let (handle, delivery_count) = (attach.handle.0, attach.initial_delivery_count.unwrap_or_default());
        let mut answer = answer_to(attach);
        answer.max_message_size = Some(largest_message(self.limits) as u64);
        match (answer.target.as_deref_mut(), node.and_then(|node| self.nodes.get(&node))) {
            (Some(TargetArchetype::Coordinator(coordinator)), _) => {
                use TxnCapability::{LocalTransactions, MultiSsnsPerTxn, MultiTxnsPerSsn};
                let capabilities = Some(vec![LocalTransactions, MultiTxnsPerSsn, MultiSsnsPerTxn].into());
                *coordinator = Coordinator { capabilities };
            }
            (Some(TargetArchetype::Target(answered)), Some(node)) => {
                answered.address = Some(node.inbox.path().to_owned());
                target = Target::Fixed(Kind::Inbox, node.inbox.path().to_owned());
            }
            _ => {}
        }
        put_frame(FrameKind::Amqp, channel, &answer, &mut self.out);
        let key = self.adopt(channel, handle);
        self.inlets.insert(key, Inlet { channel, handle, target, node, delivery_count, credit: 0, unfinished: None });
        self.credit_inlet(key);
    }

    /// Returns the temporary destination that ends with it.
    pub(super) fn remove_inlet(&mut self, key: u64) -> Option<u64> {
        let inlet = self.inlets.remove(&key)?;
        self.unfinished_bytes -= inlet.unfinished.and_then(|it| it.bytes.ok()).map_or(0, |bytes| bytes.len());
        if matches!(inlet.target, Target::Coordinator) {
            self.roll_back_all_of(key);
        }
        inlet.node
    }

    pub(super) fn credit_inlet(&mut self, key: u64) {
        let Some(inlet) = self.inlets.get_mut(&key) else { return };
        let Some(channel) = self.channels.get(&inlet.channel) else { return };
        inlet.credit = CREDIT;
        channel.link_flow(inlet.handle, inlet.delivery_count, CREDIT).put(inlet.channel, &mut self.out);
    }

    #[inline]
    pub(super) fn transfer(
        &mut self,
        number: u16,
        transfer: Transfer,
        payload: &[u8],
        scratch: &mut Scratch,
        session: &mut Session,
    ) -> Result<Option<Errand>, Fault> {
        let channel = self.channel(number)?;
        channel.next_incoming = channel.next_incoming.wrapping_add(1);
        let Some(link) = channel.link(transfer.handle)? else { return Ok(None) };
        let no_sender = || Fault::new(ILLEGAL_STATE, "a transfer came on a link on which the client receives");
        let inlet = self.inlets.get_mut(&link).ok_or_else(no_sender)?;

        let Transfer { is_settled, transaction, has_more, is_aborted, format, .. } = transfer;
        let (arrival, begun) = match (inlet.unfinished.take(), transfer.id) {
            (Some(unfinished), _) => {
                let Unfinished { arrival, bytes } = *unfinished;
                let (is_settled, transaction) = (arrival.is_settled || is_settled, arrival.transaction.or(transaction));
                (Arrival { is_settled, transaction, ..arrival }, Some(bytes))
            }
            (None, Some(id)) => {
                let unknown = || Err(Fault::new(NOT_IMPLEMENTED, "only the standard message-format, 0, is supported"));
                (Arrival { link, channel: number, id, is_settled, transaction }, (format != 0).then(unknown))
            }
            (None, None) => return Err(Fault::new(INVALID_FIELD, "a message's first transfer needs a delivery-id")),
        };
        // Clients count a delivery at its end.
        if !has_more || is_aborted {
            (inlet.delivery_count, inlet.credit) = (inlet.delivery_count.wrapping_add(1), inlet.credit - 1);
            if inlet.credit <= CREDIT / 2 {
                self.credit_inlet(link);
            }
        }
        if begun.is_none() && !has_more && !is_aborted {
            return Ok(self.take_message(arrival, payload, scratch, session));
        }

        let bytes = begun.unwrap_or(Ok(Vec::new())).and_then(|begun| self.append(begun, payload));
        if has_more && !is_aborted {
            self.unfinished_bytes += bytes.as_ref().map_or(0, Vec::len);
            let unfinished = Some(Box::new(Unfinished { arrival, bytes }));
            self.inlets.entry(link).and_modify(|inlet| inlet.unfinished = unfinished);
            return Ok(None);
        }
        match bytes {
            _ if is_aborted => {}
            Ok(message) => return Ok(self.take_message(arrival, &message, scratch, session)),
            Err(fault) => self.reject(arrival, 1, fault),
        }
        Ok(None)
    }

    /// `begun` no longer counts as unfinished.
    fn append(&mut self, mut begun: Vec<u8>, payload: &[u8]) -> Result<Vec<u8>, Fault> {
        self.unfinished_bytes -= begun.len();
        let (size, largest) = (begun.len() + payload.len(), largest_message(self.limits));
        if size > largest {
            let limit = show_size(self.limits.message_size as u64);
            return Err(Fault::new(TOO_LARGE, Refusal::limit("a message", limit, "limits.message_size")));
        } else if self.unfinished_bytes + size > MOST_UNFINISHED * largest {
            let cause = "this connection has too many large messages under way at once; send them one after another";
            return Err(Fault::new(LIMIT_EXCEEDED, cause));
        }
        begun.extend_from_slice(payload);
        Ok(begun)
    }
}
