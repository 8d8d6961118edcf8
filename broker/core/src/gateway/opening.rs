//! Verifies, decrypts and filters deliveries for a gateway's user, off the async threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use tidings_filter::{Content, Subject, Verdict};
use tidings_trust::{Author, Claim, Obstacle, Opened, Opener};
use tidings_wire::{Code, Grasp, INBOX, Record, Refusal, topic_of};

use super::answering;
use super::keys::Keys;
use super::watch::cannot_pick;
use crate::access::{Principal, denied};
use crate::directory::Directory;
use crate::event::Pick;
use crate::resources::Resources;
use crate::subscription::Subscription;
use crate::{Delivery, Event};

/// How long one session keeps a worker before others have their turn.
const SLICE: Duration = Duration::from_millis(20);

/// How long a message waits for the policy that explains it.
const LONGEST_REFRESH: Duration = Duration::from_secs(5);

pub(super) enum Item {
    /// It only keeps its place in the order.
    Clear(Event),
    Guarded(Box<Parcel>),
}

/// A delivery of signed or sealed messages, and what has come of it so far.
pub(super) struct Parcel {
    pub(super) delivery: Delivery,
    /// By key.
    pub(super) recipients: HashMap<u64, Recipient>,
    /// Each record once, however many subscriptions get it.
    pub(super) plain: Vec<u8>,
    /// By where the record starts in the delivery.
    opened: HashMap<u32, Fate>,
    /// One for each pick.
    pub(super) fates: Vec<Fate>,
}

pub(super) struct Recipient {
    pub(super) subscription: Arc<Subscription>,
    /// A consumer's, as it was when the delivery came. A seek since then has voided it.
    pub(super) grasp: Option<Grasp>,
}

#[derive(Clone)]
pub(super) enum Fate {
    /// With its place in the parcel's plaintext.
    Delivered {
        start: u32,
        length: u32,
        author: Option<Arc<Author>>,
    },
    Unmatched,
    /// Nobody will ever get this message, for this reason.
    Failed(Arc<str>),
    /// Messages of this sealed topic are not opened for this user here, for this reason.
    Barred(Arc<(String, Refusal)>),
    /// The subscription cannot go past it.
    Fatal(Arc<Refusal>),
}

impl Parcel {
    pub(super) fn new(delivery: Delivery, recipients: HashMap<u64, Recipient>) -> Self {
        Self { delivery, recipients, plain: Vec::new(), opened: HashMap::new(), fates: Vec::new() }
    }
}

/// Gives every pick of every parcel its fate.
pub(super) async fn open(directory: Arc<Directory>, user: Arc<Principal>, mut items: Vec<Item>) -> Vec<Item> {
    let (resources, (opener, scratch, content)) = (directory.resources.clone(), Default::default());
    let mut bench = Box::new(Bench { resources, user, keys: None, refreshed: None, opener, scratch, content });
    loop {
        let pause;
        (pause, bench, items) = directory.resources.workers.run(move || (bench.work(&mut items), bench, items)).await;
        match pause {
            None => return items,
            Some(Pause::Turn) => {}
            Some(Pause::Policy) => {
                let late = |_| Refusal::new(Code::Unavailable, "this broker is behind the catalog");
                let refreshed = tokio::time::timeout(LONGEST_REFRESH, directory.refresh()).await;
                (bench.keys, bench.refreshed) = (None, Some(refreshed.map_err(late).flatten()));
            }
        }
    }
}

enum Pause {
    Turn,
    /// A message may rest on a later policy than this broker has.
    Policy,
}

struct Bench {
    resources: Arc<Resources>,
    user: Arc<Principal>,
    keys: Option<Keys>,
    /// What came of asking for the latest policy, which is done once.
    refreshed: Option<Result<(), Refusal>>,
    opener: Opener,
    scratch: Vec<u8>,
    content: Content,
}

impl Bench {
    fn work(&mut self, items: &mut [Item]) -> Option<Pause> {
        let end_of_turn = Instant::now() + SLICE;
        for item in items {
            let Item::Guarded(parcel) = item else { continue };
            let (records, mut parsed) = (parcel.delivery.records.clone(), None);
            while let Some(&pick) = parcel.delivery.picks.get(parcel.fates.len()) {
                // Several subscriptions' filters share one parse.
                if parsed.replace(pick.start) != Some(pick.start) {
                    self.content.reset();
                }
                let fate = match Record::read(pick.bytes(&records)) {
                    Ok(record) => self.judge(parcel, pick, &record),
                    Err(malformed) => Some(Fate::Failed(malformed.to_string().into())),
                };
                let Some(fate) = fate else { return Some(Pause::Policy) };
                parcel.fates.push(fate);
                if Instant::now() >= end_of_turn {
                    return Some(Pause::Turn);
                }
            }
        }
        None
    }

    /// `None` asks for the latest policy first.
    fn judge(&mut self, parcel: &mut Parcel, pick: Pick, record: &Record<'_>) -> Option<Fate> {
        let fate = match parcel.opened.get(&pick.start) {
            Some(fate) => fate.clone(),
            None => parcel.opened.entry(pick.start).or_insert(self.open(record, &mut parcel.plain)?).clone(),
        };
        // What could be read has been filtered already.
        if let (&Fate::Delivered { start, .. }, true) = (&fate, record.is_opaque())
            && let Ok(plain) = Record::read(&parcel.plain[start as usize..])
            && let Some(Recipient { subscription, .. }) = parcel.recipients.get(&pick.key)
        {
            return Some(self.filter(subscription, &plain, secret_path(record)).unwrap_or(fate));
        }
        Some(fate)
    }

    /// Why the message is not for this subscription, if it is not.
    fn filter(&mut self, subscription: &Subscription, plain: &Record<'_>, origin: &str) -> Option<Fate> {
        let limits = &self.resources.limits;
        let mut subject = Subject::of(plain, &mut self.content, limits);
        let reason = match subscription.filter.evaluate(&mut subject, limits.filter_fuel) {
            Verdict::NoMatch => return Some(Fate::Unmatched),
            Verdict::OutOfFuel => "the filter ran out of fuel; simplify it, or raise the broker's limits.filter_fuel",
            Verdict::OverLimit if plain.is_large() => {
                return plain.manifest().map(|manifest| Fate::Failed(manifest.why_unread(limits).into()));
            }
            Verdict::OverLimit => {
                "the body passes the broker's limits.message_size, limits.xml_depth or limits.entity_expansion"
            }
            Verdict::Match => {
                let only = subscription.consumer()?.only.as_ref()?;
                let is_for_another = only.evaluate(&mut subject, limits.filter_fuel) != Verdict::Match;
                return is_for_another.then(|| Fate::Fatal(Arc::new(cannot_pick(topic_of(origin)))));
            }
        };
        Some(Fate::Failed(reason.into()))
    }

    fn open(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Option<Fate> {
        let path = secret_path(record);
        let barred = |refusal| Some(Fate::Barred(Arc::new((topic_of(path).to_owned(), refusal))));
        if record.is_opaque() && path != record.path() && !self.is_entitled(record, path) {
            return barred(denied(format_args!("`{}` has no grant to read `{path}`, which is sealed", self.user.name)));
        }
        let keys = match self.keys.take().map_or_else(|| Keys::current(&self.resources), Ok) {
            Ok(keys) => self.keys.insert(keys),
            Err(refusal) => return Some(Fate::Fatal(Arc::new(refusal))),
        };
        self.scratch.clear();
        let refusal = match keys.open(&self.resources, &mut self.opener, record, &mut self.scratch) {
            Ok(opened) => return Some(put(&self.user, opened, out)),
            Err(Obstacle::Refused(refusal)) => refusal,
            Err(Obstacle::Missing { otherwise, .. }) => {
                let (seal, charter) =
                    (record.enclosed().unwrap_or(*record).seal(), keys.wallet.charter(topic_of(path)));
                if seal.zip(charter).is_some_and(|(seal, it)| seal.charter == it.id) && !keys.wallet.has_key(path) {
                    return barred(keys.lacks_key(path));
                } else if let Err(cause) = self.refreshed.as_ref()? {
                    let cause = format_args!("a message needs a later policy than this broker can get: {cause}");
                    return Some(Fate::Fatal(Arc::new(Refusal::new(Code::Unavailable, cause))));
                }
                otherwise
            }
        };
        Some(Fate::Failed(refusal.message.into()))
    }

    /// A grant for where a dead letter or a reply lies gives no key to it, and the broker's must not stand in for one.
    fn is_entitled(&self, record: &Record<'_>, path: &str) -> bool {
        let rights = &self.user.standing().rights;
        rights.may_read(path) || (!record.encloses() && rights.may_publish(path).is_some())
    }
}

/// The path by whose key and grants a record is guarded: that of what it encloses or answers, or else its own.
fn secret_path<'a>(record: &Record<'a>) -> &'a str {
    let answered = || Claim::unverified(record).filter(|_| topic_of(record.path()) == INBOX)?.answers;
    record.enclosed().map(|inner| inner.path()).or_else(answered).unwrap_or(record.path())
}

fn put(user: &Principal, Opened { record, author, .. }: Opened<'_>, out: &mut Vec<u8>) -> Fate {
    let (start, is_inbox) = (out.len(), |path: &str| topic_of(path) == INBOX);
    match record.reply_to().filter(|path| author.is_some() && is_inbox(path) && !is_inbox(record.path())) {
        None => out.extend_from_slice(record.as_bytes()),
        Some(inbox) => {
            let (marked, mut draft) = (answering::mark(user, inbox, record.path()), record.to_draft());
            draft.reply_to = Some(&marked);
            draft.encode(out);
        }
    }
    Fate::Delivered { start: start as u32, length: (out.len() - start) as u32, author }
}
