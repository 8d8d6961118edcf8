//! Multicast: a topic's messages go once to a group, for all the subscriptions that listen there.
//!
//! A *cast* is one more reader of its topic, whose deliveries the `caster` sends. A subscription keeps its own reader,
//! which `tuning` sets aside while the client says that the group serves it. The client drops what it gets both ways,
//! so nothing here needs to agree on a position. `docs/multicast.md` has the whole.

mod caster;
mod lag;
mod tuning;

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidings_transport::mcast::{Group, Station};
use tidings_wire::cast::{AnyPass, Invitation};
use tidings_wire::{Code, LogName, Notice, PublicKey, Refusal, build};

use self::caster::Caster;
pub(crate) use self::tuning::Tunings;
use crate::Event;
use crate::access::{Principal, denied};
use crate::client::Client;
use crate::directory::Directory;
use crate::subscription::Subscription;
use crate::topic::Topic;

/// Each holds a sender's window, and as much of the log as any client does.
const MOST_CASTS: usize = 64;

type Channel = (Group, LogName);

/// One lock for all, so that no pass is given between a review's look at the grants and its end of the cast.
#[derive(Default)]
pub(crate) struct Casts(Mutex<HashMap<Channel, Cast>>);

struct Cast {
    topic: Arc<Topic>,
    caster: Caster,
    /// By the id of the subscription: its client, and its key there.
    members: HashMap<u64, (Arc<Client>, u64)>,
    /// All who were ever given its pass, since they can read it whether or not they are members.
    holders: HashMap<PublicKey, Arc<Principal>>,
}

/// A subscription's place among a cast's members. The cast ends when the last is dropped.
struct Membership {
    casts: Arc<Casts>,
    channel: Channel,
    subscription: u64,
}

impl Casts {
    /// Makes the subscription a member of its topic's cast, which is begun if need be, and sends it the pass.
    fn invite(
        self: &Arc<Self>,
        directory: &Directory,
        station: &Station,
        subscription: &Subscription,
        topic: &Arc<Topic>,
    ) -> Result<Membership, Refusal> {
        let (mut casts, channel, client) = (self.0.lock(), (station.group(), topic.log), &subscription.client);
        if let Some(principal) = client.principal.as_ref().filter(|it| !may_hear(it, topic)) {
            return Err(denied(format_args!(
                "the group carries whole topics, and `{}` is granted only a part; a grant of {}/** would admit it",
                principal.name, topic.name
            )));
        }
        if !casts.contains_key(&channel) {
            if casts.len() >= MOST_CASTS {
                let cause =
                    format_args!("the broker already sends {MOST_CASTS} topics to the group, which is its most");
                return Err(Refusal::new(Code::Limit, cause));
            }
            let (caster, (members, holders)) = (Caster::start(directory, station, topic)?, Default::default());
            casts.insert(channel, Cast { topic: topic.clone(), caster, members, holders });
        }
        let cast = casts.get_mut(&channel).expect("it was there, or has just been made");
        cast.members.insert(subscription.id, (client.clone(), subscription.key));
        cast.holders.extend(client.principal.iter().map(|principal| (principal.key, principal.clone())));
        subscription.notify(Notice::Invited(Box::new(build!(Invitation {
            log: topic.log,
            topic: topic.name.clone(),
            pass: AnyPass::new(&cast.caster.greet()),
            limits: (&directory.resources.limits).into(),
        }))));
        Ok(Membership { casts: self.clone(), channel, subscription: subscription.id })
    }

    /// Ends the casts that somebody can read who no longer may. Their members ask again, and so get new keys.
    pub(crate) fn review(&self) {
        let cause = Refusal::new(Code::Unavailable, "the group's key has changed");
        self.end(|cast| cast.holders.values().any(|holder| !may_hear(holder, &cast.topic)), &cause);
    }

    fn end(&self, is_over: impl Fn(&Cast) -> bool, cause: &Refusal) {
        for (_, Cast { topic, members, .. }) in self.0.lock().extract_if(|_, cast| is_over(cast)) {
            for (client, key) in members.into_values() {
                client.send(Event::Notice(key, uninvited(&topic, cause.clone())));
            }
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut casts = self.casts.0.lock();
        if let Some(cast) = casts.get_mut(&self.channel)
            && cast.members.remove(&self.subscription).is_some()
            && cast.members.is_empty()
        {
            casts.remove(&self.channel);
        }
    }
}

fn may_hear(principal: &Principal, topic: &Topic) -> bool {
    caster::whole(topic).is_ok_and(|whole| principal.standing().scope(&whole) == Ok(None))
}

fn uninvited(topic: &Topic, refusal: Refusal) -> Notice {
    Notice::Uninvited { log: topic.log, topic: topic.name.clone(), refusal }
}
