//! What an identity holds of the KMC's word: its pass, its keys and the cards of others.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use tidings_filter::Routing;
use tidings_wire::admin::{Charter, Credentials, Mode, Signer};
use tidings_wire::{Code, INBOX, Limits, Pattern, Refusal, Signed, Timestamp, topic_of};

use super::keyring::Keyring;
use super::keys::key_prefix;
use crate::{Author, Card, Identity, Obstacle, Pass, Policy, Rights, Statement, Wrapped};

/// Beyond this, the cards that came first are dropped.
const MOST_CARDS: usize = 16_384;
/// Where the owner of a durable reads its dead letters, without a grant.
const DEAD_LETTERS: &str = "dead-letters";

/// An identity with its verified credentials. It never changes, so tasks share it without a lock; clones are cheap.
#[derive(Clone)]
pub struct Wallet {
    held: Arc<Held>,
    cards: Arc<HashMap<Signer, Arc<KnownCard>>>,
    /// How many cards it has ever taken.
    cards_taken: u64,
}

struct Held {
    identity: Identity,
    signed: Signed,
    pass: Pass,
    /// Even of grants that have lapsed: these are what the pass has charters for. `None` if it has all.
    reach: Option<Rights>,
    guarded: BTreeMap<String, Arc<Guarded>>,
}

/// A signed or sealed topic.
pub(super) struct Guarded {
    pub(super) charter: Charter,
    identity: Identity,
    wrapped: Option<Wrapped>,
    keyring: OnceLock<Keyring>,
    routing: OnceLock<Result<Routing, Refusal>>,
}

pub(super) struct KnownCard {
    pub(super) author: Arc<Author>,
    pub(super) publish: Vec<Pattern>,
    pub(super) answer: Vec<Pattern>,
    pub(super) vouches: bool,
    arrival: u64,
}

impl Wallet {
    /// Verifies that the KMC of the identity's anchor has signed `pass` for the identity's key.
    pub fn new(identity: Identity, pass: &Signed) -> Result<Self, Refusal> {
        let verified = own_pass(&identity, pass)?;
        Ok(Self::holding(Held::new(identity, pass, verified, &BTreeMap::new())))
    }

    /// A broker's, without cards. It has every charter of the policy, which must have been verified, and so takes any
    /// other topic for open. For a later policy, make another.
    pub fn of_broker(identity: Identity, policy: &Policy) -> Result<Self, Refusal> {
        let (key, own_name) = (identity.key(), identity.name());
        let enrolled = policy.identities.iter().find(|(_, it)| it.public.key == key).map(|(name, _)| name.as_str());
        let signed = policy.passes.get(enrolled.unwrap_or(own_name)).ok_or_else(|| {
            Refusal::new(Code::Denied, format_args!("the broker `{own_name}` is not enrolled, or has been revoked"))
        })?;
        let pass = Pass { charters: policy.charters.clone(), ..own_pass(&identity, signed)? };
        Ok(Self::holding(Held { reach: None, ..Held::new(identity, signed, pass, &BTreeMap::new()) }))
    }

    fn holding(held: Held) -> Self {
        Self { held: Arc::new(held), cards: Arc::default(), cards_taken: 0 }
    }

    /// This wallet with the cards of `credentials` added, and with their pass if that is newer.
    pub fn updated(&self, credentials: &Credentials) -> Result<Self, Refusal> {
        self.with_pass(&credentials.pass)?.with_cards(&credentials.cards)
    }

    /// This wallet with `pass` in place of its own, if it is newer.
    pub fn with_pass(&self, pass: &Signed) -> Result<Self, Refusal> {
        let mut wallet = self.clone();
        if *pass != self.held.signed {
            let verified = own_pass(self.identity(), pass)?;
            if verified.version > self.pass().version {
                wallet.held = Arc::new(Held::new(self.identity().clone(), pass, verified, &self.held.guarded));
            }
        }
        Ok(wallet)
    }

    /// This wallet with more cards. Each costs the verification of a signature.
    pub fn with_cards<'a>(&self, cards: impl IntoIterator<Item = &'a Signed>) -> Result<Self, Refusal> {
        let mut wallet = self.clone();
        for signed in cards {
            let card = Card::verify(signed, &self.identity().anchor().kmc)?;
            let patterns = |texts: &[String]| texts.iter().filter_map(|text| text.parse().ok()).collect();
            let known = KnownCard {
                publish: patterns(&card.publish),
                answer: patterns(&card.answer),
                vouches: card.vouches,
                author: Arc::new(Author { name: card.name, vouched_by: None, key: card.key }),
                arrival: wallet.cards_taken,
            };
            wallet.cards_taken += 1;
            Arc::make_mut(&mut wallet.cards).insert(Signer { charter: card.charter, key: card.key }, Arc::new(known));
        }
        if wallet.cards.len() > MOST_CARDS {
            let mut arrivals: Vec<_> = wallet.cards.values().map(|card| Reverse(card.arrival)).collect();
            let Reverse(dropped) = *arrivals.select_nth_unstable(MOST_CARDS).1;
            Arc::make_mut(&mut wallet.cards).retain(|_, card| card.arrival > dropped);
        }
        Ok(wallet)
    }

    /// Whose it is.
    pub fn identity(&self) -> &Identity {
        &self.held.identity
    }

    /// The pass in force.
    pub fn pass(&self) -> &Pass {
        &self.held.pass
    }

    /// What its grants allow at that moment.
    pub fn rights(&self, now: Timestamp) -> Rights {
        Rights::new(&self.pass().grants, now)
    }

    /// A topic's charter. A topic that its grants reach is open if it has none.
    pub fn charter(&self, topic: &str) -> Option<&Charter> {
        self.pass().charters.get(topic)
    }

    /// What is done to a topic's messages, as far as the pass tells.
    pub fn mode(&self, topic: &str) -> Mode {
        self.charter(topic).map_or(Mode::Open, |charter| charter.mode)
    }

    /// Whether `path` is in a sealed topic, and it holds the key under which that is published to now.
    pub fn has_key(&self, path: &str) -> bool {
        self.guarded(topic_of(path)).is_some_and(|topic| {
            topic.keyring().key(key_prefix(path, topic.charter.key_depth), topic.charter.epoch).is_some()
        })
    }

    /// Whether it holds this signer's card.
    pub fn has_card(&self, signer: &Signer) -> bool {
        self.cards.contains_key(signer)
    }

    pub(super) fn card(&self, signer: &Signer) -> Option<&KnownCard> {
        self.cards.get(signer).map(|card| &**card)
    }

    pub(super) fn guarded(&self, topic: &str) -> Option<&Arc<Guarded>> {
        self.held.guarded.get(topic)
    }

    /// The topic of `path`, or `None` if that is known to be open.
    ///
    /// A pass is silent about the topics that its grants do not reach, so those must not be taken for open.
    pub(super) fn protection(&self, path: &str) -> Result<Option<&Arc<Guarded>>, Obstacle> {
        let topic = topic_of(path);
        let guarded = self.guarded(topic);
        let is_reached = || self.held.reach.as_ref().is_none_or(|reach| reach.reaches(topic));
        if guarded.is_some() || [INBOX, DEAD_LETTERS].contains(&topic) || is_reached() {
            return Ok(guarded);
        }
        let name = &self.pass().name;
        let cause = format_args!("`{name}` has no grant for {path:?}; ask for one with `tidings access ask`");
        Err(Obstacle::missing(Code::Denied, cause))
    }
}

impl fmt::Debug for Wallet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Pass { name, version, .. } = self.pass();
        f.debug_struct("Wallet").field("name", name).field("version", version).finish_non_exhaustive()
    }
}

fn own_pass(identity: &Identity, signed: &Signed) -> Result<Pass, Refusal> {
    let pass = Pass::verify(signed, &identity.anchor().kmc)?;
    match pass.key == identity.key() {
        true => Ok(pass),
        false => Err(Refusal::new(Code::Forged, "the broker has sent the pass of another identity")),
    }
}

impl Held {
    /// Topics that are as they were in `earlier` keep what has been unwrapped.
    fn new(identity: Identity, signed: &Signed, pass: Pass, earlier: &BTreeMap<String, Arc<Guarded>>) -> Self {
        let guard = |(topic, charter): (&String, &Charter)| {
            let wrapped = pass.keyrings.get(topic);
            let same =
                earlier.get(topic).filter(|known| known.charter == *charter && known.wrapped.as_ref() == wrapped);
            let fresh = || Guarded {
                charter: charter.clone(),
                identity: identity.clone(),
                wrapped: wrapped.cloned(),
                keyring: OnceLock::new(),
                routing: OnceLock::new(),
            };
            (topic.clone(), same.cloned().unwrap_or_else(|| Arc::new(fresh())))
        };
        let guarded = pass.charters.iter().filter(|(_, charter)| charter.mode != Mode::Open).map(guard).collect();
        let reach = Some(Rights::new(&pass.grants, Timestamp::from_micros(i64::MIN)));
        Self { identity, signed: signed.clone(), pass, reach, guarded }
    }
}

impl Guarded {
    pub(super) fn is_sealed(&self) -> bool {
        self.charter.mode == Mode::Sealed
    }

    /// Empty if there is none, or it cannot be unwrapped.
    pub(super) fn keyring(&self) -> &Keyring {
        let open = |wrapped| Keyring::open(wrapped, &self.identity, self.charter.id);
        self.keyring.get_or_init(|| self.wrapped.as_ref().and_then(open).unwrap_or_default())
    }

    pub(super) fn routing(&self) -> Result<&Routing, &Refusal> {
        let Charter { route_on, namespaces, .. } = &self.charter;
        self.routing.get_or_init(|| Ok(Routing::compile(route_on, namespaces, &Limits::highest())?)).as_ref()
    }
}
