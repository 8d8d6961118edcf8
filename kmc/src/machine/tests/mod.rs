//! The machine alone, with a clock that the tests turn.

mod bounds;
mod grants;
mod identities;
mod invariants;
mod keys;
mod roles;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidings_trust::{Identity, Opener, Pass, Protector, Wallet};
use tidings_wire::admin::{Mode, Protection, Signer};
use tidings_wire::{Draft, Limits, Record};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone)]
struct World {
    machine: Arc<Machine>,
    state: Arc<State>,
    now: Timestamp,
    people: RefCell<BTreeMap<String, Identity>>,
    /// Of the last order.
    warnings: Vec<String>,
    audit: Vec<AuditRecord>,
}

impl World {
    fn new(users: &[&str]) -> Self {
        let now = Timestamp::now();
        let machine = Arc::new(Machine::new(Keys::generate(now).unwrap()));
        let (state, people, warnings, audit) = Default::default();
        let mut world = Self { machine, state, now, people, warnings, audit };
        world.state = Arc::new(world.machine.found(world.who("admin").public_half(), now).unwrap().0);
        users.iter().for_each(|name| world.enrol(name, Kind::User));
        world
    }

    /// Keys are made when a name is first used.
    fn who(&self, name: &str) -> Identity {
        let generate = || Identity::generate(name, self.machine.keys.anchor().clone());
        self.people.borrow_mut().entry(name.to_owned()).or_insert_with(generate).clone()
    }

    fn ask(&mut self, name: &str, order: Order) -> Result<Outcome, Refusal> {
        let asker = self.state.asker(self.who(name).key(), self.now);
        self.take(self.machine.obey(&self.state, &asker, &order, self.now))
    }

    fn take(&mut self, step: Step) -> Result<Outcome, Refusal> {
        (self.warnings, self.audit) = (step.warnings, step.audit);
        self.state = step.state.map_or(self.state.clone(), Arc::new);
        step.outcome
    }

    #[track_caller]
    fn admin(&mut self, order: Order) -> Outcome {
        self.ask("admin", order).unwrap()
    }

    #[track_caller]
    fn refused(&mut self, name: &str, order: Order, code: Code, words: &str) {
        let (version, refusal) = (self.state.version(), self.ask(name, order).unwrap_err());
        assert!(refusal.code == code && refusal.message.contains(words), "{refusal:?}");
        assert!(self.state.version() == version && matches!(&self.audit[..], [record] if record.refused));
    }

    fn pass_time(&mut self, time: Duration) {
        self.now = self.now.after(time);
        self.take(self.machine.advance(&self.state, self.now).unwrap()).unwrap();
    }

    fn enrol(&mut self, name: &str, kind: Kind) {
        self.admin(Order::Enrol { name: name.into(), public: self.who(name).public_half(), kind });
    }

    /// The invitation's holder is `NAME?`.
    fn invitation(&self, name: &str) -> Order {
        let key = self.who(&format!("{name}?")).key();
        Order::Invite { name: name.into(), key, kind: Kind::User, until: self.now.after(HOUR) }
    }

    fn acceptance(&self, name: &str) -> Order {
        Order::Accept { public: self.who(name).public_half() }
    }

    #[track_caller]
    fn grant(&mut self, grant: Grant) {
        self.admin(Order::Grant { grant });
    }

    #[track_caller]
    fn seal(&mut self, topic: &str, depth: u8) {
        self.admin(charter(topic, build!(Protection { mode: Some(Mode::Sealed), key_depth: Some(depth) })));
    }

    fn epoch(&self, topic: &str) -> u32 {
        self.state.policy.charters[topic].epoch
    }

    fn pass(&self, name: &str) -> Pass {
        Pass::verify(&self.state.policy.passes[name], &self.machine.key()).unwrap()
    }

    /// With the cards of all who are known.
    fn wallet(&self, name: &str) -> Wallet {
        let cards = &self.state.policy.cards;
        let signers = cards.iter().flat_map(|(&charter, cards)| cards.keys().map(move |&key| Signer { charter, key }));
        let credentials = self.state.credentials(self.who(name).key(), &signers.collect::<Vec<_>>(), self.now).unwrap();
        Wallet::new(self.who(name), &credentials.pass).unwrap().updated(&credentials).unwrap()
    }

    fn publish(&self, name: &str, path: &str) -> Vec<u8> {
        let (mut draft, mut plain, mut sealed) = (Draft::new(path, b"<secret/>"), Vec::new(), Vec::new());
        (draft.producer, draft.sequence) = (1, 1);
        draft.encode(&mut plain);
        let (wallet, limits, mut protector) = (self.wallet(name), Limits::default(), Protector::default());
        let mut batch = protector.begin(&wallet, &limits, &mut sealed);
        batch.push(&Record::read(&plain).unwrap()).unwrap();
        batch.finish();
        sealed
    }

    /// The last order's audit records, as `action subject: detail`.
    fn logged(&self) -> Vec<String> {
        let line = |it: &AuditRecord| format!("{} {}: {}", it.action, it.subject.as_deref().unwrap_or("-"), it.detail);
        self.audit.iter().map(line).collect()
    }
}

fn opens(wallet: &Wallet, record: &[u8]) -> bool {
    let (mut buffer, record) = (Vec::new(), Record::read(record).unwrap());
    Opener::default().open(wallet, &record, &mut buffer).is_ok_and(|opened| opened.record.body() == b"<secret/>")
}

fn reader(holder: &str, pattern: &str) -> Grant {
    Grant::new(holder, pattern).subscribe()
}

fn charter(topic: &str, protection: Protection) -> Order {
    Order::Charter { topic: topic.into(), protection }
}

fn retire(world: &World, topic: &str) -> Order {
    Order::Retire { topic: topic.into(), charter: world.state.policy.charters[topic].id }
}

fn move_to(topic: &str, session: &str) -> Order {
    Order::AmendCharter { topic: topic.into(), protection: build!(Protection { session: Some(session.into()) }) }
}

fn revoke(holder: &str, pattern: &str) -> Order {
    Order::Revoke { holder: holder.into(), pattern: pattern.into() }
}

fn revoke_identity(name: &str) -> Order {
    Order::RevokeIdentity { name: name.into() }
}

fn join(team: &str, members: &[&str]) -> Order {
    Order::AddToTeam { team: team.into(), members: members.iter().map(|&name| name.into()).collect() }
}

fn leave(team: &str, members: &[&str]) -> Order {
    Order::RemoveFromTeam { team: team.into(), members: members.iter().map(|&name| name.into()).collect() }
}

fn new_token(identity: Option<&str>) -> Order {
    Order::NewToken {
        identity: identity.map(Into::into),
        digest: tidings_wire::Octets(tidings_trust::random()),
        until: None,
    }
}

fn ask_for(pattern: &str) -> Order {
    Order::AskAccess { grant: reader("", pattern), why: "for the audit".into() }
}
