//! What a frame says.

use fe2o3_amqp_types::definitions::Error;
use fe2o3_amqp_types::performatives::{Attach, Begin, Detach, Open};
use tidings_wire::Malformed;

use super::frame::{frame_header, frame_with};
use super::{FrameKind, Item, Items, code, decode, put};
use crate::fault::Fault;

#[derive(Debug, PartialEq)]
pub(crate) enum Performative<'a> {
    HeartBeat,
    Open(Box<Open>),
    Begin(Box<Begin>),
    Attach(Box<Attach>),
    Flow(Flow),
    /// With its part of the message.
    Transfer(Transfer, &'a [u8]),
    Disposition(Disposition),
    Detach(Box<Detach>),
    End,
    Close,
}

impl<'a> Performative<'a> {
    #[inline]
    pub(crate) fn read(body: &'a [u8]) -> Result<Self, Fault> {
        if body.is_empty() {
            return Ok(Self::HeartBeat);
        }
        let mut payload = body;
        let (descriptor, fields) = Item::read(&mut payload)?.required(Item::described)?;
        let fields = fields.required(Item::list)?;
        Ok(match descriptor {
            code::TRANSFER => Self::Transfer(Transfer::read(fields)?, payload),
            code::DISPOSITION => Self::Disposition(Disposition::read(fields)?),
            code::FLOW => Self::Flow(Flow::read(fields)?),
            code::OPEN => Self::Open(decode(body)?),
            code::BEGIN => Self::Begin(decode(body)?),
            code::ATTACH => Self::Attach(decode(body)?),
            code::DETACH => Self::Detach(decode(body)?),
            code::END => Self::End,
            code::CLOSE => Self::Close,
            _ => return Err(Malformed("a frame has an unknown performative").into()),
        })
    }
}

/// What a receiver says of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Accepted,
    /// Rejected, or modified as undeliverable here.
    Rejected,
    /// Released, or modified without blame.
    Released,
    /// Modified as a failed delivery.
    Failed,
}

impl Outcome {
    pub(crate) fn modified(has_failed: bool, is_undeliverable: bool) -> Self {
        match (has_failed, is_undeliverable) {
            (_, true) => Self::Rejected,
            (true, false) => Self::Failed,
            (false, false) => Self::Released,
        }
    }

    #[inline]
    fn read(descriptor: u8, mut fields: Items<'_>) -> Result<Option<Self>, Malformed> {
        Ok(match descriptor {
            code::ACCEPTED => Some(Self::Accepted),
            code::REJECTED => Some(Self::Rejected),
            code::RELEASED => Some(Self::Released),
            code::MODIFIED => Some(Self::modified(fields.field()?.flag()?, fields.field()?.flag()?)),
            code::RECEIVED => None,
            _ => return Err(Malformed("a delivery has an unknown state")),
        })
    }
}

/// A delivery's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) outcome: Option<Outcome>,
    pub(crate) transaction: Option<u64>,
}

impl State {
    #[inline]
    fn read(state: Item<'_>) -> Result<Self, Malformed> {
        let described_list = |item: Item<'_>| {
            let (descriptor, fields) = item.described()?;
            Some(Outcome::read(descriptor, fields.list()?))
        };
        match state.described() {
            Some((code::TRANSACTIONAL_STATE, fields)) => {
                let [id, outcome] = fields.required(Item::list)?.fields()?;
                let outcome = outcome.optional(described_list)?.transpose()?.flatten();
                Ok(Self { outcome, transaction: Some(Self::transaction_id(id)?) })
            }
            _ => Ok(Self { outcome: state.optional(described_list)?.transpose()?.flatten(), transaction: None }),
        }
    }

    /// The broker's ids have eight bytes. Any other is read as 0, which names no transaction.
    pub(crate) fn transaction_id(id: Item<'_>) -> Result<u64, Malformed> {
        Ok(id.required(Item::binary)?.try_into().map_or(0, u64::from_be_bytes))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub(crate) handle: u32,
    /// Only a delivery's first frame needs one.
    pub(crate) id: Option<u32>,
    pub(crate) format: u32,
    pub(crate) is_settled: bool,
    pub(crate) has_more: bool,
    pub(crate) transaction: Option<u64>,
    pub(crate) is_aborted: bool,
}

impl Transfer {
    /// The length of [`Transfer::head`].
    pub(crate) const HEAD: usize = 33;

    #[inline]
    fn read(mut fields: Items<'_>) -> Result<Self, Malformed> {
        let [handle, id, _tag, format, settled, more, _mode, state, _resume, aborted] = fields.fields()?;
        Ok(Self {
            handle: handle.required(Item::uint)?,
            id: id.optional(Item::uint)?,
            format: format.optional(Item::uint)?.unwrap_or_default(),
            is_settled: settled.flag()?,
            has_more: more.flag()?,
            transaction: State::read(state)?.transaction,
            is_aborted: aborted.flag()?,
        })
    }

    /// All that precedes a payload of that length in its frame. The delivery's id is its tag too.
    #[inline]
    pub(crate) fn head(&self, channel: u16, payload: usize) -> [u8; Self::HEAD] {
        let flag = |truth| if truth { code::TRUE } else { code::FALSE };
        let id = self.id.unwrap_or_default().to_be_bytes();
        let mut head = [0; Self::HEAD];
        head[..8].copy_from_slice(&frame_header(Self::HEAD + payload, FrameKind::Amqp, channel));
        head[8..15].copy_from_slice(&[code::DESCRIBED, code::ULONG_8, code::TRANSFER, code::LIST_8, 20, 6, code::UINT]);
        head[15..19].copy_from_slice(&self.handle.to_be_bytes());
        head[19] = code::UINT;
        head[20..24].copy_from_slice(&id);
        head[24..26].copy_from_slice(&[code::BINARY_8, 4]);
        head[26..30].copy_from_slice(&id);
        head[30..].copy_from_slice(&[code::UINT_0, flag(self.is_settled), flag(self.has_more)]);
        head
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    pub(crate) next_incoming_id: Option<u32>,
    pub(crate) incoming_window: u32,
    pub(crate) next_outgoing_id: u32,
    pub(crate) outgoing_window: u32,
    pub(crate) handle: Option<u32>,
    pub(crate) delivery_count: Option<u32>,
    pub(crate) credit: Option<u32>,
    pub(crate) drains: bool,
    pub(crate) wants_echo: bool,
    /// It asks that messages be acquired within a transaction.
    pub(crate) is_transactional: bool,
}

impl Flow {
    fn read(mut fields: Items<'_>) -> Result<Self, Malformed> {
        let [next_incoming_id, incoming_window, next_outgoing_id, outgoing_window] = fields.fields()?;
        let [handle, delivery_count, credit, _available, drain, echo, properties] = fields.fields()?;
        let mut properties = properties.optional(Item::map)?.unwrap_or_default().entries();
        Ok(Self {
            next_incoming_id: next_incoming_id.optional(Item::uint)?,
            incoming_window: incoming_window.required(Item::uint)?,
            next_outgoing_id: next_outgoing_id.required(Item::uint)?,
            outgoing_window: outgoing_window.required(Item::uint)?,
            handle: handle.optional(Item::uint)?,
            delivery_count: delivery_count.optional(Item::uint)?,
            credit: credit.optional(Item::uint)?,
            drains: drain.flag()?,
            wants_echo: echo.flag()?,
            is_transactional: properties.any(|(key, id)| key.name() == Some(b"txn-id") && !id.is_null()),
        })
    }

    pub(crate) fn put(&self, channel: u16, out: &mut Vec<u8>) {
        let windows = [self.incoming_window, self.next_outgoing_id, self.outgoing_window].map(Some);
        let link = [self.handle, self.delivery_count, self.credit, None];
        frame_with(FrameKind::Amqp, channel, out, |out| {
            put::list(code::FLOW, 9, out, |out| {
                for number in [self.next_incoming_id].into_iter().chain(windows).chain(link) {
                    put::optional(number, put::uint, out);
                }
                put::boolean(self.drains, out);
            });
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Disposition {
    pub(crate) is_receiver: bool,
    pub(crate) first: u32,
    pub(crate) last: u32,
    pub(crate) is_settled: bool,
    pub(crate) state: State,
}

impl Disposition {
    #[inline]
    fn read(mut fields: Items<'_>) -> Result<Self, Malformed> {
        let [role, first, last, settled, state] = fields.fields()?;
        let first = first.required(Item::uint)?;
        Ok(Self {
            is_receiver: role.required(Item::boolean)?,
            first,
            last: last.optional(Item::uint)?.unwrap_or(first),
            is_settled: settled.flag()?,
            state: State::read(state)?,
        })
    }
}

/// How the broker settles deliveries.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer<'a> {
    Accepted,
    /// Accepted as part of this transaction.
    Enlisted(u64),
    Rejected(&'a Error),
    /// With the id of the new transaction.
    Declared(u64),
    /// As their sender, agreeing with the receiver.
    Agreed(Outcome),
}

impl Answer<'_> {
    /// Appends the disposition for the deliveries from `first` to `last`.
    #[inline]
    pub(crate) fn put(self, channel: u16, first: u32, last: u32, out: &mut Vec<u8>) {
        frame_with(FrameKind::Amqp, channel, out, |out| {
            put::list(code::DISPOSITION, 5, out, |out| {
                put::boolean(!matches!(self, Self::Agreed(_)), out);
                put::uint(first, out);
                put::uint(last, out);
                put::boolean(true, out);
                self.put_state(out);
            });
        });
    }

    fn put_state(self, out: &mut Vec<u8>) {
        let empty = |descriptor, out: &mut Vec<u8>| {
            put::descriptor(descriptor, out);
            out.push(code::LIST_0);
        };
        match self {
            Self::Accepted | Self::Agreed(Outcome::Accepted) => empty(code::ACCEPTED, out),
            Self::Agreed(Outcome::Rejected) => empty(code::REJECTED, out),
            Self::Agreed(Outcome::Released) => empty(code::RELEASED, out),
            Self::Agreed(Outcome::Failed) => put::list(code::MODIFIED, 1, out, |out| put::boolean(true, out)),
            Self::Enlisted(id) => put::list(code::TRANSACTIONAL_STATE, 2, out, |out| {
                put::binary(&id.to_be_bytes(), out);
                empty(code::ACCEPTED, out);
            }),
            Self::Rejected(error) => put::list(code::REJECTED, 1, out, |out| {
                put::optional(serde_amqp::to_vec(error).ok(), |error, out| out.extend(error), out);
            }),
            Self::Declared(id) => put::list(code::DECLARED, 1, out, |out| put::binary(&id.to_be_bytes(), out)),
        }
    }
}
