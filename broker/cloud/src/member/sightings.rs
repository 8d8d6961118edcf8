//! Tells the log, by name, of brokers that come and go.

use std::collections::BTreeMap;

use tidings_core::cloud::Member;
use tidings_wire::admin::BrokerId;

use crate::plan::Presence;

type Present = BTreeMap<BrokerId, Presence>;

#[derive(Debug, PartialEq, Eq)]
enum Sighting {
    Reached,
    /// It had said that it would go.
    Stopped,
    Lost,
}

pub(super) fn log(members: &BTreeMap<BrokerId, Member>, me: BrokerId, before: &Present, now: &Present) {
    for (id, member) in members.iter().filter(|(id, _)| **id != me) {
        let (broker, name) = (id.0, &member.name);
        match sighting(member, before.get(id), now.get(id)) {
            Some(Sighting::Reached) => tracing::info!(broker, ?name, "a broker can be reached"),
            Some(Sighting::Stopped) => tracing::info!(broker, ?name, "a broker has stopped"),
            Some(Sighting::Lost) => tracing::warn!(broker, ?name, "a broker cannot be reached"),
            None => {}
        }
    }
}

fn sighting(member: &Member, before: Option<&Presence>, now: Option<&Presence>) -> Option<Sighting> {
    match (before, now) {
        (None, Some(_)) => Some(Sighting::Reached),
        (Some(Presence::Up), None) if !member.is_leaving => Some(Sighting::Lost),
        (Some(_), None) => Some(Sighting::Stopped),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_broker_that_goes_unannounced_is_lost() {
        let (member, up, draining) = (Member::default(), Some(&Presence::Up), Some(&Presence::Draining));
        assert_eq!(sighting(&member, None, draining), Some(Sighting::Reached));
        assert_eq!(sighting(&member, draining, up), None);
        assert_eq!(sighting(&member, up, None), Some(Sighting::Lost));
        assert_eq!(sighting(&member, draining, None), Some(Sighting::Stopped));
        assert_eq!(sighting(&Member { is_leaving: true, ..member }, up, None), Some(Sighting::Stopped));
    }
}
