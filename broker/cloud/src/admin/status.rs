//! The brokers, for operators and for clients that are looking for one. Nothing here waits for another broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidings_core::cloud::{CatalogState, Member};
use tidings_routing::{LinkFigures, View};
use tidings_wire::admin::{BrokerId, BrokerInfo, BrokerState, CloudInfo, LinkInfo, Offer};
use tidings_wire::build;

use crate::member::Membership;
use crate::node::Shared;

impl Shared {
    pub(crate) fn offer(&self) -> Offer {
        let (own, broker) = (self.own_entry(), self.broker());
        let connections = broker.as_ref().map_or(0, |broker| broker.connections());
        let is_serving = broker.is_some() && !self.membership().is_some_and(|member| member.stands_back());
        let is_leaving = own.as_ref().is_some_and(|own| own.is_leaving);
        build!(Offer {
            name: own.map_or_else(|| self.setup.name.clone(), |own| own.name),
            urls: self.own_urls(),
            load: self.gauge.lock().read(connections, self.setup.limits.connections),
            is_open: is_serving && !is_leaving && !self.setup.cloud.discovery_only,
        })
    }

    pub(crate) fn offers(&self) -> Vec<Offer> {
        let (state, view, me) = (self.files.current(), self.view(), self.id());
        let others = state.members.iter().filter(|(id, _)| **id != me).map(|(id, member)| {
            let status = view.reachable.get(id).map(|remote| remote.status).unwrap_or_default();
            build!(Offer {
                name: member.name.clone(),
                urls: member.urls.clone(),
                load: status.load,
                is_open: status.is_open
            })
        });
        [self.offer()].into_iter().chain(others).collect()
    }

    pub(crate) fn describe(&self) -> CloudInfo {
        let (state, view, me, offer) = (self.files.current(), self.view(), self.id(), self.offer());
        let membership = self.membership();
        let mut members = state.members.clone();
        members.entry(me).or_insert_with(|| Member {
            name: offer.name,
            urls: offer.urls,
            votes: true,
            ..Member::default()
        });
        let name = |id: &BrokerId| members.get(id).map_or_else(|| format!("#{id}"), |member| member.name.clone());
        let shares = shares(&state, membership.as_deref());
        let seated = membership.as_ref().map(|it| it.ledger.status.borrow().voters.clone()).unwrap_or_default();

        let describe = |(&id, member): (&BrokerId, &Member)| {
            let remote = view.reachable.get(&id);
            let is_draining = match id == me {
                true => Some(membership.as_ref().is_some_and(|it| it.stands_back())),
                false => remote.map(|remote| remote.status.is_draining),
            };
            let (leads, replicas) = shares.get(&id).copied().unwrap_or_default();
            let links = membership.as_ref().filter(|_| id == me).map(|it| it.router.links().borrow().clone());
            let links = links.unwrap_or_default();
            build!(BrokerInfo {
                id: id,
                name: member.name.clone(),
                urls: member.urls.clone(),
                state: match (is_draining, member.is_leaving) {
                    (None, _) => BrokerState::Unreachable,
                    (Some(_), true) => BrokerState::Leaving,
                    (Some(true), _) => BrokerState::Draining,
                    (Some(false), _) => BrokerState::Up,
                },
                voter: if seated.is_empty() { member.votes } else { seated.contains(&id) },
                discovery_only: member.is_discovery_only,
                leads: leads,
                replicas: replicas,
                load: if id == me { offer.load } else { remote.map_or(0, |remote| remote.status.load) },
                via: remote.map(|remote| name(&remote.via)),
                links: links
                    .iter()
                    .filter(|it| it.is_up && view.reachable.contains_key(&it.to))
                    .map(|it| link(name(&it.to), it))
                    .collect(),
            })
        };
        build!(CloudInfo {
            cloud: state.cloud.clone(),
            asked: me,
            warden: membership.as_ref().map_or(Some(me), |member| member.warden()),
            brokers: members.iter().map(describe).collect(),
        })
    }

    fn view(&self) -> Arc<View> {
        self.membership().map(|member| member.router.view().borrow().clone()).unwrap_or_default()
    }

    /// A broker that advertises none to other brokers may still be reached by clients on its own machine.
    fn own_urls(&self) -> Vec<String> {
        let listening = self.setup.listeners.iter().map(|(url, _)| url.clone()).collect();
        let choices = [self.setup.cloud.advertise.clone(), self.urls.lock().clone(), listening];
        choices.into_iter().find(|urls| !urls.is_empty()).unwrap_or_default()
    }
}

/// How many topics each broker leads, and how many it is to keep.
fn shares(state: &CatalogState, member: Option<&Membership>) -> BTreeMap<BrokerId, (u64, u64)> {
    let mut shares = BTreeMap::<_, (u64, u64)>::new();
    for placed in state.placements().filter(|placed| placed.log.is_topic()) {
        placed.placement.brokers.iter().for_each(|&id| shares.entry(id).or_default().1 += 1);
        let leader = member.map_or(Some(BrokerId::FIRST), |member| member.leader_of(placed));
        leader.into_iter().for_each(|id| shares.entry(id).or_default().0 += 1);
    }
    shares
}

fn link(to: String, figures: &LinkFigures) -> LinkInfo {
    build!(LinkInfo {
        to: to,
        transport: figures.transport.to_owned(),
        rtt_us: figures.quality.round_trip.as_micros() as u64,
        loss: f64::from(figures.quality.loss_permille) / 1000.0,
        bandwidth: figures.quality.bandwidth,
        sent: figures.sent.lines + figures.sent.control,
        received: figures.received.lines + figures.received.control,
    })
}
