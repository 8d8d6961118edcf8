//! The faults, and whom they strike.

use std::collections::BTreeSet;

use tidings_store::LogId;
use tidings_wire::admin::BrokerId;

use crate::agenda::{Event, between, ms};
use crate::drive::Damage;
use crate::network::{Trouble, Weather};
use crate::process::Input;
use crate::scenario::pick;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Packets are lost, late, doubled and reordered.
    FoulWeather,
    /// The same, to replication's packets after they have left their lines.
    Mischief,
    Partition,
    OneWayPartition,
    /// Single paths are cut, each in one direction.
    BrokenPaths,
    Stall,
    Kill,
    PowerLoss,
    /// Between two changes to the disk.
    PowerLossInMidWrite,
    /// Every broker loses power at once.
    Blackout,
    Pause,
    /// It hands over what it leads, and restarts.
    Drain,
    SlowDisk,
    FullDisk,
    FailedSync,
    /// To the files of a broker that has lost power.
    Damage,
    /// A bit flips under a broker that runs.
    Rot,
    Join,
    Leave,
    /// A broker is lost for good, and removed by force.
    Destruction,
    ReplicaChange,
    /// One replica of a topic survives, and it is recovered.
    Disaster,
}

pub(crate) const FAULTS: [Fault; 22] = {
    use Fault::*;
    [
        FoulWeather,
        Mischief,
        Partition,
        OneWayPartition,
        BrokenPaths,
        Stall,
        Kill,
        PowerLoss,
        PowerLossInMidWrite,
        Blackout,
        Pause,
        Drain,
        SlowDisk,
        FullDisk,
        FailedSync,
        Damage,
        Rot,
        Join,
        Leave,
        Destruction,
        ReplicaChange,
        Disaster,
    ]
};

impl Fault {
    /// Whether it can take synced entries from a replica that stays in its group.
    pub(crate) fn destroys(self) -> bool {
        matches!(self, Self::FailedSync | Self::Damage | Self::Rot)
    }
}

impl World {
    pub(crate) fn storm(&mut self) {
        let end = self.now() + self.around.scenario.storm;
        while self.now() < end && !self.has_failed() {
            let lull = between(&mut self.around.random, ms(0), self.around.scenario.lull);
            self.run_for(lull);
            if self.around.random.bool() {
                self.wait_for_a_write();
            }
            let fault = pick(&mut self.around.random, &self.around.scenario.faults);
            self.strike(fault);
        }
    }

    /// Ends every fault. Damage stays, for the brokers to mend.
    pub(crate) fn heal(&mut self) {
        tracing::info!("healing");
        self.around.network.heal();
        self.around.mischief = 0;
        for id in self.brokers.keys().copied().collect::<Vec<_>>() {
            self.mend_disk(id);
            self.resume(id);
            self.boot(id);
        }
    }

    pub(crate) fn black_out(&mut self) {
        for id in self.brokers.keys().copied().collect::<Vec<_>>() {
            let loss = self.any_loss();
            self.crash(id, Some(loss), ms(600));
        }
    }

    /// Groups are idle most of the time, and a fault finds most in one that is not.
    fn wait_for_a_write(&mut self) {
        let (packets, end) = (self.around.traffic.packets, self.now() + ms(300));
        let (step, enough) = (self.around.scenario.disk_time / 2, self.around.random.u64(1..8));
        while self.around.traffic.packets < packets + enough && self.now() < end && !self.has_failed() {
            self.run_for(step);
        }
    }

    fn strike(&mut self, fault: Fault) {
        let logs = self.catalog().logs();
        let log = pick(&mut self.around.random, &logs[usize::from(fault == Fault::Disaster)..]);
        let leader = self.around.witness.last_leader(log).filter(|id| self.brokers.contains_key(id));
        let victim = leader.filter(|_| self.around.random.bool()).unwrap_or_else(|| self.any_broker());
        let longest = ms(pick(&mut self.around.random, &[300, 1500, 4000]));
        let time = between(&mut self.around.random, ms(0), longest);
        tracing::info!(?fault, %victim, log.topic, ?time, "fault");
        match fault {
            Fault::FoulWeather | Fault::Partition | Fault::OneWayPartition | Fault::BrokenPaths | Fault::Stall => {
                let (paths, weather) = (self.paths(fault, victim), self.weather(fault));
                self.around.network.add(Trouble { paths, weather, until: self.around.agenda.now() + time });
            }
            Fault::Mischief => self.around.mischief = pick(&mut self.around.random, &[0, 5, 30]),
            Fault::Kill => self.crash(victim, None, time),
            Fault::PowerLoss | Fault::Damage => {
                let loss = self.any_loss();
                self.crash(victim, Some(loss), time);
                if fault == Fault::Damage {
                    let kinds = [Damage::Flip, Damage::CutShort, Damage::LoseFile, Damage::Wipe];
                    let damage = pick(&mut self.around.random, &kinds);
                    self.damage(victim, log, damage);
                }
            }
            Fault::Rot => self.damage(victim, log, Damage::Flip),
            Fault::Blackout => self.black_out(),
            Fault::Pause => self.pause(victim, time),
            Fault::Drain => {
                self.deliver(victim, Input::Drain);
                self.around.agenda.after(time, Event::Drained(victim));
            }
            Fault::PowerLossInMidWrite | Fault::SlowDisk | Fault::FullDisk | Fault::FailedSync => {
                self.trouble_disk(fault, victim, log);
                self.around.agenda.after(time, Event::MendDisk(victim));
            }
            Fault::Join => self.join(),
            Fault::Leave => self.leave(victim),
            Fault::Destruction => self.destroy(victim),
            Fault::ReplicaChange => self.change_replicas(log),
            Fault::Disaster if self.operator.is_recovering() => {}
            Fault::Disaster => self.strike_disaster(log),
        }
    }

    fn paths(&mut self, fault: Fault, victim: BrokerId) -> BTreeSet<(BrokerId, BrokerId)> {
        let (ids, random) = (self.brokers.keys().copied(), &mut self.around.random);
        let side: BTreeSet<_> = ids.clone().filter(|&id| id == victim || random.u8(..4) == 0).collect();
        let (is_outward, is_everywhere) = (random.bool(), random.bool());
        let is_struck = |(from, to): &(BrokerId, BrokerId)| match fault {
            Fault::BrokenPaths => random.u8(..3) == 0,
            Fault::FoulWeather if is_everywhere => true,
            Fault::OneWayPartition => side.contains(from) == is_outward && side.contains(to) != is_outward,
            _ => side.contains(from) != side.contains(to),
        };
        let all = ids.clone().flat_map(|from| ids.clone().map(move |to| (from, to)));
        all.filter(|(from, to)| from != to).filter(is_struck).collect()
    }

    fn weather(&mut self, fault: Fault) -> Weather {
        let random = &mut self.around.random;
        match fault {
            Fault::FoulWeather => Weather::Foul(pick(random, &[2, 10, 30]), ms(pick(random, &[5, 100, 1000]))),
            Fault::Stall => Weather::Stall,
            _ => Weather::Cut,
        }
    }

    fn trouble_disk(&mut self, fault: Fault, victim: BrokerId, log: LogId) {
        let Some(broker) = self.brokers.get_mut(&victim) else { return };
        let Some(process) = &mut broker.process else { return };
        match fault {
            Fault::PowerLossInMidWrite => broker.drive.stop_after(self.around.random.u64(..20)),
            Fault::SlowDisk => process.disk_time = ms(200),
            Fault::FullDisk => broker.drive.fill(self.around.random.u64(..2000)),
            // What a failed sync should have written can be read until the power goes, which makes it damage.
            _ if self.operator.allow_damage(log, victim) => broker.drive.fail_next_sync(log),
            _ => {}
        }
    }

    fn damage(&mut self, victim: BrokerId, log: LogId, damage: Damage) {
        if self.operator.allow_damage(log, victim) {
            self.brokers[&victim].drive.damage(log, damage, &mut self.around.random);
            self.around.summary.damages += 1;
        }
    }
}
