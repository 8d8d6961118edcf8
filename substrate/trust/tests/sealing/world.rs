//! A KMC in a few lines, and short ways to protect and open.

use std::collections::BTreeMap;

use tidings_trust::{
    Anchor, Author, Card, Grant, Identity, Obstacle, Opener, Pass, Protector, Release, Root, Statement, Wallet, Wrapped,
};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{AttachmentBlock, Code, Draft, HeaderBlock, Limits, Record, Records, Signed, build};

pub(crate) const SIGNED: u64 = 11;
pub(crate) const SEALED: u64 = 22;

/// `orders` is signed. `payments` is sealed, two segments deep, and routed on `//payee` and `//amount`.
pub(crate) struct World {
    pub(crate) kmc: Identity,
    pub(crate) version: u64,
    pub(crate) charters: BTreeMap<String, Charter>,
    /// Of every sealed topic, from epoch 1.
    pub(crate) roots: Vec<Root>,
    pub(crate) cards: Vec<Signed>,
}

impl World {
    pub(crate) fn new() -> Self {
        let orders = build!(Charter { id: SIGNED, mode: Mode::Signed, key_depth: 1 });
        let route_on = vec!["//payee".to_owned(), "//amount".to_owned()];
        let payments = build!(Charter { id: SEALED, mode: Mode::Sealed, key_depth: 2, epoch: 1, route_on: route_on });
        Self {
            kmc: Identity::from_secret("kmc", Anchor::default(), &[1; 64]),
            version: 1,
            charters: [("orders".to_owned(), orders), ("payments".to_owned(), payments)].into(),
            roots: vec![Root::from_bytes(&[1; 32])],
            cards: Vec::new(),
        }
    }

    pub(crate) fn payments(&mut self) -> &mut Charter {
        self.version += 1;
        self.charters.get_mut("payments").unwrap()
    }

    pub(crate) fn rotate(&mut self) {
        self.roots.push(Root::generate());
        self.payments().epoch += 1;
    }

    pub(crate) fn identity(&self, name: &str) -> Identity {
        let secret = [*blake3::hash(name.as_bytes()).as_bytes(); 2];
        let anchor = Anchor { kmc: self.kmc.key(), ..Anchor::default() };
        Identity::from_secret(name, anchor, secret.as_flattened().try_into().unwrap())
    }

    pub(crate) fn pass(&self, name: &str, pattern: &str) -> Pass {
        let (identity, grant) = (self.identity(name), Grant::new(name, pattern).publish().subscribe());
        let mut pass =
            build!(Pass { version: self.version, name: name.into(), key: identity.key(), grants: vec![grant] });
        for (topic, charter) in &self.charters {
            let Some(node) = Release::of(&pattern.parse().unwrap(), topic, charter.key_depth).into_node() else {
                continue;
            };
            pass.charters.insert(topic.clone(), charter.clone());
            let keyring = Wrapped::keyring(&identity.public_half(), charter.id, [&node], (1..).zip(&self.roots));
            pass.keyrings.insert(topic.clone(), keyring.unwrap());
        }
        pass
    }

    /// With all the cards that there are by now.
    pub(crate) fn wallet(&self, name: &str, pattern: &str) -> Wallet {
        let pass = self.pass(name, pattern).sign(&self.kmc);
        Wallet::new(self.identity(name), &pass).unwrap().with_cards(&self.cards).unwrap()
    }

    pub(crate) fn issue_cards(&mut self, name: &str, fill: impl Fn(&mut Card)) {
        for charter in self.charters.values() {
            let mut card = build!(Card { charter: charter.id, name: name.into(), key: self.identity(name).key() });
            fill(&mut card);
            self.cards.push(card.sign(&self.kmc));
        }
    }

    pub(crate) fn publisher(&mut self, name: &str, pattern: &str) -> Wallet {
        self.issue_cards(name, |card| card.publish = vec![pattern.to_owned()]);
        self.wallet(name, pattern)
    }
}

pub(crate) fn encode(draft: &Draft<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    draft.encode(&mut bytes);
    bytes
}

pub(crate) fn read(bytes: &[u8]) -> Record<'_> {
    Record::read(bytes).unwrap()
}

pub(crate) fn plain(path: &str, body: &str, sequence: u64) -> Vec<u8> {
    let mut draft = Draft::new(path, body.as_bytes());
    (draft.producer, draft.sequence, draft.content_type) = (9, sequence, Some("application/xml"));
    encode(&draft)
}

/// One with a header, an id, a content type and an attachment.
pub(crate) fn rich(path: &str, sequence: u64) -> Vec<u8> {
    let (mut headers, mut files) = (HeaderBlock::default(), AttachmentBlock::default());
    headers.push("region", "north");
    files.push("secret.txt", "text/plain", b"secret file");
    let mut draft = Draft::new(path, b"<payee>secret</payee>");
    (draft.headers, draft.attachments) = (headers.headers(), files.attachments());
    (draft.id, draft.content_type, draft.producer, draft.sequence) =
        (Some("m-1"), Some("text/secret+xml"), 9, sequence);
    encode(&draft)
}

pub(crate) fn protect_all(wallet: &Wallet, records: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Obstacle> {
    let (mut protector, limits, mut out) = (Protector::default(), Limits::default(), Vec::new());
    let mut batch = protector.begin(wallet, &limits, &mut out);
    records.iter().try_for_each(|record| batch.push(&read(record)))?;
    batch.finish();
    Ok(Records::new(&out).map(|record| record.as_bytes().to_vec()).collect())
}

pub(crate) fn protect(wallet: &Wallet, record: Vec<u8>) -> Vec<u8> {
    protect_all(wallet, &[record]).unwrap().remove(0)
}

pub(crate) fn open(wallet: &Wallet, record: &[u8]) -> Result<(Vec<u8>, Option<Author>), Obstacle> {
    let mut out = Vec::new();
    let opened = Opener::default().open(wallet, &read(record), &mut out)?;
    Ok((opened.record.as_bytes().to_vec(), opened.author.as_deref().cloned()))
}

/// Whether credentials might help, the code, and the message.
pub(crate) fn failure<T>(outcome: Result<T, Obstacle>) -> (bool, Code, String) {
    match outcome.err().expect("it should have failed") {
        Obstacle::Missing { otherwise, .. } => (true, otherwise.code, otherwise.message),
        Obstacle::Refused(refusal) => (false, refusal.code, refusal.message),
    }
}

/// As a broker makes one of a sealed record.
pub(crate) fn dead_letter(path: &str, sealed: &[u8], headers: &[(&str, &str)]) -> Vec<u8> {
    let mut block = HeaderBlock::default();
    headers.iter().for_each(|&(name, value)| block.push(name, value));
    let mut draft = Draft::new(path, sealed);
    (draft.headers, draft.encloses) = (block.headers(), true);
    encode(&draft)
}
