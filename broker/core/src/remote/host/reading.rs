//! Keeps the stand-ins of another broker's relay.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Notice, Refusal, Timestamp};

use super::{caller, dispatch_until_letter};
use crate::client::Client;
use crate::directory::Directory;
use crate::remote::letter::Correspondence;
use crate::remote::relay::{Order, StandIn};
use crate::session::compile;
use crate::subscription::{Role, Subscription, Terms, Window};
use crate::topic::{Attach, Origin, Topic};
use crate::{Event, Events};

pub(super) async fn serve(
    directory: &Directory,
    topic: Arc<Topic>,
    from: BrokerId,
    mut line: Correspondence,
) -> Option<()> {
    let client = directory.own_client(caller(directory, from, "relay"));
    let (mut events, mut stand_ins) = (Events::new(client.clone()), HashMap::<u32, Arc<Subscription>>::new());
    let is_wanted =
        |event: &Event| !matches!(event, Event::Notice(_, Notice::Covered { .. } | Notice::Subscribed { .. }));
    let relaying = async {
        loop {
            let gone = match dispatch_until_letter(&mut line, &mut events, is_wanted).await?.0 {
                // It has come round in a circle, as it can while brokers disagree about routes or the leader.
                Order::Attach(_, wanted) if usize::from(wanted.hops) > directory.resources.peers.reachable().len() => {
                    topic.reroute().await;
                    return None;
                }
                Order::Attach(key, wanted) => match attach(directory, &topic, &client, key, *wanted).await {
                    Ok(subscription) => stand_ins.insert(key, subscription),
                    Err(refusal) => {
                        client.send(Event::Notice(key.into(), Notice::Refused(refusal)));
                        None
                    }
                },
                Order::Credit(key, bytes) => {
                    stand_ins.get(&key).inspect(|subscription| subscription.grant(bytes));
                    None
                }
                Order::Detach(key) => stand_ins.remove(&key),
            };
            if let Some(subscription) = gone {
                detach(&topic, &subscription).await;
            }
        }
    };
    let ended = tokio::select! {
        ended = relaying => ended,
        () = topic.stopped() => None,
    };
    drop(line);
    for subscription in stand_ins.into_values() {
        detach(&topic, &subscription).await;
    }
    ended
}

async fn attach(
    directory: &Directory,
    topic: &Arc<Topic>,
    client: &Arc<Client>,
    key: u32,
    StandIn { pattern, filters, times, next, last, credit, hops }: StandIn,
) -> Result<Arc<Subscription>, Refusal> {
    let resources = &directory.resources;
    if resources.peers.stand_ins.load(Relaxed) >= resources.limits.subscriptions as u64 {
        let what =
            format_args!("the number of subscriptions relayed to `{}`", resources.peers.name_of(resources.peers.me));
        return Err(Refusal::limit(what, resources.limits.subscriptions, "limits.subscriptions"));
    }
    let window = times.map(|(clock, from, to)| {
        let times = Timestamp::from_micros(from)..=Timestamp::from_micros(to);
        Box::new(Window { first_position: 0.into(), clock, times })
    });
    let terms = Terms {
        client: client.clone(),
        key: key.into(),
        filter: Arc::new(compile(resources, pattern.parse()?, filters).await?),
        window,
        credit: Some(credit),
        role: if last.is_some() { Role::Replay } else { Role::Live },
    };
    let mut subscription = Subscription::new(directory.next_subscription_id(), 0, 1, terms);
    subscription.hops = hops;
    let subscription = Arc::new(subscription);
    resources.peers.stand_ins.fetch_add(1, Relaxed);
    topic.attach(Attach::new(topic.clone(), subscription.clone(), Origin::At(next), last)).await;
    subscription.topic_attached();
    Ok(subscription)
}

async fn detach(topic: &Topic, subscription: &Subscription) {
    topic.resources.peers.stand_ins.fetch_sub(1, Relaxed);
    subscription.close();
    topic.detach(subscription.id).await;
}
