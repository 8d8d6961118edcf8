//! What a receiver's source asks for.

use fe2o3_amqp_types::messaging::{self, DistributionMode, Source, TerminusDurability};
use fe2o3_amqp_types::performatives::Attach;
use serde_amqp::Value;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol};
use tidings_gateway::{Naming, durable_name, excerpt, read_selector};
use tidings_wire::{Consumer, Filters, Selection};

use super::{Peer, QueueToOpen};
use crate::address::Address;
use crate::codec::Outcome;
use crate::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED};

/// Filters are known by their descriptors, since clients choose their keys freely.
const NO_LOCAL: (u64, &str) = (0x0000_468C_0000_0003, "apache.org:no-local-filter:list");
const SELECTOR: (u64, &str) = (0x0000_468C_0000_0004, "apache.org:selector-filter:string");

/// Where an outlet's messages are to come from.
pub(crate) enum Origination {
    /// A topic or a queue.
    Selection(Box<Selection>),
    /// A queue, whose messages stay in it.
    Browsing(QueueToOpen, Filters),
    Subscription(Subscription, Box<Selection>),
    /// The durable subscription of this name, whatever it selects. This is how JMS begins to unsubscribe.
    Stored(String),
    /// One of the connection's temporary destinations, by its address.
    Temporary {
        address: String,
        filters: Filters,
        is_browser: bool,
    },
    /// A temporary destination that is made for this link, and ends with it.
    Dynamic {
        filters: Filters,
        is_topic: bool,
    },
}

/// A subscription to a topic that has a name.
pub(crate) struct Subscription {
    /// That of its durable.
    pub(crate) name: String,
    pub(crate) is_shared: bool,
    pub(crate) is_durable: bool,
}

/// How an outlet is to send.
#[derive(Clone, Copy)]
pub(crate) struct Wish {
    pub(super) is_no_local: bool,
    /// Of a delivery that is settled without one.
    pub(super) default_outcome: Outcome,
}

pub(super) fn has_capability(capabilities: &Option<Array<Symbol>>, wanted: &str) -> bool {
    capabilities.iter().flatten().any(|capability| capability.as_str() == wanted)
}

impl Wish {
    pub(crate) fn read(attach: &Attach, peer: &Peer, naming: &Naming) -> Result<(Self, Origination), Fault> {
        let Some(source) = attach.source.as_deref() else {
            let name = subscription_name(attach, has_capability(&attach.desired_capabilities, "global"), true, peer)?;
            return Ok((Self { is_no_local: false, default_outcome: Outcome::Accepted }, Origination::Stored(name)));
        };
        let (filters, is_no_local) = read_filters(source)?;
        let default_outcome = match &source.default_outcome {
            Some(messaging::Outcome::Released(_)) => Outcome::Released,
            Some(messaging::Outcome::Rejected(_)) => Outcome::Rejected,
            Some(messaging::Outcome::Modified(it)) => {
                Outcome::modified(it.delivery_failed == Some(true), it.undeliverable_here == Some(true))
            }
            _ => Outcome::Accepted,
        };
        let origination = Origination::read(attach, source, filters, peer, naming)?;
        // What one consumer of a group passed over would be lost to the others, and JMS gives it no meaning there.
        let is_no_local = is_no_local
            && match &origination {
                Origination::Selection(selection) => selection.consumer.is_none(),
                Origination::Subscription(subscription, _) => !subscription.is_shared,
                Origination::Temporary { .. } | Origination::Dynamic { .. } => true,
                Origination::Browsing(..) | Origination::Stored(_) => false,
            };
        Ok((Self { is_no_local, default_outcome }, origination))
    }
}

impl Origination {
    fn read(attach: &Attach, source: &Source, filters: Filters, peer: &Peer, naming: &Naming) -> Result<Self, Fault> {
        let has = |capability| has_capability(&source.capabilities, capability);
        if source.dynamic {
            return Ok(Self::Dynamic { filters, is_topic: has("temporary-topic") });
        }
        let is_browser = source.distribution_mode == Some(DistributionMode::Copy);
        let is_queue = has("queue") || (source.distribution_mode == Some(DistributionMode::Move) && !has("topic"));
        let (is_shared, is_durable) = (has("shared"), source.durable != TerminusDurability::None);
        let (text, mut scratch) = (source.address.as_deref().unwrap_or_default(), String::new());
        Ok(match Address::read(text, is_queue, naming, &mut scratch)? {
            Address::Inbox(_) if is_shared || (is_durable && has("temporary-topic")) => {
                return Err(Fault::new(NOT_IMPLEMENTED, "a temporary topic has no shared or durable subscriptions"));
            }
            Address::Inbox(address) => Self::Temporary { address: address.to_owned(), filters, is_browser },
            Address::Queue(queue) if is_browser => Self::Browsing(QueueToOpen::of(queue, peer)?, filters),
            Address::Queue(queue) => Self::Selection(Box::new(queue.selection(
                peer.identity.as_deref(),
                filters,
                Consumer::MOST_IN_FLIGHT,
            )?)),
            Address::Topic(pattern) => {
                let selection = Box::new(Selection::new(pattern).filtered(filters));
                if !is_shared && !is_durable {
                    return Ok(Self::Selection(selection));
                }
                let name = subscription_name(attach, has("global"), is_durable, peer)?;
                Self::Subscription(Subscription { name, is_shared, is_durable }, selection)
            }
        })
    }
}

/// A subscription is named by its link, up to any `|`.
fn subscription_name(attach: &Attach, is_global: bool, is_durable: bool, peer: &Peer) -> Result<String, Fault> {
    let name = attach.name.split('|').next().unwrap_or_default();
    let name = if is_global { format!("global:{name}") } else { durable_name(&peer.container, name)? };
    Ok(if is_durable { name } else { format!("volatile:{name}") })
}

/// Also says whether no-local is among them.
fn read_filters(source: &Source) -> Result<(Filters, bool), Fault> {
    let (mut filters, mut is_no_local) = (Filters::new(), false);
    for (key, filter) in source.filter.iter().flatten().filter(|(_, filter)| **filter != Value::Null) {
        let unknown = || {
            let key = excerpt(key.as_str());
            Fault::new(NOT_IMPLEMENTED, format_args!("the filter {key} is not supported; give {}", SELECTOR.1))
        };
        let Value::Described(filter) = filter else { return Err(unknown()) };
        let is = |(code, name): (u64, &str)| match &filter.descriptor {
            Descriptor::Code(given) => *given == code,
            Descriptor::Name(given) => given.as_str() == name,
        };
        match &filter.value {
            _ if is(NO_LOCAL) => is_no_local = true,
            Value::String(selector) if is(SELECTOR) => {
                let read = read_selector(selector)?;
                filters.xpath.extend(read.xpath);
                filters.selector.extend(read.selector);
            }
            _ if is(SELECTOR) => return Err(Fault::new(INVALID_FIELD, "a selector must be a string")),
            _ => return Err(unknown()),
        }
    }
    Ok((filters, is_no_local))
}
