//! What a cloud of some size costs in traffic, and how long it takes to get over a change.

use std::time::Duration;

use fastrand::Rng;
use tidings_wire::admin::BrokerId;

use crate::agenda::ms;
use crate::network::{Trouble, Weather};
use crate::scenario::Scenario;
use crate::simulated_disk::Loss;
use crate::world::World;

const STEP: Duration = ms(2);
const LIMIT: Duration = Duration::from_secs(60);
/// Traffic is counted for this long, whether the cloud is idle or changes.
const WINDOW: Duration = Duration::from_secs(10);
const FOREVER: Duration = Duration::from_secs(1 << 30);

/// Each figure with its name and unit.
pub(crate) type Figures = Vec<(String, f64)>;

pub(crate) fn measure(brokers: u64, seed: u64) -> Result<Figures, String> {
    let mut world = World::new(Scenario::calm(brokers), Rng::with_seed(seed), None);
    let mut figures = Figures::new();
    world.found(false);
    let start = world.observe(|world| world.check_all_run().and_then(|()| world.check_routes(|_, _| false)));
    world.run_for(WINDOW);

    let (bytes, packets) = (world.around.traffic.bytes, world.around.traffic.packets);
    world.run_for(WINDOW);
    let idle = (world.around.traffic.bytes - bytes) as f64;
    let each = |bytes: f64| bytes / brokers as f64;
    let links = world.brokers.values().filter_map(|broker| broker.running()).flat_map(|it| it.router.links());
    figures.push(("links a broker".into(), each(links.filter(|link| link.is_up).count() as f64)));
    figures.push(("idle: bytes a second from a broker".into(), each(idle) / WINDOW.as_secs_f64()));
    figures.push(("idle: packets of replication".into(), (world.around.traffic.packets - packets) as f64));
    let mut note = |name: &str, change: Change| {
        figures.push((format!("{name}: ms until routes"), change.routes.as_secs_f64() * 1000.0));
        figures.push((format!("{name}: ms until leaders"), change.leaders.as_secs_f64() * 1000.0));
        figures.push((format!("{name}: bytes from a broker, beyond idle"), each(change.bytes as f64 - idle)));
    };
    note("start", start);

    let (one, other) = world.any_link().ok_or("no broker has a link")?;
    let paths = [(one, other), (other, one)];
    world.around.network.add(Trouble { paths: paths.into(), weather: Weather::Cut, until: FOREVER });
    note("a link falls silent", world.observe(|world| world.check_routes(|from, to| paths.contains(&(from, to)))));
    world.around.network.heal();

    for (name, loss) in [("a broker is killed", None), ("a broker loses power", Some(Loss::Drop))] {
        world.run_for(WINDOW);
        let victim = world.any_broker();
        world.crash(victim, loss, FOREVER);
        note(name, world.observe(|world| world.check_routes(|_, _| false)));
        world.boot(victim);
    }
    world.around.witness.breach.map_or(Ok(figures), |(breach, detail)| Err(format!("{breach:?}: {detail}")))
}

/// The times are counted from the change.
struct Change {
    routes: Duration,
    leaders: Duration,
    bytes: u64,
}

impl World {
    fn observe(&mut self, check_routes: impl Fn(&Self) -> Result<(), String>) -> Change {
        let (began, bytes) = (self.now(), self.around.traffic.bytes);
        let (mut routes, mut leaders) = (None, None);
        self.run_until(STEP, LIMIT, |world| {
            let (time, logs) = (world.now() - began, world.catalog().logs());
            let (routed, led) = (check_routes(world), logs.into_iter().try_for_each(|log| world.check_led(log)));
            routes = routed.is_ok().then(|| routes.unwrap_or(time));
            leaders = led.is_ok().then(|| leaders.unwrap_or(time));
            routed.and(led)
        });
        self.run_for((began + WINDOW).saturating_sub(self.now()));
        let (routes, leaders) = (routes.unwrap_or(LIMIT), leaders.unwrap_or(LIMIT));
        Change { routes, leaders, bytes: self.around.traffic.bytes - bytes }
    }

    /// One that is in use.
    fn any_link(&mut self) -> Option<(BrokerId, BrokerId)> {
        let one = self.any_broker();
        let remote = self.around.random.choice(self.brokers[&one].running()?.router.view().reachable.values())?;
        Some((one, remote.via))
    }
}
