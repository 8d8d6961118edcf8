//! A cloud of brokers, and the loop that makes things happen to them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use foldhash::quality::{FixedState, FoldHasher};
use tidings_store::LogId;
use tidings_wire::admin::BrokerId;

use crate::agenda::{Agenda, Event, between, ms};
use crate::bug::Bug;
use crate::catalog::Revision;
use crate::clients::Clients;
use crate::drive::Drive;
use crate::network::Network;
use crate::operator::Operator;
use crate::process::{Connection, Input, Process, Signal};
use crate::scenario::{Scenario, pick};
use crate::simulated_disk::Loss;
use crate::summary::Summary;
use crate::witness::{Breach, Witness};

/// Hundreds of times what a broker needs for a whole run.
const MOST_EVENTS_A_BROKER: usize = 500_000;

pub(crate) struct World {
    pub(crate) around: Surroundings,
    pub(crate) brokers: BTreeMap<BrokerId, Broker>,
    pub(crate) revisions: Vec<Rc<Revision>>,
    pub(crate) operator: Operator,
}

/// All that is outside the brokers.
pub(crate) struct Surroundings {
    pub(crate) scenario: Scenario,
    pub(crate) agenda: Agenda,
    pub(crate) random: Rng,
    pub(crate) network: Network,
    pub(crate) clients: Clients,
    pub(crate) witness: Witness,
    pub(crate) traffic: Traffic,
    pub(crate) summary: Summary,
    /// The positions in the receipts that the input in hand has led to.
    pub(crate) promised: Vec<(LogId, u64)>,
    /// Of 100 packets of replication, so many are lost, late or doubled after they leave their lines.
    pub(crate) mischief: u8,
    /// Takes in the time and the receiver of every input, and the length of every packet.
    pub(crate) digest: FoldHasher<'static>,
    bug: Option<Bug>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// Those of replication.
    pub(crate) packets: u64,
    /// Of all packets on all links.
    pub(crate) bytes: u64,
}

#[derive(Default)]
pub(crate) struct Broker {
    pub(crate) drive: Drive,
    /// The latest revision of the catalog that it has.
    pub(crate) revision: usize,
    pub(crate) process: Option<Process>,
    /// While it is paused, all that has come for it.
    held: Option<Vec<Input>>,
    /// Whether its machine refuses connections, rather than ignoring them, while it does not run.
    has_power: bool,
}

impl Broker {
    pub(crate) fn running(&self) -> Option<&Process> {
        self.process.as_ref().filter(|_| self.held.is_none())
    }
}

impl Surroundings {
    pub(crate) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub(crate) fn one_in(&mut self, period: u32) -> bool {
        self.random.u32(..period) == 0
    }

    pub(crate) fn signal(&mut self, from: BrokerId, connection: Connection, signal: Signal) {
        if let Signal::Packet(packet) = &signal {
            self.traffic.bytes += packet.len() as u64;
            self.digest.write_usize(packet.len());
        }
        let arrival =
            |signal| Event::At(connection.peer, Input::Signal(Connection { peer: from, ..connection }, signal));
        let [first, second] = self.network.carry(self.agenda.now(), from, connection.peer);
        if let (Some(delay), Signal::Packet(_)) = (second, &signal) {
            self.agenda.after(delay, arrival(signal.clone()));
        }
        if let Some(delay) = first {
            self.agenda.after(delay, arrival(signal));
        }
    }
}

impl World {
    /// It has no broker yet.
    pub(crate) fn new(scenario: Scenario, mut random: Rng, bug: Option<Bug>) -> Self {
        let around = Surroundings {
            network: Network::new(scenario.shape, scenario.delays, random.fork()),
            scenario,
            agenda: Agenda::default(),
            random,
            clients: Clients::default(),
            witness: Witness::default(),
            traffic: Traffic::default(),
            summary: Summary::default(),
            promised: Vec::new(),
            mischief: 0,
            digest: FixedState::default().build_hasher(),
            bug,
        };
        Self { around, brokers: BTreeMap::new(), revisions: Vec::new(), operator: Operator::default() }
    }

    pub(crate) fn now(&self) -> Duration {
        self.around.agenda.now()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.around.witness.breach.is_some()
    }

    pub(crate) fn catalog(&self) -> &Revision {
        self.revisions.last().expect("a cloud is founded before it runs")
    }

    pub(crate) fn any_broker(&mut self) -> BrokerId {
        *self.around.random.choice(self.brokers.keys()).expect("the last broker never leaves")
    }

    pub(crate) fn any_loss(&mut self) -> Loss {
        pick(&mut self.around.random, &[Loss::Drop, Loss::Drop, Loss::Tear, Loss::Zero])
    }

    /// Stops early at a breach.
    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        while !self.has_failed()
            && let Some(event) = self.around.agenda.next_by(end)
        {
            self.happen(event);
            self.around.summary.events += 1;
            if self.around.summary.events > MOST_EVENTS_A_BROKER * self.around.scenario.brokers as usize {
                self.around.witness.object(Breach::Restless, "the brokers never stop working");
            }
        }
    }

    /// Runs in steps until there is no `complaint`, and says how long that took. Past `limit`, the last one is a breach.
    pub(crate) fn run_until(
        &mut self,
        step: Duration,
        limit: Duration,
        mut complaint: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Duration {
        let began = self.now();
        while !self.has_failed()
            && let Err(complaint) = complaint(self)
        {
            if self.now() > began + limit {
                self.around.witness.object(Breach::Stuck, format_args!("after {limit:?}, {complaint}"));
            }
            self.run_for(step);
        }
        self.now() - began
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::At(id, input) => self.deliver(id, input),
            Event::Boot(id) => self.boot(id),
            Event::Resume(id) => self.resume(id),
            Event::MendDisk(id) => self.mend_disk(id),
            Event::Drained(id) => self.crash(id, None, ms(200)),
            Event::Learn(id, revision) => self.learn(id, revision),
            Event::Producer(place) => self.produce(place),
            Event::Subscriber(place) => self.subscribe(place),
            Event::Operator => self.operate(),
        }
    }

    pub(crate) fn deliver(&mut self, id: BrokerId, input: Input) {
        let (Some(broker), around) = (self.brokers.get_mut(&id), &mut self.around) else { return };
        (around.agenda.now(), id).hash(&mut around.digest);
        match (&mut broker.process, &mut broker.held, input) {
            (Some(_), Some(held), input) => held.push(input),
            (Some(process), None, input) => {
                tracing::info_span!("broker", id = id.0).in_scope(|| process.handle(around, input));
                let has_stopped = broker.drive.has_stopped();
                while let Some((log, position)) = self.around.promised.pop() {
                    if let Err(complaint) = self.check_held_by_all(id, log, position) {
                        self.around.witness.object(Breach::TooFewCopies, complaint);
                    }
                }
                if has_stopped {
                    let loss = self.any_loss();
                    self.crash(id, Some(loss), ms(1000));
                }
            }
            (None, _, Input::Signal(connection, Signal::Dial(_) | Signal::Packet(_))) if broker.has_power => {
                around.signal(id, connection, Signal::Closed);
            }
            (None, ..) => {}
        }
    }

    pub(crate) fn boot(&mut self, id: BrokerId) {
        let Some(broker) = self.brokers.get_mut(&id).filter(|broker| broker.process.is_none()) else { return };
        if self.operator.keeps_off(id) {
            return self.around.agenda.after(ms(100), Event::Boot(id));
        }
        tracing::info!(%id, "start");
        if self.around.has(Bug::LyingDisks) {
            broker.drive.ignore_syncs();
        }
        match Process::start(&mut self.around, id, &broker.drive) {
            Ok(process) => broker.process = Some(process),
            Err(error) => self.around.witness.object(Breach::Stuck, format_args!("{id} cannot start: {error}")),
        }
        let catalog = self.revisions[broker.revision].clone();
        self.deliver(id, Input::Catalog(catalog));
    }

    /// Ends a broker, by a loss of power if there is a `loss`, and starts it again within `downtime`.
    pub(crate) fn crash(&mut self, id: BrokerId, loss: Option<Loss>, downtime: Duration) {
        let (Some(broker), around) = (self.brokers.get_mut(&id), &mut self.around) else { return };
        tracing::info!(%id, ?loss, "crash");
        // The disk goes first, so that nothing is written as the machines are dropped.
        broker.drive.restart(loss, &mut around.random);
        (broker.held, broker.has_power) = (None, loss.is_none());
        if let Some(process) = broker.process.take() {
            around.summary.crashes += 1;
            if loss.is_none() {
                process.close_connections(around);
            }
            around.agenda.after(between(&mut around.random, ms(0), downtime), Event::Boot(id));
        }
    }

    pub(crate) fn pause(&mut self, id: BrokerId, time: Duration) {
        if let Some(broker) = self.brokers.get_mut(&id).filter(|broker| broker.running().is_some()) {
            broker.held = Some(Vec::new());
            self.around.agenda.after(time, Event::Resume(id));
        }
    }

    pub(crate) fn resume(&mut self, id: BrokerId) {
        let held = self.brokers.get_mut(&id).and_then(|broker| broker.held.take());
        held.into_iter().flatten().for_each(|input| self.deliver(id, input));
    }

    pub(crate) fn mend_disk(&mut self, id: BrokerId) {
        if let Some(broker) = self.brokers.get_mut(&id) {
            broker.drive.mend();
            broker.process.iter_mut().for_each(|process| process.disk_time = self.around.scenario.disk_time);
        }
    }

    fn learn(&mut self, id: BrokerId, revision: usize) {
        let Some(broker) = self.brokers.get_mut(&id).filter(|broker| broker.revision < revision) else { return };
        if broker.running().is_none() {
            return self.around.agenda.after(ms(300), Event::Learn(id, revision));
        }
        tracing::info!(%id, revision, "learns");
        broker.revision = revision;
        self.deliver(id, Input::Catalog(self.revisions[revision].clone()));
    }
}
