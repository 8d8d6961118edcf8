//! What begins and ends when this broker begins and ceases to lead a topic.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;

use super::Directory;
use crate::log::Holds;
use crate::state::Progress;
use crate::topic::Topic;

impl Directory {
    /// Opens the topic's desk with what its log says of the durables, and returns what they need kept.
    pub(crate) fn lead(
        &self,
        topic: &Arc<Topic>,
        recorded: HashMap<u64, Progress>,
        take_office: impl FnOnce(),
    ) -> Holds {
        if topic.holds_transactions() {
            return self.lead_transactions(topic, &recorded, take_office);
        }
        let holds = {
            // Under the lock, so that a durable that comes or goes meanwhile is dealt with once.
            let registry = self.registry.write();
            take_office();
            topic.desk.begin(topic.tenure_as_leader().unwrap_or_default(), recorded);
            for durable in registry.durables.values().filter(|durable| durable.covers(&topic.name)) {
                topic.desk.open(topic, durable.clone(), &self.this);
            }
            topic.desk.opened_all(if self.resources.peers.exist() { self.followed() } else { u64::MAX })
        };
        self.start_feeder(topic);
        holds
    }

    /// Sends the topic's consumers away, to attach again. Returns the steps that its log may lack.
    pub(crate) fn resign(&self, topic: &Topic, leave_office: impl FnOnce()) -> Bytes {
        let registry = &mut *self.registry.write();
        leave_office();
        let (consumers, steps) = topic.desk.resign();
        consumers.iter().for_each(|consumer| self.evict(registry, consumer, &topic.leader_changed()));
        steps
    }
}
