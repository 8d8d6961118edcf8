//! The brokers of a client's cloud, as its latest broker gave them.

use tidings_wire::admin::Offer;

/// The most brokers that are tried in one round.
const PICKED: usize = 8;
/// Loads that differ by less than this may be tried in either order, so that a broker's clients spread over the rest.
const SPREAD: u32 = 30;

#[derive(Default)]
pub(crate) struct Roster {
    /// That broker's own comes first.
    offers: Vec<Offer>,
}

impl Roster {
    pub(crate) fn learn(&mut self, offers: &[Offer]) {
        self.offers = offers.to_vec();
    }

    pub(crate) fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// A few that `is_wanted`: at first mostly the open and least loaded, in later rounds any.
    ///
    /// A broker on its own is left out, since the URL that led to it may be a proxy's.
    pub(super) fn pick(&self, is_wanted: impl Fn(&Offer) -> bool, round: u32) -> Vec<Offer> {
        let [own, _, ..] = self.offers.as_slice() else { return Vec::new() };
        let mut wanted: Vec<_> = self.offers.iter().filter(|offer| is_wanted(offer)).collect();
        wanted.sort_by_cached_key(|offer| {
            let handicap = if offer.is_open && offer.name != own.name { 0 } else { 100 + SPREAD };
            handicap + u32::from(offer.load) + fastrand::u32(..SPREAD << round.min(6))
        });
        wanted.into_iter().take(PICKED).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use tidings_wire::build;

    use super::*;
    use crate::discovery::endpoints;

    fn picked(brokers: &[(&str, u8, bool)]) -> Vec<String> {
        let offer = |&(name, load, is_open): &(&str, u8, bool)| {
            let urls = vec![format!("tcp://{name}:1"), format!("stomp://{name}:2"), "tcp://0.0.0.0:3".to_owned()];
            build!(Offer { name: name.to_owned(), urls: urls, load: load, is_open: is_open })
        };
        let roster = Roster { offers: brokers.iter().map(offer).collect() };
        roster.pick(|_| true, 0).iter().flat_map(|offer| endpoints(offer, None)).map(|it| it.to_string()).collect()
    }

    #[test]
    fn the_least_loaded_come_first_and_the_broker_that_was_left_after_them() {
        let order = picked(&[("own", 0, true), ("gone", 50, false), ("busy", 95, true), ("calm", 5, true)]);
        assert_eq!(order, ["tcp://calm:1", "tcp://busy:1", "tcp://own:1", "tcp://gone:1"]);
    }

    #[test]
    fn a_broker_on_its_own_teaches_nothing() {
        assert_eq!(picked(&[("own", 0, true)]), [""; 0]);
    }
}
