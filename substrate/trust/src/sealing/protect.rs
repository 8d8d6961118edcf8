//! Signs and seals plain records, as their topics' charters demand.

use std::fmt::{self, Display};
use std::sync::Arc;

use tidings_filter::{Content, Subject};
use tidings_wire::{Code, INBOX, Limits, Record, Records, Refusal, Seal, Transaction, build, topic_of};

use super::cipher::Ciphers;
use super::keys::PathKey;
use super::merkle::{self, MOST_LEAVES, Tree};
use super::wallet::Guarded;
use crate::{Claim, Obstacle, Wallet, check_name, random};

/// Past either of these, what waits is signed and written out.
const MOST_WAITING: usize = 4 * MOST_LEAVES;
const MOST_WAITING_BYTES: usize = 8 << 20;
/// A buffer that has grown past this is given back after use.
const KEPT_BYTES: usize = 1 << 20;

/// A schema's version, and what validates by it.
type Schema<'a> = (u32, &'a dyn Fn(&Content) -> Result<(), String>);

/// The buffers and keys with which a publisher protects its records. Keep one, and [`begin`](Self::begin) each batch.
#[derive(Default)]
pub struct Protector {
    /// Records that are sealed if need be, end to end.
    waiting: Vec<u8>,
    /// For each of them that is to be signed, its group and its index there.
    places: Vec<Option<(usize, u8)>>,
    groups: Vec<Group>,
    ciphers: Ciphers,
    reader: Reader,
}

/// Records that share a signature.
struct Group {
    charter: u64,
    answers: Option<String>,
    /// Fresh for each group, in which no two records have one index: so no nonce comes twice under a key.
    salt: [u8; 16],
    tree: Tree,
}

impl Protector {
    /// Begins to append protected records to `out`, in the order in which they are pushed.
    pub fn begin<'a>(&'a mut self, wallet: &'a Wallet, limits: &'a Limits, out: &'a mut Vec<u8>) -> Batch<'a> {
        Batch { protector: self, wallet, limits, out, vouched_for: None, in_transaction: false }
    }

    /// The place of the next record under these terms, whose group may have yet to be made.
    fn next_place(&self, charter: u64, answers: Option<&str>) -> (usize, u8) {
        let latest = self.groups.iter().rposition(|it| it.charter == charter && it.answers.as_deref() == answers);
        let place = latest.and_then(|nth| Some((nth, u8::try_from(self.groups[nth].tree.leaves()).ok()?)));
        place.unwrap_or((self.groups.len(), 0))
    }
}

impl fmt::Debug for Protector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Protector").finish_non_exhaustive()
    }
}

/// Records on their way to being protected. They may be of any topics; up to 256 of one topic share a signature.
///
/// A push that fails leaves the batch as it was. The output is complete once the batch is finished, or dropped.
#[derive(Debug)]
pub struct Batch<'a> {
    protector: &'a mut Protector,
    wallet: &'a Wallet,
    limits: &'a Limits,
    out: &'a mut Vec<u8>,
    vouched_for: Option<&'a str>,
    in_transaction: bool,
}

impl<'a> Batch<'a> {
    /// For a broker: signs what is pushed from now on in the name of a gateway's user.
    pub fn vouch_for(&mut self, user: &'a str) -> Result<(), Refusal> {
        check_name(user)?;
        self.flush();
        self.vouched_for = Some(user);
        Ok(())
    }

    /// Says that what is pushed from now on is part of a transaction. Subscribers then accept that later messages of its
    /// producer overtake it, however many.
    pub fn in_transaction(&mut self) {
        self.flush();
        self.in_transaction = true;
    }

    /// Adds a plain record. One for an open topic or an inbox, and a transaction's own, pass unchanged.
    ///
    /// What is to be sealed is refused, as a broker would refuse it, if it declares XML and is not well-formed. So that
    /// nothing leaves in clear by mistake, a topic that no grant reaches is [`Obstacle::Missing`].
    pub fn push(&mut self, record: &Record<'_>) -> Result<(), Obstacle> {
        self.add(record, None, None)
    }

    /// As [`push`](Self::push), for a topic with a schema of this version. `validate` is called only if the topic is
    /// sealed, with the body parsed.
    pub fn push_validated<E: Display>(
        &mut self,
        record: &Record<'_>,
        version: u32,
        validate: impl Fn(&Content) -> Result<(), E>,
    ) -> Result<(), Obstacle> {
        self.add(record, None, Some((version, &|content| validate(content).map_err(|invalid| invalid.to_string()))))
    }

    /// Adds the reply to a request that was published to `request_path`, protected as that was.
    ///
    /// A reply that is to be protected is refused unless it goes to an inbox.
    pub fn push_reply(&mut self, record: &Record<'_>, request_path: &str) -> Result<(), Obstacle> {
        if topic_of(record.path()) == INBOX {
            return self.add(record, Some(request_path), None);
        }
        if self.wallet.protection(request_path)?.is_some() {
            let path = record.path();
            let cause = format_args!("the reply to a signed or sealed request must go to an inbox, not to {path:?}");
            return Err(Refusal::new(Code::BadRequest, cause).into());
        }
        self.push(record)
    }

    /// Signs what has been pushed, and completes the output.
    pub fn finish(self) {}

    fn add(&mut self, record: &Record<'_>, answers: Option<&str>, schema: Option<Schema<'_>>) -> Result<(), Obstacle> {
        let topic = match answers.unwrap_or(record.path()) {
            Transaction::PATH => None,
            path => self.wallet.protection(path)?,
        };
        match topic {
            Some(topic) => self.add_guarded(record, topic, answers, schema)?,
            None if self.protector.places.is_empty() => self.out.extend_from_slice(record.as_bytes()),
            None => {
                self.protector.waiting.extend_from_slice(record.as_bytes());
                self.protector.places.push(None);
            }
        }
        if self.protector.places.len() >= MOST_WAITING || self.protector.waiting.len() >= MOST_WAITING_BYTES {
            self.flush();
        }
        Ok(())
    }

    fn add_guarded(
        &mut self,
        record: &Record<'_>,
        topic: &Arc<Guarded>,
        answers: Option<&str>,
        schema: Option<Schema<'_>>,
    ) -> Result<(), Obstacle> {
        check_plain(record, answers, self.limits)?;
        let (charter, epoch) = (topic.charter.id, topic.charter.epoch);
        let (nth, number) = self.protector.next_place(charter, answers);
        let Protector { waiting, places, groups, ciphers, reader } = &mut *self.protector;
        let (start, salt) = (waiting.len(), groups.get(nth).map_or_else(random, |group| group.salt));
        if topic.is_sealed() {
            let cipher = ciphers.get(topic, answers.unwrap_or(record.path()), epoch)?;
            reader.inspect(record, schema, self.limits)?;
            // Nothing filters replies, so tokens would only tell a broker more.
            let is_tagged = answers.is_none() && reader.tag(record, topic, &cipher.key, self.limits);
            let seal = build!(Seal {
                charter: charter,
                epoch: epoch,
                key: cipher.key.id,
                schema: schema.map_or(0, |(version, _)| version),
                untagged: !is_tagged,
                salt: salt,
                number: number,
            });
            let seal = seal.with_tokens(if is_tagged { &reader.tokens } else { &[] });
            record.put_sealed(&seal, waiting, |clear, text| cipher.encrypt(&seal, clear, text));
        } else {
            waiting.extend_from_slice(record.as_bytes());
        }
        if nth == groups.len() {
            groups.push(Group { charter, answers: answers.map(str::to_owned), salt, tree: Tree::default() });
        }
        groups[nth].tree.push(merkle::leaf(&[&waiting[start..]]));
        places.push(Some((nth, number)));
        Ok(())
    }

    fn flush(&mut self) {
        let Protector { waiting, places, groups, .. } = &mut *self.protector;
        let (identity, vouched_for, in_transaction) = (self.wallet.identity(), self.vouched_for, self.in_transaction);
        let sign = |Group { charter, answers, mut tree, .. }| {
            let answers = answers.as_deref();
            let claim = Claim { charter, signer: identity.key(), vouched_for, answers, in_transaction };
            (claim.sign(&mut tree, identity), tree)
        };
        let signed: Vec<_> = groups.drain(..).map(sign).collect();
        for (record, place) in Records::new(waiting).zip(places.drain(..)) {
            match place {
                None => self.out.extend_from_slice(record.as_bytes()),
                Some((nth, index)) => record.put_proven(self.out, |out| {
                    let (head, tree) = &signed[nth];
                    out.extend_from_slice(head);
                    out.push(index);
                    tree.put_path(index.into(), out);
                }),
            }
        }
        waiting.clear();
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.flush();
        self.protector.waiting.shrink_to(KEPT_BYTES);
        if self.protector.reader.content.heap_size() + self.protector.reader.value.capacity() > KEPT_BYTES {
            self.protector.reader = Reader::default();
        }
    }
}

/// A broker cannot check what it cannot read, so all of it is checked here.
fn check_plain(record: &Record<'_>, answers: Option<&str>, limits: &Limits) -> Result<(), Refusal> {
    record.check(limits)?;
    let cause = if record.is_opaque() || record.proof().is_some() {
        "a message that is signed or sealed, or encloses one that is, must be opened before it is protected again"
    } else if answers.is_some_and(|path| path.len() > limits.path_size.min(u16::MAX.into())) {
        "the path of the request that is answered is longer than limits.path_size allows"
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::BadRequest, cause))
}

/// Does for a body that is to be sealed what a broker does for any other, with one parse.
#[derive(Default)]
struct Reader {
    content: Content,
    value: Vec<u8>,
    tokens: Vec<[u8; 8]>,
}

impl Reader {
    fn inspect(&mut self, record: &Record<'_>, schema: Option<Schema<'_>>, limits: &Limits) -> Result<(), Refusal> {
        self.content.reset();
        // Its body is not here. Whoever cut that has checked it, and no topic with a schema opens a transfer.
        if record.is_large() || record.removes_retained() {
            return Ok(());
        } else if schema.is_some() || record.declares_xml() {
            self.content.xml(record.body(), limits).map_err(|error| match error.is_limit() {
                true => Refusal::new(Code::Limit, format_args!("the XML is refused: {error}")),
                false => Refusal::new(Code::BadXml, format_args!("the body is not well-formed XML: {error}")),
            })?;
        }
        let Some((version, validate)) = schema else { return Ok(()) };
        validate(&self.content).map_err(|invalid| {
            let cause = format_args!("the body is not valid by version {version} of the topic's schema: {invalid}");
            Refusal::new(Code::Invalid, cause)
        })
    }

    /// Works out the tokens of the record last inspected, and says whether it could.
    fn tag(&mut self, record: &Record<'_>, topic: &Guarded, key: &PathKey, limits: &Limits) -> bool {
        self.tokens.clear();
        let Ok(routing) = topic.routing() else { return false };
        let mut subject = Subject::of(record, &mut self.content, limits);
        let outcome = routing.values(&mut subject, |field, value| {
            self.value.clear();
            value.encode(field, &mut self.value);
            self.tokens.push(key.token(&self.value).to_le_bytes());
        });
        // Their order would tell which field each is of.
        self.tokens.sort_unstable();
        self.tokens.dedup();
        outcome.is_ok()
    }
}
