//! How a cloud begins: its members, its topics, and the messages that some had while they were one broker's own.

use std::rc::Rc;

use tidings_cloud::plan::Presence;
use tidings_core::cloud::Placement;
use tidings_core::simulation::{Admission, Ledger};
use tidings_store::{LogId, StoreError};
use tidings_wire::admin::BrokerId;

use crate::agenda::{Event, between, ms};
use crate::catalog::{CATALOG, Present, Revision};
use crate::clients::record;
use crate::history::Key;
use crate::world::{Broker, World};

/// The producer of the messages that a log had before it was replicated.
const EARLY_PRODUCER: u8 = u8::MAX;

impl World {
    /// Topics `have_pasts`, or are all new.
    pub(crate) fn found(&mut self, have_pasts: bool) {
        let mut catalog = Revision::default();
        (1..=self.around.scenario.brokers).for_each(|id| self.add_broker(&mut catalog, BrokerId(id)));
        let present: Present = self.brokers.keys().map(|&id| (id, Presence::Up)).collect();
        self.give_past(CATALOG, BrokerId::FIRST, 1).expect("a new disk is sound");
        for (topic, (replicas, acks)) in (1..).zip(self.around.scenario.topics.clone()) {
            let (log, maker) = (LogId { topic, shard: 0 }, self.any_broker());
            let earlier = (have_pasts && self.around.one_in(3)).then(|| Placement::alone_on(maker));
            if earlier.is_some() {
                let messages = self.around.random.u64(..8);
                self.give_past(log, maker, messages).expect("a new disk is sound");
            }
            let placed = catalog.roster(&present).place(&mut catalog.tally(), maker, earlier.as_ref(), replicas, acks);
            catalog.topics.insert(log, placed.expect("there are brokers enough"));
        }
        catalog.amend(&present, &Default::default());
        tracing::info!(?catalog);
        self.revisions.push(Rc::new(catalog));
    }

    /// It starts from the next revision, which is to be this one.
    pub(crate) fn add_broker(&mut self, catalog: &mut Revision, id: BrokerId) {
        let around = &mut self.around;
        catalog.admit(id, around.network.listens(id));
        around.network.plug_in(id);
        around.agenda.after(between(&mut around.random, ms(0), ms(50)), Event::Boot(id));
        self.brokers.insert(id, Broker::default());
        self.brokers.entry(id).and_modify(|broker| broker.revision = self.revisions.len());
    }

    fn give_past(&mut self, log: LogId, broker: BrokerId, messages: u64) -> Result<(), StoreError> {
        let (folder, witness) = (self.brokers[&broker].drive.mount()?, &mut self.around.witness);
        let mut store = folder.open_disk_log(log, self.around.scenario.replication.segment_size)?;
        let mut ledger = Ledger::new();
        for number in 1..=messages {
            let key = Key { producer: EARLY_PRODUCER, number };
            let Admission::New(mut entry) = ledger.admit(&record(key, 100), number, number) else {
                unreachable!("each sequence is above the last");
            };
            (entry.term, entry.index, entry.first_position) = (1, number, number);
            store.append(std::slice::from_ref(&entry))?;
            store.sync()?;
            store.set_commit_mark(number)?;
            ledger.apply(&entry, true);
            witness.commits(log, broker, &entry);
            witness.receipt(log, key, number);
            if self.around.random.u8(..3) == 0 {
                store.save_checkpoint(&ledger.checkpoint())?;
            }
        }
        store.sync()
    }
}
