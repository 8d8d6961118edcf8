//! How links come and go.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidings_transport::Scheme;
use tidings_wire::admin::BrokerId;
use tidings_wire::{Code, Refusal};

use super::dialler::scheme_of;
use super::link::{Link, Origin};
use super::packet::{MOST_LINKS, VERSION};
use super::{Event, LinkId, Machine};

/// A link that only held the cloud together is kept at least this long.
const SPARE_LIFE: Duration = Duration::from_secs(5);

/// What each end of a new link says first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Greeting {
    version: u16,
    cloud: String,
    broker: BrokerId,
    incarnation: u64,
    serial: u64,
    /// Whom the dialler expects.
    to: Option<BrokerId>,
    /// The scheme that was dialled.
    transport: String,
    is_asked_for: bool,
}

impl Machine {
    /// Judges a broker that has dialled this one. The greeting or the refusal is the answer to send it, before any packet
    /// and even if an [`Event::Close`] follows at once, as it does when there is a better link to that broker.
    pub fn accept(&mut self, now: Duration, greeting: &Greeting) -> Result<(LinkId, Greeting), Refusal> {
        // Passing members may all have the same seeds, and have no data folder of which this could be a copy.
        if self.config.has_passing_members && greeting.broker == self.config.me {
            self.dialler.note_echo(LinkId(greeting.serial));
        }
        self.judge(greeting)?;
        self.last_link += 1;
        let link = LinkId(self.last_link);
        self.establish(now, link, greeting, (greeting.broker, greeting.serial));
        let Greeting { transport, is_asked_for, .. } = greeting.clone();
        Ok((link, Greeting { transport, is_asked_for, ..self.greeting(link, Some(greeting.broker)) }))
    }

    /// Takes the answer to an [`Event::Dial`].
    pub fn handle_answer(&mut self, now: Duration, link: LinkId, answer: Result<Greeting, Refusal>) {
        let Some((url, is_failure_expected)) = self.dialler.describe(link) else { return };
        let url = url.to_owned();
        if answer.as_ref().is_err_and(|refusal| refusal.code == Code::Kicked) {
            self.is_removed = true;
            self.reconsider();
        }
        match answer.and_then(|greeting| self.judge(&greeting).map(|()| greeting)) {
            Ok(greeting) => {
                self.dialler.conclude(now, link, Some(greeting.broker));
                self.establish(now, link, &greeting, (self.config.me, link.0));
            }
            Err(refusal) => {
                if !is_failure_expected {
                    tracing::warn!(url, reason = ?refusal.message, "a link was refused");
                }
                self.close(now, link);
            }
        }
    }

    /// A link has ended, or a dial has failed.
    pub fn handle_closed(&mut self, now: Duration, link: LinkId) {
        self.dialler.conclude(now, link, None);
        let Some(closed) = self.links.remove(&link) else { return };
        let peer = closed.origin.peer;
        self.neighbours.remove(&peer);
        if self.dialler.directory().members.contains_key(&peer) {
            self.earlier_traffic.insert(peer, (closed.sent, closed.received));
        }
        self.reconsider();
    }

    pub(super) fn close(&mut self, now: Duration, link: LinkId) {
        self.handle_closed(now, link);
        self.events.push_back(Event::Close(link));
    }

    /// Closes the links and dials that serve no purpose, and begins the dials that are due.
    pub(super) fn tend_links(&mut self, now: Duration) {
        let (spare, removed) = (self.topology.spare_neighbours(), &self.dialler.directory().removed);
        let is_useless = |link: &Link| {
            let Origin { peer, dialler, .. } = link.origin;
            let is_spare = dialler != peer && spare.contains(&peer) && now >= link.opened_at + SPARE_LIFE;
            link.is_hopeless() || removed.contains(&peer) || is_spare
        };
        let mut useless = self.dialler.begun_before(now.saturating_sub(3 * self.config.link_timeout));
        useless.extend(self.links.iter().filter(|(_, link)| is_useless(link)).map(|(&id, _)| id));
        useless.into_iter().for_each(|link| self.close(now, link));

        let new_link = || {
            self.last_link += 1;
            LinkId(self.last_link)
        };
        let link_to = |peer| self.neighbours.get(&peer).map(|link| self.links[link].origin);
        for dial in self.dialler.poll(now, &self.view, link_to, new_link) {
            let (transport, seeds) = (scheme_of(&dial.url).to_owned(), &self.dialler.directory().seeds);
            let greeting =
                Greeting { transport, is_asked_for: seeds.contains(&dial.url), ..self.greeting(dial.link, dial.to) };
            self.events.push_back(Event::Dial { link: dial.link, url: dial.url, greeting });
        }
    }

    fn greeting(&self, link: LinkId, to: Option<BrokerId>) -> Greeting {
        let (cloud, broker) = (self.config.cloud.clone(), self.config.me);
        Greeting {
            version: VERSION,
            cloud,
            broker,
            incarnation: self.incarnation,
            serial: link.0,
            to,
            ..Greeting::default()
        }
    }

    fn judge(&self, greeting: &Greeting) -> Result<(), Refusal> {
        let (me, Greeting { version, broker, .. }) = (self.config.me, greeting);
        let (code, cause) = if *version != VERSION {
            let cause = format!("broker {broker} links by version {version}, and broker {me} by {VERSION}");
            (Code::Protocol, cause + "; upgrade the older")
        } else if greeting.cloud != self.config.cloud {
            (Code::Conflict, "the two brokers belong to different clouds; check --join and --advertise".to_owned())
        } else if self.dialler.directory().removed.contains(broker) {
            (Code::Kicked, format!("broker {broker} has left the cloud; to join again, give it an empty data folder"))
        } else if let Some(wanted) = greeting.to.filter(|&wanted| wanted != me) {
            (Code::NotFound, format!("broker {me} answers at a URL of broker {wanted}; check --advertise"))
        } else if *broker == me {
            (Code::Conflict, format!("broker {me} has dialled itself, or a copy of its data folder; check --join"))
        } else if self.links.len() >= MOST_LINKS && !self.neighbours.contains_key(broker) {
            (Code::Limit, format!("broker {me} has {MOST_LINKS} links already; let more brokers be dialled"))
        } else {
            return Ok(());
        };
        Err(Refusal::new(code, cause))
    }

    fn establish(&mut self, now: Duration, id: LinkId, greeting: &Greeting, (dialler, serial): (BrokerId, u64)) {
        let peer = greeting.broker;
        let transport = Scheme::known(&greeting.transport).unwrap_or_default();
        let origin = Origin {
            peer,
            incarnation: greeting.incarnation,
            dialler,
            serial,
            transport,
            is_asked_for: greeting.is_asked_for,
        };
        if let Some(&old) = self.neighbours.get(&peer) {
            if !self.links[&old].yields_to(&origin) {
                return self.events.push_back(Event::Close(id));
            }
            self.close(now, old);
        }
        let mut link = Link::new(now, origin, self.earlier_traffic.remove(&peer).unwrap_or_default());
        // Or newcomers would keep the adverts of the departed alive for ever.
        let is_absent = |origin: &BrokerId| *origin != self.config.me && !self.view.reachable.contains_key(origin);
        self.topology
            .origins()
            .filter(|it| !(self.config.has_passing_members && is_absent(it)))
            .for_each(|origin| link.owe(origin));
        self.links.insert(id, link);
        self.neighbours.insert(peer, id);
        self.reconsider();
    }
}
