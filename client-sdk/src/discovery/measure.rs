//! Measuring the way to brokers, and putting them in order.

use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use hashbrown::HashSet;
use tidings_transport::Endpoint;
use tokio::time::{Instant, timeout};

use super::{Availability, Candidate, Lead, Path};
use crate::dialer::{Caller, Line, dial};
use crate::probe::Probe;

/// How long a broker that another has named may take to welcome or to answer.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(2);

/// A broker gets this many pings, or on a slow path as many as fit in the time, but never under the fewest.
const MOST_PINGS: usize = 20;
const FEWEST_PINGS: usize = 3;
const PINGING: Duration = Duration::from_millis(400);
/// TCP hides a loss, but waits at least this long before it mends a lone one.
const RESENDING: Duration = Duration::from_millis(200);

const BURST: usize = 128 << 10;
/// A burst that takes longer is taken to have taken this.
const LONGEST_BURST: Duration = Duration::from_millis(500);

/// What any broker is taken to need for a message, so that among near ones the load decides.
const SERVICE_TIME: Duration = Duration::from_millis(2);
const TYPICAL_MESSAGE: f64 = 16_384.0;

/// Takes out at most that many, of the open and least loaded. One is known to be within reach, if any open one is,
/// since the others may be idle because nobody can reach them.
pub(super) fn shortlist(leads: &mut Vec<Lead>, most: usize) -> Vec<Lead> {
    let mut seen = HashSet::new();
    leads.sort_by_key(|lead| !lead.has_answered);
    leads.retain(|lead| seen.insert((lead.cloud.clone(), lead.offer.name.clone())));
    // So that equals share the clients.
    fastrand::shuffle(leads);
    leads.sort_by_key(|lead| (!lead.offer.is_open, lead.offer.load));
    if let Some(at) = leads.iter().position(|lead| lead.has_answered && lead.offer.is_open) {
        leads[..=at].rotate_right(1);
    }
    leads.drain(..most.min(leads.len())).collect()
}

/// Measures them all. The best comes first.
pub(super) async fn rank(leads: Vec<Lead>, caller: &Caller) -> Vec<Candidate> {
    let mut ranked = Vec::new();
    for (mut candidate, probe) in join_all(leads.into_iter().map(|lead| visit(lead, caller))).await {
        // One at a time, or they would share this end of the path.
        if let (Some(path), Some(mut probe)) = (&mut candidate.path, probe) {
            let took = timeout(path.ping + LONGEST_BURST, probe.ping(BURST)).await.ok().flatten();
            let sending = took.map_or(LONGEST_BURST, |took| took.saturating_sub(path.ping));
            path.bandwidth = (BURST as f64 / sending.max(Duration::from_micros(10)).as_secs_f64()) as u64;
        }
        ranked.push(candidate);
    }
    ranked.sort_by(|a, b| a.availability.cmp(&b.availability).then(cost(a).total_cmp(&cost(b))));
    ranked
}

/// The seconds that a message may be expected to take. A broker at full load counts as ten times as slow.
fn cost(candidate: &Candidate) -> f64 {
    let Some(Path { ping, loss, bandwidth }) = candidate.path else { return f64::INFINITY };
    let unloaded = (SERVICE_TIME + ping + RESENDING.mul_f64(loss)).as_secs_f64() + TYPICAL_MESSAGE / bandwidth as f64;
    unloaded / (1.0 - 0.009 * f64::from(candidate.load.min(100)))
}

/// A link by whichever of a broker's URLs answers first, in that `cloud` unless it is empty.
pub(super) async fn reach(endpoints: &[Endpoint], cloud: &str, caller: &Caller) -> Option<Line> {
    let attempt = |endpoint| {
        Box::pin(async move {
            let line = dial(endpoint, caller, ANSWER_TIME).await.map_err(drop)?;
            ["", &line.contact.welcome.cloud].contains(&cloud).then_some(line).ok_or(())
        })
    };
    endpoints.first()?;
    select_ok(endpoints.iter().map(attempt)).await.ok().map(|(line, _)| line)
}

/// All but the bandwidth.
async fn visit(Lead { cloud, offer, endpoints, .. }: Lead, caller: &Caller) -> (Candidate, Option<Probe>) {
    let url = endpoints.first().map(Endpoint::to_string).unwrap_or_default();
    let (availability, path) = (Availability::Unreachable, None);
    let mut candidate = Candidate { name: offer.name.clone(), cloud, url, availability, load: offer.load, path };
    let Some(line) = reach(&endpoints, &candidate.cloud, caller).await else { return (candidate, None) };

    // What a broker says of itself is fresher than what others do.
    let own = line.contact.welcome.brokers.first().cloned().unwrap_or(offer);
    (candidate.url, candidate.load) = (line.contact.endpoint.to_string(), own.load);
    if !own.is_open {
        return (Candidate { availability: Availability::Closed, ..candidate }, None);
    }
    let mut probe = Probe::new(line);
    candidate.path = ping(&mut probe).await.map(judge);
    if candidate.path.is_some() {
        candidate.availability = if own.is_busy { Availability::Busy } else { Availability::Open };
    }
    (candidate, Some(probe))
}

async fn ping(probe: &mut Probe) -> Option<Vec<Duration>> {
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < FEWEST_PINGS || (times.len() < MOST_PINGS && began.elapsed() < PINGING) {
        times.push(timeout(ANSWER_TIME, probe.ping(0)).await.ok()??);
    }
    Some(times)
}

fn judge(mut times: Vec<Duration>) -> Path {
    times.sort_unstable();
    let late = times.iter().filter(|&&time| time >= times[0] + RESENDING * 9 / 10).count();
    Path { ping: times[times.len() / 2], loss: late as f64 / times.len() as f64, bandwidth: 0 }
}

#[cfg(test)]
mod tests {
    use tidings_wire::admin::Offer;
    use tidings_wire::build;

    use super::*;

    #[test]
    fn the_broker_that_answered_is_measured_however_many_are_less_loaded() {
        let lead = |load: u8| {
            let offer = build!(Offer { name: load.to_string(), load: load, is_open: true });
            Lead { cloud: String::new(), offer, endpoints: Vec::new(), has_answered: load == 4 }
        };
        let mut leads: Vec<_> = (0..5).map(lead).collect();
        let mut next = || shortlist(&mut leads, 3).iter().map(|lead| lead.offer.load).collect::<Vec<_>>();
        assert_eq!([next(), next(), next()], [vec![4, 0, 1], vec![2, 3], vec![]]);
    }

    fn cost_of(pings: [u64; 4], bandwidth: u64, load: u8) -> f64 {
        let path = Some(Path { bandwidth, ..judge(pings.map(Duration::from_millis).to_vec()) });
        let (name, cloud, url) = Default::default();
        cost(&Candidate { name, cloud, url, availability: Availability::Open, load, path })
    }

    #[test]
    fn each_of_ping_loss_bandwidth_and_load_can_outweigh_a_slightly_nearer_broker() {
        let plain = cost_of([3; 4], 100_000_000, 10);
        assert!(cost_of([2; 4], 100_000_000, 10) < plain);
        assert!(cost_of([2, 2, 205, 2], 100_000_000, 10) > plain);
        assert!(cost_of([2; 4], 1_000_000, 10) > plain);
        assert!(cost_of([2; 4], 100_000_000, 60) > plain);
    }
}
