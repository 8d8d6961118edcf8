use proptest::prelude::*;
use tidings_core::cloud::{Change, Placed};
use tidings_store::LogId;
use tidings_wire::Code;
use tidings_wire::admin::{Acks, Storage};

use super::*;

/// Brokers 1, 2, ... named `b1`, `b2`, ..., of which the first votes.
#[derive(Clone, Debug)]
struct Brokers {
    members: BTreeMap<BrokerId, Member>,
    present: BTreeMap<BrokerId, Presence>,
}

impl Brokers {
    fn new(count: u64) -> Self {
        let member = |id| Member { votes: id == 1, ..applicant(&format!("b{id}"), id) };
        let members: BTreeMap<_, _> = (1..=count).map(|id| (BrokerId(id), member(id))).collect();
        Self { present: members.keys().map(|&id| (id, Presence::Up)).collect(), members }
    }

    fn roster(&self) -> Roster<'_> {
        Roster { members: &self.members, present: &self.present }
    }

    fn member(&mut self, id: u64) -> &mut Member {
        self.members.get_mut(&BrokerId(id)).unwrap()
    }

    fn cut_off(&mut self, id: u64) {
        self.present.remove(&BrokerId(id));
    }

    fn seat(&mut self, away: &[u64]) -> Vec<u64> {
        let voters = self.roster().next_voters(&ids(away).into_iter().collect());
        self.members.iter_mut().for_each(|(id, member)| member.votes = voters.contains(id));
        voters.into_iter().map(|id| id.0).collect()
    }

    fn place(&self, me: u64, earlier: Option<&Placement>, replicas: u8) -> Result<Placement, Code> {
        let placed = self.roster().place(&mut Tally::of(earlier), BrokerId(me), earlier, replicas, Acks::Majority);
        placed.map_err(|refusal| refusal.code)
    }

    fn amend(&self, log: Placed<'_>) -> Option<Placement> {
        self.roster().amendments([log]).pop().map(|(_, placement)| placement)
    }
}

fn applicant(name: &str, port: u64) -> Member {
    Member { name: name.to_owned(), urls: vec![format!("tcp://host:{port}")], ..Member::default() }
}

fn ids(numbers: &[u64]) -> Vec<BrokerId> {
    numbers.iter().copied().map(BrokerId).collect()
}

fn sorted(placement: &Placement) -> Vec<u64> {
    placement.brokers.iter().map(|id| id.0).collect::<BTreeSet<_>>().into_iter().collect()
}

fn group(brokers: &[u64]) -> Placement {
    Placement { replicas: brokers.len() as u8, brokers: ids(brokers), is_replicated: true, ..Placement::default() }
}

fn topic(placement: &Placement) -> Placed<'_> {
    Placed {
        name: "orders",
        log: LogId { topic: 7, shard: 0 },
        storage: Storage::Disk,
        has_archive_file: false,
        placement,
    }
}

#[test]
fn an_odd_number_votes_and_never_more_than_five() {
    let seats: Vec<_> = (1..=8).map(|count| Brokers::new(count).seat(&[]).len()).collect();
    assert_eq!(seats, [1, 1, 3, 3, 5, 5, 5, 5]);

    let mut brokers = Brokers::new(3);
    brokers.member(3).is_discovery_only = true;
    assert_eq!(brokers.seat(&[]), [1]);
}

#[test]
fn a_voter_loses_its_seat_only_after_staying_away_and_only_to_another() {
    let mut brokers = Brokers::new(4);
    assert_eq!(brokers.seat(&[]), [1, 2, 3]);
    brokers.cut_off(2);
    assert_eq!(brokers.seat(&[]), [1, 2, 3]);
    assert_eq!(brokers.seat(&[2]), [1, 3, 4]);
    brokers.cut_off(3);
    assert_eq!(brokers.seat(&[2, 3]), [1, 3, 4]);
}

#[test]
fn one_replica_is_a_plain_log_where_it_was_made_and_grows_from_there() {
    let brokers = Brokers::new(3);
    let plain = brokers.place(2, None, 1).unwrap();
    assert_eq!(plain, Placement::alone_on(BrokerId(2)));
    assert_eq!(brokers.place(3, Some(&plain), 1).unwrap(), plain);

    let grown = brokers.place(3, Some(&plain), 3).unwrap();
    assert_eq!((sorted(&grown), grown.founder, grown.is_replicated), (vec![1, 2, 3], BrokerId(2), true));
    assert!(brokers.place(3, Some(&grown), 1).unwrap().is_replicated);
}

#[test]
fn a_new_topic_needs_all_its_brokers() {
    let mut brokers = Brokers::new(3);
    assert_eq!(brokers.place(1, None, 4), Err(Code::Limit));
    brokers.cut_off(2);
    assert_eq!(brokers.place(1, None, 3), Err(Code::NoMajority));
    assert_eq!(sorted(&brokers.place(1, None, 2).unwrap()), [1, 3]);
}

#[test]
fn a_draining_or_leaving_broker_is_not_to_lead() {
    let mut brokers = Brokers::new(3);
    brokers.present.insert(BrokerId(2), Presence::Draining);
    brokers.member(3).is_leaving = true;
    assert_eq!(brokers.roster().plan(&group(&[2, 3, 1])).leaders, ids(&[1]));
}

#[test]
fn the_transactions_have_three_replicas_from_three_brokers_on() {
    let plain = Placement::default();
    let transactions = |placement| Placed { log: LogId::TRANSACTIONS, ..topic(placement) };
    assert_eq!(Brokers::new(2).amend(transactions(&plain)), None);

    let mut brokers = Brokers::new(3);
    let grown = brokers.amend(transactions(&plain)).unwrap();
    assert_eq!((sorted(&grown), grown.is_replicated), (vec![1, 2, 3], true));
    brokers.member(1).is_leaving = true;
    assert_eq!(sorted(&brokers.amend(transactions(&grown)).unwrap()), [2]);
}

#[test]
fn a_leave_is_refused_with_its_cause() {
    let (mut brokers, wide, plain) = (Brokers::new(3), group(&[1, 2, 3]), Placement::default());
    let cause = |brokers: &Brokers, log| brokers.roster().check_leave(BrokerId(1), [log]).unwrap_err().message;
    assert_eq!(brokers.roster().check_leave(BrokerId(1), [topic(&plain)]), Ok(()));
    assert!(cause(&brokers, topic(&wide)).contains("replicas of `orders`"));
    assert!(cause(&brokers, Placed { storage: Storage::Memory, ..topic(&plain) }).contains("memory"));
    assert!(cause(&brokers, Placed { has_archive_file: true, ..topic(&plain) }).contains("SQLite"));
    assert!(cause(&Brokers::new(1), topic(&plain)).contains("last broker"));
    brokers.cut_off(1);
    assert!(cause(&brokers, topic(&plain)).contains("--force"));
}

#[test]
fn a_recovered_topic_begins_on_its_survivor_and_is_made_up_when_brokers_return() {
    let (mut brokers, lost) = (Brokers::new(3), group(&[1, 2, 3]));
    brokers.cut_off(1);
    brokers.cut_off(2);
    let next = brokers.roster().recovered(&mut Tally::of([&lost]), &lost, BrokerId(3));
    assert_eq!((sorted(&next), next.founder, next.generation), (vec![3], BrokerId(3), 1));
    assert_eq!(brokers.amend(topic(&next)), None);
    assert_eq!(sorted(&Brokers::new(3).amend(topic(&next)).unwrap()), [1, 2, 3]);
}

#[test]
fn names_stay_unique() {
    let mut brokers = Brokers::new(2);
    brokers.member(1).name = "tidings".to_owned();
    let admit = |name| brokers.roster().admit(BrokerId(9), applicant(name, 9), []);
    assert!(matches!(&admit("tidings").unwrap()[..], [Change::SetMember(_, it)] if it.name == "tidings-9"));
    assert_eq!(admit("b2").unwrap_err().code, Code::Exists);
}

#[test]
fn a_wiped_broker_takes_its_own_place_under_a_new_id_once_its_former_self_is_gone() {
    let (mut brokers, placement) = (Brokers::new(3), group(&[1, 2, 3]));
    brokers.seat(&[]);
    let admit = |brokers: &Brokers| brokers.roster().admit(BrokerId(9), applicant("b2", 2), [topic(&placement)]);
    assert_eq!(admit(&brokers).unwrap_err().code, Code::Unavailable);

    brokers.cut_off(2);
    let changes = admit(&brokers).unwrap();
    let [Change::RemoveMember(BrokerId(2)), Change::SetMember(BrokerId(9), heir), Change::Place(moves)] = &changes[..]
    else {
        panic!("{changes:?}")
    };
    assert_eq!((heir.name.as_str(), heir.votes), ("b2", true));
    assert_eq!(moves, &[(7, group(&[1, 9, 3]))]);

    let refusal = brokers.roster().admit(BrokerId(9), applicant("b2", 2), [topic(&group(&[2]))]).unwrap_err();
    assert!(refusal.message.contains("`orders`") && refusal.message.contains("--force"), "{refusal}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn replicas_and_leaders_spread(count in 2..9_u64, replicas in 2..6_u8, topics in 1..60_usize) {
        let (brokers, mut tally, replicas) = (Brokers::new(count), Tally::default(), replicas.min(count as u8));
        let place = |_| brokers.roster().place(&mut tally, BrokerId(1), None, replicas, Acks::Majority).unwrap();
        let placements: Vec<_> = (0..topics).map(place).collect();
        let spread = |has: fn(&Placement, BrokerId) -> bool| {
            let shares = brokers.members.keys().map(|&id| placements.iter().filter(|it| has(it, id)).count());
            shares.clone().max().unwrap() - shares.min().unwrap()
        };
        prop_assert!(spread(|it, id| it.brokers.contains(&id)) <= 1);
        prop_assert!(spread(|it, id| it.brokers[0] == id) <= 2);
    }

    #[test]
    fn the_warden_settles_in_one_step_and_a_leave_that_was_allowed_ends(
        count in 2..8_u64,
        leaver in 1..3_u64,
        topics in prop::collection::vec((1..3_u64, 1..5_u8), 1..12),
        absent in prop::option::of(3..8_u64),
    ) {
        let mut brokers = Brokers::new(count);
        let mut placements: Vec<_> = topics.iter().flat_map(|&(me, replicas)| brokers.place(me, None, replicas)).collect();
        let allowed = brokers.roster().check_leave(BrokerId(leaver), placements.iter().map(topic)).is_ok();
        brokers.member(leaver).is_leaving = true;
        absent.into_iter().for_each(|id| brokers.cut_off(id));

        for placement in &mut placements {
            let earlier = placement.clone();
            *placement = brokers.amend(topic(&earlier)).unwrap_or_else(|| earlier.clone());
            prop_assert_eq!(brokers.amend(topic(placement)), None);
            prop_assert_eq!(sorted(placement).len(), usize::from(earlier.replicas));
            prop_assert_eq!((placement.founder, placement.generation), (earlier.founder, earlier.generation));
            prop_assert!(placement.is_replicated || *placement == earlier);
            prop_assert!(!allowed || absent.is_some() || !placement.brokers.contains(&BrokerId(leaver)));
        }
    }
}
