//! The time that signing and sealing take a message at publisher, broker and subscriber, on one thread.
//!
//! `cargo run --profile profiling -p tidings-trust --example speed`

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use tidings_trust::{
    Anchor, Card, Grant, Identity, Opener, Pass, Protector, Release, RepeatGuard, Root, Statement, Verifier, Wallet,
    Wrapped,
};
use tidings_wire::admin::{Charter, Mode};
use tidings_wire::{Draft, Limits, Records, build};

type Outcome<T> = Result<T, Box<dyn Error>>;

const CHARTER: u64 = 1;
const MESSAGES: usize = 2048;
const ROUNDS: usize = 41;

struct Case {
    name: &'static str,
    mode: Mode,
    batch: usize,
    key_depth: u8,
    route_on: Option<&'static str>,
}

fn main() -> Outcome<()> {
    let sealed = Case { name: "sealed", mode: Mode::Sealed, batch: 256, key_depth: 1, route_on: None };
    let cases = [
        Case { name: "signed", mode: Mode::Signed, ..sealed },
        Case { ..sealed },
        Case { name: "sealed, a routing field", route_on: Some("/alarm/element"), ..sealed },
        Case { name: "sealed, 50 keys in turn", key_depth: 2, ..sealed },
        Case { name: "sealed, one signature each", batch: 1, ..sealed },
    ];
    let plain = alarms();
    println!("µs a message, the median of {ROUNDS} rounds; {} bytes a plain record", plain.len() / MESSAGES);
    println!("Sealing includes the parse that a broker is then spared.\n");
    println!("{:<28}{:>10}{:>10}{:>12}{:>8}{:>13}", "", "publisher", "broker", "subscriber", "all", "bytes added");
    for case in cases {
        let (mut rounds, wallet) = (Rounds::default(), wallet(&case)?);
        let times = (0..ROUNDS).map(|_| rounds.run(&wallet, &plain, case.batch)).collect::<Outcome<Vec<_>>>()?;
        let [publisher, broker, subscriber] = [0, 1, 2].map(|role| median(times.iter().map(|it| it[role]).collect()));
        let (all, added) = (publisher + broker + subscriber, (rounds.protected.len() - plain.len()) / MESSAGES);
        println!("{:<28}{publisher:>10.2}{broker:>10.2}{subscriber:>12.2}{all:>8.2}{added:>13}", case.name);
    }
    Ok(())
}

#[derive(Default)]
struct Rounds {
    protector: Protector,
    protected: Vec<u8>,
    opened: Vec<u8>,
}

impl Rounds {
    /// Broker and subscriber start with empty caches, so that no round gains by the one before.
    fn run(&mut self, wallet: &Wallet, plain: &[u8], batch_size: usize) -> Outcome<[f64; 3]> {
        let (limits, records) = (Limits::default(), Records::new(plain).collect::<Vec<_>>());
        let (mut verifier, mut opener, mut guard) = (Verifier::default(), Opener::default(), RepeatGuard::default());
        self.protected.clear();

        let start = Instant::now();
        for records in records.chunks(batch_size) {
            let mut batch = self.protector.begin(wallet, &limits, &mut self.protected);
            records.iter().try_for_each(|record| batch.push(record))?;
            batch.finish();
        }
        let published = Instant::now();
        for record in Records::new(&self.protected) {
            black_box(verifier.verify(&record, CHARTER)?);
        }
        let verified = Instant::now();
        for (position, record) in (1..).zip(Records::new(&self.protected)) {
            self.opened.clear();
            guard.check(black_box(&opener.open(wallet, &record, &mut self.opened)?), position)?;
        }
        let spans = [published - start, verified - published, verified.elapsed()];
        Ok(spans.map(|span| span.as_secs_f64() * 1e6 / MESSAGES as f64))
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn alarms() -> Vec<u8> {
    let mut records = Vec::new();
    for sequence in 1..=MESSAGES as u64 {
        let (site, element) = (sequence % 50, sequence % 100);
        let body = format!(
            "<alarm id=\"a-{sequence:08}\"><element>ne-{element}</element><site>site-{site}</site>\
             <severity>major</severity><type>communications</type><cause>lossOfSignal</cause>\
             <raised>2026-03-01T10:15:30Z</raised><source shelf=\"1\" slot=\"4\" port=\"12\"/>\
             <text>No light has been received on the working fibre for ten seconds, and traffic has moved to the \
             protecting one.</text><acknowledged>false</acknowledged></alarm>"
        );
        let path = format!("alarms/site-{site}/ne-{element}");
        let mut draft = Draft::new(&path, body.as_bytes());
        (draft.producer, draft.sequence, draft.content_type) = (1, sequence, Some("application/xml"));
        draft.encode(&mut records);
    }
    records
}

/// That of an identity which may publish and read all of `alarms`.
fn wallet(case: &Case) -> Outcome<Wallet> {
    let kmc = Identity::generate("kmc", Anchor::default());
    let identity = Identity::generate("ada", Anchor { kmc: kmc.key(), ..Anchor::default() });
    let route_on = case.route_on.into_iter().map(str::to_owned).collect();
    let charter =
        build!(Charter { id: CHARTER, mode: case.mode, key_depth: case.key_depth, epoch: 1, route_on: route_on });
    let node = Release::of(&"**".parse()?, "alarms", case.key_depth).into_node();
    let keyring = Wrapped::keyring(&identity.public_half(), CHARTER, &node, [(1, &Root::generate())])?;
    let pass = build!(Pass {
        key: identity.key(),
        grants: vec![Grant::new("ada", "**").publish().subscribe()],
        charters: [("alarms".to_owned(), charter)].into(),
        keyrings: [("alarms".to_owned(), keyring)].into(),
    });
    let card = build!(Card { charter: CHARTER, key: identity.key(), publish: vec!["alarms/**".to_owned()] });
    Ok(Wallet::new(identity, &pass.sign(&kmc))?.with_cards([&card.sign(&kmc)])?)
}
